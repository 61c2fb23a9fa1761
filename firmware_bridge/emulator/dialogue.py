"""A port on which the device answers what it is sent."""

import threading

from firmware_bridge.emulator.instrument import Instrument
from firmware_bridge.emulator.line_faults import Piece
from firmware_bridge.emulator.ports import EmulatedPort, StoppedError, pause

_POLL_S = 0.01


class Dialogue:
    """A dialogue stands between the player and a port. While it is plugged in, its own thread answers the reader."""

    def __init__(self, port: EmulatedPort, instrument: Instrument) -> None:
        self.silences = 0
        """This counts the outages that are under way. The device answers nothing during one."""
        self._port, self._instrument = port, instrument
        self._lock = threading.Condition()
        self._unplugged = threading.Event()
        self._thread: threading.Thread | None = None
        self._has_reader = self._had_reader = False
        self._failure: Exception | None = None

    def plug(self) -> None:
        self._port.plug()
        self._unplugged.clear()
        self._thread = threading.Thread(target=self._answer, name="dialogue", daemon=True)
        self._thread.start()

    def unplug(self) -> None:
        self._unplugged.set()
        if self._thread:
            self._thread.join()
        self._thread, self._has_reader = None, False
        self._port.unplug()

    def take(self, piece: Piece, stop: threading.Event) -> bytes:
        """Hand the instrument a piece, once it and a reader are ready. Returns what it sends unasked."""
        with self._lock:
            while not (self._has_reader and self._instrument.is_ready):
                self._wait(stop)
            return self._instrument.take(piece)

    def send(self, data: bytes, preamble: bytes, stop: threading.Event) -> bool:
        with self._lock:
            self._port.write(data, stop)
        return False

    def drain(self, stop: threading.Event) -> None:
        with self._lock:
            while (self._has_reader or not self._had_reader) and self._thread and not self._instrument.is_ready:
                self._wait(stop)
        self._port.drain(stop)

    def _wait(self, stop: threading.Event) -> None:
        self._lock.wait(_POLL_S)
        pause(stop, 0)
        if self._failure:
            raise self._failure

    def _answer(self) -> None:
        try:
            while True:
                heard = self._port.receive(_POLL_S)
                pause(self._unplugged, 0)
                with self._lock:
                    self._reply(heard)
                    self._lock.notify_all()
        except Exception as error:  # noqa: BLE001  (the player raises it)
            self._failure = None if isinstance(error, StoppedError) else error

    def _reply(self, heard: bytes | None) -> None:
        is_new, self._has_reader = not self._has_reader, heard is not None
        if heard is None:
            return
        if is_new:
            self._had_reader = True
            self._port.write(self._instrument.connect(), self._unplugged)
        for reply in self._instrument.hear(heard) if heard else ():
            pause(self._unplugged, reply.delay_s)
            self._port.write(b"" if self.silences else reply.data, self._unplugged)
