"""The gateway's own Wi-Fi network, for a phone in the cab. NetworkManager starts it at every boot."""

import uuid
from pathlib import Path

from edge.daemon.config import CabSettings
from edge.system.programs import run_program
from firmware_bridge.files import write_file

HOTSPOT_ADDRESS = "10.42.0.1"
_PROFILE = Path("/etc/NetworkManager/system-connections/roadwatch-hotspot.nmconnection")
_ID = "roadwatch-hotspot"
# It outranks the networks that the gateway knows, so that the phone finds it in the depot too.
_KEYFILE = """\
[connection]
id={id}
uuid={uuid}
type=wifi
autoconnect=true
autoconnect-priority=10

[wifi]
mode=ap
band=bg
ssid={name}

[wifi-security]
key-mgmt=wpa-psk
proto=rsn;
pairwise=ccmp;
group=ccmp;
psk={password}

[ipv4]
method=shared
address1={address}/24

[ipv6]
method=disabled
"""


def has_wifi() -> bool:
    return _PROFILE.parent.is_dir() and any(Path("/sys/class/net").glob("*/wireless"))


def set_hotspot(cab: CabSettings | None) -> None:
    """It does not wait, since the user may be logged in over the Wi-Fi that it takes. Raises RoadwatchError."""
    if cab and cab.hotspot and cab.hotspot_password:
        password, name = cab.hotspot_password.replace("\\", "\\\\").replace(" ", r"\s"), cab.hotspot
        own = {"id": _ID, "uuid": uuid.uuid5(uuid.NAMESPACE_DNS, _ID), "address": HOTSPOT_ADDRESS}
        # A name is written as its bytes, which nothing in it can then break out of.
        keyfile = _KEYFILE.format(**own, name="".join(f"{byte};" for byte in name.encode()), password=password)
        run_program("nmcli", "radio", "wifi", "on")
        if not _PROFILE.exists() or _PROFILE.read_text() != keyfile:
            write_file(_PROFILE, keyfile.encode(), 0o600)
            run_program("nmcli", "connection", "load", str(_PROFILE))
            run_program("nmcli", "--wait", "0", "connection", "up", _ID)
    elif _PROFILE.exists():
        run_program("nmcli", "connection", "delete", _ID)
