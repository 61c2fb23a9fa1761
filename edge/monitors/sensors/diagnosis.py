"""Whether the recent samples have left the vehicle's baseline, and which one sensor explains that."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from edge.monitors.sensors.records import Kind
from edge.monitors.sensors.relations import Answers, Mask, Relations, interquartile_mean
from edge.monitors.sensors.samples import BASELINE_SAMPLES, Samples
from firmware_bridge.frames import Floats

# These bound the work of one diagnosis.
_MOST_SUSPECTS, _SIZING_ROUNDS, _SIZED_WITHIN, _LARGEST_STEP = 6, 4, 0.01, 10.0


class Reference(NamedTuple):
    """What samples are compared with."""

    answers: Answers
    """The vehicle's own earlier samples. With none, it is compared with the training fleet."""
    errors: Floats
    samples: int
    ignored: Mask


class Diagnosis(NamedTuple):
    sensor: int
    kind: Kind
    error: float
    """The log of the gain, or the offset as a share of the sensor's scale."""
    group: tuple[int, ...]
    """With the sensor, those that explain the samples about as well."""
    samples: int
    """How many of the last samples show it."""
    against_fleet: bool


class _Explanation(NamedTuple):
    score: float
    """The mean log density of the samples, once they are corrected."""
    sensor: int
    kind: Kind
    error: float


class Diagnostician:
    def __init__(self, relations: Relations, samples: Samples) -> None:
        self._relations, self._samples = relations, samples
        self._windows, self._tuning = relations.spec.windows, relations.spec.tuning

    def diagnose(self, ignored: Mask, windows: Sequence[int], learning: bool) -> Diagnosis | None:
        """The fault that the recent samples confirm, if any."""
        worst: dict[bool, tuple[float, Reference, Floats, int]] = {}
        references = functools.cache(lambda unlearnt: list(self._references(ignored, unlearnt)))
        for window in (window for window in windows if window <= len(self._samples.recent)):
            trusted = round(self._tuning.trusted_share * (len(self._samples.recent) - window))
            for reference in references(max(min(trusted, BASELINE_SAMPLES - self._samples.learnt), 0) * learning):
                excess = np.abs(self._departure(reference, window)) / self._limits(reference, window)
                if excess.max() > worst.get(against_fleet := not reference.samples, (1,))[0]:
                    worst[against_fleet] = excess.max(), reference, excess, window
        return next(filter(None, (self._blame(*worst[key][1:]) for key in sorted(worst))), None)

    def has_halved(self, sensor: int, ignored: Mask, kind: Kind, error: float) -> bool:
        """Whether a faulty sensor's error has halved, over a window that is long enough to tell."""
        half = abs(error) / 2
        window = next(
            (each for each in self._windows[1:] if self._relations.limits(each)[sensor] < half), self._windows[-1]
        )
        values = self._samples.recent.values[-window:]
        reference = next((each for each in self._references(ignored, 0) if not each.ignored[sensor]), None)
        if (
            not reference
            or len(values) < window
            or np.isnan(values[:, sensor]).mean() > self._tuning.most_missing_share
        ):
            return False
        # An offset is a small share of a high reading, so in some driving it halves by itself.
        as_read = abs(self._departure(reference, window)[sensor])
        if not as_read < min(half, self._limits(reference, window)[sensor]):
            return False
        if kind == "range" or not reference.ignored.any():
            return True
        # With another sensor missing every error looks smaller, so the old correction must also do harm by now.
        corrected = self._relations.answer(self._relations.corrected(values, sensor, kind, error), reference.ignored)
        return bool(abs(interquartile_mean(corrected.errors) - reference.errors)[sensor] > as_read)

    def _departure(self, reference: Reference, window: int) -> Floats:
        """Each sensor's error over the last samples. NaN if most of them are unfamiliar."""
        answers = self._samples.recent.answers(reference.ignored)[-window:]
        errors = answers.errors[answers.explained]
        return (interquartile_mean(errors) if 2 * len(errors) > window else np.nan) - reference.errors

    def _references(self, ignored: Mask, unlearnt: int) -> Iterator[Reference]:
        """The baseline with the first recent samples; then the fleet, until that is whole and within its spread."""
        baseline, recent, learnt = self._samples.baseline, self._samples.recent, self._samples.learnt
        if learnt + unlearnt >= self._windows[0]:
            unknown = ignored | (np.isnan(np.concatenate([baseline.values, recent.values[:unlearnt]])).mean(0) > 0.5)
            own = Answers(
                np.concatenate([baseline.answers(unknown).outputs, recent.answers(unknown).outputs[:unlearnt]])
            )
            if len(own := own[own.explained]):
                yield Reference(own, errors := interquartile_mean(own.errors), learnt + unlearnt, unknown)
                is_plausible = (np.abs(errors) <= self._relations.fleet_limits).all()
                if is_plausible and learnt >= BASELINE_SAMPLES and (unknown == ignored).all():
                    return
        yield Reference(recent.answers(ignored)[:0], np.zeros(len(ignored)), 0, ignored)

    def _limits(self, reference: Reference, window: int) -> Floats:
        limits, least = self._relations.limits(window), self._relations.spec.least_limit
        if not reference.samples:
            return np.asarray(np.hypot(limits.clip(min=least), self._relations.fleet_limits))
        # A short past is itself uncertain.
        doubt = self._relations.limits(reference.samples) * np.sqrt(max(1 - reference.samples / BASELINE_SAMPLES, 0))
        return np.asarray(np.hypot(limits, doubt).clip(min=least))

    def _blame(self, reference: Reference, excess: Floats, window: int) -> Diagnosis | None:
        """None while no sensor explains the samples, or while more of them may yet tell two suspects apart."""
        recent, worst = self._samples.recent, int(excess.argmax())
        answers = recent.answers(reference.ignored)
        count, is_gross = self._since_change_point(answers, answers.errors[:, worst] - reference.errors[worst])
        shown = answers.explained & (np.arange(len(answers)) >= len(answers) - count)
        if not shown.any():
            return None
        limits = self._limits(reference, min(count, window))
        suspects = [sensor for sensor in np.argsort(-excess)[:_MOST_SUSPECTS].tolist() if not reference.ignored[sensor]]
        found = [each for one in suspects for each in self._explain(recent.values[shown], one, reference, limits)]
        if not found or (best := max(found)).score <= self._score(answers[shown], reference):
            return None
        close = (each for each in sorted(found, reverse=True) if each.score > best.score - self._tuning.clear_lead)
        group = tuple(dict.fromkeys(each.sensor for each in close))
        if len(group) > 1 and count < self._windows[1 if is_gross else -1]:
            return None
        return Diagnosis(best.sensor, best.kind, best.error, group * (len(group) > 1), count, not reference.samples)

    def _explain(self, values: Floats, sensor: int, reference: Reference, limits: Floats) -> Iterator[_Explanation]:
        """Each kind of error in this sensor whose correction brings all of them back to a familiar state."""
        kinds: tuple[Kind, ...] = (
            ("gain", "offset") if self._relations.spec.tolerances[sensor].proportional else ("offset",)
        )
        for kind in kinds:
            error, left = 0.0, np.zeros(len(limits))
            for _ in range(_SIZING_ROUNDS + 1):
                error += float(np.clip(left[sensor], -_LARGEST_STEP, _LARGEST_STEP))
                answers = self._relations.answer(
                    self._relations.corrected(values, sensor, kind, error), reference.ignored
                )
                left = interquartile_mean(answers.errors) - reference.errors
                if abs(left[sensor]) < _SIZED_WITHIN * abs(error):
                    break
            if (np.abs(left) <= limits).all() and ((answers.likelihood >= 0) & (answers.outside == 0)).mean() > 0.5:
                doubt = self._tuning.offset_handicap * (kind != kinds[0]) + np.sum((left / limits) ** 2)
                yield _Explanation(self._score(answers, reference) - doubt, sensor, kind, error)

    def _score(self, answers: Answers, reference: Reference) -> float:
        """The log density in the fleet, plus that among its own samples, which know the vehicle's idle and gears."""
        points, own, count = answers.points, reference.answers.points, answers.points.shape[1]
        if len(own) < self._tuning.tainted_samples:
            return float(answers.likelihood.mean())
        distances = (points**2).sum(axis=1)[:, None] + (own**2).sum(axis=1) - 2 * points @ own.T
        kernels = -(count + 4) / 2 * np.log1p(distances.clip(min=0) / (self._tuning.neighbour_width * count))
        # Each set of samples must be likely given the other, or a correction could win by squeezing them together.
        return float(answers.likelihood.mean() + sum(np.logaddexp.reduce(kernels, axis).mean() for axis in (0, 1)))

    def _since_change_point(self, answers: Answers, errors: Floats) -> tuple[int, bool]:
        """How many of the last samples show a fault, or 0 if they are too few to count; and whether it is gross.

        An engine has modes, such as a cold start in frost, that look just like one wrong sensor for some minutes.
        So a fault must last, unless it leaves the readings like no healthy state.
        """
        tuning, least = self._tuning, self._windows[0]
        gross = answers.likelihood[::-1] < tuning.gross_likelihood
        count = int(np.argmax(np.cumsum(errors[::-1]) ** 2 / np.arange(1, len(errors) + 1))) + 1
        # A shorter run of gross samples is only the worst part of a smaller fault that began earlier.
        if (run := int(np.cumprod(gross).sum())) >= max(least, count / 3):
            return max(min(run, count), least), True
        if count >= max(least, tuning.least_gross_samples) and gross[:count].mean() > 0.5:
            return count, True
        if count < tuning.lasting_samples:
            return 0, False
        stretches = np.array_split(errors[-count:], max(count // tuning.check_every_samples, 1))
        shares = np.array(list(map(interquartile_mean, stretches))) / interquartile_mean(errors[-count:])
        return count * bool(np.mean(shares > 1 / 3) >= tuning.lasting_share), False
