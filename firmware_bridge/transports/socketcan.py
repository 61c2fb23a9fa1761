"""Whether a SocketCAN interface may be read. Only root can set one up, so we only check how that was done."""

import subprocess
from typing import Any

import msgspec

from firmware_bridge.transports.transport import LineSettings, NotSilentError, PortAbsentError

_VIRTUAL_KINDS = ("vcan", "vxcan")


def check_interface(name: str, line: LineSettings) -> None:
    """Raises PortAbsentError unless it is up, and NotSilentError if it acknowledges frames against the user's word."""
    address, link = f"socketcan://{name}", _link(name)
    kind, settings = (link.get("linkinfo", {}).get(key, {}) for key in ("info_kind", "info_data"))
    set_up = f"ip link set {name} up type can bitrate {line.bitrate or 250000} listen-only on"
    if "UP" not in link["flags"]:
        raise PortAbsentError(f"Port {address} is down. Bring it up with `{set_up}`.")
    if kind in _VIRTUAL_KINDS or "LISTEN-ONLY" in settings.get("ctrlmode", ()):
        return
    bitrate = settings.get("bittiming", {}).get("bitrate") or settings.get("bittiming_bitrate")
    if line.may_acknowledge and bitrate in (None, line.bitrate):
        return
    cause = f"it is set to {bitrate} bit/s" if line.may_acknowledge else "it is not in listen-only mode"
    raise NotSilentError(address, cause, f"Run `ip link set {name} down`, and then `{set_up}`.")


def _link(name: str) -> dict[str, Any]:
    try:
        shown = subprocess.run(["ip", "-details", "-json", "link", "show", "dev", name], capture_output=True)
    except OSError as error:
        raise NotSilentError(f"socketcan://{name}", "its mode cannot be seen", "Install iproute2.") from error
    if shown.returncode:
        raise PortAbsentError(f"Port socketcan://{name} is absent.")
    return msgspec.json.decode(shown.stdout, type=list[dict[str, Any]])[0]
