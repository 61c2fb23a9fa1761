"""Telling people of alarms, through Apprise. An address may hold a secret, so none is ever shown or stored."""

import hashlib
import logging
import re
import time
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal

import apprise
import msgspec

from edge.recordings.output import printable
from edge.system.toml_files import load_toml
from edge.update.repository import Plan
from export.fleet.alarms import Alarm
from export.fleet.database import Reports, alarm_of
from export.fleet.page import alarm_path
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.timing import utc_text

MOST_A_MINUTE = 5
"""More alarms than this at once become one summary, and further messages wait and gather."""
_LISTED = 20
_FIRST_RETRY_S, _LONGEST_RETRY_S = 2.0, 300.0
_DAY_S = 86_400
_CHAT_MARKUP = re.compile(r"[@<](?=\S)|\](?=\()")
"""These begin a mention, as in `@everyone` and `<!channel>`, or a link that hides its address."""

When = Literal["now", "daily", "never"]

log = logging.getLogger(__name__)
logging.getLogger("apprise").disabled = True  # Its messages quote addresses.


class Route(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    url: str
    groups: tuple[str, ...] = ()
    urgent: When = "now"
    service: When = "daily"
    digest_hour_utc: Annotated[int, msgspec.Meta(ge=0, le=23)] = 6


class _RoutesFile(msgspec.Struct, forbid_unknown_fields=True):
    format_version: int = 1
    routes: list[Route] = []


def outboxes(urls: Sequence[str], file: Path | None, plan: Plan) -> list["Outbox"]:
    """Raises RoadwatchError, or OSError."""
    routes = [*(Route(url=url) for url in urls), *(load_toml(file, _RoutesFile).routes if file else ())]
    found: dict[str, Outbox] = {}
    for number, route in enumerate(routes, 1):
        if unknown := set(route.groups) - plan.groups.keys():
            raise RoadwatchError(f"Route {number} names no group of this fleet: {min(unknown)!r}. See `fleet group`.")
        for severity, when in (("urgent", route.urgent), ("service", route.service)):
            outbox = Outbox(number, route, severity, is_daily=when == "daily")
            if when != "never":
                found[outbox.key] = outbox
    return list(found.values())


class Outbox:
    """One route's alarms of one severity. The database keeps how far it has sent, and moves on only after a success."""

    def __init__(self, number: int, route: Route, severity: str, *, is_daily: bool) -> None:
        self._route, self._severity, self._is_daily, self._sender = route, severity, is_daily, apprise.Apprise()
        if not self._sender.add(route.url):
            raise RoadwatchError(f"The address of route {number} is not one that Apprise knows. Check its form.")
        self.key = hashlib.sha256(msgspec.json.encode([route.url, sorted(route.groups), severity])).hexdigest()
        self._name = f"route {number} ({self._sender[0].service_name})"
        self._sent_s: deque[float] = deque(maxlen=MOST_A_MINUTE)
        self._retry_at_s = self._pause_s = 0.0

    @property
    def problem(self) -> str | None:
        return f"Messages to {self._name} are failing, and will be tried again." if self._pause_s else None

    def begin(self, reports: Reports, now: float) -> None:
        """A new route is told of the alarms that are still open, and not of the fleet's whole past."""
        query = "INSERT OR IGNORE INTO outboxes SELECT ?, coalesce(max(number), 0), 0, ? FROM news"
        reports.connection.execute(query, (self.key, now))

    def send_what_is_due(self, reports: Reports, plan: Plan, url: str, now: float) -> None:
        database, now_s = reports.connection, time.monotonic()
        [(began_after, sent_through, sent, newest)] = database.execute(
            "SELECT began_after, sent_through, sent, (SELECT max(number) FROM news) FROM outboxes WHERE name = ?",
            (self.key,),
        )
        room = MOST_A_MINUTE - sum(now_s - each < 60 for each in self._sent_s)
        is_due = not self._is_daily or sent < now - (now - 3600 * self._route.digest_hour_utc) % _DAY_S
        if not (is_due and room and now_s >= self._retry_at_s and (self._is_daily or (newest or 0) > sent_through)):
            return
        members = set[str]().union(*(plan.groups.get(group, ()) for group in self._route.groups))
        first, vehicles = list[tuple[int, Alarm]](), Counter[str]()
        for number, alarm in self._news(reports, sent_through, newest or 0, began_after, members):
            vehicles[alarm.vehicle] += 1
            if len(first) < _LISTED:
                first.append((number, alarm))
        if len(first) > room or (self._is_daily and first):
            messages = [(newest, *self._summary([alarm for _, alarm in first], vehicles, url))]
        else:
            messages = [(number, *_message(alarm, url)) for number, alarm in first]
        moved_on = "UPDATE outboxes SET sent_through = ?, sent = ? WHERE name = ?"
        for number, title, body in messages:
            if not self._send(title, body):
                return
            database.execute(moved_on, (number, now, self.key))
        database.execute(moved_on, (newest or sent_through, now, self.key))
        self._pause_s = 0.0

    def _news(
        self, reports: Reports, after: int, through: int, began_after: int, members: Collection[str]
    ) -> Iterator[tuple[int, Alarm]]:
        rows = reports.connection.execute(
            "SELECT number, alarms.* FROM news CROSS JOIN alarms USING (vehicle, id) WHERE number > ? AND number <= ? "
            "AND news.severity = ? AND label IS NOT 0 AND (open OR number > ?) ORDER BY number",
            (after, through, self._severity, began_after),
        )
        return ((number, alarm_of(row)) for number, *row in rows if not self._route.groups or row[0] in members)

    def _summary(self, first: list[Alarm], vehicles: Counter[str], url: str) -> tuple[str, str]:
        lines = [f"{each.vehicle}: {each.title or each.summary}{' (ended)' * (not each.open)}" for each in first]
        lines += [f"and {vehicles.total() - len(first):,} more"] * (vehicles.total() > len(first))
        title = f"{self._severity.capitalize()} alarms: {vehicles.total():,}. Vehicles: {len(vehicles):,}"
        return title, "\n".join([*map(_as_text, lines), url])

    def _send(self, title: str, body: str) -> bool:
        kind = apprise.NotifyType.FAILURE if self._severity == "urgent" else apprise.NotifyType.WARNING
        if self._sender.notify(body, title, kind, body_format=apprise.NotifyFormat.TEXT):
            self._sent_s.append(time.monotonic())
            self._pause_s = 0.0
            return True
        self._pause_s = min(2 * self._pause_s or _FIRST_RETRY_S, _LONGEST_RETRY_S)
        self._retry_at_s = time.monotonic() + self._pause_s
        log.warning(f"A message to {self._name} failed. It is tried again in {self._pause_s:g} s.")
        return False


def _message(alarm: Alarm, url: str) -> tuple[str, str]:
    title = f"{(alarm.severity or 'alarm').upper()} {alarm.vehicle}: {alarm.title or alarm.summary}"
    when = f"Raised {utc_text(alarm.time)} UTC.{' It has ended.' * (not alarm.open)}"
    lines = f"{alarm.vehicle}: {alarm.summary}", alarm.advice, when
    return _as_text(title), "\n".join([*map(_as_text, filter(None, lines)), url + alarm_path(alarm)])


def _as_text(words: str) -> str:
    """A zero-width space keeps a chat service from acting on a vehicle's words, and a reader does not see it."""
    return _CHAT_MARKUP.sub("\\g<0>\N{ZERO WIDTH SPACE}", printable(words))
