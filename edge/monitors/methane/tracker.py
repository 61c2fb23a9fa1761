"""Joining elevated frames into plumes."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from edge.monitors.methane.level import LevelRule
from edge.monitors.methane.plumes import OpenPlume, PlumeStarted
from edge.monitors.methane.state import MethaneState
from edge.monitors.methane.tracers import Tracers
from edge.monitors.methane.verdict import MethaneVerdict
from edge.scoring.alarms import AlarmTable
from edge.scoring.records import Event
from firmware_bridge.timing import UsualPeriod

_SPLIT_GAP_S = 5.0
_SPLIT_GAP_PERIODS = 3.0
_MAX_USUAL_PERIOD_S = 60.0
_MAX_FIRST_FRAMES = 1024
_CLEAN_AIR_BEFORE_S = 20.0
_FIRST_JUDGED_AT_FRAMES = 16


class _Frame(NamedTuple):
    verdict: MethaneVerdict
    clock_s: float
    time_s: float | None


class PlumeTracker:
    """A plume lasts until no elevated frame has come for 5 s, or three usual periods if that is longer."""

    def __init__(self, rule: LevelRule, state: MethaneState, alarms: AlarmTable, tracers: Tracers) -> None:
        self.rule, self._state, self._alarms = rule, state, alarms
        self._last_reading_s = -math.inf
        self._steps_s = UsualPeriod()
        self._first_frames: list[_Frame] | None = None
        self._first_peak_ppm = 0.0
        self.tracers = tracers
        self._traced_since_s = -math.inf
        self._plume_frames = 0
        self._last_frame_s = self._dropped_s = 0.0
        self._last_known: MethaneVerdict | None = None
        self._after_dropout = False

    def follow(self, verdict: MethaneVerdict, now_s: float, time_s: float | None, row: int) -> list[Event]:
        """`row` is the frame's place in the block that the tracers took last."""
        events: list[Event] = []
        state, level = self._state, verdict.level
        if level != "unknown" and (step_s := now_s - self._last_reading_s) > 0:
            self._steps_s.append(step_s)
            self._last_reading_s = now_s
            if step_s > self.rule.window_s:
                self._first_frames, self._first_peak_ppm = [], 0.0
        if state.plume and self._has_passed(self._quiet_s(state.plume, verdict, now_s)):
            self._judge_origin(state.plume, row)
            self._traced_since_s = state.plume.last_elevated_s + _SPLIT_GAP_S / 2
            events += state.close_plume(self._alarms, "passed")
        if level in ("medium", "high"):
            events += self._add([_Frame(verdict, now_s, time_s)])
            self._keep_origin_fresh(row)
        elif level == "low" and self._first_frames is not None:
            events += self._judge_start_again(self._first_frames, _Frame(verdict, now_s, time_s))
        if level != "unknown":
            self._last_known, self._after_dropout = verdict, False
        elif "ch4_dropout" in verdict.marks:
            self._after_dropout = True
        return events

    def _add(self, elevated: Sequence[_Frame]) -> list[Event]:
        self._first_frames = None
        if not (plume := self._state.plume):
            plume = self._state.plume = OpenPlume(start=elevated[0].time_s)
            self._traced_since_s = max(self._traced_since_s, elevated[0].clock_s - _CLEAN_AIR_BEFORE_S)
            self._plume_frames, self._dropped_s = 0, 0.0
        level_before = plume.level
        for verdict, clock_s, time_s in elevated:
            plume.add(verdict, time_s, self._time_covered_s(verdict, clock_s - plume.last_elevated_s))
            plume.last_elevated_s = self._last_frame_s = clock_s
        if self._dropped_s and "ch4_dropout" not in plume.marks:
            plume.marks += ("ch4_dropout",)
        self._dropped_s = 0.0
        return self._alarms["plume"].found("", PlumeStarted(**plume.so_far())) if plume.level != level_before else []

    def _keep_origin_fresh(self, row: int) -> None:
        """Judge it again each time that a plume's frames double, so that a power cut leaves a long one an origin."""
        self._plume_frames += 1
        if self._state.plume and self._plume_frames >= _FIRST_JUDGED_AT_FRAMES and self._plume_frames.bit_count() == 1:
            self._judge_origin(self._state.plume, row + 1)

    def _judge_origin(self, plume: OpenPlume, before_row: int) -> None:
        signature = self.tracers.signature(self._traced_since_s, before_row)
        if signature.origin or not plume.signature.origin:  # A long plume's last frames may be too steady to tell.
            plume.signature = signature

    def _judge_start_again(self, first_frames: list[_Frame], latest: _Frame) -> list[Event]:
        """A small plume at the start passes for the local air, until the background falls and shows that it was not."""
        rule = self.rule
        since_start_s = latest.clock_s - first_frames[0].clock_s if first_frames else 0.0
        if since_start_s < rule.starting_s and len(first_frames) < _MAX_FIRST_FRAMES:
            first_frames.append(latest)
            self._first_peak_ppm = max(self._first_peak_ppm, latest.verdict.ch4_ppm or 0.0)
        elif since_start_s > 2 * rule.starting_s:  # By now the median has left any plume that fitted in them.
            self._first_frames = None
        background_ppm = max(latest.verdict.background_ppm or 0.0, rule.max_starting_background_ppm)
        limit_ppm = background_ppm * rule.medium_ratio
        if self._first_peak_ppm <= limit_ppm:
            return []
        elevated = (frame for frame in first_frames if (frame.verdict.ch4_ppm or 0.0) > limit_ppm)
        as_medium = partial(replace, level="medium", background_ppm=background_ppm)
        return self._add([frame._replace(verdict=as_medium(frame.verdict)) for frame in elevated])

    def _usual_period_s(self) -> float:
        period_s = self._steps_s.seconds
        return period_s if period_s <= _MAX_USUAL_PERIOD_S else 0.0

    def _quiet_s(self, plume: OpenPlume, verdict: MethaneVerdict, now_s: float) -> float:
        """The time since the last elevated frame, less any dropouts, which do not show that the gas has gone."""
        if "ch4_dropout" in verdict.marks:
            self._dropped_s += min(now_s - self._last_frame_s, _SPLIT_GAP_S)
        self._last_frame_s = now_s
        return now_s - plume.last_elevated_s - self._dropped_s

    def _has_passed(self, quiet_s: float) -> bool:
        return quiet_s > _SPLIT_GAP_S and quiet_s > _SPLIT_GAP_PERIODS * self._usual_period_s()

    def _time_covered_s(self, verdict: MethaneVerdict, since_elevated_s: float) -> float:
        """The time that an elevated frame stands for in the plume's area: its own step, unless that was a gap."""
        step_s = min(since_elevated_s, self._steps_s[-1])
        if step_s > _SPLIT_GAP_S:
            return self._usual_period_s()
        if self._after_dropout and self._last_known:  # A brief dropout counts as the lower of its two neighbours.
            share = min(max(_rise_ppm(self._last_known) / _rise_ppm(verdict), 0.0), 1.0)
            return share * step_s + (1 - share) * self._usual_period_s()
        return step_s


def _rise_ppm(verdict: MethaneVerdict) -> float:
    return (verdict.ch4_ppm or 0.0) - (verdict.background_ppm or 0.0)
