"""Finding a table's header among titles, banners and licence text: it is the line that the first row fits."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property

import msgspec

from firmware_bridge.channels import CH4, channel_of, channels_of, find_column, is_unit, name_key
from firmware_bridge.formats.text.numbers import MISSING, OTHER_UNITS, is_number, split_unit
from firmware_bridge.formats.text.stamps import is_time
from firmware_bridge.formats.text.time_names import time_name
from firmware_bridge.frames import Channel

Row = list[bytes]
Separator = bytes | None
"""None is any run of spaces."""

SEPARATORS: tuple[Separator, ...] = (b"\t", b";", b",", b"|", None)
SPARSE_NOTE = b"# Each row fills only some columns.\n"
"""Journals of version 2 have this before the header of such a table."""

_LINE = re.compile(rb'(?:"[^"]*"|[^\r\n])+')  # A quoted heading may hold a line break.
_UNITS_OR_NAMES = {"s", "v", "volt", "volts", "m", "miles", "rpm", "date", "time", "utc"}


class Header(msgspec.Struct, frozen=True, dict=True):
    separator: Separator
    columns: tuple[Channel, ...]
    lines: tuple[bytes, ...]
    """The line of names, and the line of units if there is one."""

    @property
    def format(self) -> str:
        if self.separator is None:
            return "picarro"
        return "lgr" if any(column.name.startswith("[") for column in self.columns) else "csv"

    @cached_property
    def time_columns(self) -> list[int]:
        return [index for index, column in enumerate(self.columns) if time_name(column)]

    @property
    def names_a_time_or_unit(self) -> bool:
        """Whether a heading names a time or a unit, which a banner's words seldom do."""
        return bool(self.time_columns) or any(is_unit(column.unit) for column in self.columns)

    def names_shared_with(self, other: "Header") -> int:
        return len({name_key(c.name) for c in self.columns if c.name} & {name_key(c.name) for c in other.columns})

    def clearly_fits(self, line: bytes) -> bool:
        """Whether `line` is a row of these columns, and not a message with a number or two among its words."""
        cells = split_cells(line, self.separator)
        if not len(without_empty_tail(cells)) <= len(self.columns) <= len(cells) or line.startswith(b"#"):
            return False
        values, blanks = sum(map(is_value, cells)), sum(map(is_missing, cells))
        times = [cells[at].strip() for at in self.time_columns]
        if not values or any(cell[:1].isalpha() and not is_value(cell) and not is_missing(cell) for cell in times):
            return False
        if self.separator and any(map(is_value, times)):
            return True
        if self.separator is None and not self.time_columns:
            return values + blanks == len(cells)
        return 2 * (values + blanks) > len(cells) - (self.separator is not None)


def split_cells(line: bytes, separator: Separator) -> list[bytes]:
    if b'"' not in line:
        return line.split(separator)
    # Latin-1 maps bytes to characters one to one, so the cells come back as the same bytes.
    text, delimiter = line.decode("latin-1").strip(" "), (separator or b" ").decode()
    try:
        return [cell.encode("latin-1") for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return []


def likeliest_separator(line: bytes) -> bytes:
    """Return the separator that cuts the line into the most cells. A space is never chosen, as names may hold one."""
    return max(filter(None, SEPARATORS), key=lambda separator: len(split_cells(line, separator)))


def is_value(cell: bytes) -> bool:
    return is_number(split_unit(cell)[0]) or is_time(cell)


def is_missing(cell: bytes) -> bool:
    return cell.strip().lower() in MISSING


def without_empty_tail(cells: list[bytes]) -> list[bytes]:
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return cells[:width]


def are_names(cells: Sequence[bytes]) -> bool:
    """Whether the cells are mostly distinct words, with no number. A title padded with empty cells fails this."""
    if any(map(is_number, cells)):
        return False
    words = [cell.strip() for cell in cells if not is_missing(cell) and not is_time(cell)]
    distinct = len(set(words))  # Some instruments follow each gas with the same few columns, such as its unit.
    return 2 * distinct > len(cells) or (distinct >= 8 and len(words) == len(cells))


def texts_of(cells: Sequence[bytes]) -> list[str]:
    texts = (unicodedata.normalize("NFKC", cell.decode(errors="replace").removeprefix("\ufeff")) for cell in cells)
    return [" ".join(text.split()).strip('"') for text in texts]


def _are_units(cells: Sequence[bytes]) -> bool:
    """A dash stands for no unit."""
    texts = [bare for text in texts_of(cells) if (bare := text.strip("()[]-").lower())]
    units = sum((is_unit(text) or text in OTHER_UNITS) and text not in _UNITS_OR_NAMES for text in texts)
    maybe_units = sum(text in _UNITS_OR_NAMES or text.startswith(("utc", "gmt")) for text in texts)
    return units > 0 and 2 * (units + maybe_units) >= len(texts) and "ch4" not in texts


def _is_first_row(cells: Sequence[bytes], separator: Separator) -> bool:
    """Prose and `key,value` notes hold the odd number too, so a narrow or space-separated row must be mostly values."""
    if separator is None or len(cells) <= 2:
        values = sum(map(is_value, cells))
        return values > 0 and 2 * (values + sum(map(is_missing, cells))) > len(cells)
    if any(map(is_number, cells)) or is_time(cells[0]) or all(map(is_value, cells)):
        return True
    return 2 * sum(map(is_missing, cells)) > len(cells) + 1 and not _are_units(cells)


def _header(names_line: bytes, units_line: bytes | None, separator: Separator) -> Header:
    headings = texts_of(
        without_empty_tail(split_cells(names_line.removeprefix(b"\xef\xbb\xbf").lstrip(b"#"), separator))
    )
    columns = channels_of(headings)
    if units_line:
        for index, unit in enumerate(texts_of(split_cells(units_line, separator))[: len(columns)]):
            columns[index] = Channel(columns[index].name, unit.strip("()[]").strip("-") or columns[index].unit)
    if "fracdayssincejan1" in map(name_key, headings):  # A Picarro states no units, and its methane is in ppm.
        columns = [Channel(c.name, "ppm") if name_key(c.name) in ("ch4", "ch4dry") else c for c in columns]
    return Header(separator, tuple(columns), (names_line, units_line) if units_line else (names_line,))


def fitted_header(above: Sequence[bytes], line: bytes, separators: Sequence[Separator]) -> Header | None:
    """The header, among the few lines above, of a table whose first row is `line`."""
    for separator in separators:
        cells = split_cells(line, separator)
        if len(cells) < 2 or line.startswith(b"#") or not without_empty_tail(cells):
            continue
        if _is_first_row(cells, separator) and (header := _header_above(above, cells, separator)):
            return header
    if above and is_number(line.strip(b'"')):  # A lone column could be a title and a year, unless it is methane.
        header = _header(above[-1], None, b";")
        if len(header.columns) == 1 and find_column(CH4, header.columns) is not None:
            return header
    return None


def _header_above(above: Sequence[bytes], cells: list[bytes], separator: Separator) -> Header | None:
    units_line = header = None
    for line in reversed(above):
        names = without_empty_tail(split_cells(line.lstrip(b"#"), separator))
        if max(len(without_empty_tail(cells)), 2) <= len(names) <= len(cells) and are_names(names):
            header = _header(line, units_line, separator)
            if not _are_units(names):
                break
        if len(names) <= len(cells) and _are_units(names):  # With no names above it, this line is the names.
            units_line = line
    return header


def named_header(headings: Sequence[str], separator: Separator) -> Header:
    quoted = [b'"%s"' % heading.replace('"', '""').encode() for heading in headings]
    return _header((separator or b" ").join(quoted), None, separator)


def header_of(preamble: bytes) -> Header:
    """The header that a layout's preamble holds."""
    names, *units = _LINE.findall(preamble.replace(SPARSE_NOTE, b"")) or [b""]
    widest = likeliest_separator(names)
    is_spaced = len(split_cells(names, widest)) == 1 and len(channel_of(texts_of([names])[0]).name.split()) > 1
    return _header(names, units[0] if units else None, None if is_spaced else widest)
