"""An emulated device's own network port."""

import fcntl
import select
import socket
import termios
import threading
from contextlib import suppress

from firmware_bridge.emulator.ports import pause
from firmware_bridge.limits import READ_BYTES
from firmware_bridge.transports.transport import PortError

_POLL_S = 0.01


class Listener:
    """A listener serves one reader at a time. With port 0 the system chooses one, which stays through an unplug."""

    def __init__(self, host: str, port: int) -> None:
        self.host, self.port = host, port
        self._server: socket.socket | None = None
        self._reader: socket.socket | None = None
        self._had_reader = False

    def plug(self) -> None:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            self._server = socket.create_server((self.host, self.port), family=family)
        except OSError as error:
            raise PortError(f"Cannot listen on {self.host}:{self.port}: {error.strerror}.") from error
        self.port = self._server.getsockname()[1]

    def unplug(self) -> None:
        for end in filter(None, (self._server, self._reader)):
            end.close()
        self._server = self._reader = None

    def receive(self, timeout_s: float) -> bytes | None:
        if self._reader is None:
            if not self._server or not select.select([self._server], (), (), timeout_s)[0]:
                return None
            self._reader = self._server.accept()[0]
            self._reader.setblocking(False)
            self._reader.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return b""
        if not select.select([self._reader], (), (), timeout_s)[0]:
            return b""
        with suppress(OSError):
            if data := self._reader.recv(READ_BYTES):
                return data
        reader, self._reader = self._reader, None
        reader.close()
        return None

    def write(self, data: bytes, stop: threading.Event) -> None:
        reader, unsent = self._reader, memoryview(data)
        with suppress(OSError, ValueError):  # The reader has gone, and `receive` finds that.
            while unsent and reader:
                pause(stop, 0)
                if select.select((), [reader], (), _POLL_S)[1]:
                    unsent = unsent[reader.send(unsent) :]

    def send(self, data: bytes, preamble: bytes, stop: threading.Event) -> bool:
        waited = self._reader is None or self.receive(0) is None
        if waited:
            while self.receive(_POLL_S) is None:
                pause(stop, 0)
            data, self._had_reader = preamble + data if self._had_reader else data, True
        self.write(data, stop)
        return waited

    def drain(self, stop: threading.Event) -> None:
        """Wait until the reader's computer has the bytes. A socket cannot show whether the reader has taken them."""
        with suppress(OSError, ValueError):
            while (reader := self._reader) and any(fcntl.ioctl(reader, termios.TIOCOUTQ, bytes(4))):
                reader.getpeername()  # This fails once the connection is reset, and the bytes will never go.
                pause(stop, _POLL_S)
