"""Bringing an older journal to today's format. Each step spells out its two versions, and is never changed again."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

_EVENTS_SEARCHED = 20_000  # For faults that are still open. Scoring waits for this.


def migrate(db: sqlite3.Connection, version: int) -> None:
    """Each step is one transaction, so a kill or a power cut leaves one version or the other. Raises sqlite3.Error."""
    for reached, step in enumerate(_STEPS[version - 1 :], start=version + 1):
        with db:
            db.execute("BEGIN IMMEDIATE")
            step(db)
            db.execute(f"PRAGMA user_version = {reached}")


def _to_version_2(db: sqlite3.Connection) -> None:
    """Version 1 kept its open plumes in a table, and its open faults only as events."""
    states: defaultdict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    frames, events = {}, {}
    recent = f"number > (SELECT max(number) FROM events) - {_EVENTS_SEARCHED} ORDER BY number"
    for event in _records(db, f"events WHERE {recent}"):
        key, is_open = (event["source"], event["monitor"]), event["event"] in ("fault_raised", "sensor_lost")
        if event["event"] not in ("fault_raised", "fault_cleared", "sensor_lost", "sensor_back"):
            continue
        events[event["id"]] = event
        if "sensor" not in event:
            states[key] = {"kind": "aps", "fault_id": event["id"] if is_open else None}
            continue
        states[key]["kind"] = "sensors"
        open_ids = states[key].setdefault("faults" if event["event"].startswith("fault") else "lost", {})
        open_ids[event["sensor"]] = event["id"]
        if not is_open:
            del open_ids[event["sensor"]]
    for (source, _), state in list(states.items()):
        alarms = states[source, ""].setdefault("alarms", {})
        for event_id in (state.get("fault_id"), *state.get("faults", {}).values(), *state.get("lost", {}).values()):
            if event_id:
                alarms[event_id] = _as_alarm(events[event_id])
    for event in _records(db, "open_plumes"):
        key = event["source"], event["monitor"]
        states[key], frames[key] = (
            {"kind": "methane", "plume": event | {"end": event["time"]}},
            event | {"type": "frame"},
        )

    db.execute(
        "CREATE TABLE states (source TEXT, monitor TEXT, data BLOB NOT NULL, PRIMARY KEY (source, monitor)) "
        "WITHOUT ROWID"
    )
    for key, state in states.items():
        data = msgspec.msgpack.encode({"state": state, "frame": frames.get(key)})
        db.execute("INSERT INTO states VALUES (?, ?, ?)", (*key, data))
    db.execute("DROP TABLE open_plumes")
    db.execute("CREATE TABLE clips (number INTEGER PRIMARY KEY, monitor TEXT NOT NULL, message BLOB NOT NULL)")
    db.execute("CREATE TABLE clips_sent (time REAL NOT NULL, monitor TEXT NOT NULL, bytes INTEGER NOT NULL)")


def _as_alarm(event: dict[str, Any]) -> dict[str, Any]:
    """As version 2 keeps it for `status`."""
    text = ": ".join(filter(None, (event["event"].replace("_", " "), event.get("sensor"))))
    return {key: event[key] for key in ("id", "event", "monitor", "time")} | {"text": text}


def _records(db: sqlite3.Connection, rows: str) -> Iterator[dict[str, Any]]:
    """The events that a monitor raised. A damaged one must not cost the journal."""
    for (record,) in db.execute(f"SELECT CAST(record AS BLOB) FROM {rows}"):
        with suppress(ValueError):
            event = msgspec.json.decode(record, type=dict[str, Any])
            if all(isinstance(event.get(key), str) for key in ("event", "id", "source", "monitor")):
                yield {"time": None} | event


def _to_version_3(db: sqlite3.Connection) -> None:
    """Version 2 kept each open alarm's id in its monitor's state, and its words in its source's."""
    for statement in (
        "ALTER TABLE events ADD COLUMN message_id TEXT",
        "ALTER TABLE events ADD COLUMN stamp TEXT",
        "ALTER TABLE events ADD COLUMN was_resent INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE clips ADD COLUMN is_draft INTEGER NOT NULL DEFAULT 0",
        "CREATE TABLE installation "
        "(id TEXT NOT NULL, first_event INTEGER NOT NULL, request TEXT, owed_bytes REAL NOT NULL)",
        # The earlier events cannot be sent again, since the ids of their messages were not kept.
        "INSERT INTO installation SELECT lower(hex(randomblob(6))), coalesce(max(seq), 0) + 1, NULL, 0 "
        "FROM sqlite_sequence WHERE name = 'events'",
    ):
        db.execute(statement)
    saved = {}
    for source, monitor, data in db.execute("SELECT source, monitor, CAST(data AS BLOB) FROM states"):
        with suppress(ValueError):  # A damaged one is left, and is reported when the daemon reads it.
            saved[source, monitor] = msgspec.msgpack.decode(data, type=_SavedInVersion2)
    for (source, monitor), old in saved.items():
        listed = saved[source, ""].state.get("alarms", {}) if (source, "") in saved else {}
        with suppress(LookupError, TypeError, ValueError, AttributeError):
            data = msgspec.msgpack.encode(_in_version_3(old, source, listed))
            db.execute("UPDATE states SET data = ? WHERE source = ? AND monitor = ?", (data, source, monitor))


class _SavedInVersion2(msgspec.Struct):
    state: dict[str, Any]
    frame: Any = None


class _OpenInVersion2(NamedTuple):
    rule: str
    key: str
    id: str
    subject: dict[str, Any]
    evidence: dict[str, Any] = {}  # noqa: RUF012
    severity: str = "service"


_EVENTS_OF_RULES = {
    "plume": ("plume_started", "plume"),
    "lost": ("sensor_lost", "sensor_back"),
    "code": ("trouble_code", "trouble_code_cleared"),
    "outage": ("source_lost", "source_back"),
}


def _in_version_3(old: _SavedInVersion2, source: str, listed: dict[str, Any]) -> dict[str, Any]:
    state, kind = old.state, old.state.get("kind", "source")
    alarms: defaultdict[str, dict[str, Any]] = defaultdict(lambda: {"open": {}})
    for each in _open_alarms(kind, state, source):
        opening, closing = _EVENTS_OF_RULES.get(each.rule, ("fault_raised", "fault_cleared"))
        shown = listed.get(each.id, {"id": each.id, "event": opening, "time": None, "text": opening.replace("_", " ")})
        words = {"monitor": None, "severity": each.severity, "title": shown["text"], "advice": "Have it checked"}
        fields = {"listed": shown | words, "closing_event": closing, "subject": each.subject, "evidence": each.evidence}
        alarms[each.rule]["open"][each.key] = fields
    if failed_once := [rule for rule, passed in state.get("last_passed", {}).items() if not passed]:
        alarms["fault"]["streaks"] = {rule: 1 for rule in failed_once if rule not in alarms["fault"]["open"]}
    state, rules = _with_units(alarms) if kind == "codes" else (state, alarms)
    return {"kind": kind, "state": None if kind == "aps" else state, "alarms": rules, "frame": old.frame}


def _open_alarms(kind: str, state: dict[str, Any], source: str) -> Iterator[_OpenInVersion2]:
    if fault_id := state.get("aps", state).get("fault_id"):
        yield _OpenInVersion2("fault", "", fault_id, {})
    if outage_id := state.get("outage_id"):
        yield _OpenInVersion2("outage", "", outage_id, {"source": source}, severity="note")
    if plume := state.get("plume"):
        yield _OpenInVersion2("plume", "", plume["id"], {}, severity="service" if plume["level"] == "high" else "note")
    if stuck := state.get("stuck"):
        yield _OpenInVersion2("stuck", "", stuck["id"], {"sensor": stuck["sensor"]}, {"ch4_ppm": stuck["ch4_ppm"]})
    for key, fault in state.get("faults", {}).items():
        if kind == "air":
            severity = "urgent" if key in ("leak_down", "low_pressure") else "service"
            yield _OpenInVersion2("fault", key, fault.pop("id"), {"rule": key}, fault, severity)
        else:
            yield _OpenInVersion2("fault", key or "", fault, {"sensor": key}, state.get("confirmed", {}).get(key, {}))
    for sensor, alarm_id in state.get("lost", {}).items():
        yield _OpenInVersion2("lost", sensor, alarm_id, {"sensor": sensor})
    yield from _open_codes(state)


def _open_codes(state: dict[str, Any]) -> Iterator[_OpenInVersion2]:
    """Each keeps an alarm of its own, since the office knows it by that id."""
    for address, ids in state.get("codes", {}).items():
        for code, alarm_id in ids.items():
            spn, is_j1939, fmi = code.partition("/")
            numbers = {"spn": int(spn), "fmi": int(fmi)} if is_j1939 else {"code": code}
            subject = {"address": address, "spn": None, "fmi": None, "code": None} | numbers
            yield _OpenInVersion2("code", f"{address}/{code}", alarm_id, subject)
    for address, ids in state.get("sensors", {}).items():
        for name, alarm_id in ids.items():
            subject = {"rule": "sensor_error", "sensor": name, "address": address}
            yield _OpenInVersion2("sensor", f"{address}/sensor {name}", alarm_id, subject)


def _with_units(alarms: dict[str, dict[str, Any]]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the state and the alarms of the codes monitor."""
    opened = {key: alarm for rule in alarms.values() for key, alarm in rule["open"].items()}
    units: dict[str, Any] = {}
    for key in opened:
        address, _, trouble = key.partition("/")
        unit = units.setdefault(address, {"address": int(address), "troubles": {}})
        unit["troubles"][trouble] = {"alarm": key, "has_lasted": True}
    return {"kind": "codes", "units": units}, {"unit": {"open": opened}}


_STEPS = (_to_version_2, _to_version_3)
