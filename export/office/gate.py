"""Who may see a page or act on it. Every route of the office, but for the signed repository, passes through here."""

import hashlib
import hmac
import secrets
import time
from base64 import b64decode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl

import anyio
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from export.fleet.database import Reports, open_reports
from export.fleet.logins import Person, is_password_of, people
from export.fleet.page import render
from firmware_bridge.errors import RoadwatchError

SESSION_LASTS_S = 14 * 86_400
_MAX_FORM_BYTES = 32 * 1024
_PAUSE_AFTER_A_WRONG_PASSWORD_S = 0.5
_AT_THE_MACHINE = Person("Someone at the office's computer", may_act=True)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Visit(NamedTuple):
    request: Request
    reports: Reports
    person: Person
    form: dict[str, str]

    @property
    def token(self) -> str:
        """Each form carries this. Another site cannot read it, and so cannot act in a person's name."""
        return str(self.request.session.setdefault("token", secrets.token_urlsafe()))


def notice(words: str, status: int) -> Response:
    return HTMLResponse(render("notice.html", notice=words), status)


class Gate:
    def __init__(self, reports: Path, sessions: Path, *, is_local: bool) -> None:
        """Only a local office is open without signing in, and only until it has people."""
        sessions.mkdir(exist_ok=True)
        self._reports, self._sessions, self._is_local = reports, sessions, is_local
        self._for_guesses, self._for_pages = anyio.CapacityLimiter(1), anyio.CapacityLimiter(8)

    def guard(self, handler: Callable[[Visit], Response]) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            body = b""
            async for chunk in request.stream():
                if len(body := body + chunk) > _MAX_FORM_BYTES:
                    return notice("That is more than a form can hold.", 413)
            # Passwords queue apart, so that guessing is slow and holds up no page.
            is_guess = handler == self.sign_in or "authorization" in request.headers
            limiter = self._for_guesses if is_guess else self._for_pages
            response = await anyio.to_thread.run_sync(self._answer, handler, request, body, limiter=limiter)
            response.headers.update(_HEADERS)
            return response

        return endpoint

    def _answer(self, handler: Callable[[Visit], Response], request: Request, body: bytes) -> Response:
        try:
            with open_reports(self._reports) as reports:
                person, form = self._person(request, people(reports)), dict(parse_qsl(body.decode("latin-1")))
                visit = Visit(request, reports, person or Person("", may_act=False), form)
                sent_token = form.get("token", "").encode()
                if request.method == "POST" and not hmac.compare_digest(sent_token, visit.token.encode()):
                    return notice("That form is out of date, or came from another site. Nothing was done.", 403)
                if person or handler == self.sign_in:
                    return handler(visit)
                if request.method == "GET":
                    request.session["wanted"] = f".{request.url.path}?{request.url.query}"[:1000]
                return HTMLResponse(render("sign_in.html", token=visit.token), 401)
        except RoadwatchError as error:
            return notice(str(error), 503)

    def _person(self, request: Request, known: dict[str, Person]) -> Person | None:
        if self._is_local and not known:
            return _AT_THE_MACHINE
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        if scheme == "Basic" and request.url.path == "/metrics":
            try:
                name, _, password = b64decode(credentials).decode().partition(":")
            except ValueError:
                return None
            return _checked(known.get(name), password)
        person = known.get(request.session.get("name", ""))
        return person if person and self._session_file(person, request.session.get("token", "")).exists() else None

    def sign_in(self, visit: Visit) -> Response:
        session, named = visit.request.session, people(visit.reports).get(visit.form.get("name", "").strip())
        if not (person := _checked(named, visit.form.get("password", ""))):
            page = render("sign_in.html", token=visit.token, problem="The name or password is wrong.")
            return HTMLResponse(page, 401)
        for file in self._sessions.iterdir():
            with suppress(FileNotFoundError):  # Its person may be signing out just now.
                if time.time() - file.stat().st_mtime > SESSION_LASTS_S:
                    file.unlink()
        wanted = session.get("wanted", "./")
        session.clear()
        session["name"] = person.name
        self._session_file(person, visit.token).touch()
        return RedirectResponse(wanted, 303)

    def sign_out(self, visit: Visit) -> Response:
        self._session_file(visit.person, visit.token).unlink(missing_ok=True)
        visit.request.session.clear()
        return RedirectResponse("./", 303)

    def _session_file(self, person: Person, token: str) -> Path:
        """A cookie counts only while this empty file exists, so signing out or a new password ends every copy of it."""
        return self._sessions / hashlib.sha256(f"{token} {person.password_hash}".encode()).hexdigest()


def _checked(person: Person | None, password: str) -> Person | None:
    if is_password_of(person, password):
        return person
    time.sleep(_PAUSE_AFTER_A_WRONG_PASSWORD_S)
    return None
