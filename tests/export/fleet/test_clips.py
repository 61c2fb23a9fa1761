"""Clips at the office: as logs, and in training."""

import gzip
import zlib

import numpy as np
import pytest

from edge.recordings.clips import clip_title
from firmware_bridge.errors import FormatError
from tests.export.fleet.messages import NOON, cleared, clip, collect, fault
from tests.export.fleet.test_alarms import HOSTILE
from training.table import read_table


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "clips"


def test_training_takes_only_clips_that_are_labelled_false_and_follows_a_change_of_mind(operator, folder):
    for number, name in enumerate("abc"):
        collect(
            operator, clip(name, number, time_s=NOON + 9000 * number), fault(name, number, time=NOON + 9000 * number)
        )
    operator.command("label", "run-sensors-0", "false")
    operator.command("label", "run-sensors-1", "true")
    assert "1 labelled false, 1 true and 1 unlabelled" in operator.command("clips", "-o", folder)
    table = read_table([folder])
    assert [channel.name for channel in table.channels] == ["engine_speed", "oil_pressure"]
    assert np.array_equal(table.time_s, NOON + np.arange(-600, 61))
    assert not table.flagged.any()

    operator.command("label", "run-sensors-0", "true")
    operator.command("label", "run-sensors-2", "false")
    operator.command("clips", "-o", folder)
    assert read_table([folder]).time_s[-1] == NOON + 18_060
    assert set(read_table([folder], label="class").labels) == {"false alarm"}


def test_a_false_alarms_clip_leaves_out_an_earlier_fault_that_was_true(operator, folder):
    collect(operator, fault("a", 1, time=NOON - 400), cleared("a", 1, time=NOON - 100), fault("a", 2), clip("a", 2))
    operator.command("label", "run-sensors-1", "true")
    operator.command("label", "run-sensors-2", "false")
    operator.command("clips", "-o", folder)
    assert read_table([folder]).time_s[0] == NOON - 99


def test_a_true_fault_is_left_out_until_the_event_that_closed_it(operator, folder):
    closing = cleared("a", 1, time=NOON - 99.5)
    collect(operator, fault("a", 1, time=NOON - 400, gateway_time=NOON - 400), closing, fault("a", 2), clip("a", 2))
    operator.command("label", "run-sensors-1", "true")
    operator.command("label", "run-sensors-2", "false")
    operator.command("clips", "-o", folder)
    assert read_table([folder]).time_s[0] == NOON - 99


def test_a_clip_that_turns_out_to_lie_inside_a_true_fault_is_taken_out_of_the_folder(operator, folder):
    collect(operator, fault("a", 1, time=NOON - 900), fault("a", 2), clip("a", 2))
    operator.command("label", "run-sensors-2", "false")
    assert "1 labelled false" in operator.command("clips", "-o", folder)
    operator.command("label", "run-sensors-1", "true")
    operator.command("clips", "-o", folder)
    assert list(folder.rglob("*.csv")) == []


def test_a_changed_label_reaches_a_written_clip_that_the_filter_now_leaves_out(operator, folder):
    collect(operator, fault("a"), clip("a"), fault("b", 2), clip("b", 2))
    for label in ("false", "true"):
        operator.command("label", "run-sensors-1", label)
        operator.command("clips", "-o", folder, "--label", "false")
    assert [clip_title(path).label for path in folder.rglob("*.csv")] == [True]


def test_the_longer_of_an_alarms_two_clips_stands_whichever_comes_first(operator, folder):
    short, long = clip("a", names=["short"], after_s=60), clip("a", names=["long"], after_s=600)
    collect(operator, fault("a"), short, long, short)
    operator.command("clips", "-o", folder)
    assert '"long"' in (folder / "a" / "run-sensors-1.csv").read_text()


def test_a_vehicles_text_cannot_leave_the_folder_or_become_a_formula(operator, folder):
    alarm_id = "../../x label=false\n"
    collect(operator, fault("..", id=alarm_id), clip("..", id=alarm_id, names=[HOSTILE], facts={"units": 1}))
    operator.command("clips", "-o", folder)
    (path,) = folder.parent.rglob("*.csv")
    assert path.parent.parent == folder
    assert (clip_title(path).vehicle, clip_title(path).id, clip_title(path).label) == ("..", alarm_id, None)
    assert path.read_text().splitlines()[1].startswith('"time","\'=cmd')


@pytest.mark.parametrize(
    "frames",
    [b"?", zlib.compress(b"[[1],[2]]"), zlib.compress(b"[[1],[2],[3,4]]"), zlib.compress(b"[[" + b"0," * 10**7)],
    ids=["not zlib", "a channel short", "ragged", "a bomb"],
)
def test_a_damaged_clip_costs_no_other(operator, folder, frames, caplog):
    collect(operator, fault("a"), clip("a", frames=frames), fault("b"), clip("b"))
    assert "1 unlabelled" in operator.command("clips", "-o", folder)
    assert "Passed over the clip of a's alarm" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_label_outlasts_a_spreadsheet_and_a_newer_clip_is_refused(operator, folder, encoding):
    collect(operator, fault("a"), clip("a"))
    operator.command("label", "run-sensors-1", "true")
    operator.command("clips", "-o", folder)
    path = folder / "a" / "run-sensors-1.csv"
    title, rows = path.read_text().split("\n", 1)
    path.write_text(f'sep=;\n"{title}";;\n{rows.replace(",", ";")}', encoding, newline="\r\n")
    assert clip_title(path).label is True
    (packed := path.with_suffix(".gz")).write_bytes(gzip.compress(path.read_bytes()))
    assert clip_title(packed).label is True
    path.write_text(title.replace("clip 1", "clip 2"))
    with pytest.raises(FormatError, match="newer"):
        clip_title(path)


def test_no_clip_is_named_after_a_device_of_windows(operator, folder):
    collect(operator, fault("aux", id="COM1"), clip("aux", id="COM1"))
    operator.command("clips", "-o", folder)
    (path,) = folder.rglob("*.csv")
    assert (path.parent.name[:5], path.name[:6]) == ("_aux~", "_COM1~")
