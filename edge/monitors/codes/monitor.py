"""The codes monitor: it hands each control unit's reports to that unit, and keeps the time for all of them."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf, isnan
from typing import Annotated

import msgspec

from edge.monitors.codes.records import CodesVerdict
from edge.monitors.codes.units import Unit, UnitState
from edge.scoring.alarms import MAX_OPEN, Alarms, AlarmTable
from edge.scoring.monitor import Context, Line, ModelSpec, Monitor, MonitorState, Name, Readings, RowEvents
from edge.scoring.records import Event, Verdict
from firmware_bridge.formats.vehicle.channels import ENGINE_SPEED, TROUBLE_CODES
from firmware_bridge.frames import Channel, Report

LIST_HOLDS_S = 30.0
"""A truck lists its codes each second, and a car is asked every ten. An older list says nothing about now."""
_LONGEST_STEP_S = 15.0
_ENGINE_HOLDS_S = 5.0
MAX_NAMES = 20_000


class CodesSpec(ModelSpec, frozen=True, kw_only=True, tag="codes"):
    name: Name = "codes"
    channels: tuple[Channel, ...] = (TROUBLE_CODES,)
    names: Annotated[dict[str, Line], msgspec.Meta(max_length=MAX_NAMES)] = {}  # noqa: RUF012
    units: dict[str, Line] = {}  # noqa: RUF012
    """These are a fleet's own words, by code or part, and by address."""

    def start(self, context: Context) -> "CodesMonitor":
        return CodesMonitor(self, context)

    def describe(self) -> dict[str, str]:
        return {"names": f"{len(self.names):,} codes and {len(self.units):,} control units"}


class CodesState(MonitorState, tag="codes"):
    units: dict[str, UnitState] = msgspec.field(default_factory=dict)

    def each(self, alarms: Alarms, names: Mapping[str, str], units: Mapping[str, str]) -> Iterator[Unit]:
        return (Unit(key, unit, alarms, names, units) for key, unit in self.units.items() if unit.troubles)

    def interrupt(self, alarms: AlarmTable) -> list[Event]:
        return [event for unit in self.each(alarms["unit"], {}, {}) for event in unit.tell_waiting()]

    def relearn(self) -> None:
        self.units.clear()


class CodesMonitor(Monitor):
    channels, auxiliary_slots = (TROUBLE_CODES, ENGINE_SPEED), (1,)
    reads_reports = True
    state: CodesState

    def __init__(self, spec: CodesSpec, context: Context) -> None:
        self.state, self._alarms, self._words = CodesState.of(context), context.alarms["unit"], (spec.names, spec.units)
        self._listing: set[str] = set()
        self._engine_s: float | None = None
        self.restart_windows()

    def restart_windows(self) -> None:
        self._count: int | None = None
        self._counted_s = self._row_s = self._woke_s = -inf
        self._verdict = self._judge()

    def passing_checks(self, last: Verdict) -> list[str]:
        return [f"unit/{key}" for key in self._listing if key not in self.state.units]

    def score(self, readings: Readings) -> tuple[Sequence[Verdict], RowEvents]:
        verdicts, events = [], RowEvents()
        for row, ((count, rpm), now_s) in enumerate(zip(readings.values.tolist(), readings.clock_s, strict=True)):
            step_s, self._row_s = now_s - self._row_s, now_s
            if step_s > _LONGEST_STEP_S:
                step_s, self._woke_s = 0.0, now_s
            self._engine_s = self._engine_s if isnan(rpm) else now_s
            reports, earlier_events = readings.reports[row] if readings.reports else (), len(events)
            if self.state.units or reports:
                events += [(row, event) for event in self._step(step_s, reports, now_s)]
            if not isnan(count):
                count, self._counted_s = int(count), now_s
            else:
                count = self._count if now_s - self._counted_s <= LIST_HOLDS_S else None
            if reports or count != self._count or len(events) > earlier_events:
                self._count = count
                self._verdict = self._judge()
            verdicts.append(self._verdict)
        return verdicts, events

    def _step(self, step_s: float, reports: Sequence[Report], now_s: float) -> Iterator[Event]:
        units, is_key_on = self.state.units, self._engine_s is None or now_s - self._engine_s < _ENGINE_HOLDS_S
        for unit in self.state.each(self._alarms, *self._words):
            yield from unit.advance(step_s, is_key_on=is_key_on)
        for report in reports:
            key = f"{report.address}@{report.bus}" if report.bus else str(report.address)
            if report.codes is not None and len(self._listing) < MAX_OPEN:
                self._listing.add(key)
            has_trouble = report.codes or report.lamps or any(report.failed_channels.values())
            if key in units or (has_trouble and len(units) < MAX_OPEN):
                state = units.setdefault(key, UnitState(report.address, report.bus))
                yield from Unit(key, state, self._alarms, *self._words).take(report, now_s - self._woke_s)
        for key in [key for key, unit in units.items() if not unit.troubles]:
            del units[key]

    def _judge(self) -> CodesVerdict:
        """A unit that has stopped listing its codes leaves its last count on the bus, so the codes are counted here."""
        troubles = [(key, each) for unit in self.state.units.values() for key, each in unit.troubles.items()]
        active = sum(each.absent_s is None and " " not in key for key, each in troubles)
        if not self._listing and not self._alarms.open:  # A table from `convert` has only the count.
            active = self._count or 0
        if active or self._count is not None:
            return CodesVerdict(bool(active or self._alarms.open), active)
        if self._alarms.open:
            return CodesVerdict(True, None)
        lately = "" if self._counted_s == -inf else f" for {LIST_HOLDS_S:g} s"
        return CodesVerdict(None, None, reason=f"no control unit has listed its trouble codes{lately}")
