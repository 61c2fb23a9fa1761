"""The office's pages and actions, its metrics, and the repository that vehicles update from."""

import secrets
import subprocess
import threading
import time
from typing import Any, cast, get_args

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from export.fleet.actions import MAX_NOTE_CHARACTERS, Action, Deed, act
from export.fleet.alarms import Alarm
from export.fleet.page import FIRST_ROWS, Search, alarm_path, found_in, render
from export.fleet.views import card_of, leak_of, vehicle_view
from export.office.children import ROADWATCH
from export.office.desk import Desk
from export.office.gate import SESSION_LASTS_S, Gate, Visit, notice
from export.office.metrics import metrics_text
from firmware_bridge.files import write_file

_MAX_ROWS = 2000
_MAP_LASTS_S = 30.0
_NO_ALARM = "There is no such alarm."


def site(desk: Desk, local_host: str | None) -> Starlette:
    """`local_host` is given if only this machine can reach the office."""
    pages, gate = _Pages(desk), Gate(desk.reports, desk.folder.path / "sessions", is_local=bool(local_host))
    if not (secret := desk.folder.path / "sessions.key").exists():
        write_file(secret, secrets.token_hex().encode(), 0o600)
    shown = {
        "/": pages.fleet,
        "/vehicle": pages.vehicle,
        "/alarm": pages.alarm,
        "/map": pages.map,
        "/metrics": pages.metrics,
    }
    done = {"/alarm": pages.deal_with, "/sign-in": gate.sign_in, "/sign-out": gate.sign_out}
    routes = [Route(path, gate.guard(each)) for path, each in shown.items()]
    routes += [Route(path, gate.guard(each), methods=["POST"]) for path, each in done.items()]
    # Another site's name can be pointed at loopback, so a local office answers only to its own.
    hosts = [local_host, "localhost"] if local_host else ["*"]
    middleware = [
        Middleware(TrustedHostMiddleware, allowed_hosts=hosts),
        Middleware(SessionMiddleware, secret.read_text(), "roadwatch", SESSION_LASTS_S, https_only=not local_host),
    ]
    return Starlette(routes=[*routes, Mount("/repo", StaticFiles(directory=desk.repository))], middleware=middleware)


class _Pages:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._map_file = desk, desk.folder.path / "leaks.html"
        self._map_lock, self._map_due_s = threading.Lock(), 0.0

    def _page(self, template: str, visit: Visit, **values: Any) -> Response:
        common = {"view": self._desk.view, "person": visit.person, "token": visit.token}
        return HTMLResponse(render(template, **common | values))

    def fleet(self, visit: Visit) -> Response:
        query = visit.request.query_params
        rows = min(int(text), _MAX_ROWS) if (text := query.get("rows", "")[:9]).isdecimal() else FIRST_ROWS
        search = Search(query.get("q", ""), query.get("need", ""), rows)
        return self._page("fleet.html", visit, **found_in(self._desk.view, visit.reports, search))

    def vehicle(self, visit: Visit) -> Response:
        desk, name = self._desk, visit.request.query_params.get("id", "")
        if not visit.reports.vehicle(name):
            return notice("There is no such vehicle.", 404)
        shown = vehicle_view(desk.published, visit.reports, name, time.time(), desk.quiet_after_s)
        return self._page("vehicle.html", visit, vehicle=shown)

    def alarm(self, visit: Visit) -> Response:
        if not (alarm := _alarm_of(visit)):
            return notice(_NO_ALARM, 404)
        leak = leak_of(visit.reports, alarm.vehicle) if alarm.monitor == "air" else None
        card = card_of(visit.reports, alarm)
        return self._page("alarm.html", visit, card=card, leak=leak, max_note=MAX_NOTE_CHARACTERS)

    def deal_with(self, visit: Visit) -> Response:
        deed, note = visit.form.get("deed"), visit.form.get("note", "").replace("\r\n", "\n").strip()
        if not visit.person.may_act:
            return notice("You may only look.", 403)
        if deed not in get_args(Deed) or len(note) > MAX_NOTE_CHARACTERS:
            return notice(f"Choose an action, with a note of at most {MAX_NOTE_CHARACTERS:,} characters.", 400)
        with visit.reports.transaction():
            if not (alarm := _alarm_of(visit)):
                return notice(_NO_ALARM, 404)
            if note or deed != "note":
                act(visit.reports, alarm, Action(time.time(), visit.person.name, cast("Deed", deed), note))
        return RedirectResponse(alarm_path(alarm), 303)

    def map(self, _: Visit) -> Response:
        """Another process draws it, so that its memory goes back to the system."""
        if not self._map_lock.acquire(timeout=1):
            return notice("The leak map is being drawn. Try again in a moment.", 503)
        try:
            if time.monotonic() >= self._map_due_s:
                command = [*ROADWATCH, "map", str(self._desk.reports.absolute()), "-o", str(self._map_file)]
                if (done := subprocess.run(command, capture_output=True, errors="replace")).returncode:
                    return notice(f"There is no leak map. {done.stderr.strip().rpartition('Error: ')[2][-500:]}", 404)
                self._map_due_s = time.monotonic() + _MAP_LASTS_S
            return HTMLResponse(self._map_file.read_bytes())
        finally:
            self._map_lock.release()

    def metrics(self, _: Visit) -> Response:
        failing_routes = len({outbox.problem for outbox in self._desk.outboxes} - {None})
        return Response(metrics_text(self._desk.view, failing_routes), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _alarm_of(visit: Visit) -> Alarm | None:
    return visit.reports.alarm(visit.request.query_params.get("vehicle", ""), visit.request.query_params.get("id", ""))
