"""One monitor at work on one source: it is fed the join's rows, and each frame gets the verdict of the last row."""

from collections.abc import Callable, Sequence
from itertools import repeat

import msgspec
import numpy as np

from edge.scoring.facts import SourceFacts
from edge.scoring.join import Join, RowReader
from edge.scoring.monitor import Monitor, Readings, RowEvents
from edge.scoring.records import Verdict
from edge.scoring.rows import Rows
from firmware_bridge.frames import Block, Layout

Watcher = Callable[[Readings], None]


class Feed:
    def __init__(self, monitor: Monitor, layout: Layout, facts: SourceFacts, join: Join, max_rows: int) -> None:
        """Raises ColumnError."""
        period_s = facts.period_s or (monitor.period_s if layout.sparse else None)
        if monitor.reads_reports:
            layout, period_s = msgspec.structs.replace(layout, sparse=False), None
        # A monitor that the config puts on one bus may take any of its channels from the others.
        borrows_all = facts.monitors and not monitor.reads_reports
        borrowed = range(len(monitor.channels)) if borrows_all else monitor.auxiliary_slots
        self.monitor, self.rows = monitor, RowReader(monitor.channels, layout, facts, join, period_s, borrowed)
        self._max_rows = max_rows
        self._last: Verdict | None = None

    def take_over(self, earlier: "Feed") -> None:
        """A source that gains a column, or a logger's next file, must not lose the readings that were being held."""
        is_alike = type(earlier.monitor) is type(self.monitor) and earlier.monitor.channels == self.monitor.channels
        if is_alike and self.rows.take_over(earlier.rows):
            self._last = earlier._last

    def restart(self) -> None:
        self.monitor.restart_windows()
        self.rows.restart()
        self._last = None

    def score(
        self, block: Block, clock_s: Sequence[float], paced: bool, watcher: Watcher | None
    ) -> tuple[Sequence[Verdict], RowEvents]:
        """A verdict for each frame, and each event with the frame that raised it."""
        rows = self.rows.read(block, clock_s)
        if rows.frames is None:
            readings = Readings(rows.values, rows.time_s, clock_s, paced, block.reports)
            if watcher:
                watcher(readings)
            return self.monitor.score(readings)
        frames = rows.frames
        if self._last is None and frames[:1] != [0]:
            rows, frames = self._after_an_empty_row(rows, block, clock_s), [0, *frames]
        verdicts: list[Verdict] = []
        events: RowEvents = []
        for start in range(0, len(frames), self._max_rows):
            part = slice(start, start + self._max_rows)
            readings = Readings(rows.values[part], rows.time_s[part], rows.clock_s[part], paced)
            if watcher:
                watcher(readings)
            new_verdicts, new_events = self.monitor.score(readings)
            verdicts += new_verdicts
            events += [(frames[start + row], event) for row, event in new_events]
        return self._for_each_frame(verdicts, frames, len(block)), events

    def _after_an_empty_row(self, rows: Rows, block: Block, clock_s: Sequence[float]) -> Rows:
        """The frames before the first row need a verdict too, and only the monitor can say "unknown" in its own way."""
        empty = np.full((1, rows.values.shape[1]), np.nan)
        return Rows(np.vstack([empty, rows.values]), [block.time_s[0], *rows.time_s], [clock_s[0], *rows.clock_s])

    def _for_each_frame(self, verdicts: list[Verdict], frames: list[int], count: int) -> list[Verdict]:
        spread: list[Verdict] = []
        for frame, verdict in zip([*frames, count], [*verdicts, None], strict=True):
            if self._last is not None:
                spread += repeat(self._last, frame - len(spread))
            self._last = self._last if verdict is None else verdict
        return spread
