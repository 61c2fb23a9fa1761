"""Stamps that are coarser than the rows, as a spreadsheet leaves them when it drops the seconds."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice, repeat

import msgspec

from firmware_bridge.frames import Block

_LEAST_ROWS_A_STAMP = 1.8
_MAX_ROWS_A_STAMP = 12_000  # A minute at 200 Hz. It bounds how far the rows are read ahead.

_Run = tuple[float | None, int]


def with_times_spread(blocks: Iterator[Block]) -> Iterator[Block]:
    """A file's blocks, with the rows that share a whole second or minute spread evenly across it."""
    first = next(blocks, None)
    if first is None:
        return
    blocks, tick_s = chain([first], blocks), _tick_s(first)
    if not tick_s:
        yield from blocks
        return
    waiting: deque[Block] = deque()

    def stamps_s() -> Iterator[float | None]:
        for block in blocks:
            waiting.append(block)
            yield from block.time_s

    times_s = _spread(_runs(stamps_s()), tick_s)
    for time_s in times_s:
        block = waiting.popleft()
        yield msgspec.structs.replace(block, time_s=[time_s, *islice(times_s, len(block) - 1)])


def _tick_s(block: Block) -> int | None:
    stamps_s = {stamp_s for stamp_s in block.time_s if stamp_s is not None}
    rows_share_stamps = len(block) - block.time_s.count(None) >= _LEAST_ROWS_A_STAMP * len(stamps_s)
    if block.layout.sparse or not (block.plan and block.plan.time and rows_share_stamps):
        return None
    return next((tick_s for tick_s in (60, 1) if not any(stamp_s % tick_s for stamp_s in stamps_s)), None)


def _runs(stamps_s: Iterable[float | None]) -> Iterator[_Run]:
    for stamp_s, same in groupby(stamps_s):
        while rows := len(list(islice(same, _MAX_ROWS_A_STAMP))):
            yield stamp_s, rows


def _spread(runs: Iterator[_Run], tick_s: int) -> Iterator[float | None]:
    """A run at the start or the end of a drive may fill only part of its tick, so it takes its neighbour's pace."""
    before: _Run = (None, 0)
    run = next(runs)
    for after in chain(runs, [(None, 0)]):
        stamp_s, rows = run
        if stamp_s is None:
            yield from repeat(None, rows)
        else:
            rows_before = before[1] if before[0] == stamp_s - tick_s else 0
            rows_after = after[1] if after[0] == stamp_s + tick_s else 0
            beside = rows_before or rows_after
            if rows_before and rows_after:
                yield from (stamp_s + tick_s * row / rows for row in range(rows))
            elif rows <= 2 * beside or (rows_after and not before[1]):
                slots = max(rows, beside)
                start = slots - rows if rows_after else 0
                yield from (stamp_s + tick_s * row / slots for row in range(start, start + rows))
            else:  # The clock froze, or nothing shows the pace.
                yield from repeat(stamp_s, rows)
        before, run = run, after
