import gzip
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firmware_bridge.channels import find_columns
from firmware_bridge.emulator.device import Device
from firmware_bridge.emulator.faults import InjectedFault
from firmware_bridge.emulator.line_faults import Piece
from firmware_bridge.emulator.pace import Pace, Pacer
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.formats.registry import make_decoder
from firmware_bridge.logs import Log
from tests.firmware_bridge.formats.wire.streams import seqs_of, values_of
from tests.support import public_data

OTHER_MAKERS = [
    *(f"instruments/{name}" for name in ("lgr_134ppm.csv", "lgr_day_first.txt", "licor_li7810.data")),
    *(f"instruments/{name}" for name in ("picarro_g2301.dat", "gps_clean.nmea", "gps_cold_boot.nmea")),
    "engine/raw_trip.csv",
]


def sent(*logs, **options):
    return b"".join(item.data for item in Device(logs, **options).stream() if isinstance(item, Piece))


def received(log, stream_format="binary", *faults):
    decoder = make_decoder(stream_format)
    return decoder.feed(sent(log, format=stream_format, faults=faults)) + decoder.flush(), decoder.counts


def times_of(blocks):
    return np.array([time_s for block in blocks for time_s in block.time_s], dtype=float)


def waits(device, pace):
    pacer = Pacer(pace)
    return [wait_s for item in device.stream() if (wait_s := pacer.wait_before(item))]


@pytest.mark.parametrize("name", OTHER_MAKERS)
def test_real_logs_are_sent_byte_for_byte_a_frame_at_a_time(name):
    path = public_data(name)
    pieces = list(Device([path]).stream())
    assert b"".join(piece.data for piece in pieces) == path.read_bytes()
    assert sum(piece.is_frame for piece in pieces) == sum(map(len, Log(path)))


@pytest.mark.parametrize("stream_format", ["binary", "csv", "picarro", "lgr"])
@pytest.mark.parametrize("name", OTHER_MAKERS[:-1])
def test_a_converted_log_has_the_same_channels_times_and_values(name, stream_format):
    original = list(Log(public_data(name)))
    blocks, _ = received(public_data(name), stream_format)
    channels = original[0].layout.channels
    assert [channel.unit for channel in blocks[0].layout.channels] == [channel.unit for channel in channels]
    assert find_columns(channels, blocks[0].layout.channels) == find_columns(channels, channels)
    np.testing.assert_array_equal(values_of(blocks), values_of(original))
    np.testing.assert_allclose(times_of(blocks), times_of(original), rtol=0, atol=1e-6)


@pytest.mark.parametrize("stream_format", ["binary", "picarro"])
def test_a_garbled_time_is_converted_as_no_time(tmp_path, stream_format):
    (path := tmp_path / "log.csv").write_text("time,CH4\n1700000000,2\n17000000011700000,3\n1700000002,4\n")
    np.testing.assert_array_equal(times_of(received(path, stream_format)[0]), [1700000000, np.nan, 1700000002])


def test_positions_convert_to_nmea(table):
    blocks, _ = received(table, "nmea")
    np.testing.assert_allclose(values_of(blocks)[:, :2], values_of(Log(table))[:, 2:], rtol=0, atol=1e-7)
    np.testing.assert_array_equal(times_of(blocks), times_of(Log(table)))


odd_lines = st.sampled_from([b"5,2.5", b"6,2.", b"7", b"", b"# a note", b"\xff\x00", b'8,"a\r\nb"', b"LONG"])


@given(st.lists(st.tuples(odd_lines, st.sampled_from([b"\n", b"\r\n", b"\r", b""]))))
def test_any_untidy_log_is_sent_byte_for_byte(tmp_path, lines):
    path = tmp_path / "log.csv"
    path.write_bytes(b"time (s),CH4\n1,2.0\n" + b"".join(map(b"".join, lines)).replace(b"LONG", b"x" * 60_000 + b"\n"))
    assert sent(path) == path.read_bytes()


def test_binary_and_packed_logs_are_sent_as_their_own_bytes(table, tmp_path):
    capture = sent(table, format="binary")
    (tmp_path / "capture.bin.gz").write_bytes(gzip.compress(capture))
    assert sent(tmp_path / "capture.bin.gz") == capture


def test_a_log_with_no_header_is_sent_a_line_a_frame(tmp_path):
    (path := tmp_path / "bare.txt").write_text("1.9 45.0\n2.0 45.1\n")
    assert [(piece.at_s, piece.data) for piece in Device([path]).stream()] == [(0, b"1.9 45.0\n"), (0.1, b"2.0 45.1\n")]


@pytest.mark.parametrize(
    ("ending", "readings"), [(b"2 2.25  ", [2.5, 2.25, 3.5]), (b"2 2.2", [2.5, 3.5]), (b"2", [2.5, 3.5])]
)
def test_a_last_line_neither_runs_into_the_next_log_nor_comes_to_look_whole(tmp_path, ending, readings):
    (tmp_path / "1.dat").write_bytes(b"time CH4\n1 2.50  \n" + ending)
    (tmp_path / "2.dat").write_bytes(b"CH4 time\n3.50 3\n")
    (tmp_path / "notes.md").write_text("A folder may hold other files.")
    assert values_of(make_decoder("picarro").read_file([sent(tmp_path)])).ravel().tolist() == readings


def test_a_folders_tables_of_another_kind_are_passed_over(tmp_path, caplog):
    drive = b"time,CH4,lat,lon\n" + b"1,2.0,33.5,-86.8\n" * 10
    (tmp_path / "drive.csv").write_bytes(drive)
    (tmp_path / "crew.csv").write_bytes(b"van,hours\n7,8.5\n")
    assert sent(tmp_path) == drive
    assert "Passed over crew.csv" in caplog.text
    assert b"van,hours" in sent(tmp_path / "drive.csv", tmp_path / "crew.csv")


def test_a_loop_goes_on_in_the_streams_time(table):
    frames = islice((piece for piece in Device([table], loop=True).stream() if piece.is_frame), 250)
    assert [piece.at_s for piece in frames][99::50] == [99, 148.1, 198.1, 247.2]


def test_a_sensor_fault_changes_one_column_in_its_window(table):
    fault = InjectedFault(kind="bias", column="tank_pressure", size=1000, at_s=10, for_s=5)
    expected = values_of(Log(table))
    expected[10:15, 1] += 1000
    np.testing.assert_array_equal(values_of(received(table, "csv", fault)[0]), expected)


@pytest.mark.parametrize(
    ("kind", "counted", "frames"),
    [("cut", "corrupt", 90), ("noise", "lost", 90), ("lost", "lost", 90), ("repeat", "repeated", 100)],
)
def test_line_faults_damage_the_frames_of_their_window(table, kind, counted, frames):
    _, counts = received(table, "binary", InjectedFault(kind=kind, at_s=10, for_s=10, share=1))
    assert (getattr(counts, counted), counts.frames) == (10, frames)


def test_the_same_seed_gives_the_same_faults(table):
    faults = [InjectedFault(kind="noise"), InjectedFault(kind="noise", column="CH4", size=1, for_s=50)]
    assert (
        sent(table, faults=faults, seed=1) == sent(table, faults=faults, seed=1) != sent(table, faults=faults, seed=2)
    )


def test_a_reboot_sends_a_banner_and_starts_the_counter_again(table):
    blocks, counts = received(table, "binary", InjectedFault(kind="reboot", at_s=40))
    assert (seqs_of(blocks), counts.restarts, counts.corrupt) == ([*range(40), *range(60)], 1, 1)


def test_a_silence_loses_its_frames_but_not_the_header(table):
    blocks, _ = received(table, "csv", InjectedFault(kind="silence", for_s=30))
    assert values_of(blocks)[:, 1].tolist() == list(range(30, 100))


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"faults": [InjectedFault(kind="stuck", column="CO2", for_s=1)]}, "no column 'CO2'.*CH4"),
        ({"format": "nmea"}, "positions"),
    ],
)
def test_what_cannot_be_sent_is_refused_before_anything_is(tmp_path, options, problem):
    (path := tmp_path / "log.csv").write_text("time,CH4\n1,2\n")
    with pytest.raises(RoadwatchError, match=problem):
        Device([path], **options).stream()


@pytest.mark.parametrize(
    ("times_s", "pace", "expected_s"),
    [
        ([0, 1, 3], Pace(speed=2), [0.5, 1]),
        ([0, 1, 3], Pace(rate_hz=4), [0.25, 0.25]),
        ([0, 1, 3], Pace(rate_hz=0), []),
        pytest.param([0, 1, 86_400, 86_401], Pace(speed=10), [0.1, 0.5, 0.1], id="a night between logs"),
        pytest.param([0, 3600, 7200, 10_800], Pace(speed=3600), [5 / 3600, 1, 1], id="hourly rows"),
        pytest.param([0, 3600, 7200], Pace(), [5, 10], id="never an hour"),
        pytest.param([5, 6, 1, 2], Pace(), [1, 0.1, 1], id="a step back"),
    ],
)
def test_frames_are_paced(tmp_path, times_s, pace, expected_s):
    (path := tmp_path / "log.csv").write_text("time,CH4\n" + "".join(f"{time_s},2\n" for time_s in times_s))
    assert waits(Device([path]), pace) == pytest.approx(expected_s)


def test_an_outage_takes_real_time_even_in_bulk(table):
    assert sum(waits(Device([table], faults=[InjectedFault(kind="unplug", at_s=5, for_s=3)]), Pace(rate_hz=0))) == 3
