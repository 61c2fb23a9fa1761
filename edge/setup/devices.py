"""Finding the devices that are plugged in, and that the config does not have yet."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from serial.tools import list_ports

from edge.daemon.config import Config
from edge.probe.report import Report, report_on
from edge.probe.search import BAUDS, USUAL_WAIT_S, Search
from edge.system.programs import run_program
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.profiles import load_profile
from firmware_bridge.transports.slcan import USUAL_BITRATES
from firmware_bridge.transports.transport import Address, LineSettings

_CAN_LINK_TYPE = "280"
_BUS_WAIT_S = 3.0
_PINS = Path("/dev/serial0")


class Probed(NamedTuple):
    port: Address
    report: Report | None
    problem: str = ""


def can_interfaces() -> list[Address]:
    links = sorted(Path("/sys/class/net").glob("*/type"))
    return [Address(f"socketcan://{link.parent.name}") for link in links if link.read_text().strip() == _CAN_LINK_TYPE]


def serial_ports() -> Iterator[Address]:
    """A port that is a console, or that another program has open, is left alone. So is a modem that is in use."""
    holders = {f"/dev/{name}": "the console" for name in Path("/sys/class/tty/console/active").read_text().split()}
    for descriptor in Path("/proc").glob("[0-9]*/fd/*"):
        with suppress(OSError):  # The process has ended.
            holders.setdefault(str(descriptor.readlink()), (descriptor.parents[1] / "comm").read_text().strip())
    for device in sorted({port.device for port in list_ports.comports()} | {str(_PINS.resolve())}):
        if holders.get(device) == "gpsd":
            yield Address(load_profile("gpsd").source["port"])
        elif Path(device).exists() and device not in holders:
            yield Address(device)


def new_among(ports: Sequence[Address], config: Config) -> list[Address]:
    """Leave out the ports that the config has, but for a CAN interface whose bitrate is still to be found."""
    sources = (each for each in config.sources.values() if each.bitrate or each.port.scheme != "socketcan")
    known = {_device(source.port) for source in sources}
    return [port for device, port in {_device(port): port for port in ports}.items() if device not in known]


def _device(port: Address) -> str:
    return str(Path(port.rpartition("://")[2]).resolve()) if port.scheme in ("", "slcan") else port


def probe_all(ports: Sequence[Address], may_ask: bool) -> list[Probed]:
    """The ports are heard side by side, since a silent one takes over a minute."""

    def probe(port: Address) -> Probed:
        try:
            return Probed(port, _probe_bus(port) if port.scheme == "socketcan" else _probe(port, may_ask))
        except RoadwatchError as error:
            return Probed(port, None, str(error))

    logging.getLogger(Search.__module__).setLevel(logging.WARNING)  # The ports' steps would be shown jumbled.
    with ThreadPoolExecutor(max(len(ports), 1)) as threads:
        return list(threads.map(probe, ports))


def _probe(port: Address, may_ask: bool, wait_s: float = USUAL_WAIT_S) -> Report:
    search = Search(port, LineSettings(), BAUDS, wait_s, may_ask)
    return report_on(search.address, search.run())


def _probe_bus(port: Address) -> Report:
    """A controller that only listens disturbs no bus at the wrong bitrate, so each usual one is tried."""
    interface = port.partition("://")[2]
    if not is_controller(interface):
        return _probe(port, False, _BUS_WAIT_S)
    for bitrate in USUAL_BITRATES:
        run_program("ip", "link", "set", interface, "down")
        run_program("ip", "link", "set", interface, "up", "type", "can", "bitrate", str(bitrate), "listen-only", "on")
        with suppress(RoadwatchError):
            report = _probe(port, False, _BUS_WAIT_S)
            report.table["bitrate"] = bitrate
            return report
    raise RoadwatchError(f"No frame came at {' or '.join(map(str, USUAL_BITRATES))} bit/s. Is the key on?")


def is_controller(interface: str) -> bool:
    """A virtual interface has no bitrate. One that is absent may be an adapter that is plugged in later."""
    return not Path("/sys/devices/virtual/net", interface).exists()
