"""What was heard on a port, as remarks for a person and a table for the config."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from edge.probe.search import Reception
from firmware_bridge.channels import CH4, LATITUDE, POSITION, find_column, find_columns
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.frames import Block
from firmware_bridge.profiles import CAN_BUS, load_profile
from firmware_bridge.timing import is_date, utc_text
from firmware_bridge.transports.transport import Address

_STABLE_NAMES = ("/dev/serial/by-id/*", "/dev/serial/by-path/*", "/dev/serial[0-9]")
_SHOWN_FRAMES, _SHOWN_CHANNELS = 3, 6


class Report(NamedTuple):
    kind: str
    """This is a good name for the source."""
    table: dict[str, Any]
    remarks: list[str]
    """Names and values come from a device, so they must be made printable."""


def stable_name(device: str) -> Path:
    """Return the best name that stays the same when the device is plugged in again."""
    links = (link for names in _STABLE_NAMES for link in sorted(Path("/").glob(names.lstrip("/"))))
    return next((link for link in links if link.resolve() == Path(device).resolve()), Path(device))


def report_on(port: Address, heard: Reception, **framing: Any) -> Report:
    """Raises RoadwatchError for a device that made itself known, and sent no frame."""
    identity = heard.identity
    assert identity
    device, blocks = identity.table.get("device"), identity.blocks
    profile = device or (CAN_BUS if port.is_can_bus else None)
    what = (
        load_profile(profile).description if profile else f"a device that sends the {identity.table['format']} format"
    )
    if not blocks and not identity.needs_no_frames:
        raise RoadwatchError(f"This is {what}, but no frame came: {identity.why_no_frames}. Then try again.")
    remarks = [f"This is {what}{f', at {heard.baud} baud' if heard.baud else ''}."]
    if blocks:
        remarks.append(f"{identity.frames:,} frames came{_rate(heard, blocks)}. The last:")
        remarks += [f"  {text}" for block in blocks[-_SHOWN_FRAMES:] for text in _frames(block)][-_SHOWN_FRAMES:]
    else:
        remarks.append("It named itself. Its frames come once the daemon asks for them.")
    channels = blocks[-1].layout.channels if blocks else ()
    kinds, other = ((CH4, "analyser"), (LATITUDE, "gps")), "bus" if port.is_can_bus else device or "device"
    kind = next((name for channel, name in kinds if find_column(channel, channels) is not None), other)
    line = {"port": port if port.scheme else stable_name(port), "baud": heard.baud, **framing}
    return Report(kind, line | identity.table, [*remarks, *identity.notes])


def _rate(heard: Reception, blocks: list[Block]) -> str:
    """By the frames' own times if they have them, since those are exact."""
    times_s = [time_s for block in blocks for time_s in block.time_s if time_s is not None]
    if len(moments_s := set(times_s)) > 1:
        return f", {(len(moments_s) - 1) / (max(moments_s) - min(moments_s)):.3g} a second by its own clock"
    frames = sum(map(len, blocks))
    return f", about {frames / heard.span_s:.2g} a second" if frames > 1 else ""


def _frames(block: Block) -> Iterator[str]:
    channels, block = block.layout.channels, block[-_SHOWN_FRAMES:]
    first = [index for index in find_columns((CH4, *POSITION[:2]), channels) if index is not None]
    shown = tuple(dict.fromkeys([*first, *range(len(channels))]))[:_SHOWN_CHANNELS]
    for time_s, values in zip(block.time_s, block.cells.numbers(shown).tolist(), strict=True):
        pairs = zip((channels[index] for index in shown), values, strict=True)
        cells = [
            f"{channel.name} {value:.7g} {channel.unit}".rstrip() for channel, value in pairs if math.isfinite(value)
        ]
        stamp = f"{utc_text(time_s)}  " if is_date(time_s) else ""
        yield stamp + ", ".join(cells)
