"""The formats that can be read, from ports and files alike. A new one is a `Decoder` or a reader, and a row here."""

import pkgutil
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, BinaryIO, Literal, NamedTuple

from firmware_bridge.formats.decoder import Decoder, ReadOptions
from firmware_bridge.formats.lines import STAMP_BEFORE
from firmware_bridge.formats.vehicle.signs import is_candump, kind_of_can_log
from firmware_bridge.formats.wire.packets import DELIMITER, unseal
from firmware_bridge.frames import Block, Counts

_NMEA_SENTENCE = re.compile(rb"\$[A-Z]{2}(?:RMC|GGA|GNS),[^$*\r\n]*\*[0-9A-Fa-f]{2}")
# A line of pairs starts with a name and a number, and has no number without a name.
_PAIRS_LINE = rb'"?[A-Za-z][^:=,;|\t]{0,63}+(?<![ +-]\d\d)[:=] *+[-+]?[\d.](?!.*[,;\t] *+[-+]?[\d.]++ *+(?:[,;\t]|$)).*'
_TABLE_DECODER = "firmware_bridge.formats.text.decoder:TextDecoder"


class Format(NamedTuple):
    decoder: str
    """The decoder is named and not imported, so that a gateway pays only for the formats that it reads."""
    announces_itself: Callable[[bytes], object] | None = None
    """Whether a file's first bytes are of this format. Such a format names its own columns."""


class FileFormat(NamedTuple):
    """A format that no port sends: it needs the whole file, or has a header that only a file has."""

    reader: str
    """Names a `FileReader`."""
    announces_itself: Callable[[bytes], object]


FileReader = Callable[[BinaryIO, ReadOptions, Counts], Iterator[Block]]
"""It is given the unpacked file at its start, keeps the counts, and raises FormatError."""


def _is_nmea(head: bytes) -> bool:
    """Loggers put a time or a word before each sentence. An analyser's table may hold one in a column."""
    found = _NMEA_SENTENCE.search(head)
    if not found:
        return False
    above = head[: found.start()]
    return not re.search(rb"(?i)ch4|methane", above) or (len(above) < 4096 and above.endswith((b"\n", b"\r")))


def _starts_with(pattern: bytes) -> Callable[[bytes], object]:
    return lambda head: re.match(rb"(?:\xef\xbb\xbf)?\s*" + pattern, head, re.DOTALL)


def _mostly(line: bytes) -> Callable[[bytes], bool]:
    """Test only the last lines of a file's first bytes, since boot text or a table's notes may come before them."""

    def announces_itself(head: bytes) -> bool:
        lines = [text for text in head.splitlines()[-40:] if text.strip()]
        lines = lines[len(lines) // 2 :]
        fitting = [text for text in lines if re.fullmatch(STAMP_BEFORE.pattern + line, text)]
        return 0 < len(lines) <= 2 * len(fitting)

    return announces_itself


FORMATS = {
    "binary": Format(
        "firmware_bridge.formats.wire.decoder:WireDecoder", lambda head: any(map(unseal, head.split(DELIMITER)))
    ),
    # One decoder reads these three, since they differ only in what their headers show.
    "picarro": Format(_TABLE_DECODER),
    "csv": Format(_TABLE_DECODER),
    "lgr": Format(_TABLE_DECODER),
    "nmea": Format("firmware_bridge.formats.nmea:NmeaDecoder", _is_nmea),
    "candump": Format("firmware_bridge.formats.vehicle.candump:CandumpDecoder", is_candump),
    "elm327": Format("firmware_bridge.formats.vehicle.elm327:Elm327Decoder", lambda head: False),
    "json": Format("firmware_bridge.formats.named:JsonDecoder", _mostly(rb'\x1e?\{\s*+".*\}[\s,\]]*+')),
    "pairs": Format("firmware_bridge.formats.named:PairsDecoder", _mostly(_PAIRS_LINE)),
}

BUS_FORMATS = ("candump", "elm327")
"""These give a vehicle's built-in channels."""

_DOCUMENTS = "firmware_bridge.formats.documents"
FILE_FORMATS = {
    "xlsx": FileFormat(f"{_DOCUMENTS}.workbook:read_workbook", _starts_with(rb"PK\x03\x04")),
    "parquet": FileFormat(f"{_DOCUMENTS}.parquet:read_parquet", lambda head: head.startswith(b"PAR1\x15")),
    "gpx": FileFormat(f"{_DOCUMENTS}.gpx:read_gpx", _starts_with(rb"(?=<).{0,4096}?<(?:\w+:)?gpx[\s>]")),
    "toa5": FileFormat(f"{_DOCUMENTS}.toa5:read_toa5", _starts_with(rb'"?TOA5"?[,;\t]')),
    "icartt": FileFormat(
        f"{_DOCUMENTS}.icartt:read_icartt", _starts_with(rb"\d+, *(?:1001|2110|2310)(?:, *V[\w.]+)?[, ]*[\r\n]+\D")
    ),
    "can": FileFormat("firmware_bridge.formats.vehicle.can_logs:read_can_log", kind_of_can_log),
}

if TYPE_CHECKING:
    FormatName = str
else:
    FormatName = Literal[*FORMATS]


def make_decoder(format_name: str, options: ReadOptions | None = None) -> Decoder:
    decoder: type[Decoder] = pkgutil.resolve_name(FORMATS[format_name].decoder)
    return decoder(options)


def format_of(head: bytes) -> str:
    """The format to decode a file with, given its first bytes."""
    return next((name for name, row in FORMATS.items() if row.announces_itself and row.announces_itself(head)), "csv")


def file_format_of(head: bytes) -> str | None:
    """Name a file's format if it is in `FILE_FORMATS`. Ask this before `format_of`."""
    return next((name for name, row in FILE_FORMATS.items() if row.announces_itself(head)), None)


def file_reader(format_name: str) -> FileReader:
    reader: FileReader = pkgutil.resolve_name(FILE_FORMATS[format_name].reader)
    return reader
