"""Who gets in: vehicles at the broker, and people at the pages."""

import copy
import re
import ssl
import time
from base64 import b64encode
from datetime import timedelta
from http.cookiejar import CookieJar
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, HTTPSHandler, Request, build_opener

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from export.fleet import publisher
from export.fleet.database import default_reports_path, open_reports
from export.fleet.logins import put_person, put_vehicle, vehicle_logins
from export.fleet.office_folder import OfficeFolder
from export.fleet.repository import read_repository
from tests.export.fleet.messages import alarms, collect, fault
from tests.export.fleet.signing import Operator
from tests.export.office.rig import Office
from tests.support import refusal, roadwatch, wait_until

ALARM = "alarm?vehicle=a&id=run-sensors-1"
PASSWORD = "long enough to do"


def trusting(authority):
    context = ssl.create_default_context(cadata=authority)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return context


class Vehicle:
    def __init__(self, rig, enrolment, client_id="any"):
        self.heard, self.acknowledged, self.answers = [], [], []
        client = self.client = Client(CallbackAPIVersion.VERSION2, client_id, protocol=MQTTProtocolVersion.MQTTv5)
        client.tls_set_context(trusting(enrolment["broker_authority"]))
        client.username_pw_set(enrolment["vehicle"], enrolment["password"])
        client.reconnect_delay_set(1, 1)
        client.on_connect = lambda *given: self.answers.append(str(given[3]))
        client.on_publish = lambda *given: self.acknowledged.append(str(given[3]))
        client.on_message = lambda *given: self.heard.append(given[2].topic)
        client.connect(enrolment["broker_host"], enrolment["broker_port"])
        client.loop_start()
        rig.callback(client.loop_stop)
        rig.callback(client.disconnect)
        wait_until(client.is_connected, "the broker to let it in")

    def send(self, message):
        self.client.publish(f"roadwatch/{message.vehicle}/events", message.payload, 1).wait_for_publish()
        return self.acknowledged[-1]


class Visitor:
    def __init__(self, office):
        context = trusting(OfficeFolder.beside(office.repo).authority.read_text())
        self.url, self.cookies = office.url, CookieJar()
        self._opener = build_opener(HTTPSHandler(context=context), HTTPCookieProcessor(self.cookies))

    def ask(self, path="", headers=(), **form):
        try:
            reply = self._opener.open(Request(self.url + path, urlencode(form).encode() or None, dict(headers)))
        except HTTPError as error:
            reply = error
        with reply:
            self.text = reply.read().decode()
        if found := re.search(r'name="token" value="(.+?)"', self.text):
            self.token = found[1]
        return reply.status

    def sign_in(self, name, password=PASSWORD):
        self.ask(ALARM)
        return self.ask("sign-in", name=name, password=password, token=self.token)


def test_a_vehicle_is_held_to_its_own_topics_and_a_retired_one_is_shut_out(rig):
    office = Office(rig).start()
    a, b = Vehicle(rig, office.enrol("a")), Vehicle(rig, office.enrol("b"), client_id="@office")
    b.client.subscribe([("#", 1), ("roadwatch/a/events", 1)])
    assert (b.send(fault("a", 2)), a.send(fault("a")), b.send(fault("b"))) == ("Not authorized", "Success", "Success")
    wait_until(lambda: len(alarms(office)) == 2, "both alarms")
    assert ({(each["vehicle"], each["id"]) for each in alarms(office)}, b.heard) == (
        {(x, "run-sensors-1") for x in "ab"},
        [],
    )
    assert "connection was lost" not in office.log.read_text()
    office.command("retire", "b")
    wait_until(lambda: b.answers[-1] == "Not authorized" and "Success" in b.answers, "the retired vehicle's refusal")
    assert (b.client.is_connected(), a.client.is_connected()) == (False, True)


def test_beyond_loopback_people_sign_in_over_tls_and_only_some_may_act(rig):
    office, beyond = Office(rig), ("--address", "127.0.0.1")
    assert "fleet person" in refusal("office", office.repo, "--listen", "0.0.0.0:0", *beyond)
    for name, *options in (["workshop"], ["dispatch", "--look-only"]):
        roadwatch("fleet", "person", office.repo, name, *options, input=PASSWORD, start_new_session=True)
    collect(office, fault("a"))
    office.start(*beyond, host="0.0.0.0")
    stranger, looker, worker = (Visitor(office) for _ in range(3))
    assert office.url.startswith("https://")
    assert {stranger.ask(path) for path in ("", ALARM, "vehicle?id=a", "map", "metrics")} == {401}
    assert (stranger.ask(ALARM, deed="false", token=stranger.token), stranger.sign_in("workshop", "wrong")) == (
        401,
        401,
    )
    assert (stranger.ask("repo/root.json"), stranger.ask("repo/%2e%2e/repo.reports.sqlite")) == (200, 404)
    assert (looker.sign_in("dispatch"), "A sensor is stuck" in looker.text) == (200, True)
    assert looker.ask(ALARM, deed="false", token=looker.token) == 403
    assert (worker.sign_in("workshop"), worker.ask(ALARM, deed="false", token=looker.token)) == (200, 403)
    assert alarms(office)[0]["label"] is None
    assert (worker.ask(ALARM, deed="false", token=worker.token), "workshop marked it as false" in worker.text) == (
        200,
        True,
    )
    basic = {"Authorization": "Basic " + b64encode(f"dispatch:{PASSWORD}".encode()).decode()}
    assert (stranger.ask("metrics", basic), "roadwatch_collecting" in stranger.text) == (200, True)
    stranger.cookies.set_cookie(copy.copy(*looker.cookies))
    assert (stranger.ask(), looker.ask("sign-out", token=looker.token), stranger.ask()) == (200, 401, 401)
    assert worker.ask() == 200
    roadwatch("fleet", "person", office.repo, "workshop", "--remove")
    assert worker.ask() == 401

    enrolment = office.enrol("a")
    roadwatch("setup", rig.folder / "a.enrolment", "--config", config := rig.folder / "a/config.toml")
    roadwatch("update", "--config", config, "--state", rig.state)
    assert enrolment["password"] not in config.read_text()
    assert config.with_name("mqtt-password").stat().st_mode & 0o007 == 0


def test_a_local_office_answers_no_other_site_and_renews_its_timestamp(rig, monkeypatch):
    earlier = publisher._now() - timedelta(days=20)
    with monkeypatch.context() as patch:
        patch.setattr(publisher, "_now", lambda: earlier)
        office = Office(rig).start()
        office.command("renew")
    collect(office, fault("a"))
    visitor = Visitor(office)
    assert (visitor.ask(headers={"Host": "example.org"}), visitor.ask(ALARM, deed="false")) == (400, 403)
    days_left = lambda: (read_repository(office.repo).timestamp.expires.timestamp() - time.time()) / 86_400  # noqa: E731
    wait_until(lambda: days_left() > 29, "a new timestamp")


def test_behind_a_proxy_people_sign_in_and_vehicles_are_given_its_address(rig):
    office = Office(rig)
    with open_reports(default_reports_path(office.repo)) as reports:
        put_person(reports, "workshop", PASSWORD, may_act=True)
    assert "a name alone" in refusal("office", office.repo, "--listen", "127.0.0.1:0", "--address", "https://localhost")
    proxy = f"https://localhost:{office.port}/fleet"
    visitor, enrolment = Visitor(office.start("--proxy", proxy)), office.enrol("a")
    assert (office.url, enrolment["update_url"]) == (f"{proxy}/", f"{proxy}/repo")
    assert (enrolment["broker_host"], enrolment.get("update_authority")) == ("localhost", None)
    assert Vehicle(rig, enrolment).send(fault("a")) == "Success"
    visitor.url = f"http://127.0.0.1:{office.port}/"
    assert (visitor.ask(headers={"Host": "fleet.example.org"}), visitor.ask("repo/root.json")) == (401, 200)
    assert [cookie.secure for cookie in visitor.cookies] == [True]


def test_a_vehicle_that_is_taken_back_has_its_login_again(tmp_path):
    with open_reports(default_reports_path(Operator(tmp_path).repo)) as reports:
        put_vehicle(reports, "a", PASSWORD)
        logins = vehicle_logins(reports)
        reports.retire("a", time.time())
        assert (list(logins), vehicle_logins(reports)) == (["a"], {})
        reports.retire("a", None)
        assert vehicle_logins(reports) == logins
