"""The systemd units, fitted to where roadwatch is installed, and the daemon's messages to systemd."""

import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from firmware_bridge.errors import RoadwatchError

DAEMON_USER = "roadwatch"
DEFAULT_CONFIG = Path("/etc/roadwatch/config.toml")
DEFAULT_LISTEN = "127.0.0.1:8377"
TOKEN_FILE = Path("/var/lib/roadwatch-watch/token")
UNITS = Path(__file__).with_name("units")
_DAEMON_HEADROOM = 4 / 3
_UPDATER_MIB = 64  # The updater gets this beyond twice the budget, which the trial of an oversized bundle may reach.
_HOMES = ("/home", "/root")


def own_command() -> Path:
    import sysconfig

    return Path(sysconfig.get_path("scripts"), "roadwatch")


def unit_settings(
    command: Path, config: Path, state: Path, budget_mib: float, listen: str = DEFAULT_LISTEN
) -> dict[str, dict[str, str]]:
    """Return what fits each service to this gateway. Raises RoadwatchError for a path that a unit cannot hold."""
    in_a_home = any(path.is_relative_to(home) for path in (command, config, state) for home in _HOMES)
    shared = {"ProtectHome": "read-only" if in_a_home else "yes"}

    def service(subcommand: str, memory_mib: float) -> dict[str, str]:
        start = f"{_quoted(command)} {subcommand} --config {_quoted(config)}"
        return shared | {"ExecStart": start, "MemoryMax": f"{math.ceil(memory_mib)}M", "ReadWritePaths": _quoted(state)}

    watch = f"{_quoted(command)} watch --state {_quoted(state)} --listen {_quoted(listen)} --token-file {TOKEN_FILE}"
    return {
        "roadwatch.service": service("run", budget_mib * _DAEMON_HEADROOM),
        "roadwatch-update.service": service("update", 2 * budget_mib + _UPDATER_MIB),
        "roadwatch-watch.service": shared | {"ExecStart": watch},
        "roadwatch-setup.service": {"ExecStart": f"{_quoted(command)} setup"},
    }


def fitted_unit(name: str, settings: Mapping[str, str]) -> str:
    return re.sub(r"(?m)^(\w+)=(.*)$", lambda line: f"{line[1]}={settings.get(line[1], line[2])}", _shipped(name))


def drop_in(name: str, settings: Mapping[str, str]) -> str:
    """It holds only what differs from the shipped unit, so that a later release can change the rest."""
    lines = [f"{key}={value}" for key, value in settings.items() if f"\n{key}={value}\n" not in _shipped(name)]
    resets = ["ExecStart="] * any(line.startswith("ExecStart=") for line in lines)  # It would be a second command.
    heading = "# `roadwatch setup` writes this from the config. For changes of your own, use `systemctl edit`."
    return "\n".join([heading, "[Service]", *resets, *lines, ""])


def _shipped(name: str) -> str:
    return (UNITS / re.sub(r"@.*\.", "@.", name)).read_text()


def _quoted(path: Path | str) -> str:
    text = str(path).replace("%", "%%")
    if not text.isprintable() or set(text) & set("\"'\\$"):
        raise RoadwatchError(f"A unit cannot hold the path {str(path)!r}. Use one without quotes, `\\` or `$`.")
    return f'"{text}"' if " " in text else text


def notify(message: bytes) -> None:
    """Tell the service manager, if there is one. A message that it has no room for is dropped, never waited on."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        import socket

        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(message, socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)
