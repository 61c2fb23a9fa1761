"""Events and users' text, in words that are safe on a terminal and in a spreadsheet."""

from typing import TypeGuard

from edge.scoring.alarms import ListedAlarm
from edge.scoring.records import AlarmEvent, Event
from firmware_bridge.timing import LAST_DATE_S, is_date, utc_text


def spreadsheet_cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def printable(text: str) -> str:
    """Users' text without the control characters that would act on a terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else "?" for character in text)


def span_text(first_s: float, last_s: float) -> str:
    """Times in the first years after 1970 are counts from a start, or times of day."""
    if not (is_date(first_s) and is_date(last_s)):
        return f"{first_s:.10g} s to {last_s:.10g} s, with no date"
    return f"{utc_text(first_s)} to {utc_text(last_s)} UTC"


def calls_somebody(event: Event) -> TypeGuard[AlarmEvent]:
    return isinstance(event, AlarmEvent) and event.phase != "close" and event.severity != "note"


def call_to_act(alarm: AlarmEvent | ListedAlarm) -> str:
    return f"{alarm.severity.upper()}: {alarm.title}. {alarm.advice}."


def event_text(event: Event) -> str:
    return f"{event.describe()}  [{call_to_act(event)}]" if calls_somebody(event) else event.describe()


def event_line(event: Event) -> str:
    has_date = event.time is not None and 0 <= event.time < LAST_DATE_S
    when = utc_text(event.time or 0) if has_date else f"row {event.seq}"
    return printable(f"{when}  {event.monitor}: {event_text(event)}")
