"""Cells that mean something other than their digits, and stamps that tell less than the whole time."""

from datetime import UTC, date, datetime

import pytest

from firmware_bridge.errors import FormatError
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.registry import make_decoder
from firmware_bridge.logs import Log
from tests.firmware_bridge.formats.test_text import fed, read_file, read_port


def column(heading, cells, **options):
    frames = read_file(b"n,%s\n" % heading + b"".join(b"1,%s\n" % cell for cell in cells), **options)
    return [next(iter(list(values.values())[1:]), None) for _, _, values in frames]


def test_nines_are_a_fill_value_only_far_above_a_sensors_own_values():
    assert column(b"MAF", [b"20", b"9999", b"18", b"99999.9"]) == [20, None, 18, None]
    assert column(b"Pressure", [b"99998", b"99999", b"99997"]) == [99998, 99999, 99997]
    assert column(b"Record", [b"%d" % row for row in (*range(9), 9999)]) == [*range(9), 9999]
    assert column(b"CH4", [b"2.1", b"9999", b"2.0"]) == [2.1, 9999, 2]


def test_other_fill_values_can_be_named():
    assert column(b"a", [b"0", b"-1", b"255", b"3"], missing=(-1, 255)) == [0, None, None, 3]


def test_only_a_position_has_a_hemisphere():
    assert column(b"power", [b"1", b"12W"]) == [1, None]
    assert column(b"lon", [b"-99.99", b"12W", b"W 12 30.0", b"12N", b"-999", b"-9999"]) == [
        -99.99,
        -12,
        -12.5,
        *[None] * 3,
    ]
    assert column("Longitude (°W)".encode(), [b"97.75", b"-97.75", b"9.775E+01"]) == [-97.75] * 3


def test_a_heading_can_give_a_positions_hemisphere_or_form():
    assert column(b"Lat_S", [b"33.5"]) == [-33.5]
    assert column(b"Longitude (dddmm.mm)", [b"1030.0", b"-30.0"]) == [10.5, -0.5]


def test_an_offset_that_lost_its_sign_is_refused():
    with pytest.raises(FormatError, match="--timezone"):
        read_file(b"Time (UTC 05:00),a\n2021-06-15 09:03:00,1\n")


def test_a_number_with_both_marks_or_wide_digits_needs_no_other_to_settle_it():
    frames = read_file("t;a;b\n1.50;2.056,4;２.０００\n2.50;1;1\n".encode())
    assert frames[0][2] == {"t": 1.5, "a": 2056.4, "b": 2}
    assert read_file("a,b\n1,２.０００\n".encode())[0][2]["b"] == 2


def test_a_position_whose_hemisphere_is_blank_is_missing_and_the_winds_is_not_its_own():
    frames = read_file(b"lat,N/S,lon,wind\n33.5,S,10,W\n33.5,,10,W\n")
    assert [values for _, _, values in frames] == [{"lat": -33.5, "lon": 10}, {"lon": 10}]


def test_a_duration_is_a_measurement_and_not_the_rows_time():
    assert read_file(b"Engine run time (s),Wait time,a\n5,6,7\n")[0][1] is None
    assert read_file(b"Date,Hours,a\n1970-01-02,4521,7\n") == [(0, 86_400, {"Hours": 4521, "a": 7})]


def test_a_time_of_day_goes_on_past_midnight():
    assert [frame[1] for frame in read_file(b"time,a\n23:59:59,1\n00:00:00,1\n")] == [86_399, 86_400]


def test_the_hour_that_comes_twice_in_autumn_is_told_apart():
    data = b"time,a\n2021-11-07 01:59:59,1\n2021-11-07 01:00:00,1\n2021-11-07 01:00:01,1\n2021-11-07 02:00:00,1\n"
    times_s = [frame[1] for frame in read_file(data, timezone="America/Chicago")]
    assert [time_s - times_s[0] for time_s in times_s] == [0, 1, 2, 3601]


@pytest.mark.parametrize("order", ["%d/%m/%Y", "%m/%d/%Y"])
def test_a_live_devices_date_is_todays_in_either_order(order, caplog):
    today = date.today()
    frames, _ = read_port([f"time,a\n{today:{order}} 12:00:00,1\n".encode()])
    assert datetime.fromtimestamp(frames[0][1], UTC).date() == today
    assert not caplog.text


def test_a_port_goes_on_without_times_whose_zone_is_unclear():
    data = b"time,a\n2021-01-15 09:00:00 CST,1\n"
    assert read_port([data])[0] == [(0, None, {"a": 1})]
    assert "--timezone" in fed(make_decoder("csv"), data)[0].plan.problem


@pytest.mark.parametrize(("first", "last"), [(0, 240), (45, 200), (7, 30_007)])
def test_rows_that_share_a_minute_get_their_seconds_back(tmp_path, first, last):
    stamps = (f"{datetime.fromtimestamp(1_700_000_040 + second, UTC):%Y-%m-%d %H:%M}" for second in range(first, last))
    (tmp_path / "a.csv").write_text("time,a\n" + "".join(f"{stamp},1\n" for stamp in stamps))
    times_s = [time_s - 1_700_000_040 for block in Log(tmp_path / "a.csv", ReadOptions()) for time_s in block.time_s]
    assert times_s == list(range(first, last))


def test_a_clock_that_froze_is_not_taken_for_a_coarse_one(tmp_path):
    stamps = [*range(100, 110), *[110] * 300, *range(410, 420)]
    (tmp_path / "a.csv").write_text("time,a\n" + "".join(f"{stamp},1\n" for stamp in stamps))
    assert next(iter(Log(tmp_path / "a.csv"))).time_s == stamps
