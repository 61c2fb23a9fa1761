"""The uplink, against Mosquitto."""

import resource
import select
import signal
import socket
import socketserver
import subprocess
import threading
from contextlib import suppress

import pytest

from edge.journal.entries import Stamp
from edge.recordings.journals import read_events
from tests.support import endurance, program, roadwatch, wait_until

PASSWORD = "correct horse battery"


def plain(broker):
    return f'stale_after_s = 600\n[mqtt]\nhost = "127.0.0.1"\nport = {broker.port}\ntls = false\n'


def distinct(broker):
    return {message["message_id"]: message for message in broker.received("events")}


def as_record(message):
    envelope = {"format_version", "vehicle", "message_id", "installation", "number", *Stamp.__struct_fields__}
    return {key: value for key, value in message.items() if key not in envelope}


def test_events_heartbeats_a_farewell_and_a_will_reach_the_broker(rig):
    broker, device = rig.broker().start().subscribe(), rig.device()
    daemon = rig.run_config(plain(broker))
    daemon.until(lambda: broker.received("heartbeat"), "a heartbeat")
    device.send_clean_air()
    device.send_plumes(1)
    device.send(device.rows(2.9))
    daemon.until_events("plume_started", 2)
    daemon.stop()
    wait_until(lambda: len(distinct(broker)) == 4 and len(broker.received("presence")) == 2, "the last messages")
    assert [as_record(message) for message in broker.received("events")] == daemon.events()
    assert {topic for topic, _ in broker.messages} == {
        f"roadwatch/van-1/{s}" for s in ("events", "heartbeat", "presence")
    }
    assert {"vehicle": "van-1", "bundle": None, "type": "heartbeat"}.items() <= broker.received("heartbeat")[0].items()
    assert daemon.status().journal.backlog == 0

    again = rig.run_config(plain(broker))
    again.until(lambda: len(broker.received("presence")) == 3, "a greeting")
    again.kill()
    wait_until(lambda: len(broker.received("presence")) == 4, "the will")
    presence = [(message["online"], message.get("reason")) for message in broker.received("presence")]
    assert presence == [(True, None), (False, "stopped"), (True, None), (False, "connection lost")]
    assert len(broker.received("events")) == 4, "a delivered event was sent again"


@pytest.mark.endurance
def test_every_event_arrives_through_an_outage_a_power_cut_and_a_restart_in_mid_drain(rig):
    broker, device, plumes = rig.broker().start().subscribe(), rig.device(), endurance(1500, 5000)
    broker.stop()
    offline = rig.run_config(plain(broker))
    device.send_clean_air()
    device.send_plumes(plumes)
    offline.until_status(lambda status: status.journal.backlog == 2 * plumes and "reached" in status.uplink.problem)
    offline.kill()

    broker.start()
    slow_link = (  # Or the drain would be over before the test could act on it.
        "import time; from paho.mqtt.client import Client; publish = Client.publish; sent = []\n"
        "def slowly(client, topic, message, *rest, **named):\n"
        " if b'\"high\"' in message: sent.append(1)\n"
        " if not sent: time.sleep(0.02)\n"
        " return publish(client, topic, message, *rest, **named)\nClient.publish = slowly"
    )
    daemon = rig.run_config(plain(broker), prelude=slow_link)
    daemon.until(lambda: broker.received("events"), "the drain to start")
    broker.stop()
    broker.start()
    daemon.until(lambda: daemon.log.count("Connected") == 2, "the daemon to connect again")
    device.send_clean_air()
    device.send_plumes(1, ppm=9.0)
    daemon.until(lambda: len(distinct(broker)) == 2 * plumes + 2, "every event")
    arrived = [as_record(message) for message in distinct(broker).values()]
    assert sorted(map(str, arrived)) == sorted(map(str, read_events(rig.state)))
    assert [event["level"] for event in arrived].index("high") < plumes, "the new alarm waited behind the backlog"
    daemon.until_status(lambda status: status.journal.backlog == 0)


def test_a_frozen_broker_holds_up_neither_scoring_nor_a_stop(rig):
    broker, device = rig.broker().start(), rig.device()
    daemon = rig.run_config(plain(broker))
    daemon.until_logged("Connected")
    broker.process.send_signal(signal.SIGSTOP)
    device.send_clean_air()
    device.send_plumes(100)
    daemon.until_events("plume", 100)
    daemon.stop()
    assert daemon.status().journal.backlog == 200


def test_an_event_that_the_disk_refuses_still_reaches_the_broker(rig):
    broker, device = rig.broker().start().subscribe(), rig.device()
    daemon = rig.run_config(plain(broker))
    daemon.until_status(lambda status: status.journal.size_mib)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (4096, 4096))
    device.send_clean_air()
    device.send_plumes(1)
    daemon.until(lambda: len(distinct(broker)) == 2, "the events")
    assert {message["durable"] for message in broker.received("events")} == {False}


@pytest.fixture
def secure_broker(rig):
    certificate, key, users = rig.folder / "broker.pem", rig.folder / "broker.key", rig.folder / "users"
    request = ["req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=broker"]
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([program("openssl"), *request, *names], check=True, capture_output=True)
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", users, "van-1", PASSWORD], check=True)
    broker = rig.broker(f"certfile {certificate}\nkeyfile {key}\npassword_file {users}").start()
    return broker.subscribe(lambda client: (client.tls_set(certificate), client.username_pw_set("van-1", PASSWORD)))


def secure(rig, broker, password, trust='ca_file = "broker.pem"'):
    (rig.folder / "password").write_text(password + "\r\n")
    login = 'username = "van-1"\npassword_file = "password"'
    return f'[mqtt]\nhost = "127.0.0.1"\nport = {broker.port}\n{login}\n{trust}'


def test_tls_and_credentials_work_and_the_password_is_stored_and_shown_nowhere(rig, secure_broker):
    device = rig.device()
    daemon = rig.run_config(secure(rig, secure_broker, PASSWORD))
    device.send_clean_air()
    device.send_plumes(1)
    daemon.until(lambda: secure_broker.received("events") and secure_broker.received("heartbeat"), "messages")
    daemon.stop()
    shown = daemon.log + str(secure_broker.messages) + roadwatch("status", "--state", rig.state).stdout
    stored = b"".join(file.read_bytes() for file in rig.state.rglob("*") if file.is_file())
    assert PASSWORD not in shown
    assert PASSWORD.encode() not in stored


@pytest.mark.parametrize(
    ("password", "trust", "problem"),
    [(PASSWORD, "", "certificate verify failed"), ("wrong", 'ca_file = "broker.pem"', "Check the credentials")],
)
def test_an_untrusted_broker_or_a_wrong_password_is_named_and_scoring_goes_on(
    rig, secure_broker, password, trust, problem
):
    device = rig.device()
    daemon = rig.run_config(secure(rig, secure_broker, password, trust))
    daemon.until_status(lambda status: problem in (status.uplink.problem or ""))
    device.send_clean_air()
    daemon.until_frames(40)
    assert secure_broker.messages == []


def test_an_event_that_the_brokers_rules_forbid_waits_until_they_allow_it(rig):
    rules, device = rig.folder / "rules", rig.device()
    rules.write_text("topic read #\n")
    # With no limit on its queue, Debian's Mosquitto hangs up after each refusal.
    broker = rig.broker(f"allow_anonymous true\nacl_file {rules}\nmax_queued_messages 1000").start().subscribe()
    daemon = rig.run_config(plain(broker), prelude="import edge.daemon.sinks.uplink as u; u.RETRY_REFUSED_S = 0.2")
    device.send_clean_air()
    device.send_plumes(30)
    status = daemon.until_status(lambda status: status.journal.backlog == 60 and status.uplink.problem)
    assert (status.uplink.delivered, status.uplink.protocol, "Not authorized" in status.uplink.problem) == (
        0,
        "5",
        True,
    )
    rules.write_text("topic readwrite #\n")
    broker.process.send_signal(signal.SIGHUP)
    daemon.until_status(lambda status: not status.journal.backlog and not status.uplink.problem)
    daemon.until(lambda: len(distinct(broker)) == 60, "every event")


def test_a_broker_that_forbids_retained_messages_gets_none(rig):
    broker, device = rig.broker("allow_anonymous true\nretain_available false").start().subscribe(), rig.device()
    daemon = rig.run_config(plain(broker))
    device.send_clean_air()
    device.send_plumes(1)
    daemon.until(lambda: len(distinct(broker)) == 2 and broker.received("heartbeat"), "events and a heartbeat")


class OnlyVersion3(socketserver.BaseRequestHandler):
    """Stands before the broker, and turns MQTT 5 away as an older broker does."""

    def handle(self):
        hello = self.request.recv(4096)
        if b"MQTT\x05" in hello:
            self.request.sendall(self.server.answer)
            return
        with socket.create_connection(("127.0.0.1", self.server.broker_port)) as broker, suppress(OSError):
            broker.sendall(hello)
            other = {broker: self.request, self.request: broker}
            while data := (end := select.select(other, (), ())[0][0]).recv(4096):
                other[end].sendall(data)


@pytest.mark.parametrize("answer", [b"\x20\x02\x00\x01", b""], ids=["refuses", "hangs up"])
def test_a_broker_without_mqtt_5_is_spoken_to_in_3_1_1(rig, answer):
    broker, device = rig.broker().start().subscribe(), rig.device()
    old = rig.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), OnlyVersion3))
    old.answer, old.broker_port, old.port, old.daemon_threads = answer, broker.port, old.server_address[1], True
    threading.Thread(target=old.serve_forever, daemon=True).start()
    rig.callback(old.shutdown)
    daemon = rig.run_config(plain(old))
    device.send_clean_air()
    device.send_plumes(1)
    daemon.until(lambda: len(distinct(broker)) == 2, "the events")
    daemon.until_status(lambda status: status.uplink.protocol == "3.1.1" and not status.uplink.problem)


def test_a_private_authority_needs_none_of_the_extensions_that_python_3_13_asks_for(rig):
    for command in (
        "req -new -x509 -newkey ed25519 -nodes -subj /CN=fleet -keyout ca.key -out ca.pem",
        "req -new -newkey ed25519 -nodes -subj /CN=localhost -keyout broker.key -out broker.csr",
        "x509 -req -in broker.csr -CA ca.pem -CAkey ca.key -CAcreateserial -out broker.pem",
    ):
        subprocess.run([program("openssl"), *command.split()], check=True, capture_output=True, cwd=rig.folder)
    broker = rig.broker(
        f"allow_anonymous true\ncertfile {rig.folder}/broker.pem\nkeyfile {rig.folder}/broker.key"
    ).start()
    as_in_3_13 = (
        "import ssl; create = ssl.create_default_context\n"
        "def strict(**options):\n context = create(**options); context.verify_flags |= ssl.VERIFY_X509_STRICT\n"
        " return context\nssl.create_default_context = strict"
    )
    daemon = rig.run_config(f'[mqtt]\nhost = "localhost"\nport = {broker.port}\nca_file = "ca.pem"', prelude=as_in_3_13)
    daemon.until_status(lambda status: status.uplink.connected)
