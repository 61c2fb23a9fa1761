"""Playing devices down their lines, in step with one another."""

import heapq
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import repeat
from typing import Self

from firmware_bridge.emulator.device import Device
from firmware_bridge.emulator.dialogue import Dialogue
from firmware_bridge.emulator.line_faults import Outage, Piece
from firmware_bridge.emulator.pace import BITS_A_BYTE, Pace, Pacer
from firmware_bridge.emulator.ports import EmulatedPort, StoppedError, pause

_BATCH_BYTES = 16_384
_SLICES_A_SECOND = 100
_MOST_BEHIND_S = 0.25  # After a longer hold-up the stream goes on from there, and does not race to catch up.

_Port = EmulatedPort | Dialogue


def _port_of(port: EmulatedPort, device: Device) -> _Port:
    return Dialogue(port, device.instrument) if device.instrument and device.instrument.answers else port


class Emulator:
    """An emulator's ports exist inside a `with` block. There, call `play`, or use `playing` to do so in the background.

    with Emulator({Terminal(link): Device([log])}, Pace(speed=10)) as emulator:
        emulator.play()
    """

    def __init__(self, devices: Mapping[EmulatedPort, Device], pace: Pace | None = None) -> None:
        """Raises RoadwatchError or OSError for logs that cannot be sent."""
        self.frames_sent = 0
        self.outage_moments: list[tuple[float, float]] = []
        """Each start and end of an outage so far is listed, by the wall clock and by the stream's time."""
        self._streams = {_port_of(port, device): device.stream() for port, device in devices.items()}
        self._pace = pace or Pace()
        self._stop = threading.Event()
        self._unplugs: Counter[_Port] = Counter()
        self._port: _Port | None = None
        self._batch = bytearray()
        self._preambles: dict[_Port, bytes] = dict.fromkeys(self._streams, b"")
        self._due_s = self._free_s = 0.0

    def __enter__(self) -> Self:
        try:
            for port in self._streams:
                port.plug()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for port in self._streams:
            port.unplug()

    def play(self) -> None:
        """Wait for readers, send everything, and return once they have taken it, or `playing` ends."""
        pacer = Pacer(self._pace)
        labelled = (zip(repeat(port), stream) for port, stream in self._streams.items())
        self._due_s = time.monotonic()
        with suppress(StoppedError):
            for port, item in heapq.merge(*labelled, key=lambda pair: pair[1].at_s):
                if port is not self._port:
                    self._flush()
                    self._port = port
                if wait_s := pacer.wait_before(item):
                    self._wait(wait_s)
                if isinstance(item, Piece):
                    self._queue(port, item)
                else:
                    self._begin_or_end(port, item)
            self._drain()

    @contextmanager
    def playing(self) -> Iterator[Future[None]]:
        """Play in a thread for as long as the block lasts. The future is done when `play` has returned."""
        with ThreadPoolExecutor(1, "emulator") as thread:
            played = thread.submit(self.play)
            try:
                yield played
            finally:
                self._stop.set()
            played.result()

    def _wait(self, wait_s: float) -> None:
        if self._due_s + wait_s > time.monotonic():  # Frames that are overdue go out together.
            self._flush()
        self._due_s = max(self._due_s + wait_s, time.monotonic() - _MOST_BEHIND_S)
        pause(self._stop, self._due_s - time.monotonic())

    def _queue(self, port: _Port, piece: Piece) -> None:
        if piece.preamble and not (self._batch and self._preambles[port]):
            self._preambles[port] = piece.preamble
        if isinstance(port, Dialogue) and (piece.data or piece.is_frame):
            self._batch += port.take(piece, self._stop)
        else:
            self._batch += piece.data
        self.frames_sent += piece.is_frame
        if len(self._batch) >= _BATCH_BYTES or self._pace.baud:
            self._flush()

    def _flush(self) -> None:
        data, self._batch = bytes(self._batch), bytearray()
        size = max(self._pace.baud // BITS_A_BYTE // _SLICES_A_SECOND, 1) if self._pace.baud else len(data)
        for start in range(0, len(data), size or 1):
            pause(self._stop, self._free_s - time.monotonic())
            part = data[start : start + size]
            if self._port and self._port.send(part, self._preambles[self._port], self._stop):
                self._due_s = self._free_s = time.monotonic()
            self._free_s = max(self._free_s, time.monotonic() - 1 / _SLICES_A_SECOND) + self._pace.sending_s(len(part))

    def _drain(self) -> None:
        """Let the readers take all that was sent, so that it comes before what happens next."""
        self._flush()
        for port in self._streams:
            port.drain(self._stop)

    def _begin_or_end(self, port: _Port, outage: Outage) -> None:
        self._drain()
        self._due_s = time.monotonic()
        self.outage_moments.append((time.time(), outage.at_s))
        if isinstance(port, Dialogue):
            port.silences += 1 if outage.begins else -1
        if outage.unplugged:
            self._unplugs[port] += 1 if outage.begins else -1
            if self._unplugs[port]:
                port.unplug()
            else:
                port.plug()
