"""Records written out: as JSON Lines for programs, CSV for spreadsheets, or a summary for a person."""

import csv
import io
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, BinaryIO, TypeGuard

import msgspec

from edge.scoring.alarms import ListedAlarm
from edge.scoring.records import AlarmEvent, Event, Record, encode_lines, verdicts_of
from firmware_bridge.timing import LAST_DATE_S, is_date

Batches = Iterable[Sequence[Record]]

_STATES = {True: "alarm", False: "normal", None: "unknown"}


def write_json_lines(batches: Batches, file: BinaryIO) -> None:
    for records in batches:
        file.write(encode_lines(records))


def spreadsheet_cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def write_csv(batches: Batches, file: BinaryIO) -> None:
    """A row a record, with a column such as `methane.level` for each field."""
    columns: dict[str, None] = {}
    # The header needs every record's fields, so the rows wait on disk rather than in memory.
    with tempfile.TemporaryFile() as spool:
        for records in batches:
            rows = [_flattened(record) for record in msgspec.to_builtins(records)]
            for row in rows:
                columns.update(dict.fromkeys(row))
            spool.write(encode_lines(rows))
        spool.seek(0)
        text = io.TextIOWrapper(file, "utf-8", newline="")
        writer = csv.DictWriter(text, list(columns))
        writer.writeheader()
        writer.writerows(map(msgspec.json.decode, spool))
        text.detach()


def _flattened(fields: dict[str, Any], prefix: str = "") -> dict[str, object]:
    row: dict[str, object] = {}
    for name, value in fields.items():
        if isinstance(value, dict):
            row |= _flattened(value, f"{prefix}{name}.")
        elif isinstance(value, list | tuple | bool):
            row[prefix + name] = msgspec.json.encode(value).decode()
        else:
            row[prefix + name] = spreadsheet_cell(value)
    return row


def printable(text: str) -> str:
    """Users' text without the control characters that would act on a terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else "?" for character in text)


def span_text(first_s: float, last_s: float) -> str:
    """Times in the first years after 1970 are counts from a start, or times of day."""
    if not (is_date(first_s) and is_date(last_s)):
        return f"{first_s:.10g} s to {last_s:.10g} s, with no date"
    first, last = (datetime.fromtimestamp(time_s, UTC) for time_s in (first_s, last_s))
    return f"{first:%Y-%m-%d %H:%M:%S} to {last:%Y-%m-%d %H:%M:%S} UTC"


def calls_somebody(event: Event) -> TypeGuard[AlarmEvent]:
    return isinstance(event, AlarmEvent) and event.phase != "close" and event.severity != "note"


def call_to_act(alarm: AlarmEvent | ListedAlarm) -> str:
    return f"{alarm.severity.upper()}: {alarm.title}. {alarm.advice}."


def event_text(event: Event) -> str:
    return f"{event.describe()}  [{call_to_act(event)}]" if calls_somebody(event) else event.describe()


def event_line(event: Event) -> str:
    has_date = event.time is not None and 0 <= event.time < LAST_DATE_S
    when = f"{datetime.fromtimestamp(event.time or 0, UTC):%Y-%m-%d %H:%M:%S}" if has_date else f"row {event.seq}"
    return printable(f"{when}  {event.monitor}: {event_text(event)}")


def summary_lines(batches: Batches) -> Iterator[str]:
    """Each event as it comes, under its source's name, and then how many frames each monitor found in each state."""
    states: defaultdict[str, Counter[bool | None]] = defaultdict(Counter)
    frames = events = 0
    source = None
    for records in batches:
        for record in records:
            if isinstance(record, Event):
                if record.source != source:
                    source = record.source
                    yield printable(str(source))
                events += 1
                yield f"  {event_line(record)}"
            else:
                frames += 1
                for monitor, verdict in verdicts_of(record).items():
                    states[monitor][verdict.alarm] += 1
    yield f"{frames:,} frames, {events:,} events"
    for monitor, counts in states.items():
        yield f"  {monitor}: " + ", ".join(f"{counts[state]:,} {label}" for state, label in _STATES.items())
