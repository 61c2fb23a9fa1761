import json
import sqlite3
import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from edge.update.slots import Rejection
from edge.update.store import UpdateCheck
from export.fleet.database import HISTORY_SHOWN, default_reports_path, open_reports
from export.fleet.reports import Message
from firmware_bridge.errors import RoadwatchError
from tests.export.fleet.messages import collect, event, heartbeat, rows


def rejecting(release, reason="it alarmed"):
    return (Rejection(release.version, release.sha256, "1", reason, False),)


def test_status_shows_who_runs_what_who_rejected_it_and_when_the_metadata_expires(operator):
    operator.publish("v2")
    old, new = operator.plan.releases
    collect(operator, heartbeat("a", new), heartbeat("b", old, rejections=rejecting(new)))
    lines = [" ".join(line.split()) for line in operator.command("status").splitlines()]
    assert {"Running: 1 on v2, 1 on v1.", "v2 100% 2 1 0 1", "b: rejected v2: it alarmed"} <= set(lines)
    assert lines[3].startswith("The timestamp metadata expires in 30 days")


def test_a_restart_is_no_duplicate_and_two_gateways_taking_turns_are(operator):
    collect(operator, *(heartbeat("restarted", run=run) for run in "aabc"), *(heartbeat("twin", run=r) for r in "aba"))
    assert "Duplicate ids, each used by two gateways: twin." in operator.command("status")


def test_what_the_broker_kept_from_long_ago_is_quiet_and_a_wrong_clock_alone_is_not(operator):
    collect(operator, heartbeat("parked", age_s=200_000, retained=True), heartbeat("no-clock", age_s=time.time()))
    assert {name: row["quiet"] for name, row in rows(operator).items()} == {"parked": True, "no-clock": False}


def test_a_refusal_outlasts_a_check_that_reached_no_server_but_not_a_good_one(operator):
    def after(outcome):
        collect(operator, heartbeat("a", check=UpdateCheck(time=0, outcome=outcome, reason=outcome, vehicle="a")))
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
    check = UpdateCheck(time=0, outcome="refused", reason="too big", vehicle="a", version="v2", sha256=new.sha256)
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
    rejected = event(name, "update_rejected", "run-1", reason=reason, gateway_time=1e300)
    collect(operator, heartbeat(name, rejections=rejecting(release, reason)), rejected)
    printed = operator.command("status", "--vehicle", name)
    assert printed.count("?]0;title??van-2") == 2
    assert printed.replace("\n", "").isprintable()
    assert rows(operator)[name]["troubles"][0]["reason"] == reason


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b'{"format_version": 2}', "version 2 is newer"),
        (heartbeat("a", fallback="x" * 20_000).payload, "over the limit"),
    ],
    ids=["newer", "huge"],
)
def test_a_report_that_cannot_be_read_is_shown_as_such(operator, payload, cause):
    collect(operator, Message("a", "heartbeat", payload, False, time.time()))
    row = rows(operator)["a"]
    assert (row["phase"], cause in row["troubles"][0]["reason"]) == ("unknown", True)


def test_history_holds_each_update_event_once_and_shows_the_latest(operator):
    events = [event("a", name, f"run-{n}") for n, name in enumerate(["update_installed", "plume"] * 80)]
    collect(operator, *events, *events[-4:])
    with open_reports(default_reports_path(operator.repo)) as reports:
        kept = [entry.message_id for entry in reports.history("a")]
    assert kept == [f"run-{number}" for number in range(0, 160, 2)][-HISTORY_SHOWN:]


@pytest.mark.parametrize(
    ("pragma", "cause"), [("user_version = 99", "format version 99"), ("application_id = 1", "not one")]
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


def test_status_shows_each_vehicles_software_and_who_is_too_old_for_a_release(operator):
    old = heartbeat("old")
    said = {
        key: value for key, value in json.loads(old.payload).items() if key not in ("software", "newest_bundle_format")
    }
    collect(operator, heartbeat("new"), replace(old, payload=json.dumps(said).encode()))
    shown = {
        name: (row["software"], [each["what"] for each in row["troubles"]]) for name, row in rows(operator).items()
    }
    assert shown == {"new": ("9.1.0", []), "old": ("2.0.0 or older", ["too old for"])}
    assert "Too old for v1: 1." in operator.command("status")
