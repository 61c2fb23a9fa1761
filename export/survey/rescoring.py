"""Recordings put through the pipeline, and its records turned into traces."""

import functools
import re
import tempfile
import weakref
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge.monitors.methane.level import LevelRule
from edge.monitors.methane.monitor import MethaneSpec
from edge.monitors.methane.plumes import Plume, PlumeStarted
from edge.monitors.methane.verdict import MethaneVerdict
from edge.recordings.digests import frames_and_events
from edge.recordings.output import printable
from edge.recordings.reader import LogFiles
from edge.recordings.recording import LogOptions
from edge.recordings.replay import Replayed, replay_shared
from edge.scoring.facts import SourceFacts
from edge.scoring.monitor import Bundle
from edge.scoring.records import Event, FrameRecord
from export.survey.trace import LEVELS, NUMBERS, Sighting, Trace, mark_bits
from firmware_bridge.frames import Floats
from firmware_bridge.timing import LAST_DATE_S, lower_median

_STEPS_SAMPLED = 4096
_NEW_DRIVE_AFTER_S = 1800.0
_CLOCK_JITTER_S = 5.0
_LONGEST_DRIVE_FRAMES = 250_000  # A log that never pauses is cut, which bounds the memory that its route takes.
_IN_MEMORY_BYTES = 2**20
_LEVEL_CODES = {level: code for code, level in enumerate(LEVELS)}
_mark_bits = functools.cache(mark_bits)


class _Packed(NamedTuple):
    """A block's frames, as a trace keeps them."""

    source: str
    facts: SourceFacts
    time_s: bytes
    numbers: bytes
    levels: bytes
    marks: list[int]


class _Digest(NamedTuple):
    frames: _Packed | str | None
    """A source with no methane gives only its name."""
    events: list[tuple[int, Event]]
    """Each event comes with the number of the block's frames before it."""


def _digest(block: Replayed) -> _Digest:
    frames, events = frames_and_events(block.records)
    if not frames:
        return _Digest(None, events)
    source, first_field = frames[0].source, frames[0].__struct_fields__[len(FrameRecord.__struct_fields__)]
    verdicts, numbers = list(map(attrgetter(first_field), frames)), np.empty(len(frames), NUMBERS)
    if not isinstance(verdicts[0], MethaneVerdict):
        return _Digest(source, events)
    for name in NUMBERS.names or ():
        numbers[name] = np.array(list(map(attrgetter(name), verdicts)), float)
    numbers["lon"][numbers["lon"] > 180] -= 360
    time_s = np.array([frame.time for frame in frames], float).tobytes()
    levels = bytes([_LEVEL_CODES[verdict.level] for verdict in verdicts])
    marks = [_mark_bits(verdict.marks) if verdict.marks else 0 for verdict in verdicts]
    return _Digest(_Packed(source, block.pipeline.facts_of(source), time_s, numbers.tobytes(), levels, marks), events)


class Rescored:
    """An analyser is a journal's source, or else the logs whose names differ only in their digits."""

    def __init__(self, bundle: Bundle, vehicle: str | None) -> None:
        """The bundle's first model is its methane model."""
        self._bundle, self._vehicle = bundle, vehicle
        self._builders: dict[str, _TraceBuilder] = defaultdict(_TraceBuilder)
        self.other_events: list[dict[str, Any]] = []
        self.without_methane: dict[str, None] = {}

    def read(self, paths: Sequence[Path], options: LogOptions) -> None:
        """Score the logs or the journal, and keep their frames and events. Raises what `replay_shared` does."""
        for frames, events in replay_shared(self._bundle, LogFiles(paths, options), _digest):
            later_frames = len(frames.levels) if isinstance(frames, _Packed) else 0
            if isinstance(frames, _Packed):
                self._builder(frames.source).add_frames(frames)
            elif frames:
                self.without_methane[frames] = None
            for frames_before, event in events:
                if isinstance(event, Plume):
                    self._builder(event.source).add_plume(event, max(later_frames - frames_before, 0))
                elif not isinstance(event, PlumeStarted):
                    self.other_events.append(msgspec.to_builtins(event))

    def traces(self) -> list[Trace]:
        rule = cast("MethaneSpec", self._bundle.models[0].spec).level
        return [trace for name, each in self._builders.items() for trace in each.drives(self._vehicle, rule, name)]

    def _builder(self, source: str | None) -> "_TraceBuilder":
        return self._builders[(source or "") if self._vehicle else re.sub(r"\d", "", source or "")]


class _TraceBuilder:
    def __init__(self) -> None:
        self.sources: list[tuple[int, str]] = []
        """Each source's first row and its name."""
        self.facts = SourceFacts()
        self._packed_s, self._levels, self._marks = array("d"), array("B"), array("H")
        self._numbers = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115  (it lasts as long as the traces)
        weakref.finalize(self, self._numbers.close)
        self._plumes: list[tuple[Plume, int]] = []

    def add_frames(self, frames: _Packed) -> None:
        if not self.sources or self.sources[-1][1] != frames.source:
            self.sources.append((len(self._levels), frames.source))
        self.facts = frames.facts
        self._numbers.write(frames.numbers)
        self._packed_s.frombytes(frames.time_s)
        self._levels.frombytes(frames.levels)
        self._marks.extend(frames.marks)

    def add_plume(self, plume: Plume, frames_since: int) -> None:
        """Note the row that closed the plume."""
        plume.source = plume.source and printable(plume.source)  # A file's name need not be valid UTF-8.
        self._plumes.append((plume, len(self._levels) - 1 - frames_since))

    def drives(self, vehicle: str | None, rule: LevelRule, analyser: str) -> Iterator[Trace]:
        """Call this once. The drives share the builder's arrays, and their times are turned into clocks in place."""
        time_s, level, marks = map(np.asarray, (self._packed_s, self._levels, self._marks))
        rule, inlet_delay_s = rule.with_threshold(self.facts.threshold_percent), self.facts.inlet_delay_s
        sightings = list(self._sightings(vehicle, time_s))
        peak_rows = [sighting.peak_row or 0 for sighting in sightings]
        source_rows = [row for row, _ in self.sources]
        time_s[~((time_s >= 0) & (time_s < LAST_DATE_S))] = np.nan
        for start, stop in pairwise(_drive_starts(time_s)):
            rows, start_s = slice(start, stop), float(time_s[start])
            steps_s = np.nan_to_num(np.diff(time_s[rows]), nan=1.0)
            time_s[rows] = np.maximum.accumulate(np.concatenate([[0.0], np.cumsum(steps_s)]))
            own = range(bisect_left(peak_rows, start), bisect_left(peak_rows, stop))
            sources = self.sources[bisect_right(source_rows, start) - 1 : bisect_left(source_rows, stop)]
            yield Trace(
                *(vehicle, start_s, time_s[rows], functools.partial(self._read, start, stop), level[rows], marks[rows]),
                [replace(sightings[index], peak_row=peak_rows[index] - start) for index in own],
                *(rule, inlet_delay_s, analyser, tuple(dict.fromkeys(source for _, source in sources))),
            )

    @functools.lru_cache(maxsize=2)  # noqa: B019  (two analysers are compared at a time, and no more are kept)
    def _read(self, start: int, stop: int) -> NDArray[np.void]:
        self._numbers.seek(start * NUMBERS.itemsize)
        return np.frombuffer(self._numbers.read((stop - start) * NUMBERS.itemsize), NUMBERS)

    def _sightings(self, vehicle: str | None, time_s: Floats) -> Iterator[Sighting]:
        since_row = 0
        for plume, closing_row in self._plumes:
            start, stop = min(since_row, closing_row), closing_row + 1
            if plume.peak_time is None:
                at_peak = self._read(start, stop)["ch4_ppm"] == plume.max_ch4_ppm
            else:
                at_peak = time_s[start:stop] == plume.peak_time
            yield Sighting(plume, vehicle, closing_row - int(at_peak[::-1].argmax()))
            since_row = closing_row


def _drive_starts(time_s: Floats) -> list[int]:
    """A drive ends at a long pause or a step back in time. The last entry is the end of the last drive."""
    steps_s = np.diff(time_s)
    usual_s = lower_median(steps_s[:_STEPS_SAMPLED][steps_s[:_STEPS_SAMPLED] > 0].tolist())
    breaks = np.flatnonzero((steps_s > max(_NEW_DRIVE_AFTER_S, 3 * usual_s)) | (steps_s < -_CLOCK_JITTER_S)) + 1
    runs = pairwise([0, *breaks.tolist(), len(time_s)])
    return [*(row for start, stop in runs for row in range(start, stop, _LONGEST_DRIVE_FRAMES)), len(time_s)]
