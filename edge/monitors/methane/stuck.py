"""An analyser whose reading has stopped changing, as a fault that lasts until it changes again."""

import math

from edge.monitors.methane.level import LONGEST_STEP_S
from edge.monitors.methane.state import MethaneState
from edge.monitors.methane.verdict import MethaneVerdict
from edge.scoring.alarms import Alarms, Finding
from edge.scoring.records import Event

# Analysers repeat CH4 until their next reading, and coarse or simulated ones stand still for minutes. So a value is
# stuck only if it is known to move, or is too fine not to, and only by standing far longer than it ever has.
_CHANGES_TO_KNOW_IT_MOVES = 50
_STUCK_AFTER_S = 60.0
_FINE_VALUE_STUCK_AFTER_S = 600.0
_STUCK_AFTER_LONGEST_STANDS = 10.0
_SHORTEST_NOTED_STAND_S = _STUCK_AFTER_S / _STUCK_AFTER_LONGEST_STANDS  # A shorter one would change no verdict.
_LONGEST_HEALTHY_STAND_S = 180.0  # Without this cap, one long stand would leave a vehicle unwatched for good.


class AnalyserStuck(Finding, kw_only=True):
    subject_fields = ("sensor",)

    title: str = "The analyser's methane reading is stuck"
    advice: str = "Restart the analyser, since leaks are being missed"
    sensor: str
    rule: str = "stuck"
    ch4_ppm: float

    def describe(self) -> str:
        return f"analyser fault: {self.sensor} is stuck at {self.ch4_ppm:g} ppm"


class StuckAnalyserWatch:
    def __init__(self, state: MethaneState, alarms: Alarms) -> None:
        self._state, self._alarms = state, alarms
        self._ppm: float = alarms.open[""].evidence["ch4_ppm"] if alarms.open else math.nan
        self._last_s = math.inf
        self._stood_s = 0.0

    def check(self, verdict: MethaneVerdict, now_s: float) -> list[Event]:
        """Mark a frame on which it is stuck, and make it unknown if it is `low`."""
        state, ppm = self._state, verdict.ch4_ppm
        if ppm is None or verdict.reason:
            return []
        step_s, self._last_s = now_s - self._last_s, now_s
        if step_s > 0:
            self._stood_s += step_s if step_s < LONGEST_STEP_S else LONGEST_STEP_S
        if ppm == self._ppm:
            is_stuck = self._alarms.open or (self._stood_s > _STUCK_AFTER_S and self._has_stood_too_long())
            return self._raise_fault(verdict) if is_stuck else []
        if self._stood_s > _SHORTEST_NOTED_STAND_S and self._stood_s > state.longest_stand_s and not self._alarms.open:
            state.longest_stand_s = min(self._stood_s, _LONGEST_HEALTHY_STAND_S)
        if state.changes < _CHANGES_TO_KNOW_IT_MOVES:
            state.changes += 1
        self._ppm, self._stood_s = ppm, 0.0
        return self._alarms.passed("") if self._alarms.open else []

    def _has_stood_too_long(self) -> bool:
        if self._stood_s <= _STUCK_AFTER_LONGEST_STANDS * self._state.longest_stand_s:
            return False
        finer_than_a_ppb = not math.isclose(self._ppm, round(self._ppm, 3), rel_tol=1e-6)
        known_to_move = self._state.changes >= _CHANGES_TO_KNOW_IT_MOVES
        return known_to_move or (finer_than_a_ppb and self._stood_s > _FINE_VALUE_STUCK_AFTER_S)

    def _raise_fault(self, verdict: MethaneVerdict) -> list[Event]:
        verdict.marks += ("ch4_frozen",)
        if verdict.level == "low":  # A reading stuck high may be an analyser at the top of its range.
            verdict.level, verdict.reason = "unknown", "CH4 is stale: it has stopped changing"
        finding = AnalyserStuck(sensor=verdict.ch4_column, ch4_ppm=self._ppm)
        return self._alarms.found("", finding, evidence={"ch4_ppm": self._ppm})
