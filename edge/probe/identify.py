"""What a sample of bytes shows about its device. Each answer is proven by decoding the sample with it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from edge.daemon.config import source_settings
from edge.probe.columns import guess_columns
from edge.recordings.plans import config_of, notes_on
from firmware_bridge.channels import CH4, channel_of, find_column, heading_of
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.formats.registry import FORMATS, format_of
from firmware_bridge.formats.text.header import header_of
from firmware_bridge.frames import Block
from firmware_bridge.profiles import DEVICES, load_profile
from firmware_bridge.transports.transport import Address

_AIR_IN_PPB = (1500, 5000)
_ROWS_TO_GUESS_FROM = 50
_GUESSED = "Its rows have no names, so these are guessed from the values. Check them against its settings."


@dataclass
class Identity:
    table: dict[str, Any]
    """The source's keys, less the port and the line's settings."""
    blocks: list[Block] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    why_no_frames: str = ""
    greeting: bytes = b""
    """What it waits for before it sends frames."""
    needs_no_frames: bool = False
    """Recognising it is enough, since it sends frames only when the daemon asks for them."""

    @property
    def frames(self) -> int:
        return sum(map(len, self.blocks))


def identify(sample: bytes, *, was_asked: bool = False) -> Identity | None:
    """An identity with no frames is of a device that made itself known, and has sent none yet."""
    known = list(_by_profile(sample, was_asked))
    if FORMATS[format_name := format_of(sample)].announces_itself:
        known.append(_decoded(sample, format=format_name))
    proven = next((each for each in known if each.blocks or each.needs_no_frames), None)
    found = proven or _table_with_header(sample) or next(iter(known), None) or _table_without_header(sample)
    if found and found.blocks and (last := found.blocks[-1]).plan and "device" not in found.table:
        found.table |= {key: value for key, value in config_of(last.layout, last.plan).items() if key != "columns"}
        found.notes += notes_on(last.plan)
    return found


def _decoded(sample: bytes, **table: Any) -> Identity:
    settings = source_settings({"port": Address(), **table})
    decoder = settings.decoder()
    decoder.reset()
    return Identity(
        table, decoder.feed(sample) + decoder.flush(), [], decoder.why_no_frames(), settings.greeting.encode()
    )


def _whole_lines(sample: bytes) -> list[bytes]:
    return list(filter(None, re.split(rb"[\r\n]+", sample)[:-1]))[-_ROWS_TO_GUESS_FROM:]


def _by_profile(sample: bytes, was_asked: bool) -> Iterator[Identity]:
    for device in DEVICES:
        profile = load_profile(device)
        if not profile.sign or not re.search(profile.sign.encode(), sample):
            continue
        if poll := profile.source.get("poll"):
            if was_asked:
                errors = poll.get("error_prefix", "\0").encode()
                replies = [line for line in _whole_lines(sample) if not line.startswith(errors)]
                columns = guess_columns(replies, profile.stock_columns) or profile.stock_columns
                identity = _decoded(sample, device=device, columns=columns)
                identity.notes.append(_GUESSED)
                yield identity
        elif usual := profile.source.get("usual_columns"):
            identity = _decoded(sample, device=device)
            names = {channel_of(heading) for columns in usual for heading in columns}
            if identity.blocks and names.issuperset(identity.blocks[-1].layout.channels):
                yield identity
        else:
            identity = _decoded(sample, device=device)
            identity.needs_no_frames = bool(identity.greeting or profile.question or profile.serial_scheme)
            yield identity


def _table_with_header(sample: bytes) -> Identity | None:
    identity = _decoded(sample, format="csv")
    if not identity.blocks:
        return None
    block = identity.blocks[-1]
    identity.table["format"] = block.layout.format
    # The device may have sent its header only now, so the table must name the columns.
    columns = list(map(heading_of, header_of(block.layout.preamble).columns))
    rows = b"\n".join([block.raw[0], *block.raw[:_ROWS_TO_GUESS_FROM], b""])
    if all(map(str.isprintable, columns)) and _has_channels(rows, columns, block):
        identity.table["columns"] = columns
    column = find_column(CH4, block.layout.channels)
    if column is None or block.layout.channels[column].unit:
        return identity
    if _AIR_IN_PPB[0] < block.cells.numbers((column,))[-1, 0] < _AIR_IN_PPB[1]:
        identity.table["units"] = {CH4.name: "ppb"}
        identity.notes.append("CH4 has no unit, and reads like air in ppb. Check that.")
    return identity


def _has_channels(rows: bytes, columns: list[str], like: Block) -> bool:
    blocks = _decoded(rows, format="csv", columns=columns).blocks
    return bool(blocks) and blocks[-1].layout.channels == like.layout.channels


def _table_without_header(sample: bytes) -> Identity | None:
    lines = _whole_lines(sample)[1:]  # The first may have been joined partway.
    if len(lines) < 2 or not (columns := guess_columns(lines)):
        return None
    try:
        identity = _decoded(b"\n".join([*lines, b""]), format="csv", columns=columns)
    except RoadwatchError:
        return None
    if identity.blocks:
        identity.table["format"] = identity.blocks[-1].layout.format
        identity.notes.append(f'{_GUESSED} Better, put `columns_from = "LOG"` in their place, with one of its logs.')
    return identity if identity.blocks else None
