"""A clip is the rows that one monitor read around one alarm: first as a vehicle's message, and then as a log."""

import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote, unquote

import msgspec
import numpy as np

from edge.scoring.facts import SourceFacts
from edge.system.versions import refuse_if_newer
from firmware_bridge.errors import FormatError
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.frames import Channel, Floats
from firmware_bridge.limits import MAX_COLUMNS
from firmware_bridge.timing import LAST_DATE_S
from firmware_bridge.transports.file import open_unpacked

CLIP_FORMAT_VERSION = 1
MAX_PACKED_BYTES = 48 * 1024
"""64 KiB in base64. A live alarm may have to wait behind one clip."""
_MAX_UNPACKED_BYTES = 4 * 2**20
_HEAD_BYTES = 16 * 1024
_TITLE = re.compile(r"# roadwatch clip (\d{1,9}):((?: \w+=[\w.~%-]*)+)", re.ASCII)
_FACTS_OF_THE_PORT = {*ReadOptions.__struct_fields__, "units", "channels", "monitors", "position_from", "period_s"}


class Clip(msgspec.Struct, frozen=True, kw_only=True, tag_field="type", tag="clip"):
    id: str
    """This is the id of its alarm."""
    monitor: str
    kind: str
    time: float
    """The alarm's moment, among the times of the rows."""
    after_s: float = 0.0
    """How far its rows go past that. Of two clips of one alarm, the longer stands."""
    facts: dict[str, Any] = {}
    channels: Annotated[tuple[Channel, ...], msgspec.Meta(max_length=MAX_COLUMNS)]
    frames: bytes = b""
    """The rows are a JSON list of columns, times first, compressed with zlib."""

    def with_rows(self, rows: Floats) -> "Clip":
        """Each row starts with its time. The earliest ones are left out if they do not fit."""
        while True:
            columns = b",".join(msgspec.json.encode(column.tolist()) for column in rows.T)
            frames = zlib.compress(b"[%b]" % columns)
            if len(frames) <= MAX_PACKED_BYTES:
                return msgspec.structs.replace(self, frames=frames)
            rows = rows[len(rows) - int(0.9 * len(rows) * MAX_PACKED_BYTES / len(frames)) :]

    def rows(self) -> Floats:
        """Raises ValueError if they are damaged."""
        try:
            unpacked = zlib.decompressobj().decompress(self.frames, _MAX_UNPACKED_BYTES)
        except zlib.error as error:
            raise ValueError(f"its frames are damaged ({error})") from error
        rows = np.array(msgspec.json.decode(unpacked, type=list[list[float | None]]), dtype=np.float64).T
        if not rows.size or rows.shape[1] != 1 + len(self.channels) or not (abs(rows[:, 0]) < LAST_DATE_S).all():
            raise ValueError("its frames lack a time or a channel")
        return rows


def facts_for_monitors(facts: dict[str, Any]) -> dict[str, Any]:
    """Keep the facts that still apply once a port's bytes have become named values, such as a threshold."""
    return {name: value for name, value in facts.items() if name not in _FACTS_OF_THE_PORT}


class ClipTitle(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The first line of a clip's log. It has no separator or quote, so a spreadsheet saves it as it is."""

    vehicle: str
    id: str
    monitor: str
    kind: str
    time: float
    label: bool | None = None
    """Whether the alarm was a true one, if anybody has said."""
    facts: str = "{}"
    """As JSON."""

    def line(self) -> str:
        fields = (
            f"{name}={quote(value if isinstance(value, str) else str(value).lower(), safe='')}"
            for name, value in msgspec.to_builtins(self).items()
        )
        return f"# roadwatch clip {CLIP_FORMAT_VERSION}: {' '.join(fields)}"

    def source_facts(self) -> SourceFacts:
        """Raises ValueError."""
        return msgspec.convert(facts_for_monitors(msgspec.json.decode(self.facts, type=dict[str, Any])), SourceFacts)


def clip_title(path: Path) -> ClipTitle | None:
    """None for any other log. Raises FormatError and OSError."""
    if not path.is_file():  # A look into a pipe would take its first bytes away.
        return None
    head = b""
    with suppress(FormatError), open_unpacked(path) as file:  # Reading it as a log then names the file and the cause.
        head = file.read(_HEAD_BYTES)
    if not (match := _TITLE.search(head.decode("ascii", "ignore").replace("\0", ""))):
        return None
    refuse_if_newer(f"Clip {path}", int(match[1]), CLIP_FORMAT_VERSION, FormatError)
    fields = {name: unquote(value) for name, value in (field.split("=") for field in match[2].split())}
    try:
        title = msgspec.convert(fields, ClipTitle, strict=False)
        title.source_facts()
    except ValueError as error:
        raise FormatError(f"The first line of clip {path} is damaged: {error}. Run `fleet clips` again.") from error
    return title
