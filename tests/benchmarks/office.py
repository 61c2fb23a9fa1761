"""The office's pages and memory with a large fleet, while events pour in: `python -m tests.benchmarks.office`."""

import logging
import multiprocessing
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from itertools import islice
from pathlib import Path

from paho.mqtt import publish

from export.fleet.database import default_reports_path
from export.fleet.reports import Message
from tests.benchmarks.bus import proc_number
from tests.benchmarks.fleet import history, messages_of
from tests.benchmarks.markdown import markdown_table
from tests.edge.daemon.rig import Rig
from tests.export.fleet.messages import collect, fault
from tests.export.office.rig import Office
from tests.export.office.test_access import Visitor

EVENTS_A_SECOND, SECONDS = 1000, 30
PAGES = ("", "?q=stuck", "vehicle?id=van-00010", "alarm?vehicle=van-00010&id=run-sensors-0", "metrics")


def pour(messages, port):
    logging.disable()  # paho complains of each connection that it has itself closed.
    start_s = time.monotonic()
    for tenth in range(10 * SECONDS):
        time.sleep(max(start_s + tenth / 10 - time.monotonic(), 0))
        batch = [(f"roadwatch/{m.vehicle}/events", m.payload, 1) for m in islice(messages, EVENTS_A_SECOND // 10)]
        publish.multiple(batch, "127.0.0.1", port)


def stored(office):
    with closing(sqlite3.connect(default_reports_path(office.repo))) as database:
        return database.execute("SELECT max(number) FROM events").fetchone()[0]


def results(vehicles=10_000, events=1_000_000):
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
        office, messages = Office(rig), history(vehicles)
        office.publish("v1")
        office.publish("v2", percent=20)
        for _ in range(10):
            collect(office, *islice(messages, events // 10))
        plan = office.plan
        states = (each for number in range(vehicles) for each in messages_of(number, plan))
        collect(office, *(Message(*topic.split("/")[1:], payload, False, time.time()) for topic, payload, *_ in states))
        port = rig.broker("allow_anonymous true\nmax_inflight_messages 100").start().port
        visitor, before = Visitor(office.start("--broker", f"mqtt://127.0.0.1:{port}")), stored(office)
        (sender := multiprocessing.get_context("fork").Process(target=pour, args=(messages, port))).start()
        taken_ms, began_s, shown_s = {page: [] for page in PAGES}, time.monotonic(), []
        while sender.is_alive():
            for page in PAGES:
                asked_s = time.monotonic()
                assert visitor.ask(page) == 200
                taken_ms[page].append(1000 * (time.monotonic() - asked_s))
                time.sleep(0.1)
            collect(office, fault("van-00001", 1000 + len(shown_s), severity="urgent", title=f"new {len(shown_s)}."))
            asked_s = time.monotonic()
            while visitor.ask() and f"new {len(shown_s)}." not in visitor.text:
                time.sleep(0.2)
            shown_s.append(time.monotonic() - asked_s)
        rate = (stored(office) - before) / (time.monotonic() - began_s)
        pid = office.process.pid
        children = [
            each for task in Path(f"/proc/{pid}/task").iterdir() for each in (task / "children").read_text().split()
        ]
        peak_mib = sum(proc_number(each, "status", "VmHWM") for each in (pid, *children)) / 1024
    rows = [(f"`/{page}`, ms", f"{statistics.median(ms):.0f}", f"{max(ms):.0f}") for page, ms in taken_ms.items()]
    rows += [("A new alarm is served, s", f"{statistics.median(shown_s):.1f}", f"{max(shown_s):.1f}")]
    rows += [("Memory with the collector, MiB", "", f"{peak_mib:.0f}")]
    return markdown_table(
        (f"{vehicles:,} vehicles, {events:,} events, {rate:,.0f} more a second", "Median", "Most"), rows
    )


if __name__ == "__main__":
    print(results(*map(int, sys.argv[1:])))
