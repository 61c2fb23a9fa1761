"""Whether the recent samples have left the vehicle's baseline, and which one sensor explains that."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from edge.monitors.sensors.relations import Answers, Mask, Relations, interquartile_mean, with_error
from edge.monitors.sensors.samples import BASELINE_SAMPLES, Samples
from firmware_bridge.frames import Floats

GROSS_LIKELIHOOD = -1.0
"""Samples that fit this badly are like no healthy state, so a few of them are enough."""

# These say how long a fault must show.
_FEW_SAMPLES = 4
_LASTING_SAMPLES, _SAMPLES_A_PART = 112, 16
_SHOWING_SHARE, _LASTING_SHARE = 1 / 3, 0.8
_TRUSTED_SHARE = 0.6

# These are for estimating its size.
_MOST_SUSPECTS = 6
_SIZING_ROUNDS, _CLOSE_ENOUGH, _LARGEST_STEP = 6, 0.03, 10.0

# These are for choosing between suspects, whose scores are log densities.
_LEAST_NEIGHBOURS, _ROWS_AT_ONCE = 40, 32
_NEIGHBOUR_WIDTH = 0.05  # This many are tried for each sensor.
_OFFSET_HANDICAP = 0.25  # An amount is more often wrong by a share than by a constant.
_LEAST_OWN_EXCESS = 0.6
_CLEAR_LEAD_ERRORS, _SAMPLES_ALIKE = 3.0, 4
_CLEAR_MARGIN, _DECISIVE_MARGIN, _LEAST_SPREAD = 0.3, 3.0, 0.5
_BEYOND_DOUBT_LIMITS = 4.0


class Reference(NamedTuple):
    """What samples are compared with."""

    answers: Answers
    """The vehicle's own earlier samples. With none, it is compared with the training fleet."""
    errors: Floats
    samples: int
    ignored: Mask


class Diagnosis(NamedTuple):
    sensor: int
    kind: Literal["gain", "offset"]
    error: float
    """The log of the gain, or the offset as a share of the sensor's scale."""
    group: tuple[int, ...]
    """With the sensor, those that explain the samples about as well."""
    samples: int
    """How many of the last samples show it."""
    against_fleet: bool


class _Explanation(NamedTuple):
    sensor: int
    kind: Literal["gain", "offset"]
    error: float
    scores: Floats
    """For each sample, how well it fits once corrected."""


class Diagnostician:
    def __init__(self, relations: Relations, samples: Samples) -> None:
        self._relations = relations
        self._samples = samples
        self._settled: tuple[Floats, Mask, Reference] | None = None

    def diagnose(self, ignored: Mask, windows: Sequence[int], *, learning: bool) -> Diagnosis | None:
        """The fault that the recent samples confirm, if any."""
        worst: dict[bool, tuple[float, Reference, Floats, int]] = {}
        for window in windows:
            if window > len(self._samples.recent):
                break
            for reference in self.references(ignored, window, learning=learning):
                excess = np.abs(self.departure(reference, window)) / self.limits(reference, window)
                if excess.max() > worst.get(against_fleet := not reference.samples, (1,))[0]:
                    worst[against_fleet] = excess.max(), reference, excess, window
        return next(filter(None, (self._blame(*worst[key][1:]) for key in sorted(worst))), None)

    def departure(self, reference: Reference, window: int) -> Floats:
        """Each sensor's error over the last samples. NaN if most of them are unfamiliar."""
        answers = self._samples.recent.answers(reference.ignored)[-window:]
        errors = answers.errors[answers.explained]
        return (interquartile_mean(errors) if 2 * len(errors) > window else np.nan) - reference.errors

    def references(self, ignored: Mask, window: int, *, learning: bool) -> Iterator[Reference]:
        """The vehicle's own past before the window; then the fleet, until that past is whole and within its spread."""
        recent, learnt = self._samples.recent, self._samples.learnt
        # The samples just before the window may hold the start of a drift.
        before = round(_TRUSTED_SHARE * (len(recent) - window)) if learning else 0
        unlearnt = max(min(before, BASELINE_SAMPLES - learnt), 0)
        if learnt + unlearnt >= self._relations.spec.windows[0]:
            own = self._own(ignored, unlearnt)
            if len(own.answers):
                yield own
                plausible = (np.abs(own.errors) <= self._relations.fleet_limits).all()
                if plausible and learnt >= BASELINE_SAMPLES and (own.ignored == ignored).all():
                    return
        yield Reference(recent.answers(ignored)[:0], np.zeros(len(ignored)), 0, ignored)

    def _own(self, ignored: Mask, unlearnt: int) -> Reference:
        """The baseline, with the first recent samples. A sensor that it mostly lacks is ignored."""
        baseline, recent = self._samples.baseline, self._samples.recent
        if not unlearnt and self._settled and self._settled[0] is baseline.rows and (self._settled[1] == ignored).all():
            return self._settled[2]
        unknown = ignored | (np.isnan(np.concatenate([baseline.values, recent.values[:unlearnt]])).mean(axis=0) > 0.5)
        outputs = baseline.answers(unknown).outputs, recent.answers(unknown).outputs[:unlearnt]
        answers = Answers(np.concatenate(outputs))
        answers = answers[answers.explained]
        errors = interquartile_mean(answers.errors) if len(answers) else np.zeros(len(ignored))
        own = Reference(answers, errors, self._samples.learnt + unlearnt, unknown)
        self._settled = None if unlearnt else (baseline.rows, ignored, own)
        return own

    def limits(self, reference: Reference, window: int) -> Floats:
        limits, least = self._relations.limits(window), self._relations.spec.least_limit
        if not reference.samples:
            return np.asarray(np.hypot(limits.clip(min=least), self._relations.fleet_limits))
        # A short past is itself uncertain.
        doubt = self._relations.limits(reference.samples) * np.sqrt(max(1 - reference.samples / BASELINE_SAMPLES, 0))
        return np.asarray(np.hypot(limits, doubt).clip(min=least))

    def _blame(self, reference: Reference, excess: Floats, window: int) -> Diagnosis | None:
        """None while no sensor explains the samples, or while more of them may yet tell two suspects apart."""
        recent, windows = self._samples.recent, self._relations.spec.windows
        answers, worst = recent.answers(reference.ignored), int(excess.argmax())
        count, is_gross = _samples_since_change_point(
            answers, answers.errors[:, worst] - reference.errors[worst], windows[0]
        )
        answers = answers[len(answers) - count :]
        values, answers = recent.values[len(recent) - count :][answers.explained], answers[answers.explained]
        if not len(values):
            return None
        suspects = [sensor for sensor in np.argsort(-excess)[:_MOST_SUSPECTS].tolist() if not reference.ignored[sensor]]
        limits = self.limits(reference, min(count, window))
        as_read, guesses = (
            self._scores(answers, reference).mean(),
            interquartile_mean(answers.errors) - reference.errors,
        )
        explanations = [
            max(found, key=lambda explanation: explanation.scores.mean())
            for sensor in suspects
            if (found := list(self._explain(values, sensor, guesses[sensor], reference, limits)))
        ]
        explanations.sort(key=lambda explanation: -explanation.scores.mean())
        if not explanations or explanations[0].scores.mean() <= as_read:
            return None
        best, *others = explanations
        if excess[best.sensor] < _LEAST_OWN_EXCESS:
            return None
        rivals = [other.sensor for other in others if not _leads(best.scores - other.scores)]
        if rivals and count < windows[1 if is_gross else -1] and excess.max() < _BEYOND_DOUBT_LIMITS:
            return None
        group = (best.sensor, *rivals) if rivals else ()
        return Diagnosis(best.sensor, best.kind, best.error, group, count, not reference.samples)

    def _explain(
        self, values: Floats, sensor: int, guess: float, reference: Reference, limits: Floats
    ) -> Iterator[_Explanation]:
        """Each kind of error in this sensor whose correction brings all of them back to a familiar state."""
        tolerance = self._relations.spec.tolerances[sensor]
        for scale in (None, tolerance.scale) if tolerance.proportional else (tolerance.scale,):
            error, step = 0.0, guess
            for _ in range(_SIZING_ROUNDS):
                error += float(np.clip(step, -_LARGEST_STEP, _LARGEST_STEP))
                answers = self._relations.answer(with_error(values, sensor, -error, scale), reference.ignored)
                left = interquartile_mean(answers.errors) - reference.errors
                if abs(step := left[sensor]) < _CLOSE_ENOUGH * abs(error):
                    break
            familiar = (answers.likelihood >= 0) & (answers.outside == 0)
            if (np.abs(left) <= limits).all() and familiar.mean() > 0.5:
                handicap = _OFFSET_HANDICAP if scale and tolerance.proportional else 0
                scores = self._scores(answers, reference) - handicap - np.sum((left / limits) ** 2)
                yield _Explanation(sensor, "offset" if scale else "gain", error, scores)

    def _scores(self, answers: Answers, reference: Reference) -> Floats:
        """Log densities in the fleet, plus those among the vehicle's own samples, which know its idle and its gears."""
        if len(reference.answers) < _LEAST_NEIGHBOURS:
            return answers.likelihood
        pieces = np.array_split(answers.points, -(-len(answers) // _ROWS_AT_ONCE))
        own = np.concatenate([_log_density(points, reference.answers.points) for points in pieces])
        return answers.likelihood + own


def _log_density(points: Floats, neighbours: Floats) -> Floats:
    """Up to a constant, with a heavy-tailed kernel on each neighbour."""
    count = points.shape[1]
    distances = (points**2).sum(axis=1)[:, None] + (neighbours**2).sum(axis=1) - 2 * points @ neighbours.T
    logs = -(count + 4) / 2 * np.log1p(distances.clip(min=0) / (_NEIGHBOUR_WIDTH * count))
    highest = logs.max(axis=1)
    return np.asarray(highest + np.log(np.exp(logs - highest[:, None]).mean(axis=1)))


def _samples_since_change_point(answers: Answers, errors: Floats, least: int) -> tuple[int, bool]:
    """How many of the last samples show a fault, or 0 if they are too few to count; and whether it is gross.

    An engine has modes, such as a cold start in frost, that look just like one wrong sensor for some minutes.
    So a fault must last, unless it leaves the readings like no healthy state.
    """
    gross = answers.likelihood[::-1] < GROSS_LIKELIHOOD
    count = int(np.argmax(np.cumsum(errors[::-1]) ** 2 / np.arange(1, len(errors) + 1))) + 1
    # A shorter run of gross samples is only the worst part of a smaller fault that began earlier.
    if (run := int(np.cumprod(gross).sum())) >= max(least, count / 3):
        return max(min(run, count), least), True
    if count >= max(least, _FEW_SAMPLES) and gross[:count].mean() > 0.5:
        return count, True
    return count if _has_lasted(errors[-count:]) else 0, False


def _has_lasted(errors: Floats) -> bool:
    """Whether the errors show throughout a long stretch, and not only now and then."""
    if len(errors) < _LASTING_SAMPLES:
        return False
    parts = np.array([interquartile_mean(part) for part in np.array_split(errors, len(errors) // _SAMPLES_A_PART)])
    return bool(np.mean(parts / interquartile_mean(errors) > _SHOWING_SHARE) >= _LASTING_SHARE)


def _leads(differences: Floats) -> bool:
    """Whether one suspect is clearly ahead. Neighbouring samples are alike, so its lead must be large in itself."""
    standard_error = max(differences.std(), _LEAST_SPREAD) * np.sqrt(_SAMPLES_ALIKE / len(differences))
    return bool(differences.mean() > min(_CLEAR_MARGIN + _CLEAR_LEAD_ERRORS * standard_error, _DECISIVE_MARGIN))
