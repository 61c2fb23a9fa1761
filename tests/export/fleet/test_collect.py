"""`fleet collect` against Mosquitto, and real daemons."""

import csv
import itertools
import json
import signal
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest
from paho.mqtt import publish

from edge.recordings.journals import read_events
from export.fleet.database import default_reports_path
from tests.edge.daemon.rig import CLEAN_PPM, Rig
from tests.edge.daemon.test_uplink import PASSWORD, secure, secure_broker  # noqa: F401
from tests.export.fleet.messages import alarms, fault, heartbeat, rows
from tests.support import ROADWATCH, refusal, roadwatch, wait_until

VEHICLES = 20


def collect_command(operator, broker):
    return "fleet", "collect", str(operator.repo), "--broker", f"mqtt://127.0.0.1:{broker.port}"


def start_collector(rig, operator, broker, *options):
    command = [*ROADWATCH, *collect_command(operator, broker), *options]
    collector = rig.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
    rig.callback(collector.kill)
    assert "Collecting from" in collector.stderr.readline()
    return collector


def start_van(rig, name, broker):
    (rig.folder / name).mkdir()
    van = rig.enter_context(Rig(rig.folder / name))
    device, config = van.device(), van.folder / "config.toml"
    config.write_text(
        f'vehicle = "{name}"\nstate = "state"\n[sources.analyser]\nport = "analyser"\nformat = "csv"\n'
        f'stale_after_s = 600\n[mqtt]\nhost = "127.0.0.1"\nport = {broker.port}\ntls = false\nheartbeat_s = 1'
    )
    return device, van.run("--config", config)


def send(broker, *messages):
    packets = [(f"roadwatch/{each.vehicle}/{each.subject}", each.payload, 1, False) for each in messages]
    publish.multiple(packets, "127.0.0.1", broker.port)


def stored_events(operator):
    with closing(sqlite3.connect(default_reports_path(operator.repo))) as connection:
        return connection.execute("SELECT count(*) FROM events").fetchone()[0]


def test_every_alarm_of_20_vehicles_is_listed_once_through_restarts_of_collector_and_broker(rig, operator):
    broker = rig.broker().start()
    collector = start_collector(rig, operator, broker)
    vans = {f"van-{number}": start_van(rig, f"van-{number}", broker) for number in range(VEHICLES)}
    for device, daemon in vans.values():
        daemon.until_logged("Connected")
        device.send_clean_air()

    def drive():
        for device, _ in vans.values():
            device.send_plumes(10)

    drive()
    wait_until(lambda: stored_events(operator), "the first event")
    collector.kill()
    drive()
    broker.stop()
    drive()
    broker.start()
    collector = start_collector(rig, operator, broker)
    drive()
    broker.stop()
    broker.start()
    drive()
    collector.terminate()
    assert collector.wait() == 0
    start_collector(rig, operator, broker)
    for device, daemon in vans.values():
        device.send(device.rows(2.9))
        daemon.until_events("plume_started", 51)

    events = [(name, event) for name, (_, daemon) in vans.items() for event in read_events(daemon.state)]
    raised = [(name, event["id"]) for name, event in events if event["event"] == "plume_started"]
    wait_until(lambda: stored_events(operator) >= len(events) and len(alarms(operator, "--open")) == VEHICLES, "all")
    assert len(raised) == 51 * VEHICLES
    assert sorted((alarm["vehicle"], alarm["id"]) for alarm in alarms(operator)) == sorted(raised)
    assert stored_events(operator) == len(events)
    # A medium plume is only a note, so each vehicle is well once its heartbeat has come.
    wait_until(lambda: {row["need"] for row in rows(operator).values()} == {"ok"}, "every heartbeat")


def test_what_a_killed_collector_had_read_but_not_stored_comes_again(rig, operator):
    broker = rig.broker().start()
    collector = start_collector(rig, operator, broker)
    with closing(sqlite3.connect(default_reports_path(operator.repo))) as slow_disk:
        slow_disk.execute("BEGIN IMMEDIATE")
        send(broker, *(fault("a", number) for number in range(50)))
        with pytest.raises(subprocess.TimeoutExpired):
            collector.wait(0.5)
        collector.send_signal(signal.SIGKILL)
        collector.wait()
    assert stored_events(operator) == 0
    roadwatch(*collect_command(operator, broker), "--once")
    assert len(alarms(operator)) == 50


def test_an_oversized_message_holds_up_no_other(rig, operator):
    broker = rig.broker().start()
    start_collector(rig, operator, broker)
    send(broker, fault("a", sensor="x" * 5_000_000), fault("b"), heartbeat("a"))
    wait_until(lambda: alarms(operator) and "a" in rows(operator), "the messages")
    assert "over the limit" in rows(operator)["a"]["troubles"][0]["reason"]
    assert [alarm["vehicle"] for alarm in alarms(operator)] == ["b"]


def test_collecting_once_ends_though_events_never_do(rig, operator):
    broker, numbers = rig.broker().start(), itertools.count()
    collector = start_collector(rig, operator, broker, "--once")
    while collector.poll() is None:
        assert next(numbers) < 200
        send(broker, fault("a", next(numbers)))
        time.sleep(0.3)
    assert (collector.returncode, bool(alarms(operator))) == (0, True)


def test_it_collects_over_tls_with_a_login(rig, operator, secure_broker):  # noqa: F811
    (config := rig.folder / "office.toml").write_text(secure(rig, secure_broker, PASSWORD))
    roadwatch("fleet", "collect", operator.repo, "--config", config, "--once")
    packets = [("roadwatch/a/events", fault("a", number).payload, 1) for number in range(100)]
    login = {"auth": {"username": "van-1", "password": PASSWORD}, "tls": {"ca_certs": str(rig.folder / "broker.pem")}}
    publish.multiple(packets, "127.0.0.1", secure_broker.port, **login)
    roadwatch("fleet", "collect", operator.repo, "--config", config, "--once")
    assert len(alarms(operator)) == 100


def test_collecting_once_says_when_the_broker_refuses_or_is_down(rig, operator):
    broker = rig.broker("allow_anonymous false")
    assert "cannot be reached" in refusal(*collect_command(operator, broker), "--once")
    assert "Check the credentials" in refusal(*collect_command(operator, broker.start()), "--once")


def test_two_vans_verify_one_leak(rig, operator):
    broker = rig.broker().start()
    start_collector(rig, operator, broker)
    for number in range(2):
        device, _ = start_van(rig, f"van-{number}", broker)
        readings = [CLEAN_PPM + row % 7 / 1000 for row in range(60)] + [9.0] + [CLEAN_PPM] * 20
        start_s = 1_700_000_000 + 3600 * number
        lines = [f"{start_s + row},{ppm},{41.6 + row * 1e-4:.5f},-93.6\n" for row, ppm in enumerate(readings)]
        device.send("".join(["time,CH4 (ppm),latitude,longitude\n", *lines]).encode())
    wait_until(lambda: [alarm["open"] for alarm in alarms(operator)] == [False, False], "both plumes")

    def leaks():
        roadwatch("map", operator.repo, "-o", rig.folder / "leaks.csv")
        return list(csv.DictReader((rig.folder / "leaks.csv").read_text("utf-8-sig").splitlines()))

    (leak,) = leaks()
    assert (leak["passes"], json.loads(leak["verified"].lower()), leak["lat"][:6]) == ("2", True, "41.606")
    operator.command("label", alarms(operator)[0]["id"], "false")
    assert [leak["passes"] for leak in leaks()] == ["1"]
