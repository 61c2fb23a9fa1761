"""A fast line is read in batches, and each frame keeps its own time of arrival."""

import fcntl
import os
import sys
import termios
import tty

import numpy as np
import pytest

from edge.daemon.config import load_config
from edge.daemon.source import REST_S, Source
from edge.scoring.states import SourceStates
from tests.support import wait_until


@pytest.fixture
def line(tmp_path):
    """Sends rows at a rate for some seconds of made-up time, and reads as the daemon's loop would."""
    device, port = os.openpty()
    tty.setraw(port)
    (config := tmp_path / "config.toml").write_text(f'[sources.a]\nport = "{os.ttyname(port)}"\nformat = "csv"\n')
    source = Source("a", load_config(config).sources["a"], SourceStates(), 1000.0)
    source.open()
    os.write(device, b"CH4 (ppm),CO2\n")

    def send(rate_hz, seconds, padding=0):
        sent_s, arrived_s, reads, unread = 1000 + np.arange(1, rate_hz * seconds + 1) / rate_hz, [], 0, 0
        for number, now_s in enumerate(sent_s.tolist(), 1):
            unread += os.write(device, b"2.0,%b400\n" % (b" " * padding))
            if now_s >= source.rests_until_s - 1e-9:
                wait_until(lambda: waiting_bytes(port) >= unread, "the terminal")  # noqa: B023
                arrived_s += [
                    each for block in source.read(max(now_s, source.rests_until_s)) for each in block.arrival_s
                ]
                reads, unread = reads + 1, 0
            if number % rate_hz == 0:
                source.tick(now_s)
        return sent_s[: len(arrived_s)], np.array(arrived_s), reads

    yield send
    source.close()


def waiting_bytes(port):
    return int.from_bytes(fcntl.ioctl(port, termios.FIONREAD, bytes(4)), sys.byteorder)


def test_at_100_hz_five_frames_share_a_read_and_each_keeps_its_arrival(line):
    sent_s, arrived_s, reads = line(100, 5)
    assert reads <= 100 + 4 / REST_S + 1  # The first second shows the rate.
    assert (len(arrived_s) > 490, arrived_s[20:]) == (True, pytest.approx(sent_s[20:], abs=1e-3, rel=0))


@pytest.mark.parametrize(("rate_hz", "padding"), [(10, 0), (25, 0), (100, 2000)])
def test_a_slow_line_and_one_that_would_fill_its_port_are_read_at_once(line, rate_hz, padding):
    _, arrived_s, reads = line(rate_hz, 3, padding)
    assert len(arrived_s) == reads == 3 * rate_hz
