import json
import os

import pytest
from click.testing import CliRunner

from edge.monitors.kinds import NO_BUNDLE
from edge.recordings.clips import ClipTitle
from edge.recordings.reader import LogFiles
from edge.recordings.recording import LogOptions
from export.compare.command import WORSE_EXIT_CODE, compare
from export.compare.outcome import Outcome
from firmware_bridge.errors import RoadwatchError
from tests.edge.update.rig import ALARMS_ON_EVERYTHING, ALWAYS_UNKNOWN, NEVER_ALARMS, level_bundle

START_S = 1_700_000_000
STRICTER, KEENER = {"medium_ratio": 1.4}, {"medium_ratio": 1.03}


def survey(*peaks_ppm):
    """A plume every 100 rows, from row 60."""
    ppm = [2.0 + 0.001 * (row % 7) for row in range(100 * len(peaks_ppm))]
    ppm[60::100] = peaks_ppm
    return "time,CH4 (ppm)\n" + "".join(f"{START_S + row},{value}\n" for row, value in enumerate(ppm))


def clip(name, label, *peaks_ppm, facts="{}"):
    """Of the last plume."""
    about = {"vehicle": "van-1", "id": name, "monitor": "methane", "kind": "methane", "facts": facts}
    return f"{ClipTitle(**about, time=START_S + 100 * len(peaks_ppm) - 40, label=label).line()}\n{survey(*peaks_ppm)}"


@pytest.fixture
def run(tmp_path):
    def run(old, new, *logs, options=("--json",)):
        paths = [tmp_path / name for name in ("old", "new", *(f"{number}.csv" for number in range(len(logs))))]
        for path, data in zip(
            paths, [level_bundle("1", **old), level_bundle("2", **new), *map(str.encode, logs)], strict=True
        ):
            path.write_bytes(data)
        done = CliRunner().invoke(compare, [*map(str, paths), *options], catch_exceptions=False)
        found = json.loads(done.stdout) if options else done.stdout
        assert done.exit_code == WORSE_EXIT_CODE * bool(found["worse"] if options else "WORSE" in found)
        return found

    return run


def test_the_same_alarms_are_no_worse_though_they_begin_a_frame_apart(run):
    log = survey(9.0).replace(f"{START_S + 59},2.003", f"{START_S + 59},2.5")
    found = run({}, STRICTER, log)
    (methane,) = found["monitors"]
    assert (found["worse"], methane["gained"], methane["lost"]) == ([], [], [])
    assert (methane["old"]["frames_in_alarm"], methane["new"]["frames_in_alarm"]) == (2, 1)


@pytest.mark.parametrize(("vehicle", "last_frame"), [("van-1", (1, 699)), ("van-2", (0, 699))])
def test_a_fault_that_stays_open_lasts_through_its_own_vehicles_next_log(tmp_path, vehicle, last_frame):
    for day, name in enumerate(["van-1", vehicle]):
        rows = (f"{START_S + 86_400 * day + row},2.00013,{name}\n" for row in range(700))
        (tmp_path / f"{day}.csv").write_text("time,CH4 (ppm),vehicle\n" + "".join(rows))
    stuck = Outcome(NO_BUNDLE, LogFiles([tmp_path], LogOptions())).episodes["methane"][0]
    assert (stuck.event.event, stuck.last_frame) == ("fault_raised", last_frame)


def test_alarms_that_are_gained_and_lost_are_named_with_their_log(run):
    unreadable, logs = "time,speed\n1,2\n", (survey(9.0, 2.1), survey(2.5, 9.0))
    (methane,) = run(STRICTER, KEENER, logs[0], unreadable, logs[1])["monitors"]
    assert [(each["log"], each["seq"]) for each in methane["gained"]] == [("0.csv", 160), ("2.csv", 60)]
    printed = run(KEENER, STRICTER, *logs, options=())
    assert "lost: 1.csv, 2023-11-14 22:14:20, plume started: medium, 2.50 ppm" in printed
    assert "methane no longer finds 2 of its 4 alarms." in printed


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (KEENER, "goes from 2 to 3 alarms"),
        (ALARMS_ON_EVERYTHING, "is in alarm on"),
        (ALWAYS_UNKNOWN, "gives a verdict on 0 frames"),
        ({"names": ["other"]}, "methane gives a verdict on 0 frames"),
        (NEVER_ALARMS, "no longer finds 2"),
    ],
)
def test_each_way_of_being_worse_on_logs(run, new, reason):
    assert reason in " ".join(run({}, new, survey(9.0, 2.1, 9.0))["worse"])


def test_labelled_clips_decide_and_an_earlier_alarm_in_one_does_not_count(run):
    clips = clip("wrong", False, 9.0, 2.5), clip("right", True, 9.0)
    better = run({}, STRICTER, *clips)
    assert [(each["id"], each["old"], each["new"]) for each in better["clips"]] == [
        ("wrong", True, False),
        ("right", True, True),
    ]
    assert better["worse"] == []
    assert run(STRICTER, {}, *clips)["worse"] == ["methane raises the false alarm wrong of van-1"]
    assert run({}, NEVER_ALARMS, *clips)["worse"] == ["methane misses the true alarm right of van-1"]
    assert "no verdict on the false alarm" in run({}, ALWAYS_UNKNOWN, clips[0])["worse"][0]
    assert "nothing here shows that it finds a fault" in run({}, NEVER_ALARMS, clips[0], options=())


def test_an_unlabelled_clip_is_shown_and_decides_nothing(run):
    for old, new in (({}, STRICTER), (STRICTER, {})):
        found = run(old, new, clip("unsure", None, 2.5))
        assert (found["worse"], found["clips"][0]["new"]) == ([], not new)


def test_a_clip_is_replayed_with_its_vehicles_facts(run):
    (found,) = run({}, {}, clip("faint", True, 2.1, facts='{"threshold_percent":3}'))["clips"]
    assert found["old"]


def test_logs_that_prove_nothing_open_no_gate(run):
    with pytest.raises(RoadwatchError, match=r"nothing to compare\. No monitor can read"):
        run({}, {}, "time,speed\n1,2\n")


def test_a_pipe_is_refused_since_each_bundle_reads_the_logs(tmp_path):
    (bundle := tmp_path / "bundle").write_bytes(level_bundle("1"))
    reading, writing = os.pipe()
    with os.fdopen(writing, "w") as pipe:
        pipe.write(survey(9.0))
    with os.fdopen(reading), pytest.raises(RoadwatchError, match="Save it as a file"):
        CliRunner().invoke(compare, [str(bundle), str(bundle), f"/dev/fd/{reading}"], catch_exceptions=False)
