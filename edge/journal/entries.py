"""What passes between the daemon and its journal, besides frames."""

from typing import Annotated

import msgspec

from edge.scoring.records import Event

MAX_RANGES = 64


class Stamp(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """When a message was made. The office dates it from this."""

    gateway_time: float
    uptime_s: float | None = None
    """Version 2 did not keep this."""
    run_started: float | None = None
    """The true time at an uptime of 0, if the gateway knew it by then."""
    has_device_time: bool = False
    """The event's `time` is from a device's own calendar, and not from the gateway's clock."""


class Entry(msgspec.Struct, gc=False):
    """An event on its way to the disk and the broker."""

    message_id: str
    """This is unique among all messages, unlike the event's id, which an episode's events share."""
    stamp: Stamp
    record: bytes
    """This is the event as JSON."""
    durable: bool | None = None
    """This says whether the entry is synced, and is None while that is still being tried."""
    number: int | None = None
    """This is the entry's row in the journal, once it has one."""
    installation: str | None = None
    """This names the journal that gave it that number."""
    delivered: bool = False


_Number = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class ResendRequest(msgspec.Struct, frozen=True):
    """The office's request for events that a broker took, and never passed on."""

    id: Annotated[str, msgspec.Meta(max_length=64)]
    """A broker may keep a request and give it at each connection, so the journal answers each id once."""
    installation: str
    ranges: Annotated[list[tuple[_Number, _Number]], msgspec.Meta(max_length=MAX_RANGES)]
    """Each has its first and its last number."""


class JournalHealth(msgspec.Struct):
    size_mib: float = 0.0
    backlog: int = 0
    """This counts the events that no broker has acknowledged yet."""
    clips_waiting: int = 0
    frames_dropped: int = 0
    events_dropped: int = 0
    problem: str | None = None
    installation: str | None = None
    """This is new with each journal, so a new card and a second gateway with this vehicle's id both show."""
    first_event: int = 1
    sent_through: int = 0
    """A broker has acknowledged all events up to this number. From `first_event` on, they can be sent again."""
    last_event: int = 0


class JournalSetAside(Event, kw_only=True):
    event: str = "journal_set_aside"
    reason: str
    file: str

    def describe(self) -> str:
        return f"the journal could not be used ({self.reason}), and is kept as {self.file}"


def with_fields(record: bytes, **fields: object) -> bytes:
    """Return a JSON object with more fields at its end."""
    return record[:-1] + b"," + msgspec.json.encode(fields)[1:]
