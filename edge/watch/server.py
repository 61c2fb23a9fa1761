"""Serving the page and its view, to those who have the link."""

import base64
import fcntl
import hashlib
import hmac
import ipaddress
import re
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
from edge.watch.view import ViewMaker
from firmware_bridge.errors import RoadwatchError

MAX_CONNECTIONS = 24
_LOOK_EVERY_S = 0.2
_VIEW_GOOD_FOR_S = 1.5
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

    def __init__(self, host: str, port: int) -> None:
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
        self._view = 0.0, b""

    def links(self) -> list[str]:
        hosts = own_addresses() if self._address.is_unspecified else [str(self._address)]
        port, query = self.socket.getsockname()[1], f"?token={self.token}" if self.token else ""
        return [f"http://{f'[{host}]' if ':' in host else host}:{port}/{query}" for host in hosts]

    def follow(self, state: StateFolder) -> None:
        """Serve until interrupted."""
        views, plumes = ViewMaker(), PlumeFeed(state)
        threading.Thread(target=self.serve_forever, name="server", daemon=True).start()
        try:
            while True:
                events, status, now_s = plumes.take_new(), read_status(state), time.monotonic()
                views.take_plumes(events, status, time.time(), now_s)
                self._view = now_s, msgspec.json.encode(views.view(status, now_s))
                time.sleep(_LOOK_EVERY_S)
        finally:
            self.shutdown()

    def fresh_view(self) -> bytes | None:
        """None while a disk that hangs keeps us from looking, so that no page goes on showing the last level."""
        made_s, view = self._view
        return view if time.monotonic() - made_s < _VIEW_GOOD_FOR_S else None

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
            self._send(HTTPStatus.FORBIDDEN, "text/plain", b"Open the link that `roadwatch watch` printed.\n")
        elif path == "/":
            self._send(HTTPStatus.OK, "text/html; charset=utf-8", _PAGE)
        elif path != "/view":
            self._send(HTTPStatus.NOT_FOUND, "text/plain", b"")
        elif view := self.server.fresh_view():
            self._send(HTTPStatus.OK, "application/json", view)
        else:
            self._send(HTTPStatus.SERVICE_UNAVAILABLE, "text/plain", b"")

    def log_message(self, format: str, *args: Any) -> None:  # noqa: A002
        """Requests are not logged: they come twice a second, and hold the token."""

    def _is_allowed(self, query: str) -> bool:
        try:
            host = urlsplit(f"//{self.headers.get('Host', '')}").hostname
        except ValueError:
            return False
        called = self.connection.getsockname()[0].removeprefix("::ffff:")
        given, token = parse_qs(query).get("token", [""])[0], self.server.token
        return host in (called, *self.server.names) and (
            not token or hmac.compare_digest(given.encode(), token.encode())
        )

    def _send(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
        self.send_response_only(status)
        for name, value in (_HEADERS | {"Content-Type": content_type, "Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def own_addresses() -> list[str]:
    """The IPv4 address of each network that this computer is on, and its name there."""
    found = []
    with socket.socket() as any_socket:
        for _, interface in socket.if_nameindex():
            with suppress(OSError):  # It has no address.
                answer = fcntl.ioctl(any_socket, _SIOCGIFADDR, struct.pack("40s", interface.encode()))
                found.append(socket.inet_ntoa(answer[20:24]))
    return [*(address for address in found if not address.startswith("127.")), f"{socket.gethostname()}.local"]
