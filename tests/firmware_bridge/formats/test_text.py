import math
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firmware_bridge.errors import FormatError
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.registry import make_decoder
from firmware_bridge.frames import Channel
from firmware_bridge.limits import MAX_COLUMNS, MAX_LINE_BYTES

NOON_S = datetime(2024, 3, 14, 12, tzinfo=UTC).timestamp()
CLEAN = b"time,CH4,rpm\n2024-03-14T12:00:00,1.95,800\n2024-03-14T12:00:01,2.5,1234.5\n"
CLEAN_FRAMES = [(0, NOON_S, {"CH4": 1.95, "rpm": 800}), (1, NOON_S + 1, {"CH4": 2.5, "rpm": 1234.5})]


def frames_of(blocks):
    frames = []
    for block in blocks:
        names = [channel.name for channel in block.layout.channels]
        rows = block.cells.numbers(tuple(range(len(names)))).tolist()
        for seq, time_s, row in zip(block.seq, block.time_s, rows, strict=True):
            frames.append((seq, time_s, {n: v for n, v in zip(names, row, strict=True) if not math.isnan(v)}))
    return frames


def read_file(data, **options):
    decoder = make_decoder("csv", ReadOptions(**options))
    return frames_of(decoder.read_file([data]))


def fed(decoder, *pieces):
    """The blocks of these bytes, with any that were being held back."""
    return [block for piece in pieces for block in decoder.feed(piece)] + decoder.flush()


def read_port(pieces, **options):
    header = options.pop("header", None)
    decoder = make_decoder("csv", ReadOptions(**options))
    if header:
        decoder.assume(header)
    decoder.reset()
    return frames_of(fed(decoder, *pieces)), decoder.counts


SAVED_AGAIN = {
    "clean": CLEAN,
    "windows line ends": CLEAN.replace(b"\n", b"\r\n"),
    "old mac line ends": CLEAN.replace(b"\n", b"\r"),
    "byte order mark": b"\xef\xbb\xbf" + CLEAN,
    "no last newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(b",", b"\t"),
    "bars": CLEAN.replace(b",", b"|"),
    "spaces": CLEAN.replace(b",", b"   "),
    "padded cells": CLEAN.replace(b",", b" ,  "),
    "semicolons and decimal commas": CLEAN.replace(b",", b";").replace(b".", b","),
    "grouped digits": CLEAN.replace(b"1234.5", b'"1,234.5"'),
    "grouped the other way": CLEAN.replace(b",", b";").replace(b".", b",").replace(b"1234", b"1.234"),
    "all quoted": b"".join(b'"%s"\n' % line.replace(b",", b'","') for line in CLEAN.splitlines()),
    "title and notes": b"Drive 7, March 2024\nVehicle,12\nDriver,none\n\n" + CLEAN,
    "a rule under the header": CLEAN.replace(b"rpm\n", b"rpm\n,-,---\n"),
    "wide characters": CLEAN.replace(b"1.95", "１.９５".encode()),
    "padded title": b"Survey,,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace(b"\n", b"\n\n,,\n"),
    "empty last column": CLEAN.replace(b"\n", b",\n"),
    "comments": b"# made by a logger\n#" + CLEAN.replace(b"800\n", b"800\n# paused, 1, 2\n"),
    "header repeated": CLEAN.replace(b"800\n", b"800\ntime,CH4,rpm\n"),
    "total below": CLEAN + b"Total,4.45,2034.5\n",
    "signature below": CLEAN + b"-----BEGIN PGP MESSAGE-----\nVersion: 1\n\n12,34,56\n-----END PGP MESSAGE-----\n",
    "zeros after a power cut": CLEAN + bytes(3 * MAX_LINE_BYTES),
    "month first": CLEAN.replace(b"2024-03-14T", b"3/14/2024 "),
    "day first": CLEAN.replace(b"2024-03-14T", b"14.03.24 "),
    "month by name": CLEAN.replace(b"2024-03-14T", b"14-Mar-2024 "),
    "twelve hours": CLEAN.replace(b"2024-03-14T", b"03/14/2024 ")
    .replace(b",1.9", b" PM,1.9")
    .replace(b",2.5", b" PM,2.5"),
    "with a zone": CLEAN.replace(b"T12:00:00", b"T07:00:00-05:00").replace(b"T12:00:01", b"T12:00:01Z"),
    "date apart": CLEAN.replace(b"time", b"Date,Time").replace(b"14T", b"14,"),
    "spreadsheet days apart": CLEAN.replace(b"time", b"Date,Time").replace(b"2024-03-14T", b"45365,"),
    "epoch milliseconds": b"timestamp,CH4,rpm\n%d,1.95,800\n%d,2.5,1234.5\n" % (NOON_S * 1e3, NOON_S * 1e3 + 1e3),
    "spreadsheet days": b"time,CH4,rpm\n45365.5,1.95,800\n45365.500011574074,2.5,1234.5\n",
}


@pytest.mark.parametrize("data", SAVED_AGAIN.values(), ids=SAVED_AGAIN)
def test_a_table_reads_the_same_however_it_was_saved(data):
    assert read_file(data) == CLEAN_FRAMES


@pytest.mark.parametrize(
    "cell", [b"", b"na", b"NAN", b"No Data", b"1.#QNAN00000E+000", b"-1.#IND", b"inf", b"1e999", b"2.x"]
)
def test_what_is_not_a_finite_number_is_missing(cell):
    assert read_file(b"a,b,c\n1,2,3\n%s,5,6\n" % cell)[1] == (1, None, {"b": 5, "c": 6})


def test_a_row_with_only_a_label_is_still_a_frame():
    assert read_file(b"class,a,b\nneg,1,2\npos,,\nneg,na,na\n")[1:] == [(1, None, {}), (2, None, {})]


def test_a_comma_that_reads_either_way_is_refused_until_named():
    data = b"a\tb\tc\n1,234\t5\t6\n"
    with pytest.raises(FormatError, match="--decimal"):
        read_file(data)
    assert read_file(data, decimal=",")[0][2]["a"] == 1.234
    assert read_file(data, decimal=".")[0][2]["a"] == 1234


def test_points_among_whole_counts_between_semicolons_are_refused_until_named():
    data = b"a;b;c\n698;5;6\n1.128;5;6\n"
    with pytest.raises(FormatError, match="--decimal"):
        read_file(data)
    assert read_file(data, decimal=",")[1][2]["a"] == 1128


def test_a_total_below_labelled_rows_is_no_frame():
    assert len(read_file(b"class,a,b\nneg,1,2\ntrue,3,4\nTotal,4,6\n")) == 2


def test_units_come_from_headings_or_a_row_of_their_own():
    for data in (b"CH4 (ppb),T [C],n\n1900,20,1\n", b"CH4,T,n\nppb,C,\n1900,20,1\n"):
        (block,) = fed(make_decoder("csv"), data)
        assert block.layout.channels == (Channel("CH4", "ppb"), Channel("T", "C"), Channel("n"))


@pytest.mark.parametrize("units", [b",-,%,-,-", b"s,L/h,V,-,Nm"])
def test_a_row_of_units_is_neither_a_frame_nor_the_header(units):
    assert read_file(b"a,b,c,d,e\n%s\n1,2,3,4,5\n" % units) == [(0, None, {"a": 1, "b": 2, "c": 3, "d": 4, "e": 5})]


def test_a_line_break_inside_quotes_stays_in_its_row_and_a_stray_quote_costs_one_line():
    frames = read_file(b'a,note,b\n1,x,2\n3,"two\nlines",4\n5,"stray,6\n7,y,8\n')
    assert [(seq, values) for seq, _, values in frames] == [
        (0, {"a": 1, "b": 2}),
        (1, {"a": 3, "b": 4}),
        (3, {"a": 7, "b": 8}),
    ]


def test_a_line_break_may_be_in_a_heading_in_the_first_row_or_in_the_first_column():
    frames = read_file(b'note,"a\n(ppm)",b\n"one\nmore\nline",1,2\n"two\nlines",3,4\nx,5,6\n')
    assert frames == [(row, None, {"a": 2 * row + 1, "b": 2 * row + 2}) for row in range(3)]


def test_a_cut_line_is_counted_and_leaves_a_gap():
    frames, counts = read_port([b"a,b,c\n1,2,3\n4,5\n7,8,9\n1,2,3,4,5\n10,11,1"])
    assert [seq for seq, _, _ in frames] == [0, 2]
    assert counts.corrupt == 2


def test_a_padded_last_line_that_is_cut_in_its_last_number_is_dropped():
    assert len(read_file(b"a     b     \n1.25  2.25  \n1.25  2.2")) == 1


def test_a_new_header_of_the_same_width_moves_the_columns():
    frames, counts = read_port([b"a,b,c\n" + b"1,2,3\n" * 4 + b"c,a,b\n3,1,2\n"])
    assert frames[-1] == (4, None, {"a": 1, "b": 2, "c": 3})
    assert counts.corrupt == 0


def test_noise_that_looks_like_names_does_not_replace_the_header():
    frames, _ = read_port([b"a,b,c,d\n" + b"1,2,3,4\n" * 4 + b"x,y,z\n1,2,3\n5,6,7,8\n"])
    assert frames[-1][2] == {"a": 5, "b": 6, "c": 7, "d": 8}


@pytest.mark.parametrize("offset", range(12))
def test_joining_a_line_partway_never_gives_a_wrong_number(offset):
    for options in ({"columns": ("CH4", "rpm", "n")}, {"header": b"CH4,rpm,n\n"}):
        frames, _ = read_port([(b"12.5,800,1\n" * 4)[offset:]], **options)
        assert len(frames) >= 2
        assert all(values == {"CH4": 12.5, "rpm": 800, "n": 1} for _, _, values in frames)


def test_a_first_line_that_starts_with_a_whole_time_is_kept():
    assert read_port([CLEAN.split(b"\n", 1)[1]], columns=("time", "CH4", "rpm"))[0] == CLEAN_FRAMES


def test_a_lost_port_drops_the_half_line_and_keeps_the_columns():
    decoder = make_decoder("csv")
    fed(decoder, b"a,b,c\n1,2,3\n4,5")
    decoder.reset()
    assert [values["a"] for _, _, values in frames_of(fed(decoder, b"5,6\n7,8,9\n"))] == [7]


def test_zoneless_times_follow_the_given_zone():
    assert read_file(CLEAN, timezone="America/Chicago")[0][1] == NOON_S + 5 * 3600


def test_an_unclear_date_is_read_and_the_choice_is_said(caplog):
    data = b"time,a,b\n04/05/2023 00:00:00,1,2\n"
    assert read_file(data)[0][1] == datetime(2023, 4, 5, tzinfo=UTC).timestamp()
    assert "5 April 2023" in caplog.text
    assert "--date-order dmy" in caplog.text
    assert read_file(data, date_order="dmy")[0][1] == datetime(2023, 5, 4, tzinfo=UTC).timestamp()


def test_a_port_survives_an_endless_line_and_a_file_is_refused():
    endless = [b"a,b,c\n1,2,3\n", *[b"9" * 50_000] * 40, b",2,3\n4,5,6\n"]
    frames, counts = read_port(endless)
    assert ([values["a"] for _, _, values in frames], counts.corrupt) == ([1, 4], 1)
    with pytest.raises(FormatError, match="longer than the limit"):
        read_file(b"".join(endless))


def test_too_many_columns_are_refused():
    width = MAX_COLUMNS + 1
    with pytest.raises(FormatError, match="2,049 columns"):
        read_file(b",".join(b"c%d" % column for column in range(width)) + b"\n" + b",".join([b"1"] * width) + b"\n")


def cut_at(data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [data[start:stop] for start, stop in pairwise(edges)]


@given(
    st.lists(st.lists(st.floats(-99, 1e29), min_size=3, max_size=3), min_size=1),
    st.sampled_from([b",", b";", b"\t", b"  "]),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.lists(st.integers(0, 10_000)),
)
def test_written_numbers_come_back_exactly_wherever_the_bytes_are_cut(rows, separator, newline, cuts):
    lines = [[b"a", b"b", b"c"], *([b"%r" % value for value in row] for row in rows)]
    frames, _ = read_port(cut_at(b"".join(separator.join(line) + newline for line in lines), cuts))
    assert np.array_equal([list(values.values()) for _, _, values in frames], rows)


PIECES = st.sampled_from(
    [*CLEAN.splitlines(keepends=True), b",", b'"', b"\n", b"\r", b"#", b"a,b,c\n", b"1,2,3\n", b"-----"]
)


@given(st.lists(PIECES | st.binary(max_size=6), max_size=30).map(b"".join), st.lists(st.integers(0, 10_000)))
def test_any_bytes_give_the_same_frames_and_counts_wherever_they_are_cut(data, cuts):
    assert read_port(cut_at(data, cuts)) == read_port([data])


@pytest.mark.parametrize("data", SAVED_AGAIN.values(), ids=SAVED_AGAIN)
def test_a_preamble_and_the_raw_frames_decode_to_the_same_frames(data):
    blocks = fed(make_decoder("csv"), data + b"\n")
    again = blocks[-1].layout.preamble + b"".join(raw + b"\n" for raw in blocks[-1].raw)
    assert read_file(again) == frames_of(blocks[-1:])


def test_a_cut_first_row_leaves_a_gap_too():
    assert [seq for seq, _, _ in read_file(b"a,b,c\n1,2\n4,5,6\n")] == [1]


def test_a_device_whose_clock_starts_late_gets_its_times():
    frames, _ = read_port([b"time,a,b\nna,1,2\n1700000000,1,2\n"])
    assert [time_s for _, time_s, _ in frames] == [None, 1_700_000_000]


def test_accountants_negatives_are_read():
    assert read_file(b"a,b,c\n(1.5),2.5-,3\n")[0][2] == {"a": -1.5, "b": -2.5, "c": 3}
