"""What a vehicle has shown so far: its baseline, and its last hour.

Both are plain readings, not a model's outputs, so a new model takes them over as they are.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from edge.monitors.sensors.relations import RECENT_SAMPLES, Answers, Mask, Relations
from edge.scoring.monitor import MonitorState
from firmware_bridge.channels import find_columns
from firmware_bridge.frames import Channel, Floats

BASELINE_SAMPLES = 720
"""Three hours."""

_BASELINE_STRIDE = 3
_MOST_PATTERNS = 4
_MOST_RANGES = 1e5  # A value further out could overflow.
_STORED = np.dtype("<f4")


class Sample(NamedTuple):
    """The mean of some seconds of frames, which hides that a vehicle's sensors are read at different moments."""

    values: Floats
    """NaN for a sensor that was mostly missing, or that seemed stuck."""
    frames: Floats
    time_s: float = math.nan
    suspicious: bool = False
    """Whether any of its frames was unusual."""

    @classmethod
    def of(cls, rows: list[list[float]], ranges: Floats, time_s: float | None, suspicious: bool) -> "Sample":
        """A spike must not carry the mean away, but a value that stays out of range is the reading."""
        frames, count = np.array(rows), len(rows)
        if (usable := (frames >= ranges[0]) & (frames <= ranges[1])).all():
            values = frames.sum(axis=0) / count
        else:
            frames = frames.clip(*(ranges + _MOST_RANGES * np.outer([-1, 1], ranges[1] - ranges[0])))
            usable |= ~np.isnan(frames) & (2 * usable.sum(axis=0) <= count)
            counts = usable.sum(axis=0)
            values = np.where(usable, frames, 0).sum(axis=0) / np.where(2 * counts >= count, counts, np.nan)
        return cls(values, frames, math.nan if time_s is None else time_s, suspicious)

    def roughness(self) -> Floats:
        """Each sensor's mean step between frames."""
        return np.asarray(np.abs(self.frames[1:] - self.frames[:-1]).sum(axis=0) / max(len(self.frames) - 1, 1))


class StoredSamples(msgspec.Struct, frozen=True):
    """Rows of float32, less the origin. Each holds the channels, then the time."""

    channels: tuple[Channel, ...] = ()
    origin: tuple[float, ...] = (0.0,)
    baseline: bytes = b""
    recent: bytes = b""
    learnt: int = 0

    def __post_init__(self) -> None:
        row_bytes = _STORED.itemsize * (len(self.channels) + 1)
        if len(self.origin) != len(self.channels) + 1 or len(self.baseline) % row_bytes or len(self.recent) % row_bytes:
            raise ValueError("the stored samples do not fit their channels")

    def rows(self, data: bytes, channels: Sequence[Channel]) -> Floats:
        """Return these channels and the time. A channel that is new, or has changed its unit, is missing."""
        stored = np.frombuffer(data, _STORED).reshape(-1, len(self.origin)) + self.origin
        rows = np.full((len(stored), len(channels) + 1), np.nan)
        rows[:, -1] = stored[:, -1]
        for column, at in enumerate(find_columns(channels, self.channels)):
            if at is not None and self.channels[at].unit == channels[column].unit:
                rows[:, column] = stored[:, at]
        return rows


class SensorsState(MonitorState, tag="sensors"):
    samples: StoredSamples = StoredSamples()
    still: dict[str, tuple[float, float]] = msgspec.field(default_factory=dict)
    """Each sensor's last value, and the count of its stillness. Trips can be shorter than that takes to add up."""

    def relearn(self) -> None:
        """A fault that is still there, and beyond the training fleet's spread, is raised again."""
        self.samples, self.still = StoredSamples(), {}


class Series:
    """Samples in order, with the model's answers for them, each worked out once."""

    def __init__(self, relations: Relations, rows: Floats) -> None:
        self.rows = rows
        self._relations = relations
        self._answered: dict[bytes, Floats] = {}

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def values(self) -> Floats:
        return self.rows[:, :-1]

    def extend(self, rows: Floats) -> None:
        self.rows = np.concatenate([self.rows, rows])

    def take_oldest(self, count: int) -> Floats:
        taken, self.rows = self.rows[:count], self.rows[count:]
        self._answered = {key: outputs[count:] for key, outputs in self._answered.items() if len(outputs) > count}
        return taken

    def answers(self, ignored: Mask) -> Answers:
        if (key := ignored.tobytes()) not in self._answered and len(self._answered) >= _MOST_PATTERNS:
            self._answered.clear()
        known = self._answered.get(key, np.empty((0, 3 * len(ignored) + 3)))
        if len(known) < len(self):
            new = self._relations.answer(self.values[len(known) :], ignored).outputs
            known = self._answered[key] = np.concatenate([known, new])
        return Answers(known)


class Samples:
    """A sample joins the baseline only as it leaves the last hour, by when a fault in it has had time to show."""

    def __init__(self, relations: Relations, channels: tuple[Channel, ...], stored: StoredSamples) -> None:
        self.baseline = Series(relations, stored.rows(stored.baseline, channels))
        self.recent = Series(relations, stored.rows(stored.recent, channels))
        self.learnt = stored.learnt
        """How many samples the baseline stands for."""
        self._channels = channels

    def stored(self) -> StoredSamples:
        first = np.concatenate([self.baseline.rows[:1], self.recent.rows[:1], np.zeros((1, len(self._channels) + 1))])
        origin = np.nan_to_num(first[0])
        baseline, recent = ((part.rows - origin).astype(_STORED).tobytes() for part in (self.baseline, self.recent))
        return StoredSamples(self._channels, tuple(origin.tolist()), baseline, recent, self.learnt)

    def add(self, row: Floats, *, learning: bool) -> None:
        self.recent.extend(row[None])
        if len(self.recent) > RECENT_SAMPLES:
            self._retire(1, learning=learning)

    def end_stretch(self, healthy: int) -> None:
        """Empty the last hour, as a fault opens or closes. Only its first `healthy` samples are fit to learn."""
        self._retire(healthy, learning=True)
        self._retire(len(self.recent), learning=False)

    def forget_baseline(self) -> None:
        self.baseline.take_oldest(len(self.baseline))
        self.learnt = 0

    def _retire(self, count: int, *, learning: bool) -> None:
        rows = self.recent.take_oldest(count)[: max(BASELINE_SAMPLES - self.learnt, 0)]
        if learning and len(rows):
            self.baseline.extend(rows[-self.learnt % _BASELINE_STRIDE :: _BASELINE_STRIDE])
            self.learnt += len(rows)
