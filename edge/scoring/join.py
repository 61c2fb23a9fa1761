"""Readings that arrive apart, at different rates or from different sources, joined into rows."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from edge.scoring.binding import Selection, locate
from edge.scoring.facts import SourceFacts
from edge.scoring.history import History
from edge.scoring.rows import HeldRows, PeriodicRows, Rows
from firmware_bridge.channels import LATITUDE, POSITION, ColumnError
from firmware_bridge.formats.registry import BUS_FORMATS
from firmware_bridge.frames import Block, Channel, Floats, Layout

MAX_POSITION_AGE_S = 5.0
"""However seldom a receiver reports, the vehicle has moved on by then."""
MAX_LENT_AGE_S = 3.0


def new_track() -> History:
    """A history of the `POSITION` channels."""
    return History(len(POSITION), MAX_POSITION_AGE_S)


class _LivePositions:
    """A live source's positions, by time of arrival. Until they are wanted, only its last block is kept, unparsed."""

    def __init__(self, selection: Selection) -> None:
        self._selection, self._track = selection, new_track()
        self._unread: Block | None = None
        self._is_wanted = False

    def take(self, block: Block) -> None:
        if self._is_wanted:
            self._read()
        self._unread = block

    def at(self, arrival_s: Sequence[float]) -> Floats:
        self._is_wanted = True
        self._read()
        return self._track.at(arrival_s)

    def _read(self) -> None:
        block, self._unread = self._unread, None
        if block and block.arrival_s:
            # Of frames that arrived together only the last can be used, so a flood adds one position a block.
            last_rows = {arrived_s: row for row, arrived_s in enumerate(block.arrival_s)}
            self._track.forget_before(block.arrival_s[0])
            self._track.extend(list(last_rows), self._selection.read(block)[list(last_rows.values())])


class _LiveBus:
    """The last reading of each channel on one of a vehicle's buses."""

    def __init__(self, layout: Layout) -> None:
        self._columns = {channel: column for column, channel in enumerate(layout.channels)}
        self._values, self._arrived_s = np.full((2, len(layout.channels)), np.nan)

    def take(self, block: Block) -> None:
        rows = block.cells.numbers(tuple(self._columns.values()))
        for values, arrived_s in zip(rows, block.arrival_s or (), strict=False):
            is_read = ~np.isnan(values)
            self._values[is_read], self._arrived_s[is_read] = values[is_read], arrived_s

    def reading(self, channel: Channel, now_s: float) -> float:
        column = self._columns.get(channel)
        is_fresh = column is not None and now_s - self._arrived_s[column] <= MAX_LENT_AGE_S
        return float(self._values[column]) if is_fresh else math.nan


class Join:
    """What a vehicle's sources share. Live ones join by arrival time, and a log joins its track by its own time."""

    def __init__(self, track: History | None = None) -> None:
        self.track = track
        self._live: dict[str, _LivePositions] = {}
        self._buses: dict[str, _LiveBus] = {}
        self._last_source = ""

    def connect(self, source: str, layout: Layout, facts: SourceFacts) -> None:
        """Follow a source from now on, if it is a vehicle's bus or its columns hold a position."""
        self.disconnect(source)
        if layout.format in BUS_FORMATS:
            self._buses[source] = _LiveBus(layout)
        try:
            selection = Selection(POSITION, layout, facts)
        except ColumnError:  # The source's own monitors report the bad column, if they need it.
            return
        if all(selection.present[:2]):
            self._live[source] = _LivePositions(selection)

    def disconnect(self, source: str) -> None:
        self._live.pop(source, None)
        self._buses.pop(source, None)

    def take(self, source: str, block: Block) -> None:
        """Call this with every block, before its rows are read."""
        if source in self._live:
            self._live[source].take(block)
        self._last_source = source
        if len(self._buses) > 1 and source in self._buses:
            self._buses[source].take(block)

    def lend(self, values: Floats, slots: Mapping[int, Channel], block: Block) -> None:
        """Fill in what these rows of the last block lack, from the vehicle's other buses."""
        if len(self._buses) > 1 and block.arrival_s and self._last_source in self._buses:
            for bus in (bus for name, bus in self._buses.items() if name != self._last_source):
                for slot, channel in slots.items():
                    values[np.isnan(values[:, slot]), slot] = bus.reading(channel, block.arrival_s[-1])

    def positions(self, block: Block, facts: SourceFacts) -> Floats | None:
        """The `POSITION` channels for each frame, or None if no track and no other source has any."""
        if self.track:
            return self.track.at(block.time_s)
        live = self._live.get(facts.position_from or next(iter(self._live), ""))
        return live.at(block.arrival_s) if live and block.arrival_s else None


class RowReader:
    """Whole rows of the wanted channels, from one source's blocks of one layout. Complete frames pass straight on."""

    def __init__(
        self,
        wanted: Sequence[Channel],
        layout: Layout,
        facts: SourceFacts,
        join: Join,
        period_s: float | None = None,
        borrowed: Sequence[int] = (),
    ) -> None:
        """Rows come at `period_s`, or else with each frame that holds a reading. Raises ColumnError.

        The channels in the `borrowed` places may come from another of the vehicle's buses.
        """
        self._borrowed = {slot: wanted[slot] for slot in borrowed if layout.format in BUS_FORMATS}
        self.selection = Selection(wanted, layout, facts)
        self._facts, self._join, self._period_s, self._is_sparse = facts, join, period_s, layout.sparse
        from_elsewhere = join.track or facts.position_from or not all(locate(POSITION[:2], layout, facts))
        shared = POSITION if LATITUDE in wanted else ()  # Wanted alone, speed is the source's own.
        self._positions = [index for index, channel in enumerate(shared) if channel in wanted and from_elsewhere]
        self._position_slots = [wanted.index(POSITION[index]) for index in self._positions]
        self._is_position = [channel in shared for channel in wanted]
        self._is_stepwise = [not at or at[1].name in layout.stepwise for at in locate(wanted, layout, facts)]
        self._method = period_s, layout.sparse, self._is_stepwise
        self.restart()

    def restart(self) -> None:
        """The stream broke, so what was read before no longer counts."""
        self._periodic = self._held = None
        if self._period_s:
            self._periodic = PeriodicRows(self._period_s, list(map(max, self._is_stepwise, self._is_position)))
        elif self._is_sparse:
            self._held = HeldRows([not is_position for is_position in self._is_position])

    def take_over(self, earlier: "RowReader") -> bool:
        """Keep what a reader of the same channels had joined so far. False if it joined them in another way."""
        if self._method != earlier._method:
            return False
        self._periodic, self._held = earlier._periodic, earlier._held
        return True

    def read(self, block: Block, clock_s: Sequence[float]) -> Rows:
        """The rows that this block completes."""
        rows = Rows(self.selection.read(block), block.time_s, clock_s)
        if self._held:
            rows = self._held.take(rows)
        if self._positions and (positions := self._join.positions(block, self._facts)) is not None:
            positions = positions if rows.frames is None else positions[rows.frames]
            rows.values[:, self._position_slots] = positions[:, self._positions]
        rows = self._periodic.take(rows) if self._periodic else rows
        if self._borrowed:
            self._join.lend(rows.values, self._borrowed, block)
        return rows

    def finish(self) -> Rows | None:
        """At the end of a log: the rows that were waiting for later readings."""
        return self._periodic.finish() if self._periodic else None
