"""What vehicles send, made without a vehicle."""

import json
import time

import msgspec
import numpy as np

from edge.daemon.status import SourceStatus, Status
from edge.journal.entries import with_fields
from edge.recordings.clips import Clip
from edge.scoring.alarms import ListedAlarm
from edge.update.status import UpdateStatus
from export.fleet.database import default_reports_path, open_reports
from export.fleet.intake import Intake
from export.fleet.reports import Message
from firmware_bridge.frames import Channel

NOON = 1_741_608_000.0
FAULT = {"monitor": "sensors", "sensor": "oil_pressure", "rule": "stuck", "start": NOON, "q": 1.0, "q_limit": 0.1}
WORDS = {"phase": "open", "severity": "service", "title": "A sensor is stuck", "advice": "Mend it", "detail": "oil"}
PLUME = {
    "monitor": "methane",
    "start": NOON,
    "level": "medium",
    "max_ch4_ppm": 2.5,
    "enhancement_ppm": 0.5,
    "background_ppm": 2.0,
    "lat": 41.6,
    "lon": -93.6,
    "marks": [],
    "ch4_column": "CH4",
}


def source(*open_ids, state="live", problem=None, frames=1):
    alarms = [ListedAlarm(each, "fault_raised", "sensors", NOON, f"listed {each}") for each in open_ids]
    counts = {"frames": frames, "corrupt": 0, "lost": 0, "repeated": 0, "restarts": 0}
    about = {"port": "/dev/ttyUSB0", "format": "csv", "rate_hz": 1.0, "age_s": 0.3, "monitors": {}}
    return {"engine": SourceStatus(state=state, problem=problem, alarms=alarms, **counts, **about)}


def heartbeat(vehicle, release=None, run="a", age_s=0, retained=False, sources=None, uptime_s=None, **update):
    if release:
        update = {"bundle": release.version, "sha256": release.sha256, "proven": True} | update
    status = Status(run=run, gateway_time=time.time() - age_s, uptime_s=uptime_s, sources=sources or source())
    status.software = "9.1.0"
    status.bundle, status.update = update.get("bundle"), UpdateStatus(**update)
    payload = with_fields(msgspec.json.encode(status), message_id=f"{run}-{time.monotonic_ns()}")
    return Message(vehicle, "heartbeat", payload, retained, time.time())


def event(vehicle, name, message_id, episode=None, **fields):
    record = {"type": "event", "event": name, "id": episode or message_id, "source": "engine", "seq": 1, "time": NOON}
    record |= {"bundle": "v1", "format_version": 1, "vehicle": vehicle, "message_id": message_id}
    payload = json.dumps(record | {"gateway_time": time.time()} | fields, separators=(",", ":")).encode()
    return Message(vehicle, "events", payload, False, time.time())


def fault(vehicle, nth=1, **fields):
    """Its id is `run-sensors-NTH`."""
    return event(vehicle, "fault_raised", f"run-{2 * nth}", f"run-sensors-{nth}", **FAULT | WORDS | fields)


def cleared(vehicle, number=1, **fields):
    fields = {"monitor": "sensors", "sensor": "oil_pressure", "time": NOON + 60} | fields
    return event(vehicle, "fault_cleared", f"run-{2 * number + 1}", f"run-sensors-{number}", **fields)


def air_check(vehicle, number, value, **fields):
    check = {"monitor": "air", "rule": "leak_down", "value": value, "unit": "psi/min", "limit": 2.0}
    check |= {"passed": value <= 2, "circuit": "air_circuit_1", "brakes_held": False, "time": NOON + 86_400 * number}
    return event(vehicle, "air_check", f"air-{number}", **check | fields)


def clip(vehicle, number=1, names=("engine_speed", "oil_pressure"), time_s=NOON, **fields):
    """Ten minutes before the alarm and one after. The last channel sticks halfway through."""
    seconds = np.arange(-600, 61.0)
    values = [np.round(100 * (column + 2) + 40 * np.sin(seconds / (25 + column)), 1) for column in range(len(names))]
    values[-1][330:] = values[-1][330]
    about = {"id": f"run-sensors-{number}", "monitor": "sensors", "kind": "sensors", "time": time_s}
    made = Clip(channels=tuple(map(Channel, names)), **about).with_rows(np.stack([seconds + time_s, *values], 1))
    payload = with_fields(msgspec.json.encode(msgspec.structs.replace(made, **fields)), format_version=1)
    return Message(vehicle, "clips", payload, False, time.time())


def collect(operator, *messages):
    with open_reports(default_reports_path(operator.repo)) as reports:
        Intake(reports).store(messages)


def rows(operator):
    return {row["id"]: row for row in json.loads(operator.command("status", "--json"))["vehicles"]}


def alarms(operator, *filters):
    return json.loads(operator.command("alarms", "--json", *filters))
