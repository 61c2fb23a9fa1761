"""The smallest lasting fault of each sensor that a model confirms, and how long that takes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from edge.monitors.sensors.confirmation import Confirmer
from edge.monitors.sensors.faults import Faults
from edge.monitors.sensors.monitor import SensorsSpec
from edge.monitors.sensors.records import SensorFaultRaised
from edge.monitors.sensors.relations import RECENT_SAMPLES, RELATIONS_GRAPH, Relations
from edge.monitors.sensors.samples import BASELINE_SAMPLES, Sample, SensorsState
from edge.monitors.sensors.stuck import StuckWatch
from edge.scoring.alarms import Alarms
from edge.scoring.monitor import LoadedModel
from edge.system.progress import track
from firmware_bridge.frames import Floats
from training.rows import blocks_of
from training.table import Table

SIZES = (0.1, 0.2, 0.4)
FOUND_SHARE = 0.75
_HORIZON_SAMPLES = 2 * RECENT_SAMPLES
_MOST_TRIALS_OF_A_SIZE = 64
_ALARMING_SAMPLES = 16
"""A gross fault alarms on single frames too, which has it checked sooner."""


class Smallest(NamedTuple):
    sensor: str
    size: str | None
    """None if no size that was tried is found."""
    frames: float = np.nan
    """The median number of frames until the fault is raised."""
    group: tuple[str, ...] = ()
    """The sensors that it was mostly blamed together with."""


@dataclass
class _Drive:
    """A vehicle's healthy samples, and the monitor's state at the point where faults will start."""

    spec: SensorsSpec
    relations: Relations
    state: SensorsState
    samples: Floats

    @classmethod
    def up_to_onset(cls, model: LoadedModel, table: Table) -> "_Drive":
        spec = cast("SensorsSpec", model.spec)
        assert spec.relations
        samples = blocks_of(table.values, spec.relations.sample_frames).mean(axis=1)
        onset = min(max(len(samples) - _HORIZON_SAMPLES, len(samples) // 3), 2 * BASELINE_SAMPLES)
        relations = Relations(spec.relations, model.graphs[RELATIONS_GRAPH], spec.profiles)
        drive = cls(spec, relations, SensorsState(), samples[onset : onset + _HORIZON_SAMPLES])
        list(drive._raised(drive.state, samples[:onset]))  # This fills the state with the healthy samples.
        return drive

    def first_fault(self, sensor: int, size: float) -> tuple[int, SensorFaultRaised] | None:
        tolerance, samples = self.relations.spec.tolerances[sensor], self.samples.copy()
        samples[:, sensor] += size * (samples[:, sensor] if tolerance.proportional else tolerance.scale)
        return next(self._raised(SensorsState(samples=self.state.samples), samples), None)

    def _raised(self, state: SensorsState, samples: Floats) -> Iterator[tuple[int, SensorFaultRaised]]:
        faults = Faults(self.spec.sensors, self.spec.q_limit, Alarms(), self.spec.persistence_frames)
        confirmer = Confirmer(self.relations, self.spec.channels, state, faults, StuckWatch(self.spec.profiles))
        for count, values in enumerate(samples, 1):
            for event in confirmer.take(Sample(values, values[None]), alarming=count <= _ALARMING_SAMPLES):
                if isinstance(event, SensorFaultRaised):
                    yield count * self.relations.spec.sample_frames, event
        confirmer.store()


def smallest_faults(drives: Sequence[tuple[LoadedModel, Table]], sensors: Sequence[int]) -> list[Smallest]:
    """Each of `SIZES` is tried high and low on each drive, until the first fault raised mostly names the sensor."""
    most_drives = max(_MOST_TRIALS_OF_A_SIZE // (2 * len(sensors)), 1)
    ready = [_Drive.up_to_onset(model, table) for model, table in drives[-most_drives:]]
    return [_smallest(ready, sensor) for sensor in track(sensors, "Trying lasting faults", len(sensors))]


def _smallest(drives: Sequence[_Drive], sensor: int) -> Smallest:
    channel, tolerance = drives[-1].spec.channels[sensor], drives[-1].relations.spec.tolerances[sensor]
    for size in SIZES:
        found, spare_misses = [], (1 - FOUND_SHARE) * 2 * len(drives)
        for raised in (drive.first_fault(sensor, sign * size) for drive in drives for sign in (1, -1)):
            if raised and channel.name in (raised[1].sensor, *raised[1].group):
                found.append(raised)
            elif (spare_misses := spare_misses - 1) < 0:
                break
        else:
            label = f"{size:.0%}" if tolerance.proportional else f"{size * tolerance.scale:.2g} {channel.unit}".strip()
            together = Counter(name for _, event in found for name in event.group if name != channel.name)
            group = tuple(name for name, times in together.items() if 2 * times > len(found))
            return Smallest(channel.name, label, float(np.median([frames for frames, _ in found])), group)
    return Smallest(channel.name, None)
