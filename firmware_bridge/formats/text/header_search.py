"""Finds a stream's header among stated columns, titles, banners and the stream's own headers."""

import re
from collections import deque
from typing import NamedTuple

from firmware_bridge.channels import heading_of
from firmware_bridge.errors import say_once
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.text.header import (
    SEPARATORS,
    Header,
    Row,
    are_names,
    fitted_header,
    is_missing,
    is_value,
    named_header,
    split_cells,
    without_empty_tail,
)

starts_like_number = re.compile(rb"\s*[-+]?\d").match

_LINES_ABOVE = 6  # A header may be followed by units, a rule and a cut row or two.
_ROWS_TO_TRUST = 3  # Until then, what looked like a table may only have been notes above the real one.
_ROWS_TO_PROVE = 8  # The small tables in a device's boot text have fewer rows.
_MAX_ROWS_OF_NOTES = 200
_MAX_ROWS_OF_WIDER_NOTES = 20  # A longer table is the log itself, and what follows is a footer.
_WHOLE_TIME = re.compile(rb"\s*(?:\d{4}-\d\d-\d\d|\d\d([./])\d\d\1\d{4}|1\d{9}(?:\d{3})*(?!\d))")


class Shape:
    """What the rows below a header look like."""

    def __init__(self, header: Header, first_line: bytes) -> None:
        self.header, self.separator = header, header.separator
        self.first_row = split_cells(first_line, self.separator)
        self.width = len(self.first_row)
        self.probe = next((index for index, cell in enumerate(self.first_row) if starts_like_number(cell)), 0)
        """A line of the right width with a number in this column is a row, with no need to look further."""
        self.starts_with_value = is_value(self.first_row[0])
        self.rows = 0

    @property
    def is_proven(self) -> bool:
        """Whether these rows are surely a table, and not part of a device's boot text."""
        return self.rows >= _ROWS_TO_TRUST or self.header.names_a_time_or_unit

    def row_of(self, line: bytes) -> Row | None:
        """The cells of an unusual line, if it is a row."""
        cells = split_cells(line, self.separator)
        if len(cells) != self.width and not len(without_empty_tail(cells)) <= len(self.header.columns) <= len(cells):
            return None
        first = cells[0]
        if first.strip().lower() in (b"total", b"totals") or line.startswith(b"#"):
            return None
        if self.starts_with_value and not is_value(first) and not is_missing(first):
            is_note = 0 in self.header.time_columns or self.separator is None or not any(map(is_value, cells))
            return None if is_note else cells  # A total or a remark stands where the time should be.
        return cells if any(map(is_value, cells)) or not are_names(cells) else None

    def shows_its_start(self, cells: Row) -> bool:
        """Whether a row that may have been joined partway is safe: it starts with a whole time or a label."""
        first = cells[0].strip()
        is_label = first[:1].isalpha() and first[-1:].isalpha() and not self.starts_with_value
        return is_label or _WHOLE_TIME.match(first) is not None

    def was_notes_above(self, header: Header) -> bool:
        """Whether these rows were a small table above the real one, such as a list of the gases below."""
        shares_most_names = 2 * header.names_shared_with(self.header) > self.width
        if shares_most_names or (self.starts_with_value and self.header.time_columns):
            return False
        if len(header.columns) > self.width:
            return self.rows <= _MAX_ROWS_OF_NOTES
        return bool(header.time_columns) and self.rows <= _MAX_ROWS_OF_WIDER_NOTES


class _Rival(NamedTuple):
    """Other columns for a stream's lines. They take over once this many lines in a row have fitted them."""

    header: Header
    rows_needed: int


class HeaderSearch:
    """The search sees only the lines that are not plainly rows of the table in use, and those just after them."""

    def __init__(self, options: ReadOptions) -> None:
        self.above: deque[bytes] = deque(maxlen=_LINES_ABOVE)
        """The lines since the last row."""
        self.proof: list[bytes] = []
        """The rows that have fitted the rival so far."""
        self.is_stated = False
        self._rival: _Rival | None = None
        self._known: list[Header] = []
        stated = options.separator
        self._separators = SEPARATORS if stated is None else (None if stated == " " else stated.encode(),)
        if options.columns:
            self.expect(named_header(options.columns, b","), stated=True)

    def expect(self, header: Header, *, stated: bool) -> None:
        """Stated columns outrank any header, and their rows show the separator. Remembered ones give way."""
        if stated:
            headings = list(map(heading_of, header.columns))
            separators = sorted(self._separators, key=lambda separator: separator != header.separator)
            self._known = [header if each == header.separator else named_header(headings, each) for each in separators]
            self.is_stated = True
        elif not self.is_stated:
            self._known = [header]

    def continues_proof(self, line: bytes) -> bool:
        rival = self._rival
        return rival is not None and (rival.header.clearly_fits(line) or rival.header == self._sent_header(line))

    def give_up_rival(self) -> int:
        """Return how many lines were being held as proof of the rival."""
        held, self._rival, self.proof = len(self.proof), None, []
        return held

    def rival_for(self, line: bytes, shape: Shape | None, *, at_top: bool) -> Header | None:
        """Other columns that this line fits. `at_top` says that no frame has been handed out yet."""
        self._rival = self._rival or self._new_rival(line, shape, at_top=at_top)
        return self._rival.header if self._rival else None

    def proves_rival(self, line: bytes) -> bool:
        self.proof.append(line)
        return self._rival is not None and len(self.proof) >= self._rival.rows_needed

    def remember(self, shape: Shape) -> None:
        """Keep a header that is being replaced. If the new one is only boot text, later rows bring this one back."""
        if shape.is_proven:
            self.expect(shape.header, stated=False)

    def were_notes(self, shape: Shape, header: Header) -> bool:
        return not self._known and shape.was_notes_above(header)

    def _sent_header(self, line: bytes) -> Header | None:
        return fitted_header(self.above, line, self._separators) if self.above else None

    def _new_rival(self, line: bytes, shape: Shape | None, *, at_top: bool) -> _Rival | None:
        sent = self._sent_header(line)
        if sent and not (shape and sent.columns == shape.header.columns and sent.separator == shape.separator):
            if self.is_stated:
                self._warn_of_other_columns(sent)
            elif shape and at_top and self.were_notes(shape, sent):
                return _Rival(sent, 1)
            elif rows_needed := self._rows_needed(sent, line, shape):
                return _Rival(sent, rows_needed)
        if shape and shape.row_of(line):
            return None
        known = next((header for header in self._known if header.clearly_fits(line)), None)
        is_trusted = shape and shape.rows >= _ROWS_TO_TRUST
        return _Rival(known, _ROWS_TO_TRUST if is_trusted else 1) if known else None

    def _rows_needed(self, sent: Header, line: bytes, shape: Shape | None) -> int | None:
        """How many rows must fit a header that a device sent, or None if it is no more than a banner."""
        current = shape.header if shape else next(iter(self._known), None)
        if current is None or (shape and not shape.is_proven and not self._known):
            return 1 if sent.separator or sent.clearly_fits(line) else 2
        if not sent.clearly_fits(line):
            return None
        shared = sent.names_shared_with(current)
        if shared >= 2 or (sent.separator == current.separator and 2 * shared >= len(sent.columns) and sent.separator):
            return 1
        if sent.separator == current.separator and len(sent.columns) == len(current.columns):
            return 1 if sent.names_a_time_or_unit else None  # Rows fit both, so they can prove nothing.
        return 1 if sent.names_a_time_or_unit and sent.separator else _ROWS_TO_PROVE

    def _warn_of_other_columns(self, sent: Header) -> None:
        names, stated = ([column.name for column in header.columns] for header in (sent, self._known[0]))
        if names != stated and sent.names_shared_with(self._known[0]) >= 2:
            say_once(f"A device names its columns {names}, and is read by those that were given: {stated}.")
