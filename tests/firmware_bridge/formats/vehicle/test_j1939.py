import gc
import random
import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firmware_bridge.errors import FormatError, RoadwatchError
from firmware_bridge.formats.vehicle.candump import CandumpDecoder
from tests.firmware_bridge.formats.vehicle.buses import (
    IDLING,
    broadcast,
    decoded,
    dm1,
    lines,
    reports_of,
    rows,
    rows_of,
)
from tests.support import endurance

TWO_CODES = dm1((609, 9), (520_000, 31))


def codes_in(data):
    blocks, counts = decoded(lines(IDLING) + data)
    return [(report.address, report.codes) for report in reports_of(blocks) if report.codes is not None], counts.lost


@pytest.mark.parametrize("can_id", ["18FEAE30", "1CFEAE30", "0CFEAE0B"])
def test_a_group_is_read_whatever_its_priority_and_sender(can_id):
    assert rows(f"{can_id}#FFFF7576FFFFFDFF") == [{"air_circuit_1": 936, "air_circuit_2": 944, "air_compressor": 1}]


def test_another_data_page_is_another_group():
    assert rows(IDLING, "19FEAE30#FFFF7576FFFFFDFF") == [{"engine_speed": 650, "engine_torque": 0}]


@pytest.mark.parametrize(("top", "failed"), [("FF", None), ("FE", True), ("FD", None), ("FB", None), ("FA", False)])
def test_the_top_of_a_range_is_no_reading(top, failed):
    blocks, _ = decoded(lines(f"18FEEE00#{top}FF12{top}FFFFFFFF"))
    both = {"coolant_temperature", "oil_temperature"}
    assert rows_of(blocks)[0].keys() == ({"coolant_temperature"} if failed is False else set())  # No oil is 1,700 °C.
    both -= {"oil_temperature"} if failed is False else set()
    assert [report.failed_channels for report in reports_of(blocks)] == [dict.fromkeys(both, failed)] * (top in "FE FA")


def test_a_switch_has_its_own_marks():
    found = rows(*(f"18FEF100#FFFFFF{state << 4 | 0xCF:02X}FFFFFFFF" for state in range(4)))
    assert found == [{"brake_switch": 0}, {"brake_switch": 1}, {}, {}]


def test_one_frame_of_zeros_makes_up_no_sensor():
    usual, zeros = "18FEAE30#FFFF75FFFFFFFFFF", "18FEAE30#00000000FFFFFFFF"
    assert [len(row) for row in rows(usual, zeros, usual, zeros, zeros)] == [1, 0, 1, 0, 4]


def load(address, percent):
    return f"0CF003{address:02X}#FFFF{percent:02X}FFFFFFFFFF"


def test_a_channel_comes_from_the_lowest_address_that_has_a_reading():
    found = rows(load(0, 0xFF), load(33, 7), load(0, 20), load(33, 8), load(0, 0xFF), load(33, 9))
    assert [row.get("engine_load") for row in found] == [None, 7, 20, None, None, 9]


def test_another_address_takes_over_from_one_that_falls_silent():
    found = rows_of(decoded(lines(load(0, 20), *[load(33, 8)] * 3, step_s=6))[0])
    assert [row.get("engine_load") for row in found] == [20, None, None, 8]


def test_a_stated_address_outranks_that_choice():
    assert rows(load(0, 20), load(33, 8), addresses={"Engine Load": 33}) == [{}, {"engine_load": 8}]
    with pytest.raises(RoadwatchError, match="no such channel"):
        rows(IDLING, addresses={"engine_lod": 33})


def test_a_row_holds_the_last_frame_of_each_id_in_a_tenth_of_a_second():
    blocks, counts = decoded(lines(*(load(0, percent) for percent in range(20)), step_s=0.011))
    assert (rows_of(blocks), counts.frames) == ([{"engine_load": 9}, {"engine_load": 19}], 20)


def test_a_signal_that_is_cut_off_is_missing():
    assert rows("0CF00400#FF7D7D50") == [{"engine_torque": 0}]


@pytest.mark.parametrize(
    "line",
    [
        "(1700000000.000000) vcan0 0cf00400#ff7d7d5014ffffff\r\n",
        "(1700000000.000000) can0 0CF00400#FF7D7D5014FFFFFF R",
        " (1700000000.000000)  can0  0CF00400   [8]  FF 7D 7D 50 14 FF FF FF\n",
        "\ufeff(1700000000.000000) can0 0CF00400##1FF7D7D5014FFFFFF\n\n",
    ],
)
def test_each_way_that_candump_writes_a_frame(line):
    blocks, counts = decoded(line.encode())
    assert (rows_of(blocks), counts.corrupt) == (rows(IDLING), 0)


def test_damage_is_counted_and_remote_and_error_frames_are_passed_over():
    blocks, counts = decoded(b"noise\n" + lines(IDLING[:-1], "0CF00400#R", "2CF00400#FF7D7D0014FFFFFF", IDLING))
    assert (list(filter(None, rows_of(blocks))), counts.corrupt) == (rows(IDLING), 2)


def test_a_bus_with_nothing_built_in_asks_for_a_dbc_file():
    with pytest.raises(FormatError, match="--dbc"):
        rows("123#0102", "7DF#02010C")


def test_one_code_or_none_fits_a_frame_and_more_take_a_transfer():
    frames = [*broadcast(dm1()), *broadcast(dm1((110, 0)), 3), *broadcast(TWO_CODES)]
    assert codes_in(lines(*frames)) == ([(0, ()), (3, ("110/0",)), (0, ("609/9", "520000/31"))], 0)


def test_the_transfers_of_two_senders_may_cross():
    crossed = [frame for pair in zip(broadcast(TWO_CODES), broadcast(TWO_CODES, 11), strict=True) for frame in pair]
    assert [address for address, _ in codes_in(lines(*crossed))[0]] == [0, 11]


@pytest.mark.parametrize(
    ("order", "step_s"), [((0, 2), 0.05), ((0, 2, 1), 0.05), ((0, 1, 0), 0.05), ((0, 1, 2), 2)], ids=str
)
def test_a_broken_transfer_gives_nothing_and_is_counted(order, step_s):
    frames = broadcast(TWO_CODES)
    assert codes_in(lines(*(frames[index] for index in order), step_s=step_s)) == ([], 1)


def test_the_largest_transfer_is_read():
    ((_, codes),), _ = codes_in(lines(*broadcast(dm1(*((spn, 3) for spn in range(1, 446)))), step_s=0.05))
    assert len(codes) == 445


FRAMES = st.lists(
    st.one_of(
        st.builds(
            "{}#{}".format,
            st.sampled_from(["0CF00400", "0CF00321", "18FEAE30", "123"]),
            st.binary(max_size=8).map(bytes.hex),
        ),
        st.sampled_from([*broadcast(TWO_CODES), IDLING, "junk"]),
    ),
    max_size=40,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(FRAMES, st.lists(st.integers(0, 2000), max_size=6))
def test_cuts_change_nothing_and_the_stored_bytes_give_the_same_rows(frames, cuts):
    data = lines(IDLING, *frames, step_s=0.03)
    whole, _ = decoded(data)
    live = CandumpDecoder()
    pieces = [data[start:stop] for start, stop in pairwise([0, *sorted(cuts), None])]
    cut = [block for piece in (*pieces, live.delimiter) for block in live.feed(piece)]
    stored, _ = decoded(live.delimiter.join(raw for block in cut for raw in block.raw))
    assert rows_of(cut) == rows_of(whole) == rows_of(stored)
    assert reports_of(cut) == reports_of(whole) == reports_of(stored)


@pytest.mark.endurance
def test_broken_transfers_and_a_flood_of_ids_stay_in_bounded_memory():
    rng, decoder = random.Random(1), CandumpDecoder()

    def flood():
        frames = []
        for _ in range(1000):
            ends = f"{rng.getrandbits(16):04X}"
            frames += f"{rng.getrandbits(29):08X}#00", f"1CEC{ends}#10F906FFFFCAFE00", f"1CEB{ends}#0100000000000000"
            frames += [f"{rng.randrange(8) << 2:02X}FEAE{ends[:2]}#{rng.getrandbits(64):016X}"]
        decoder.feed(lines(*frames, step_s=0))  # A clock that stands still ends neither a row nor a transfer.
        return tracemalloc.get_traced_memory()[0]

    def peak_and_kept(floods):
        peak = max(flood() for _ in range(floods))
        gc.collect()  # Forgotten senders wait for the collector, so the size swings by a MiB.
        return peak, tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        (early_peak, early), (late_peak, late) = peak_and_kept(3), peak_and_kept(endurance(4, 497))
    finally:
        tracemalloc.stop()
    assert max(early_peak, late_peak) < 6 * 2**20
    assert late - early < 2**19
