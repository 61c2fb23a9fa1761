"""Adding up samples into the evidence that raises a fault, or clears one."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from edge.monitors.sensors.diagnosis import GROSS_LIKELIHOOD, Diagnosis, Diagnostician
from edge.monitors.sensors.faults import Confirmation, Faults
from edge.monitors.sensors.records import Kind
from edge.monitors.sensors.relations import (
    RECENT_SAMPLES,
    ROUGH_SAMPLES,
    Mask,
    Relations,
    interquartile_mean,
    with_error,
)
from edge.monitors.sensors.sampler import Sample
from edge.monitors.sensors.samples import BASELINE_SAMPLES, Samples, StoredSamples
from edge.monitors.sensors.state import SensorsState
from edge.scoring.alarms import HoldOff
from edge.scoring.records import Event
from firmware_bridge.frames import Channel, Floats

_SHORT_SAMPLES = 8
_SAMPLES_BETWEEN_CHECKS, _FRAMES_BETWEEN_CHECKS = 16, 60
_FRAMES_BETWEEN_GLANCES = 6
"""While samples are grossly wrong, the short windows are checked this often."""
_MOST_STEADY_SAMPLES = 8
_SAMPLES_BEFORE_A_SUDDEN_FAULT = 40
"""These are not learnt, as the fault may have begun among them."""
_ROUGHER_THAN_OTHERS = 2.0
_MOST_MISSING_SHARE = 0.25


class Confirmer:
    _stored: StoredSamples
    _samples: Samples

    def __init__(self, relations: Relations, channels: Sequence[Channel], state: SensorsState, faults: Faults) -> None:
        self._relations, self._channels, self._state, self._faults = relations, tuple(channels), state, faults
        self._names = [channel.name for channel in channels]
        self._roughness_limits = np.array([tolerance.roughness_limit for tolerance in relations.spec.tolerances])
        self._last_values = np.full(len(channels), np.inf)
        self._steady_samples = self._unglanced_frames = 0
        self._unchecked_frames = math.inf  # Trips may all be shorter than the time between checks.
        self._rough_samples = np.zeros(len(channels))
        self._noise_samples = max(ROUGH_SAMPLES, relations.spec.windows[0])
        self._load()

    @property
    def baseline_percent(self) -> int:
        unlearnt = 0 if self._faults.open else len(self._samples.recent)
        return min(100 * (self._samples.learnt + unlearnt) // BASELINE_SAMPLES, 100)

    def store(self) -> None:
        """Put the samples into the state. If that has been told to relearn, take its empty ones instead."""
        if self._state.samples is self._stored:
            self._stored = self._state.samples = self._samples.stored()
        else:
            self._load()

    def is_unfamiliar(self, sample: Sample) -> bool:
        """Whether it is unusual in a way that no one sensor explains."""
        return not self._relations.answer(sample.values[None], self._faulty()).explained[0]

    def take(self, sample: Sample, *, alarming: bool) -> list[Event]:
        """`alarming` says that single frames have alarmed for a while, without which seconds prove nothing."""
        events = self._check_noise(sample)
        if self._faults.open:
            events += self._check_signals(sample)
        if self._is_news(sample):
            self._samples.add(np.append(sample.values, sample.time_s), learning=not self._faults.open)
            events += self._check_when_due(alarming=alarming)
            events += self._check_repairs() if self._faults.open else []
        return events

    def raise_stuck(self, sensor: int, value: float, start_s: float | None) -> list[Event]:
        return self._raise_sudden(Confirmation(self._names[sensor], "stuck", start_s, value))

    def raise_out_of_range(self, sensor: int, values: Floats, start_s: float | None) -> list[Event]:
        """Raise it unless the other sensors agree, since a vehicle may simply go faster than any in training did."""
        answer = self._relations.answer(values[None], self._faulty())
        error, reading = abs(float(answer.errors[0, sensor])), float(values[sensor])
        if not answer.explained[0] or error <= max(self._relations.limits(1)[sensor], self._relations.spec.least_limit):
            return []
        expected = float(answer.estimates[0, sensor])
        return self._raise_sudden(
            Confirmation(self._names[sensor], "range", start_s, reading, expected, min(error, 1.0))
        )

    def _load(self) -> None:
        self._stored = self._state.samples
        self._samples = Samples(self._relations, self._channels, self._stored)
        self._diagnostician = Diagnostician(self._relations, self._samples)

    def _check_when_due(self, *, alarming: bool) -> list[Event]:
        frames, windows = self._relations.spec.sample_frames, self._relations.spec.windows
        self._unchecked_frames += frames
        self._unglanced_frames += frames
        if self._unchecked_frames >= max(_FRAMES_BETWEEN_CHECKS, _SAMPLES_BETWEEN_CHECKS * frames):
            self._unchecked_frames = self._unglanced_frames = 0
            return self._check_errors(windows if alarming else windows[1:])
        if alarming and self._unglanced_frames >= _FRAMES_BETWEEN_GLANCES and self._last_is_gross():
            self._unglanced_frames = 0
            return self._check_errors(windows[:2])
        return []

    def _last_is_gross(self) -> bool:
        return bool(self._samples.recent.answers(self._ignored()).likelihood[-1] < GROSS_LIKELIHOOD)

    def _is_news(self, sample: Sample) -> bool:
        """Whether a sample shows a new state. An hour at idle is one observation, and not an hour's worth."""
        steps = (sample.values - self._last_values) / self._relations.sds
        if np.fmax(steps * steps, 0).sum() > len(steps) * self._relations.spec.steady_step**2:
            self._steady_samples, self._last_values = 0, sample.values
        self._steady_samples += 1
        return self._steady_samples <= _MOST_STEADY_SAMPLES

    def _faulty(self, but: str | None = None) -> Mask:
        return np.array([name in self._faults.open and name != but for name in self._names])

    def _ignored(self, but: str | None = None) -> Mask:
        """Faulty and missing sensors are left out of the baseline too, so that like is compared with like."""
        ignored, missing = self._faulty(but), np.isnan(self._samples.recent.values)
        if missing.any():
            ignored |= missing.mean(axis=0) > _MOST_MISSING_SHARE
            ignored |= missing[-_SHORT_SAMPLES:].mean(axis=0) > 0.5
        return ignored

    def _check_noise(self, sample: Sample) -> list[Event]:
        """A rough road, or a lively driver, shakes more than one sensor."""
        if not sample.suspicious:
            self._rough_samples.fill(0)
            return []
        ratios = np.fmax(sample.roughness() / self._roughness_limits, 0)
        self._rough_samples = (self._rough_samples + 1) * (ratios > max(1, _ROUGHER_THAN_OTHERS * np.sort(ratios)[-2]))
        sensor = int(self._rough_samples.argmax())
        if self._rough_samples[sensor] < self._noise_samples:
            return []
        return self._raise_sudden(Confirmation(self._names[sensor], "noise", None, float(sample.values[sensor])))

    def _check_errors(self, windows: Sequence[int]) -> list[Event]:
        ignored = self._ignored()
        if 2 * ignored.sum() > len(ignored):
            return []
        found = self._diagnostician.diagnose(ignored, windows, learning=not self._faults.open)
        if not found:
            return []
        confirmed = self._confirmation(found)
        if found.against_fleet:  # The sensor may have been wrong all along.
            self._samples.forget_baseline()
        return self._raise(confirmed, RECENT_SAMPLES if found.against_fleet else found.samples)

    def _confirmation(self, found: Diagnosis) -> Confirmation:
        rows = self._samples.recent.rows[-found.samples :]
        readings = rows[:, [found.sensor]]
        reading = interquartile_mean(readings[~np.isnan(readings)])
        expected = with_error(reading.reshape(1, 1), 0, -found.error, self._scale(found.sensor, found.kind)).item()
        start_s = None if math.isnan(rows[0, -1]) else round(float(rows[0, -1]), 3)
        group = tuple(self._names[sensor] for sensor in found.group)
        return Confirmation(
            self._names[found.sensor], found.kind, start_s, float(reading), expected, found.error, group
        )

    def _raise_sudden(self, confirmed: Confirmation) -> list[Event]:
        return [] if confirmed.sensor in self._faults.open else self._raise(confirmed, _SAMPLES_BEFORE_A_SUDDEN_FAULT)

    def _raise(self, confirmed: Confirmation, tainted_samples: int) -> list[Event]:
        healthy = 0 if self._faults.open else max(len(self._samples.recent) - tainted_samples, 0)
        self._samples.end_stretch(healthy)
        self.store()
        return self._faults.confirm(confirmed._replace(unit=self._channels[self._names.index(confirmed.sensor)].unit))

    def _check_signals(self, sample: Sample) -> list[Event]:
        """Clear a stuck sensor that moves again, and a noisy one that has calmed down."""
        events = []
        for sensor, name in enumerate(self._names):
            if (kind := self._evidence(name).get("kind")) in ("stuck", "noise"):
                roughness = sample.roughness()[sensor]
                rough = kind == "noise" and roughness > self._roughness_limits[sensor] / 2
                if rough or math.isnan(sample.values[sensor]):
                    self._faults.alarms.still_holds(name)
                elif roughness or self._relations.spec.sample_frames == 1:
                    events += self._pass(name, HoldOff(close_after=self._noise_samples))
        return events

    def _evidence(self, name: str) -> dict[str, Any]:
        return self._faults.open[name].evidence if name in self._faults.open else {}

    def _check_repairs(self) -> list[Event]:
        """Clear a sensor whose error has halved, over a window long enough to tell."""
        for sensor, name in enumerate(self._names):
            if (evidence := self._evidence(name)).get("error") and self._has_halved(sensor, **evidence):
                return self._pass(name, HoldOff())
        return []

    def _has_halved(self, sensor: int, kind: Kind, error: float) -> bool:
        windows, half = self._relations.spec.windows, abs(error) / 2
        window = next((window for window in windows[1:] if self._relations.limits(window)[sensor] < half), windows[-1])
        readings = self._samples.recent.values[-window:, sensor]
        if len(readings) < window or np.isnan(readings).mean() > _MOST_MISSING_SHARE:
            return False
        ignored = self._ignored(but=self._names[sensor])
        references = self._diagnostician.references(ignored, window, learning=False)
        reference = next((reference for reference in references if not reference.ignored[sensor]), None)
        if reference is None:
            return False
        # An offset is a small share of a high reading, so in some driving it halves by itself.
        as_read = abs(self._diagnostician.departure(reference, window)[sensor])
        if not as_read < min(half, self._diagnostician.limits(reference, window)[sensor]):
            return False
        if kind == "range" or not reference.ignored.any():
            return True
        # With another sensor missing every error looks smaller, so the old correction must also do harm by now.
        corrected = with_error(self._samples.recent.values[-window:], sensor, -error, self._scale(sensor, kind))
        errors = interquartile_mean(self._relations.answer(corrected, reference.ignored).errors) - reference.errors
        return bool(abs(errors[sensor]) > as_read)

    def _scale(self, sensor: int, kind: Kind) -> float | None:
        return self._relations.spec.tolerances[sensor].scale if kind == "offset" else None

    def _pass(self, name: str, hold_off: HoldOff) -> list[Event]:
        if events := self._faults.alarms.passed(name, hold_off):
            self._samples.end_stretch(0)
            self.store()
        return events
