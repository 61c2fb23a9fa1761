import tracemalloc

import numpy as np
import pytest

from edge.monitors.kinds import NO_BUNDLE
from edge.recordings.recording import LogOptions
from firmware_bridge.channels import CH4, POSITION
from firmware_bridge.errors import RoadwatchError
from training.report import ModelReport
from training.table import read_table


def test_logs_are_joined_by_column_name_and_unit(tmp_path):
    (tmp_path / "1.csv").write_text("class,a,speed (km/h),c\npos,1,36,3\n")
    (tmp_path / "2.csv").write_text("Speed (m/s),A,Class\n20,4,neg\n")
    table = read_table([tmp_path], label="class")
    assert [channel.name for channel in table.channels] == ["a", "speed", "c"]
    np.testing.assert_allclose(table.values, [[1, 36, 3], [4, 72, np.nan]])
    assert (table.labels.tolist(), table.log_index.tolist()) == (["pos", "neg"], [0, 1])


def test_a_table_of_other_columns_is_passed_over_in_a_folder_and_refused_by_name(tmp_path):
    (tmp_path / "log.csv").write_text("a,b,c\n1,2,3\n4,5,6\n")
    (tmp_path / "peaks.csv").write_text("x,y\n1,2\n")
    assert len(read_table([tmp_path])) == 2
    with pytest.raises(RoadwatchError, match=r"Cannot use peaks\.csv: it lacks 3 of the 3 columns"):
        read_table(sorted(tmp_path.iterdir()))


def test_a_report_keeps_markup_and_formulas_as_text():
    report = ModelReport("<script>", ["<b>"])
    report.table(["<i>"], [["<u>"]])
    with report.plot('"><img>') as axes:
        axes.set_title(r"$\notaformula$")
    page = report.html()
    assert not any(tag in page for tag in ("<script>", "<b>", "<i>", "<u>", "<img>"))


def test_a_folder_with_no_usable_log_is_refused_once_by_its_longest(tmp_path, caplog):
    (tmp_path / "drive.csv").write_text("a,b\n1,2\n3,4\n")
    (tmp_path / "peaks.csv").write_text("c,d\n1,2\n")
    with pytest.raises(RoadwatchError, match=r"drive\.csv.*--label"):
        read_table([tmp_path], label="class")
    assert not caplog.text


def test_a_track_is_joined_and_a_plume_across_two_files_counts_once(tmp_path):
    ch4 = [1.9] * 40 + [5.0] * 4 + [1.9] * 16
    for name, seconds in ("a.csv", range(42)), ("b.csv", range(42, 60)):
        (tmp_path / name).write_text("time,CH4\n" + "".join(f"{1_700_000_000 + s},{ch4[s]}\n" for s in seconds))
    track = tmp_path / "track.csv"
    track.write_text("time,lat,lon\n" + "".join(f"{1_700_000_000 + s},{41 + s / 1e4},-97\n" for s in range(60)))
    table = read_table([tmp_path / "a.csv", tmp_path / "b.csv"], LogOptions(track=track), channels=(CH4, *POSITION))
    verdicts, events = table.scored_by(NO_BUNDLE.models[0])
    assert len(verdicts) == 60
    assert [(event.lat, event.end - event.start) for event in events if event.event == "plume"] == [(41.004, 3)]


@pytest.mark.parametrize("logs", [1, 8])
def test_reading_holds_the_rows_only_once(tmp_path, logs):
    for log in range(logs):
        (tmp_path / f"{log}.csv").write_text(
            ",".join("abcdefghij") + "\n" + "1,2,3,4,5,6,7,8,9,10\n" * (200_000 // logs)
        )
    tracemalloc.start()
    try:
        table = read_table([tmp_path])
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (table.values.shape, table.log_index[-1]) == ((200_000, 10), logs - 1)
    assert peak < 1.5 * held


def test_a_longer_label_in_a_later_log_is_kept_whole(tmp_path):
    for name, label in ("1", "ok"), ("2", "air leak"), ("3", "no"):
        (tmp_path / f"{name}.csv").write_text(f"class,a,b\n{label},1,2\n")
    assert read_table([tmp_path], label="class").labels.tolist() == ["ok", "air leak", "no"]
