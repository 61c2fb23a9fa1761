"""Readings that arrive apart, at different rates or from different sources, joined into rows."""

from collections.abc import Sequence

from edge.scoring.binding import Selection, locate
from edge.scoring.facts import SourceFacts
from edge.scoring.history import History
from edge.scoring.rows import HeldRows, PeriodicRows, Rows
from firmware_bridge.channels import LATITUDE, POSITION, ColumnError
from firmware_bridge.frames import Block, Channel, Floats, Layout

MAX_POSITION_AGE_S = 5.0
"""However seldom a receiver reports, the vehicle has moved on by then."""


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


class Join:
    """What a vehicle's sources share. Live ones join by arrival time, and a log joins its track by its own time."""

    def __init__(self, track: History | None = None) -> None:
        self.track = track
        self._live: dict[str, _LivePositions] = {}

    def connect(self, source: str, layout: Layout, facts: SourceFacts) -> None:
        """Follow a source from now on, if its columns hold a position."""
        self.disconnect(source)
        try:
            selection = Selection(POSITION, layout, facts)
        except ColumnError:  # The source's own monitors report the bad column, if they need it.
            return
        if all(selection.present[:2]):
            self._live[source] = _LivePositions(selection)

    def disconnect(self, source: str) -> None:
        self._live.pop(source, None)

    def take(self, source: str, block: Block) -> None:
        """Call this with every block, before its rows are read."""
        if source in self._live:
            self._live[source].take(block)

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
    ) -> None:
        """Rows come at `period_s`, or else with each frame that holds a reading. Raises ColumnError."""
        self.selection = Selection(wanted, layout, facts)
        self._facts, self._join, self._period_s, self._is_sparse = facts, join, period_s, layout.sparse
        from_elsewhere = join.track or facts.position_from or not all(locate(POSITION[:2], layout, facts))
        shared = POSITION if LATITUDE in wanted else ()  # Wanted alone, speed is the source's own.
        self._positions = [index for index, channel in enumerate(shared) if channel in wanted and from_elsewhere]
        self._position_slots = [wanted.index(POSITION[index]) for index in self._positions]
        self._is_position = [channel in shared for channel in wanted]
        self._is_stepwise = [not at or at[1].name in layout.stepwise for at in locate(wanted, layout, facts)]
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
        if (self._period_s, self._is_sparse, self._is_stepwise) != (
            earlier._period_s,
            earlier._is_sparse,
            earlier._is_stepwise,
        ):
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
        return self._periodic.take(rows) if self._periodic else rows

    def finish(self) -> Rows | None:
        """At the end of a log: the rows that were waiting for later readings."""
        return self._periodic.finish() if self._periodic else None
