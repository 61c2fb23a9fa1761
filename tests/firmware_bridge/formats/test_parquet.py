"""Parquet that pandas and pyarrow wrote, and ours as pandas reads it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from firmware_bridge.errors import FormatError
from firmware_bridge.logs import Log
from tests.support import json_lines, roadwatch

START_S = 1_700_000_000


def frame(zone="UTC"):
    time = pd.to_datetime(START_S + np.arange(40) / 2, unit="s", utc=True)
    values = {"CH4 (ppm)": np.linspace(2, 3, 40), "note": "a, b", "on": True, "van": pd.Categorical(["v1"] * 40)}
    return pd.DataFrame(values, time.tz_convert(zone))


@pytest.mark.parametrize("zone", ["UTC", "America/Chicago", None])
@pytest.mark.parametrize("name", [None, "t", "TimeStamp"])
def test_a_pandas_index_is_the_time_in_any_zone(tmp_path, zone, name):
    frame(zone).rename_axis(name).to_parquet(tmp_path / "log.parquet")
    (block,) = Log(tmp_path / "log.parquet")
    assert block.time_s == [START_S + row / 2 for row in range(40)]
    assert [channel.name for channel in block.layout.channels] == ["CH4", "note", "on", "van"]
    assert block.cells.numbers((0, 2)) == pytest.approx(np.column_stack([np.linspace(2, 3, 40), np.ones(40)]))
    assert (block.cells.text(1)[0], block.cells.text(3)[0]) == ("a, b", "v1")


def test_durations_are_seconds_nulls_are_missing_and_lists_are_passed_over(tmp_path, caplog):
    columns = {"time": pa.array([0, 500, 1000], pa.duration("ms")), "a": [1, None, 3], "b": [[1]] * 3, "c": [1.5] * 3}
    parquet.write_table(pa.table(columns), tmp_path / "log.parquet")
    (block,) = Log(tmp_path / "log.parquet")
    assert block.time_s == [0, 0.5, 1]
    np.testing.assert_equal(block.cells.numbers((0,)).ravel(), [1, np.nan, 3])
    assert "neither numbers nor text: 'b'" in caplog.text


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.nulls(40_000_000, pa.int8()), "over 200 times its size"),
        (pa.DictionaryArray.from_arrays(np.zeros(1000, np.int8), ["x" * 10**6]), "passes the limit of 65,536 bytes"),
    ],
    ids=["rows", "text"],
)
def test_a_small_file_that_holds_too_much_is_refused(tmp_path, column, message):
    parquet.write_table(pa.table({"a": column}), tmp_path / "log.parquet")
    with pytest.raises(FormatError, match=message):
        list(Log(tmp_path / "log.parquet"))


def test_a_file_that_was_cut_short_is_named_as_such(tmp_path):
    (tmp_path / "log.parquet").write_bytes(frame().to_parquet()[:-20])
    with pytest.raises(FormatError, match="cut short"):
        list(Log(tmp_path / "log.parquet"))


@pytest.mark.parametrize("command", ["score", "convert"])
def test_a_table_that_we_write_holds_what_its_csv_does(tmp_path, demo_folder, command):
    for name in ("out.csv", "out.parquet"):
        roadwatch(command, demo_folder / "logs/drive.csv", "-o", tmp_path / name)
    expected, got = pd.read_csv(tmp_path / "out.csv"), pd.read_parquet(tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(*(each.astype(object).where(each.notna(), None) for each in (got, expected)))


def test_a_converted_log_scores_as_the_log_does(tmp_path, demo_folder):
    roadwatch("convert", log := demo_folder / "logs/drive.csv", "-o", table := tmp_path / "drive.parquet")
    own, converted = (roadwatch("score", each, "--bundle", demo_folder / "demo.bundle").stdout for each in (log, table))
    assert json_lines(converted.replace("drive.parquet", "drive.csv")) == json_lines(own)
