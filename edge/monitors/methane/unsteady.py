"""An analyser that rests too high or keeps dropping out, as one fault."""

import math

from edge.monitors.methane.level import LONGEST_STEP_S
from edge.monitors.methane.verdict import MethaneVerdict
from edge.scoring.alarms import Alarms, Finding, HoldOff
from edge.scoring.records import Event

FAULTY_FROM_DROPOUTS = 5
"""A change of calibration gas or a knock gives one or two."""
_BASELINE = HoldOff(close_after=math.inf, close_after_s=600.0)
_DROPOUTS = HoldOff(open_after=FAULTY_FROM_DROPOUTS, longest_pause_s=600.0)


class AnalyserUnsteady(Finding, kw_only=True):
    subject_fields = ("sensor",)

    title: str = "The analyser's methane reading cannot be trusted"
    advice: str = "Check it in clean air and with test gas, since leaks may be missed"
    sensor: str
    rule: str
    """It is `baseline` or `dropouts`."""
    ch4_ppm: float | None

    def describe(self) -> str:
        trouble = "has rested for a kilometre at" if self.rule == "baseline" else "keeps dropping out, to"
        return f"analyser fault: {self.sensor} {trouble} {self.ch4_ppm:.2f} ppm"


class UnsteadyAnalyserWatch:
    def __init__(self, alarms: Alarms) -> None:
        self._alarms = alarms
        self._last_s, self._skipped_s = math.inf, 0.0
        self._in_dropout = False

    def check(self, verdict: MethaneVerdict, now_s: float) -> list[Event]:
        alarms = self._alarms
        if now_s - self._last_s > LONGEST_STEP_S:  # A gap is no evidence of health, so the fault's clock skips it.
            self._skipped_s += now_s - self._last_s - LONGEST_STEP_S
        self._last_s, now_s = now_s, now_s - self._skipped_s
        if not (verdict.marks or alarms.open or self._in_dropout) or not verdict.ch4_ppm:
            return []
        was_in_dropout, self._in_dropout = self._in_dropout, "ch4_dropout" in verdict.marks
        if "high_baseline" in verdict.marks:
            finding = AnalyserUnsteady(sensor=verdict.ch4_column, rule="baseline", ch4_ppm=verdict.background_ppm)
            is_news = bool(alarms.open) and not alarms.open[""].evidence
            return alarms.found("", finding, _BASELINE, now_s, evidence={"high": True}, is_news=is_news)
        if self._in_dropout and not was_in_dropout:
            finding = AnalyserUnsteady(sensor=verdict.ch4_column, rule="dropouts", ch4_ppm=verdict.ch4_ppm)
            return alarms.found("", finding, _DROPOUTS, now_s)
        return alarms.passed("", _BASELINE, now_s) if alarms.open and not verdict.reason else []
