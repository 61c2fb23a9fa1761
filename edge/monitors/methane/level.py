"""The methane level of survey practice (Weller, Yang and von Fischer 2019), from past readings alone."""

import math
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Sequence
from typing import Annotated

import msgspec

from edge.monitors.methane.location import Whereabouts
from edge.monitors.methane.state import MethaneState
from edge.monitors.methane.verdict import Level, MethaneVerdict
from firmware_bridge.places import distance_m
from firmware_bridge.timing import lower_median

MAX_CLEAN_AIR_PPM = 3.0
"""Air that rests above this is beside a source, or else the analyser is wrong."""
LONGEST_DROPOUT_S = 60.0
"""A low reading that lasts longer is the new background."""
LONGEST_STEP_S = 5.0
"""Of a gap between readings only this much counts as time that was watched."""
DROPOUT_SHARE = 0.85
"""Gas only adds to clean air, so a sound analyser never falls below this share of it."""

_Positive = Annotated[float, msgspec.Meta(gt=0)]

# Once the window is this full, readings closer together than this are left out of it, which bounds its memory.
_THINNED_FROM_READINGS = 600
_THINNED_SPACING_S = 0.09
# A leak is local, so air that is high at this many places in a row is the background. No parked fix wanders so far.
_HIGH_PLACES, _HIGH_PLACES_APART_M = 10, 100.0
_STEADY_PLACES = 8  # Laps through one large plume are high too, but far from steady.
_HIGH_BASELINE_KEPT_S = 600.0
_BACK_AT_BASELINE_S = 5.0  # No plume holds one value for so long.
_STEADY_SHARE = 0.1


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

    def __init__(self, rule: LevelRule, state: MethaneState) -> None:
        self.rule, self._state = rule, state
        self._window: deque[tuple[float, float]] = deque()
        self._sorted_ppm: list[float] = []
        self._median_ppm = state.high_baseline_ppm or 0.0
        self._last_s = math.inf
        self._dropped_s = self._clean_s = self._at_baseline_s = 0.0
        self._high_places: list[tuple[float, float, float]] = []

    def judge(
        self, ch4_ppm: Sequence[float], clock_s: Sequence[float], places: Sequence[Whereabouts]
    ) -> list[MethaneVerdict]:
        rule, state, window, sorted_ppm = self.rule, self._state, self._window, self._sorted_ppm
        verdicts = []
        for ppm, now_s, (_, lat, lon, speed, marks) in zip(ch4_ppm, clock_s, places, strict=True):
            # An absent reading, or a logger's 0 in place of one, neither begins a dropout nor ends it.
            may_be_dropout = ppm > 0 and (self._dropped_s or ppm < (1 - _STEADY_SHARE) * self._median_ppm)
            if (is_dropout := may_be_dropout and self._is_dropout(ppm, now_s)) or not ppm >= rule.min_plausible_ppm:
                reading, marks = None if math.isnan(ppm) else ppm, (*marks, "ch4_dropout") if is_dropout else marks
                reason = self._why_unknown(ppm)
                self._last_s = now_s if ppm > 0 else self._last_s
                verdicts.append(MethaneVerdict("unknown", reading, None, None, lat, lon, marks, reason, "CH4", speed))
                continue
            while window and window[0][0] < now_s - rule.window_s:
                del sorted_ppm[bisect_left(sorted_ppm, window.popleft()[1])]
            if len(window) < _THINNED_FROM_READINGS or now_s - window[-1][0] >= _THINNED_SPACING_S:
                window.append((now_s, ppm))
                insort(sorted_ppm, ppm)

            middle = len(sorted_ppm) // 2
            background = self._median_ppm = (sorted_ppm[middle] + sorted_ppm[~middle]) / 2
            limit_ppm = background * rule.medium_ratio
            if background > rule.max_background_ppm or state.high_baseline_ppm or self._high_places:
                self._follow_baseline(ppm, now_s, lat, lon)
                background = self._capped_background(now_s)
                # An analyser's offset adds nothing to a plume, so it must not raise the threshold.
                limit_ppm = background + (rule.medium_ratio - 1) * min(background, rule.max_background_ppm)
                if background > max(MAX_CLEAN_AIR_PPM, rule.max_background_ppm):
                    marks += ("high_baseline",)
            self._last_s = now_s
            level: Level = "low"
            if ppm > limit_ppm:
                level = "high" if ppm >= background + rule.high_enhancement_ppm else "medium"
            verdicts.append(MethaneVerdict(level, ppm, background, None, lat, lon, marks, None, "CH4", speed))
        return verdicts

    @property
    def _clean_air_ppm(self) -> float:
        return self._state.high_baseline_ppm or self.rule.max_starting_background_ppm

    def _step_s(self, now_s: float) -> float:
        return min(max(now_s - self._last_s, 1e-6), LONGEST_STEP_S)

    def _start_again(self, ppm: float, now_s: float) -> None:
        """The background has stepped, so the readings before this one say nothing about it."""
        self._window.clear()
        self._window.append((now_s, ppm))
        self._sorted_ppm[:], self._median_ppm = [ppm], ppm

    def _is_dropout(self, ppm: float, now_s: float) -> bool:
        if ppm < min((1 - _STEADY_SHARE) * self._median_ppm, DROPOUT_SHARE * self._clean_air_ppm):
            self._dropped_s += self._step_s(now_s)
            if (is_brief := self._dropped_s <= LONGEST_DROPOUT_S) or ppm < self.rule.min_plausible_ppm:
                return is_brief
            self._start_again(ppm, now_s)
        self._dropped_s = 0.0
        return False

    def _follow_baseline(self, ppm: float, now_s: float, lat: float | None, lon: float | None) -> None:
        """Learn a high baseline from a kilometre of driving, and forget it once the air has been clean for a while."""
        places, baseline_ppm, step_s = self._high_places, self._state.high_baseline_ppm or math.inf, self._step_s(now_s)
        is_back = abs(ppm / baseline_ppm - 1) < _STEADY_SHARE and self._median_ppm < DROPOUT_SHARE * baseline_ppm
        self._at_baseline_s = self._at_baseline_s + step_s if is_back else 0.0
        if self._at_baseline_s > _BACK_AT_BASELINE_S:
            self._start_again(ppm, now_s)
        self._clean_s = self._clean_s + step_s if self._median_ppm <= self.rule.max_background_ppm else 0.0
        if self._clean_s:
            places.clear()
            if self._clean_s > _HIGH_BASELINE_KEPT_S:
                self._state.high_baseline_ppm = None
        elif lat and lon and (not places or distance_m(*places[-1][:2], lat, lon) >= _HIGH_PLACES_APART_M):
            places[:] = [*places[-_HIGH_PLACES:], (lat, lon, ppm)]
            resting_ppm = lower_median([place[2] for place in places])
            steady = sum(abs(place[2] / resting_ppm - 1) < _STEADY_SHARE for place in places)
            if len(places) > _HIGH_PLACES and steady >= _STEADY_PLACES and resting_ppm > self.rule.max_background_ppm:
                self._state.high_baseline_ppm = resting_ppm

    def _capped_background(self, now_s: float) -> float:
        rule, clean_ppm = self.rule, self._clean_air_ppm
        ceiling_ppm = rule.max_background_ppm + (clean_ppm - rule.max_starting_background_ppm)
        if self._median_ppm > ceiling_ppm * rule.medium_ratio and now_s - self._window[0][0] < rule.starting_s:
            return clean_ppm  # The drive has started in a leak.
        return min(self._median_ppm, ceiling_ppm)

    def _why_unknown(self, ppm: float) -> str:
        if math.isnan(ppm):
            return "CH4 is absent"
        least_ppm = self.rule.min_plausible_ppm
        return f"CH4 is under {least_ppm:g} ppm" if ppm < least_ppm else "CH4 has dropped far below its background"
