"""The systemd units, fitted to where roadwatch is installed, and the daemon's messages to systemd."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path

from firmware_bridge.errors import RoadwatchError

DEFAULT_CONFIG = Path("/etc/roadwatch/config.toml")
DEFAULT_LISTEN = "127.0.0.1:8377"
_TOKEN_FILE = "/var/lib/roadwatch-watch/token"
_DAEMON_HEADROOM = 4 / 3
_UPDATER_MIB = 64  # The updater gets this beyond twice the budget, which the trial of an oversized bundle may reach.
_UNITS = Path(__file__).with_name("units")
_HOMES = ("/home", "/root")


def fitted_units(
    command: Path, config: Path, state: Path, budget_mib: float, listen: str = DEFAULT_LISTEN
) -> dict[str, str]:
    """Return each unit's text, by file name. Raises RoadwatchError for a path that a unit cannot hold."""
    in_a_home = any(path.is_relative_to(home) for path in (command, config, state) for home in _HOMES)
    shared = {"ReadWritePaths": _quoted(state), "ProtectHome": "read-only" if in_a_home else "yes"}

    def service(subcommand: str, memory_mib: float) -> dict[str, str]:
        start = f"{_quoted(command)} {subcommand} --config {_quoted(config)}"
        return shared | {"ExecStart": start, "MemoryMax": f"{math.ceil(memory_mib)}M"}

    watch = f"{_quoted(command)} watch --state {_quoted(state)} --listen {_quoted(listen)} --token-file {_TOKEN_FILE}"
    settings = {
        "roadwatch.service": service("run", budget_mib * _DAEMON_HEADROOM),
        "roadwatch-update.service": service("update", 2 * budget_mib + _UPDATER_MIB),
        "roadwatch-update.timer": {},
        "roadwatch-watch.service": shared | {"ExecStart": watch},
    }
    return {name: _with_settings((_UNITS / name).read_text(), settings[name]) for name in settings}


def _with_settings(unit: str, settings: dict[str, str]) -> str:
    return re.sub(r"(?m)^(\w+)=(.*)$", lambda line: f"{line[1]}={settings.get(line[1], line[2])}", unit)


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
