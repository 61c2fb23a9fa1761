"""Readings that each carry their own name, made into the rows of a table that grows a column for each new name."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from itertools import chain
from typing import TypeVar

from msgspec.structs import replace

from firmware_bridge.channels import channel_of, channels_of, heading_of, name_key
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.text.header import Header, Row, is_value, texts_of
from firmware_bridge.formats.text.infer import infer_plan, rows_to_be_sure
from firmware_bridge.formats.text.planner import Planner, TablePlanner
from firmware_bridge.frames import Block, Counts
from firmware_bridge.limits import MAX_NAMES
from firmware_bridge.plan import ReadPlan

Readings = dict[bytes, bytes]
"""Cells by heading."""

_KINDS = (
    "pid", "spn", "signal", "parameter", "param", "variable", "metric", "measurement", "quantity", "channel",
    "diagnostic", "datapoint", "attribute", "property", "field", "item", "series", "sensor", "tag",
)  # fmt: skip
_NAME_COLUMNS = (
    *(kind + ending for ending in ("name", "description", "label", "", "type", "id") for kind in _KINDS),
    *("name", "key", "description", "type"),
)
_VALUE_COLUMNS = (
    *("value", "reading", "val", "result"),
    *(kind + "value" for kind in ("physical", "phys", "scaled", "numeric", "measured", "decoded", *_KINDS)),
)
_ABOUT_THE_NAME = re.compile(f"(?:{'|'.join(_KINDS)})(?:code|id|no|number)|pid|spn|pgn|canid").fullmatch
_MAX_LONG_COLUMNS = 16  # A wider table is one of whole rows, which happens to have such columns.
_MAX_BLOCK_CELLS, _MAX_SAMPLE_CELLS = 1_000_000, 20_000

_Row = TypeVar("_Row")


class GrowingPlanner(Planner[_Row]):
    """The sample's names are the plan's columns. A later name, or a frame that lacks one, gives a new plan."""

    def __init__(self, header: Header, stream_format: str, options: ReadOptions, counts: Counts) -> None:
        super().__init__(header, stream_format, options, counts)
        self._spellings: dict[tuple[str, str], bytes] = {}
        self._usual_spellings: set[bytes] = set()
        self._empty: Readings = {}

    @abstractmethod
    def _readings(self, row: _Row) -> Readings: ...

    def _infer(self, sample: Sequence[_Row]) -> ReadPlan:
        frames, known = list(map(self._respelled, sample)), self._reader.plan if self._reader else None
        headings = [*dict.fromkeys(chain(known.headings if known else (), *frames))]
        problem = ""
        if len(headings) > MAX_NAMES:  # Noise has filled the table, so it starts again.
            problem = f"its readings have over {MAX_NAMES:,} different names, which is the limit"
            headings = list(frames[-1])[:MAX_NAMES]
        self._empty = dict.fromkeys(headings, b"")
        is_sparse = bool(self._header.lines or (known and known.sparse)) or min(map(len, frames)) < len(headings)
        header = Header(self._header.separator, tuple(channels_of(texts_of(headings))), ())
        plan = infer_plan(header, self._cells(frames[: _MAX_SAMPLE_CELLS // max(len(headings), 1)]), self._options)
        return replace(plan, headings=tuple(headings), sparse=is_sparse, problem=problem or plan.problem)

    def _rows_to_be_sure(self) -> int:
        """The names are known once a frame has brought no new one."""
        *earlier, last = map(self._respelled, self._sample)
        if not earlier or not last.keys() <= set(chain(*earlier)):
            return len(self._sample) + 1
        return rows_to_be_sure(self.plan, self._as_cells(self._sample))

    def _as_cells(self, rows: Sequence[_Row]) -> list[Row]:
        self._empty = dict.fromkeys(self.plan.headings, b"")
        return self._cells(list(map(self._respelled, rows)))

    def _read(self, seq: list[int], rows: list[_Row], lines: list[bytes]) -> list[Block]:
        frames, blocks, start = list(map(self._respelled, rows)), [], 0
        for at, frame in enumerate(frames):
            fits = frame.keys() <= self._empty.keys() and (len(frame) == len(self._empty) or self.plan.sparse)
            if at > start and (not fits or (at - start) * len(self._empty) > _MAX_BLOCK_CELLS):
                blocks.append(self._block(seq[start:at], self._cells(frames[start:at]), lines[start:at]))
                start = at
            if not fits:
                self._follow(self._infer([*self._sample[:8], rows[at]]))
        return [*blocks, self._block(seq[start:], self._cells(frames[start:]), lines[start:])]

    def _cells(self, frames: list[Readings]) -> list[Row]:
        empty = self._empty
        return [list((empty | frame).values())[: len(empty)] for frame in frames]

    def _respelled(self, row: _Row) -> Readings:
        """Each name as it was first spelled. Two that differ only in spelling, as `t` and `T` do, may share a frame."""
        frame = self._readings(row)
        if frame.keys() <= self._usual_spellings:
            return frame
        if len(self._spellings) > 2 * MAX_NAMES:
            self._spellings, self._usual_spellings = {}, set()
        first = [self._spellings.setdefault(_spelling_key(heading), heading) for heading in frame]
        headings = first if len(set(first)) == len(frame) else list(frame)
        self._usual_spellings.update(headings[: 2 * MAX_NAMES - len(self._usual_spellings)])
        return dict(zip(headings, frame.values(), strict=True))

    def replay(self, plan: ReadPlan | None, rows: list[_Row], lines: Sequence[bytes]) -> list[Block]:
        self._spellings = {_spelling_key(name): name for name in reversed(plan.headings)} if plan else self._spellings
        return super().replay(plan, rows, lines)


def _spelling_key(heading: bytes) -> tuple[str, str]:
    channel = channel_of(*texts_of([heading]))
    return name_key(channel.name), channel.unit.lower().rstrip(".")


class NamedPlanner(GrowingPlanner[Readings]):
    """This plans lines that name their own values. Programs write those, so the decimal mark is a point."""

    def __init__(self, stream_format: str, options: ReadOptions, counts: Counts) -> None:
        super().__init__(Header(b";", (), ()), stream_format, replace(options, decimal="."), counts)

    def _readings(self, row: Readings) -> Readings:
        return row


class _LongPlanner(GrowingPlanner[Row]):
    """This plans a table with one reading a row: a name, a value and perhaps a unit, beside shared columns."""

    def __init__(self, header: Header, name: int, value: int, options: ReadOptions, counts: Counts) -> None:
        super().__init__(header, header.format, options, counts)
        keys = [name_key(column.name) for column in header.columns]
        self._name, self._value = name, value
        self._unit = next((keys.index(key) for key in ("unit", "units") if key in keys), None)
        self._shared = [
            (heading_of(column).encode(), at)
            for at, column in enumerate(header.columns)
            if at not in (name, value, self._unit) and not _ABOUT_THE_NAME(keys[at])
        ]

    def _readings(self, row: Row) -> Readings:
        frame = {heading: row[at] for heading, at in self._shared}
        heading, unit = row[self._name].strip(), b"" if self._unit is None else row[self._unit].strip()
        # A row of `NO DATA` has no unit, and must not start a column.
        if unit or self._unit is None or is_value(row[self._value]):
            frame[b"%s (%s)" % (heading, unit) if unit else heading] = row[self._value]
        return frame


def planner_for(header: Header, first_row: Row, options: ReadOptions, counts: Counts) -> Planner[Row]:
    keys = [name_key(column.name) for column in header.columns]
    names = [keys.index(key) for key in _NAME_COLUMNS if key in keys]
    worded = [at for at in names if first_row[at].strip() and not is_value(first_row[at])]
    name = next(iter(worded or [at for at in names if keys[at] in ("pid", "spn")]), None)
    value = next((keys.index(key) for key in _VALUE_COLUMNS if key in keys), None)
    if name is None or value is None or len(keys) > _MAX_LONG_COLUMNS:
        return TablePlanner(header, options, counts)
    return _LongPlanner(header, name, value, options, counts)
