"""Joining elevated frames into plumes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from edge.monitors.methane.level import LevelRule
from edge.monitors.methane.plumes import OpenPlume, PlumeStarted
from edge.monitors.methane.state import MethaneState
from edge.monitors.methane.tracers import Tracers
from edge.monitors.methane.verdict import MethaneVerdict
from edge.scoring.alarms import AlarmTable
from edge.scoring.monitor import Readings, RowEvents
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
    speed_m_per_s: float | None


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

    def follow(
        self, verdicts: Sequence[MethaneVerdict], speeds: Sequence[float | None], readings: Readings
    ) -> RowEvents:
        events: RowEvents = []
        state = self._state
        for row, now_s in enumerate(readings.clock_s):
            verdict = verdicts[row]
            level = verdict.level
            if level != "unknown" and (step_s := now_s - self._last_reading_s) > 0:
                self._steps_s.append(step_s)
                self._last_reading_s = now_s
                if step_s > self.rule.window_s:
                    self._first_frames, self._first_peak_ppm = [], 0.0
            if state.plume and self._has_passed(now_s - state.plume.last_elevated_s):
                self._judge_origin(state.plume, row)
                self._traced_since_s = state.plume.last_elevated_s + _SPLIT_GAP_S / 2
                events += [(row, event) for event in state.close_plume(self._alarms, "passed")]
            if level == "low" and self._first_frames is None:
                continue
            frame = _Frame(verdict, now_s, readings.time_s[row], speeds[row])
            if level in ("medium", "high"):
                events += [(row, event) for event in self._add([frame])]
                self._keep_origin_fresh(row)
            elif level == "low" and self._first_frames is not None:
                events += [(row, event) for event in self._judge_start_again(self._first_frames, frame)]
        return events

    def _add(self, elevated: Sequence[_Frame]) -> list[Event]:
        self._first_frames = None
        if not (plume := self._state.plume):
            plume = self._state.plume = OpenPlume(start=elevated[0].time_s)
            self._traced_since_s = max(self._traced_since_s, elevated[0].clock_s - _CLEAN_AIR_BEFORE_S)
            self._plume_frames = 0
        level_before = plume.level
        for verdict, clock_s, time_s, speed in elevated:
            plume.add(verdict, time_s, speed, self._time_covered_s(clock_s - plume.last_elevated_s))
            plume.last_elevated_s = clock_s
        return self._alarms["plume"].found("", PlumeStarted(**plume.so_far())) if plume.level != level_before else []

    def _keep_origin_fresh(self, row: int) -> None:
        """Judge it again each time that a plume's frames double, so that a power cut leaves a long one an origin."""
        self._plume_frames += 1
        if self._state.plume and self._plume_frames >= _FIRST_JUDGED_AT_FRAMES and self._plume_frames.bit_count() == 1:
            self._judge_origin(self._state.plume, row + 1)

    def _judge_origin(self, plume: OpenPlume, before_row: int) -> None:
        signature = self.tracers.signature(self._traced_since_s, before_row, self.rule.min_plausible_ppm)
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
        return self._add(
            [
                frame._replace(verdict=replace(frame.verdict, level="medium", background_ppm=background_ppm))
                for frame in first_frames
                if (frame.verdict.ch4_ppm or 0.0) > limit_ppm
            ]
        )

    def _usual_period_s(self) -> float:
        period_s = self._steps_s.seconds
        return period_s if period_s <= _MAX_USUAL_PERIOD_S else 0.0

    def _has_passed(self, quiet_s: float) -> bool:
        return quiet_s > _SPLIT_GAP_S and quiet_s > _SPLIT_GAP_PERIODS * self._usual_period_s()

    def _time_covered_s(self, since_elevated_s: float) -> float:
        """The time that an elevated frame stands for in the plume's area: its own step, unless that was a gap."""
        step_s = min(since_elevated_s, self._steps_s[-1])
        return step_s if step_s <= _SPLIT_GAP_S else self._usual_period_s()
