"""Logs as one table in memory, read by the same code that reads them on a gateway."""

import hashlib
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby, islice, pairwise, repeat
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from edge.monitors.kinds import ABOUT_THE_AIR
from edge.recordings.clips import clip_title
from edge.recordings.reader import LogFiles
from edge.recordings.recording import Delivery, LogOptions, Recording
from edge.recordings.replay import replay_recordings
from edge.recordings.sharing import EachAlone, share_out
from edge.recordings.tables import TableRows, own_channels
from edge.recordings.vehicles import with_ids
from edge.scoring.binding import Selection, locate
from edge.scoring.facts import SourceFacts
from edge.scoring.history import History
from edge.scoring.join import Join, RowReader
from edge.scoring.monitor import Bundle, LoadedModel
from edge.scoring.records import Event
from edge.scoring.rows import DEFAULT_PERIOD_S
from firmware_bridge.channels import LATITUDE, POSITION, channel_of, find_column, find_columns
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.frames import ArrayCells, Block, Channel, Floats, Layout
from firmware_bridge.logs import why_too_few_columns

_WhyUnusable = Callable[[Sequence[Channel]], str | None]
_PER_ROW = ("values", "time_s", "log_index", "flagged", "labels", "in_clip")
_ROWS_AT_ONCE = 8192
FALSE_ALARM = "false alarm"
"""The label of a clip's rows."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Table:
    """Rows of several logs, one log after another. Columns are matched by name, and absent ones are NaN."""

    channels: tuple[Channel, ...]
    values: Floats
    time_s: Floats
    """NaN where a row has none."""
    log_index: NDArray[np.intp]
    """Which log, or which source in which run of a daemon, each row came from."""
    flagged: NDArray[np.bool_]
    """Rows of a journal on which a monitor raised an alarm. Those about the air do not count."""
    labels: NDArray[np.str_]
    """The text of the label column, or of the vehicle's id if that was asked for. Otherwise empty strings."""
    in_clip: NDArray[np.bool_]
    """Rows of a false alarm's clip. Their label does not tell, as a workshop may write the same words."""

    def __len__(self) -> int:
        return len(self.values)

    def rows(self, which: slice | NDArray[Any]) -> "Table":
        return Table(self.channels, *(getattr(self, name)[which] for name in _PER_ROW))

    def columns(self, indices: Sequence[int]) -> "Table":
        return replace(self, channels=tuple(self.channels[i] for i in indices), values=self.values[:, list(indices)])

    def block(self) -> Block:
        time_s = [None if math.isnan(seconds) else seconds for seconds in self.time_s.tolist()]
        return Block(Layout("csv", self.channels), range(len(self)), time_s, ArrayCells(self.values))

    def scored_by(self, model: LoadedModel) -> tuple[list[Any], list[Event]]:
        """The verdict for each row and the events, as `score` gives them for the logs that the rows came from."""
        verdicts, events = [], []
        for record in chain.from_iterable(replay_recordings(Bundle(None, (model,)), self._recordings())):
            if isinstance(record, Event):
                events.append(record)
            else:
                verdicts.append(astuple(record)[-1])
        return verdicts, events

    def _recordings(self) -> Iterator[Recording]:
        block = self.block()
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(self.log_index)) + 1).tolist(), len(self)]):
            pieces = [block[row : min(row + _ROWS_AT_ONCE, stop)] for row in range(start, stop, _ROWS_AT_ONCE)]
            yield Recording("table", {}, (Delivery("table", piece) for piece in pieces))

    def digest(self) -> str:
        digest = hashlib.sha256()
        for start in range(0, len(self), _ROWS_AT_ONCE):
            digest.update(self.values[start : start + _ROWS_AT_ONCE].tobytes())
        digest.update("\n".join(self.labels).encode())
        return digest.hexdigest()


def stack(tables: Iterable[Table]) -> Table:
    """Join tables that have the same channels, one after another.

    The result grows in place, so an iterator's tables are freed as they are added, and no row is held twice.
    """
    rest = iter(tables)
    peeked = list(islice(rest, 2))
    if len(peeked) == 1:
        return peeked[0]
    buffers = {name: bytearray() for name in _PER_ROW}
    dtypes, length = {name: getattr(peeked[0], name).dtype for name in _PER_ROW}, 0
    for table in chain(map(peeked.pop, (0, 0)), rest):
        length += len(table)
        if (wider := np.promote_types(dtypes["labels"], table.labels.dtype)) != dtypes["labels"]:
            buffers["labels"] = bytearray(np.frombuffer(buffers["labels"], dtypes["labels"]).astype(wider).data)
            dtypes["labels"] = wider
        for name, buffer in buffers.items():
            buffer.extend(np.ascontiguousarray(getattr(table, name), dtypes[name]).data)
    values, *others = (np.frombuffer(buffers[name], dtypes[name]) for name in _PER_ROW)
    return Table(table.channels, values.reshape(length, len(table.channels)), *others)


@dataclass(frozen=True)
class _Part:
    """The rows of one source in one recording, in one layout."""

    name: str
    optional: bool
    whole: Table
    """Neighbouring parts with the same channels share this table."""
    rows: slice

    @property
    def table(self) -> Table:
        return self.whole.rows(self.rows)


def read_table(
    paths: Sequence[Path],
    options: LogOptions | None = None,
    *,
    channels: Sequence[Channel] | None = None,
    label: str | None = None,
    label_by_vehicle: bool = False,
    why_unusable: _WhyUnusable | None = None,
    period_s: float | None = None,
) -> Table:
    """Read `channels`, converted to their units, or else every column but the time and the label.

    `why_unusable` is given the channels that a log has. By default a log needs the label, and over half of the columns
    of the log with the most rows (or of `channels`). A log that lacks them is an error if it was named, and is passed
    over if it was found in a folder or a journal. A log that holds its channels apart gives rows at
    `period_s`, unless the options name another. With `label_by_vehicle`, the labels are the vehicles' ids, in
    logs that have a column for them. Raises RoadwatchError and OSError.
    """
    options = options or LogOptions()
    files = LogFiles(paths, options)
    # Only clips that are labelled false are read. In others even the early rows may be faulty, as an alarm comes late.
    if doubtful := {path for path in files.paths if (clip := clip_title(path)) and clip.label is not False}:
        files.set_aside(doubtful)
        log.info(f"Clips left out, as they are not labelled false: {len(doubtful):,}.")
    reading = _Reading(files.track, channels, label, label_by_vehicle, period_s)
    found = share_out(EachAlone(reading.parts_of), files, "Reading")
    parts = [part for _, alike in groupby(found, lambda part: part.whole.channels) for part in _in_one_table(alike)]
    if not parts:
        raise RoadwatchError("The logs hold no frames.")

    why_unusable = why_unusable or partial(why_too_few_columns, channels or _most_common_channels(parts))
    usable = _usable_parts(parts, label, why_unusable)
    tables, whole = [part.table for part in usable], usable[0].whole
    for index, table in enumerate(tables):
        table.log_index[:] = index
    if all(part.whole is whole for part in usable) and sum(map(len, tables)) == len(whole):
        tables = [whole]  # This is the usual case, and it needs no second copy of the rows.
    return _stack_as(tuple(channels or _union(tables)), tables)


def _in_one_table(parts: Iterable[_Part]) -> list[_Part]:
    """Move parts with the same channels into one table as they are read."""
    places, length = [], 0

    def take(part: _Part) -> Table:
        nonlocal length
        places.append((part.name, part.optional, slice(length, length := length + len(part.table))))
        return part.table

    whole = stack(map(take, parts))
    return [_Part(name, optional, whole, rows) for name, optional, rows in places]


@dataclass(frozen=True)
class _Reading:
    """The arguments of `read_table`, in a form that can be sent to a worker process."""

    track: History | None
    channels: Sequence[Channel] | None
    label: str | None
    label_by_vehicle: bool
    period_s: float | None

    def parts_of(self, recording: Recording) -> Iterator[_Part]:
        readers, read = dict[str, _Reader](), dict[str, list[Table]]()
        for (source, _), run in groupby(self._pieces(recording, readers), lambda pair: (pair[0], pair[1].channels)):
            read.setdefault(source, []).append(stack(table for _, table in run))
        for source, reader in readers.items():
            for table in _stacked_by_columns(read.get(source, [])):
                if reader.layout.sparse and self.channels is None:  # A bus lists every channel that it could carry.
                    table = table.columns(np.flatnonzero(~np.isnan(table.values).all(axis=0)).tolist())
                if recording.clip:
                    table = replace(table, labels=np.full(len(table), FALSE_ALARM), in_clip=np.full(len(table), True))
                yield _Part(source, recording.optional, table, slice(None))

    def _pieces(self, recording: Recording, readers: dict[str, "_Reader"]) -> Iterator[tuple[str, Table]]:
        join, deliveries = Join(self.track), recording.deliveries
        for vehicle, delivery in with_ids(deliveries) if self.label_by_vehicle else zip(repeat(""), deliveries):
            source, layout = delivery.source, delivery.block.layout
            if source not in readers or readers[source].layout is not layout:
                readers[source] = _Reader(self, source, layout, recording.facts[source], join)
            yield from zip(repeat(source), readers[source].read(delivery, vehicle))


def _usable_parts(parts: Sequence[_Part], label: str | None, why_unusable: _WhyUnusable) -> list[_Part]:
    """Where none can be used, the error is about the longest, which is most likely the one that was meant."""
    usable, refused = [], []
    for part in parts:
        if label and not any(part.table.labels):
            refused.append((part, f"it has no column {label!r} with labels in it. Name that column with --label"))
        elif problem := why_unusable(part.table.channels):
            refused.append((part, problem))
        else:
            usable.append(part)
    if fatal := [(part, problem) for part, problem in refused if not (usable and part.optional)]:
        part, problem = max(fatal, key=lambda pair: len(pair[0].table))
        raise RoadwatchError(f"Cannot use {part.name}: {problem}.")
    for part, problem in refused:
        log.warning(f"Passed over {part.name}: {problem}.")
    return usable


class _Reader:
    def __init__(self, reading: _Reading, source: str, layout: Layout, facts: SourceFacts, join: Join) -> None:
        wanted, label = reading.channels, reading.label
        join.connect(source, layout, facts)
        self.layout, self._source = layout, source
        self._label_column = find_column(channel_of(label), layout.channels) if label else None
        if wanted is None:
            wanted = [channel for at, channel in enumerate(own_channels(layout, facts)) if at != self._label_column]
        joined = POSITION if LATITUDE in wanted else ()
        self.channels = tuple(
            Channel(channel.name, channel.unit or at[1].unit) if at else channel
            for channel, at in zip(wanted, locate(wanted, layout, facts), strict=True)
            if at or channel in joined
        )
        # A label belongs to its own frame, and to no time between frames.
        period_s = (
            None if label else facts.period_s or (reading.period_s or DEFAULT_PERIOD_S if layout.sparse else None)
        )
        reader = RowReader(self.channels, layout, facts, join, period_s)
        self._selection, self._rows = reader.selection, TableRows(source, reader, join)

    def read(self, delivery: Delivery, vehicle: str) -> Iterator[Table]:
        block = delivery.block
        alarms = [list(map(bool, answers)) for kind, answers in delivery.alarms if kind not in ABOUT_THE_AIR]
        flagged = np.logical_or.reduce([[False] * len(block), *alarms])
        labels = np.array(
            [vehicle] * len(block) if self._label_column is None else block.cells.text(self._label_column)
        )
        for rows, frames in self._rows.read(block):
            if doubt := self._selection.unit_doubt:
                raise RoadwatchError(f"{self._source}: {doubt}")
            time_s, at = np.array(rows.time_s, dtype=np.float64), np.array(frames, np.intp)
            log_index, in_clip = np.zeros_like(at), np.zeros(len(at), bool)
            yield Table(self.channels, rows.values, time_s, log_index, flagged[at], labels[at], in_clip)


def _stacked_by_columns(tables: list[Table]) -> Iterator[Table]:
    """One source's rows, a table for each set of columns. A set that later gained columns joins the longer set."""
    sets: dict[tuple[Channel, ...], tuple[Channel, ...]] = {}
    for channels in dict.fromkeys(table.channels for table in reversed(tables)):
        sets[channels] = next((later for later in sets if later[: len(channels)] == channels), channels)
    for channels in reversed(dict.fromkeys(sets.values())):
        yield _stack_as(channels, [table for table in tables if sets[table.channels] == channels])


def _most_common_channels(parts: Sequence[_Part]) -> tuple[Channel, ...]:
    cells: dict[tuple[Channel, ...], int] = {}
    for part in [part for part in parts if not part.table.in_clip.any()] or parts:
        cells[part.table.channels] = cells.get(part.table.channels, 0) + part.table.values.size
    return max(cells, key=cells.__getitem__)


def _union(tables: Sequence[Table]) -> list[Channel]:
    channels: list[Channel] = []
    for table in tables:
        known = find_columns(table.channels, channels)
        channels += [channel for channel, at in zip(table.channels, known, strict=True) if at is None]
    return channels


def _stack_as(channels: tuple[Channel, ...], tables: Sequence[Table]) -> Table:
    """Join the tables under these channels, which are matched by name and converted to their units."""
    return stack(piece for table in tables for piece in _converted(table, channels))


def _converted(table: Table, channels: tuple[Channel, ...]) -> Iterator[Table]:
    if table.channels == channels:
        yield table
        return
    selection = Selection(channels, Layout("csv", table.channels), SourceFacts())
    for start in range(0, len(table) or 1, _ROWS_AT_ONCE):
        piece = table.rows(slice(start, start + _ROWS_AT_ONCE))
        yield replace(piece, channels=channels, values=selection.read(piece.block()))
