"""Adding up frames into the evidence that raises a fault, or clears one."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from edge.monitors.sensors.diagnosis import Diagnostician
from edge.monitors.sensors.faults import MACHINE, Faults
from edge.monitors.sensors.records import UNFAMILIAR, Kind, SensorFaultRaised, SensorsVerdict
from edge.monitors.sensors.relations import RECENT_SAMPLES, Mask, Relations, interquartile_mean
from edge.monitors.sensors.samples import BASELINE_SAMPLES, Sample, Samples, SensorsState
from edge.monitors.sensors.stuck import StuckWatch
from edge.scoring.alarms import HoldOff
from edge.scoring.records import Event
from firmware_bridge.frames import Channel

_FRAMES_BETWEEN_STORES = 80
"""Each store is a write to the gateway's card. A power cut loses the evidence since the last one."""


class Confirmer:
    def __init__(
        self,
        relations: Relations,
        channels: tuple[Channel, ...],
        state: SensorsState,
        faults: Faults,
        stuck: StuckWatch,
    ) -> None:
        self._relations, self._channels = relations, channels
        self._state, self._faults, self._stuck = state, faults, stuck
        self._spec, self._tuning = relations.spec, relations.spec.tuning
        self._names = [channel.name for channel in channels]
        self._roughness_limits = np.array([tolerance.roughness_limit for tolerance in self._spec.tolerances])
        self._noise_samples = max(self._tuning.rough_samples, self._spec.windows[0])
        self._frames: list[list[float]] = []
        self._out_of_range: list[list[float]] = []
        self._start_s: float | None = None
        self._still: set[int] = set()
        self._suspicious = self._unfamiliar = self._explained = False
        self._last_values, self._rough_samples = np.full(len(channels), np.inf), np.zeros(len(channels))
        self._taken = self._steady_samples = self._frames_since_check = 0
        self._samples_since_check = math.inf  # Trips may all be shorter than the time between checks.
        self._load()
        for sensor, name in enumerate(self._names):
            stuck.last[sensor], stuck.still_frames[sensor] = state.still.get(name, (math.inf, 0.0))

    def _load(self) -> None:
        self._stored = self._state.samples
        self._samples = Samples(self._relations, self._channels, self._stored)
        self._diagnostician = Diagnostician(self._relations, self._samples)
        self._count_baseline()

    def _count_baseline(self) -> None:
        unlearnt = 0 if self._faults.open else len(self._samples.recent)
        self._baseline_percent = min(100 * (self._samples.learnt + unlearnt) // BASELINE_SAMPLES, 100)

    def store(self) -> None:
        """Put what has been learnt into the state. If that has been told to relearn, take its empty samples instead."""
        if self._state.samples is not self._stored:
            self._load()
        self._stored = self._state.samples = self._samples.stored()
        still = zip(self._names, self._stuck.last, self._stuck.still_frames, strict=True)
        self._state.still = {name: (value, frames) for name, value, frames in still if frames and math.isfinite(value)}

    def observe(self, frame: list[float], verdict: SensorsVerdict, time_s: float | None, number: int) -> list[Event]:
        """Take in a frame, and complete its verdict. `number` counts the frames that have been judged."""
        faults, events = self._faults, []
        if verdict.q is not None:
            is_unusual = verdict.fault or verdict.q > verdict.q_limit
            sample = self._add(frame, time_s, verdict, bool(is_unusual))
            if self._unfamiliar and is_unusual and not verdict.moved:
                verdict.fault, verdict.sensor, verdict.rule, verdict.reason = None, None, None, UNFAMILIAR
            events = faults.observe(verdict, time_s, number)
            # While the machine itself has changed, no reading can be held against another.
            is_due = sample or verdict.fault or self._out_of_range
            if is_due and len(verdict.moved.keys() - faults.open) < 2 and MACHINE not in faults.open:
                events += self._check_range(frame, verdict)
                events += self.take(sample, alarming=bool(verdict.fault) and faults.has_lasted) if sample else []
        verdict.baseline_percent = self._baseline_percent
        if faults.open:
            verdict.confirmed = tuple(filter(None, faults.open))
        return events

    def _add(
        self, frame: list[float], time_s: float | None, verdict: SensorsVerdict, is_unusual: bool
    ) -> Sample | None:
        """Return the sample that this frame completes, if it does."""
        if not self._frames:
            self._start_s, self._still, self._suspicious = time_s, set(), False
        self._frames.append(frame)
        if is_unusual:
            self._suspicious = True
            self._still.update(self._stuck.past_limit(1, 1) if verdict.rule == "stuck" else ())
        if len(self._frames) < self._spec.sample_frames:
            return None
        sample, self._frames = Sample.of(self._frames, self._relations.ranges, self._start_s, self._suspicious), []
        sample.values[list(self._still)] = np.nan
        is_odd = sample.suspicious and not self._relations.answer(sample.values[None], self._faulty()).explained[0]
        # One odd sample does not overturn an alarm that the one before explained, unless it is all there is.
        self._unfamiliar = is_odd and not (self._explained and len(sample.frames) > 1)
        self._explained = sample.suspicious and not is_odd
        return sample

    def take(self, sample: Sample, *, alarming: bool) -> list[Event]:
        """`alarming` says that single frames have alarmed for a while, without which seconds prove nothing."""
        events = self._check_signals(sample) if self._faults.open else []
        events += self._check_noise(sample)
        if alarming:
            for sensor in self._stuck.past_limit(self._tuning.stuck_limits, self._tuning.stuck_limits_at_rest):
                events += self._raise_sudden(sensor, "stuck", self._stuck.last[sensor])
        if self._is_news(sample):
            self._samples.add(np.append(sample.values, sample.time_s), learning=not self._faults.open)
            events += self._check_when_due(sample, alarming=alarming)
            events += self._check_repairs() if self._faults.open else []
        self._taken += 1
        if events or not self._taken % max(_FRAMES_BETWEEN_STORES // self._spec.sample_frames, 4):
            self.store()
        self._count_baseline()
        return events

    def _is_news(self, sample: Sample) -> bool:
        steps = (sample.values - self._last_values) / self._relations.sds
        if np.fmax(steps * steps, 0).sum() > len(steps) * self._spec.steady_step**2:
            self._steady_samples, self._last_values = 0, sample.values
        self._steady_samples += 1
        return self._steady_samples <= self._tuning.steady_samples

    def _faulty(self, but: str | None = None) -> Mask:
        return np.array([name in self._faults.open and name != but for name in self._names])

    def _ignored(self, but: str | None = None) -> Mask:
        """Faulty and missing sensors are left out of the baseline too, so that like is compared with like."""
        ignored, missing = self._faulty(but), np.isnan(self._samples.recent.values)
        if missing.any():
            ignored |= missing.mean(axis=0) > self._tuning.most_missing_share
            ignored |= missing[-self._tuning.steady_samples :].mean(axis=0) > 0.5
        return ignored

    def _check_range(self, frame: list[float], verdict: SensorsVerdict) -> list[Event]:
        """The other sensors must disagree, since a vehicle may simply go faster than any in training did."""
        self._out_of_range = [*self._out_of_range, frame] if verdict.rule == "range" else []
        if len(self._out_of_range) < self._faults.persistence_frames:
            return []
        lowest, highest = ranges = self._relations.ranges
        sample, self._out_of_range = Sample.of(self._out_of_range, ranges, None, True), []
        if not (beyond := ((sample.values < lowest) | (sample.values > highest)) & ~self._faulty()).any():
            return []
        sensor, answer = int(beyond.argmax()), self._relations.answer(sample.values[None], self._faulty())
        error = abs(float(answer.errors[0, sensor]))
        if not answer.explained[0] or error <= max(self._relations.limits(1)[sensor], self._spec.least_limit):
            return []
        return self._raise_sudden(sensor, "range", sample.values[sensor], answer.estimates[0, sensor], min(error, 1.0))

    def _check_noise(self, sample: Sample) -> list[Event]:
        """A rough road, or a lively driver, shakes more than one sensor."""
        if not sample.suspicious:
            self._rough_samples.fill(0)
            return []
        ratios = np.fmax(sample.roughness() / self._roughness_limits, 0)
        is_rough = ratios > max(1, self._tuning.rougher_than_others * np.sort(ratios)[-2])
        self._rough_samples = (self._rough_samples + 1) * is_rough
        sensor = int(self._rough_samples.argmax())
        has_lasted = self._rough_samples[sensor] >= self._noise_samples
        return self._raise_sudden(sensor, "noise", sample.values[sensor]) if has_lasted else []

    def _check_when_due(self, sample: Sample, *, alarming: bool) -> list[Event]:
        self._samples_since_check += 1
        self._frames_since_check += self._spec.sample_frames
        if self._samples_since_check >= self._tuning.check_every_samples:
            self._samples_since_check = self._frames_since_check = 0
            return self._check_errors(self._spec.windows[not alarming :])
        if alarming and self._frames_since_check >= self._tuning.gross_check_every_frames:
            likelihood = self._relations.answer(sample.values[None], self._ignored()).likelihood[0]
            if likelihood < self._tuning.gross_likelihood:
                self._frames_since_check = 0
                return self._check_errors(self._spec.windows[:2])
        return []

    def _check_errors(self, windows: Sequence[int]) -> list[Event]:
        ignored, learning = self._ignored(), not self._faults.open
        if 2 * ignored.sum() > len(ignored) or not (found := self._diagnostician.diagnose(ignored, windows, learning)):
            return []
        sensor, kind, error, group, count, against_fleet = found
        rows = self._samples.recent.rows[-count:]
        reading = interquartile_mean(rows[~np.isnan(rows[:, sensor]), :-1])
        expected = self._relations.corrected(reading[None], sensor, kind, error)[0, sensor]
        fault = self._fault(sensor, kind, rows[0, -1], reading[sensor], expected, error)
        fault.group = tuple(self._names[each] for each in group)
        if against_fleet:  # The sensor may have been wrong all along.
            self._samples.forget_baseline()
        return self._raise(fault, error, RECENT_SAMPLES if against_fleet else count)

    def _raise_sudden(
        self, sensor: int, kind: Kind, reading: float, expected: float | None = None, error: float = 0.0
    ) -> list[Event]:
        if self._names[sensor] in self._faults.open:
            return []
        fault = self._fault(sensor, kind, None if kind == "noise" else self._faults.start_s, reading, expected, error)
        return self._raise(fault, error, self._tuning.tainted_samples)

    def _fault(
        self, sensor: int, kind: Kind, start_s: float | None, reading: float, expected: float | None, error: float
    ) -> SensorFaultRaised:
        is_the_sensor = kind == "stuck" or self._spec.tolerances[sensor].predicted
        return SensorFaultRaised.confirmed(
            self._channels[sensor], kind, reading, expected, error,
            start=None if start_s is None or math.isnan(start_s) else round(float(start_s), 3),
            q=self._faults.q, q_limit=self._faults.q_limit, cause="sensor" if is_the_sensor else "sensor or machine",
        )  # fmt: skip

    def _raise(self, fault: SensorFaultRaised, error: float, tainted_samples: int) -> list[Event]:
        self._samples.end_stretch(0 if self._faults.open else max(len(self._samples.recent) - tainted_samples, 0))
        self.store()
        evidence = {"kind": fault.kind, "error": error}
        return self._faults.alarms.found(fault.sensor or "", fault, evidence=evidence, is_news=True)

    def _evidence(self, name: str) -> dict[str, Any]:
        return self._faults.open[name].evidence if name in self._faults.open else {}

    def _check_signals(self, sample: Sample) -> list[Event]:
        """Clear a stuck sensor that moves again, and a noisy one that has calmed down."""
        events = []
        for sensor, name in enumerate(self._names):
            if (kind := self._evidence(name).get("kind")) in ("stuck", "noise"):
                roughness = sample.roughness()[sensor]
                is_rough = kind == "noise" and roughness > self._roughness_limits[sensor] / 2
                if is_rough or math.isnan(sample.values[sensor]):
                    self._faults.alarms.still_holds(name)
                elif roughness or self._spec.sample_frames == 1:
                    events += self._pass(name, HoldOff(close_after=self._noise_samples))
        return events

    def _check_repairs(self) -> list[Event]:
        for sensor, name in enumerate(self._names):
            evidence = self._evidence(name)
            if evidence.get("error") and self._diagnostician.has_halved(sensor, self._ignored(but=name), **evidence):
                return self._pass(name, HoldOff())
        return []

    def _pass(self, name: str, hold_off: HoldOff) -> list[Event]:
        if events := self._faults.alarms.passed(name, hold_off):
            self._samples.end_stretch(0)
        return events
