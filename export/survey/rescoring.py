"""Recordings put through the pipeline, and its records turned into traces."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np

from edge.monitors.methane.monitor import MethaneSpec
from edge.monitors.methane.plumes import Plume, PlumeStarted
from edge.monitors.methane.verdict import Marks, MethaneVerdict
from edge.recordings.reader import open_recordings
from edge.recordings.recording import LogOptions, Recording
from edge.recordings.replay import replay_recordings
from edge.recordings.tracks import open_track
from edge.scoring.facts import SourceFacts
from edge.scoring.monitor import Bundle
from edge.scoring.records import Event, FrameRecord, Record
from export.survey.trace import LEVELS, MARKS, Sighting, Trace
from firmware_bridge.frames import Floats
from firmware_bridge.timing import LAST_DATE_S

_FRAMES_AT_ONCE = 4096
_LEVEL_CODES = {level: code for code, level in enumerate(LEVELS)}


class Rescored:
    """A journal gives a trace for each methane source. Logs, which come one after another, share one."""

    def __init__(self, bundle: Bundle, vehicle: str | None) -> None:
        """The bundle's first model is its methane model."""
        self._bundle, self._vehicle = bundle, vehicle
        self._facts: dict[str, SourceFacts] = {}
        self._builders: dict[str | None, _TraceBuilder] = {}
        self.other_events: list[dict[str, Any]] = []
        self.without_methane: dict[str, None] = {}

    def read(self, paths: Sequence[Path], options: LogOptions) -> None:
        """Score the logs or the journal, and keep their frames and events. Raises what `replay_recordings` does."""
        recordings = self._noting_facts(open_recordings(paths, options))
        for records in replay_recordings(self._bundle, recordings, open_track(options)):
            self._add(records)

    def traces(self) -> list[Trace]:
        rule = cast("MethaneSpec", self._bundle.models[0].spec).level
        traces = []
        for builder in self._builders.values():
            facts = self._facts.get(next(reversed(builder.sources)), SourceFacts())
            threshold = rule.with_threshold(facts.threshold_percent).medium_ratio - 1
            traces.append(builder.trace(self._vehicle, threshold, facts.inlet_delay_s))
        return traces

    def _noting_facts(self, recordings: Iterable[Recording]) -> Iterator[Recording]:
        for recording in recordings:
            self._facts.update(recording.facts)
            yield recording

    def _add(self, records: Sequence[Record]) -> None:
        """A block's frames all have one source, and the same monitors."""
        frames = [record for record in records if isinstance(record, FrameRecord)]
        if frames:
            first_verdict = attrgetter(frames[0].__struct_fields__[len(FrameRecord.__struct_fields__)])
            if isinstance(first_verdict(frames[0]), MethaneVerdict):
                self._builder(frames[0].source).add_frames(frames, map(first_verdict, frames))
            else:
                self.without_methane[frames[0].source] = None
        for record in records if len(frames) < len(records) else ():
            if isinstance(record, Plume):
                self._builder(record.source).add_plume(record)
            elif isinstance(record, Event) and not isinstance(record, PlumeStarted):
                self.other_events.append(msgspec.to_builtins(record))

    def _builder(self, source: str | None) -> "_TraceBuilder":
        key = source if self._vehicle else None
        if key not in self._builders:
            self._builders[key] = _TraceBuilder()
        return self._builders[key]


class _TraceBuilder:
    def __init__(self) -> None:
        self.sources: dict[str, None] = {}
        self._times_s: list[float | None] = []
        self._verdicts: list[MethaneVerdict] = []
        self._chunks: list[Floats] = []
        self._rows = self._block_start = 0
        self._seqs: list[int] = []
        self._plumes: list[tuple[Plume, int]] = []

    def add_frames(self, frames: Sequence[FrameRecord], verdicts: Iterable[MethaneVerdict]) -> None:
        self.sources[frames[0].source] = None
        self._times_s += [frame.time for frame in frames]
        self._verdicts += verdicts
        self._seqs = [frame.seq for frame in frames]
        self._block_start, self._rows = self._rows, self._rows + len(frames)
        if len(self._verdicts) >= _FRAMES_AT_ONCE:
            self._pack()

    def add_plume(self, plume: Plume) -> None:
        """Note the row that closed the plume. It is a frame of the last block, or else that block's last row."""
        closing = self._seqs.index(plume.seq) if plume.seq in self._seqs else len(self._seqs) - 1
        self._plumes.append((plume, self._block_start + closing))

    def trace(self, vehicle: str | None, threshold: float, inlet_delay_s: float) -> Trace:
        self._pack()
        time_s, lat, lon, ch4_ppm, background_ppm, level, marks = np.concatenate(self._chunks, axis=1)
        sightings, since_row = [], 0
        for plume, closing_row in self._plumes:
            rows = slice(min(since_row, closing_row), closing_row + 1)
            at_peak = ch4_ppm[rows] == plume.max_ch4_ppm if plume.peak_time is None else time_s[rows] == plume.peak_time
            sightings.append(Sighting(plume, vehicle, closing_row - int(at_peak[::-1].argmax())))
            since_row = closing_row
        time_s[~((time_s >= 0) & (time_s < LAST_DATE_S))] = np.nan
        columns = time_s, lat, np.where(lon > 180, lon - 360, lon), ch4_ppm, background_ppm
        codes = level.astype(np.uint8), marks.astype(np.uint8)
        return Trace(vehicle, *columns, *codes, sightings, threshold, inlet_delay_s, tuple(self.sources))

    def _pack(self) -> None:
        verdicts = self._verdicts
        numbers = [list(map(attrgetter(name), verdicts)) for name in ("lat", "lon", "ch4_ppm", "background_ppm")]
        levels = [_LEVEL_CODES[verdict.level] for verdict in verdicts]
        marks = [_mark_bits(verdict.marks) if verdict.marks else 0 for verdict in verdicts]
        self._chunks.append(np.array([self._times_s, *numbers, levels, marks], float))
        self._times_s, self._verdicts = [], []


@functools.cache
def _mark_bits(marks: Marks) -> int:
    return sum(1 << MARKS.index(mark) for mark in marks)
