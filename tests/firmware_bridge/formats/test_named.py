"""JSON Lines and `name:value` lines, and other tables whose rows hold only some channels."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from firmware_bridge.errors import FormatError
from firmware_bridge.formats.registry import format_of, make_decoder
from firmware_bridge.frames import Channel
from firmware_bridge.limits import MAX_NAMES
from tests.firmware_bridge.formats.test_text import cut_at, fed, frames_of

LINES = [
    b'{"time": 1700000000, "CH4": 1.9, "T": -4, "note": "a, b", "list": [1]}',
    b'{"time": "2023-11-14T22:13:20Z", "CH4": "1.9", "T": -4e0, "P": NaN,},',
    b'{"gas": {"SECONDS": 1700000000, "NANOSECONDS": 0, "CH4": 1.9}, "air": {"T": -4}}',
    b'{"ts": 1700000000000, "CH4": {"value": 1.9, "unit": "ppm"}, "T": -4}',
    b"time:1700000000,CH4:1.9,T:-4",
    b"time=2023-11-14T22:13:20Z CH4=1.9 T=-4",
    b"time: 2023-11-14 22:13:20\tCH4: 1.9 ppm\tT: -4 C",
    b"time = 1700000000; CH4 (ppm) = 1.9; T = -4; state = OK;",
    b'"time:1700000000","CH4:1.9","T:-4","all well"',
    b"2023-11-14 22:13:20.000 -> CH4:1.9,T:-4",
    b'[2023-11-14T22:13:20Z] {"CH4": 1.9, "T": -4}',
    b"time:1700000000 CH4:1.9ppm T:-4",
]


@pytest.mark.parametrize("line", LINES)
def test_a_line_names_its_own_values(line):
    data = b"booting\r\n" + (line + b"\r\n") * 3
    frames = frames_of(fed(make_decoder(format_of(data)), data))
    assert frames == [(seq, 1_700_000_000, {"CH4": 1.9, "T": -4}) for seq in range(3)]


def test_a_name_is_one_column_however_it_is_spelled():
    data = "time,PID,value,unit\n0,Load,NO DATA,\n1,Load,1,%\n2,LOAD.,2,%.\n3,Ｌoad,3,%\n".encode()
    (block,) = fed(make_decoder("csv"), data)
    assert [values for _, _, values in frames_of([block])] == [{}, {"Load": 1}, {"Load": 2}, {"Load": 3}]
    assert frames_of(fed(make_decoder("json"), b'{"t": 1, "T": 2}\n' * 2))[1][2] == {"t": 1, "T": 2}


def test_units_stay_with_their_names():
    (block,) = fed(make_decoder("pairs"), b"\nboot\nCH4: 1900 ppb, Air temp: 20 C, RH: 40%\n")
    assert block.layout.channels == (Channel("CH4", "ppb"), Channel("Air temp", "C"), Channel("RH", "%"))


@pytest.mark.parametrize(("line", "name"), [(b'{"CH4": 12.5, "in": {"T": 4}}\n', "json"), (b"CH4:12.5,T:4\n", "pairs")])
def test_joining_a_line_partway_gives_no_wrong_name_or_number(line, name):
    for offset in range(len(line)):
        (decoder := make_decoder(name)).reset()
        frames = frames_of(fed(decoder, (line * 3)[offset:]))
        assert [values for _, _, values in frames][-2:] == [{"CH4": 12.5, "T": 4}] * min(len(frames), 2)
        assert all(values == frames[-1][2] for _, _, values in frames)


@given(
    st.lists(st.sampled_from([*LINES[:1], b'{"CH4": 2}', b'{"lat": 1}', b'{"CH4"', b"{}"])), st.lists(st.integers(0))
)
def test_a_ports_layouts_are_the_same_wherever_its_bytes_are_cut(lines, cuts):
    def read(pieces):
        decoder = make_decoder("json")
        blocks = fed(decoder, *pieces)
        return frames_of(blocks), [block.layout for block in blocks for _ in block.seq], decoder.counts

    data = b"".join(line + b"\n" for line in lines)
    assert read(cut_at(data, cuts)) == read([data])


def test_a_flood_of_names_is_refused_in_a_file_and_forgotten_on_a_port():
    data = b"".join(b'{"n%d": 1}\n' % number for number in range(MAX_NAMES + 5))
    with pytest.raises(FormatError, match="different names"):
        list(make_decoder("json").read_file([data]))
    blocks = fed(make_decoder("json"), data + b'{"CH4": 2}\n')
    assert max(len(block.layout.channels) for block in blocks) == MAX_NAMES
    assert frames_of(blocks[-1:])[0][2] == {"CH4": 2}


@pytest.mark.parametrize(
    ("name", "header", "rows"),
    [
        ("csv", b"time,a,b\n", b"%d,1,\n%d.5,,2\n"),
        ("csv", b"time,signal,value\n", b"%d,a,1\n%d.5,b,2\n"),
        ("json", b"", b'{"time":%d,"a":1}\n{"time":%d.5,"b":2}\n'),
    ],
)
def test_channels_that_take_turns_on_a_port_are_joined_and_so_are_a_few_stored_frames(name, header, rows):
    decoder = make_decoder(name)
    last = fed(decoder, header + b"".join(rows % (second, second) for second in range(40)))[-1][-2:]
    (again,) = make_decoder(name).replay(last.layout.preamble, last.plan, last.raw)
    assert last.layout.sparse
    assert again.layout == last.layout
    assert [frame[1:] for frame in frames_of([again])] == [(39, {"a": 1}), (39.5, {"b": 2})]


def test_gaps_and_the_odd_remark_do_not_make_a_table_sparse():
    rows = (
        b"%d,%s,%s,\n" % (row, b"" if row % 50 < 9 else b"1", b"7" * (row in (3, 5, 9, 90, 97, 400)))
        for row in range(500)
    )
    (block,) = fed(make_decoder("csv"), b"time,a,mark,never\n" + b"".join(rows))
    assert not block.layout.sparse
