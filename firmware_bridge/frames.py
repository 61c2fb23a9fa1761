"""Frames as every decoder gives them: in blocks, with numbers parsed only for the columns that are asked for."""

from collections.abc import Sequence
from typing import Any, Protocol, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from firmware_bridge.plan import ReadPlan

Floats = NDArray[np.float64]


class Channel(msgspec.Struct, frozen=True):
    """A measured quantity. An empty unit is one that nobody stated."""

    name: str
    unit: str = ""


class Layout(msgspec.Struct, frozen=True):
    """What a run of frames holds. A decoder makes a new one only when its stream's columns change."""

    format: str
    """Its name in the registry of formats."""
    channels: tuple[Channel, ...]
    """The measurements, without the columns that give the frame's time."""
    preamble: bytes = b""
    """What a new decoder must be fed before it can read these frames' bytes: a header, or an announcement."""
    zone_assumed: bool = False
    """The frames' times name no zone and none was given, so they were taken as UTC."""
    sparse: bool = False
    """A frame holds only the channels that were read just then, and the join supplies the others."""
    stepwise: frozenset[str] = frozenset()
    """The names of channels that are switches or codes, which the join holds and never interpolates."""
    wind_column: str | None = None
    """A column that must not be taken for the vehicle's speed, though it is named like that."""


class Cells(Protocol):
    """The undecoded values of a block. Columns count along `Layout.channels`."""

    def numbers(self, columns: tuple[int, ...]) -> Floats:
        """A new array with a row for each frame. What is absent, infinite or not a number is NaN."""

    def text(self, column: int) -> list[str]:
        """One column as the device wrote it, for labels."""

    def __getitem__(self, rows: slice) -> Self: ...


class ArrayCells:
    """Cells that are numbers already."""

    def __init__(self, values: Floats) -> None:
        self._values = values

    def numbers(self, columns: tuple[int, ...]) -> Floats:
        chosen = self._values.take(columns, axis=1)
        chosen[np.isinf(chosen)] = np.nan
        return chosen

    def text(self, column: int) -> list[str]:
        return [f"{value:.15g}" for value in self._values[:, column]]

    def __getitem__(self, rows: slice) -> "ArrayCells":
        return ArrayCells(self._values[rows])


class CellReader(Protocol):
    """This has the methods of `Cells`, and is handed the rows with each call."""

    def numbers(self, columns: tuple[int, ...], rows: list[Any]) -> Floats: ...

    def text(self, column: int, rows: list[Any]) -> list[str]: ...


class LazyCells(msgspec.Struct):
    """Cells that stay as they came, in packets or in rows of text, until a column is asked for."""

    reader: CellReader
    rows: list[Any]

    def numbers(self, columns: tuple[int, ...]) -> Floats:
        return self.reader.numbers(columns, self.rows)

    def text(self, column: int) -> list[str]:
        return self.reader.text(column, self.rows)

    def __getitem__(self, rows: slice) -> "LazyCells":
        return LazyCells(self.reader, self.rows[rows])


class Report(msgspec.Struct, frozen=True):
    """What one of a vehicle's control units says is wrong. A field is None if the message does not cover it."""

    address: int
    codes: tuple[str, ...] | None = None
    failed_channels: dict[str, bool] = {}
    """By channel, whether the unit marks its sensor as failed."""
    bus: str = ""
    """This is empty for the vehicle's first or only bus. Units on two buses may have the same address."""
    lamps: tuple[str, ...] | None = None
    """The lamps that the unit has lit, out of `malfunction`, `red_stop`, `amber_warning` and `protect`."""
    occurrences: dict[str, int] = {}
    """How often each code has occurred, where the unit counts that."""
    parts: dict[str, str] = {}
    """The name of each code's part, where the user's DBC file gives one."""


class Block(msgspec.Struct):
    """One or more whole frames of one layout, in order."""

    layout: Layout
    seq: Sequence[int]
    """Row numbers from 0, or the device's own counter. A dropped frame shows as a gap."""
    time_s: Sequence[float | None]
    """Each frame's own time since the epoch."""
    cells: Cells
    raw: Sequence[bytes] = ()
    """Each frame's original bytes, less the delimiter that ends it."""
    arrival_s: Sequence[float] | None = None
    """When each frame arrived, by the gateway's monotonic clock. Frames from a log file have none."""
    restarted: bool = False
    """The device started again just before the first frame."""
    reports: Sequence[Sequence[Report]] = ()
    """The reports that came with each frame. This is empty for a source that sends none."""
    plan: ReadPlan | None = None
    """How its cells were read. A format that describes itself in full needs none."""

    def __len__(self) -> int:
        return len(self.seq)

    def __getitem__(self, rows: slice) -> "Block":
        arrival_s = None if self.arrival_s is None else self.arrival_s[rows]
        restarted = self.restarted and not rows.start
        frames = self.seq[rows], self.time_s[rows], self.cells[rows], self.raw[rows]
        return Block(self.layout, *frames, arrival_s, restarted, self.reports[rows], self.plan)


class Counts(msgspec.Struct):
    """What a decoder has seen so far."""

    frames: int = 0
    corrupt: int = 0
    """The frames that were dropped because they were cut, were too long or failed a checksum."""
    lost: int = 0
    repeated: int = 0
    restarts: int = 0
