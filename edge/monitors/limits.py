"""Plain limits: a channel that stays past a bound, perhaps only while another one is past its own."""

import logging
from collections.abc import Callable, Iterator, Sequence
from math import inf, isnan
from typing import Annotated, Any, Self

import msgspec
from msgspec.structs import replace

from edge.scoring.alarms import Finding, HoldOff
from edge.scoring.facts import SourceFacts
from edge.scoring.monitor import Context, Line, ModelSpec, Monitor, Name, Readings, RowEvents
from edge.scoring.records import Event, Severity, UnaskedVerdict, Verdict
from firmware_bridge.channels import CH4, ColumnError, channel_of, conversion
from firmware_bridge.formats.vehicle import channels as vehicle
from firmware_bridge.frames import Channel

MAX_RULES = 128
READING_HOLDS_S = 30.0
_CONDITION_HOLDS_S = 3.0
_CLEARING = HoldOff(close_after=inf, close_after_s=30.0)
_SET_POINT_FOR_S = 10.0
_STOP = "Stop when it is safe, switch the engine off, and call the workshop"
_CHARGING = "Have the workshop check the alternator, its belt and the battery"
_Finite = Annotated[float, msgspec.Meta(ge=-1e30, le=1e30)]

log = logging.getLogger(__name__)


class Bound(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    channel: Channel
    """It has the unit that the vehicle sends it in."""
    above: _Finite | None = None
    below: _Finite | None = None
    """With both, the reading must lie between them."""
    unit: str = ""
    """The bounds and the alarm's figures are in this unit, if it is another."""

    def __post_init__(self) -> None:
        if self.above is None and self.below is None:
            raise ValueError("give `above` or `below`")
        if self.above is not None and self.below is not None and self.above >= self.below:
            raise ValueError("no reading is both above and below these bounds; write a rule for each")


class LimitRule(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    name: Line
    bound: Bound
    for_s: Annotated[float, msgspec.Meta(ge=0, le=86_400)]
    severity: Severity
    title: Line
    advice: Line
    condition: Bound | None = None


def _battery(name: str, above: float, below: float | None, trouble: str) -> LimitRule:
    """The voltage itself tells a 12 V system from a 24 V one."""
    bound = Bound(vehicle.BATTERY_VOLTAGE, above, below)
    return LimitRule(name, bound, 60, "service", f"The battery is {trouble}", _CHARGING, _RUNNING)


_RUNNING = Bound(vehicle.ENGINE_SPEED, above=500)
_HOT, _NO_OIL = Bound(vehicle.COOLANT_TEMPERATURE, above=118), Bound(vehicle.OIL_PRESSURE, below=40)
SHIPPED_RULES = (
    LimitRule("coolant_hot", _HOT, 10, "urgent", "The engine is overheating", _STOP),
    LimitRule("oil_pressure_low", _NO_OIL, 10, "urgent", "The engine has lost its oil pressure", _STOP, _RUNNING),
    _battery("battery_12v_low", 5, 11.5, "not charging"),
    _battery("battery_12v_high", 16, 18, "overcharging"),
    _battery("battery_24v_low", 18, 23, "not charging"),
    _battery("battery_24v_high", 32, None, "overcharging"),
)


class LimitsSpec(ModelSpec, frozen=True, kw_only=True, tag="limits"):
    name: Name = "limits"
    rules: Annotated[tuple[LimitRule, ...], msgspec.Meta(max_length=MAX_RULES)]

    @classmethod
    def of(cls, rules: Sequence[LimitRule]) -> Self:
        return cls(channels=tuple(dict.fromkeys(rule.bound.channel for rule in rules)), rules=tuple(rules))

    def for_source(self, facts: SourceFacts, column_of: Callable[[Channel], Channel | None]) -> Self:
        """A set point becomes two rules. On an analyser it marks the methane's frames instead."""
        rules = [rule for rule in self.rules if rule not in SHIPPED_RULES or _has_sure_units(rule, column_of)]
        for name, point in () if column_of(CH4) else facts.set_points.items():
            if (column := column_of(Channel(channel_of(name).name))) is None:
                log.warning(f"There is no column {name!r}, so its set point is not checked.")
                continue
            low, high = Bound(column, below=point.value - point.tolerance), Bound(column, point.value + point.tolerance)
            for side, bound in (("below", low), ("above", high)):
                words = f"{column.name} is {side} its set point", "Have it checked"
                rules.append(LimitRule(f"{column.name}_{side}_set_point", bound, _SET_POINT_FOR_S, "service", *words))
        return replace(self.of(rules), name=self.name)

    def why_unreadable(self, present: Sequence[bool]) -> str | None:
        return None if any(present) else "it has none of the channels that the rules watch"

    def start(self, context: Context) -> Monitor:
        return LimitsMonitor(self, context)

    def describe(self) -> dict[str, str]:
        return {
            rule.name: f"{rule.severity} if {_in_words(rule.bound)} for {rule.for_s:g} s"
            + (f", while {_in_words(rule.condition)}" if rule.condition else "")
            for rule in self.rules
        }


def _has_sure_units(rule: LimitRule, column_of: Callable[[Channel], Channel | None]) -> bool:
    """The shipped rules run unasked, and 3.5 bar of oil must never be taken for 3.5 kPa."""
    for bound in filter(None, (rule.bound, rule.condition)):
        if column := column_of(bound.channel):
            try:
                conversion(column, bound.channel.unit)
            except ColumnError:
                return False
            if not column.unit and bound is rule.bound:
                return False
    return True


def _in_words(bound: Bound) -> str:
    sides = (
        f"{side} {limit:g}" for side, limit in (("above", bound.above), ("below", bound.below)) if limit is not None
    )
    return f"{bound.channel.name} is {' and '.join(sides)} {bound.unit or bound.channel.unit}".rstrip()


class LimitsVerdict(UnaskedVerdict, gc=False):
    rules: tuple[str, ...] = ()
    reason: str | None = None


class LimitBroken(Finding, kw_only=True):
    subject_fields = ("rule",)

    rule: str
    channel: str
    value: float
    unit: str
    limit: float

    def describe(self) -> str:
        return f"fault raised: {self.channel} is {self.value:g} {self.unit} (limit {self.limit:g})"


class _Test:
    """A bound, ready for the readings in one place of a row."""

    def __init__(self, bound: Bound, channels: Sequence[Channel]) -> None:
        self.slot, (self._scale, self._offset) = channels.index(bound.channel), conversion(bound.channel, bound.unit)
        self.above = -inf if bound.above is None else bound.above
        self.below = inf if bound.below is None else bound.below

    def value(self, reading: float) -> float:
        return reading * self._scale + self._offset

    def holds(self, reading: float) -> bool:
        return self.above < self.value(reading) < self.below


_UNKNOWN = LimitsVerdict(None, reason="none of the channels that the rules watch has been read lately")
_FINE = LimitsVerdict(False)


class LimitsMonitor(Monitor):
    reads_reports = True

    def __init__(self, spec: LimitsSpec, context: Context) -> None:
        watched = tuple(dict.fromkeys(rule.bound.channel for rule in spec.rules))
        conditions = (rule.condition.channel for rule in spec.rules if rule.condition)
        self.channels = tuple(dict.fromkeys([*watched, *conditions]))
        self.auxiliary_slots, self._faults = range(len(watched), len(self.channels)), context.alarms["fault"]
        self._rules = [
            (rule, _Test(rule.bound, self.channels), _Test(rule.condition, self.channels) if rule.condition else None)
            for rule in spec.rules
        ]
        self._dropped = self._faults.open.keys() - {rule.name for rule in spec.rules}
        self._passing: set[str] = set()
        self.restart_windows()

    def restart_windows(self) -> None:
        self._last, self._last_s = [0.0] * len(self.channels), [-inf] * len(self.channels)
        self._judged_s = -inf

    def passing_checks(self, last: Verdict) -> list[str]:
        return [f"fault/{name}" for name in self._passing]

    def score(self, readings: Readings) -> tuple[Sequence[Verdict], RowEvents]:
        verdicts, events = [], [(0, self._faults.close(self._dropped.pop(), "gone")) for _ in range(len(self._dropped))]
        watched = len(self.channels) - len(self.auxiliary_slots)
        for row, (values, now_s) in enumerate(zip(readings.values.tolist(), readings.clock_s, strict=True)):
            for slot, value in enumerate(values):
                if not isnan(value):
                    self._last[slot], self._last_s[slot] = value, now_s
                    self._judged_s = now_s if slot < watched else self._judged_s
            if self._judged_s == now_s:
                events += [(row, event) for event in self._judge(values, now_s)]
            quiet = _FINE if now_s - self._judged_s <= READING_HOLDS_S else _UNKNOWN
            verdicts.append(LimitsVerdict(True, tuple(self._faults.open)) if self._faults.open else quiet)
        return verdicts, events

    def _judge(self, values: list[float], now_s: float) -> Iterator[Event]:
        faults = self._faults
        for rule, test, condition in self._rules:
            if isnan(reading := values[test.slot]):
                continue
            is_fresh = condition is None or now_s - self._last_s[condition.slot] <= _CONDITION_HOLDS_S
            if not is_fresh or (condition and not condition.holds(self._last[condition.slot])):
                if rule.name not in faults.open:  # An open alarm needs the condition, to be shown to have passed.
                    faults.passed(rule.name)
            elif test.holds(reading):
                self._passing.discard(rule.name)
                hold_off = HoldOff(open_after_s=rule.for_s, longest_pause_s=max(READING_HOLDS_S, rule.for_s))
                yield from faults.found(rule.name, _finding(rule, test, reading), hold_off, now_s)
            else:
                self._passing.add(rule.name)
                yield from faults.passed(rule.name, _CLEARING, now_s)


def _finding(rule: LimitRule, test: _Test, reading: float) -> LimitBroken:
    value, bound = round(test.value(reading), 3), rule.bound
    limit = min(test.above, test.below, key=lambda limit: abs(value - limit))
    words: dict[str, Any] = {"severity": rule.severity, "title": rule.title, "advice": rule.advice}
    unit = bound.unit or bound.channel.unit
    return LimitBroken(rule=rule.name, channel=bound.channel.name, value=value, unit=unit, limit=limit, **words)
