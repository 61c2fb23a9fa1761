"""Judgements about time that every part makes in the same way."""

from collections import deque
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import TypeGuard

FIRST_DATE_S, LAST_DATE_S = 1e9, 1e11
"""Dates start in 2001. A smaller time counts from a start or from midnight, or its clock was never set."""
CLOCKS_AGREE_S = 30.0
"""Two clocks that differ by less tell the same time, as far as an alarm's date goes."""


def is_date(time_s: float | None) -> TypeGuard[float]:
    """Whether a time in seconds since 1970 says on which day something happened."""
    return time_s is not None and FIRST_DATE_S <= time_s < LAST_DATE_S


def utc_moment(time_s: float) -> datetime:
    """The date has no zone. Windows' own calls refuse the far dates that a wrong clock gives."""
    return datetime(1970, 1, 1) + timedelta(seconds=time_s)


def utc_text(time_s: float) -> str:
    return str(utc_moment(time_s // 1))


def lower_median(steps: Collection[float]) -> float:
    """Return the median, or 0 for no steps. Of two middle steps it takes the lower, as the other may be an outage."""
    return sorted(steps)[(len(steps) - 1) // 2] if steps else 0.0


class UsualPeriod(deque[float]):
    """The latest steps between a source's readings."""

    def __init__(self, steps_kept: int = 9) -> None:
        super().__init__(maxlen=steps_kept)

    @property
    def seconds(self) -> float:
        return lower_median(self)
