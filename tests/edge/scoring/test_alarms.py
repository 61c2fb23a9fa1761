import math

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from edge.monitors.kinds import NO_BUNDLE
from edge.recordings.recording import LogOptions
from edge.recordings.replay import replay
from edge.scoring.alarms import AlarmTable, Finding, HoldOff, SavedAlarms
from edge.scoring.records import AlarmEvent
from tests.support import public_data


class Overheating(Finding, kw_only=True):
    subject_fields = ("part",)

    title: str = "It is too hot"
    part: str = "engine"


def run(readings, hold_off, alarms=None):
    """Each character is a second: `x` holds, `.` passes, and a space is no check at all."""
    alarms, events = alarms or AlarmTable(lambda: "id")["heat"], {}
    for now_s, reading in enumerate(readings):
        said = alarms.found("", Overheating(), hold_off, now_s) if reading == "x" else []
        for event in alarms.passed("", hold_off, now_s) if reading == "." else said:
            events[now_s] = event
    return events


def phases(readings, **hold_off):
    return {now_s: event.phase for now_s, event in run(readings, HoldOff(**hold_off)).items()}


def test_hold_offs_count_findings_and_seconds_in_a_row():
    assert phases("x.xx.xxx..x...", open_after=3, close_after=3) == {7: "open", 13: "close"}
    assert phases("xx    xxxx", open_after_s=3, longest_pause_s=2) == {9: "open"}
    assert phases("x..x    .", close_after=math.inf, close_after_s=5) == {0: "open", 8: "close"}


def test_silence_closes_nothing():
    assert phases("x" + " " * 1000, close_after_s=5) == {0: "open"}


def test_the_close_repeats_the_words_and_the_subject_and_counts_the_returns():
    closing = msgspec.to_builtins(run("x.x.xx..", HoldOff(close_after=2))[7])
    expected = {"event": "fault_cleared", "id": "id", "part": "engine", "title": "It is too hot", "ended_by": "passed"}
    assert closing.items() >= (expected | {"count": 3}).items()


def test_a_change_of_severity_is_an_update_under_the_same_id():
    alarms = AlarmTable(lambda: "id")["heat"]
    events = [
        event for severity in ("note", "note", "urgent") for event in alarms.found("", Overheating(severity=severity))
    ]
    assert [(event.id, event.phase) for event in events] == [("id", "open"), ("id", "update")]


@given(st.text("x. ", max_size=30), st.integers(0, 30), st.integers(1, 3), st.integers(1, 3))
def test_a_restart_anywhere_changes_nothing_for_a_hold_off_that_spans_it(readings, cut, open_after, close_after):
    hold_off, table = (
        HoldOff(open_after=open_after, close_after=close_after, spans_breaks=True),
        AlarmTable(lambda: "id"),
    )
    before = run(readings[:cut], hold_off, table["heat"])
    saved = msgspec.msgpack.decode(msgspec.msgpack.encode(table.saved()), type=dict[str, SavedAlarms])
    after = run(" " * cut + readings[cut:], hold_off, AlarmTable(lambda: "id", saved)["heat"])
    assert before | after == run(readings, hold_off)


def test_every_alarm_of_a_real_survey_has_its_words_and_none_is_urgent():
    batches = replay(NO_BUNDLE, [public_data("methane_survey")], LogOptions())
    events = [record for records in batches for record in records if isinstance(record, AlarmEvent)]
    assert {event.severity for event in events} == {"note", "service"}
    assert all(event.title and event.advice and (event.phase == "close") == bool(event.ended_by) for event in events)
