"""Which of a gateway's numbered events the office has, and so which it must ask for again. No I/O."""

from bisect import bisect_left

import msgspec
from msgspec.structs import replace

from edge.journal.entries import MAX_RANGES

Ranges = tuple[tuple[int, int], ...]
"""Each has its first and its last number. They are in order, and none touches another."""


class Installation(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One journal of a vehicle's. A new card has a new one, and so has a second gateway that uses the same id."""

    id: str
    board: str | None = None
    stored: Ranges = ()
    first_event: int = 1
    sent_through: int = 0
    last_event: int = 0

    def with_event(self, number: int) -> "Installation":
        stored, first, last = self.stored, number, number
        start = stop = bisect_left(stored, number - 1, key=lambda each: each[1])
        while stop < len(stored) and stored[stop][0] <= number + 1:
            first, last, stop = min(first, stored[stop][0]), max(last, stored[stop][1]), stop + 1
        # Past the limit the newest ranges are forgotten, which only makes those events come again.
        return replace(self, stored=(*stored[:start], (first, last), *stored[stop:])[:MAX_RANGES])

    def rewound(self, last_event: int) -> "Installation":
        """A card that was restored from an image gives its later numbers to new events."""
        kept = ((first, min(last, last_event)) for first, last in self.stored if first <= last_event)
        return replace(self, stored=tuple(kept))

    def missing(self, through: int) -> Ranges:
        gaps, next_number = [], self.first_event
        for first, last in (*self.stored, (through + 1, through + 1)):
            if next_number < min(first, through + 1):
                gaps.append((next_number, min(first - 1, through)))
            next_number = max(next_number, last + 1)
        return tuple(gaps)

    @property
    def lost(self) -> Ranges:
        """The events that a broker took, and has not passed on."""
        return self.missing(self.sent_through)
