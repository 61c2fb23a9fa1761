"""Making systemd follow the config, now and at every boot."""

import logging
import re
import shutil
from pathlib import Path

from edge.daemon.config import Config
from edge.setup.devices import can_interfaces, is_controller
from edge.system.programs import run_program
from edge.system.state import SYSTEM_STATE
from edge.system.systemd import DAEMON_USER, DEFAULT_CONFIG, DEFAULT_LISTEN, UNITS, drop_in, own_command, unit_settings
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.files import write_file
from firmware_bridge.transports.slcan import USUAL_BITRATES
from firmware_bridge.transports.transport import Address

CAB_UNIT = "roadwatch-watch.service"
_DAEMON_UNIT = "roadwatch.service"
_DROP_IN = "10-setup.conf"
"""What the user writes with `systemctl edit` sorts after this, and so outranks it."""
_LOCAL, _PACKAGED = Path("/etc/systemd/system"), Path("/usr/lib/systemd/system")
_UNPACKAGED = Path("/usr/local/lib/systemd/system")

log = logging.getLogger(__name__)


def add_user() -> None:
    run_program("systemd-sysusers", str(UNITS / "roadwatch.sysusers"))


def is_enabled(unit: str) -> bool:
    return any(_LOCAL.glob(f"*.wants/{unit}"))


def _can_unit(port: Address) -> str:
    return "roadwatch-can@{}.service".format(port.partition("://")[2].replace("-", r"\x2d"))


def can_units(config: Config) -> dict[str, dict[str, str]]:
    """Return the settings of the unit that brings up each CAN interface. Raises RoadwatchError."""
    units = {}
    for source in config.sources.values():
        interface = source.port.partition("://")[2]
        if source.port.scheme == "socketcan" and is_controller(interface):
            if not re.fullmatch(r"\w[\w.-]{0,14}", interface, re.ASCII):
                raise RoadwatchError(f"{interface!r} cannot be the name of a CAN interface.")
            mode = f"BITRATE={source.bitrate or USUAL_BITRATES[0]} LISTEN_ONLY={'off' if source.acknowledge else 'on'}"
            units[_can_unit(source.port)] = {"Environment": mode}
    return units


def start_services(config: Config) -> None:
    """Raises RoadwatchError or OSError."""
    state, buses = config.state or SYSTEM_STATE, can_units(config)
    if not state.exists():
        state.mkdir(mode=0o750, parents=True)
        shutil.chown(state, DAEMON_USER, DAEMON_USER)
    listen = config.cab.listen if config.cab else DEFAULT_LISTEN
    wanted = {each.stem: False for each in _LOCAL.glob("roadwatch-can@*.service.d")} | dict.fromkeys(buses, True)
    wanted |= {CAB_UNIT: bool(config.cab), "roadwatch-update.timer": bool(config.update)}
    wanted[_DAEMON_UNIT] = bool(config.sources)
    _install_units()
    fitted = unit_settings(own_command(), DEFAULT_CONFIG, state, config.memory_budget_mib, listen) | buses
    for unit, settings in fitted.items():
        (folder := _LOCAL / f"{unit}.d").mkdir(exist_ok=True)
        write_file(folder / _DROP_IN, drop_in(unit, settings).encode(), 0o644)
    on, off = ([unit for unit in wanted if wanted[unit] is choice] for choice in (True, False))
    # Enabling a unit anew points its links at the file that is now in force.
    run_program("systemctl", "reenable", "roadwatch-setup.service", *on)
    if off:
        run_program("systemctl", "disable", "--now", *off)
    run_program("sync")
    run_program("systemctl", "stop", _DAEMON_UNIT)  # It would raise an alarm as its bus went down.
    unplugged = buses.keys() - map(_can_unit, can_interfaces())  # systemd would wait for these.
    if present := [unit for unit in on if unit not in unplugged]:
        run_program("systemctl", "restart", *present)
    if "memory" not in Path("/sys/fs/cgroup/cgroup.controllers").read_text().split():
        log.warning("The memory limits have no effect. Add cgroup_enable=memory to cmdline.txt, and reboot.")


def _install_units() -> None:
    """The package brings the units. After `pip install` they are copied to where systemd also looks."""
    for unit in (*UNITS.glob("*.service"), *UNITS.glob("*.timer")):
        if (copy := _LOCAL / unit.name).is_file() and not copy.is_symlink():
            log.warning(f"{copy} would hide every later version of itself, so it is now {unit.name}.old.")
            copy.rename(f"{copy}.old")
        if not (_PACKAGED / unit.name).exists():
            _UNPACKAGED.mkdir(parents=True, exist_ok=True)
            write_file(_UNPACKAGED / unit.name, unit.read_bytes(), 0o644)
