"""Where an emulated device is wired: a pseudo-terminal behind a link, or a real serial adapter."""

import fcntl
import os
import select
import struct
import termios
import threading
import time
import tty
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Protocol

from firmware_bridge.errors import RoadwatchError
from firmware_bridge.transports.transport import (
    Address,
    LineSettings,
    PortAbsentError,
    PortError,
    Transport,
    open_transport,
)

_POLL_MS = 10
_SETTLE_S = 0.02
_SHUT_OUT_GRACE_S = 0.2
_DRAIN_POLL_S = 0.0005


class StoppedError(Exception):
    """The emulator was told to stop while it waited."""


def pause(stop: threading.Event, duration_s: float) -> None:
    """Raises StoppedError."""
    if stop.wait(duration_s):
        raise StoppedError


class EmulatedPort(Protocol):
    """A method that takes `stop` may wait for ever, and raises StoppedError once that is set."""

    def plug(self) -> None:
        """Raises RoadwatchError, or OSError."""

    def unplug(self) -> None:
        """Close the port. A port that is not plugged in is left as it is."""

    def send(self, data: bytes, preamble: bytes, stop: threading.Event) -> bool:
        """Send, and return whether that meant waiting for a reader. Each reader after the first gets `preamble`."""

    def drain(self, stop: threading.Event) -> None:
        """Wait until all that was sent has been taken, or the reader has gone."""

    def receive(self, timeout_s: float) -> bytes | None:
        """Return what the reader has sent within that time, or None if there is no reader."""

    def write(self, data: bytes, stop: threading.Event) -> None:
        """Send to the present reader, if there is one."""


class Terminal:
    """A pseudo-terminal, at a path that stays the same when it is unplugged and comes back as another."""

    def __init__(self, link: Path) -> None:
        self.link = link
        self._master = -1
        self._device = ""
        self.has_reader = self._had_reader = False
        self._is_listening = self._flushed = False

    def plug(self) -> None:
        if self.link.is_symlink():
            self.link.unlink()
        elif self.link.exists():
            raise RoadwatchError(f"{self.link} exists and is not a link, so it is left alone. Choose another path.")
        elif not self.link.parent.is_dir():
            raise RoadwatchError(f"Cannot make {self.link}: its folder does not exist. Create that first.")
        self._master, slave = os.openpty()
        self._device = os.ttyname(slave)
        tty.setraw(slave)
        os.close(slave)  # From now on the master shows a hang-up for as long as nobody else has it open.
        os.set_blocking(self._master, False)
        fcntl.ioctl(self._master, termios.TIOCPKT, struct.pack("i", 1))  # Packet mode reports a reader's flush.
        self.link.symlink_to(self._device)

    def unplug(self) -> None:
        if self._master < 0:
            return
        with suppress(OSError):  # Someone else has removed or replaced the link.
            if str(self.link.readlink()) == self._device:
                self.link.unlink()
        os.close(self._master)
        self._master, self.has_reader = -1, False

    def send(self, data: bytes, preamble: bytes, stop: threading.Event) -> bool:
        waited = not self.has_reader or bool(self._poll(0, 0) & select.POLLHUP)
        if waited:
            data = preamble + data if self._had_reader else data
            self._await_reader(data[:1], stop)
            data = data[1:]
        self.write(data, stop)
        return waited

    def receive(self, timeout_s: float) -> bytes | None:
        self._is_listening = True
        if self._poll(select.POLLIN, round(1000 * timeout_s)) & select.POLLHUP:
            time.sleep(timeout_s)
            return None
        return b"".join(packet[1:] for packet in self._packets())

    def write(self, data: bytes, stop: threading.Event) -> None:
        unsent = memoryview(data)
        while unsent:
            pause(stop, 0)
            if self._poll(select.POLLOUT, _POLL_MS) & select.POLLHUP:
                self.has_reader = False
                break
            self._discard_input()
            with suppress(BlockingIOError):
                unsent = unsent[os.write(self._master, unsent) :]

    def drain(self, stop: threading.Event) -> None:
        empty_polls = 0
        while self._master >= 0 and empty_polls < 2 and not self._poll(0, 0) & select.POLLHUP:
            self._discard_input()
            # The kernel refills the buffer a moment after a read.
            empty_polls = 0 if self._has_unread() else empty_polls + 1
            pause(stop, _DRAIN_POLL_S if empty_polls else _DRAIN_POLL_S * 4)

    def _await_reader(self, first_byte: bytes, stop: threading.Event) -> None:
        """Wait for a reader to take one byte. Most flush their input after opening, and then it is sent again."""
        self.has_reader = False
        while True:
            with suppress(OSError), self._readers_end() as slave:
                termios.tcflush(slave, termios.TCIFLUSH)  # An earlier reader may have left bytes unread.
            while self._poll(0, 0) & select.POLLHUP:
                pause(stop, _POLL_MS / 1000)
            pause(stop, _SETTLE_S)
            self._was_flushed()
            os.write(self._master, first_byte)
            self.drain(stop)
            if not self._was_flushed() and not self._has_unread():
                self.has_reader = self._had_reader = True
                return

    def _poll(self, events: int, timeout_ms: int) -> int:
        poller = select.poll()
        poller.register(self._master, events)
        return sum(ready for _, ready in poller.poll(timeout_ms))

    def _was_flushed(self) -> bool:
        """Say whether the reader has flushed its input since the last call."""
        self._discard_input()
        flushed, self._flushed = self._flushed, False
        return flushed

    def _discard_input(self) -> None:
        """Drop what a reader writes to a device that never listens, or the line would fill up and block the reader."""
        if not self._is_listening:
            self._flushed |= any(packet[0] & termios.TIOCPKT_FLUSHREAD for packet in self._packets())

    def _packets(self) -> list[bytes]:
        """Read all that waits. Each packet is a byte of flags, and then what the reader wrote."""
        packets = []
        with suppress(OSError):  # There is no more, or no reader.
            while packet := os.read(self._master, 4096):
                packets.append(packet)
        return packets

    def _has_unread(self) -> bool:
        try:
            with self._readers_end() as slave:
                return bool(select.select([slave], [], [], 0)[0])
        except OSError:  # A terminal program such as screen shuts others out, so it can only be given time.
            time.sleep(_SHUT_OUT_GRACE_S)
            return False

    def _readers_end(self) -> BinaryIO:
        return open(self._device, "rb", 0, opener=lambda path, flags: os.open(path, flags | os.O_NOCTTY))


class Adapter:
    """A real serial port. It cannot see a reader, so it sends at once, and an unplug only closes it."""

    def __init__(self, path: Path, line: LineSettings) -> None:
        self._path, self._line = path, line
        self._port: Transport | None = None

    def plug(self) -> None:
        self._port = open_transport(Address(self._path), self._line)

    def unplug(self) -> None:
        if self._port:
            self._port.close()
        self._port = None

    def send(self, data: bytes, preamble: bytes, stop: threading.Event) -> bool:
        self.write(data, stop)
        return False

    def receive(self, timeout_s: float) -> bytes | None:
        with suppress(PortAbsentError):  # The next write reports it.
            is_readable = self._port and select.select([self._port.descriptor], [], [], timeout_s)[0]
            return self._port.read() if self._port and is_readable else b""
        time.sleep(timeout_s)
        return b""

    def write(self, data: bytes, stop: threading.Event) -> None:
        unsent = memoryview(data)
        while unsent and self._port:
            pause(stop, 0)
            try:
                if select.select([], [self._port.descriptor], [], _POLL_MS / 1000)[1]:
                    unsent = unsent[os.write(self._port.descriptor, unsent) :]
            except OSError as error:
                raise PortError(f"Port {self._path} was lost while sending ({error.strerror}).") from error

    def drain(self, stop: threading.Event) -> None:
        if self._port:
            with suppress(termios.error):  # The port may have gone with the last byte.
                termios.tcdrain(self._port.descriptor)
