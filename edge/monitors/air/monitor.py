"""The air monitor: it follows the truck's state, runs the checks, and keeps their faults and the trip's counters."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import product
from math import isnan
from typing import Any, cast

import msgspec

from edge.monitors.air import trips
from edge.monitors.air.checks import BuildUp, LeakDown, LowPressure
from edge.monitors.air.compressor import Compressor, Duty
from edge.monitors.air.governor import EndlessCharge, Governor
from edge.monitors.air.key_off import LastSeen, across_stop, last_seen
from edge.monitors.air.records import (
    UNITS,
    AirCheck,
    AirFault,
    AirVerdict,
    AirWaiting,
    Measurement,
    Moment,
    Rule,
    TripEnded,
)
from edge.scoring.alarms import AlarmTable, HoldOff
from edge.scoring.facts import SourceFacts
from edge.scoring.monitor import Context, ModelSpec, Monitor, MonitorState, Name, Readings, RowEvents
from edge.scoring.records import Event, Verdict
from firmware_bridge.formats.vehicle import channels as vehicle
from firmware_bridge.frames import Channel

PRESSURES = (vehicle.AIR_CIRCUIT_1, vehicle.AIR_CIRCUIT_2, vehicle.AIR_SUPPLY)
CHANNELS = (
    *PRESSURES,
    *(vehicle.ENGINE_SPEED, vehicle.VEHICLE_SPEED, vehicle.AIR_COMPRESSOR, vehicle.PARKING_BRAKE),
    vehicle.TRAILER_COUPLED,
    *(vehicle.BRAKE_SWITCH, vehicle.BRAKE_PEDAL),
)
STEP_S = 0.9495
"""Trucks give their pressures once a second, and the checks look no oftener.

The value lies between two whole milliseconds, so that the rounding of a frame's time never decides which is looked at.
"""
MAX_STEP_S = 15.0
RUNNING_RPM, MOVING_KMH, BRAKING_PERCENT = 300.0, 5.0, 2.0
CLEARS_BELOW = 0.9
"""A figure must be under this share of its limit, so that one at the limit does not raise and clear a fault in turn."""
_MOMENTS_TO_TRUST, _STEADY_KPA = 3, 100.0
_SURE, _DOUBTFUL = HoldOff(), HoldOff(open_after=2, spans_breaks=True)

_ALWAYS_WATCHED = ("low_pressure", "endless_charge")
"""These never finish, so they have no figure to report."""
_CONDITIONS = ("from_kpa", "brakes_held", "parking_brake_set", "circuit")

_NO_AIR = AirWaiting(None, reason="this vehicle has given no air pressure")
_NO_PRESSURE = AirVerdict(None, reason="air pressure is absent")
_ASLEEP = AirWaiting(None, reason="air pressure is absent, and the engine is not running")
_NO_SPEEDS = AirVerdict(None, reason="engine speed and vehicle speed are absent")
_NO_SPEED_COLUMNS = AirWaiting(None, reason="it has no column of engine speed or vehicle speed")
_NO_TIMES = AirWaiting(None, reason="its rows have no times")
_TOO_SLOW = AirVerdict(None, reason=f"its rows are over {MAX_STEP_S:g} s apart")


class AirSpec(ModelSpec, frozen=True, kw_only=True, tag="air"):
    name: Name = "air"
    channels: tuple[Channel, ...] = PRESSURES

    def why_unreadable(self, present: Sequence[bool]) -> str | None:
        return None if any(present) else f"it has none of {', '.join(channel.name for channel in PRESSURES)}"

    def start(self, context: Context) -> Monitor:
        return AirMonitor(context)


class AirState(MonitorState, tag="air"):
    highest_kpa: float = msgspec.field(default=0.0, name="cut_out_kpa")
    """The highest pressure that the truck has held. It is known at once, while the governor takes cycles to learn."""
    duty: Duty = msgspec.field(default_factory=Duty)
    trip: trips.Trip = msgspec.field(default_factory=trips.Trip)
    last_trip: dict[str, float | None] | None = None
    governor: Governor = msgspec.field(default_factory=Governor)
    last_seen: LastSeen | None = None

    def interrupt(self, alarms: AlarmTable) -> list[Event]:
        """A bus falls silent when the key is turned off, so that ends a trip."""
        return self.end_trip()

    def end_trip(self) -> list[Event]:
        if self.trip.running_s < trips.SHORTEST_S:
            return []
        self.last_trip, self.trip = self.trip.counters(), trips.Trip()
        return [TripEnded(counters=self.last_trip)]

    def relearn(self) -> None:
        self.duty, self.highest_kpa, self.last_trip, self.governor = Duty(), 0.0, None, Governor()
        self.last_seen = None


class _Windows:
    def __init__(self, facts: SourceFacts) -> None:
        self.checks = LeakDown(facts), BuildUp(facts), LowPressure(facts)
        self.compressor, self.charge = Compressor(), EndlessCharge()
        self.stop: LastSeen | None = None
        self.moments = 0
        """This counts from the last gap. The first readings of a unit that is starting may be zeros."""
        self.row_s = self.moment_s = -math.inf
        self.was_braked = self.was_stopped = False
        self.long_steps = 0
        self.recent_kpa: deque[float] = deque(maxlen=3)
        self.verdict: AirVerdict = _NO_AIR


class AirMonitor(Monitor):
    channels, auxiliary_slots = CHANNELS, range(len(PRESSURES), len(CHANNELS))
    state: AirState
    windows: _Windows

    def __init__(self, context: Context) -> None:
        self._facts, self._faults = context.facts, context.alarms["fault"]
        self._has_speeds = bool(context.column_of(vehicle.ENGINE_SPEED) or context.column_of(vehicle.VEHICLE_SPEED))
        self.state, self._last_measured = AirState.of(context), dict[Rule, Measurement]()
        self.windows = context.windows if isinstance(context.windows, _Windows) else _Windows(context.facts)

    def restart_windows(self) -> None:
        self.windows = _Windows(self._facts)

    def score(self, readings: Readings) -> tuple[Sequence[Verdict], RowEvents]:
        if not readings.paced:
            return [_NO_TIMES] * len(readings.values), []
        windows, verdicts, events = self.windows, [], RowEvents()
        rows = zip(readings.values.tolist(), readings.clock_s, strict=True)
        for row, ((*values, brake_switch, pedal_percent), now_s) in enumerate(rows):
            windows.was_braked |= brake_switch > 0 or pedal_percent > BRAKING_PERCENT
            if now_s - windows.row_s >= STEP_S or windows.verdict is _NO_AIR:
                events += [(row, event) for event in self._step(now_s, readings.time_s[row], *values)]
            verdicts.append(windows.verdict)
        return verdicts, events

    def passing_checks(self, last: Verdict) -> Iterator[str]:
        for now in self._last_measured.values():
            if now.passed:
                for conditions in product((False, True), (None, False, True), (None, *now.circuits_seen)):
                    if _is_repaired(now, max(self.state.highest_kpa, now.from_kpa), *conditions):
                        yield _check_name(now.rule, *conditions)

    def _step(self, now_s: float, time_s: float | None, *values: float) -> Iterator[Event]:
        windows, state = self.windows, self.state
        windows.long_steps = windows.long_steps + 1 if now_s - windows.row_s > MAX_STEP_S else 0
        windows.row_s = now_s
        if state.trip.running_s and now_s - windows.moment_s > MAX_STEP_S:
            yield from state.end_trip()
        now = self._moment(now_s, *values)
        if now is None:
            absent = _NO_PRESSURE if values[len(PRESSURES)] > RUNNING_RPM else _ASLEEP
            unknown: AirVerdict | None = absent if state.highest_kpa else _NO_AIR
        else:
            is_state_known = now.is_parked or not (isnan(now.engine_rpm) and isnan(now.speed_kmh))
            unknown = None if is_state_known else _NO_SPEEDS if self._has_speeds else _NO_SPEED_COLUMNS
            unknown = _TOO_SLOW if windows.long_steps > 2 else unknown
            yield from self._check_stop(now, time_s)
            yield from self._check(now)
        broken = cast("tuple[Rule, ...]", tuple(self._faults.open))
        windows.verdict = AirVerdict(True, broken) if broken else unknown or AirVerdict(False)

    def _moment(self, now_s: float, *values: float) -> Moment | None:
        windows, (*all_kpa, rpm, kmh, compressor, parking_brake, trailer) = self.windows, values
        is_braking, windows.was_braked = windows.was_braked, False
        pressures = {channel.name: kpa for channel, kpa in zip(PRESSURES, all_kpa, strict=True) if not isnan(kpa)}
        if not pressures:
            return None
        if len(pressures) > 1:  # The supply tank is emptied by the dryer on some trucks.
            pressures.pop(vehicle.AIR_SUPPLY.name, None)
        step_s, windows.moment_s = now_s - windows.moment_s, now_s
        step_s = step_s if step_s <= MAX_STEP_S else 0.0
        # An engine's unit often falls silent once it has stopped.
        windows.was_stopped = rpm < 1 or (isnan(rpm) and windows.was_stopped and step_s > 0)
        return Moment(
            now_s,
            step_s,
            pressures,
            min(pressures.values()),
            rpm,
            kmh,
            is_running=rpm > RUNNING_RPM or kmh > MOVING_KMH,
            is_parked=windows.was_stopped and not kmh >= 1,
            is_moving=kmh > MOVING_KMH,
            is_braking=is_braking,
            parking_brake_set=None if isnan(parking_brake) else parking_brake > 0,
            compressor=compressor,
            has_trailer=trailer > 0,
        )

    def _check_stop(self, now: Moment, time_s: float | None) -> Iterator[Event]:
        windows, state = self.windows, self.state
        if not now.step_s:
            windows.stop, windows.moments = windows.stop or state.last_seen, 0
            windows.recent_kpa.clear()
        windows.moments += 1
        is_steady = abs(now.lowest_kpa - (windows.recent_kpa or [now.lowest_kpa])[-1]) < _STEADY_KPA
        if windows.moments >= _MOMENTS_TO_TRUST and is_steady:
            stop, windows.stop, state.last_seen = windows.stop, None, last_seen(now, time_s)
            leak_down, *_ = windows.checks
            if stop and time_s and (measured := across_stop(stop, now, time_s, leak_down.limit(stop.has_trailer))):
                state.trip.record(measured)
                yield from self._events_of(measured)

    def _check(self, now: Moment) -> Iterator[Event]:
        windows, state = self.windows, self.state
        windows.recent_kpa.append(now.lowest_kpa)
        steady_kpa = sorted(windows.recent_kpa)[len(windows.recent_kpa) // 2]
        if len(windows.recent_kpa) == windows.recent_kpa.maxlen:
            state.highest_kpa = max(state.highest_kpa, min(windows.recent_kpa))
        is_engine_on = now.engine_rpm > RUNNING_RPM or (now.is_moving and isnan(now.engine_rpm))
        may_charge = is_engine_on or not self._has_speeds
        if endless := windows.charge.step(now, steady_kpa, state.governor, may_charge=may_charge):
            yield from self._events_of(endless)
        charge = windows.compressor.step(now, state.highest_kpa, is_labouring=windows.charge.is_labouring)
        state.trip.step(now, charge, steady_kpa)
        for measured in filter(None, (*(check.step(now) for check in windows.checks), state.duty.step(now, charge))):
            state.trip.record(measured)
            yield from self._events_of(measured)
        if state.trip.stopped_s >= trips.ENDS_AFTER_S:
            yield from state.end_trip()

    def _events_of(self, measured: Measurement) -> Iterator[Event]:
        rule, faults = measured.rule, self._faults
        self._last_measured[rule] = measured
        figure: dict[str, Any] = {"value": measured.value, "unit": UNITS[rule], "limit": measured.limit}
        figure |= {"rule": rule, "circuit": measured.circuit}
        if rule not in _ALWAYS_WATCHED:
            yield AirCheck(**figure, passed=measured.passed, brakes_held=measured.brakes_held)
        if rule == "compressor_duty" and not measured.passed and "endless_charge" in faults.open:
            return  # One leak is one alarm.
        if not measured.passed:
            hold_off = _DOUBTFUL if measured.is_in_doubt else _SURE
            conditions = {name: getattr(measured, name) for name in _CONDITIONS}
            check = _check_name(rule, measured.brakes_held, measured.parking_brake_set, measured.circuit)
            yield from faults.found(rule, AirFault(**figure, check=check), hold_off, evidence=conditions)
        elif rule not in faults.open or _is_repaired(measured, **faults.open[rule].evidence):
            yield from faults.passed(rule)


def _check_name(rule: Rule, brakes_held: bool, parking_brake_set: bool | None, circuit: str | None) -> str:
    parking = {None: "", False: "+unparked", True: "+parked"}[parking_brake_set]
    return f"fault/{rule}/{circuit or 'all'}{'+braked' * brakes_held}{parking}"


def _is_repaired(
    now: Measurement,
    from_kpa: float,
    brakes_held: bool,
    parking_brake_set: bool | None = None,
    circuit: str | None = None,
) -> bool:
    """Whether a check that passed could have seen a fault that was found under these conditions."""
    # A brake chamber holds air only under the pedal. Spring chambers hold it only with the parking brake released.
    sees_springs = parking_brake_set in (True, now.parking_brake_set) or now.parking_brake_set is False
    if (brakes_held and not now.brakes_held) or not sees_springs or circuit not in (None, *now.circuits_seen):
        return False
    if now.rule in _ALWAYS_WATCHED:
        return True
    # A leak slows as the tanks empty, and that is no repair.
    as_when_raised = max(from_kpa / now.from_kpa, 1.0) if now.from_kpa else 1.0
    return now.value * as_when_raised <= CLEARS_BELOW * now.limit
