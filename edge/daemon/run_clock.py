"""When this run of the daemon truly began. A gateway has no clock while it is off, so it may learn that late."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np

from edge.journal.entries import Stamp
from edge.scoring.records import Event
from firmware_bridge.frames import Block
from firmware_bridge.timing import CLOCKS_AGREE_S, is_date

SYNCHRONISED = Path("/run/systemd/timesync/synchronized")
"""systemd-timesyncd makes this once it has set the clock. Asking the kernel is forbidden to a hardened service."""
_LEAST_STEP_S = 2.0
_MOST_GPS_LAG_S = 180 * 86_400  # An older date is a replayed log's, or that of a receiver whose week has rolled over.

Witness = Literal["network", "step", "gps"]


class ClockSet(Event, kw_only=True):
    """It tells the office the true time of the run's earlier events."""

    event: str = "clock_set"
    by: Witness
    error_s: float
    """How far behind the gateway's clock was when the run began."""

    def describe(self) -> str:
        return f"the true time is known, by {self.by}: the clock began {self.error_s:+,.0f} s behind it"


class RunClock:
    def __init__(self, wall: Callable[[], float] = time.time) -> None:
        self.true_start: float | None = None
        self._wall, self._zero_s = wall, time.monotonic()
        self._first_start = self._last_start = wall()
        self._has_stamped = False
        self._events: list[Event] = []
        self.tick()

    def stamp(self, event: Event | None = None) -> Stamp:
        now, uptime_s = self._wall(), time.monotonic() - self._zero_s
        own = event.time if event and event.seq is not None else None
        # CAN frames take the gateway's time, which an adapter's stamps go on from even after the clock is set.
        gateways = now, self._first_start + uptime_s
        has_own_time = is_date(own) and all(abs(own - each) > CLOCKS_AGREE_S for each in gateways)
        self._has_stamped |= event is not None
        return Stamp(round(now, 3), round(uptime_s, 3), self.true_start, has_own_time)

    def see(self, block: Block) -> None:
        """A GPS receiver that has a fix knows the time."""
        gps_time = block.time_s[-1] if block.layout.format == "nmea" else None
        is_recent = is_date(gps_time) and gps_time > self._wall() - _MOST_GPS_LAG_S
        if gps_time and is_recent and not np.isnan(block.cells.numbers((0,))[-1, 0]):
            self._learn(gps_time - (time.monotonic() - self._zero_s), "gps")

    def tick(self) -> None:
        """Call this once a second."""
        start = self._wall() - (time.monotonic() - self._zero_s)
        if abs(start - self._last_start) > _LEAST_STEP_S and is_date(start):
            self._learn(start, "step")
        elif self.true_start is None and SYNCHRONISED.exists():
            self._learn(start, "network")
        self._last_start = start

    def take_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def _learn(self, start: float, by: Witness) -> None:
        if self.true_start is None or abs(start - self.true_start) > CLOCKS_AGREE_S:
            self.true_start = round(start, 3)
            if self._has_stamped:
                self._events.append(ClockSet(by=by, error_s=round(start - self._first_start, 1)))
