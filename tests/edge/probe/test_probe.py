import os
import re
import select
import termios
import threading
import tomllib
from contextlib import contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.daemon.config import source_settings
from edge.probe.identify import identify
from firmware_bridge.channels import CH4, LATITUDE, find_column
from firmware_bridge.emulator.device import Device
from firmware_bridge.logs import Log
from tests.edge.daemon.conftest import rig  # noqa: F401
from tests.edge.daemon.test_devices import drive, playing  # noqa: F401
from tests.firmware_bridge.formats.test_text import fed
from tests.support import public_data, refusal, roadwatch

# ruff: noqa: F811  (fixtures)

INSTRUMENTS = {
    "instruments/picarro_g2301.dat": "picarro",
    "methane_survey/CFADS2274-20170315-162958Z-DataLog_User.dat": "picarro",
    "instruments/lgr_134ppm.csv": "lgr",
    "instruments/lgr_day_first.txt": "lgr",
    "instruments/licor_li7810.data": "csv",
    "instruments/gps_clean.nmea": "nmea",
    "instruments/gps_cold_boot.nmea": "nmea",
    "releases/rotterdam_aerodyne.csv": "csv",
    "releases/rotterdam_g2301.csv": "csv",
    "releases/rotterdam_miro.csv": "csv",
    "releases/utrecht1_g4302.csv": "csv",
}


def last_reading(blocks):
    block = blocks[-1]
    column = next(at for wanted in (CH4, LATITUDE) if (at := find_column(wanted, block.layout.channels)) is not None)
    return block.time_s[-1], block.cells.text(column)[-1]


def read_with(table, data):
    return fed(source_settings({"port": "port", **table}).decoder(), data)


@pytest.mark.parametrize(("name", "expected"), INSTRUMENTS.items())
def test_each_real_instrument_is_named_and_its_table_reads_it_with_the_header_gone(name, expected, tmp_path):
    sent = b"".join(public_data(name).read_bytes().splitlines(keepends=True)[:40])
    (tmp_path / "log").write_bytes(sent)
    table = identify(sent).table
    assert expected in table.values()
    for data in (sent, sent[len(sent) // 2 :]):
        assert last_reading(read_with(table, data)) == last_reading(list(Log(tmp_path / "log")))


@pytest.mark.parametrize(("name", "expected"), INSTRUMENTS.items())
def test_each_real_instrument_is_named_when_joined_partway(name, expected):
    sent = b"".join(public_data(name).read_bytes().splitlines(keepends=True)[:40])
    assert expected in identify(sent[len(sent) * 2 // 5 :]).table.values()


def test_the_binary_protocol_is_named_when_joined_partway(drive):
    sent = b"".join(piece.data for piece in Device([drive], "binary").stream())
    finding = identify(sent[len(sent) // 2 :])
    assert (finding.table, finding.frames > 10) == ({"format": "binary"}, True)


def test_a_gas_is_guessed_only_where_one_column_reads_like_it():
    assert identify(b"1700000002,21.5,1.99,415.3\n" * 4).table["columns"] == ["time", "column_2", "CH4", "CO2"]
    assert "CH4" not in identify(b"1700000002,2.6,21.5,1.99\n" * 4).table["columns"]


def test_an_analyser_that_is_warming_up_is_named_with_its_error():
    finding = identify(b"ERR:3001\t2023-11-14 22:13:20.123\n\r" * 3, was_asked=True)
    assert (finding.table["device"], finding.frames) == ("picarro", 0)
    assert "not measuring" in finding.why_no_frames


@given(st.binary() | st.text('0123456789.,;: -/\t\r\n"$*CH4{}ERtime').map(str.encode), st.booleans())
def test_no_bytes_break_it(sample, was_asked):
    finding = identify(sample, was_asked=was_asked)
    assert finding is None or source_settings({"port": "port", **finding.table})


@pytest.mark.parametrize(
    ("device", "scheme", "option"),
    [("picarro", "", "--ask"), ("aeris", "", None), ("li7810", "mqtt", None), ("gpsd", "tcp", None)],
)
def test_the_printed_table_runs_as_it_is(rig, drive, device, scheme, option):
    with playing(rig, drive, device, scheme, loop=True) as port:
        printed = roadwatch("probe", port, *filter(None, [option])).stdout
        [table] = tomllib.loads(printed)["sources"].values()
        assert table["device"] == device
        assert device == "gpsd" or "1 a second" in printed
        (rig.folder / "config.toml").write_text(printed)
        daemon = rig.run("--config", rig.folder / "config.toml", "--state", rig.state, "--frames", 5)
        assert daemon.wait() == 0
    assert device == "gpsd" or 1.9 < daemon.frames()[-1]["methane"]["ch4_ppm"] < 7


def test_a_vehicles_adapters_are_named(rig, tmp_path):
    (tmp_path / "car.csv").write_text("time,engine_speed (rpm)\n1,800\n2,810\n")
    with playing(rig, tmp_path / "car.csv", "elm327", loop=True) as port:
        [table] = tomllib.loads(roadwatch("probe", port, "--ask").stdout)["sources"].values()
    assert (table["device"], table["baud"]) == ("elm327", 38_400)
    assert identify(b"7D\rT0CF004008F07D7D0000000000\r" * 2).table == {"device": "j1939"}


@contextmanager
def device_at(baud, link, row):
    """Its rows come out as noise unless the terminal is set to its speed. Gives all that it was sent."""
    master, slave = os.openpty()
    link.symlink_to(os.ttyname(slave))
    heard, done = bytearray(), threading.Event()

    def send():
        while not done.wait(0.1):
            *_, local_flags, speed, _, _ = termios.tcgetattr(slave)
            if not local_flags & termios.ECHO:  # The probe has opened it.
                os.write(master, row if speed == baud else bytes(byte * 37 % 256 for byte in row))
            if select.select([master], (), (), 0)[0]:
                heard.extend(os.read(master, 4096))

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield heard
    finally:
        done.set()
        thread.join()
        os.close(master)
        os.close(slave)


def test_it_finds_the_baud_rate_and_sends_nothing(tmp_path):
    sentence = b"$GPRMC,120000.000,A,4136.000000,N,09336.000000,W,,,141123,,*"
    checksum = 0
    for byte in sentence[1:-1]:
        checksum ^= byte
    with device_at(termios.B9600, tmp_path / "port", b"%s%02X\r\n" % (sentence, checksum)) as heard:
        printed = roadwatch("probe", tmp_path / "port").stdout
    assert tomllib.loads(printed)["sources"] == {
        "gps": {"port": str(tmp_path / "port"), "baud": 9600, "format": "nmea"}
    }
    assert "latitude 41.6 deg" in printed
    assert heard == b""


@pytest.mark.parametrize(
    ("row", "baud", "said"),
    [
        (b"", termios.B9600, "try again with --ask"),
        (b"hello there\r\n", termios.B9600, "hello there.*no format that roadwatch knows"),
        (b"1700000000,1.98\r\n", termios.B300, "no text at any speed tried .9600."),
    ],
)
def test_a_failure_says_what_was_seen_and_what_to_try(tmp_path, row, baud, said):
    with device_at(baud, tmp_path / "port", row) as heard:
        assert re.search(said, refusal("probe", tmp_path / "port", "--baud", 9600, "--seconds", 1))
    assert heard == b""
