"""Any recordings as one clean table, with an account of what was understood."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import msgspec
import numpy as np

from edge.recordings.output import printable, span_text
from edge.recordings.plans import config_lines, describe_time
from edge.recordings.reader import LogFiles
from edge.recordings.recording import Recording
from edge.recordings.sharing import EachAlone, share_out
from edge.recordings.table_files import Cells, TablePart
from edge.recordings.tables import TableRows, own_channels
from edge.scoring.facts import SourceFacts
from edge.scoring.history import History
from edge.scoring.join import Join, RowReader
from edge.scoring.rows import Rows
from firmware_bridge.channels import POSITION, ColumnError, conversion, find_columns, heading_of, name_key
from firmware_bridge.formats.text.numbers import MISSING
from firmware_bridge.frames import ArrayCells, Block, Channel, Layout
from firmware_bridge.plan import ReadPlan

_NO_NUMBER = re.compile(r"[-+]*(?:inf(?:inity)?\b|nan[qs]?\b|1\.#)", re.IGNORECASE)
"""As C libraries print it: `inf`, `-nan(ind)` or `1.#QNAN`."""


@dataclass
class _Column:
    channel: Channel
    values: int = 0
    lowest: float = math.inf
    highest: float = -math.inf
    is_expected: bool = False
    """False for one of the many channels that a bus may or may not carry."""

    @property
    def is_text(self) -> bool:
        return self.lowest > self.highest

    def describe(self, rows: int) -> str:
        span = "text" if self.is_text else f"{self.lowest:.7g} to {self.highest:.7g}"
        empty = rows - self.values
        return f"{span}, empty in {empty:,} row{'s' * (empty > 1)}" if empty else span


@dataclass
class _Account:
    """What one source gave in one recording."""

    name: str
    layout: Layout
    frames: int = 0
    first_s: float = math.inf
    last_s: float = -math.inf
    untimed: int = 0
    plan: ReadPlan | None = None
    time_origin: str = "from each frame"

    def add(self, block: Block) -> None:
        times_s = [time_s for time_s in block.time_s if time_s is not None]
        self.first_s, self.last_s = min([self.first_s, *times_s]), max([self.last_s, *times_s])
        self.layout, self.plan, self.frames = block.layout, block.plan, self.frames + len(block)
        self.untimed += len(block) - len(times_s)
        if block.plan and block.plan.time:  # A later header may name no time.
            self.time_origin = describe_time(block.plan.time, block.plan.columns)


class _Read(NamedTuple):
    """Part of one column, in its log's own unit."""

    cells: Cells
    values: int
    lowest: float = math.inf
    highest: float = -math.inf


class _RowsRead(NamedTuple):
    channels: tuple[Channel, ...]
    is_sparse: bool
    rows: int
    time_s: Cells
    columns: dict[int, _Read]
    """By place in `channels`."""


class _Notes(NamedTuple):
    name: str
    lines: list[str]
    config: tuple[str, ...]


class Conversion:
    def __init__(self) -> None:
        self.rows = 0
        self._columns: list[_Column] = []
        self._notes: list[str] = []
        self._configs: dict[tuple[str, ...], str] = {}
        """The lines of each read plan, and the first log that had it."""
        self._places = functools.cache(self._new_places)

    def parts(self, files: LogFiles) -> Iterator[TablePart]:
        """Raises RoadwatchError and OSError."""
        for item in share_out(EachAlone(functools.partial(_read, files.track)), files, "Reading"):
            if isinstance(item, _RowsRead):
                yield self._counted(item)
                continue
            self._notes += item.lines
            if item.config:
                self._configs.setdefault(item.config, item.name)

    def headings(self) -> dict[int | str, str]:
        return {"time": "time", **{number: heading_of(self._columns[number].channel) for number in self._kept()}}

    def account(self) -> Iterator[str]:
        yield from map(printable, self._notes)
        kept = [self._columns[number] for number in self._kept()]
        yield f"{self.rows:,} rows, with the time and {len(kept)} column{'s' * (len(kept) != 1)}:"
        width = max((len(heading_of(column.channel)) for column in kept), default=0)
        for column in kept:
            yield printable(f"  {heading_of(column.channel):{width}}  {column.describe(self.rows)}")
        if empty := [column.channel.name for column in self._columns if column.is_expected and not column.values]:
            yield printable(f"Left out, since they hold no value: {', '.join(empty)}")
        for lines, name in self._configs.items():
            yield from map(printable, ["", f"# How {name} was read, as a source's config:", *lines])

    def _kept(self) -> list[int]:
        """The numbers of the columns that hold a value, with those of text last."""
        filled = (number for number, column in enumerate(self._columns) if column.values)
        return sorted(filled, key=lambda number: self._columns[number].is_text)

    def _counted(self, read: _RowsRead) -> TablePart:
        places, columns = self._places(read.channels), dict[int | str, Cells]({"time": read.time_s})
        for number, _, _ in places:
            self._columns[number].is_expected |= not read.is_sparse
        for at, (cells, values, lowest, highest) in read.columns.items():
            number, scale, offset = places[at]
            if (scale, offset) != (1, 0) and lowest <= highest:
                cells = Cells.of((np.array(cells.values(), float) * scale + offset).tolist())
                lowest, highest = lowest * scale + offset, highest * scale + offset
            column, columns[number] = self._columns[number], cells
            column.values += values
            column.lowest, column.highest = min(column.lowest, lowest), max(column.highest, highest)
        self.rows += read.rows
        return TablePart(read.rows, columns)

    def _new_places(self, channels: tuple[Channel, ...]) -> list[tuple[int, float, float]]:
        """Each channel's column, and its conversion to the unit that the column has from an earlier log."""
        free: dict[str, list[int]] = {}
        for number, column in enumerate(self._columns):
            free.setdefault(name_key(column.channel.name), []).append(number)
        places = []
        for channel in channels:
            alike = free.get(name_key(channel.name), [])
            fitting = [(at, scaling) for at in alike if (scaling := _scaling(channel, self._columns[at].channel))]
            if fitting:
                alike.remove(fitting[0][0])
                places.append((fitting[0][0], *fitting[0][1]))
            else:
                places.append((len(self._columns), 1.0, 0.0))
                self._columns.append(_Column(channel))
        return places


def _read(track: History | None, recording: Recording) -> Iterator[_RowsRead | _Notes]:
    join, sources, accounts = Join(track), dict[str, _LayoutReader](), dict[str, _Account]()
    for name, block, _ in recording.deliveries:
        if name not in sources or sources[name].layout is not block.layout:
            if name in sources:
                yield from sources[name].finish()
            sources[name] = _LayoutReader(name, block, recording.facts[name], join)
        title = name if name == recording.name else f"{recording.name}, {name}"
        accounts.setdefault(name, _Account(title, block.layout)).add(block)
        yield from sources[name].read(block)
    for name, source in sources.items():
        yield from source.finish()
        account = accounts[name]
        config = tuple(config_lines(account.layout, account.plan)) if account.plan else ()
        yield _Notes(account.name, list(_described(account, recording, source)), config)


class _LayoutReader:
    """Reads every column of one layout. One that starts with words and no number, such as a label, is kept as text."""

    def __init__(self, name: str, first: Block, facts: SourceFacts, join: Join) -> None:
        self.layout = first.layout
        distinct = msgspec.structs.replace(first.layout, channels=_distinct(first.layout.channels), sparse=False)
        channels = own_channels(distinct, facts)
        self._blank = dict(enumerate(channels))
        """The columns that have held neither a number nor a word so far."""
        texts = self._new_texts(first)
        self.texts = {} if facts.period_s else texts
        self.texts_left_out = [channel.name for at, channel in texts.items() if at not in self.texts]
        replaced = {*texts, *find_columns(POSITION if join.track else (), channels)}
        self._number_columns = [at for at in range(len(channels)) if at not in replaced]
        self._blank = {at: channel for at, channel in self._blank.items() if at not in replaced and not facts.period_s}
        self.numbers = [channels[at] for at in self._number_columns]
        self.numbers += POSITION if join.track else ()
        self._channels = (*self.numbers, *self.texts.values())
        self._text_places = list(range(len(self.numbers), len(self._channels)))
        self._reader = RowReader(self.numbers, distinct, facts, join, facts.period_s)
        self._rows = TableRows(name, self._reader, join)

    def read(self, block: Block) -> Iterator[_RowsRead]:
        for at, channel in self._new_texts(block).items():
            self.texts[at] = channel
            self._text_places.append(self._number_columns.index(at))
        texts = [block.cells.text(column) for column in self.texts]
        for rows, frames in self._rows.read(block):
            yield self._encoded(rows, [[column[frame] for frame in frames] for column in texts])

    def finish(self) -> list[_RowsRead]:
        rows = self._reader.finish()
        return [self._encoded(rows, [])] if rows else []

    def _encoded(self, rows: Rows, texts: list[list[str]]) -> _RowsRead:
        values, columns = rows.values, {}
        counts = (~np.isnan(values)).sum(axis=0).tolist()
        lowest = np.fmin.reduce(values, initial=math.inf).tolist()
        highest = np.fmax.reduce(values, initial=-math.inf).tolist()
        for at, column in enumerate(values.T.tolist()):
            if counts[at]:
                columns[at] = _Read(Cells("float", msgspec.json.encode(column)), counts[at], lowest[at], highest[at])
        for at, words in zip(self._text_places, texts, strict=False):  # A column that turned out to be text is that.
            cells = [None if _is_blank(text) else text for text in words]
            columns[at] = _Read(Cells.of(cells), len(cells) - cells.count(None))
        return _RowsRead(self._channels, self.layout.sparse, len(values), Cells.of(list(rows.time_s)), columns)

    def _new_texts(self, block: Block) -> dict[int, Channel]:
        """The columns whose first values are in this block, and are words."""
        if not self._blank or isinstance(block.cells, ArrayCells):
            return {}
        no_numbers = np.isnan(block.cells.numbers(tuple(self._blank))).all(axis=0)
        blank = dict(compress(self._blank.items(), np.ravel(no_numbers)))
        texts = {at: channel for at, channel in blank.items() if _has_words(block.cells.text(at))}
        self._blank = {at: channel for at, channel in blank.items() if at not in texts}
        return texts


def _scaling(channel: Channel, column: Channel) -> tuple[float, float] | None:
    try:
        return conversion(channel, column.unit) if bool(channel.unit) == bool(column.unit) else None
    except ColumnError:
        return None


def _distinct(channels: Sequence[Channel]) -> tuple[Channel, ...]:
    seen: Counter[str] = Counter()
    distinct = []
    for channel in channels:
        seen[channel.name] += 1
        copy = seen[channel.name]
        distinct.append(Channel(f"{channel.name} {copy}", channel.unit) if copy > 1 else channel)
    return tuple(distinct)


def _is_blank(text: str) -> bool:
    return text.lower().encode() in MISSING


def _has_words(cells: Iterable[str]) -> bool:
    return any(
        text[:1] != "#" and not _is_blank(text) and any(map(str.isalpha, text)) and not _NO_NUMBER.match(text)
        for text in set(cells)
    )


def _described(account: _Account, recording: Recording, source: _LayoutReader) -> Iterator[str]:
    layout, file = account.layout, recording.file
    format_name = file.format if file and file.format != "csv" else layout.format
    yield f"{account.name}: {format_name}, {account.frames:,} frames"
    if account.untimed == account.frames:
        yield "  time     none"
    else:
        yield f"  time     {account.time_origin}"
        yield f"  span     {span_text(account.first_s, account.last_s)}"
        if account.untimed:
            yield f"           {account.untimed:,} frames have no time"
    if layout.sparse:
        yield "  rows     each frame holds only some channels, which --period joins into whole rows"
    if file and file.counts.corrupt:
        yield f"  dropped  {file.counts.corrupt:,} cut or damaged line{'s' * (file.counts.corrupt > 1)}"
    if source.texts_left_out:
        yield f"  dropped  text, which has no value between frames: {', '.join(source.texts_left_out)}"
