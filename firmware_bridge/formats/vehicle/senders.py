"""One id on one bus, and what is remembered of its last message."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from firmware_bridge.frames import Channel, Report

Reader = Callable[[bytes], Iterable[tuple[Channel, float]]]


@dataclass(slots=True, eq=False)
class Sender:
    """Most senders repeat their bytes most of the time, so the last decoding is kept."""

    bus: str
    """This is empty for a vehicle's first or only bus."""
    can_id: int
    address: int
    label: bytes
    """A line of candump holds this between its stamp and its bytes."""
    readers: list[tuple[int, Reader]] = field(default_factory=list)
    """Each reader has a rank, and the lowest rank is preferred."""
    report_in: Callable[[bytes], Report | None] | None = None
    page_mask: int = 0
    """These bits tell the pages of a multiplexed message apart."""
    is_in_parts: bool = False
    """Its frames are pages or packets, so the last of them does not stand for the others."""
    digits: bytes = b""
    readings: list[tuple[int, int, float]] = field(default_factory=list)
    """Each reading is a column, a rank and a value."""
    failed: dict[str, bool] = field(default_factory=dict)
    report: Report | None = None

    def page_of(self, payload: bytes) -> int:
        return int.from_bytes(payload, "little") & self.page_mask
