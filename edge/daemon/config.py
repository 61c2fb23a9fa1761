"""A vehicle's config file: who it is, what is wired to it, and where it reports."""

import operator
import re
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from edge.bundle.budget import DEFAULT_BUDGET_MIB
from edge.daemon.mqtt import MqttSettings
from edge.scoring.facts import SourceFacts
from edge.update.settings import UpdateSettings
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.flags import Flag
from firmware_bridge.formats.decoder import Decoder, Poll
from firmware_bridge.formats.registry import FORMATS, FormatName, make_decoder
from firmware_bridge.profiles import DeviceName, load_profile, with_profile
from firmware_bridge.transports.transport import (
    DEFAULT_BAUD,
    Address,
    Baud,
    DataBits,
    LineSettings,
    Parity,
    StopBits,
    listening_address,
)

CONFIG_FORMAT_VERSION = 1
MAX_SOURCES = 16
BLIND_AFTER_S = 10.0
_BOARD_SERIAL_NUMBER = Path("/sys/firmware/devicetree/base/serial-number")
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")  # It can stand in a topic or a file's name.
_PLAIN_NAME_RULE = "up to 64 letters, digits, dots, dashes and underscores"


class SourceSettings(SourceFacts, frozen=True, kw_only=True):
    """A `[sources.NAME]` table: a device's port, how to decode it, and the vehicle's facts about it."""

    port: Annotated[Address, Flag("--port PORT", "A serial port, tcp://, mqtt://, slcan:// or socketcan://.")]
    device: Annotated[DeviceName | None, Flag("--device", "A profile, which gives the other settings.")] = None
    format: Annotated[FormatName, Flag("--format", "What the port sends, if no --device says.")]
    baud: Annotated[Baud, Flag("--baud N", "The port's speed.")] = DEFAULT_BAUD
    data_bits: Annotated[DataBits, Flag("--data-bits", "Of each character.")] = 8
    parity: Annotated[Parity, Flag("--parity", "The port's parity.  [default: none]")] = "none"
    stop_bits: Annotated[StopBits, Flag("--stop-bits", "After each character.")] = 1
    bitrate: Annotated[Baud | None, Flag("--bitrate N", "A CAN bus's speed.")] = None
    acknowledge: Annotated[bool, Flag("--acknowledge", "Let a CAN adapter acknowledge frames, at --bitrate.")] = False
    columns: Annotated[tuple[str, ...], Flag("--columns A,B", "The headings of a device that sends none.")] = ()
    columns_from: Annotated[Path | None, Flag("--columns-from LOG", "A log whose header names those columns.")] = None
    usual_columns: tuple[tuple[str, ...], ...] = ()
    """With no `columns` or `columns_from`, the list here that is as wide as the rows is used."""
    greeting: Annotated[str, msgspec.Meta(max_length=1024)] = ""
    """Sent each time that the port opens."""
    poll: Poll | None = None
    stale_after_s: Annotated[float, msgspec.Meta(gt=0)] | None = None
    blind_after_s: Annotated[float, msgspec.Meta(gt=0)] = BLIND_AFTER_S
    send_alarms: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.port.scheme in ("tcp", "mqtt"):
            self.port.endpoint(usual_port=1)  # Now, since the status would show a password in it.
        if self.acknowledge and not self.bitrate:
            raise ValueError("`acknowledge` needs the bus's `bitrate`, as the adapter would jam the bus at any other")
        if self.columns and self.columns_from:
            raise ValueError("give `columns` or `columns_from`, not both")
        if (self.columns or self.columns_from) and FORMATS[self.format].announces_itself:
            raise ValueError(f"the {self.format} format names its own columns")
        if self.poll and not self.columns:
            raise ValueError(
                "a polled instrument's replies have no names, so give `columns` in the order that it sends them, as in "
                "time,CO2,CO2_dry,CH4,CH4_dry,H2O. `roadwatch probe PORT --ask` shows a reply"
            )
        if self.send_alarms and self.format != "binary":
            raise ValueError("`send_alarms` needs the binary format, since an instrument could take them for commands")

    with_defaults = staticmethod(with_profile)

    @property
    def address(self) -> Address:
        scheme = load_profile(self.device).serial_scheme if self.device and not self.port.scheme else ""
        return Address(f"{scheme}://{self.port}") if scheme else self.port

    @property
    def line(self) -> LineSettings:
        return LineSettings(*(getattr(self, name) for name in LineSettings._fields))

    def decoder(self) -> Decoder:
        """Each decoder is imported only when it is needed, as in the registry of formats."""
        if self.poll:
            from firmware_bridge.formats.polled import PolledDecoder

            return PolledDecoder(self, self.poll)
        if self.usual_columns and not (self.columns or self.columns_from):
            from firmware_bridge.formats.usual_columns import UsualColumnsDecoder

            return UsualColumnsDecoder(self, self.usual_columns)
        return make_decoder(self.format, self)

    @property
    def facts(self) -> SourceFacts:
        return SourceFacts(**{name: getattr(self, name) for name in SourceFacts.__struct_fields__})


def source_settings(given: Mapping[str, Any]) -> SourceSettings:
    """Make settings from options, as a config's table would give them. Raises ValueError."""
    return msgspec.convert(with_profile(given), SourceSettings, dec_hook=operator.call).in_folder(Path())


class JournalSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    max_mib: Annotated[float, msgspec.Meta(ge=1, le=2**20)] = 1024.0


class CabSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`roadwatch setup` serves the cab's page by these."""

    listen: str = "0.0.0.0:8377"
    hotspot: str | None = None
    """This names the gateway's own Wi-Fi network."""
    hotspot_password: str | None = None

    def __post_init__(self) -> None:
        listening_address(self.listen)
        if self.hotspot is not None and not 0 < len(self.hotspot.encode()) <= 32:
            raise ValueError("`hotspot` is a name of up to 32 characters")
        if self.hotspot_password is not None and not re.fullmatch(r"[ -~]{8,63}", self.hotspot_password):
            raise ValueError("`hotspot_password` is 8 to 63 letters, digits and signs, with no accents")


class Config(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format_version: int = CONFIG_FORMAT_VERSION
    vehicle: str | None = None
    state: Path | None = None
    bundle: Path | None = None
    """Run this file, and not the state folder's active bundle."""
    memory_budget_mib: Annotated[float, msgspec.Meta(gt=0, le=2**20)] = DEFAULT_BUDGET_MIB
    sources: dict[str, SourceSettings] = {}
    journal: JournalSettings = JournalSettings()
    mqtt: MqttSettings | None = None
    update: UpdateSettings | None = None
    cab: CabSettings | None = None

    def __post_init__(self) -> None:
        if self.vehicle is not None and not _PLAIN_NAME.fullmatch(self.vehicle):
            raise ValueError(f"`vehicle` is {_PLAIN_NAME_RULE}")
        if self.bundle and self.update:
            raise ValueError("a fixed `bundle` would never be updated; remove it, or the [update] table")
        if len(self.sources) > MAX_SOURCES:
            raise ValueError(f"the limit is {MAX_SOURCES} sources")
        readers: dict[Address, str] = {}
        for name, source in self.sources.items():
            if (first := readers.setdefault(source.port, name)) != name:
                raise ValueError(f"sources `{first}` and `{name}` have the same port, {source.port}")
            if source.position_from not in (None, *self.sources):
                raise ValueError(f"`position_from` of source `{name}` must be one of: {', '.join(self.sources)}")

    @property
    def vehicle_id(self) -> str:
        """The configured id, else the board's serial number. Raises RoadwatchError."""
        return self.vehicle or board_id()


def board_name() -> str:
    """A Pi's serial number, which a cloned card does not copy. Other computers go by their host name."""
    has_serial = _BOARD_SERIAL_NUMBER.is_file()
    return _BOARD_SERIAL_NUMBER.read_text(errors="replace").strip("\0\n ") if has_serial else socket.gethostname()


def board_id() -> str:
    """The board's name, as a vehicle's id. Raises RoadwatchError."""
    if not _PLAIN_NAME.fullmatch(found := board_name()):
        raise RoadwatchError(f"{found!r} cannot be this vehicle's id. Set `vehicle` in the config: {_PLAIN_NAME_RULE}.")
    return found


def load_config(path: Path) -> Config:
    """Raises RoadwatchError, or OSError."""
    from edge.system.toml_files import load_toml

    config = load_toml(path, Config)
    return msgspec.structs.replace(
        config, sources={name: each.in_folder(path.parent) for name, each in config.sources.items()}
    )
