import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from export.survey.previous import read_previous
from export.survey.tables import leaks_csv
from firmware_bridge.errors import RoadwatchError
from tests.edge.monitors.methane.drives import START_S, write_log
from tests.export.survey.streets import metres_of, street, surveyed, with_stop
from tests.support import roadwatch

NEXT_MONTH_S = START_S + 30 * 86_400


@pytest.fixture
def earlier(tmp_path):
    path = tmp_path / "earlier.csv"
    path.write_bytes(leaks_csv(surveyed(tmp_path, street(*[{100: 4.0, 300: 3.0, 500: 2.0, 900: 1.0}] * 2))))
    return path


def test_each_leak_keeps_its_id_and_says_what_became_of_it(tmp_path, earlier):
    before = {metres_of(row): row for row in read_previous(earlier)}
    again = street(*[{120: 2.0, 500: 0.14, 620: 5.0}] * 3, turns_m=(0, 700), start_s=NEXT_MONTH_S)
    done = roadwatch("map", write_log(tmp_path / "again.csv", again), "--previous", earlier, "-o", tmp_path / "now.csv")
    assert "New: 1. Still there: 2. Not driven past: 1. Not found: 1." in done.stdout
    rows = read_previous(tmp_path / "now.csv")
    assert [(row.rank, metres_of(row), row.status, row.passes_text) for row in rows] == [
        (1, 620, "new", "Seen on 3 of 3 passes"),
        (2, 120, "still there", "Seen on 3 of 3 passes"),
        (3, 500, "still there", "Seen on 3 of 3 passes, counting faint rises"),
        (4, 900, "not driven past", "Not driven past"),
        (5, 300, "not found", "Not found on 3 passes, which would see it 99% of the time"),
    ]
    assert [row.id for row in rows[1:]] == [before[metres].id for metres in (100, 500, 900, 300)]
    assert rows[0].id not in {row.id for row in before.values()}
    assert rows[1].first_seen_utc == before[100].first_seen_utc
    assert (rows[2].last_seen_utc[:10], rows[3].last_seen_utc[:10]) == ("2023-12-14", "2023-11-14")
    assert rows[3].emission_l_per_min == before[900].emission_l_per_min


def test_a_leak_inside_a_neighbours_wide_plume_is_not_struck_off(tmp_path, earlier):
    again = street({400: 9.0}, start_s=NEXT_MONTH_S)
    again["CH4"][25:45] += 1.0
    rows = surveyed(tmp_path, again, previous=read_previous(earlier)).rows
    assert {metres_of(row): row.status for row in rows}[300] == "unclear"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_own_columns_and_each_leaks_history_last_through_further_surveys(tmp_path, earlier, encoding):
    header, *rows = csv.reader(earlier.read_text().splitlines())
    own = {"Work order": "007", "Note": "Jürgen's, =1\nsecond line", "Depth": "-1.2", "Sum": "'=SUM(A1)"}
    with earlier.open("w", encoding=encoding, newline="") as file:
        csv.writer(file).writerows([[*header, *own], *([*row, *own.values()] for row in rows)])
    for month, drive in enumerate(({"turns_m": (0, 700)}, {"turns_m": (700, 1000)}), 1):
        again = street(*[{100: 4.0, 770: 1.0}] * 2, start_s=START_S + month * 30 * 86_400, **drive)
        earlier.write_bytes(leaks_csv(surveyed(tmp_path, again, previous=read_previous(earlier))))
    with earlier.open(encoding="utf-8-sig", newline="") as file:
        rows = {round((float(row["lat"]) - 40) * 111_195): row for row in csv.DictReader(file)}
    assert [{name: rows[metres][name] for name in own} for metres in (100, 300, 770)] == [
        own,
        own,
        dict.fromkeys(own, ""),
    ]
    assert (rows[300]["status"], rows[300]["detection_chance"]) == ("not found", "0.99")
    assert rows[300]["history"] == "2023-11-14 seen at 17 L/min; 2023-12-14 not found on 2 passes"
    assert (rows[100]["status"], rows[100]["history"].count("seen at")) == ("not driven past", 2)


def test_neither_a_doubtful_drive_nor_gas_at_a_stop_settles_a_leak(tmp_path, earlier):
    def statuses(drive):
        return {metres_of(row): row.status for row in surveyed(tmp_path, drive, previous=read_previous(earlier)).rows}

    again = street({}, {}, start_s=NEXT_MONTH_S)
    assert set(statuses(again | {"INST_STATUS": np.full(200, 707)}).values()) == {"unclear"}
    assert statuses(with_stop(again, 50, 60, 1.0)) == {
        100: "not found",
        300: "not found",
        500: "unclear",
        900: "not found",
    }


def test_a_list_from_before_there_were_ids_is_given_them(tmp_path):
    path = tmp_path / "old.csv"
    path.write_text("rank,verified,passes,lat,lon\n1,true,2,40.004497,-105.0\n2,false,1,,\n")
    (row,) = surveyed(tmp_path, street({500: 1.0}), previous=read_previous(path)).rows
    assert (row.status, row.id[:2]) == ("still there", "L-")


def test_a_list_that_went_through_a_spreadsheet_reads_the_same(tmp_path, earlier):
    header, *rows = csv.reader(earlier.read_text().splitlines())
    saved = tmp_path / "saved.csv"
    with saved.open("w", encoding="utf-8-sig", newline="") as file:
        rows = [
            [
                cell if "csv" in cell or "seen" in cell else cell.replace(".", ",").replace("true", "TRUE")
                for cell in row
            ]
            for row in rows
        ]
        csv.writer(file, delimiter=";").writerows([["March"], [], [*map(str.title, header)], *rows, [""] * 9])
    assert read_previous(saved) == read_previous(earlier)


@pytest.mark.parametrize(
    ("text", "message"),
    [("time,CH4,lat,lon\n0,2,40,-105\n", "is no leak list"), ("id,lat,lon\na,40,-105\nb,north,1\n", "line 3: 'north'")],
)
def test_another_table_or_a_bad_position_is_refused(tmp_path, text, message):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(RoadwatchError, match=message):
        read_previous(tmp_path / "bad.csv")


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.lists(st.text(max_size=5) | st.floats().map(str), max_size=7).map(",".join), max_size=4))
def test_any_rows_give_leaks_on_the_globe_or_a_clear_error(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("\n".join(["lat,lon,id,passes,origin,emission_l_per_min", *lines]))
    try:
        rows = read_previous(path)
    except RoadwatchError as error:
        rows, message = [], str(error)
        assert str(path) in message
    assert all(abs(row.lat) <= 90 and abs(row.lon) <= 180 for row in rows)
