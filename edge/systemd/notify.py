"""Readiness and watchdog messages, as sd_notify(3) describes them."""

import os
from contextlib import suppress


def notify(message: bytes) -> None:
    """Tell the service manager, if there is one. A message that it has no room for is dropped, never waited on."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        import socket

        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(message, socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)
