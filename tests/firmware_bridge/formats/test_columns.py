"""What a device's banners, errors and odd stamps may and may not do to the way that its rows are read."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.registry import make_decoder
from tests.firmware_bridge.formats.test_text import cut_at, fed, frames_of, read_file

HEADER = b"time,CH4,latitude,longitude\n"
START_S = 1_700_000_000
NOISE = [
    b"".join(b"boot stage %c is ready\n" % letter for letter in b"abcdefghijkl"),
    b"CH4 logger ready\nfirmware 2 14\n",
    b"CH4,logger,ready\nfirmware,2,14\n",
    b"boot time ms\nstage 2 14\n",
    b"ERR 12 sensor timeout\n",
    b"error;7;pump;2\n",
    b"Acme,logger,by,example\n",
    b"address size\n1 2\n3 4\n5 6\n",
]


def rows(start, stop, separator=b","):
    return b"".join(b"%d,%d.5,41.25,-97.75\n" % (START_S + row, row) for row in range(start, stop)).replace(
        b",", separator
    )


def port(knows):
    decoder = make_decoder("csv", ReadOptions(columns=tuple(HEADER.decode().strip().split(",")) * (knows == "config")))
    if knows == "sent":
        fed(decoder, HEADER + rows(0, 1))
    elif knows != "config":
        decoder.assume(HEADER, stated=knows == "columns_from")
    return decoder


def read(decoder, *pieces):
    return [(time_s, values) for _, time_s, values in frames_of(fed(decoder, *pieces))]


def expected(start, stop):
    return [(START_S + row, {"CH4": row + 0.5, "latitude": 41.25, "longitude": -97.75}) for row in range(start, stop)]


@pytest.mark.parametrize("knows", ["config", "columns_from", "remembered", "sent"])
@pytest.mark.parametrize("noise", NOISE, ids=range(len(NOISE)))
def test_no_text_before_or_among_the_rows_changes_how_they_are_read(knows, noise):
    assert read(port(knows), noise + rows(0, 5) + noise + rows(5, 9)) == expected(0, 9)


@given(
    st.sampled_from(["config", "columns_from", "remembered", "sent"]),
    st.lists(st.sampled_from([*NOISE[:-1], HEADER, None]), max_size=20),
    st.lists(st.integers(0, 10_000)),
)
def test_any_mix_of_text_and_rows_gives_each_row_once(knows, parts, cuts):
    data = b"".join(part or rows(row, row + 1) for row, part in enumerate(parts))
    wanted = [expected(row, row + 1)[0] for row, part in enumerate(parts) if not part]
    assert read(port(knows), *cut_at(data, cuts)) == wanted


@pytest.mark.parametrize("knows", ["config", "columns_from"])
def test_stated_columns_outrank_a_header_and_the_difference_is_said(knows, caplog):
    header = b"time,%s,latitude,longitude\n" % knows.encode()
    assert read(port(knows), header + rows(0, 3)) == expected(0, 3)
    assert knows in caplog.text


@pytest.mark.parametrize("separator", [b";", b"\t", b" "])
def test_stated_columns_take_the_separator_of_the_rows_whatever_came_first(separator):
    assert read(port("columns_from"), b"\n" + rows(0, 4) + rows(4, 9, separator)) == expected(0, 9)


@pytest.mark.parametrize("knows", ["remembered", "sent"])
def test_a_real_header_replaces_the_last_one_and_costs_no_row(knows):
    assert read(port(knows), b"time,latitude,CH4,longitude\n1700000000,1,2,3\n")[0][1]["CH4"] == 2
    assert read(port(knows), b"rpm,load\n" + b"800,20\n" * 10) == [(None, {"rpm": 800, "load": 20})] * 10


def test_a_long_table_in_boot_text_does_not_keep_the_columns():
    assert read(port("remembered"), rows(0, 4) + b"address size\n" + b"1 2\n" * 20 + rows(4, 9))[-5:] == expected(4, 9)


@pytest.mark.parametrize("first", [b"0", b"45365.123456", b"1700000000000000000", b"12:00:00", b"nan"])
@pytest.mark.parametrize("per_second", [1, 1000])
def test_one_odd_stamp_does_not_fix_the_scale_of_the_time(first, per_second):
    data = b"time,CH4\n%s,2\n" % first + b"".join(b"%d,2\n" % ((START_S + row) * per_second) for row in range(3))
    for times_s in ([frame[0] for frame in read(make_decoder("csv"), data)], [frame[1] for frame in read_file(data)]):
        assert times_s[1:] == [START_S, START_S + 1, START_S + 2]


def test_seconds_since_a_start_are_not_days_for_good_because_one_looked_like_them():
    frames = read(make_decoder("csv"), b"time,CH4\n45365.123456,2\n45366.123456,2\n45367.123456,2\n")
    assert [time_s for time_s, _ in frames[1:]] == [45366.123456, 45367.123456]


@pytest.mark.parametrize("row", [b"1700000000,van,north,ok,2", b"--:--:--,7,8,9,2"])
def test_stated_columns_may_be_mostly_text_or_start_without_a_time(row):
    decoder = make_decoder("csv", ReadOptions(columns=("time", "a", "b", "c", "CH4")))
    assert read(decoder, b"ready\n" + row + b"\n")[0][1]["CH4"] == 2


def test_a_footer_does_not_turn_the_table_above_it_into_notes():
    assert len(read_file(b"class,a,b\n" + b"neg,1,2\n" * 50 + b"date,pages\n2024-03-14,1\n")) >= 50
