"""`roadwatch setup`: the questions that it asks, and what it shows."""

import logging
import os
import secrets
import sys
import time
from contextlib import suppress
from pathlib import Path

import click
import segno
from segno.helpers import make_wifi_data

from edge.bundle.manifest import BundleError, decode_versioned
from edge.daemon.config import CabSettings, Config
from edge.daemon.frame_rate import FIRST_FRAME_WAIT_S
from edge.daemon.status import current_status
from edge.daemon.status_text import render
from edge.recordings.output import printable
from edge.setup.boot_files import LOOK_AGAIN, boot_file, erase, is_on_boot_partition
from edge.setup.config_file import ConfigFile
from edge.setup.devices import Probed, can_interfaces, new_among, probe_all, serial_ports
from edge.setup.hotspot import HOTSPOT_ADDRESS, has_wifi, set_hotspot
from edge.setup.services import CAB_UNIT, add_user, is_enabled, start_services
from edge.system.enrolment import ENROLMENT_FORMAT_VERSION, MAX_ENROLMENT_BYTES, Enrolment
from edge.system.state import SYSTEM_STATE, StateFolder
from edge.system.systemd import DEFAULT_CONFIG, TOKEN_FILE
from edge.watch.server import own_addresses
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.flags import PATH
from firmware_bridge.transports.transport import Address, listening_address

_START_WAIT_S = 2 * FIRST_FRAME_WAIT_S

log = logging.getLogger(__name__)


@click.command()
@click.argument("enrolment", type=PATH, required=False)
@click.option("--port", "named", metavar="PORT", type=Address, multiple=True, help="A device on a network, say.")
@click.option("--ask/--no-ask", "may_ask", default=True, help="Send known instruments' read requests to silent ports.")
@click.option("--cab/--no-cab", default=None, help="Serve the cab's page to phones.  [default: as it was]")
@click.option("--hotspot/--no-hotspot", default=None, help="Give them a Wi-Fi network too.  [default: as it was]")
@click.option("-y", "--yes", is_flag=True, help="Ask no questions, as when there is no terminal.")
@click.option("--config", "config_only", type=PATH, help="Only write this config, and leave the system as it is.")
def setup(
    enrolment: Path | None,
    named: tuple[Address, ...],
    may_ask: bool,
    cab: bool | None,
    hotspot: bool | None,
    yes: bool,
    config_only: Path | None,
) -> None:
    """Find this gateway's devices, write its config, and start its services, now and at every boot.

    ENROLMENT, from `fleet enrol`, joins it to a fleet. One on the boot partition is found without being named, and is
    then removed. Run this again after you have added a device or edited the config: your edits are kept.

    \b
    Example:
      sudo roadwatch setup van-12.enrolment
    """
    asks, template = sys.stdin.isatty() and not yes, None
    if not config_only:
        if os.geteuid() or not Path("/run/systemd/system").is_dir():
            raise RoadwatchError(
                "This needs sudo, and a system that runs systemd. To only write a config, add --config."
            )
        add_user()
        enrolment, template = enrolment or boot_file("*.enrolment"), boot_file("roadwatch.toml")
    file = ConfigFile(config_only or DEFAULT_CONFIG, template)
    if enrolment:
        file.join_fleet(_read(enrolment))
    buses = [] if config_only else can_interfaces()
    if ports := new_among([*named, *buses, *([] if config_only else serial_ports())], file.config):
        click.echo(f"Listening to {', '.join(ports)}. A silent port takes up to two minutes.")
    for probed in probe_all(ports, may_ask):
        _offer(probed, file, asks, probed.port in named)
    _choose_cab(file, cab, hotspot, asks and not config_only)
    file.save()
    click.echo(f"\nWrote {file.path}.")
    if not config_only:
        _apply(file.config, enrolment, buses)
    if enrolment and enrolment.exists():
        click.echo(f"Delete {enrolment}: it holds the vehicle's password.")


def _read(path: Path) -> Enrolment:
    try:
        with path.open("rb") as file:
            return decode_versioned(file.read(MAX_ENROLMENT_BYTES), Enrolment, ENROLMENT_FORMAT_VERSION)
    except BundleError as error:
        raise RoadwatchError(f"{path} is not a file from `roadwatch fleet enrol`: {error}.") from error


def _offer(probed: Probed, file: ConfigFile, asks: bool, is_named: bool) -> None:
    port, report = probed.port, probed.report
    click.echo("\n" + printable(f"{port}: {probed.problem}".rstrip()))
    if report is None:
        return
    click.echo("\n".join(printable(f"  {line}") for line in report.remarks))
    if known := next((name for name, source in file.config.sources.items() if source.port == port), None):
        file.set({"bitrate": report.table.get("bitrate")}, "sources", known)
        return
    is_wanted = report.table.get("device") != "elm327" or is_named  # Nothing reaches a vehicle's bus unasked.
    if not is_wanted:
        click.echo(f"  Reading it sends requests to the car. It is used only if you say so, or give --port {port}.")
    if click.confirm("  Use it?", default=is_wanted) if asks else is_wanted:
        if asks and report.kind == "analyser":
            question = "  How many seconds does air take from the inlet to it, if you know?"
            report.table["inlet_delay_s"] = click.prompt(question, 0.0, type=click.FloatRange(0, 600)) or None
        file.add_source(report.kind, report.table)


def _choose_cab(file: ConfigFile, cab: bool | None, hotspot: bool | None, asks: bool) -> None:
    before = file.config.cab
    if cab is None:
        cab = bool(before or hotspot or (file.path == DEFAULT_CONFIG and is_enabled(CAB_UNIT)))
        cab = click.confirm("\nServe the cab's page to phones?", cab) if asks and not hotspot else cab
    if not cab:
        file.set({"cab": None})
        return
    before = before or CabSettings()
    if hotspot is None:
        hotspot = bool(before.hotspot)
        question = "Give them a Wi-Fi hotspot? The gateway then joins no other Wi-Fi network"
        hotspot = click.confirm(question, hotspot) if asks and has_wifi() else hotspot
    elif hotspot and not has_wifi():
        raise RoadwatchError("A hotspot needs a Wi-Fi adapter, and NetworkManager.")
    name = before.hotspot or f"roadwatch-{file.vehicle}"[:32]
    password = before.hotspot_password or secrets.token_hex(8)
    file.set({"listen": before.listen}, "cab")
    file.set({"hotspot": name if hotspot else None, "hotspot_password": password if hotspot else None}, "cab")


def _apply(config: Config, enrolment: Path | None, buses: list[Address]) -> None:
    is_from_bench = bool(enrolment and is_on_boot_partition(enrolment))
    lacks_bus = buses and not any(source.port in buses for source in config.sources.values())
    if is_from_bench:
        LOOK_AGAIN.touch()
    start_services(config)
    if config.sources:
        _show_status(StateFolder(config.state or SYSTEM_STATE))
    if config.cab:
        _show_links(config.cab)
    if config.sources and not lacks_bus:
        LOOK_AGAIN.unlink(missing_ok=True)
    if enrolment and is_from_bench:
        erase(enrolment)
    if not config.sources:
        again = "It is looked for again at every boot" if LOOK_AGAIN.exists() else "Switch one on, and run this again"
        log.warning(f"No device was found, so the daemon is not running. {again}.")
    set_hotspot(config.cab)  # This comes last, as it ends a login over Wi-Fi.


def _show_status(state: StateFolder) -> None:
    deadline_s = time.monotonic() + _START_WAIT_S
    while True:
        status = current_status(state)
        is_connected = status.uplink is None or status.uplink.connected
        is_reading = all(source.state in ("live", "parked") for source in status.sources.values())
        if (status.daemon == "running" and is_connected and is_reading) or time.monotonic() > deadline_s:
            break
        time.sleep(0.5)
    click.echo(f"\n{render(status)}")


def _show_links(cab: CabSettings) -> None:
    host, port = listening_address(cab.listen)
    hosts = own_addresses() if host in ("0.0.0.0", "::") else [host]
    if cab.hotspot:
        hosts = [HOTSPOT_ADDRESS]
        click.echo("\n" + printable(f"Join the Wi-Fi network {cab.hotspot}, whose password is {cab.hotspot_password}"))
        _show_qr_code(make_wifi_data(cab.hotspot, cab.hotspot_password, "WPA"))
    query, deadline_s = "", time.monotonic() + _START_WAIT_S
    while not query and time.monotonic() < deadline_s:  # The page's service makes the token as it first starts.
        with suppress(FileNotFoundError):
            query = f"?token={TOKEN_FILE.read_text().strip()}"
        time.sleep(0.1)
    links = [f"http://{each}:{port}/{query}" for each in hosts]
    click.echo(f"\nThe cab's page is at {' and '.join(links)}")
    _show_qr_code(links[0])


def _show_qr_code(text: str) -> None:
    segno.make_qr(text).terminal(compact=True)
