"""What a transport is, and the ones that there are. A new one is a `Transport` and a row in `TRANSPORTS`."""

import math
import pkgutil
from abc import ABC, abstractmethod
from typing import Annotated, Literal, NamedTuple
from urllib.parse import urlsplit

import msgspec

from firmware_bridge.errors import RoadwatchError
from firmware_bridge.platforms import is_linux

DEFAULT_BAUD = 115_200
MAX_BAUD = 12_000_000

TRANSPORTS = {
    "": f"firmware_bridge.transports.{'serial_port:SerialPort' if is_linux() else 'com_port:ComPort'}",
    "tcp": "firmware_bridge.transports.tcp:TcpConnection",
    "mqtt": "firmware_bridge.transports.mqtt:MqttSubscription",
    "slcan": "firmware_bridge.transports.slcan:SlcanPort",
}
"""The keys are schemes. A transport is named and not imported, so that a gateway pays only for those that it uses."""
_OTHER_SCHEMES = "firmware_bridge.transports.can_interface:CanInterface"

Baud = Annotated[int, msgspec.Meta(ge=50, le=MAX_BAUD)]
DataBits = Literal[7, 8]
Parity = Literal["none", "even", "odd"]
StopBits = Literal[1, 2]


class PortError(RoadwatchError):
    """A port that cannot be used."""


class PortAbsentError(PortError):
    """A port that is not there now, and so may come back."""


class NotSilentError(PortAbsentError):
    """A CAN adapter that is left closed, because it cannot be shown to only listen."""

    def __init__(self, address: str, cause: str, remedy: str) -> None:
        super().__init__(
            f"Port {address} is not read: {cause}, so it could disturb the bus. {remedy} "
            "Or let it acknowledge frames, with --acknowledge and the bus's --bitrate."
        )


class LineSettings(NamedTuple):
    """These say how a line is driven. A transport takes those that apply. Each is a config key of the same name."""

    baud: int = DEFAULT_BAUD
    data_bits: DataBits = 8
    parity: Parity = "none"
    stop_bits: StopBits = 1
    bitrate: int | None = None
    """This is the speed of a CAN bus, while `baud` is that of the serial line to its adapter."""
    acknowledge: bool = False

    @property
    def may_acknowledge(self) -> bool:
        """An adapter that acknowledges at the wrong bitrate jams the bus, so the bitrate must be stated too."""
        return self.acknowledge and bool(self.bitrate)


class Address(str):
    """An address is the path of a serial port, or `SCHEME://...`."""

    @property
    def scheme(self) -> str:
        return self.partition("://")[0].lower() if "://" in self else ""

    @property
    def is_can_bus(self) -> bool:
        """Any scheme that is not ours names an interface of python-can."""
        return self.scheme == "slcan" or self.scheme not in TRANSPORTS

    def endpoint(self, usual_port: int | None = None) -> tuple[str, int]:
        """Return the host and port of a network address. Raises PortError."""
        if "@" in self.partition("://")[2].partition("/")[0]:  # The address is not shown, as it may hold a password.
            raise PortError(f"A {self.scheme}:// address takes no user name or password. Give the host alone.")
        try:
            parts = urlsplit(self)
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port or usual_port
        except ValueError as error:
            raise PortError(f"{self} is not a valid address ({error}).") from error
        if not host or not port:
            raise PortError(f"{self} needs a host and a port, as in {self.scheme}://192.168.1.20:{port or 4001}.")
        return host, port


class Transport(ABC):
    """A connection to a device. No method blocks."""

    descriptor: int
    """The descriptor becomes readable when there are bytes, or when the connection has ended."""
    is_connected = True
    """This is False while the device is still being reached. If that fails, `read` says why."""
    next_read_s = math.inf
    """A transport that sets this monotonic time is read then, whatever its descriptor shows. It may give nothing."""
    why_silent: str | None = None
    """A transport that knows why no bytes come says here what the user should check."""

    @abstractmethod
    def __init__(self, address: Address, line: LineSettings) -> None:
        """Raises PortError."""

    @abstractmethod
    def read(self) -> bytes:
        """Return what has arrived, up to `READ_BYTES`, once the descriptor is readable. Raises PortAbsentError."""

    @abstractmethod
    def offer(self, data: bytes) -> None:
        """Send only what the device takes at once. This is for messages that repeat, and never waits."""

    def set_baud(self, baud: int) -> None:  # noqa: B027  (only a serial port has one)
        """Change speed without opening again, which restarts some boards. Raises PortError."""

    @abstractmethod
    def close(self) -> None: ...


def open_transport(address: Address, line: LineSettings) -> Transport:
    """Raises PortError."""
    if address.is_can_bus and not is_linux():
        raise PortError(
            f"Reading {address} needs Linux. Record the bus with your adapter's own tool, and give the log."
        )
    transport: type[Transport] = pkgutil.resolve_name(TRANSPORTS.get(address.scheme, _OTHER_SCHEMES))
    return transport(address, line)


def listening_address(text: str) -> tuple[str, int]:
    """Read `HOST:PORT`. With no host it is loopback, and with port 0 the system chooses. Raises ValueError."""
    host, _, port = text.removeprefix("tcp://").rpartition(":")
    if not port.isdecimal() or int(port) > 65_535:
        raise ValueError("write it as HOST:PORT, such as 127.0.0.1:8377")
    return host.strip("[]").encode("idna").decode() or "127.0.0.1", int(port)
