import time

import pytest

from export.fleet.database import default_reports_path, open_reports
from export.office.messages import outboxes
from firmware_bridge.errors import RoadwatchError
from tests.export.fleet.messages import alarms, cleared, collect, fault
from tests.export.fleet.signing import Operator
from tests.export.fleet.test_alarms import HOSTILE
from tests.export.office.rig import MailServer, Office, Webhook
from tests.export.office.test_access import Vehicle, Visitor
from tests.support import endurance, wait_until


def urgent(vehicle, nth=1, **fields):
    return fault(vehicle, nth, severity="urgent", **fields)


def send(operator, *urls, routes=None, later_s=0.0):
    """As a newly started office would."""
    with open_reports(default_reports_path(operator.repo)) as reports:
        for outbox in outboxes(urls, routes, operator.plan):
            outbox.begin(reports, time.time())
            outbox.send_what_is_due(reports, operator.plan, "http://office/", time.time() + later_s)


def test_each_urgent_alarm_goes_once_through_restarts_and_failures_and_no_secret_shows(rig, caplog):
    operator, hook = Operator(rig.folder), Webhook(rig)
    collect(operator, urgent("past"), cleared("past"), urgent("a"), fault("b"), fault("c", severity="note"))
    hook.status = 500
    send(operator, hook.url)
    assert (hook.tries, hook.messages, "route 1 (JSON) failed" in caplog.text) == (1, [], True)
    hook.status = 200
    send(operator, hook.url), collect(operator, urgent("a")), send(operator, hook.url)
    assert hook.titles == ["URGENT a: A sensor is stuck"]
    send(operator, hook.url, later_s=86_400), send(operator, hook.url, later_s=86_400)
    assert hook.titles[1:] == ["Service alarms: 1. Vehicles: 1"]
    with pytest.raises(RoadwatchError) as refused:
        send(operator, "nothing://s3cret")
    assert "s3cret" not in caplog.text + str(refused.value) + default_reports_path(operator.repo).read_text("latin-1")


def test_a_flood_is_one_summary_and_routes_go_by_group(rig):
    operator, hook, routes = Operator(rig.folder), Webhook(rig), rig.folder / "routes.toml"
    operator.command("group", "north", "van-1")
    routes.write_text(f'[[routes]]\nurl = "{hook.url}/north"\ngroups = ["north"]\n')
    collect(operator, *(urgent(f"van-{number}") for number in range(300)))
    send(operator, hook.url, routes=routes)
    assert hook.titles == ["Urgent alarms: 300. Vehicles: 300", "URGENT van-1: A sensor is stuck"]


def test_a_vehicles_text_stays_text_in_a_mail(rig):
    operator, mail = Operator(rig.folder), MailServer(rig)
    collect(operator, urgent("a", title=f"x\r\nBcc: other@example.org {HOSTILE}"))
    send(operator, f"mailto://127.0.0.1:{mail.port}?from=fleet@example.org&to=workshop@example.org")
    (message,) = mail.messages
    html = "".join(part.get_content() for part in message.walk() if part.get_content_type() == "text/html")
    assert (message["Bcc"], "<img" in html, "onerror" in message.get_body().get_content()) == (None, False, True)


@pytest.mark.parametrize("count", [1, 6], ids=["message", "summary"])
def test_a_vehicles_text_calls_nobody_in_a_chat(rig, count):
    operator, hook, markup = Operator(rig.folder), Webhook(rig), ["@everyone", "<!channel>", "<@U1>", "[mend](x)"]
    words = " ".join(markup)
    collect(operator, *(urgent("a", nth, title=words, advice=words) for nth in range(count)))
    send(operator, hook.url)
    (text,) = (each["title"] + each["message"] for each in hook.messages)
    assert [each for each in markup if each in text] == []
    assert words in text.replace("\N{ZERO WIDTH SPACE}", "")


@pytest.mark.endurance
def test_a_killed_office_loses_no_alarm_note_or_label(rig):
    office, rounds = Office(rig).start(), endurance(2, 30)
    enrolment = office.enrol("a")
    for nth in range(1, rounds + 1):
        vehicle, visitor, path = Vehicle(rig, enrolment), Visitor(office), f"alarm?vehicle=a&id=run-sensors-{2 * nth}"
        vehicle.send(fault("a", 2 * nth))
        wait_until(lambda: visitor.ask(path) == 200, "the alarm")  # noqa: B023
        assert visitor.ask(path, deed="false", note=f"note {nth}", token=visitor.token) == 200
        vehicle.send(fault("a", 2 * nth + 1))
        vehicle.client.disconnect()
        office.kill()
        office.start()
        assert (visitor.ask(path), f"note {nth}" in visitor.text) == (200, True)
    wait_until(lambda: len(alarms(office)) == 2 * rounds, "every alarm")
    assert len(alarms(office, "--label", "false")) == rounds
