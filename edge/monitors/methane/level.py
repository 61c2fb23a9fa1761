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


class LevelRule(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    window_s: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 300.0
    max_background_ppm: _Positive = 2.5
    """Without a ceiling, a lasting leak would become its own background."""
    starting_s: _Positive = 30.0
    max_starting_background_ppm: _Positive = 2.0
    """The clean air that the first `starting_s` are judged against, once they are known to lie in a plume."""
    medium_ratio: Annotated[float, msgspec.Meta(gt=1)] = 1.10
    high_enhancement_ppm: _Positive = 1.61
    """A leak of about 6 L/min gives this rise."""
    min_plausible_ppm: _Positive = 1.5
    """No air on Earth holds less, so the analyser is starting, broken or breathing a test gas."""

    def with_threshold(self, percent: float | None) -> "LevelRule":
        """A vehicle's own threshold outranks the bundle's."""
        return self if percent is None else msgspec.structs.replace(self, medium_ratio=1 + percent / 100)


class LevelTracker:
    """Keeps the running background, and judges each reading against it."""

    def __init__(self, rule: LevelRule) -> None:
        self.rule = rule
        self._window: deque[tuple[float, float]] = deque()
        self._sorted_ppm: list[float] = []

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
            if background > rule.max_background_ppm:
                is_leak = background > rule.max_background_ppm * rule.medium_ratio
                started_in_leak = is_leak and now_s - window[0][0] < rule.starting_s
                background = rule.max_starting_background_ppm if started_in_leak else rule.max_background_ppm
            level: Level = "low"
            if ppm > background * rule.medium_ratio:
                level = "high" if ppm >= background + rule.high_enhancement_ppm else "medium"
            verdicts.append(MethaneVerdict(level, ppm, background, None))
        return verdicts

    def _unusable(self, ppm: float) -> MethaneVerdict:
        if math.isnan(ppm):
            return MethaneVerdict("unknown", None, None, None, reason="CH4 is absent")
        return MethaneVerdict("unknown", ppm, None, None, reason=f"CH4 is under {self.rule.min_plausible_ppm:g} ppm")
