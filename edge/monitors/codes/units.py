"""One control unit's troubles, followed from list to list, and told as one alarm."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from edge.monitors.codes.records import SensorFailed, TroubleCode, UnitFinding
from edge.monitors.codes.words import code_in_words, unit_in_words
from edge.scoring.alarms import MAX_OPEN, Alarms
from edge.scoring.records import ADVICE, SEVERITIES, Ending, Event, Severity
from firmware_bridge.formats.vehicle.j1939 import TRAILER_ADDRESSES
from firmware_bridge.frames import Report

KEY_ON_S, LASTS_S = 20.0, 10.0
"""Units list codes and light lamps while they start. So early on, a code must last this long to call anybody."""
SENSOR_LASTS_S, SENSOR_PAUSE_S = 3.0, 60.0
CLEARS_AFTER_S, FLAPPING_CLEARS_AFTER_S = 60.0, 300.0
GONE_AFTER_S, SENSOR_GONE_AFTER_S = 60.0, 600.0
_SILENCE_S = 30.0
_TROUBLES_LISTED = 32
RED_LAMP, _SENSOR = "red stop lamp", "sensor "


class Trouble(msgspec.Struct, omit_defaults=True):
    """A code, a failed sensor, or a red lamp with no code."""

    words: str = ""
    alarm: str | None = None
    """The key of its alarm, or None while it waits to be told."""
    listed_s: float = 0.0
    absent_s: float | None = None
    """How long its unit has been reporting without it."""
    unheard_s: float = 0.0
    times: int = 1
    occurrences: int | None = None
    has_lasted: bool = False
    ending: Ending = "passed"


class UnitState(msgspec.Struct, omit_defaults=True):
    address: int
    bus: str = ""
    lamps: tuple[str, ...] | None = None
    troubles: dict[str, Trouble] = {}


class Unit:
    def __init__(
        self, key: str, state: UnitState, alarms: Alarms, names: Mapping[str, str], units: Mapping[str, str]
    ) -> None:
        self._key, self._state, self._alarms, self._names, self._units = key, state, alarms, names, units

    def take(self, report: Report, awake_s: float) -> Iterator[Event]:
        """`awake_s` is how long the bus has been speaking."""
        state, troubles = self._state, self._state.troubles
        said = {_SENSOR + name: has_failed for name, has_failed in report.failed_channels.items()}
        if report.codes is not None:
            state.lamps = report.lamps
            listed = report.codes or (RED_LAMP,) * ("red_stop" in (report.lamps or ()))
            said |= {key: False for key in troubles if not key.startswith(_SENSOR)} | dict.fromkeys(listed, True)
        for key, is_there in said.items():
            if is_there and (key in troubles or len(troubles) < MAX_OPEN):
                yield from self._is_listed(key, report, awake_s)
            elif trouble := troubles.get(key):
                yield from self._is_not_listed(key, trouble, awake_s)

    def advance(self, step_s: float, *, is_key_on: bool) -> Iterator[Event]:
        """Time has passed on a bus that is speaking. Units fall silent one by one once the key is off."""
        for key, trouble in list(self._state.troubles.items()):
            is_sensor = key.startswith(_SENSOR)
            trouble.unheard_s += step_s * is_key_on
            if trouble.absent_s is None:
                trouble.listed_s += step_s
            else:
                trouble.absent_s += step_s
            if trouble.alarm is None and trouble.unheard_s > (SENSOR_PAUSE_S if is_sensor else LASTS_S / 3):
                yield from self._is_not_listed(key, trouble, KEY_ON_S)
            elif (trouble.absent_s or 0) >= (FLAPPING_CLEARS_AFTER_S if trouble.times > 1 else CLEARS_AFTER_S):
                yield self._end(key, trouble.ending)
            elif trouble.absent_s is None and trouble.unheard_s >= (SENSOR_GONE_AFTER_S if is_sensor else GONE_AFTER_S):
                yield self._end(key, "gone")

    def tell_waiting(self) -> Iterator[Event]:
        """The bus has fallen silent. Nothing has shown that these codes were only passing."""
        for key, trouble in list(self._state.troubles.items()):
            if trouble.alarm is None and not key.startswith(_SENSOR):
                trouble.has_lasted = True
                yield from self._tell(key, trouble)

    def _is_listed(self, key: str, report: Report, awake_s: float) -> Iterator[Event]:
        is_sensor, is_obd = key.startswith(_SENSOR), key[0] in "PCBU"
        trouble = self._state.troubles.get(key) or self._state.troubles.setdefault(key, Trouble())
        trouble.words = trouble.words or self._words(key, report)
        is_back = trouble.absent_s is not None
        if is_back:
            trouble.times, trouble.listed_s = trouble.times + 1, 0.0
        trouble.absent_s, trouble.unheard_s, trouble.ending = None, 0.0, "passed"
        trouble.occurrences = report.occurrences.get(key)
        is_sure = trouble.listed_s >= (SENSOR_LASTS_S if is_sensor else LASTS_S)
        trouble.has_lasted |= is_sure or is_obd or (not is_sensor and awake_s > KEY_ON_S + trouble.listed_s)
        if trouble.alarm is None:
            yield from self._tell(key, trouble) if trouble.has_lasted else ()
        elif alarm := self._alarms.open.get(trouble.alarm):
            alarm.listed.count = max(alarm.listed.count, trouble.times)
            self._alarms.still_holds(trouble.alarm)
            is_worse = self._severity(trouble.alarm) != alarm.listed.severity
            if is_worse or (is_back and trouble.times == 2):
                finding = UnitFinding(**self._fields(key, trouble))
                yield from self._alarms.found(trouble.alarm, finding, is_news=True)

    def _is_not_listed(self, key: str, trouble: Trouble, awake_s: float) -> Iterator[Event]:
        if trouble.alarm is None and key.startswith((_SENSOR, RED_LAMP)):
            del self._state.troubles[key]
            return
        if trouble.absent_s is None:
            # A unit that answers after a silence may be another one, as after a change of trailer.
            is_another = (
                self._state.address in TRAILER_ADDRESSES and min(awake_s, KEY_ON_S - trouble.unheard_s) < LASTS_S
            )
            trouble.absent_s, trouble.ending = 0.0, "gone" if is_another or trouble.unheard_s > _SILENCE_S else "passed"
        if trouble.alarm is None:
            yield from self._tell(key, trouble)

    def _tell(self, key: str, trouble: Trouble) -> Iterator[Event]:
        trouble.alarm = self._key
        events = self._alarms.found(self._key, self._finding(key, trouble), is_news=True)
        if not events:
            del self._state.troubles[key]
        yield from events

    def _end(self, key: str, ended_by: Ending) -> Event:
        trouble = self._state.troubles[key]
        finding, alarm = self._finding(key, trouble), trouble.alarm or ""
        del self._state.troubles[key]
        finding.event = finding.event if key == RED_LAMP else finding.closing_event
        if not (rest := self._told(alarm)):
            finding.troubles = ()
            return self._alarms.close(alarm, ended_by, finding)
        finding = msgspec.structs.replace(finding, **self._fields(*rest[0]) | {"what": finding.what}, ended_by=ended_by)
        return self._alarms.note(alarm, finding)

    def _told(self, alarm: str | None) -> list[tuple[str, Trouble]]:
        """Return the troubles that this alarm covers, with those that have lasted first."""
        told = [(key, trouble) for key, trouble in self._state.troubles.items() if trouble.alarm == alarm]
        return sorted(told, key=lambda pair: not pair[1].has_lasted)

    def _severity(self, alarm: str | None) -> Severity:
        """Lamps belong to the unit. An alarm never becomes less severe, or a flickering lamp would flood the office."""
        lamps, lasting = self._state.lamps, [key for key, trouble in self._told(alarm) if trouble.has_lasted]
        now: Severity = "note"
        if lasting and lamps and "red_stop" in lamps:
            now = "urgent"
        elif lasting and (lamps != () or any(key.startswith(_SENSOR) for key in lasting)):
            now = "service"
        before = self._alarms.open.get(alarm or "")
        return min(now, before.listed.severity if before else now, key=SEVERITIES.index)

    def _words(self, key: str, report: Report) -> str:
        if key.startswith(_SENSOR):
            return f"{key.removeprefix(_SENSOR).replace('_', ' ')} sensor has failed"
        return "the red stop lamp is on" if key == RED_LAMP else code_in_words(key, self._names, report.parts.get(key))

    def _fields(self, key: str, trouble: Trouble) -> dict[str, Any]:
        state, told, severity = self._state, self._told(trouble.alarm), self._severity(trouble.alarm)
        (first_key, first), more = told[0], f" (and {len(told) - 1} more)" * (len(told) > 1)
        unit = unit_in_words(state.address, first_key[0] in "PCBU", self._units)
        title = f"{unit}: {first.words or _numbers(first_key)}{', intermittent' * (first.times > 1)}{more}"
        about = {"address": state.address, "bus": state.bus or None, "lamps": state.lamps, "severity": severity}
        troubles = tuple(f"{each.words} ({_numbers(name)})" for name, each in told[:_TROUBLES_LISTED])
        what = f"{trouble.words} ({_numbers(key)})" if trouble.words else _numbers(key)
        return about | {"title": title, "advice": ADVICE[severity], "troubles": troubles, "what": what}

    def _finding(self, key: str, trouble: Trouble) -> UnitFinding:
        fields, (spn, is_j1939, fmi) = self._fields(key, trouble), key.partition("/")
        if key.startswith(_SENSOR):
            return SensorFailed(sensor=key.removeprefix(_SENSOR), **fields)
        if key == RED_LAMP:
            return UnitFinding(**fields)
        numbers: dict[str, Any] = {"spn": int(spn), "fmi": int(fmi)} if is_j1939 else {"code": key}
        return TroubleCode(**numbers, occurrences=trouble.occurrences, **fields)


def _numbers(key: str) -> str:
    spn, is_j1939, fmi = key.partition("/")
    if key.startswith(_SENSOR):
        return "marked as an error"
    return f"SPN {spn}, FMI {fmi}" if is_j1939 else "no code" if key == RED_LAMP else key
