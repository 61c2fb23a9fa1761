"""A CAN interface that python-can drives, such as SocketCAN or a maker's USB adapter."""

import socket
import threading
import time
from collections import deque
from typing import Any

from firmware_bridge.can_lines import candump_line, without_mf4
from firmware_bridge.transports.bus import READ_EVERY_S, BusPort, why_no_frames_at
from firmware_bridge.transports.socketcan import check_interface
from firmware_bridge.transports.transport import (
    TRANSPORTS,
    Address,
    LineSettings,
    NotSilentError,
    PortAbsentError,
    PortError,
)

with without_mf4():
    import can

_VIRTUAL = ("udp_multicast", "virtual")
_LISTEN_ONLY: dict[str, dict[str, Any]] = {
    "cantact": {"monitor": True},
    "kvaser": {"driver_mode": False},
    "nixnet": {"listen_only": True},
    "pcan": {"state": can.BusState.PASSIVE},
    "seeedstudio": {"operation_mode": "silent"},
    "systec": {"state": can.BusState.PASSIVE},
    "vector": {"listen_only": True},
}
_MOST_FRAMES_A_READ = 2048
_MOST_FRAMES_WAITING = 16_384  # This is over four seconds of a full bus.
_DRIVER_PATIENCE_S = 0.1
_QUIET_WAIT_S = 30.0  # On a silent bus, the thread sleeps in the driver until a frame comes.
_SOCKET_BUFFER_BYTES = 2**21  # The kernel grants what its own limit allows.
_MAX_STAMP_ERROR_S = 5.0


class CanInterface(BusPort):
    """A driver may block for seconds, whatever timeout it is given, so only a thread of its own ever calls it."""

    def __init__(self, address: Address, line: LineSettings) -> None:
        self._address, self._line = address, line
        self._settings = _driver_settings(address, line)
        self.descriptor, self.is_connected = -1, False
        if line.bitrate:
            self.why_silent = why_no_frames_at([line.bitrate])
        self._lines: deque[bytes] = deque(maxlen=_MOST_FRAMES_WAITING)
        self._failure: PortError | None = None
        self._settled, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, name=address.scheme, daemon=True)
        self._thread.start()
        if self._settled.wait(_DRIVER_PATIENCE_S) and self._failure and not self.is_connected:
            raise self._failure

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_DRIVER_PATIENCE_S)

    def _receive(self, now_s: float) -> bytes:
        if self._failure and not self._lines:
            raise self._failure if isinstance(self._failure, PortAbsentError) else PortAbsentError(self._failure)
        return b"".join([self._lines.popleft() for _ in range(min(len(self._lines), _MOST_FRAMES_A_READ))])

    def _work(self) -> None:
        interface, channel = self._address.scheme, self._address.partition("://")[2]
        try:
            if interface == "socketcan":  # The mode cannot change without ending this connection.
                check_interface(channel, self._line)
            number = int(channel) if channel.isdigit() else channel
            with can.Bus(number, interface, ignore_config=True, **self._settings) as bus:
                self._listen(bus)
        except PortError as error:
            self._failure = error
        except can.CanInterfaceNotImplementedError as error:
            self._failure = PortError(f"Port {self._address} needs a driver that is not installed ({error}).")
        except Exception as error:  # noqa: BLE001  (each maker's driver raises its own kinds)
            what = "was lost" if self.is_connected else "cannot be opened"
            self._failure = PortAbsentError(f"Port {self._address} {what} ({error}).")
        self._settled.set()

    def _listen(self, bus: can.BusABC) -> None:
        if isinstance(raw_socket := getattr(bus, "socket", None), socket.socket):
            raw_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SOCKET_BUFFER_BYTES)
        message, offset_s = bus.recv(0), 0.0  # Some drivers open an interface that is down, and fail only here.
        self.is_connected = True
        self._settled.set()
        while not self._closing.is_set():
            if message is None:
                self._closing.wait(READ_EVERY_S)
                message = bus.recv(_QUIET_WAIT_S)
                continue
            if abs((late_s := time.time() - message.timestamp) - offset_s) > _MAX_STAMP_ERROR_S:
                offset_s = late_s  # Some adapters count from their own start.
            self._lines.append(candump_line(message, message.timestamp + offset_s))
            message = bus.recv(0)


def _driver_settings(address: Address, line: LineSettings) -> dict[str, Any]:
    """Raises PortError."""
    interface = address.scheme
    if interface not in can.VALID_INTERFACES:
        schemes = ", ".join(f"{scheme}://" for scheme in TRANSPORTS if scheme)
        raise PortError(
            f"Port {interface}:// is of no known kind. Give a serial device, {schemes}, "
            "or an interface of python-can, as in socketcan://can0."
        )
    if interface in ("socketcan", *_VIRTUAL):
        return {}
    if line.may_acknowledge:
        return {"bitrate": line.bitrate}
    if interface not in _LISTEN_ONLY:
        raise NotSilentError(address, "its driver has no listen-only mode", "Use the adapter through SocketCAN.")
    if not line.bitrate:
        raise PortError(f"Port {address} needs the bus's speed, as in --bitrate 250000.")
    return _LISTEN_ONLY[interface] | {"bitrate": line.bitrate}
