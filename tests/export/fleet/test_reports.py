import json
import sqlite3
import time
from contextlib import closing

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.daemon.status import Status
from edge.journal.entries import with_fields
from edge.update.slots import Rejection
from edge.update.status import UpdateStatus
from edge.update.store import Check
from export.fleet.database import HISTORY_A_VEHICLE, default_reports_path, open_reports
from export.fleet.reports import Message, Vehicle, history_entry, updated
from firmware_bridge.errors import RoadwatchError
from tests.edge.daemon.rig import Rig
from tests.support import refusal


def heartbeat(vehicle, release=None, run="a", age_s=0, retained=False, **update):
    if release:
        update = {"bundle": release.version, "sha256": release.sha256, "proven": True} | update
    status = Status(
        run=run, gateway_time=time.time() - age_s, bundle=update.get("bundle"), update=UpdateStatus(**update)
    )
    payload = with_fields(msgspec.json.encode(status), message_id=f"{run}-{time.monotonic_ns()}")
    return Message(vehicle, "heartbeat", payload, retained, time.time())


def rejecting(release, reason="it alarmed"):
    return (Rejection(release.version, release.sha256, "1", reason, False),)


def collect(operator, *messages):
    with open_reports(default_reports_path(operator.repo)) as reports:
        reports.store(messages)


def rows(operator):
    return {row["id"]: row for row in json.loads(operator.command("status", "--json"))["vehicles"]}


def test_status_shows_who_runs_what_who_rejected_it_and_when_the_metadata_expires(operator):
    operator.publish("v2")
    old, new = operator.plan.releases
    collect(operator, heartbeat("a", new), heartbeat("b", old, rejections=rejecting(new)))
    lines = [" ".join(line.split()) for line in operator.command("status").splitlines()]
    assert {"Running: 1 on v2, 1 on v1.", "v2 100% 2 1 0 1", "b: rejected v2: it alarmed"} <= set(lines)
    assert lines[1].startswith("The timestamp metadata expires in 30 days")


def test_a_restart_is_no_duplicate_and_two_gateways_taking_turns_are(operator):
    collect(operator, *(heartbeat("restarted", run=run) for run in "aabc"), *(heartbeat("twin", run=r) for r in "aba"))
    assert "Duplicate ids, each used by two gateways: twin." in operator.command("status")


def test_what_the_broker_kept_from_long_ago_is_quiet_and_a_wrong_clock_alone_is_not(operator):
    collect(operator, heartbeat("parked", age_s=200_000, retained=True), heartbeat("no-clock", age_s=time.time()))
    assert {name: row["quiet"] for name, row in rows(operator).items()} == {"parked": True, "no-clock": False}


def test_a_refusal_outlasts_a_check_that_reached_no_server_but_not_a_good_one(operator):
    def after(outcome):
        collect(operator, heartbeat("a", check=Check(time=0, outcome=outcome, reason=outcome, vehicle="a")))
        return [trouble["reason"] for trouble in rows(operator)["a"]["troubles"]]

    assert [after(outcome) for outcome in ("refused", "failed", "current")] == [["refused"], ["refused", "failed"], []]


@pytest.mark.parametrize("widening", [("--percent", 50), ("--pin", "z"), ("--group", "north")])
def test_a_release_that_vehicles_reject_is_widened_only_by_force(operator, widening):
    operator.publish("v2", percent=20)
    operator.command("group", "north", "z")
    old, new = operator.plan.releases
    collect(operator, heartbeat("a", new), heartbeat("b", old, rejections=rejecting(new)))
    before = operator.plan
    with pytest.raises(RoadwatchError, match=r"1 of the 2 vehicles that tried v2 rejected it \(b: it alarmed\)"):
        operator.command("rollout", *widening)
    assert operator.plan == before
    operator.command("rollout", "--percent", 10, "--retry")
    operator.command("rollout", *widening, "--force")
    assert operator.plan.serial == before.serial + 2


def test_the_updaters_refusals_count_against_a_release_and_one_in_a_hundred_does_not_halt_it(operator):
    operator.publish("v2", percent=20)
    old, new = operator.plan.releases
    check = Check(time=0, outcome="refused", reason="too big", vehicle="a", version="v2", sha256=new.sha256)
    collect(operator, heartbeat("a", old, check=check))
    with pytest.raises(RoadwatchError, match="too big"):
        operator.command("rollout", "--percent", 50)
    collect(operator, *(heartbeat(f"van-{number}", new) for number in range(99)))
    assert "goes to: 50%" in operator.command("rollout", "--percent", 50)


def test_a_mistyped_reports_path_hides_no_rejection(operator, tmp_path):
    operator.publish("v2", percent=20)
    with pytest.raises(RoadwatchError, match="no reports at"):
        operator.command("rollout", "--percent", 50, "--reports", tmp_path / "slip.sqlite")


def test_a_large_fleets_status_is_short(operator):
    (release,) = operator.plan.releases
    collect(operator, *(heartbeat(f"van-{n}", rejections=rejecting(release, f"reason {n}")) for n in range(500)))
    printed = operator.command("status")
    assert "and 495 more: rejected v1: reason 0" in printed
    assert len(printed.splitlines()) < 15 < 1000 < len(operator.command("status", "--all").splitlines())


def test_ids_and_reasons_stay_text(operator):
    name, reason = "x'); DROP TABLE vehicles; --\x1b[2J", "\x1b]0;title\x07\nvan-2: all is well"
    (release,) = operator.plan.releases
    event = json.dumps({"event": "update_rejected", "message_id": "1", "reason": reason, "gateway_time": 1e300})
    collect(
        operator,
        heartbeat(name, rejections=rejecting(release, reason)),
        Message(name, "events", event.encode(), False, 0),
    )
    printed = operator.command("status", "--vehicle", name)
    assert printed.count("?]0;title??van-2") == 2
    assert printed.replace("\n", "").isprintable()
    assert rows(operator)[name]["troubles"][0]["reason"] == reason


@pytest.mark.parametrize(
    ("payload", "cause"),
    [(b'{"format_version": 2}', "version 2 is newer"), (heartbeat("a", bundle="x" * 20_000).payload, "over the limit")],
    ids=["newer", "huge"],
)
def test_a_report_that_cannot_be_read_is_shown_as_such(operator, payload, cause):
    collect(operator, Message("a", "heartbeat", payload, False, time.time()))
    row = rows(operator)["a"]
    assert (row["phase"], cause in row["troubles"][0]["reason"]) == ("unknown", True)


@given(st.integers(0), st.integers(0, 20), st.binary(max_size=8))
def test_a_damaged_message_raises_nothing_and_what_is_kept_can_be_read_again(position, cut, inserted):
    payload = heartbeat("a", bundle="v1").payload
    position %= len(payload)
    message = Message("a", "heartbeat", payload[:position] + inserted + payload[position + cut :], False, 0)
    vehicle = updated(Vehicle(), message)
    assert msgspec.json.decode(msgspec.json.encode(vehicle), type=Vehicle) == vehicle
    assert history_entry(message) is None


def test_history_holds_each_update_event_once_and_only_the_latest(tmp_path):
    events = [{"event": name, "message_id": f"{name}{n}"} for n in range(80) for name in ("update_installed", "plume")]
    with open_reports(tmp_path / "reports") as reports:
        reports.store(Message("a", "events", json.dumps(event).encode(), False, 0) for event in events + events[-4:])
        kept = [entry.message_id for entry in reports.history("a")]
    assert kept == [f"update_installed{number}" for number in range(80 - HISTORY_A_VEHICLE, 80)]


@pytest.mark.parametrize(
    ("pragma", "cause"), [("user_version = 2", "format version 2"), ("application_id = 1", "not one")]
)
def test_a_newer_or_foreign_database_is_refused(operator, pragma, cause):
    collect(operator)
    with closing(sqlite3.connect(default_reports_path(operator.repo))) as connection:
        connection.execute(f"PRAGMA {pragma}")
    with pytest.raises(RoadwatchError, match=cause):
        operator.command("status")


def test_reports_are_never_stored_in_the_served_folder(operator):
    with pytest.raises(RoadwatchError, match="served to anyone"):
        operator.command("status", "--reports", operator.repo / "reports.sqlite")


def test_collecting_once_says_when_the_broker_refuses(operator, tmp_path):
    with Rig(tmp_path) as rig:
        broker = f"mqtt://127.0.0.1:{rig.broker('allow_anonymous false').start().port}"
        assert "Check the credentials" in refusal("fleet", "collect", operator.repo, "--broker", broker, "--once")
