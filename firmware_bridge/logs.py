"""Log files: finding them, opening them, and feeding them to the same decoders that read ports."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import msgspec

from firmware_bridge.channels import find_columns
from firmware_bridge.errors import FormatError
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.registry import file_format_of, file_reader, format_of, make_decoder
from firmware_bridge.formats.text.coarse_times import with_times_spread
from firmware_bridge.formats.text.stamps import NUMERIC_DATE, date_order_of
from firmware_bridge.frames import Block, Channel, Counts, Layout
from firmware_bridge.limits import READ_BYTES
from firmware_bridge.transports.file import open_unpacked, read_chunks

_NOT_LOGS = {
    b"\xd0\xcf\x11\xe0": "it is a workbook of the old kind. Save it as .xlsx or CSV",
    b"\xff\xfe": "it is UTF-16 text. Save it as UTF-8 (in Excel, as 'CSV UTF-8')",
    b"\xfe\xff": "it is UTF-16 text. Save it as UTF-8 (in Excel, as 'CSV UTF-8')",
}
_JSON_DOCUMENT = re.compile(rb'\s*(?:\[\s*\{|\{[^\S\n]*+\n\s*+")')


def cause_of(error: FormatError) -> str:
    """Why a log cannot be read, less the advice, for a file that is only passed over."""
    return str(error).split(". ")[0].rstrip(".") + "."


def why_too_few_columns(wanted: Sequence[Channel], found: Sequence[Channel]) -> str | None:
    """A table that lacks half of the wanted columns is of another kind."""
    absent = [channel.name for channel, at in zip(wanted, find_columns(wanted, found), strict=True) if at is None]
    if not absent or 2 * len(absent) < len(wanted):
        return None
    return f"it lacks {len(absent)} of the {len(wanted)} columns, such as {', '.join(absent[:3])}"


class Log:
    """One file's frames, a block at a time."""

    def __init__(self, path: Path, options: ReadOptions | None = None) -> None:
        self.path = path
        self.counts = Counts()
        self.format = ""
        """Its name in `FORMATS` or `FILE_FORMATS`, once it has been opened."""
        self._options = options or ReadOptions()

    def __iter__(self) -> Iterator[Block]:
        """Raises FormatError, naming the file, if it holds no frame or passes a limit, and OSError."""
        try:
            yield from with_times_spread(self._blocks())
        except FormatError as error:
            raise FormatError(f"Cannot read {self.path}: {str(error).rstrip('.')}.") from error

    def layout(self) -> Layout:
        """Return the first frame's layout."""
        return next(iter(self)).layout

    def _blocks(self) -> Iterator[Block]:
        with open_unpacked(self.path) as file:
            head = file.read(READ_BYTES)
            if not head.strip():
                raise FormatError("it is empty")
            for start, problem in _NOT_LOGS.items():
                if head.startswith(start):
                    raise FormatError(problem)
            options = self._options
            if options.date_order is None and NUMERIC_DATE.search(head, 0, 16_384) and self.path.is_file():
                options = msgspec.structs.replace(options, date_order=date_order_of(read_chunks(self.path)))
            if name := file_format_of(head):
                if not self.path.is_file():
                    raise FormatError(f"its format, {name}, cannot be read from a pipe. Save it as a file first")
                file.seek(0)
                self.format, self.counts = name, Counts()
                yield from file_reader(name)(file, options, self.counts)
            else:
                self.format = format_of(head)
                if _JSON_DOCUMENT.match(head) and (self.format != "json" or head.count(b"\n") < 2):
                    raise FormatError("it is one JSON document. Save it as JSON Lines, with an object on each line")
                decoder = make_decoder(self.format, options)
                self.counts = decoder.counts
                yield from decoder.read_file(chain([head], iter(partial(file.read, READ_BYTES), b"")))
