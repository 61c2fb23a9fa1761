"""However a survey and its track were written down, they give the records of the clean file."""

import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.monitors.kinds import NO_BUNDLE
from edge.recordings.recording import LogOptions
from edge.recordings.replay import replay
from edge.scoring.facts import SourceFacts
from edge.scoring.records import encode_lines
from firmware_bridge.errors import FormatError
from tests.edge.recordings import spellings
from tests.edge.recordings.spellings import START_S, as_gpx, as_nmea, as_text, survey, table
from tests.support import assert_same_records, endurance, json_lines

PLACES = [(41.25, -97.75), (-33.875, 151.25), (-0.5, -78.5), (51.5, -0.125), (47.5, -122.25)]
TRACKS = {
    "rmc_ends_in_v.nmea": lambda rows: as_nmea(rows, ["RMC 4.1"]),
    "gga_zda.nmea": lambda rows: as_nmea(rows, ["ZDA", "GGA"]),
    "gns_zda.nmea": lambda rows: as_nmea(rows, ["ZDA", "GNS"]),
    "time_prefix.log": lambda rows: as_nmea(rows, ["RMC", "GGA"], "2021-06-15 14:03:00.120 {}"),
    "word_prefix.txt": lambda rows: as_nmea(rows, ["RMC", "GGA"], "NMEA,{},1623765780120"),
    "proprietary_first.nmea": lambda rows: b"$PSRFTXT,Version 3*00\r\n" * 400 + as_nmea(rows, ["RMC"]),
    "whole.gpx": as_gpx,
    "packed.gpx.gz": lambda rows: gzip.compress(as_gpx(rows)),
    "hemispheres.csv": lambda rows: as_text(table(rows, position="letter columns")),
}


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spellings")

    def records(name, data, track=None, **facts):
        for file_name, content in filter(None, [(name, data), track]):
            (folder / file_name).write_bytes(content)
        options = LogOptions(SourceFacts(**facts), track and folder / track[0])
        return json_lines(b"".join(map(encode_lines, replay(NO_BUNDLE, [folder / name], options))))

    return records


def assert_like_clean(scored, records, rows, fill=None, position="signed"):
    clean = scored("clean.csv", as_text(table(rows, position=position, fill=fill)))
    assert [record["event"] for record in clean if "event" in record] == ["plume_started", "plume"] * (len(rows) // 60)
    for record in (*records, *clean):
        record.get("methane", record).pop("ch4_column", None)
    assert_same_records(records, clean, ignoring=("source", "detail"))


@pytest.mark.parametrize(
    "spelling",
    [
        *({"time": name} for name in spellings.TIMES),
        *({"position": name} for name in spellings.POSITIONS),
        *({"gas": name} for name in spellings.GASES),
        *({"fill": fill} for fill in spellings.FILLS),
    ],
    ids=str,
)
def test_each_spelling_alone(scored, spelling):
    records = scored("a.csv", as_text(table(survey(120), **spelling)))
    assert (records[0]["time"], records[0]["methane"]["lat"], records[0]["methane"]["lon"]) == (START_S, 41.25, -97.75)
    assert_like_clean(scored, records, survey(120), "" if "fill" in spelling else None)


@pytest.mark.endurance
@settings(max_examples=endurance(150, 5000))
@given(
    st.sampled_from(list(spellings.FILES)),
    st.sampled_from(PLACES),
    st.fixed_dictionaries(
        {
            "time": st.sampled_from(list(spellings.TIMES)),
            "position": st.sampled_from(list(spellings.POSITIONS)),
            "gas": st.sampled_from(list(spellings.GASES)),
            "fill": st.sampled_from(spellings.FILLS),
        }
    ),
)
def test_any_mix_of_spellings(scored, name, place, spelling):
    rows = survey(120, *place)
    assert_like_clean(scored, scored(name, spellings.FILES[name](table(rows, **spelling))), rows, "")


def test_an_icartt_file_gives_its_day_units_scales_and_fill_values(scored):
    assert_like_clean(scored, scored("a.ict", spellings.as_icartt(survey())), survey(), "")


def test_a_workbooks_own_dates_and_its_other_sheets_of_the_same_columns_are_read(scored, caplog):
    header, *lines = table(survey(120))
    lines = [[spellings.at(START_S + row).replace(tzinfo=None), *line[1:]] for row, line in enumerate(lines)]
    book = spellings.as_workbook([["Gas", "Range"], ["CH4", 100]], [header, *lines[:50]], [header, *lines[50:]])
    assert_like_clean(scored, scored("a.xlsx", book), survey(120))
    assert "passed over 'Sheet'" in caplog.text


def test_names_and_values_on_a_line_need_no_time(scored):
    records = scored("arduino.txt", b"Sensor ready\r\nVersion: beta\r\n" + spellings.as_pairs(survey()))
    assert [record["time"] for record in records if record["type"] == "frame"] == [None] * 60
    assert [record["max_ch4_ppm"] for record in records if record.get("event") == "plume"] == [3.6]


def test_methane_among_other_readings_keeps_its_peak(scored):
    records = scored("long.csv", spellings.as_long_table(survey()))
    (plume,) = (record for record in records if record.get("event") == "plume")
    assert (plume["max_ch4_ppm"], plume["start"], plume["end"]) == (3.6, START_S + 38, START_S + 42)


def test_an_isotope_analysers_methane_is_found(scored):
    lines = [b"%d 165.5 %.3f 0.021 %.3f" % (time_s, ppm, ppm) for time_s, *_, ppm in survey()]
    records = scored("a.dat", b"\n".join([b"EPOCH_TIME FRAC_DAYS_SINCE_JAN1 HP_12CH4 HP_13CH4 HR_12CH4", *lines]))
    assert (records[-1]["time"], records[0]["methane"]["ch4_ppm"]) == (START_S + 59, 2)
    assert {record["ch4_column"] for record in records if "event" in record} == {"HR_12CH4"}


def test_a_count_from_the_start_is_in_the_unit_of_its_heading(scored):
    for heading, per_second in [
        ("Time (msec)", 1000),
        ("millis", 1000),
        ("t (us)", 1e6),
        ("timestamps", 1),
        ("time_min", 1 / 60),
    ]:
        lines = [[heading, "CH4"], *([row * per_second, 2] for row in range(3))]
        assert [record["time"] for record in scored("a.csv", as_text(lines))] == pytest.approx([0, 1, 2])


@pytest.mark.parametrize(("abbreviation", "hours", "zone"), [("CDT", -5, "America/Chicago"), ("MESZ", 2, "UTC+2")])
@pytest.mark.parametrize("in_heading", [False, True])
def test_an_abbreviation_that_is_unclear_is_refused_until_the_zone_is_given(
    scored, abbreviation, hours, zone, in_heading
):
    stamp = f"{spellings.at(START_S, hours):%Y-%m-%d %H:%M:%S}"
    lines = (
        [[f"time ({abbreviation})", "CH4"], [stamp, 2]]
        if in_heading
        else [["time", "CH4"], [f"{stamp} {abbreviation}", 2]]
    )
    with pytest.raises(FormatError, match=f"{abbreviation}.*--timezone"):
        scored("a.csv", as_text(lines))
    assert scored("a.csv", as_text(lines), timezone=zone)[0]["time"] == START_S


@pytest.mark.parametrize("place", PLACES[:3])
@pytest.mark.parametrize("name", TRACKS)
def test_each_kind_of_track_gives_the_positions(scored, name, place):
    rows = survey(60, *place)
    records = scored("a.csv", as_text(table(rows, position=None)), (name, TRACKS[name](rows)))
    positions = [(frame["methane"]["lat"], frame["methane"]["lon"]) for frame in records if frame["type"] == "frame"]
    assert positions == [pytest.approx(row[1:3], abs=1e-6) for row in rows]


def test_a_track_that_was_cut_off_gives_its_whole_points(scored, caplog):
    track = as_gpx(survey(51)).rpartition(b"<time>")[0] + b"<ti"
    records = scored("a.csv", as_text(table(survey(), position=None)), ("cut.gpx", track))
    assert [(record["lat"], record["lon"]) for record in records if record.get("event") == "plume"] == [
        (41.254, -97.75)
    ]
    assert "50 whole points" in caplog.text


def test_a_tracks_unit_can_be_given(scored):
    rows = survey()
    track = as_text([["time", "lat", "lon", "speed (kilometres/hr)"], *([*row[:3], 36] for row in rows)])
    records = scored("a.csv", as_text(table(rows, position=None)), ("track.csv", track), units={"speed": "km/h"})
    with_speed = as_text([["time", "lat", "lon", "CH4 (ppm)", "speed (m/s)"], *([*row, 10] for row in rows)])
    assert_same_records(records, scored("a.csv", with_speed))
