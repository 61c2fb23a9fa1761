"""Numbers as instruments and spreadsheets spell them."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice

import fastnumbers
import numpy as np

from firmware_bridge.channels import is_unit
from firmware_bridge.errors import FormatError
from firmware_bridge.frames import Floats
from firmware_bridge.plan import DecimalMark

MISSING = frozenset({b"", b"na", b"nan", b"n/a", b"#n/a", b"null", b"none", b"no data", b"-", b"?"})
"""These are in lower case. Any other text reads as missing too, but these do not make a row look like a header."""
OTHER_UNITS = frozenset({"secs", "msec", "ms", "hz", "ma", "nm", "kw"})
"""These are known to be units, though none is ever converted."""
NEEDS_ITS_COLUMN = -math.inf
"""Stands for a cell with a unit or a hemisphere. Only its column can tell 12W of longitude from 12W of power."""

_WITH_UNIT = re.compile(rb"\s*([-+]?[\d.,]*\d) ?([^\d\s.,+-]\S{0,11})\s*").fullmatch
_SPACING = re.compile(rb"(?<=\d)[ '](?=\d{3}(?!\d))")
_NEGATIVE = re.compile(rb"\(([\d.,]+)\)|(\d+[.,]\d+|\d{1,3})-")  # Not "2024-", which is a cut date.
_GROUPED = {
    ".": re.compile(rb"[-+]?[1-9]\d{0,2}(?:,\d\d)*(?:,\d{3})+(?:\.\d*)?"),
    ",": re.compile(rb"[-+]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?"),
}
_EITHER_WAY = re.compile(rb"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBER = re.compile(rb"[-+]?(?:\d[\d.,]*+(?<!,)|[.,]\d+)(?:[eE][-+]?\d+)?")
_HEMISPHERE = re.compile(
    rb"(?:[NSEW]|north|south|east|west) ?\d.*|-?\d.*(?:[NSEW]|north|south|east|west)|-?\d+ ?(?:\xc2?\xb0|o ?\d).*", re.I
)
_PLAIN_DECIMAL = re.compile(rb"\s*-?\d+\.(?:\d\d?|\d{4,})(?:[eE][-+]?\d+)?\s*").fullmatch
_TRUTH = {b"true": 1.0, b"false": 0.0}


def _bare(cell: bytes) -> bytes:
    """A cell without a spreadsheet's dressing: wide characters, spaced digits, and accountants' minus signs."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell.decode(errors="replace")).replace("−", "-").replace("’", "'").encode()
    cell = _SPACING.sub(b"", cell).strip().removeprefix(b"'").removesuffix(b"%")
    negative = _NEGATIVE.fullmatch(cell)
    return b"-" + (negative[1] or negative[2]) if negative else cell


def is_number(cell: bytes) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _NUMBER.fullmatch(_bare(cell)))


def split_unit(cell: bytes) -> tuple[bytes, str]:
    """The number and the unit of a cell such as `48km/h`. Any other cell is returned whole, with no unit."""
    unit = match[2].decode(errors="replace") if (match := _WITH_UNIT(cell)) else ""
    return (match[1], unit) if match and (is_unit(unit) or unit.lower() in OTHER_UNITS) else (cell, "")


def decimal_mark(cells: Iterable[bytes]) -> DecimalMark | None:
    """The mark that most of these cells show. `1,234` shows nothing, since it reads either way."""
    cells = list(cells)
    if b"," not in b"".join(cells):  # With no comma anywhere, one cell that shows a point decides.
        cells = list(islice((cell for cell in cells if _PLAIN_DECIMAL(cell)), 1)) or cells
    votes = {".": 0, ",": 0}
    for cell in cells:
        if (
            (b"." in cell or b"," in cell)
            and _NUMBER.fullmatch(cell := _bare(split_unit(cell)[0]))
            and not _EITHER_WAY.fullmatch(cell)
        ):
            last, other = (",", ".") if cell.rfind(b",") > cell.rfind(b".") else (".", ",")
            votes[last if cell.count(last.encode()) == 1 else other] += 1
    return "," if votes[","] > votes["."] else "." if votes["."] else None


def doubt_about_points(columns: Iterable[Sequence[bytes]]) -> str:
    """Doubt a column such as 698 and 1.128, which is how a German spreadsheet writes whole counts."""
    for cells in columns:
        if any(len(cell) == 3 and cell.isdigit() for cell in cells):
            for cell in filter(_EITHER_WAY.fullmatch, cells):
                if b"." in cell:
                    return _either_way(cell)
    return ""


def _either_way(cell: bytes) -> str:
    return (
        f"The {'comma' if b',' in cell else 'point'} in {cell.decode()!r} may be a decimal mark or may group "
        "thousands. Name the decimal mark with --decimal , or --decimal ."
    )


class _OtherSpellings(dict[bytes, float]):
    """The value of a cell that is not a plain number. As a dict, it answers for the usual ones at C speed."""

    def __init__(self, mark: DecimalMark | None, comma_may_group: bool) -> None:
        super().__init__(dict.fromkeys((*MISSING, *map(bytes.upper, MISSING)), math.nan))
        self._mark, self._comma_may_group = mark, comma_may_group

    def __missing__(self, cell: bytes) -> float:
        text = _bare(cell)
        if _HEMISPHERE.fullmatch(text) or split_unit(cell)[1]:
            return NEEDS_ITS_COLUMN
        if self._mark is None and self._comma_may_group and b"," in text and _EITHER_WAY.fullmatch(text):
            raise FormatError(_either_way(text))
        shows_both = b"." in text and b"," in text
        mark = (None if shows_both else self._mark) or decimal_mark([text]) or ("," if b"," in text else ".")
        if _GROUPED[mark].fullmatch(text):
            text = text.replace(b"," if mark == "." else b".", b"")
        value = fastnumbers.try_float(text.replace(b",", b"."), on_fail=_TRUTH.get(text.lower(), math.nan))
        return value if math.isfinite(value) else math.nan


class NumberReader:
    """Reads cells in one stream's spelling. What is not a finite number is NaN or infinite."""

    def __init__(self, mark: DecimalMark | None, *, comma_may_group: bool) -> None:
        self._decimal_comma = mark == ","
        self._other = _OtherSpellings(mark, comma_may_group).__getitem__

    def array(self, cells: list[bytes], shape: tuple[int, ...]) -> Floats:
        """Raises FormatError for a number that can be read in two ways."""
        values = np.empty(shape)
        fastnumbers.try_array(self._with_points(cells), values.ravel(), on_fail=self._other)
        return values

    def floats(self, cells: list[bytes]) -> list[float]:
        """As `array`, for one column that is wanted as a list."""
        return fastnumbers.try_float(self._with_points(cells), on_fail=self._other, map=list)

    def _with_points(self, cells: list[bytes]) -> list[bytes]:
        if not self._decimal_comma:
            return cells
        return [b"%r" % self._other(cell) if b"." in cell else cell.replace(b",", b".") for cell in cells]
