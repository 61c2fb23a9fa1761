"""Lending the positions of one source, or of a separate GPS track, to the frames of another."""

from collections.abc import Sequence

from edge.binding import Selection
from edge.sources import SourceFacts
from firmware_bridge.channels import POSITION, ColumnError
from firmware_bridge.frames import Block, Channel, Floats, Layout
from firmware_bridge.track import Track

_KEPT_S = 60.0  # A journal gives back each source's frames a batch at a time, so a borrower can be this far behind.


class Positions:
    """Live sources join by arrival time. A log joins its separate track by the frames' own time."""

    def __init__(self, track: Track | None) -> None:
        self._track = track
        self._live: dict[str, tuple[Selection, Track]] = {}

    def offer(self, source: str, layout: Layout, facts: SourceFacts) -> None:
        """Follow a source from now on, if its columns hold a position."""
        self._live.pop(source, None)
        try:
            selection = Selection(POSITION, layout, facts)
        except ColumnError:  # Its own monitors report that, if they need the column.
            return
        if all(selection.present[:2]):
            self._live[source] = selection, Track()

    def note(self, source: str, block: Block) -> None:
        if block.arrival_s and source in self._live:
            selection, track = self._live[source]
            track.forget_before(block.arrival_s[0] - _KEPT_S)
            track.extend(block.arrival_s, selection.read(block))

    def withdraw(self, source: str) -> None:
        self._live.pop(source, None)

    def borrowed_slots(self, wanted: Sequence[Channel], present: Sequence[bool], facts: SourceFacts) -> list[int]:
        """Where the `POSITION` channels stand among those wanted, if they are to come from elsewhere."""
        if not set(POSITION) <= set(wanted):
            return []
        slots = [wanted.index(channel) for channel in POSITION]
        has_own = present[slots[0]] and present[slots[1]]
        return slots if self._track or facts.position_from or not has_own else []

    def lend(self, block: Block, facts: SourceFacts) -> Floats | None:
        """The `POSITION` channels for each frame, or None if nothing has any to lend."""
        if self._track:
            return self._track.at(block.time_s)
        lender = facts.position_from or next(iter(self._live), None)
        return self._live[lender][1].at(block.arrival_s) if block.arrival_s and lender in self._live else None
