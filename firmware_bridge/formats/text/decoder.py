"""The decoder for every text table. It cuts lines into rows, and a planner says what the rows mean."""

import re
from collections.abc import Sequence
from itertools import takewhile

from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.lines import LINE_TOO_LONG, TOO_LONG, LineDecoder
from firmware_bridge.formats.text.header import Header, Row, header_of, is_value, split_cells
from firmware_bridge.formats.text.header_search import HeaderSearch, Shape, starts_like_number
from firmware_bridge.formats.text.planner import Planner, TablePlanner
from firmware_bridge.formats.text.readings import planner_for
from firmware_bridge.frames import Block, Counts
from firmware_bridge.limits import MAX_BYTES_BEFORE_HEADER, MAX_COLUMNS, MAX_LINE_BYTES
from firmware_bridge.plan import ReadPlan

_ODD_STARTS = frozenset(b"#Tt")  # A line that starts so may be a comment or a total.
_QUOTE = ord('"')
_EMPTY_ROW = re.compile(rb'[-=\s,;|"\x1a]*').fullmatch  # This matches the rule under a header too.
_OPEN_QUOTE = re.compile(rb'(?:^|[,;\t|])"[^"]*(?:""[^"]*)*$').search
_NO_HEADER = (
    "no header was found: a line of column names, with rows of as many values below it. "
    "Save a table as UTF-8 text. On a port, check the baud rate; for a device that sends no header, "
    "give its columns with --columns-from LOG or under `columns` in the config"
)


class TextDecoder(LineDecoder):
    """Passes over what stands above the header, then gives each row as a frame. A new header starts a new plan."""

    def __init__(self, options: ReadOptions | None = None, counts: Counts | None = None) -> None:
        super().__init__(options, counts)
        self._search = HeaderSearch(self.options)
        self._shape: Shape | None = None
        self._planner: Planner[Row] = TablePlanner(Header(None, (), ()), self.options, self.counts)
        self._bytes_without_header = self._next_seq = 0
        self._open_row = self._last_line = b""
        self._may_be_cut = self._in_signature = False
        self._blocks: list[Block] = []

    def assume(self, preamble: bytes, *, stated: bool = True) -> None:
        self._search.expect(header_of(preamble), stated=stated)

    def feed(self, data: bytes) -> list[Block]:
        blocks = super().feed(data)
        if self._shape is None:
            self._bytes_without_header += len(data)
            if self._bytes_without_header > MAX_BYTES_BEFORE_HEADER:
                self.refusal = self.why_no_frames()
        if self._splitter.overflowed:
            self._splitter.overflowed, self.refusal = False, LINE_TOO_LONG
        return blocks

    def flush(self, *, only_if_sure: bool = False) -> list[Block]:
        blocks = self._planner.flush(only_if_sure=only_if_sure)
        self.is_holding = bool(self._planner.rows)
        return blocks

    def finish(self) -> list[Block]:
        line = self._splitter.take_unfinished()
        # An instrument that pads its cells shows where the last one was cut short.
        if line and self._last_line.endswith(b" ") and not line.endswith(b" ") and len(line) < len(self._last_line):
            line = TOO_LONG
        blocks = self._decode([line]) + self.flush()
        self._drop_open_row()
        return blocks

    def reset(self) -> None:
        self._drop_open_row()
        self._drop(bool(self._splitter.take_unfinished()) + self._search.give_up_rival())
        self._may_be_cut, self._in_signature = True, False

    def replay(self, preamble: bytes, plan: ReadPlan | None, raw: Sequence[bytes]) -> list[Block]:
        if self._shape is None:
            self._start_table(header_of(preamble), raw[0])
        assert self._shape
        return self._planner.replay(plan, [split_cells(line, self._shape.separator) for line in raw], raw)

    def why_no_frames(self) -> str:
        if self.refusal:
            return self.refusal
        if self._search.is_stated:
            return "the lines do not fit the columns that were given. Check those, and the baud rate"
        if self._shape:
            return f"the lines do not have the header's {len(self._shape.header.columns)} columns"
        return _NO_HEADER

    def _decode(self, lines: list[bytes]) -> list[Block]:
        shape = self._settled_shape()
        for line in lines:
            if shape:
                if _QUOTE not in line:
                    cells, start = line.split(shape.separator), line
                else:
                    cells = [] if line.count(_QUOTE) % 2 else split_cells(line, shape.separator)
                    start = line.lstrip(b'" ')
                if len(cells) == shape.width and starts_like_number(cells[shape.probe]) and start[0] not in _ODD_STARTS:
                    self._keep(shape, cells, line)
                    continue
            self._take_unusual(line)
            shape = self._settled_shape()
        planner = self._planner
        self._last_line = planner.lines[-1] if planner.lines else self._last_line
        blocks, self._blocks = self._blocks + planner.blocks(), []
        self.is_holding = bool(planner.rows)
        return blocks

    def _settled_shape(self) -> Shape | None:
        """Return the rows' shape, unless the lines just before call for a closer look at the next one."""
        search = self._search
        is_unsettled = search.above or search.proof or self._open_row or self._may_be_cut or self._in_signature
        return None if is_unsettled else self._shape

    def _take_unusual(self, line: bytes) -> None:
        if line.startswith(b"-----"):  # Some analysers sign their files.
            self._in_signature = line.startswith(b"-----BEGIN")
        if self._in_signature or line.startswith(b"-----END") or _EMPTY_ROW(line):
            return
        may_be_cut, self._may_be_cut = self._may_be_cut, False
        line = self._with_open_row(line)
        if not self._open_row and not self._is_for_new_header(line, may_be_cut=may_be_cut):
            self._row_or_note(line, may_be_cut=may_be_cut)

    def _is_for_new_header(self, line: bytes, *, may_be_cut: bool) -> bool:
        """Whether the line fits other columns than those in use, in which case it has been dealt with."""
        search = self._search
        if not search.continues_proof(line):
            held = search.give_up_rival()
            self._drop(held if self._shape else 0)
        header = search.rival_for(line, self._shape, at_top=not self.counts.frames)
        if header and len(header.columns) > MAX_COLUMNS:
            self.refusal = f"it has {len(header.columns):,} columns, and the limit is {MAX_COLUMNS:,}"
            search.give_up_rival()
            return False
        if header and may_be_cut and not (shape := Shape(header, line)).shows_its_start(shape.first_row):
            search.give_up_rival()
            self._drop()
        elif header and search.proves_rival(line):
            self._change_header(header)
        return header is not None

    def _row_or_note(self, line: bytes, *, may_be_cut: bool) -> None:
        shape = self._shape
        if shape and line.removeprefix(b"\xef\xbb\xbf") in shape.header.lines:
            return
        cells = shape.row_of(line) if shape else None
        if shape and cells and (not may_be_cut or shape.shows_its_start(cells)):
            self._search.above.clear()
            self._keep(shape, cells, line)
            return
        if not cells:
            self._search.above.append(line)
        if shape and not line.startswith(b"#"):
            self._drop()

    def _with_open_row(self, line: bytes) -> bytes:
        """Join the lines of a row whose quoted cell holds a line break. A stray quote never swallows a whole row."""
        shape, closes_a_quote = self._shape, line.count(b'"') % 2
        if shape is None:
            return self._with_lines_above(line) if closes_a_quote else line
        if self._open_row:
            is_own_row = shape.row_of(line) and not (closes_a_quote and shape.row_of(self._open_row + line))
            if is_own_row or len(self._open_row) + len(line) > MAX_LINE_BYTES:
                self._drop_open_row()
        line, self._open_row = self._open_row + line, b""
        if line.count(b'"') % 2 and _OPEN_QUOTE(line):
            self._open_row = line + b"\n"
        return line

    def _with_lines_above(self, line: bytes) -> bytes:
        """Join the lines of a header or a first row, whose start could not be told from a note with a stray quote."""
        above = self._search.above
        start = next((at for at, earlier in reversed(list(enumerate(above))) if _QUOTE in earlier), None)
        if start is None or above[start].count(b'"') % 2 == 0 or not _OPEN_QUOTE(above[start]):
            return line
        return b"\n".join([*reversed([above.pop() for _ in range(start, len(above))]), line])

    def _change_header(self, header: Header) -> None:
        """The lines that proved the header become its first rows."""
        search, proof = self._search, self._search.proof
        if self._shape and not self.counts.frames and search.were_notes(self._shape, header):
            self.counts.corrupt = self._next_seq = 0
        elif self._shape:
            self._blocks += self._planner.flush()
            search.remember(self._shape)
            # The header's lines were counted as damage before they proved to be a header.
            self._drop(-sum(line in search.above and not line.startswith(b"#") for line in header.lines))
        elif header.lines[0] in search.above:  # Rows that were cut straight below the header are damage.
            below = takewhile(lambda line: line not in header.lines, reversed(search.above))
            cut = (line for line in below if any(map(is_value, split_cells(line, header.separator))))
            self._drop(sum(not line.startswith(b"#") for line in cut))
        search.above.clear()
        search.give_up_rival()
        self._start_table(header, proof[0])
        for line in map(self._with_open_row, proof):
            if not self._open_row:
                self._row_or_note(line, may_be_cut=False)

    def _start_table(self, header: Header, first_line: bytes) -> None:
        self._shape = Shape(header, first_line)
        self._planner = planner_for(header, self._shape.first_row, self.options, self.counts)

    def _keep(self, shape: Shape, cells: Row, line: bytes) -> None:
        planner = self._planner
        planner.seq.append(self._next_seq)
        planner.rows.append(cells)
        planner.lines.append(line)
        self._next_seq += 1
        shape.rows += 1

    def _drop(self, lines: int = 1) -> None:
        self.counts.corrupt += lines
        self._next_seq += lines

    def _drop_open_row(self) -> None:
        self._drop(bool(self._open_row))
        self._open_row = b""
