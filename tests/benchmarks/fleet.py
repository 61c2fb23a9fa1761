"""The office's times for a large fleet: python -m tests.benchmarks.fleet [VEHICLES [EVENTS]]

Simulated vehicles leave heartbeats and the last tenth of their events on a real broker. The earlier events are stored
without one. The real commands run in processes of their own, so each figure includes Python's start.
"""

import json
import resource
import sys
import tempfile
import time
from itertools import count, islice
from pathlib import Path

import msgspec
from paho.mqtt import publish

from edge.daemon.mqtt import AT_LEAST_ONCE, MESSAGE_FORMAT_VERSION
from edge.daemon.status import MemoryStatus, MonitorStatus, SourceStatus, Status
from edge.journal.entries import JournalHealth, with_fields
from edge.scoring.alarms import ListedAlarm
from edge.update.slots import Rejection
from edge.update.status import UpdateStatus
from edge.update.store import UpdateCheck
from export.fleet.collector import SETTLED_AFTER_S
from export.fleet.database import default_reports_path
from tests.benchmarks.markdown import markdown_table
from tests.edge.daemon.rig import Rig
from tests.export.fleet.messages import NOON, PLUME, air_check, cleared, clip, collect, event, fault
from tests.export.fleet.signing import Operator
from tests.export.survey.browser import chromium
from tests.support import roadwatch

ONE_REJECTS_IN = 50
ONE_IN_ALARM_IN = 10
ANALYSER = SourceStatus(
    port="/dev/serial/by-id/usb-analyser",
    format="picarro",
    state="live",
    problem=None,
    rate_hz=2.0,
    age_s=0.3,
    frames=123_456,
    corrupt=2,
    lost=0,
    repeated=0,
    restarts=0,
    monitors={"methane": MonitorStatus(False, {"level": "low", "ch4_ppm": 2.01, "background_ppm": 1.99})},
)
OPEN_FAULT = ListedAlarm("run-sensors-0", "fault_raised", "sensors", NOON, "sensor fault: oil_pressure is stuck")


def messages_of(number, plan):
    name, now = f"van-{number:05}", time.time()
    release = planned = plan.release_for(name)
    rejections = ()
    if planned != plan.releases[0] and number % ONE_REJECTS_IN == 0:
        release = plan.releases[0]
        rejections = (Rejection(planned.version, planned.sha256, "1", "in shadow, methane fell silent", False),)
    check = UpdateCheck(time=now, outcome="current", vehicle=name, version=planned.version, sha256=planned.sha256)
    status = Status(
        run=f"{number:012x}",
        gateway_time=now,
        bundle=release.version,
        update=UpdateStatus(
            bundle=release.version, sha256=release.sha256, proven=True, rejections=rejections, check=check
        ),
        uptime_s=7200.0,
        sources={"analyser": msgspec.structs.replace(ANALYSER, alarms=[OPEN_FAULT] * (number % ONE_IN_ALARM_IN == 0))},
        memory=MemoryStatus(78.0, 80.0, 96),
        journal=JournalHealth(),
    )
    payloads = {
        "heartbeat": with_fields(msgspec.json.encode(status), message_id=f"{status.run}-state-2"),
        "presence": msgspec.json.encode({"format_version": MESSAGE_FORMAT_VERSION, "online": True}),
    }
    return [(f"roadwatch/{name}/{subject}", payload, AT_LEAST_ONCE, True) for subject, payload in payloads.items()]


def history(vehicles):
    """Without end. Of every five events, two are a plume's, two are a fault's, and one is a leak-down check."""
    for number in range(0, vehicles, ONE_IN_ALARM_IN):
        yield from (fault(f"van-{number:05}", 0), clip(f"van-{number:05}", 0))
    for day in count(1):
        for number in range(vehicles):
            name, when = f"van-{number:05}", {"time": NOON + 86_400 * day + number}
            yield event(name, "plume_started", f"plume-{2 * day}", f"methane-{day}", **PLUME | when)
            yield event(name, "plume", f"plume-{2 * day + 1}", f"methane-{day}", end=NOON, note="", **PLUME | when)
            yield from (fault(name, day, **when), cleared(name, day, **when))
            yield air_check(name, day, 0.3 + (day * 7 + number) % 5 / 20 + day * (number % 997) / 10_000)


def timed(label, *arguments):
    """A row of the table, and what the command printed."""
    started_s, cpu_before_s = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    printed = roadwatch("fleet", *arguments).stdout
    cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_before_s
    return (label, f"{time.monotonic() - started_s:.2f}", f"{cpu_s:.2f}"), printed


def opened(page):
    with chromium() as browser:
        started_s = time.monotonic()
        browser.get(page.as_uri())
        browser.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")
        return f"Opening that page, of {page.stat().st_size / 1e6:.1f} MB", f"{time.monotonic() - started_s:.2f}", ""


def results(vehicles=10_000, events=1_000_000):
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
        operator, page = Operator(rig.folder), rig.folder / "fleet.html"
        port = rig.broker("allow_anonymous true\nmax_inflight_messages 500").start().port
        operator.publish("v1")
        operator.publish("v2", percent=20)
        plan, repo, messages = operator.plan, operator.repo, history(vehicles)
        collect_once = ("collect", repo, "--once", "--broker", f"mqtt://127.0.0.1:{port}")
        roadwatch("fleet", *collect_once)
        for _ in range(9):
            collect(operator, *islice(messages, events // 10))

        queued = [(f"roadwatch/{m.vehicle}/events", m.payload, AT_LEAST_ONCE) for m in islice(messages, events // 10)]
        publish.multiple(queued, "127.0.0.1", port)
        wait = f"with its {SETTLED_AFTER_S:g} s wait for more"
        rows = [timed(f"`fleet collect --once` of {len(queued):,} events, {wait}", *collect_once)[0]]
        kept = [message for number in range(vehicles) for message in messages_of(number, plan)]
        publish.multiple(kept, "127.0.0.1", port)
        rows.append(timed(f"The same, of {len(kept):,} heartbeats and presences", *collect_once)[0])

        listed, open_alarms = timed("`fleet alarms --open`", "alarms", repo, "--open")
        as_json, document = timed("`fleet status --json`", "status", repo, "--json")
        rows += listed, timed("`fleet status`", "status", repo)[0], as_json
        rows.append(timed("`fleet alarms --csv`, of every alarm", "alarms", repo, "--csv")[0])
        rows += timed("`fleet page`", "page", repo, "-o", page)[0], opened(page)
        size_mb = default_reports_path(repo).stat().st_size / 1e6
    assert sum(row["phase"] == "proven" and row["online"] for row in json.loads(document)["vehicles"]) == vehicles
    assert open_alarms.count("is stuck") == vehicles // ONE_IN_ALARM_IN
    return markdown_table((f"{vehicles:,} vehicles, {events:,} events, {size_mb:.0f} MB", "Elapsed, s", "CPU, s"), rows)


if __name__ == "__main__":
    print(results(*map(int, sys.argv[1:])))
