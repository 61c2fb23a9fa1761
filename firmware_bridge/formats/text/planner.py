"""Infer once, then read strictly: a table's first rows are the sample for its plan, and that plan reads every row.

A file has its whole sample at once. A slow line must not keep an alarm waiting, so its first rows are read by the plan
for as much of the sample as has come. Once the sample is whole, both have the same plan.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from typing import Generic, TypeVar

from msgspec.structs import replace

from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.text.header import Header, Row
from firmware_bridge.formats.text.infer import ROWS_TO_SHOW_GAPS, has_slow_column, infer_plan, rows_to_be_sure
from firmware_bridge.formats.text.reader import PlanReader
from firmware_bridge.frames import Block, Counts
from firmware_bridge.limits import READ_BYTES
from firmware_bridge.plan import ReadPlan

SAMPLE_ROWS, SAMPLE_BYTES = 1024, READ_BYTES
_ROWS_BETWEEN_LOOKS = 256

_Row = TypeVar("_Row")


class Planner(ABC, Generic[_Row]):
    """Its decoder appends each row to `seq`, `rows` and `lines`, where it waits until it is read."""

    def __init__(self, header: Header, stream_format: str, options: ReadOptions, counts: Counts) -> None:
        """A stream that has no header is given one with no lines."""
        self.seq: list[int] = []
        self.rows: list[_Row] = []
        self.lines: list[bytes] = []
        self._header, self._options, self._counts = header, options, counts
        self._format, self._preamble = stream_format, b"\n".join((*header.lines, b""))
        self._reader: PlanReader | None = None
        self._sample: list[_Row] = []
        self._sample_bytes = self._inferred_rows = self._rows_read = 0
        self._is_settled = False

    @property
    def plan(self) -> ReadPlan:
        assert self._reader
        return self._reader.plan

    @abstractmethod
    def _as_cells(self, rows: Sequence[_Row]) -> list[Row]: ...

    @abstractmethod
    def _infer(self, sample: Sequence[_Row]) -> ReadPlan: ...

    @abstractmethod
    def _read(self, seq: list[int], rows: list[_Row], lines: list[bytes]) -> list[Block]: ...

    @abstractmethod
    def _rows_to_be_sure(self) -> int:
        """Return the sample's length beyond which more rows are unlikely to change the plan."""

    def blocks(self) -> list[Block]:
        """The rows that are waiting, unless the sample is still being gathered."""
        if not self._is_settled:
            self._grow_sample()
            if len(self._sample) < SAMPLE_ROWS and self._sample_bytes < SAMPLE_BYTES:
                return []
            self._follow(self._infer(self._sample))
            self._is_settled, self._sample = True, self._sample[:8]
        return self._release()

    def flush(self, *, only_if_sure: bool = False) -> list[Block]:
        """The rows that are waiting, by the plan for the sample so far. That is made anew as the sample grows."""
        if (blocks := self.blocks()) or not self.rows:
            return blocks
        if not self._rows_read or len(self._sample) >= 4 * self._inferred_rows:
            self._follow(self._infer(self._sample))
            self._inferred_rows = len(self._sample)
        if only_if_sure and not self._rows_read and len(self._sample) < self._rows_to_be_sure():
            return []
        return self._release()

    def replay(self, plan: ReadPlan | None, rows: list[_Row], lines: Sequence[bytes]) -> list[Block]:
        """Journals of versions 1 and 2 hold no plan, so there the rows themselves are the sample."""
        self._follow(plan or self._infer(rows))
        return [self._block(range(len(rows)), self._as_cells(rows), lines)]

    def _grow_sample(self) -> None:
        first = len(self._sample) - self._rows_read
        for row, line in zip(self.rows[first:SAMPLE_ROWS], self.lines[first:SAMPLE_ROWS], strict=True):
            if len(self._sample) < SAMPLE_ROWS and self._sample_bytes < SAMPLE_BYTES:
                self._sample.append(row)
                self._sample_bytes += len(line)

    def _follow(self, plan: ReadPlan) -> None:
        if self._reader is None or plan != self.plan:
            self._reader = PlanReader(self._format, self._preamble, self._options, plan, self._reader)

    def _block(self, seq: Sequence[int], rows: list[Row], lines: Sequence[bytes]) -> Block:
        assert self._reader
        return self._reader.block(seq, rows, lines)

    def _release(self) -> list[Block]:
        if not self.rows:
            return []
        seq, rows, lines = self.seq, self.rows, self.lines
        self.seq, self.rows, self.lines = [], [], []
        blocks = self._read(seq, rows, lines)
        self._rows_read += len(rows)
        self._counts.frames += len(rows)
        return blocks


class TablePlanner(Planner[Row]):
    def __init__(self, header: Header, options: ReadOptions, counts: Counts) -> None:
        super().__init__(header, header.format, options, counts)
        self._recent: deque[Row] = deque(maxlen=2 * ROWS_TO_SHOW_GAPS)

    def _infer(self, sample: Sequence[Row]) -> ReadPlan:
        return infer_plan(self._header, sample, self._options)

    def _rows_to_be_sure(self) -> int:
        return rows_to_be_sure(self.plan, self._sample)

    def _as_cells(self, rows: Sequence[Row]) -> list[Row]:
        return list(rows)

    def _read(self, seq: list[int], rows: list[Row], lines: list[bytes]) -> list[Block]:
        """A logger's slower sensors may start long after the sample, so the rows are looked at again now and then."""
        may_turn_sparse = self._header.separator and self.plan.time and self._options.sparse is None
        if self._is_settled and may_turn_sparse and not self.plan.sparse:
            for stop in range(-self._rows_read % _ROWS_BETWEEN_LOOKS, len(rows), _ROWS_BETWEEN_LOOKS):
                self._recent += rows[max(stop - 2 * ROWS_TO_SHOW_GAPS, 0) : stop]
                if self._rows_read + stop > SAMPLE_ROWS and has_slow_column(self.plan.columns, list(self._recent)):
                    earlier = [self._block(seq[:stop], rows[:stop], lines[:stop])] if stop else []
                    self._follow(replace(self.plan, sparse=True))
                    return [*earlier, self._block(seq[stop:], rows[stop:], lines[stop:])]
            self._recent += rows[-2 * ROWS_TO_SHOW_GAPS :]
        return [self._block(seq, rows, lines)]
