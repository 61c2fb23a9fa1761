"""Device profiles. Each is a TOML file in this folder, which holds the defaults of a source's table."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from firmware_bridge.channels import channel_of
from firmware_bridge.transports.transport import Address

_FILES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
DEVICES = tuple(_FILES)
CAN_BUS = "j1939"
"""The profile that a CAN port or a CAN log has if none is named."""

if TYPE_CHECKING:
    DeviceName = str
else:
    DeviceName = Literal[*DEVICES]


class Profile(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    description: str
    source: dict[str, Any]
    """Any key of a `[sources.NAME]` table."""
    network: str = ""
    """Its address on a network, less the host. This gives the port and the topic that a user's address leaves out."""
    serial_scheme: str = ""
    """The transport that a bare serial port means for it, if that is no plain line."""
    sign: str | None = None
    """A regular expression, by which `probe` knows the device's bytes."""
    question: str = ""
    """A read request that `probe --ask` may send to a silent port."""
    stock_columns: tuple[str, ...] = ()
    """The columns that a new device sends. Its users can change them, so each must still give `columns`."""
    emulator: str
    """The `Instrument` that plays it, named and not imported."""

    def address(self, given: Address) -> Address:
        usual = Address(self.network)
        if not given.scheme or given.scheme != usual.scheme:
            return given
        host, _, topic = given.partition("://")[2].partition("/")
        usual_port, _, usual_topic = usual.partition("://")[2].partition("/")
        port = "" if ":" in host.rpartition("]")[2] else usual_port
        return Address(f"{usual.scheme}://{host}{port}/{topic or usual_topic}".removesuffix("/"))


@functools.cache
def load_profile(device: DeviceName) -> Profile:
    return msgspec.toml.decode(_FILES[device].read_bytes(), type=Profile)


def with_profile(table: Mapping[str, Any]) -> dict[str, Any]:
    """A source's table, with all that it leaves to its `device`. Mistakes in it are left for the config's check."""
    lowered = {key.lower(): value for key, value in table.items()}
    if not lowered.keys() & {"device", "format"} and Address(lowered.get("port", "")).is_can_bus:
        return with_profile({**table, "device": CAN_BUS})
    device = str(lowered.get("device")).lower()
    if device not in DEVICES:
        return dict(table)
    profile = load_profile(device)
    if isinstance(port := lowered.get("port"), str):
        table = {key: profile.address(Address(port)) if key.lower() == "port" else table[key] for key in table}
    defaults = dict(profile.source)
    if isinstance(columns := lowered.get("columns"), list | tuple):  # A unit in a heading is the user's word too.
        stated = [channel.name for channel in map(channel_of, map(str, columns)) if channel.unit]
        defaults["units"] = {name: unit for name, unit in defaults.get("units", {}).items() if name not in stated}
    return _merged(table, defaults)


def _merged(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Tables merge key by key, in any letter case. What was given comes last, so that it wins wherever two overlap."""
    unused, merged = {key.lower(): (key, value) for key, value in defaults.items()}, {}
    for key, value in given.items():
        _, default = unused.pop(key.lower(), (key, None))
        merged[key] = _merged(value, default) if isinstance(value, dict) and isinstance(default, dict) else value
    return dict(unused.values()) | merged
