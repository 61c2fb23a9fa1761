"""Serving the page and its view, to those who have the link."""

import base64
import fcntl
import hashlib
import hmac
import ipaddress
import math
import re
import secrets
import socket
import socketserver
import struct
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import msgspec

from edge.system.state import StateFolder
from edge.watch.folder import PlumeFeed, read_status
from edge.watch.logbook import Logbook, Note
from edge.watch.view import ViewMaker
from firmware_bridge.errors import RoadwatchError

MAX_CONNECTIONS = 24
_LOOK_EVERY_S, _LOOK_WHILE_DRIVING_S, _LOOK_AT_REST_S = 0.2, 1.0, 5.0
"""With no page open, it looks only as often as the route needs."""
_AT_REST_AFTER_S = 60.0
_POINTS_AT_ONCE = 2000
_MAX_NOTE_BYTES = 4096
_VIEW_GOOD_FOR_S = 1.5
_USE_THE_LINK = b"Open the link that `roadwatch watch` printed.\n"
_SIOCGIFADDR = 0x8915

_PAGE = Path(__file__).with_name("page.html").read_bytes()
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(re.findall(rb"(?s)<script>(.*)</script>", _PAGE)[0]).digest()).decode()
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": f"default-src 'none'; script-src 'sha256-{_SCRIPT_HASH}'; style-src 'unsafe-inline'; "
    "connect-src 'self'; img-src data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class PageServer(socketserver.ThreadingTCPServer):
    """One thread reads the folder for all pages, so more pages put no more load on the daemon."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, host: str, port: int, logbook: Logbook) -> None:
        """Raises RoadwatchError."""
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise RoadwatchError(f"Cannot listen on {host}:{port}: {error.strerror}. Try another --listen.") from error
        self.token: str | None = None
        self._address = ipaddress.ip_address(self.socket.getsockname()[0])
        self.is_loopback = self._address.is_loopback
        own_name = socket.gethostname().lower()
        self.names = {"localhost", host.lower(), *([] if self.is_loopback else [own_name, f"{own_name}.local"])}
        """What a `Host` header may name, beside the address that was called. This stops DNS rebinding."""
        self._free_connections = threading.Semaphore(MAX_CONNECTIONS)
        self.logbook, self._route = logbook, logbook.read_route()
        self.noting = threading.Lock()
        self._view = -math.inf, msgspec.Raw()
        self._run = secrets.token_hex(4)
        self._asked, self._looked = threading.Event(), threading.Condition()

    def links(self) -> list[str]:
        hosts = own_addresses() if self._address.is_unspecified else [str(self._address)]
        port, query = self.socket.getsockname()[1], f"?token={self.token}" if self.token else ""
        return [f"http://{f'[{host}]' if ':' in host else host}:{port}/{query}" for host in hosts]

    def follow(self, state: StateFolder) -> None:
        """Serve until interrupted."""
        views, plumes, route, moved_s = ViewMaker(self._route), PlumeFeed(state), self._route, -math.inf
        # This thread has no timer, so it sleeps until a request comes, and ends with the process.
        threading.Thread(target=self.serve_forever, args=(None,), name="server", daemon=True).start()
        while True:
            self._asked.clear()
            events, status, wall_s, now_s = plumes.take_new(), read_status(state), time.time(), time.monotonic()
            with self._looked:
                points_before = route.next_number
                views.take_plumes(events, status, wall_s, now_s)
                self._view = now_s, msgspec.Raw(msgspec.json.encode(views.view(status, wall_s, now_s)))
                self._looked.notify_all()
            self.logbook.keep(route)
            moved_s = now_s if route.next_number > points_before else moved_s
            if self._asked.wait(_LOOK_AT_REST_S if now_s - moved_s > _AT_REST_AFTER_S else _LOOK_WHILE_DRIVING_S):
                time.sleep(max(now_s + _LOOK_EVERY_S - time.monotonic(), 0))

    def fresh_view(self, run: str, from_point: int) -> bytes | None:
        """The view, with the points of the route that a page of this `run` lacks.

        It is None while a disk that hangs keeps us from looking, so that no page goes on showing the last level.
        """
        with self._looked:
            asked_s = time.monotonic()
            self._asked.set()
            if not self._looked.wait_for(lambda: self._view[0] > asked_s - _LOOK_EVERY_S, _VIEW_GOOD_FOR_S):
                return None
            from_point = max(from_point if run == self._run else 0, self._route.first_number)
            points = self._route.since(from_point)[:_POINTS_AT_ONCE]
        route = {
            "run": self._run,
            "next_point": from_point + len(points),
            "points": points,
            "problem": self.logbook.problem,
        }
        return msgspec.json.encode({"view": self._view[1], "route": route, "driver_notes": self.logbook.notes})

    def process_request(self, request: Any, client_address: Any) -> None:
        if self._free_connections.acquire(blocking=False):
            super().process_request(request, client_address)
        else:
            self.shutdown_request(request)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._free_connections.release()


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    timeout = 3

    def handle(self) -> None:
        with suppress(ConnectionError):  # A phone has left the network.
            super().handle()

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if not self._is_allowed(query):
            self._send(HTTPStatus.FORBIDDEN, "text/plain", _USE_THE_LINK)
        elif path == "/":
            self._send(HTTPStatus.OK, "text/html; charset=utf-8", _PAGE)
        elif path == "/notes.csv" and self.server.logbook.notes_file.is_file():
            self._send(HTTPStatus.OK, "text/csv; charset=utf-8", self.server.logbook.notes_file.read_bytes())
        elif path != "/view":
            self._send(HTTPStatus.NOT_FOUND, "text/plain", b"")
        elif view := self.server.fresh_view(_value(query, "run"), _count(_value(query, "from"))):
            self._send(HTTPStatus.OK, "application/json", view)
        else:
            self._send(HTTPStatus.SERVICE_UNAVAILABLE, "text/plain", b"")

    def do_POST(self) -> None:
        """A browser lets no other site send JSON here, so a page on loopback needs no token for this either."""
        path, _, query = self.path.partition("?")
        body = self.rfile.read(min(_count(self.headers.get("Content-Length", "")), _MAX_NOTE_BYTES))
        if not self._is_allowed(query) or (path, self.headers.get_content_type()) != ("/note", "application/json"):
            self._send(HTTPStatus.FORBIDDEN, "text/plain", _USE_THE_LINK)
            return
        try:
            with self.server.noting:
                self.server.logbook.add_note(msgspec.json.decode(body, type=Note))
            self._send(HTTPStatus.OK, "text/plain", b"")
        except (ValueError, RoadwatchError, OSError) as error:
            self._send(HTTPStatus.BAD_REQUEST, "text/plain; charset=utf-8", str(error).encode(errors="replace"))

    def log_message(self, format: str, *args: Any) -> None:  # noqa: A002
        """Requests are not logged: they come twice a second, and hold the token."""

    def _is_allowed(self, query: str) -> bool:
        try:
            host = urlsplit(f"//{self.headers.get('Host', '')}").hostname
        except ValueError:
            return False
        called = self.connection.getsockname()[0].removeprefix("::ffff:")
        given, token = _value(query, "token"), self.server.token
        has_token = not token or hmac.compare_digest(given.encode(), token.encode())
        return has_token and host in (called, *self.server.names)

    def _send(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
        self.send_response_only(status)
        for name, value in (_HEADERS | {"Content-Type": content_type, "Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def _value(query: str, name: str) -> str:
    return parse_qs(query).get(name, [""])[0]


def _count(text: str) -> int:
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else 0


def own_addresses() -> list[str]:
    """The IPv4 address of each network that this computer is on, and its name there."""
    found = []
    with socket.socket() as any_socket:
        for _, interface in socket.if_nameindex():
            with suppress(OSError):  # It has no address.
                answer = fcntl.ioctl(any_socket, _SIOCGIFADDR, struct.pack("40s", interface.encode()))
                found.append(socket.inet_ntoa(answer[20:24]))
    return [*(address for address in found if not address.startswith("127.")), f"{socket.gethostname()}.local"]
