"""When to ask each vehicle for the events that a broker has lost. No I/O."""

import os
from collections.abc import Iterator, Mapping

import msgspec

from edge.journal.entries import MAX_RANGES, ResendRequest
from export.fleet.installations import Ranges
from export.fleet.reports import Vehicle

QUIET_S = 0.5
"""A gap must stand still this long, or the broker may only be working through its queue."""
_FIRST_RETRY_S, _LAST_RETRY_S = 2.0, 6 * 3600.0


class _Wanted(msgspec.Struct):
    installation: str
    lost: Ranges
    run: tuple[str, ...]
    due_s: float
    retry_s: float = _FIRST_RETRY_S
    asked_s: float | None = None


class Resender:
    def __init__(self) -> None:
        self._wanted: dict[str, _Wanted] = {}
        self._due: set[str] = set()
        self._answered: list[str] = []

    @property
    def is_idle(self) -> bool:
        return not self._due

    def see(self, vehicles: Mapping[str, Vehicle], now_s: float) -> None:
        """A request that had no effect is repeated ever more slowly, and only on news from its vehicle."""
        for name, vehicle in vehicles.items():
            latest = vehicle.installations[-1] if vehicle.installations and not vehicle.retired else None
            before, lost = self._wanted.get(name), latest.lost if latest else ()
            if not (latest and lost):
                self._answered += [name] * bool(before and before.asked_s)
                self._wanted.pop(name, None)
                self._due.discard(name)
            elif not before or (before.installation, before.run, before.lost) != (latest.id, vehicle.runs, lost):
                asked_s = before.asked_s if before else None
                self._wanted[name] = _Wanted(latest.id, lost, vehicle.runs, now_s + QUIET_S, asked_s=asked_s)
                self._due.add(name)
            elif name not in self._due and now_s >= (before.asked_s or 0) + before.retry_s:
                before.due_s, before.retry_s = now_s, min(2 * before.retry_s, _LAST_RETRY_S)
                self._due.add(name)

    def requests(self, now_s: float) -> Iterator[tuple[str, bytes]]:
        """Yield each vehicle and its request, the newest events first. An empty one withdraws the last."""
        while self._answered:
            yield self._answered.pop(), b""
        for name in [name for name in self._due if self._wanted[name].due_s <= now_s]:
            self._due.remove(name)
            wanted = self._wanted[name]
            wanted.asked_s, ranges = now_s, list(wanted.lost[::-1][:MAX_RANGES])
            yield name, msgspec.json.encode(ResendRequest(os.urandom(8).hex(), wanted.installation, ranges))
