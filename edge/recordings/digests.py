"""What `score` makes of each block's records: JSON Lines, a part of a table, or a tally for a summary."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from edge.recordings.output import event_line, printable
from edge.recordings.replay import Replayed
from edge.recordings.table_files import Cells, TablePart
from edge.scoring.records import Event, FrameRecord, Record, encode_lines, verdicts_of

_STATES = {True: "alarm", False: "normal", None: "unknown"}


def json_lines(block: Replayed) -> bytes:
    return encode_lines(block.records)


def table_part(block: Replayed) -> TablePart:
    """A row a record, with a column such as `methane.level` for each field."""
    return TablePart(len(block.records), dict(_columns(msgspec.to_builtins(block.records))))


def _columns(rows: Sequence[dict[str, Any]], prefix: str = "") -> Iterator[tuple[str, Cells]]:
    for name in dict.fromkeys(name for keys in dict.fromkeys(map(tuple, rows)) for name in keys):
        values = [row.get(name) for row in rows]
        types = set(map(type, values))
        if dict in types:
            yield from _columns([each if type(each) is dict else {} for each in values], f"{prefix}{name}.")
            values = [None if type(each) is dict else each for each in values]
        if types & {list, tuple}:
            values = [msgspec.json.encode(each).decode() if type(each) in (list, tuple) else each for each in values]
        if dict not in types or any(each is not None for each in values):
            yield prefix + name, Cells.of(values)


class BlockTally(NamedTuple):
    frames: int
    states: dict[str, Counter[bool | None]]
    """By monitor, how many frames were in alarm, normal and unknown."""
    events: list[tuple[int, Event]]
    """Each with the number of the block's frames that came before it."""


def frames_and_events(records: Sequence[Record]) -> tuple[list[FrameRecord], list[tuple[int, Event]]]:
    frames, events = [record for record in records if isinstance(record, FrameRecord)], list[tuple[int, Event]]()
    for at, record in enumerate(records) if len(frames) < len(records) else ():
        if isinstance(record, Event):
            events.append((at - len(events), record))
    return frames, events


def tally(block: Replayed) -> BlockTally:
    (frames, events), states = frames_and_events(block.records), {}
    for first in frames[:1]:
        field_of = dict(zip(first.__struct_encode_fields__, first.__struct_fields__, strict=True))
        states = {name: Counter(map(attrgetter(f"{field_of[name]}.alarm"), frames)) for name in verdicts_of(first)}
    return BlockTally(len(frames), states, events)


def summary_lines(tallies: Iterable[BlockTally]) -> Iterator[str]:
    """Each event as it comes, under its source's name, and then how many frames each monitor found in each state."""
    states: defaultdict[str, Counter[bool | None]] = defaultdict(Counter)
    frames = events = 0
    source = None
    for each in tallies:
        frames, events = frames + each.frames, events + len(each.events)
        for monitor, counts in each.states.items():
            states[monitor] += counts
        for _, event in each.events:
            if event.source != source:
                yield printable(str(source := event.source))
            yield f"  {event_line(event)}"
    yield f"{frames:,} frames, {events:,} events"
    for monitor, counts in states.items():
        yield f"  {monitor}: " + ", ".join(f"{counts[state]:,} {label}" for state, label in _STATES.items())
