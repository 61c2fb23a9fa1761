import csv

import pytest
from click.testing import CliRunner

from edge.commands.convert import convert
from tests.edge.recordings.spellings import START_S, as_gpx, as_text, survey, table
from tests.support import PROJECT, refusal


@pytest.fixture
def converted(tmp_path):
    """The table and the account of these files, which are given by name."""

    def run(files, *options):
        for name, data in files.items():
            (tmp_path / name).write_bytes(data)
        arguments = [*(tmp_path / name for name in files), *options, "-o", tmp_path / "out.csv"]
        done = CliRunner().invoke(convert, list(map(str, arguments)), catch_exceptions=False)
        return list(csv.reader((tmp_path / "out.csv").read_text().splitlines())), done.output

    return run


def test_it_writes_what_was_understood_and_says_so(converted):
    data = as_text(table(survey(), "offset in heading", "letter columns", "ppb", -9999)) + b"2021-06-15 09:04,4"
    rows, said = converted({"a.csv": data})
    assert rows[:2] == [
        ["time", "Latitude", "Longitude", "ch4_ppb (ppb)"],
        ["1623765780.0", "41.25", "-97.75", "2000.0"],
    ]
    assert (len(rows), rows[11][3]) == (61, "")
    for part in ("csv, 60 frames", "in UTC-05:00", "14:03:00 to 2021-06-15 14:03:59", "2000 to 3600, empty in 1 row"):
        assert part in said
    assert "dropped  1 cut" in said
    assert converted({"again.csv": as_text(rows)})[0] == rows


def test_a_log_whose_last_header_names_no_time_is_converted(converted):
    rows, said = converted({"a.csv": as_text(table(survey())) + b"lat,lon,CH4 (ppm)\r\n" + b"41.25,-97.75,2\r\n" * 5})
    assert (len(rows), rows[-1][0]) == (66, "")
    assert "with its own zone" in said
    assert "5 frames have no time" in said


def test_logs_share_columns_by_name_in_the_first_ones_unit(converted):
    files = {"a.csv": b"time,CH4 (ppm),never\n1,2,\n", "b.csv": b"time,rpm,ch4 (ppb)\n2,800,2500\n"}
    rows, said = converted(files)
    assert rows == [["time", "CH4 (ppm)", "rpm"], ["1.0", "2.0", ""], ["2.0", "2.5", "800.0"]]
    assert "no value: never" in said


def test_options_rename_a_column_and_replace_its_unit(converted):
    rows, _ = converted({"a.csv": b"time,Gas A (odd)\n1,2\n"}, "--channel", "CH4=Gas A", "--unit", "Gas A=ppb")
    assert rows == [["time", "CH4 (ppb)"], ["1.0", "2.0"]]


def test_text_is_kept_and_stays_text_in_a_spreadsheet(converted):
    rows, _ = converted({"a.csv": b"class,=a,b,b\nneg,1,2,3\n=cmd(),na,2,3\n"})
    assert rows == [
        ["time", "'=a", "b", "b 2", "class"],
        ["", "1.0", "2.0", "3.0", "neg"],
        ["", "", "2.0", "3.0", "'=cmd()"],
    ]


def test_a_period_gives_whole_rows_up_to_the_last_reading(converted):
    data = b"time,signal,value\n" + b"".join(b"%d,a,%d\n%d.5,b,%d.5\n" % ((second,) * 4) for second in range(7))
    assert converted({"a.csv": data})[0][1:3] == [["0.0", "0.0", ""], ["0.5", "", "0.5"]]
    assert converted({"a.csv": data}, "--period", 2)[0][2:] == [[f"{second}.0"] * 3 for second in (2, 4, 6)]


def test_a_track_adds_its_positions(converted, tmp_path):
    (tmp_path / "a.gpx").write_bytes(as_gpx(survey()))
    rows, _ = converted({"a.csv": as_text(table(survey(), position=None))}, "--track", tmp_path / "a.gpx")
    assert rows[41] == [f"{START_S + 40}.0", "3.6", "41.254", "-97.75", "1.0"]


def test_a_journal_gives_each_sources_frames(converted):
    (journal,) = (PROJECT / "tests/samples/v1").rglob("journal*")
    rows, said = converted({"journal.db": journal.read_bytes()})
    assert any("CH4" in heading for heading in rows[0])
    assert f"{len(rows) - 1:,} rows" in said
    assert all(row[0] for row in rows[1:])


def test_a_log_is_never_written_over(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"a,b\n1,2\n")
    assert "also an input" in refusal("convert", tmp_path / "a.csv", "-o", tmp_path / "a.csv")


def test_a_column_whose_first_text_comes_late_in_a_long_log_is_kept(converted):
    data = b"time,note,CH4\n" + b"".join(b"%d,%s,2\n" % (n, b"leak" * (n == 29_000)) for n in range(30_000))
    rows, said = converted({"a.csv": data})
    assert (rows[0], rows[29_001], len(rows)) == (["time", "CH4", "note"], ["29000.0", "2.0", "leak"], 30_001)
    assert "Left out" not in said


def test_words_that_start_like_nan_or_inf_are_text(converted):
    assert converted({"a.csv": b"a,driver,b\n1,Nancy,-nan(ind)\n2,Nancy,inf\n"})[0][:2] == [
        ["time", "a", "driver"],
        ["", "1.0", "Nancy"],
    ]
