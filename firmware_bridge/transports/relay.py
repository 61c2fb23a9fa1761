"""The base of transports that must wait, as for a name to be looked up: they do it on a thread of their own."""

import socket
import threading
from abc import abstractmethod
from contextlib import suppress

from firmware_bridge.limits import READ_BYTES
from firmware_bridge.transports.transport import Address, PortAbsentError, Transport

CONNECT_TIMEOUT_S = 5.0
_HINTS = (
    (ConnectionRefusedError, "Check the port's number, and that the device's network interface is switched on."),
    (socket.gaierror, "Check the host's name, or give its IP address."),
    (OSError, "Check the device's power and its network."),
)


class Relay(Transport):
    """A relay's thread passes bytes on through a socket pair, whose size bounds what waits to be read."""

    def __init__(self, address: Address) -> None:
        """A subclass must call this last, because it starts the thread."""
        self.is_connected = False
        self._address, self._ending = address, "was closed by the device."
        self._near, self._far = socket.socketpair()
        self._near.setblocking(False)
        self.descriptor = self._near.fileno()
        threading.Thread(target=self._run, name=address.scheme, daemon=True).start()

    @abstractmethod
    def _relay(self, reader: socket.socket) -> None:
        """Connect, and send what comes to `reader` until either end closes. What is offered comes from `reader`.

        Whatever it raises ends the connection, and is given as the reason.
        """

    def read(self) -> bytes:
        with suppress(ConnectionError):  # The thread ended before it had taken all that was offered.
            if data := self._near.recv(READ_BYTES):
                return data
        raise PortAbsentError(f"Port {self._address} {self._ending}")

    def offer(self, data: bytes) -> None:
        with suppress(OSError):  # The socket is full, or it is gone and the next read says so.
            self._near.send(data)

    def close(self) -> None:
        self._near.close()

    def _run(self) -> None:
        with self._far:
            try:
                self._relay(self._far)
            except Exception as error:  # noqa: BLE001  (a library may raise anything at what a device sends)
                self._ending = f"{'was lost' if self.is_connected else 'cannot be reached'}: {_explained(error)}"


def _explained(error: Exception) -> str:
    cause = str(getattr(error, "strerror", None) or error).rstrip(".")
    return f"{cause}. {next((hint for kind, hint in _HINTS if isinstance(error, kind)), '')}".rstrip()
