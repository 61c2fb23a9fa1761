"""TCP against plain sockets, and MQTT against Mosquitto."""

import fcntl
import os
import select
import socket
import struct
import termios
import threading
import time
import tty
from contextlib import closing

import pytest
from paho.mqtt.publish import single
from serial import serialposix

from firmware_bridge.limits import MAX_LINE_BYTES
from firmware_bridge.transports.transport import Address, LineSettings, PortAbsentError, PortError, open_transport
from tests.edge.daemon.rig import Broker
from tests.support import wait_until


def opened(address, **line):
    return closing(open_transport(Address(address), LineSettings(**line)))


def read(port):
    assert select.select([port.descriptor], (), (), 60)[0]
    return port.read()


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


def tcp_address(server):
    return f"tcp://127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture
def broker(tmp_path):
    with closing(Broker(tmp_path)) as broker:
        yield broker.start()


def test_tcp_sends_what_was_offered_before_it_connected_and_reports_the_end(server):
    with opened(tcp_address(server)) as port:
        port.offer(b"hello")
        with server.accept()[0] as device:
            assert device.recv(100) == b"hello"
            device.sendall(b"1,2\n")
        assert (read(port), port.is_connected) == (b"1,2\n", True)
        with pytest.raises(PortAbsentError, match="closed by the device"):
            read(port)


def test_a_refused_connection_says_so_and_leaves_nothing_behind():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        before = len(os.listdir("/proc/self/fd")), threading.active_count()  # noqa: PTH208
        for _ in range(20):
            with opened(tcp_address(deaf)) as port, pytest.raises(PortAbsentError, match=r"reached: .*refused"):
                read(port)
            assert not port.is_connected
        wait_until(lambda: (len(os.listdir("/proc/self/fd")), threading.active_count()) <= before, "the threads")  # noqa: PTH208


def test_a_flood_waits_in_the_network_and_a_deaf_device_holds_nothing_up(server):
    with opened(tcp_address(server)) as port, server.accept()[0] as device:
        device.settimeout(0.5)
        with pytest.raises(TimeoutError):
            device.sendall(bytes(64 * 2**20))
        for _ in range(1000):
            port.offer(bytes(65_536))
        assert read(port)


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("tcp://127.0.0.1", "needs a host and a port"),
        ("tcp://:4001", "needs a host and a port"),
        ("tcp://127.0.0.1:port", "not a valid address"),
        ("mqtt://127.0.0.1", "names no topic"),
        ("mqtt://me:secret@127.0.0.1/gas", "takes no user name or password"),
    ],
)
def test_an_address_that_can_never_work_is_refused_at_once(address, cause):
    with pytest.raises(PortError, match=cause) as refusal:
        opened(address)
    assert not isinstance(refusal.value, PortAbsentError)
    assert "secret" not in str(refusal.value)


def test_each_new_message_is_one_line_and_the_brokers_end_is_reported(broker):
    single("gas/now", b"kept from last week", retain=True, qos=1, hostname="127.0.0.1", port=broker.port)
    with opened(f"mqtt://127.0.0.1:{broker.port}/gas/#") as port:
        wait_until(lambda: port.is_connected, "the subscription")
        single("gas/now", b'{\n"CH4": 2}\n', qos=1, hostname="127.0.0.1", port=broker.port)
        assert read(port) == b'{ "CH4": 2}\n'
        broker.stop()
        with pytest.raises(PortAbsentError):
            read(port)


def test_a_message_past_the_limit_is_never_held(broker):
    with opened(f"mqtt://127.0.0.1:{broker.port}/gas") as port:
        wait_until(lambda: port.is_connected, "the subscription")
        single("gas", bytes(2 * MAX_LINE_BYTES), qos=1, hostname="127.0.0.1", port=broker.port)
        with pytest.raises(PortAbsentError, match="over the limit"):
            read(port)


def test_packets_that_come_a_byte_at_a_time_are_read_and_limited_too(server):
    with opened(f"mqtt://127.0.0.1:{server.getsockname()[1]}/gas") as port, server.accept()[0] as broker:
        broker.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        accepted, message, too_long = b"\x20\2\0\0", b"\x30\x09\0\3gas\xff\xff\xff\x7f", b"\x30\xff\xff\xff\x7f"
        for byte in accepted + message + too_long:
            broker.send(bytes([byte]))
            time.sleep(0.02)
        assert read(port) == b"\xff\xff\xff\x7f\n"
        with pytest.raises(PortAbsentError, match="over the limit"):
            read(port)


def test_a_broker_that_wants_a_password_says_so(tmp_path):
    with (
        closing(Broker(tmp_path, "allow_anonymous false").start()) as broker,
        opened(f"mqtt://127.0.0.1:{broker.port}/gas") as port,
        pytest.raises(PortAbsentError, match="refuses us"),
    ):
        read(port)


def test_a_serial_port_keeps_what_came_as_it_opened_and_takes_any_speed():
    master, slave = os.openpty()
    tty.setraw(slave)
    os.write(master, b"time,CH4\r\n")
    with opened(os.ttyname(slave), baud=250_000) as port:
        assert read(port) == b"time,CH4\r\n"
        termios2 = fcntl.ioctl(slave, serialposix.TCGETS2, bytes(44))
    assert struct.unpack("36x2I", termios2) == (250_000, 250_000)
    os.close(master)
    os.close(slave)


def test_a_serial_port_takes_its_framing():
    master, slave = os.openpty()
    with opened(os.ttyname(slave), baud=9600, parity="odd", stop_bits=2):
        _, _, flags, _, speed, *_ = termios.tcgetattr(slave)
    assert speed == termios.B9600
    assert flags & termios.PARODD  # A pseudo-terminal keeps this bit, though it never turns parity on.
    assert flags & termios.CSTOPB
    os.close(master)
    os.close(slave)
