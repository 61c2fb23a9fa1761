import os
import select
import signal
import subprocess
import time
import tty
from contextlib import contextmanager, suppress

import pytest
import serial

from firmware_bridge.emulator.device import Device
from firmware_bridge.emulator.faults import InjectedFault
from firmware_bridge.emulator.pace import Pace
from firmware_bridge.emulator.player import Emulator
from firmware_bridge.emulator.ports import Terminal
from tests.support import ROADWATCH, refusal, wait_until

BULK = Pace(rate_hz=0)


@pytest.fixture
def link(tmp_path):
    return tmp_path / "port"


@contextmanager
def emulating(*arguments):
    with subprocess.Popen([*ROADWATCH, "emulate", *map(str, arguments)]) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def playing(device, link, pace=BULK):
    with Emulator({Terminal(link): device}, pace) as emulator, emulator.playing() as played:
        yield played


def read_to_the_end(port):
    data = b""
    with suppress(OSError):
        while True:
            data += port.read(port.in_waiting or 1)
    return data


def test_a_pyserial_reader_gets_every_byte_and_the_link_goes(table, link):
    table.write_bytes(table.read_bytes() * 40)
    with emulating(table, "--link", link, "--rate", 0) as process:
        wait_until(link.exists, "the link")
        with serial.Serial(str(link)) as port:
            assert read_to_the_end(port) == table.read_bytes()
        assert process.wait() == 0
    assert not link.is_symlink()


def test_a_reader_that_flushes_late_loses_nothing(table, link):
    with playing(Device([table]), link), serial.Serial(str(link)) as port:
        wait_until(lambda: port.in_waiting, "the first byte")
        port.reset_input_buffer()
        assert port.read(table.stat().st_size) == table.read_bytes()


def test_it_stays_until_the_last_byte_is_taken(table, link):
    with playing(Device([table]), link) as played, serial.Serial(str(link)) as port:
        port.read(table.stat().st_size - 1)
        with pytest.raises(TimeoutError):
            played.result(timeout=0.2)
        assert port.read() == b"\n"
        played.result()


def test_a_second_reader_is_sent_the_header_first(table, link):
    header = table.read_bytes().splitlines(keepends=True)[0]
    terminal = Terminal(link)
    with Emulator({terminal: Device([table], loop=True)}, BULK) as emulator, emulator.playing():
        with serial.Serial(str(link)) as port:
            port.read(500)
        wait_until(lambda: not terminal.has_reader, "the reader to be missed")
        with serial.Serial(str(link)) as port:
            assert port.readline() == header


def test_a_reader_that_talks_back_is_never_blocked(table, link):
    with playing(Device([table], loop=True), link), serial.Serial(str(link), write_timeout=60) as port:
        assert port.read(4) == b"time"
        assert port.write(b"\1" * 200_000) == 200_000


def test_after_an_unplug_the_link_leads_to_a_new_terminal(table, link):
    header, *rows = table.read_bytes().splitlines(keepends=True)
    device = Device([table], faults=[InjectedFault(kind="unplug", at_s=49.9, for_s=0.2)])
    with playing(device, link):
        with serial.Serial(str(link)) as port:
            assert read_to_the_end(port) == b"".join([header, *rows[:50]])
        wait_until(link.exists, "the new link")
        with serial.Serial(str(link)) as port:
            expected = b"".join([header, *rows[51:]])
            assert port.read(len(expected)) == expected


@pytest.mark.parametrize("pace", [Pace(rate_hz=250), Pace(speed=250), Pace(rate_hz=0, baud=85_000)])
def test_a_paced_stream_is_never_early(table, link, pace):
    with playing(Device([table]), link, pace):
        opened_s = time.monotonic()
        with serial.Serial(str(link)) as port:
            assert port.read(table.stat().st_size) == table.read_bytes()
        assert time.monotonic() - opened_s > 0.35


def test_it_drives_a_port_that_exists_already(table):
    far_end, adapter = os.openpty()
    tty.setraw(adapter)
    with emulating(table, "--port", os.ttyname(adapter), "--baud", 9600, "--rate", 0) as process:
        data = b""
        while len(data) < table.stat().st_size and select.select([far_end], [], [], 90)[0]:
            data += os.read(far_end, 4096)
        assert (data, process.wait()) == (table.read_bytes(), 0)
    os.close(far_end)
    os.close(adapter)


def test_a_stale_link_is_replaced_and_sigterm_removes_it(table, link):
    link.symlink_to("gone")
    with emulating(table, "--link", link, "--fault", "bias,column=CH4,size=1,for_s=9") as process:
        wait_until(link.exists, "the link")
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0
    assert not link.is_symlink()


def test_a_file_is_never_replaced_by_the_link(table):
    before = table.read_bytes()
    assert "not a link" in refusal("emulate", table, "--link", table)
    assert table.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["absent.csv"], "absent.csv"),
        (["--rate", 1, "--speed", 1], "not both"),
        (["--fault", "drift,colum=CH4"], "column"),
    ],
)
def test_mistakes_get_a_message_and_leave_no_link(table, link, arguments, problem):
    assert problem in refusal("emulate", table, "--link", link, *arguments)
    assert not link.is_symlink()
