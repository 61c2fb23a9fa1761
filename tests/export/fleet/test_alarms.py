import csv
import io
import itertools
import json
import shutil
import sqlite3
import time
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from export.fleet import intake
from export.fleet.commands import fleet
from export.fleet.database import AlarmFilter, default_reports_path, open_reports
from export.fleet.reports import Message
from firmware_bridge.errors import RoadwatchError
from tests.export.fleet.messages import (
    NOON,
    PLUME,
    air_check,
    alarms,
    cleared,
    clip,
    collect,
    event,
    fault,
    heartbeat,
    rows,
    source,
)
from tests.export.fleet.signing import Operator
from tests.support import PROJECT, endurance
from training.table import read_table

HOSTILE = '=cmd|"/c calc"!A1;@SUM(1)\n</script><img src=x onerror="document.title=1">\x1b[2J'


def states(operator, *filters):
    return {(alarm["vehicle"], alarm["id"]): alarm["open"] for alarm in alarms(operator, *filters)}


def test_an_episode_is_one_alarm_whatever_the_order_and_however_often_its_events_come(operator):
    whole = PLUME | {"level": "high", "max_ch4_ppm": 30.0, "end": NOON + 9, "note": "rough", "time": NOON + 14}
    steps = [("plume_started", PLUME), ("plume_started", PLUME | {"level": "high", "time": NOON + 2}), ("plume", whole)]
    for van, order in enumerate(itertools.permutations(range(3))):
        messages = [event(f"van-{van}", steps[step][0], f"run-{9 + step}", "p", **steps[step][1]) for step in order]
        collect(operator, *messages, *messages)
    found = alarms(operator)
    assert len(found) == 6
    assert {(a["event"], a["open"], a["time"], a["ended"], a["record"]["event"]) for a in found} == {
        ("plume_started", False, NOON, NOON + 14, "plume")
    }
    assert all("max_ch4_ppm 30.0" in alarm["summary"] for alarm in found)


def test_a_fault_is_cleared_by_a_later_run_even_if_the_clock_has_gone_back(operator):
    clearing = event("a", "fault_cleared", "other-1", "run-sensors-1", gateway_time=5.0, time=5.0)
    collect(operator, fault("a"), clearing, replace(clearing, vehicle="b"), fault("c"))
    assert states(operator) == {("a", "run-sensors-1"): False, ("c", "run-sensors-1"): True}


def test_a_source_that_goes_blind_again_opens_its_alarm_again(operator):
    names = "source_blind", "source_lost", "source_blind", "source_back"
    seen = []
    for number, name in enumerate(names):
        collect(operator, event("a", name, f"run-{number}", "outage", reason="noise", sample="?"))
        seen += states(operator).values()
    assert seen == [True, False, True, False]


def test_a_heartbeat_opens_what_it_lists_and_only_marks_what_it_does_not(operator):
    collect(operator, fault("a", 1), fault("a", 2), heartbeat("a", sources=source("run-sensors-2", "run-sensors-3")))
    assert [(alarm["open"], alarm["forgotten"]) for alarm in alarms(operator)] == [(True, True), *[(True, False)] * 2]
    collect(operator, fault("a", 3), cleared("a", 1))
    assert [alarm["summary"] for alarm in alarms(operator, "--open")] == ["A sensor is stuck – oil"] * 2


def test_a_heartbeat_that_the_broker_kept_does_not_undo_later_events(operator):
    stale = heartbeat("a", age_s=50, retained=True, sources=source("run-sensors-1"))
    collect(operator, fault("a", 1), cleared("a", 1), fault("a", 2), stale)
    assert list(states(operator).values()) == [False, True]


def test_the_heartbeat_of_release_1_closes_an_alarm_only_when_its_monitor_is_quiet(operator):
    def after(alarm):
        fields = json.loads(heartbeat("a").payload)
        fields["sources"] = {"engine": {"state": "live", "monitors": {"sensors": {"alarm": alarm}}}}
        collect(operator, Message("a", "heartbeat", json.dumps(fields).encode(), False, time.time()))
        return len(alarms(operator, "--open"))

    collect(operator, fault("a"), fault("a", 2, source="gone"))
    assert [after(True), after(None), after(False)] == [2, 2, 1]


def test_status_leads_with_vehicles_in_alarm_blind_or_silent(operator):
    blind = source(state="blind", problem="CH4 reads like CO2")
    collect(operator, *map(heartbeat, ("fine", "sick")), fault("sick"), heartbeat("blind", sources=blind))
    collect(operator, heartbeat("gone", age_s=300_000, retained=True))
    assert operator.command("status").splitlines()[:6] == [
        "In alarm: 1",
        "  sick: A sensor is stuck – oil",
        "Blind: 1",
        "  blind: engine: blind: CH4 reads like CO2",
        "Silent: 1",
        "  gone: last heard 3 days ago",
    ]
    operator.command("label", "run-sensors-1", "false")
    needs = {name: row["need"] for name, row in rows(operator).items()}
    assert needs == {"blind": "blind", "fine": "ok", "gone": "silent", "sick": "ok"}


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        (["--open"], "b"),
        (["--vehicle", "a"], "a"),
        (["--monitor", "aps"], "b"),
        (["--bundle", "v1"], "a"),
        (["--since", "2025-03-11"], "b"),
        (["--until", "2025-03-11T01:00+01:00"], "a"),
        (["--label", "none"], "a"),
        (["--label", "true", "--vehicle", "a"], ""),
    ],
)
def test_filters(operator, filters, expected):
    collect(operator, fault("a"), cleared("a"), fault("b", 2, monitor="aps", bundle="v2", time=NOON + 86_400))
    operator.command("label", "run-sensors-2", "TRUE")
    assert "".join(alarm["vehicle"] for alarm in alarms(operator, *filters)) == expected


def test_a_slip_is_an_error_and_never_an_empty_list(operator):
    with pytest.raises(RoadwatchError, match="no reports at"):
        operator.command("alarms")
    collect(operator, fault("a"), fault("b"))
    for words, cause in {
        ("alarms", "--vehicle", "c"): "No report from 'c'",
        ("label", "run-sensors-9", "false"): "No alarm has the id",
        ("label", "run-sensors-1", "false"): "Say which with --vehicle",
        ("clips", "-o", operator.repo / "clips"): "served to anyone",
        ("page", "-o", operator.repo / "fleet.html"): "served to anyone",
    }.items():
        with pytest.raises(RoadwatchError, match=cause):
            operator.command(*words)
    operator.command("label", "run-sensors-1", "false", "--vehicle", "b")
    collect(operator, cleared("b"))
    assert [alarm["label"] for alarm in alarms(operator)] == [None, False]


def test_a_vehicles_text_stays_text_in_csv_and_on_a_terminal(operator):
    collect(operator, event("=van", "source_problem", "run-1", HOSTILE, detail=HOSTILE, source="+1", bundle="@v"))
    (row,) = csv.DictReader(io.StringIO(operator.command("alarms", "--csv")))
    assert [row[name][:2] for name in ("vehicle", "id", "summary", "source", "bundle")] == [
        "'=",
        "'=",
        "'=",
        "'+",
        "'@",
    ]
    assert (row["time"], row["open"], row["label"]) == ("2025-03-10 12:00:00", "true", "")
    assert (operator.command("alarms") + operator.command("status")).replace("\n", "").isprintable()
    assert alarms(operator)[0]["summary"] == HOSTILE


def records_of(database, vehicle):
    with closing(sqlite3.connect(database)) as connection:
        tables = {"vehicles": "id"} | dict.fromkeys(("events", "alarms", "clips", "hours"), "vehicle")
        return [
            connection.execute(f"SELECT * FROM {t} WHERE {c} = ?", (vehicle,)).fetchall() for t, c in tables.items()
        ]


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (cleared("victim").payload, "from another vehicle"),
        (b"\xff\x00", "malformed"),
        (b'{"x":' + b"[" * 8000 + b"]" * 8000 + b"}", "recursion"),
        (fault("forger", sensor="x" * 20_000).payload, "over the limit"),
        (fault("forger", extra=[[[[]]]]).payload, "got `array`"),
        (fault("forger", extra="\ud800").payload, "refused"),
        (fault("forger", time="noon").payload, "Expected `float"),
    ],
    ids=["forged", "no JSON", "nested", "huge", "deep", "half a character", "mistyped"],
)
def test_a_bad_event_is_noted_against_its_sender_alone(operator, payload, cause):
    collect(operator, heartbeat("victim", sources=source("run-sensors-1")), fault("victim"), clip("victim"))
    before = records_of(default_reports_path(operator.repo), "victim")
    collect(operator, Message("forger", "events", payload, False, time.time()), heartbeat("forger"), cleared("forger"))
    assert records_of(default_reports_path(operator.repo), "victim") == before
    assert cause in rows(operator)["forger"]["troubles"][0]["reason"]


def test_one_vehicle_cannot_fill_the_disk(operator, monkeypatch):
    monkeypatch.setattr(intake, "MAX_BYTES_A_DAY", 10_000)
    collect(operator, *(fault("noisy", number) for number in range(100)), fault("other"))
    collect(operator, replace(fault("noisy", 100), received=time.time() + 86_400))
    assert 5 < len(states(operator, "--vehicle", "noisy")) < 20
    assert {("other", "run-sensors-1"), ("noisy", "run-sensors-100")} <= states(operator).keys()


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    operator = Operator(tmp_path_factory.mktemp("office"))
    operator.publish("v1")
    collect(operator, fault("victim"), clip("victim"))
    return operator


def leaves(value):
    """Each field of a message, as its holder and its key."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from leaves(value[key])


ODD_VALUES = st.sampled_from([None, True, -1, 0, 1e308, -1e308, 10**30, "", HOSTILE, "../..", "\0", [], [[]], {}])
SENDERS = itertools.count()


@pytest.mark.endurance
@settings(max_examples=endurance(25, 400))
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 200), ODD_VALUES), max_size=4))
def test_no_value_in_any_field_breaks_a_command_or_touches_another_vehicle(office, changes):
    name, database = f"van-{next(SENDERS)}", default_reports_path(office.repo)
    plume = event(name, "plume_started", "run-7", **PLUME)
    beat = heartbeat(name, office.plan.releases[0], sources=source("run-sensors-1", "x"), uptime_s=9.0)
    messages = [beat, fault(name), clip(name), plume, air_check(name, 1, 0.5), cleared(name, 2)]
    for which, place, value in changes:
        fields = json.loads(messages[which].payload)
        holder, key = (places := list(leaves(fields)))[place % len(places)]
        holder[key] = value
        messages[which] = replace(messages[which], payload=json.dumps(fields).encode())
    before = records_of(database, "victim")
    collect(office, *messages)
    assert records_of(database, "victim") == before
    assert name in rows(office)
    for words in (["alarms", "--csv"], ["alarms"], ["clips", "-o", database.with_name("clips")]):
        office.command(*words, "--vehicle", name)
    office.command("page", "-o", database.with_name("fleet.html"))
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("DELETE FROM alarms WHERE vehicle = ?", (name,))


def test_a_releases_hours_count_only_time_that_has_passed_with_frames(operator):
    (release,) = operator.plan.releases
    beats = [(0, 0, 0), (1, 1, 9), (2, 2, 9), (3, 1000, 20)]
    messages = [
        replace(heartbeat("a", release, uptime_s=3600.0 * up, sources=source(frames=frames)), received=3600.0 * hour)
        for hour, up, frames in beats
    ]
    collect(operator, *messages, fault("a"), event("a", "source_blind", "run-9", reason="", sample=""))
    operator.command("label", "run-sensors-1", "false")
    with open_reports(default_reports_path(operator.repo)) as reports:
        assert reports.release_records([release])["v1"] == (2.0, 0, 0)
        assert reports.release_records([replace(release, monitors=("sensors",))])["v1"] == (2.0, 1, 1)


def test_the_reports_of_release_1_are_migrated_whole_and_take_alarms(operator):
    path = shutil.copy(PROJECT / "tests/samples/v1/repo.reports.sqlite", default_reports_path(operator.repo))
    collect(operator, fault("van-1"), event("van-1", "update_installed", "ac1bb47d2b22-3"))
    with open_reports(path) as reports:
        assert [(entry.event, entry.version) for entry in reports.history("van-1")] == [("update_installed", "1.0")]
        assert reports.vehicle("van-1").update.proven
        assert [alarm.id for alarm in reports.alarms(AlarmFilter())] == ["run-sensors-1"]


def test_the_sample_of_version_2_gives_its_alarms_labels_and_clips(operator, tmp_path):
    shutil.copy(PROJECT / "tests/samples/v2/repo.reports.sqlite", default_reports_path(operator.repo))
    found = [(each["vehicle"], each["record"]["sensor"], each["open"], each["label"]) for each in alarms(operator)]
    assert found == [("van-1", "oil_pressure_kpa", False, False), ("van-2", "air_flow", True, True)]
    assert [row["bundle"] for row in rows(operator).values()] == ["2", "2"]
    assert "update_installed  1" in operator.command("status", "--vehicle", "van-1")
    assert "1 labelled false, 1 true" in operator.command("clips", "-o", tmp_path / "clips")
    assert len(read_table([tmp_path / "clips"])) > 700


def test_csv_keeps_its_line_ends_and_letters_through_a_pipe_on_windows(operator, monkeypatch):
    collect(operator, fault("грузовик"))
    monkeypatch.setattr("sys.stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252", "replace", newline="\r\n"))
    fleet.main(["alarms", str(operator.repo), "--csv"], standalone_mode=False)
    pipe.flush()
    written = pipe.buffer.getvalue().decode()
    assert (written.count("\r"), "грузовик" in written) == (2, True)
