"""The office's standing work. Each job has a thread of its own, so a slow mail server holds up nothing else."""

import functools
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from edge.update.repository import stamp_of
from export.fleet.database import Reports, open_reports
from export.fleet.office_folder import OfficeFolder
from export.fleet.publisher import open_publisher
from export.fleet.repository import Published, read_repository
from export.fleet.views import FleetView, Trends, expiry_warnings, fleet_view, trends_of
from export.office.broker import Broker
from export.office.children import Child
from export.office.messages import Outbox
from firmware_bridge.errors import RoadwatchError

_RENEW_AFTER_SHARE = 0.1
_DAY_S = 86_400
_VIEW_LASTS_S = 5.0
"""Time alone changes the view too, as when a vehicle falls silent."""

log = logging.getLogger(__name__)


class Desk:
    _view: FleetView

    def __init__(
        self, published: Published, reports: Path, url: str, quiet_after_s: float, outboxes: Sequence[Outbox]
    ) -> None:
        self.published, self.reports, self.url, self.quiet_after_s = published, reports, url, quiet_after_s
        self.repository, self.outboxes, self.folder = published.folder, outboxes, OfficeFolder.beside(published.folder)
        self._trends, self._problems, self._stop = Trends(), dict[str, str](), threading.Event()
        self._warned_day, self._view_inputs = 0, tuple[object, ...]()
        with open_reports(reports) as database:
            self._update_view(database)
            for outbox in outboxes:
                outbox.begin(database, time.time())

    @contextmanager
    def working(self, children: Sequence[Child]) -> Iterator[None]:
        # After each run a job rests for so many seconds, or for so many times the run's length if that is longer.
        jobs: list[tuple[str, Callable[[Reports], None], float, float]] = [
            ("Running the broker and the collector", functools.partial(_keep_running, children), 0.5, 0),
            ("Reading the fleet", self._update_view, 0.3, 1),
            ("Working out trends", self._update_trends, 2, 20),
            ("Reading the repository", self._read_repository, 1, 20),
            ("Renewing the repository", self._renew, 5, 0),
        ]
        for number, outbox in enumerate(self.outboxes, 1):
            jobs.append((f"Sending messages ({number})", functools.partial(self._tell, outbox), 0.2, 0))
        threads = [threading.Thread(target=self._repeat, args=job, daemon=True) for job in jobs]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._stop.set()
            for thread in threads:
                thread.join(10)  # A message that is on its way is noted as sent, so that it goes only once.
            for child in reversed(children):
                child.stop()

    def _repeat(self, name: str, job: Callable[[Reports], None], pause_s: float, rest_times: float) -> None:
        while not self._stop.is_set():
            try:
                with open_reports(self.reports) as database:
                    while not self._stop.is_set():
                        began_s = time.monotonic()
                        job(database)
                        self._problems.pop(name, None)
                        self._stop.wait(max(pause_s, rest_times * (time.monotonic() - began_s)))
            except Exception as error:  # noqa: BLE001  (the office must go on, and say what is wrong)
                cause = error if isinstance(error, RoadwatchError | OSError) else type(error).__name__
                if (problem := f"{name} has stopped: {cause}") != self._problems.get(name):
                    log.warning(problem)
                self._problems[name] = problem
                self._stop.wait(max(pause_s, 1))

    @property
    def view(self) -> FleetView:
        problems = filter(None, (*self._problems.copy().values(), *(outbox.problem for outbox in self.outboxes)))
        return self._view._replace(warnings=[*self._view.warnings, *dict.fromkeys(problems)])

    def _update_view(self, reports: Reports) -> None:
        inputs, now = (reports.data_version(), self.published, self._trends), time.time()
        if inputs != self._view_inputs or abs(now - self._view.now) > _VIEW_LASTS_S:
            self._view = fleet_view(self.published, reports, self._trends, now, self.quiet_after_s)
        self._view_inputs = inputs

    def _update_trends(self, reports: Reports) -> None:
        self._trends = trends_of(reports, self.published.plan)

    def _read_repository(self, _: Reports) -> None:
        self.published = read_repository(self.repository)

    def _tell(self, outbox: Outbox, reports: Reports) -> None:
        outbox.send_what_is_due(reports, self.published.plan, self.url, time.time())

    def _renew(self, _: Reports) -> None:
        timestamp, now = self.published.timestamp, time.time()
        if self._warned_day != (day := int(now // _DAY_S)):
            self._warned_day = day
            for warning in expiry_warnings(self._view.expires, now):
                log.warning(warning)
        if not self.folder.keys.path("timestamp", self.published.root.roles["timestamp"].keyids[0]).exists():
            raise RoadwatchError(
                "the office lacks the timestamp's key. Run `roadwatch fleet renew` once to give it that."
            )
        signed = stamp_of(timestamp).signed_at
        if now - signed > _RENEW_AFTER_SHARE * (timestamp.expires.timestamp() - signed):
            with open_publisher(self.repository, self.folder.keys) as publisher:
                publisher.renew()
                self.published = publisher.published


def _keep_running(children: Sequence[Child], reports: Reports) -> None:
    for child in children:
        if isinstance(child, Broker):
            child.admit(reports)
        child.keep_running()
