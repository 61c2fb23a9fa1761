"""What passes between the daemon and its journal, besides frames."""

import msgspec

from edge.scoring.records import Event


class Entry(msgspec.Struct, gc=False):
    """An event on its way to the disk and the broker."""

    message_id: str
    """This is unique among all messages, unlike the event's id, which an episode's events share."""
    gateway_time: float
    record: bytes
    """This is the event as JSON."""
    durable: bool | None = None
    """This says whether the entry is synced, and is None while that is still being tried."""
    number: int | None = None
    """This is the entry's row in the journal, once it has one."""
    delivered: bool = False


class JournalHealth(msgspec.Struct):
    size_mib: float = 0.0
    backlog: int = 0
    """This counts the events that no broker has acknowledged yet."""
    clips_waiting: int = 0
    frames_dropped: int = 0
    events_dropped: int = 0
    problem: str | None = None


class JournalSetAside(Event, kw_only=True):
    event: str = "journal_set_aside"
    reason: str
    file: str

    def describe(self) -> str:
        return f"the journal could not be used ({self.reason}), and is kept as {self.file}"


def with_fields(record: bytes, **fields: object) -> bytes:
    """Return a JSON object with more fields at its end."""
    return record[:-1] + b"," + msgspec.json.encode(fields)[1:]
