"""When each event truly happened. A gateway's clock may be days out, but its uptime is right, so runs are dated."""

import sqlite3
from collections.abc import Iterator
from enum import IntEnum

import msgspec
from msgspec.structs import astuple, replace

from export.fleet.alarms import Dated, ReportedEvent
from firmware_bridge.timing import CLOCKS_AGREE_S, is_date

_CLOCK_SLACK_S = 86_400
_RUNS_KEPT_IN_ORDER = 256
_APART_S = 0.01


class KnownBy(IntEnum):
    NOBODY = 0
    VEHICLE = 1
    OFFICE = 2


class Run(msgspec.Struct, frozen=True, gc=False):
    """One start of a vehicle's daemon. Its fields are the columns of the `runs` table, in order."""

    vehicle: str
    name: str
    start: float
    claimed_start: float
    latest_start: float
    """No message arrives before it is sent, so the run cannot have begun later."""
    known_by: int = KnownBy.NOBODY
    length_s: float = 0.0
    installation: str | None = None
    first_number: int | None = None


def after_message(run: Run, report: ReportedEvent, received: float, *, is_live: bool) -> Run:
    """Refine when a run began. A live heartbeat settles that, since unlike a queued message it was made just now."""
    uptime_s = report.uptime_s or 0.0
    latest = min(run.latest_start, received - uptime_s)
    said, claimed = report.run_started, (report.gateway_time or 0) - uptime_s
    start, known_by = run.start if run.known_by else min(run.start, latest), run.known_by
    candidates = start if known_by else None, said, claimed
    agreeing = [each for each in candidates if each and abs(each - latest) < CLOCKS_AGREE_S]
    if is_live or known_by == KnownBy.OFFICE or agreeing:
        start, known_by = (*agreeing, latest)[0], KnownBy.OFFICE
    elif is_date(said) and said < latest and (not known_by or uptime_s >= run.length_s):
        start, known_by = said, KnownBy.VEHICLE
    if report.number and (run.first_number is None or report.number < run.first_number):
        run = replace(run, installation=report.installation, first_number=report.number)
    length_s = max(run.length_s, uptime_s) if report.number else run.length_s
    return replace(run, start=start, latest_start=latest, known_by=known_by, length_s=length_s)


def date_of(event: ReportedEvent, run: Run | None, received: float) -> Dated:
    """A device's own date is kept, but it counts as unsure unless the run's date agrees with it."""
    if run is None or event.uptime_s is None:  # Gateways up to 2.0.0 give no uptime.
        time = next((each for each in (event.time, event.gateway_time) if _is_past(each, received)), None)
        is_gateways = time is None or abs(time - (event.gateway_time or 0)) < CLOCKS_AGREE_S
        is_prompt = time is not None and abs(time - received) < CLOCKS_AGREE_S
        return Dated(time or received, received if is_gateways and not is_prompt else None)
    raised = run.start + event.uptime_s
    time = event.time if event.time and event.has_device_time and _is_past(event.time, received) else raised
    if not run.known_by:
        return Dated(round(time, 3), run.latest_start + event.uptime_s)
    return Dated(round(time, 3), None if abs(time - raised) < CLOCKS_AGREE_S else raised)


def in_order(runs: list[Run]) -> list[Run]:
    """Move each unsure run as little as will put it between its neighbours. Give one journal's runs, in order."""
    placed, earliest, latest = [], 0.0, float("inf")
    for run in runs:
        placed.append(run if run.known_by else replace(run, start=max(run.claimed_start, earliest)))
        earliest = placed[-1].start + run.length_s + _APART_S
    for at, run in reversed(list(enumerate(placed))):
        if not run.known_by:
            placed[at] = replace(run, start=min(run.start, run.latest_start, latest - run.length_s))
        latest = placed[at].start - _APART_S
    return placed


def _is_past(time: float | None, received: float) -> bool:
    return is_date(time) and time < received + _CLOCK_SLACK_S


class Runs:
    """The runs that one transaction touches."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._now: dict[tuple[str, str], Run] = {}
        self._stored: dict[tuple[str, str], Run] = {}
        self._moved: set[tuple[str, str]] = set()

    def note(self, vehicle: str, report: ReportedEvent, received: float, *, is_live: bool = False) -> Run | None:
        if report.uptime_s is None:
            return None
        key, latest = (vehicle, report.run), received - report.uptime_s
        if (before := self._now.get(key)) is None:
            row = self._db.execute("SELECT * FROM runs WHERE vehicle = ? AND name = ?", key).fetchone()
            before = row and self._stored.setdefault(key, Run(*row))
        claimed = report.gateway_time - report.uptime_s if is_date(report.gateway_time) else latest
        run = after_message(before or Run(*key, claimed, claimed, latest), report, received, is_live=is_live)
        if before and _dates_differ(before, run):
            self._moved.add(key)
        self._now[key] = run
        return run

    def save(self) -> Iterator[Run]:
        """Store them, and yield each run whose events now need other dates."""
        changed = [run for key, run in self._now.items() if run != self._stored.get(key)]
        self._put(changed)
        for journal in {(run.vehicle, run.installation) for run in changed if run.first_number}:
            where = "FROM runs WHERE vehicle = ? AND installation = ? AND first_number NOT NULL"
            rows = self._db.execute(f"SELECT * {where} ORDER BY first_number DESC LIMIT {_RUNS_KEPT_IN_ORDER}", journal)
            runs = [Run(*row) for row in rows][::-1]
            moved = [new for old, new in zip(runs, in_order(runs), strict=True) if _dates_differ(old, new)]
            self._put(moved)
            self._now |= {(run.vehicle, run.name): run for run in moved}
            self._moved.update((run.vehicle, run.name) for run in moved)
        return map(self._now.__getitem__, self._moved)

    def _put(self, runs: list[Run]) -> None:
        self._db.executemany("REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", map(astuple, runs))


def _dates_differ(one: Run, other: Run) -> bool:
    return abs(one.start - other.start) >= _APART_S or bool(one.known_by) != bool(other.known_by)
