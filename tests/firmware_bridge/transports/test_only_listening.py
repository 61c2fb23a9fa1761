"""No adapter takes part in a vehicle's bus unless the user asked for that, and none holds the daemon up."""

import json
import os
import threading
from contextlib import closing

import can
import pytest

from firmware_bridge.transports import slcan
from firmware_bridge.transports.transport import NotSilentError, PortAbsentError
from tests.edge.daemon.rig import Rig
from tests.firmware_bridge.transports import adapters
from tests.firmware_bridge.transports.adapters import plugged_in
from tests.firmware_bridge.transports.test_can import frames_from, opened
from tests.support import program, refusal, wait_until

SILENT = [adapters.Lawicel, adapters.Elmue, adapters.WeAct]
NEVER_SILENT = [adapters.StockCanable, adapters.CanableFork, adapters.WithoutListening]


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(slcan, "OPEN_AGAIN_AFTER_S", 0.5)


@pytest.mark.parametrize("bus_bitrate", [250_000, 500_000])
@pytest.mark.parametrize("kind", SILENT)
def test_an_adapter_with_a_silent_mode_finds_the_bitrate_without_a_sound(kind, bus_bitrate, tmp_path):
    with plugged_in(firmware := kind(bus_bitrate), tmp_path / "can") as address, closing(opened(address)) as port:
        port.offer(b"t1231AA\r")
        assert frames_from(port, 3)
    assert firmware.acknowledged_at == set()


@pytest.mark.parametrize("kind", NEVER_SILENT)
def test_an_adapter_with_no_silent_mode_is_left_closed(kind, tmp_path):
    with (
        plugged_in(firmware := kind(), tmp_path / "can") as address,
        closing(opened(address, bitrate=250_000)) as port,
        pytest.raises(NotSilentError, match=r"no silent mode.*--acknowledge"),
    ):
        frames_from(port, 1)
    assert firmware.acknowledged_at == set()


@pytest.mark.parametrize("kind", SILENT + NEVER_SILENT)
def test_any_adapter_acknowledges_when_asked_to_and_only_at_the_stated_bitrate(kind, tmp_path):
    firmware = kind()
    firmware.is_silent = True  # As an earlier run left it.
    with (
        plugged_in(firmware, tmp_path / "can") as address,
        closing(opened(address, bitrate=250_000, acknowledge=True)) as port,
    ):
        wait_until(lambda: frames_from(port, 1) and firmware.acknowledged_at, "an acknowledgement")
    assert firmware.acknowledged_at == {250_000}


def test_acknowledging_needs_a_bitrate():
    assert "needs the bus's `bitrate`" in refusal("run", "--port", "slcan://can", "--acknowledge")


def test_the_search_goes_on_after_a_frame_has_been_heard(tmp_path):
    with plugged_in(firmware := adapters.Lawicel(), tmp_path / "can") as address, closing(opened(address)) as port:
        frames_from(port, 1)
        firmware.bus_bitrate = 500_000
        wait_until(lambda: b"#" in port.read() and firmware.bitrate == 500_000, "frames at the other bitrate", 20)


def test_the_daemon_is_blind_on_a_stock_canable_and_names_a_wrong_bitrate_on_another(tmp_path):
    with (
        Rig(tmp_path) as rig,
        plugged_in(canable := adapters.StockCanable(), tmp_path / "a") as first,
        plugged_in(adapters.Lawicel(), tmp_path / "b") as second,
    ):
        daemon = rig.run_config(
            f'[sources.canable]\nport = "{first}"\n[sources.wrong]\nport = "{second}"\nbitrate = 500000'
        )
        sources = daemon.until_status(lambda status: status.sources["wrong"].state == "silent").sources
        daemon.stop()
    assert "500000 bit/s" in sources["wrong"].problem
    assert (sources["canable"].state, canable.acknowledged_at) == ("blind", set())
    (event,) = [event for event in daemon.events() if event["source"] == "canable"]
    assert (event["event"], "candleLight" in event["reason"]) == ("source_blind", True)
    assert "canable: reading" not in daemon.log


@pytest.fixture
def driver(monkeypatch):
    """The settings that python-can is asked to open a bus with. It gives a virtual one."""
    calls, real = [], can.Bus
    monkeypatch.setattr(can, "Bus", lambda *_, **settings: calls.append(settings) or real("truck", "virtual"))
    return calls


def connected(address, **line):
    with closing(opened(address, **line)) as port:
        return wait_until(lambda: port.read() or port.is_connected, "the interface")


def test_a_driver_with_no_listen_only_mode_is_not_called(driver):
    with pytest.raises(NotSilentError, match="--acknowledge"):
        connected("ixxat://0", bitrate=250_000)
    assert driver == []
    connected("ixxat://0", bitrate=250_000, acknowledge=True)
    connected("cantact://0", bitrate=250_000)
    assert [(call["bitrate"], call.get("monitor")) for call in driver] == [(250_000, None), (250_000, True)]


@pytest.fixture
def show_link(tmp_path, monkeypatch):
    """This kernel may have no CAN, so `ip` is played by a script that prints what it does for an interface."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def show(kind="can", flags=("NOARP", "UP"), **settings):
        settings = {"bittiming": {"bitrate": 250_000}, "ctrlmode_supported": ["LISTEN-ONLY"]} | settings
        link = {"ifname": "can0", "flags": flags, "linkinfo": {"info_kind": kind, "info_data": settings}}
        (tmp_path / "ip").write_text(f"#!/bin/sh\necho '{json.dumps([link])}'\n")
        (tmp_path / "ip").chmod(0o755)

    return show


@pytest.mark.parametrize(
    ("link", "line", "problem"),
    [
        ({"ctrlmode": ["LISTEN-ONLY"]}, {}, None),
        ({"kind": "vcan"}, {}, None),
        ({}, {"acknowledge": True, "bitrate": 250_000}, None),
        ({}, {"bitrate": 250_000}, "not in listen-only mode.*listen-only on"),
        ({}, {"acknowledge": True, "bitrate": 500_000}, "set to 250000"),
        ({"flags": ["NOARP"], "ctrlmode": ["LISTEN-ONLY"]}, {}, "is down"),
    ],
)
def test_socketcan_is_read_only_if_it_is_up_and_known_to_be_harmless(link, line, problem, show_link, driver):
    show_link(**link)
    if problem:
        with pytest.raises(PortAbsentError, match=problem):
            connected("socketcan://can0", **line)
    else:
        connected("socketcan://can0", **line)
    assert len(driver) == (problem is None)


def test_the_real_ip_command_is_understood(monkeypatch):
    monkeypatch.setenv("PATH", program("ip").removesuffix("/ip"))
    with pytest.raises(NotSilentError):
        connected("socketcan://lo")
    with pytest.raises(PortAbsentError, match="is absent"):
        connected("socketcan://can77")


def test_an_interface_that_is_down_is_reported_once_and_never_as_read(show_link, tmp_path):
    show_link(flags=["NOARP"])
    with Rig(tmp_path) as rig:
        daemon = rig.run("--port", "socketcan://can0", "--state", rig.state)
        daemon.until_status(lambda status: status.uptime_s > 3)
        daemon.stop()
    assert (daemon.log.count("is down"), "reading" in daemon.log) == (1, False)


def test_a_driver_that_blocks_holds_up_no_read(monkeypatch):
    released, was_released = threading.Event(), []
    with can.Bus("truck", "virtual") as bus:
        monkeypatch.setattr(bus, "recv", lambda _: was_released.append(released.wait(5)))
        monkeypatch.setattr(can, "Bus", lambda *_, **__: bus)
        with closing(opened("seeedstudio:///dev/ttyUSB0", bitrate=250_000)) as port:
            assert port.read() == b""
            released.set()
            assert wait_until(lambda: was_released, "the driver's return")[0]
