"""Times as the workstation's pages and tables show them. A vehicle's clock may say anything."""

from firmware_bridge.timing import LAST_DATE_S, is_date, utc_text


def plausible_time(time_s: object) -> float | None:
    """The time, if a calendar can show it."""
    return time_s if isinstance(time_s, int | float) and 0 <= time_s < LAST_DATE_S else None


def calendar_time(time_s: float | None) -> float | None:
    """The time, if it says on which day something happened."""
    return time_s if is_date(time_s) else None


def calendar_text(time_s: float | None) -> str | None:
    time_s = calendar_time(time_s)
    return None if time_s is None else utc_text(time_s)
