"""What every decoder is, and what a user can tell one about its stream."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from datetime import tzinfo
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec

from firmware_bridge.errors import FormatError, RoadwatchError
from firmware_bridge.flags import Flag
from firmware_bridge.formats.zones import zone_named
from firmware_bridge.frames import Block, Counts
from firmware_bridge.plan import DateOrder, DecimalMark, ReadPlan, TimeUnit


class ReadOptions(msgspec.Struct, frozen=True, kw_only=True):
    """What a user states about a stream. It outranks what is inferred. Each field is a config key."""

    columns: tuple[str, ...] = ()
    """The headings of a device that sends none."""
    separator: Literal[",", ";", "\t", "|", " "] | None = None
    sparse: bool | None = None
    time_column: Annotated[str | None, Flag("--time-column COLUMN", "The column that holds each row's time.")] = None
    time_unit: Annotated[TimeUnit | None, Flag("--time-unit", "What a time that is a plain number counts.")] = None
    vehicle_column: Annotated[str | None, Flag("--vehicle-column COLUMN", "The column of vehicles' ids.")] = None
    date_order: Annotated[DateOrder | None, Flag("--date-order", "How to read a date such as 04/05/2023.")] = None
    decimal: Annotated[DecimalMark | None, Flag("--decimal", "The decimal mark, where 1,234 reads either way.")] = None
    timezone: Annotated[str | None, Flag("--timezone ZONE", "The zone of times that name none.  [default: UTC]")] = None
    missing: Annotated[tuple[float, ...], Flag("--missing N,N", "Numbers that a logger writes for no reading.")] = ()
    dbc: Annotated[str | None, Flag("--dbc FILE", "A DBC file that describes more of a CAN bus's signals.")] = None
    signals: Annotated[
        tuple[str, ...], Flag("--signals A,B", "The DBC's signals or messages to read.  [default: all]")
    ] = ()
    addresses: Annotated[dict[str, int], Flag("--address CHANNEL=N", "The J1939 address to take a channel from.")] = {}

    def __post_init__(self) -> None:
        self.zone()

    def in_folder(self, folder: Path) -> Self:
        """With the DBC file's whole path. That is kept as text, since a journal stores these options."""
        whole = self.dbc and str(folder.absolute() / Path(self.dbc).expanduser())
        return msgspec.structs.replace(self, dbc=whole)

    def zone(self) -> tzinfo:
        """Raises RoadwatchError."""
        zone = zone_named("UTC" if self.timezone is None else self.timezone)
        if zone is None:
            raise RoadwatchError(
                f"{self.timezone!r} is not a known time zone. Give one such as UTC, America/Chicago or UTC-05:00."
            )
        return zone


class Poll(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A source's `poll` table."""

    request: Annotated[str, msgspec.Meta(min_length=1, max_length=256)]
    """What asks for a measurement, with its line end."""
    every_s: Annotated[float, msgspec.Meta(ge=0.01, le=86_400)] = 0.1
    timeout_s: Annotated[float, msgspec.Meta(ge=0.01, le=600)] = 1.0
    status_request: Annotated[str, msgspec.Meta(max_length=256)] = ""
    """What asks for a whole number, which becomes one more column of the next measurement."""
    status_column: Annotated[str, msgspec.Meta(min_length=1)] = "status"
    error_prefix: str = ""
    errors: dict[str, str] = {}
    """What each code after that prefix means."""


class Decoder(ABC):
    """Turns bytes into blocks, with no I/O and a capped buffer. It cannot tell a file from a port."""

    delimiter: bytes
    """What ends a frame. A layout's preamble, then each raw frame and this, decodes to the same frames again."""
    next_request_s = math.inf
    """When `request` is due, by the clock that it is handed. A device that speaks unasked has no such time."""
    max_rate_hz = 1000
    """The frames a second that a port may sustain."""
    why_asleep: str | None = None
    """Set while bytes with no frame are to be expected, as from a parked vehicle. Its source is lost, not blind."""
    refusal: str | None = None
    """A limit that the bytes have passed. A file is refused for it, while a port carries on."""
    is_holding = False
    """Whether it has frames that it would give later, or on `flush`."""

    def __init__(self, options: ReadOptions | None = None, counts: Counts | None = None) -> None:
        self.counts, self.options = counts or Counts(), options or ReadOptions()

    @abstractmethod
    def feed(self, data: bytes) -> list[Block]:
        """The frames that `data` completes. Damage is counted and dropped."""

    def flush(self, *, only_if_sure: bool = False) -> list[Block]:
        """No more bytes are at hand, so give the frames that are held back, by what has been seen so far."""
        return []

    def finish(self) -> list[Block]:
        """End a file: its last line counts even without a newline, if it is whole. Never called for a port."""
        return []

    @abstractmethod
    def reset(self) -> None:
        """The next bytes may start in mid-frame, as when a port opens. Drop only the frame in progress."""

    @abstractmethod
    def why_no_frames(self) -> str:
        """The likely cause and the next step, when bytes have come and frames have not."""

    def read_file(self, chunks: Iterable[bytes]) -> Iterator[Block]:
        """Raises FormatError past a limit, for a doubt that the user must settle, or if there is no frame."""
        for chunk in chain(chunks, [None]):
            blocks = self.finish() if chunk is None else self.feed(chunk)
            doubts = (block.plan.problem for block in blocks if block.plan)
            if problem := self.refusal or next(filter(None, doubts), None):
                raise FormatError(problem)
            yield from blocks
        if not self.counts.frames:
            raise FormatError(self.why_no_frames())

    def assume(self, preamble: bytes, *, stated: bool = True) -> None:
        """Expect frames of the layout that has this preamble, which the device may never repeat. Call this first.

        Columns that the user `stated` outrank all that a device sends. Remembered ones give way to a real header.
        """
        self.feed(preamble)

    def replay(self, preamble: bytes, plan: ReadPlan | None, raw: Sequence[bytes]) -> list[Block]:
        """Decode frames of one layout that a journal stored. Give each call of one decoder the same preamble."""
        return self.feed(b"" if self.counts.frames else preamble) + self.feed(self.delimiter.join([*raw, b""]))

    def request(self, now_s: float) -> bytes:
        """What to send to a device that must be asked. It moves `next_request_s` on, as a reply may too."""
        return b""
