"""The methane level of survey practice (Weller, Yang and von Fischer 2019), from past readings alone."""

import math
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Sequence
from typing import Annotated

import msgspec

from edge.monitors.methane.verdict import Level, MethaneVerdict

_Positive = Annotated[float, msgspec.Meta(gt=0)]

# Once the window is this full, readings closer together than this are left out of it, which bounds its memory.
_THINNED_FROM_READINGS = 600
_THINNED_SPACING_S = 0.09

# Analysers repeat CH4 until their next reading, and coarse or simulated ones stand still for minutes. So only a value
# that is known to move can freeze, and only by standing far longer than it ever has.
_CHANGES_TO_KNOW_IT_MOVES = 50
_FROZEN_AFTER_S = 60.0
_FROZEN_AFTER_LONGEST_STANDS = 10.0


class LevelRule(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    window_s: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 300.0
    max_background_ppm: _Positive = 2.5
    """Without a ceiling, a lasting leak would become its own background."""
    starting_s: _Positive = 30.0
    max_starting_background_ppm: _Positive = 2.0
    """The ceiling while there is under `starting_s` of history, which may all lie in a plume."""
    medium_ratio: Annotated[float, msgspec.Meta(gt=1)] = 1.10
    high_enhancement_ppm: _Positive = 1.61
    """About 6 L/min."""
    min_plausible_ppm: _Positive = 1.5
    """No air on Earth holds less, so the analyser is starting, broken or breathing a test gas."""


class LevelTracker:
    """Keeps the running background, and judges each reading against it."""

    def __init__(self, rule: LevelRule) -> None:
        self.rule = rule
        self._window: deque[tuple[float, float]] = deque()
        self._sorted_ppm: list[float] = []
        self._standing_ppm = math.nan
        self._standing_since_s = 0.0
        self._frozen_after_s = _FROZEN_AFTER_S
        self._changes = 0

    def judge(self, ch4_ppm: Sequence[float], clock_s: Sequence[float]) -> list[MethaneVerdict]:
        rule, window, sorted_ppm = self.rule, self._window, self._sorted_ppm
        verdicts = []
        for ppm, now_s in zip(ch4_ppm, clock_s, strict=True):
            if not ppm >= rule.min_plausible_ppm:
                verdicts.append(self._unusable(ppm))
                continue
            while window and window[0][0] < now_s - rule.window_s:
                del sorted_ppm[bisect_left(sorted_ppm, window.popleft()[1])]
            if len(window) < _THINNED_FROM_READINGS or now_s - window[-1][0] >= _THINNED_SPACING_S:
                window.append((now_s, ppm))
                insort(sorted_ppm, ppm)

            middle = len(sorted_ppm) // 2
            background = (sorted_ppm[middle] + sorted_ppm[~middle]) / 2
            starting = now_s - window[0][0] < rule.starting_s
            ceiling = rule.max_starting_background_ppm if starting else rule.max_background_ppm
            if background > ceiling:
                background = ceiling
            level: Level = "medium" if ppm > background * rule.medium_ratio else "low"
            if ppm >= background + rule.high_enhancement_ppm:
                level = "high"
            verdict = MethaneVerdict(level, ppm, background, None)
            self._watch_for_freezing(verdict, ppm, now_s)
            verdicts.append(verdict)
        return verdicts

    def _unusable(self, ppm: float) -> MethaneVerdict:
        if math.isnan(ppm):
            return MethaneVerdict("unknown", None, None, None, reason="CH4 is absent")
        return MethaneVerdict("unknown", ppm, None, None, reason=f"CH4 is under {self.rule.min_plausible_ppm:g} ppm")

    def _watch_for_freezing(self, verdict: MethaneVerdict, ppm: float, now_s: float) -> None:
        stood_s = now_s - self._standing_since_s
        if ppm != self._standing_ppm:
            if stood_s * _FROZEN_AFTER_LONGEST_STANDS > self._frozen_after_s and self._was_ordinary_stand(stood_s):
                self._frozen_after_s = stood_s * _FROZEN_AFTER_LONGEST_STANDS
            self._standing_ppm, self._standing_since_s = ppm, now_s
            self._changes += 1
        elif stood_s > self._frozen_after_s and self._changes >= _CHANGES_TO_KNOW_IT_MOVES:
            verdict.marks = ("ch4_frozen",)
            if verdict.level == "low":  # A reading stuck high may be an analyser at the top of its range.
                verdict.level, verdict.reason = "unknown", "CH4 is stale: it has stopped changing"

    def _was_ordinary_stand(self, stood_s: float) -> bool:
        return self._changes > 0 and (self._changes < _CHANGES_TO_KNOW_IT_MOVES or stood_s <= self._frozen_after_s)
