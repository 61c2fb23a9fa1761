"""An emulated device: what it sends, and when by its own time. It does no I/O but to read its logs."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, cycle, takewhile
from pathlib import Path

import numpy as np
from numpy.random import Generator

from firmware_bridge.emulator.faults import CLOCK_FAULTS, REPLY_FAULTS, InjectedFault
from firmware_bridge.emulator.instrument import Instrument
from firmware_bridge.emulator.line_faults import Outage, Piece, with_frame_faults, with_odd_text, with_outages
from firmware_bridge.emulator.pace import UNTIMED_RATE_HZ, with_stream_time
from firmware_bridge.emulator.rewritten import (
    faulty_column,
    unwritten_frames,
    with_device_clock,
    with_sensor_fault,
    written,
)
from firmware_bridge.emulator.verbatim import own_bytes
from firmware_bridge.emulator.writers import Writer, make_writer
from firmware_bridge.errors import FormatError, RoadwatchError
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.registry import file_format_of
from firmware_bridge.formats.vehicle.signs import is_can_log
from firmware_bridge.frames import Channel, Layout
from firmware_bridge.logs import Log, cause_of, why_too_few_columns
from firmware_bridge.profiles import CAN_BUS
from firmware_bridge.transports.file import files_in, read_chunks

_UNTIMED_START_S = 1_700_000_000.0
_ROW_OF_NUMBERS = re.compile(rb"\d[ \t,;|]+-?\d|^-?[\d.]+\r?$", re.MULTILINE)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Device:
    """With no `format`, `start_s`, reboot, or fault of a sensor or the clock, a device sends its logs' own bytes."""

    logs: Sequence[Path]
    format: str | None = None
    faults: Sequence[InjectedFault] = ()
    seed: int = 0
    loop: bool = False
    duration_s: float = np.inf
    start_s: float | None = None
    """If this is given, frames show the stream's time from this moment on, in place of their own."""
    untimed_rate_hz: float = UNTIMED_RATE_HZ
    options: ReadOptions = field(default_factory=ReadOptions)
    instrument: Instrument | None = None
    """The logs are sent as this instrument would send them, in place of any format."""

    def stream(self) -> Iterator[Piece | Outage]:
        """Yield all that happens on the line. Logs that cannot be sent raise RoadwatchError or OSError at once."""
        layouts = self._layouts()
        sensor_rng, id_rng, line_rng = np.random.default_rng(self.seed).spawn(3)
        logs, period_s = [Log(path, self.options) for path, _ in layouts], 1 / self.untimed_rate_hz
        playlist = cycle(logs) if self.loop else logs
        instrument = self.instrument
        self._check_faults()
        if instrument and not instrument.writes_rows:
            pieces = instrument.replay(playlist, period_s)
        elif instrument or any(self._rewrites(layout) or _is_document(path) for path, layout in layouts):
            for source in logs:
                self._check_rewritable(source.layout())
            of_logs = (unwritten_frames(source, self.format, self._start_s(source)) for source in playlist)
            frames = with_stream_time(chain.from_iterable(of_logs), period_s)
            for fault in self.faults:
                frames = with_sensor_fault(frames, fault, sensor_rng) if fault.column else frames
            pieces = written(with_device_clock(frames, self.faults), self.faults, partial(self._writer, id_rng))
        else:
            copies = (own_bytes(source, more_follows=self.loop or source is not logs[-1]) for source in playlist)
            pieces = with_stream_time(chain.from_iterable(copies), period_s)
        pieces = takewhile(lambda piece: piece.at_s < self.duration_s, pieces)
        pieces = with_frame_faults(pieces, self.faults, instrument.error_reply if instrument else b"", line_rng)
        return with_outages(with_odd_text(pieces, self.faults), self.faults)

    def _layouts(self) -> list[tuple[Path, Layout | None]]:
        found: list[tuple[Path, Layout | None]] = []
        for path in self.logs:
            if path.is_dir():
                found += _logs_of_one_device(path, self.options).items()
            else:
                found.append((path, _layout_of(path, self.options)))
        if not found:
            raise RoadwatchError(f"There is no log in {', '.join(map(str, self.logs))}.")
        return found

    def _rewrites(self, layout: Layout | None) -> bool:
        if self.start_s is not None or any(map(_changes_rows, self.faults)):
            return True
        return self.format in ("binary", "nmea") if layout is None else self.format not in (None, layout.format)

    def _start_s(self, source: Log) -> float | None:
        """An instrument always stamps its frames, so a log with no time is given one."""
        is_untimed = self.instrument and self.start_s is None and set(next(iter(source)).time_s) == {None}
        return _UNTIMED_START_S if is_untimed else self.start_s

    def _writer(self, id_rng: Generator, layout: Layout, timed: bool) -> Writer:
        if self.instrument:
            return self.instrument.writer(layout.channels)
        stream_id = int(id_rng.integers(2**32))
        return make_writer(self.format or layout.format, layout.channels, timed=timed, stream_id=stream_id)

    def _check_faults(self) -> None:
        instrument = self.instrument
        for fault in self.faults:
            if fault.kind in REPLY_FAULTS and not (instrument and instrument.error_reply):
                raise RoadwatchError(f"`{fault.kind}` is a fault of a device that is polled, such as picarro.")
            if instrument and not instrument.writes_rows and _changes_rows(fault):
                raise RoadwatchError(f"This device sends its log's own frames, and cannot be given `{fault.kind}`.")

    def _check_rewritable(self, layout: Layout) -> None:
        self._writer(np.random.default_rng(0), layout, timed=True)
        for fault in self.faults:
            if fault.column:
                faulty_column(fault, layout.channels)


def usual_device(logs: Sequence[Path]) -> str | None:
    """Return the profile that plays these logs when neither a device nor a format is named."""
    files = (file for path in logs for file in (files_in(path) if path.is_dir() else [path]) if file.is_file())
    return CAN_BUS if any(is_can_log(next(read_chunks(file), b"")) for file in files) else None


def _changes_rows(fault: InjectedFault) -> bool:
    return bool(fault.column) or fault.kind in ("reboot", *CLOCK_FAULTS)


def _is_document(path: Path) -> bool:
    """A workbook, say, has no lines of its own that a device could send."""
    return file_format_of(next(read_chunks(path), b"")) is not None


def _layout_of(path: Path, options: ReadOptions) -> Layout | None:
    """Return None for what can only be sent as it is: numbers with no header, or a bus that needs a DBC file."""
    if path.exists() and not path.is_file():
        raise RoadwatchError(f"{path} is a pipe or a device. Save the log as a file first.")
    try:
        return Log(path, options).layout()
    except FormatError:
        head = next(read_chunks(path), b"")
        if is_can_log(head) or (_ROW_OF_NUMBERS.search(head) and 0 not in head):
            return None
        raise


def _logs_of_one_device(folder: Path, options: ReadOptions) -> dict[Path, Layout]:
    """Return a folder's logs. Notes are passed over, and so are tables that lack half of the usual columns."""
    layouts: dict[Path, Layout] = {}
    sizes: Counter[tuple[Channel, ...]] = Counter()
    for path in files_in(folder):
        try:
            layouts[path] = Log(path, options).layout()
            sizes[layouts[path].channels] += path.stat().st_size
        except FormatError as error:
            log.warning(f"Passed over a file. {cause_of(error)}")
    usual = max(sizes, key=sizes.__getitem__, default=())
    for path, layout in list(layouts.items()):
        if problem := why_too_few_columns(usual, layout.channels):
            log.warning(f"Passed over {path.name}: {problem}.")
            del layouts[path]
    return layouts
