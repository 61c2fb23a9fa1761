"""The device's side of a profile: what it sends, and how it answers. It does no I/O."""

import pkgutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from firmware_bridge.emulator.line_faults import Piece
from firmware_bridge.emulator.writers import Writer
from firmware_bridge.formats.lines import LineSplitter
from firmware_bridge.frames import Channel
from firmware_bridge.logs import Log
from firmware_bridge.profiles import DeviceName, load_profile


class Instrument:
    """By default, an instrument sends without being asked. A subclass has a `writer`, or else `replay`."""

    scheme = ""
    """A reader's address for the device begins with this. With `tcp` or `mqtt`, the device is usually on a socket."""
    writes_rows = True
    """A device that has a `writer` sends a log's numbers, and so can be given faults of a sensor or the clock."""
    answers = False
    """A device that answers listens to its reader. Only then are `connect`, `hear`, `is_ready` and `take` used."""
    error_reply = b""
    """The `error` fault puts this in place of a frame."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        """`settings` is the table of the source that would read it."""
        self.settings = settings

    def replay(self, logs: Iterable[Log], untimed_period_s: float) -> Iterator[Piece]:
        """Yield the logs' own frames as the device sends them, each with its `at_s`."""
        raise NotImplementedError

    def writer(self, channels: Sequence[Channel]) -> Writer:
        """Raises RoadwatchError for channels that it cannot send."""
        raise NotImplementedError

    def connect(self) -> bytes:
        """Greet a new reader, and return the bytes that it is sent at once."""
        return b""

    def hear(self, data: bytes) -> Iterable[Piece]:
        """Return the replies to whatever `data` completes."""
        return ()

    @property
    def is_ready(self) -> bool:
        """The stream waits until the device is ready, so that a reader loses nothing at any pace."""
        return True

    def take(self, piece: Piece) -> bytes:
        """Accept the stream's next piece, and return the bytes that go out unasked."""
        return piece.data


class PolledInstrument(Instrument):
    """A polled device only replies, to commands of a line each. The stream waits until each frame is asked for."""

    answers = True

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self._commands = LineSplitter()
        self._uncollected: Piece | None = None

    def reply_to(self, command: bytes) -> Piece:
        """Answer one command, which is given in upper case."""
        raise NotImplementedError

    def measure(self, frame: Piece) -> None:
        """Take the stream's next frame as the latest measurement."""
        raise NotImplementedError

    def collect(self) -> Piece | None:
        """Return the latest frame, unless it has been collected already."""
        frame, self._uncollected = self._uncollected, None
        return frame

    def hear(self, data: bytes) -> Iterable[Piece]:
        return map(self.reply_to, filter(bytes.strip, self._commands.feed(data.upper())))

    @property
    def is_ready(self) -> bool:
        return self._uncollected is None

    def take(self, piece: Piece) -> bytes:
        if piece.is_frame:
            self._uncollected = piece
            self.measure(piece)
        return b""


def make_instrument(device: DeviceName, columns: Sequence[str] = ()) -> Instrument:
    """The device sends `columns` in place of its usual ones."""
    profile = load_profile(device)
    kind: type[Instrument] = pkgutil.resolve_name(profile.emulator)
    columns = columns or profile.stock_columns
    return kind(profile.source | ({"columns": columns} if columns else {}))
