"""The air-pressure fault flag: a classifier of a truck's counters, cut at a threshold."""

from collections.abc import Sequence
from itertools import repeat
from math import isnan, tanh
from typing import Annotated, Literal

import msgspec
import numpy as np

from edge.scoring.alarms import Finding, HoldOff
from edge.scoring.monitor import Context, ModelSpec, Monitor, Name, Readings, RowEvents
from edge.scoring.records import FaultVerdict, Verdict
from firmware_bridge.frames import Floats

FLAG_GRAPH = "flag"
"""From counters to the log-odds of a fault."""
PROBABILITY_GRAPH = "probability"
"""In its place, for an imported model that gives no log-odds. NaN where the model has no answer."""
DRIVERS_GRAPH = "drivers"
"""From counters to those that raised the log-odds most, strongest first, padded with NO_DRIVER.

An imported model may have none.
"""
NO_DRIVER = -1

HOLD_OFF = HoldOff(close_after=10, close_after_s=60.0)
"""Without it, a truck near the threshold would raise its fault again every other frame."""

_EXPLAINED_AT_ONCE = 8  # Each row takes some 200 KB inside the drivers graph.

RecipeName = Literal["cost", "paper"]
Library = Literal["lightgbm", "xgboost"]
_Positive = Annotated[float, msgspec.Meta(gt=0)]
_Share = Annotated[float, msgspec.Meta(gt=0, lt=1)]


class Costs(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What mistakes cost a fleet, in any one currency."""

    check: _Positive
    """This is the cost of checking a truck whose air system is sound."""
    miss: _Positive
    fault_rate: _Share | None = None
    """The share of the fleet's rows that are faults, where it is not that of the table at hand."""


class ApsSpec(ModelSpec, frozen=True, kw_only=True, tag="aps"):
    name: Name = "aps"
    recipe: Literal[RecipeName, "imported"]
    library: Literal[Library, "scikit-learn", "onnx"]
    threshold: _Share
    """The probability from which the flag is raised."""
    max_missing: Annotated[int, msgspec.Meta(ge=0)]
    """A row that lacks more counters than this is never called healthy."""
    costs: Costs
    label: str
    positive: str
    """The value of the `label` column that marks a fault, for `evaluate`."""

    def start(self, context: Context) -> "ApsMonitor":
        return ApsMonitor(self, context)

    def describe(self) -> dict[str, str]:
        rate = f", at a fault rate of {self.costs.fault_rate:g}" if self.costs.fault_rate else ""
        return {
            "recipe": f"{self.recipe}, with {self.library}",
            "threshold": f"{self.threshold:g}",
            "costs": f"{self.costs.check:g} a needless check and {self.costs.miss:g} a missed fault{rate}",
            "unknown": f"with over {self.max_missing} of {len(self.channels)} counters missing",
            "trained to find": f"{self.label} = {self.positive}",
        }


class ApsVerdict(FaultVerdict, gc=False):
    probability: float | None
    counters: tuple[str, ...] | None = None
    """On a raised flag, the counters that raised it most, strongest first."""
    reason: str | None = None


_NO_ANSWER = -1.0
_UNANSWERED = ApsVerdict(None, None, reason="the model has no answer for these readings, or needs one that is missing")


def _no_drivers(rows: Floats) -> Floats:
    return rows[:, :0]


class ApsFault(Finding, kw_only=True):
    title: str = "The air system looks like one that needed a repair"
    advice: str = "Have the workshop check the air system"
    probability: float
    counters: tuple[str, ...]
    readings: tuple[float | None, ...]
    """What each of those counters read. Being missing can itself point to a fault."""

    def describe(self) -> str:
        readings = ("missing" if reading is None else f"{reading:.10g}" for reading in self.readings)
        cause = ", ".join(f"{name} = {reading}" for name, reading in zip(self.counters, readings, strict=True))
        return f"air-pressure (APS) fault, probability {self.probability:.1%}" + (f", from {cause}" if cause else "")


class ApsMonitor(Monitor):
    """Each frame's verdict depends on that frame alone."""

    def __init__(self, spec: ApsSpec, context: Context, hold_off: HoldOff = HOLD_OFF) -> None:
        self.channels = spec.channels
        self._names = [channel.name for channel in spec.channels]
        self._threshold, self._max_missing = spec.threshold, spec.max_missing
        self._gives_log_odds = PROBABILITY_GRAPH not in context.graphs
        self._run_flag = spec.graph(context, FLAG_GRAPH if self._gives_log_odds else PROBABILITY_GRAPH).run
        explains = spec.recipe != "imported" or DRIVERS_GRAPH in context.graphs
        self._run_drivers = spec.graph(context, DRIVERS_GRAPH).run if explains else _no_drivers
        self._alarms, self._hold_off = context.alarms["fault"], hold_off

    def score(self, readings: Readings) -> tuple[Sequence[Verdict], RowEvents]:
        values = readings.values
        answers = self._run_flag(values).ravel().tolist()
        if self._gives_log_odds:
            # The logistic function to six places, in a form that cannot overflow.
            probabilities = [round(5e5 + 5e5 * tanh(0.5 * margin)) / 1e6 for margin in answers]
            verdicts = list(map(ApsVerdict, repeat(False), probabilities))
        else:
            probabilities = [_NO_ANSWER if isnan(answer) else round(max(answer, 0.0), 6) for answer in answers]
            verdicts = [_UNANSWERED if given == _NO_ANSWER else ApsVerdict(False, given) for given in probabilities]
        if np.count_nonzero(gaps := np.isnan(values)) > self._max_missing:
            missing = gaps.sum(axis=1)
            for row in np.flatnonzero(missing > self._max_missing).tolist():
                verdicts[row] = ApsVerdict(None, None, reason=f"{missing[row]} of {len(self._names)} counters missing")
        if max(probabilities) >= self._threshold:
            self._raise_flags(values, probabilities, verdicts)
        elif not self._alarms.open:
            return verdicts, []
        return verdicts, self._events(readings, verdicts)

    def passing_checks(self, last: Verdict) -> list[str]:
        return [""] * (last.alarm is False)

    def _raise_flags(self, values: Floats, probabilities: list[float], verdicts: list[ApsVerdict]) -> None:
        threshold, names = self._threshold, self._names
        flagged = [row for row, probability in enumerate(probabilities) if probability >= threshold]
        for start in range(0, len(flagged), _EXPLAINED_AT_ONCE):
            rows = flagged[start : start + _EXPLAINED_AT_ONCE]
            for row, padded in zip(rows, self._run_drivers(values.take(rows, 0)).tolist(), strict=True):
                columns = [column for column in padded if column != NO_DRIVER]
                # Where too much is missing, a flag needs a reading behind it: a dead controller is not a leak.
                if verdicts[row].fault is False or not all(isnan(values[row, column]) for column in columns):
                    verdicts[row] = ApsVerdict(True, probabilities[row], tuple([names[column] for column in columns]))

    def _events(self, readings: Readings, verdicts: list[ApsVerdict]) -> RowEvents:
        """The frames' own times are used, never their arrival, so that a line and its log give the same events."""
        events: RowEvents = []
        for row, (verdict, time_s) in enumerate(zip(verdicts, readings.time_s, strict=True)):
            if verdict.fault and self._alarms.open:
                self._alarms.still_holds("", time_s)
            elif verdict.fault:
                finding = self._finding(verdict, readings.values[row])
                events += zip(repeat(row), self._alarms.found("", finding, self._hold_off, time_s))
            elif verdict.fault is False:
                events += zip(repeat(row), self._alarms.passed("", self._hold_off, time_s))
        return events

    def _finding(self, verdict: ApsVerdict, values: Floats) -> ApsFault:
        counters = verdict.counters or ()
        read = [values.item(self._names.index(name)) for name in counters]
        readings = tuple([None if isnan(reading) else reading for reading in read])
        return ApsFault(probability=verdict.probability or 0.0, counters=counters, readings=readings)
