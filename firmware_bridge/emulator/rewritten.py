"""A log's frames written anew: in another format, with faulty sensors, or by a device that reboots."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import cast

import numpy as np
from numpy.random import Generator

from firmware_bridge.channels import CH4, channel_of, find_column
from firmware_bridge.emulator.faults import CLOCK_FAULTS, InjectedFault, SensorFaultKind, distort
from firmware_bridge.emulator.line_faults import Piece
from firmware_bridge.emulator.writers import FrameWriter, Writer
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.frames import Channel, Floats, Layout
from firmware_bridge.logs import Log

MAX_FAULT_FRAMES = 200_000
"""A sensor fault's frames are read ahead, since its shape depends on their number."""

_YEAR_1000_S, _YEAR_9000_S = -3.06e10, 2.2e11  # A garbled time beyond these is one that no format can write.
_BOOT_BANNER = b"\xfe\x1c\xe0\r\nbootloader: reset by brown-out\r\n"


class UnwrittenFrame(Piece, kw_only=True, gc=False):
    """A frame that is still numbers. Faults of a sensor or the clock change it, and `written` then gives it bytes."""

    layout: Layout
    is_timed: bool
    start_s: float | None
    """If this is given, the frame shows the stream's time from then on, in place of the log's."""
    values: Floats


def unwritten_frames(source: Log, stream_format: str | None, start_s: float | None) -> Iterator[UnwrittenFrame]:
    own_layout = None
    for block in source:
        if block.layout != own_layout:
            own_layout, layout = block.layout, Layout(stream_format or block.layout.format, block.layout.channels)
            is_timed = start_s is not None or own_layout.format == "nmea" or set(block.time_s) != {None}
        numbers = block.cells.numbers(tuple(range(len(layout.channels))))
        for own_s, values in zip(block.time_s, numbers, strict=True):
            time_s = own_s if own_s is not None and _YEAR_1000_S < own_s < _YEAR_9000_S else None
            yield UnwrittenFrame(b"", True, time_s, layout=layout, is_timed=is_timed, start_s=start_s, values=values)


def faulty_column(fault: InjectedFault, channels: Sequence[Channel]) -> int:
    """Raises RoadwatchError."""
    column = find_column(CH4 if fault.column == CH4.name else channel_of(fault.column or ""), channels)
    if column is None:
        names = ", ".join(channel.name for channel in channels)
        raise RoadwatchError(f"The log has no column {fault.column!r} for the {fault.kind}. It has: {names}")
    return column


def with_sensor_fault(
    frames: Iterable[UnwrittenFrame], fault: InjectedFault, rng: Generator
) -> Iterator[UnwrittenFrame]:
    for channels, run in groupby(frames, lambda frame: frame.layout.channels if fault.covers(frame.at_s) else None):
        if channels is None:
            yield from run
            continue
        window = list(islice(run, MAX_FAULT_FRAMES + 1))
        if len(window) > MAX_FAULT_FRAMES:
            raise RoadwatchError(f"A sensor fault can last {MAX_FAULT_FRAMES:,} frames at most. Shorten `for_s`.")
        column, kind = faulty_column(fault, channels), cast("SensorFaultKind", fault.kind)
        readings = distort(np.array([frame.values[column] for frame in window]), kind, fault.size or 0.0, rng)
        for frame, reading in zip(window, readings, strict=True):
            frame.values[column] = reading
        yield from window


def with_device_clock(frames: Iterable[UnwrittenFrame], faults: Sequence[InjectedFault]) -> Iterator[UnwrittenFrame]:
    """A frozen clock repeats its last time, and then shows the right one again. One that is stepped stays off."""
    shown_s = None
    for frame in frames:
        if frame.start_s is not None:
            frame.time_s = frame.start_s + frame.at_s
        active = [fault for fault in faults if fault.kind in CLOCK_FAULTS and fault.covers(frame.at_s)]
        if shown_s is not None and any(fault.kind == "freeze" for fault in active):
            frame.time_s = shown_s
        elif frame.time_s is not None:
            stepped_s = frame.time_s + sum(fault.size or 0 for fault in active)
            frame.time_s = min(max(stepped_s, _YEAR_1000_S), _YEAR_9000_S)
        shown_s = frame.time_s
        yield frame


def written(
    frames: Iterable[UnwrittenFrame], faults: Sequence[InjectedFault], writer_of: Callable[[Layout, bool], Writer]
) -> Iterator[Piece]:
    """Give the frames their bytes. A device starts again at each reboot, and whenever its channels change."""
    reboots_s = sorted((fault.at_s for fault in faults if fault.kind == "reboot"), reverse=True)
    writing = None
    for frame in frames:
        while reboots_s and reboots_s[-1] <= frame.at_s:
            reboots_s.pop()
            writing = None
            yield Piece(_BOOT_BANNER, at_s=frame.at_s)
        if writing != (frame.layout, frame.is_timed):
            writing = frame.layout, frame.is_timed
            writer = writer_of(*writing)
        if announcement := writer.announcement_due():
            yield Piece(announcement, at_s=frame.at_s)
        values = frame.values.tolist()
        frame.data, frame.preamble = writer.frame(values, frame.time_s), writer.preamble
        frame.status = writer.status(values) if isinstance(writer, FrameWriter) else b""
        yield frame
