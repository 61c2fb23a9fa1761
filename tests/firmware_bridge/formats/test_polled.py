from bisect import bisect_right

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.daemon.config import source_settings
from firmware_bridge.formats.registry import make_decoder
from firmware_bridge.logs import Log
from tests.firmware_bridge.formats.test_text import fed
from tests.support import public_data

COLUMNS = ["time", "CO2", "CO2_dry", "CH4", "CH4_dry", "H2O"]
MEASURE, STATUS = b"_Meas_GetConcEx\r", b"_Instr_GetStatus\r"


def picarro(**keys):
    return source_settings({"port": "port", "device": "picarro", "columns": COLUMNS, **keys}).decoder()


def reply(second, ch4=1.987):
    return b"2023-11-14 22:%02d:%06.3f;412.1;415.0;%.3f;2.003;0.81\n\r" % (*divmod(second, 60), ch4)


def rows(blocks):
    return [
        (time_s, *block.cells.text(2)[row : row + 1], block.cells.text(5)[row])
        for block in blocks
        for row, time_s in enumerate(block.time_s)
    ]


def test_a_measurement_counts_once_and_carries_the_status():
    decoder, blocks = picarro(), []
    for now_s, (status, answer) in enumerate([(b"963", reply(1)), (b"963", reply(1)), (b"707", reply(2, 9))]):
        assert (decoder.request(now_s), decoder.feed(status + b"\n\r")) == (STATUS, [])
        assert decoder.next_request_s <= now_s
        assert decoder.request(now_s) == MEASURE
        blocks += fed(decoder, answer)
    assert rows(blocks) == [(1699999201, "1.987", "963"), (1699999202, "9.000", "707")]
    assert (decoder.counts.repeated, decoder.counts.corrupt) == (1, 0)
    replayed = make_decoder(blocks[0].layout.format)
    stored = blocks[0].layout.preamble + b"".join(block.raw[0] + b"\n" for block in blocks)
    assert rows(fed(replayed, stored)) == rows(blocks)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"ERR:3001\t2023-11-14 22:13:20.123\n\r", "'ERR:3001': it is not measuring"),
        (b"ERR:3002    No data\t2023-11-14 22:13:20.123\r", "it has no measurement yet"),
        (b"2023-11-14 22:13:20.123;1;2;3\r", "its replies have 4 values, and `columns` names 6"),
        (reply(1), "it repeats its last measurement"),
        (b"", "it does not answer `_Meas_GetConcEx`"),
    ],
)
def test_it_says_why_there_is_no_frame(answer, cause):
    decoder = picarro(poll={"status_request": ""})
    decoder.feed(reply(1))
    decoder.request(0)
    assert decoder.feed(answer) == []
    decoder.request(5)
    assert cause in decoder.why_no_frames()


def test_late_replies_and_echoes_are_not_taken_for_one_another():
    decoder = picarro()
    assert [decoder.request(0), decoder.request(1)] == [STATUS, MEASURE]
    assert rows(fed(decoder, STATUS + b"963\r" + MEASURE + reply(1))) == [(1699999201, "1.987", "nan")]
    assert decoder.request(2) == MEASURE  # A status that did not come in time is rested.
    assert decoder.counts.corrupt == 0


def test_a_new_instrument_with_no_clock_needs_only_a_table():
    decoder = source_settings(
        {"port": "port", "format": "csv", "columns": ["CH4 (ppm)"], "poll": {"request": "R\r\n", "every_s": 0.5}}
    ).decoder()
    decoder.reset()
    readings = []
    for turn in range(4):
        assert decoder.request(turn / 2) == b"R\r\n"
        readings += [block.cells.numbers((0,))[0, 0] for block in fed(decoder, b"2.01\r\n")]
        assert decoder.next_request_s == turn / 2 + 0.5
    assert readings == [2.01] * 3  # The first line on a port may have been joined partway.


@given(st.lists(st.integers(0, 59).map(reply) | st.binary(max_size=30).map(lambda noise: noise + b"\r")), st.data())
def test_how_the_bytes_are_cut_never_changes_the_frames(lines, data):
    stream = b"".join(lines)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    whole, in_pieces = picarro(), picarro()
    pieces = [stream[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)]
    assert rows(fed(in_pieces, *pieces)) == rows(fed(whole, stream))


def test_it_keeps_up_with_a_real_survey_at_19200_baud():
    """Unlike the emulator, this analyser never waits: a measurement that is not fetched in time is gone."""
    log = public_data("methane_survey/CFADS2274-20170321-190407Z-DataLog_User.dat")
    times_s = [time_s for block in Log(log) for time_s in block.time_s]
    times_s = [time_s - times_s[0] for time_s in times_s]
    decoder, now_s, latency_s = picarro(), 0.0, 0.02
    while now_s < times_s[-1] + 1:
        request = decoder.request(now_s := max(now_s, decoder.next_request_s))
        answer = b"963\n\r" if request == STATUS else reply(times_s[bisect_right(times_s, now_s) - 1])
        now_s += latency_s + 10 * len(request + answer) / 19_200
        fed(decoder, answer)
    assert decoder.counts.frames == len(times_s)
