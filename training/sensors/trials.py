"""Measuring a sensor model through the gateway's pipeline: on healthy rows, and with one fault injected at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge.monitors.sensors.monitor import SensorsSpec
from edge.monitors.sensors.pace import Settling
from edge.monitors.sensors.paper import PaperRecipe
from edge.monitors.sensors.records import SensorFaultRaised
from edge.monitors.sensors.repair import ChannelProfile
from edge.scoring.monitor import LoadedModel
from edge.scoring.records import Event
from firmware_bridge.emulator.faults import SensorFaultKind, distort
from firmware_bridge.frames import Floats
from training.intervals import Estimate, ratio_of_sums, share
from training.table import Table

WINDOW_ROWS = 200
_PAPER_LEAD_ROWS = 20  # This many healthy rows lead a fault, as the paper's recipe has no moving averages to warm up.
_FEW_WINDOWS = 4
_STRETCHES = 30


class TrialFault(NamedTuple):
    label: str
    kind: SensorFaultKind
    size: float = 0.0
    measure: Literal["span", "sd"] = "sd"

    def size_for(self, profile: ChannelProfile) -> float:
        return self.size * (profile.span if self.measure == "span" else profile.sd)


LARGE_BIAS = TrialFault("25% bias", "bias", 0.25, "span")
STUCK = TrialFault("stuck", "stuck")
FAULTS = (
    LARGE_BIAS,
    TrialFault("0.5 sd bias", "bias", 0.5),
    TrialFault("0.4 sd bias", "bias", 0.4),
    TrialFault("drift to 1 sd", "drift", 1.0),
    STUCK,
    TrialFault("1 sd noise", "noise", 1.0),
)


def _share_of_frames(counts: Floats) -> Estimate:
    """Estimate hits over trials. `counts` has a row of the two for each independent stretch of frames."""
    counts = counts[counts[:, 1] > 0]
    hits, trials = counts.sum(axis=0)
    if hits in (0, trials):  # With no hits or no misses, resampling would give an interval of width 0.
        return share(len(counts) if hits else 0, len(counts))
    return ratio_of_sums(counts[:, 0], counts[:, 1])


@dataclass(frozen=True)
class Run:
    """A model's answers for a table. What is unknown is NaN."""

    fault: Floats
    sensor: NDArray[np.object_]
    q: Floats
    events: list[Event]

    @classmethod
    def joined(cls, runs: Sequence["Run"]) -> "Run":
        fault, sensor, q = (np.concatenate([getattr(run, name) for run in runs]) for name in ("fault", "sensor", "q"))
        return cls(fault, sensor, q, [event for run in runs for event in run.events])

    def without(self, rows: NDArray[np.bool_]) -> "Run":
        """Return the answers as if these rows had not been judged."""
        events = [event for event in self.events if event.seq is None or not rows[event.seq]]
        return Run(np.where(rows, np.nan, self.fault), self.sensor, np.where(rows, np.nan, self.q), events)

    @property
    def faults(self) -> list[SensorFaultRaised]:
        return [event for event in self.events if isinstance(event, SensorFaultRaised)]

    @property
    def faults_raised(self) -> int:
        return len(self.faults)

    @property
    def unfamiliar(self) -> NDArray[np.bool_]:
        return np.isnan(self.fault) & ~np.isnan(self.q)

    def alarm_rate(self) -> Estimate:
        """The share of frames that alarmed, among those that have a verdict."""
        stretches = np.array_split(self.fault[~np.isnan(self.fault)], _STRETCHES)
        return _share_of_frames(np.array([(stretch.sum(), len(stretch)) for stretch in stretches]))


def run(model: LoadedModel, table: Table) -> Run:
    verdicts, events = table.scored_by(model)
    return Run(
        np.array([verdict.fault for verdict in verdicts], dtype=np.float64),
        np.array([verdict.sensor for verdict in verdicts], dtype=object),
        np.array([verdict.q for verdict in verdicts], dtype=np.float64),
        events,
    )


def already_settled(model: LoadedModel, **changes: Any) -> LoadedModel:
    """Turn off the model's settling time, for rows that were picked as settled, among which a gap is no power-on."""
    return LoadedModel(msgspec.structs.replace(model.spec, settling=Settling(), **changes), model.graphs)


@dataclass(frozen=True)
class Trials:
    sensors: tuple[str, ...]
    faults: tuple[TrialFault, ...]
    counts: Floats
    """For each fault, sensor and window, this counts frames that named the sensor, that alarmed, and that had a Q."""

    def detection(self, fault: TrialFault) -> Estimate:
        return _share_of_frames(self._units(fault)[:, 1:])

    def isolation(self, fault: TrialFault) -> Estimate:
        return _share_of_frames(self._units(fault)[:, :2])

    def _units(self, fault: TrialFault) -> Floats:
        """Whole windows are the units to resample. If they are too few, each sensor in each window is a unit."""
        counts = self.counts[self.faults.index(fault)]
        return np.asarray(counts.sum(axis=0) if counts.shape[1] >= _FEW_WINDOWS else counts.reshape(-1, 3))

    def detection_by_sensor(self) -> Floats:
        """The share of faulty frames that alarmed, with a row for each sensor and a column for each fault."""
        totals = self.counts.sum(axis=2)
        return np.asarray(totals[..., 1] / totals[..., 2].clip(min=1)).T


def spread_windows(rows: int, most: int) -> tuple[range, int]:
    """Return where faults start and how long they last. Each fault follows as many healthy rows as it lasts."""
    length = min(WINDOW_ROWS, rows // 2)
    return range(length, rows - length + 1, max(2 * length, rows // most))[:most], length


def spread_sensors(spec: SensorsSpec, most: int) -> list[int]:
    return sorted({round(sensor) for sensor in np.linspace(0, len(spec.sensors) - 1, most).tolist()})


def inject(
    model: LoadedModel,
    table: Table,
    starts: Sequence[int],
    length: int = WINDOW_ROWS,
    faults: Sequence[TrialFault] = FAULTS,
    most_sensors: int | None = None,
) -> Trials:
    """Score each window, after the healthy rows before it, with each fault on each sensor in turn."""
    spec = cast("SensorsSpec", model.spec)
    # With every sample taken as steady, no evidence adds up from one injected window to the next.
    relations = spec.relations and msgspec.structs.replace(spec.relations, steady_step=1e100)
    model = already_settled(model, relations=relations)
    lead = min(length, _PAPER_LEAD_ROWS) if isinstance(spec.recipe, PaperRecipe) else length
    excerpt = table.rows(np.add.outer(starts, np.arange(-lead, length)).ravel())
    channels_each = len(spec.channels) // len(spec.sensors)
    tried = spread_sensors(spec, most_sensors or len(spec.sensors))
    counts = np.empty((len(faults), len(tried), len(starts), 3))
    for fault_index, tried_index in np.ndindex(counts.shape[:2]):
        fault, sensor = faults[fault_index], tried[tried_index]
        values = excerpt.values.copy()
        for channel in range(sensor * channels_each, (sensor + 1) * channels_each):
            rng = np.random.default_rng(sensor)  # Both bounds of an interval take the same noise.
            for window in values.reshape(len(starts), lead + length, -1)[:, lead:]:
                size = fault.size_for(spec.profiles[channel])
                window[:, channel] = distort(window[:, channel], fault.kind, size, rng)
        answers = run(model, replace(excerpt, values=values))
        judged = ~np.isnan(answers.q) & ~np.isnan(values[:, sensor * channels_each])
        frames = np.column_stack([answers.sensor == spec.sensors[sensor], answers.fault == 1, judged]) & judged[:, None]
        counts[fault_index, tried_index] = frames.reshape(len(starts), lead + length, 3)[:, lead:].sum(axis=1)
    return Trials(tuple(spec.sensors[sensor] for sensor in tried), tuple(faults), counts)
