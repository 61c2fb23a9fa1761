"""Between the frames and the stage that confirms faults: what each verdict adds to it, and takes from it."""

import math
from collections.abc import Sequence

from edge.monitors.sensors.confirmation import Confirmer
from edge.monitors.sensors.faults import Faults
from edge.monitors.sensors.records import UNFAMILIAR, SensorsVerdict
from edge.monitors.sensors.relations import Relations
from edge.monitors.sensors.repair import ChannelProfile, Flaws
from edge.monitors.sensors.sampler import Sample, Sampler
from edge.monitors.sensors.state import SensorsState
from edge.monitors.sensors.stuck import StuckWatch
from edge.scoring.records import Event
from firmware_bridge.frames import Channel

_FRAMES_BETWEEN_STORES = 80
"""Each is a write to the gateway's card. A power cut loses the evidence since the last."""


class Evidence:
    def __init__(
        self,
        relations: Relations,
        channels: Sequence[Channel],
        profiles: Sequence[ChannelProfile],
        state: SensorsState,
        faults: Faults,
        stuck: StuckWatch,
    ) -> None:
        self._names = [channel.name for channel in channels]
        self._state, self._faults, self._stuck = state, faults, stuck
        self._sampler = Sampler(relations.spec.sample_frames, faults.persistence_frames, profiles)
        self._confirmer = Confirmer(relations, channels, state, faults)
        self._samples_between_stores = max(_FRAMES_BETWEEN_STORES // relations.spec.sample_frames, 4)
        self._samples_taken = 0
        self._baseline_percent = self._confirmer.baseline_percent
        self._sample: Sample | None = None
        self._unfamiliar = self._explained = False
        self._overdue: Sequence[int] = ()
        self._out_of_range: int | None = None
        self._frames_out_of_range, self._is_range_due = 0, False
        for sensor, name in enumerate(self._names):
            stuck.last[sensor], stuck.still_frames[sensor] = state.still.get(name, (math.inf, 0.0))

    def store(self) -> None:
        self._confirmer.store()
        self._baseline_percent = self._confirmer.baseline_percent
        still = zip(self._names, self._stuck.last, self._stuck.still_frames, strict=True)
        self._state.still = {name: (value, frames) for name, value, frames in still if frames and math.isfinite(value)}

    def note(self, frame: list[float], flaws: Flaws, verdict: SensorsVerdict, time_s: float | None) -> bool:
        """Take in a frame, and complete its verdict. Returns whether there is now something to `weigh`."""
        verdict.baseline_percent = self._baseline_percent
        if self._faults.open:
            verdict.confirmed = self._confirmed()
        if verdict.q is None:
            return False
        self._overdue = self._stuck.overdue() if verdict.rule == "stuck" else ()
        if flaws.out_of_range != self._out_of_range:
            self._out_of_range, self._frames_out_of_range, self._is_range_due = flaws.out_of_range, 0, False
        if self._out_of_range is not None:
            self._frames_out_of_range += 1
            self._is_range_due = not self._frames_out_of_range % self._faults.persistence_frames
        suspicious = verdict.fault or verdict.q > verdict.q_limit
        sample = self._sample = self._sampler.add(frame, time_s, flaws, self._overdue if suspicious else None)
        if sample:
            odd = sample.suspicious and self._confirmer.is_unfamiliar(sample)
            # One odd sample does not overturn an alarm that the one before explained, unless it is all there is.
            self._unfamiliar = odd and not (self._explained and len(sample.frames) > 1)
            self._explained = sample.suspicious and not odd
        if self._unfamiliar and suspicious:
            verdict.fault, verdict.sensor, verdict.rule, verdict.reason = None, None, None, UNFAMILIAR
        return bool(sample or self._overdue or self._is_range_due)

    def weigh(self, verdict: SensorsVerdict) -> list[Event]:
        faults, confirmer, sample, events = self._faults, self._confirmer, self._sample, []
        faults.q = verdict.q
        if alarming := bool(verdict.fault) and faults.has_lasted:
            for sensor in filter(self._stuck.is_certain, self._overdue):
                events += confirmer.raise_stuck(sensor, self._stuck.last[sensor], faults.start_s)
            if self._is_range_due and self._out_of_range is not None:
                values = self._sampler.mean_of_last(faults.persistence_frames)
                events += confirmer.raise_out_of_range(self._out_of_range, values, faults.start_s)
        if sample:
            events += confirmer.take(sample, alarming=alarming)
            self._samples_taken += 1
            verdict.baseline_percent = self._baseline_percent = confirmer.baseline_percent
        if events or (sample and not self._samples_taken % self._samples_between_stores):
            self.store()
            verdict.confirmed = self._confirmed()
        return events

    def _confirmed(self) -> tuple[str, ...]:
        return tuple(name for name in self._faults.open if name)
