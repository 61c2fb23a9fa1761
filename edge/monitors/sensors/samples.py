"""What a vehicle has shown so far: its baseline, and its last hour.

Both are plain readings, not a model's outputs, so a new model takes them over as they are.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from edge.monitors.sensors.relations import RECENT_SAMPLES, Answers, Mask, Relations
from firmware_bridge.channels import find_columns
from firmware_bridge.frames import Channel, Floats

BASELINE_SAMPLES = 720
"""Three hours."""

_BASELINE_STRIDE = 3
_MOST_PATTERNS = 4
_STORED = np.dtype("<f4")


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
        known = self._answered.get(key := ignored.tobytes())
        if known is None:
            known = self._relations.answer(self.values, ignored).outputs
        elif len(known) < len(self):
            known = np.concatenate([known, self._relations.answer(self.values[len(known) :], ignored).outputs])
        if key not in self._answered and len(self._answered) >= _MOST_PATTERNS:
            self._answered.clear()
        self._answered[key] = known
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
