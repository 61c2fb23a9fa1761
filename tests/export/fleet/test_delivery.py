"""No alarm is lost, closed without evidence or misdated, between real daemons, Mosquitto and the collector."""

import json
import random
import resource
import shutil
import socket
import sqlite3
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from paho.mqtt import publish

from edge.daemon import run_clock
from edge.daemon.mqtt import MqttSettings
from edge.daemon.sinks.journal import Announcer, JournalSink
from edge.daemon.sinks.sink import Sinks
from edge.daemon.sinks.uplink import Uplink
from edge.daemon.status import MonitorStatus, Status
from edge.journal.entries import Entry, ResendRequest, Stamp
from edge.journal.store import RESENT_AGAIN_BYTES_A_DAY, JournalStore
from edge.journal.writer import Journal
from edge.monitors.air.records import AirFault
from edge.monitors.kinds import NO_BUNDLE
from edge.scoring.pipeline import Pipeline
from export.fleet import resending
from export.fleet.collector import Collector
from export.fleet.database import RETENTION_DAYS, AlarmFilter, default_reports_path, open_reports
from export.fleet.installations import Installation
from firmware_bridge.emulator.truck import Truck, parked
from tests.edge.daemon.rig import Broker, keep_sending
from tests.export.fleet.messages import air_check, alarms, collect, fault, heartbeat, rows, source
from tests.export.fleet.test_collect import start_collector, start_van, stored_events
from tests.support import endurance, refusal, roadwatch, wait_until

DAY_S = 86_400


class Gateway:
    """A daemon's own parts from the alarm table to the broker, with a clock that may be wrong."""

    def __init__(self, card, port, error_s):
        self.error_s, self.run = error_s, random.randbytes(6).hex()
        self.clock = run_clock.RunClock(lambda: time.time() + self.error_s)
        self.journal = Journal(card, 16, self.run, {}, lambda: None)
        self.pipeline = Pipeline(NO_BUNDLE, id_prefix=f"{self.run}-")
        self.pipeline.restore(self.journal.saved_states())
        self.states = self.pipeline.states_of("engine")
        self.faults = self.states.by_monitor.setdefault("air", self.states.new_memory("air", "air")).alarms["fault"]
        settings = MqttSettings(host="127.0.0.1", port=port, tls=False, heartbeat_s=0.05)
        self.uplink = Uplink(settings, "truck", self.run, self.journal, lambda: None)
        self.sinks = Sinks([JournalSink(self.journal, self.pipeline), self.uplink], pytest.fail)
        self.announcer = Announcer(self.run, self.clock, self.sinks, self.pipeline)

    def toggle(self, key):
        finding = AirFault(rule="leak_down", value=5, unit="psi/min", limit=2, circuit=key)
        (event,) = self.faults.passed(key) if key in self.faults.open else self.faults.found(key, finding)
        event.source, event.monitor = "engine", "air"
        self.announcer.announce([event])
        self.journal.flush()
        self.tick()
        return event

    def tick(self):
        self.clock.tick()
        self.announcer.announce(self.clock.take_events())
        self.announcer.release()
        stamp, sources = self.clock.stamp(), source()
        sources["engine"].alarms = self.states.listed_alarms(time.monotonic())
        status = Status(run=self.run, board="pi", sources=sources, journal=self.journal.health)
        status.gateway_time, status.uptime_s, status.run_started = stamp.gateway_time, stamp.uptime_s, stamp.run_started
        self.sinks.tell_each(lambda sink: sink.tick(status, time.monotonic()))
        time.sleep(0.01)

    def cut_power(self):
        client = self.uplink._client
        self.uplink._leaving = True
        if connection := client.socket():
            with closing(connection.dup()) as line, ExitStack() as ignoring:
                ignoring.push(lambda kind, *_: kind and issubclass(kind, OSError))
                line.shutdown(socket.SHUT_RDWR)
        client.disconnect()
        self.journal.close()


@contextmanager
def collecting(database, port):
    started = []

    def run():
        with open_reports(database) as reports:
            started.append(Collector(MqttSettings(host="127.0.0.1", port=port, tls=False), reports))
            started[0].run(once=False)

    (thread := threading.Thread(target=run)).start()
    wait_until(lambda: started, "the collector")
    try:
        yield
    finally:
        started[0].stop()
        thread.join()


def stored_alarms(database):
    with open_reports(database) as reports:
        return {alarm.id: alarm for alarm in reports.alarms(AlarmFilter())}


@pytest.mark.endurance
@pytest.mark.parametrize("seed", range(endurance(24, 1000)))
def test_any_mix_of_power_cuts_clocks_cards_and_outages_leaves_each_alarm_right(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(run_clock, "SYNCHRONISED", tmp_path / "never")
    monkeypatch.setattr(resending, "QUIET_S", 0.05)
    rng, database, card = random.Random(seed), tmp_path / "reports.sqlite", tmp_path / "card-0.sqlite"
    broker, truth, forgotten = Broker(tmp_path, as_shipped=True).start(), {}, set()
    longest_delay_s = 0.2  # A heartbeat takes a moment, or as long as this machine is seen to stall.

    def catch_up():
        """Events that never left a card are lost with it, so a card is replaced only after this."""

        def is_whole():
            gateway.tick()
            found = stored_alarms(database)
            states = {name: (each.open, each.forgotten) for name, each in found.items() if each.message_id}
            return states == {name: (is_open, name in forgotten) for name, (_, is_open, _) in truth.items()}

        gateway = Gateway(card, broker.port, rng.choice([0, -3 * DAY_S]))
        with collecting(database, broker.port):
            wait_until(is_whole, "the office to catch up", 30)
        gateway.cut_power()

    with ExitStack() as cleanup:
        cleanup.callback(broker.close)
        for boot in range(rng.randint(4, 8)):
            with ExitStack() as office:
                if rng.random() < 0.4:
                    office.enter_context(collecting(database, broker.port))
                error_s = rng.choice([0, -time.time(), -rng.uniform(1, 30) * DAY_S, DAY_S])
                gateway = Gateway(card, broker.port if rng.random() < 0.7 else 1, error_s)
                for _ in range(rng.randint(1, 6)):
                    now, event = time.time(), gateway.toggle(rng.choice("abc"))
                    longest_delay_s = max(longest_delay_s, time.time() - now)
                    raised = truth.get(event.id, [now])[0]
                    truth[event.id] = raised, event.phase == "open", card
                    gateway.error_s *= rng.random() > 0.1
                gateway.tick()
                gateway.cut_power()
            if rng.random() < 0.4:
                broker.stop()
                broker.start()
            if rng.random() < 0.15:
                catch_up()
                forgotten |= {name for name, (_, is_open, _) in truth.items() if is_open}
                card = tmp_path / f"card-{boot + 1}.sqlite"
        catch_up()

    found = stored_alarms(database)
    for name, (raised, _, _) in truth.items():
        assert found[name].time_unsure or abs(found[name].time - raised) < 60
        assert found[name].open or found[name].ended >= found[name].time
    # A run that is dated from a message is late by as long as that message took, and by no more.
    late_s = max(0, *(0 if found[name].time_unsure else found[name].time - each[0] for name, each in truth.items()))
    slack_s = min(late_s + 0.02, longest_delay_s)
    for one_card in {each[2] for each in truth.values()}:
        times = [found[name].time for name, each in truth.items() if each[2] == one_card]
        assert all(later > earlier - slack_s for earlier, later in pairwise(times))


def test_events_from_before_the_first_collect_and_past_the_brokers_queue_arrive(rig, operator):
    broker = rig.enter_context(closing(Broker(rig.folder, as_shipped=True))).start()
    device, daemon = start_van(rig, "van", broker)
    device.send_clean_air()
    device.send_plumes(600)
    daemon.until_status(lambda status: status.journal.sent_through >= 1200)
    start_collector(rig, operator, broker)
    wait_until(lambda: stored_events(operator) >= 1200, "the events")
    assert [alarm["open"] for alarm in alarms(operator)] == [False] * 600


def test_with_no_collector_nothing_is_sent_twice(rig):
    broker = rig.broker().start().subscribe()
    device, daemon = start_van(rig, "van", broker)
    device.send_clean_air()
    device.send_plumes(5)
    wait_until(lambda: any(each["journal"]["sent_through"] == 10 for each in broker.received("heartbeat")), "it all")
    daemon.stop()
    assert [message["number"] for message in broker.received("events")] == list(range(1, 11))


def test_forged_requests_get_one_more_copy_of_each_event_and_the_days_allowance(tmp_path):
    def sent_again(store, request_id):
        store.describe(health)
        requests = (ResendRequest(f"{request_id}-{n}", health.installation, [(1, 2**53)]) for n in range(20))
        return sum(len(entry.record) for request in requests for entry in store.to_resend(request))

    health, total_bytes = Journal(tmp_path / "other", 1, "", {}, lambda: None).health, 0
    for boot in range(4):
        with closing(JournalStore(tmp_path / "journal", 2**26)) as store:
            store.prepare()
            store.write([Entry(f"run-{n}", Stamp(0), b"x" * 1000) for n in range(100 * (not boot))], {}, [], "", [])
            total_bytes += sent_again(store, boot)
    assert 100_000 < total_bytes <= 100_000 + RESENT_AGAIN_BYTES_A_DAY


def test_a_vehicle_outlasts_a_flood_of_forged_requests(rig):
    broker = rig.broker().start()
    device, daemon = start_van(rig, "van", broker)
    daemon.until_logged("Connected")
    junk = [b"\xff", b"[" * 3000, b'{"id":"a","installation":"b","ranges":[[1,2]]}', b"x" * 100_000] * 200
    publish.multiple([("roadwatch/van/resend", payload, 0) for payload in junk], "127.0.0.1", broker.port)
    device.send_clean_air()
    device.send_plumes(1)
    daemon.until_status(lambda status: status.uplink.delivered == 2)
    daemon.stop()


def test_no_more_is_in_flight_than_the_broker_allows(rig):
    broker = rig.broker("allow_anonymous true\nmax_inflight_messages 3").start()
    gateway, most = Gateway(rig.folder / "card", broker.port, 0), 0
    wait_until(lambda: gateway.tick() or gateway.uplink._connected, "the connection")
    broker.process.send_signal(19)  # SIGSTOP, so that nothing is acknowledged.
    for key in range(12):
        gateway.toggle(str(key))
        most = max(most, len(gateway.uplink._in_flight))
    broker.process.send_signal(18)
    wait_until(lambda: gateway.tick() or gateway.journal.health.sent_through == 12, "the events")
    gateway.cut_power()
    assert most == 3


def start_truck(rig, broker, extra=""):
    (config := rig.folder / "config.toml").write_text(
        'vehicle = "truck"\nstate = "state"\n[sources.bus]\nport = "bus"\nformat = "candump"\nstale_after_s = 1\n'
        f'{extra}\n[mqtt]\nhost = "127.0.0.1"\nport = {broker.port}\ntls = false\nheartbeat_s = 1'
    )
    return rig.run("--config", config)


def leak_test(psi_per_min):
    return b"".join(Truck(psi_per_min).frames(parked(140))) + b";\n"


def air_alarms(operator):
    return [(a["open"], a["forgotten"], a["ended_by"]) for a in alarms(operator, "--monitor", "air")]


@pytest.mark.parametrize("mishap", ["a new card", "a damaged journal"])
def test_a_forgotten_air_fault_stays_open_until_the_same_check_passes(rig, operator, mishap):
    broker, bus = rig.broker().start(), rig.device("bus")
    start_collector(rig, operator, broker)
    daemon = start_truck(rig, broker)
    bus.send(leak_test(6))
    wait_until(lambda: air_alarms(operator), "the fault")
    daemon.until_status(lambda status: status.sources["bus"].state == "parked")
    daemon.stop()
    if mishap == "a new card":
        shutil.rmtree(rig.state)
    else:
        (rig.state / "journal.sqlite").write_bytes(b"damaged" * 1000)
    start_truck(rig, broker)
    bus.send(b"".join(Truck(0).frames(parked(10))))
    wait_until(lambda: air_alarms(operator) == [(True, True, None)], "the mark")
    assert "forgotten" in operator.command("status").splitlines()[1]
    assert "new installation" in operator.command("status")
    bus.send(leak_test(0.2))
    wait_until(lambda: air_alarms(operator) == [(False, False, "passed")], "the pass")


def beat(installation, *open_ids, board="pi", passing=(), found_ago_s=None, **options):
    sources = source(*open_ids)
    sources["engine"].monitors = {"sensors": MonitorStatus(False, passing=list(passing))}
    for listed in sources["engine"].alarms:
        listed.found_ago_s = found_ago_s
    message = heartbeat("a", run=random.randbytes(4).hex(), sources=sources, **options)
    fields = json.loads(message.payload) | {"board": board}
    fields["journal"] = {"installation": installation, "sent_through": 1, "last_event": 1}
    return replace(message, payload=json.dumps(fields).encode())


def test_a_second_gateway_with_the_same_id_is_named_and_closes_nothing(operator):
    raised = fault("a", installation="one", number=1, check="fault/oil")
    collect(operator, beat("one", "run-sensors-1"), raised, beat("two", board="other", passing=["fault"]))
    assert [(alarm["open"], alarm["forgotten"]) for alarm in alarms(operator)] == [(True, True)]
    assert "a second gateway" in operator.command("status")
    collect(operator, beat("one", "run-sensors-1"), beat("two", board="other", passing=["fault"]))
    assert [(alarm["open"], alarm["forgotten"]) for alarm in alarms(operator)] == [(True, False)]
    assert rows(operator)["a"]["duplicate"]


def test_what_a_person_closed_opens_again_only_when_the_vehicle_finds_it_again(operator):
    collect(operator, fault("a", installation="one", number=1))
    operator.command("close", "run-sensors-1")
    for found_ago_s, is_open in ((None, False), (900, False), (5, True)):
        later = replace(beat("one", "run-sensors-1", found_ago_s=found_ago_s), received=time.time() + 600)
        collect(operator, later)
        assert [alarm["open"] for alarm in alarms(operator)] == [is_open]


def test_todays_fault_is_found_whatever_the_gateways_clock_says(rig, operator):
    broker = rig.broker().start()
    start_collector(rig, operator, broker)
    three_days_behind = "import time; real = time.time; time.time = lambda: real() - 3 * 86400"
    tables = f'[mqtt]\nhost = "127.0.0.1"\nport = {broker.port}\ntls = false'
    device = rig.device()
    rig.run_config(tables, prelude=three_days_behind)
    device.send(b"CH4 (ppm),n\n" + b"1.95,1\n" * 40)
    keep_sending(lambda: device.send(b"9.5,1\n"), lambda: alarms(operator), "it")
    since = time.strftime("%Y-%m-%dT%H:%M", time.gmtime(time.time() - 600))
    wait_until(lambda: not alarms(operator, "--since", since)[0]["time_unsure"], "the true time")
    assert abs(alarms(operator)[0]["time"] - time.time()) < 120


def test_a_clock_that_says_1970_is_not_heard_decades_ago(operator):
    collect(operator, heartbeat("a", age_s=time.time() - 100, retained=True))
    assert "at an unknown time" in operator.command("status")
    assert rows(operator)["a"]["need"] == "ok"


@pytest.mark.parametrize(("bus_does", "need"), [("park", "ok"), ("stop on the move", "blind"), ("nothing", "blind")])
def test_a_parked_truck_is_not_blind_whenever_the_office_looks(rig, operator, bus_does, need):
    broker, bus = rig.broker().start(), rig.device("bus", plugged=bus_does != "nothing")
    daemon = start_truck(rig, broker)
    if bus_does != "nothing":
        phases = [each._replace(rpm=1400, speed_kmh=80) if "move" in bus_does else each for each in parked(10)]
        bus.send(b"".join(Truck(0).frames(phases)))
    assert daemon.until_events("source_lost").get("parked", False) == (bus_does == "park")
    daemon.until_status(lambda status: status.journal.last_event and not status.journal.backlog)
    daemon.stop()
    roadwatch("fleet", "collect", operator.repo, "--broker", f"mqtt://127.0.0.1:{broker.port}", "--once")
    assert rows(operator)["truck"]["need"] == need
    assert len(alarms(operator)) == (need == "blind")


def test_a_retired_vehicle_keeps_its_history_and_leaves_the_lists(operator):
    collect(operator, heartbeat("a"), fault("a"), heartbeat("b"))
    operator.command("retire", "a")
    collect(operator, heartbeat("a", sources=source("run-sensors-1")))
    assert list(rows(operator)) == ["b"]
    assert [(alarm["open"], alarm["ended_by"]) for alarm in alarms(operator, "--vehicle", "a")] == [(False, "person")]
    operator.command("retire", "a", "--undo")
    assert list(rows(operator)) == ["a", "b"]


def test_only_what_is_no_alarm_has_a_retention(operator):
    collect(operator, air_check("a", 1, 0.5), fault("a"), air_check("a", 2, 0.5))
    with open_reports(default_reports_path(operator.repo)) as reports:
        for days, kept in ((RETENTION_DAYS - 1, 3), (RETENTION_DAYS + 1, 2)):
            reports.sweep(time.time() + days * DAY_S)
            assert stored_events(operator) == kept
    assert alarms(operator)[0]["record"]


def test_a_full_disk_leaves_the_reports_readable_and_says_what_to_do(operator):
    def no_file_may_grow():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    collect(operator, heartbeat("a"), fault("a"))
    assert "In alarm: 1" in roadwatch("fleet", "status", operator.repo, preexec_fn=no_file_may_grow).stdout
    message = refusal("fleet", "label", operator.repo, "run-sensors-1", "true", preexec_fn=no_file_may_grow)
    assert "Free some space" in message
    assert "backup" not in message
    with closing(sqlite3.connect(default_reports_path(operator.repo))) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@given(st.lists(st.integers(1, 40)), st.integers(1, 10), st.integers(0, 45))
def test_the_missing_numbers_are_just_those_that_never_came(numbers, first, through):
    installation = Installation("a", first_event=first)
    for number in numbers:
        installation = installation.with_event(number)
    missing = [number for low, high in installation.missing(through) for number in range(low, high + 1)]
    assert missing == [number for number in range(first, through + 1) if number not in numbers]
