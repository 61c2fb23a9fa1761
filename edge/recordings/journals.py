"""Reading a state folder's journal, or a snapshot of it, like a log. The daemon may be writing it meanwhile."""

import logging
import sqlite3
from collections.abc import Callable, Iterator
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from edge.journal.batches import Batch, Part, decode_batch
from edge.journal.database import journal_file, reading
from edge.recordings.recording import Delivery, Recording
from edge.scoring.facts import SourceFacts
from firmware_bridge.errors import FormatError, RoadwatchError
from firmware_bridge.formats.decoder import Decoder, ReadOptions
from firmware_bridge.formats.registry import make_decoder
from firmware_bridge.formats.text.header import SPARSE_NOTE
from firmware_bridge.frames import Block

_SQLITE_MAGIC = b"SQLite format 3\0"
_EVENTS_A_QUERY = 512

log = logging.getLogger(__name__)


def is_journal(path: Path) -> bool:
    """Whether this is a state folder with a journal, or a file that may be a snapshot of one."""
    if path.is_dir():
        return journal_file(path).is_file()
    if not path.is_file():  # A look into a pipe would take its first bytes away.
        return False
    with path.open("rb") as file:
        return file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def read_journal(path: Path, amend: Callable[[SourceFacts], SourceFacts] = lambda facts: facts) -> Iterator[Recording]:
    """Each run of the daemon, with the frames that it scored in their order of arrival. Raises FormatError.

    `amend` can override the vehicle's facts, such as where its DBC file is.
    """
    with reading(path) as connection:
        for run, group in groupby(_batches(path, connection), key=itemgetter(0)):
            batches = map(itemgetter(1), group)
            first = next(batches)
            facts = {source: amend(setup.facts) for source, setup in first.setups.items()}
            yield Recording(f"{path.name} (run {run})", facts, _deliveries(path, chain([first], batches), facts))


def read_events(path: Path) -> Iterator[dict[str, Any]]:
    """Every event's record, oldest first. Raises FormatError."""
    with reading(path) as connection:
        for _, record in _rows(connection, "events", "CAST(record AS BLOB)", _EVENTS_A_QUERY):
            try:
                yield msgspec.json.decode(record, type=dict[str, Any])
            except ValueError:
                log.warning(f"{path.name}: passed over a damaged event.")


def _rows(connection: sqlite3.Connection, table: str, columns: str, at_once: int) -> Iterator[Any]:
    """The rows that a table holds now, each with its number first, in transactions that are all short."""
    [(last,)] = connection.execute(f"SELECT max(number) FROM {table}").fetchall()
    query = f"SELECT number, {columns} FROM {table} WHERE number > ? AND number <= ? ORDER BY number LIMIT {at_once}"
    after = 0
    while rows := connection.execute(query, (after, last)).fetchall():
        yield from rows
        after = rows[-1][0]


def _batches(path: Path, connection: sqlite3.Connection) -> Iterator[tuple[str, Batch]]:
    try:
        for number, run, stored in _rows(connection, "batches", "run, data", 1):
            try:
                yield run, decode_batch(stored)
            except (ValueError, RoadwatchError) as error:
                log.warning(f"{path.name}: passed over batch {number} of frames, which is damaged ({error}).")
    except sqlite3.Error as error:  # This runs in the caller's loop over deliveries, outside the `reading` block.
        raise FormatError(f"Journal {path} is damaged: {error}. The frames before that point were read.") from error


def _deliveries(path: Path, batches: Iterator[Batch], facts: dict[str, SourceFacts]) -> Iterator[Delivery]:
    decoders = _Decoders()
    for batch in batches:
        options = {source: setup.options or facts.get(source, setup.facts) for source, setup in batch.setups.items()}
        blocks = [decoders.block_of(part, options[part.source]) for part in batch.parts]
        if None in blocks:
            log.warning(f"{path.name}: passed over frames whose bytes no longer decode.")
        given = [0] * len(blocks)
        for index, count in zip(batch.turns[::2], batch.turns[1::2], strict=True):
            part, rows = batch.parts[index], slice(given[index], given[index] + count)
            given[index] += count
            if block := blocks[index]:
                flagged = [(part.kinds.get(name, name), alarms[rows]) for name, alarms in part.alarms.items()]
                yield Delivery(part.source, block[rows], flagged)


class _Decoders:
    """One for each source, kept from batch to batch as it was when live: a GPS sentence builds on the one before."""

    def __init__(self) -> None:
        self._by_source: dict[str, tuple[tuple[str, bytes], Decoder]] = {}

    def block_of(self, part: Part, options: ReadOptions) -> Block | None:
        layout, decoder = self._by_source.pop(part.source, (None, None))
        # A device that restarted may send the very bytes that it sent before, which must not pass for repeats.
        if not decoder or layout != (part.format, part.preamble) or (part.after_break and part.format == "binary"):
            decoder = make_decoder(part.format, replace(options, sparse=SPARSE_NOTE in part.preamble))
        try:
            blocks = decoder.replay(part.preamble, part.plan, part.raw)
        except (FormatError, LookupError):  # A damaged plan may name a column that the rows lack.
            return None
        if [len(block) for block in blocks] != [len(part.raw)]:
            return None
        self._by_source[part.source] = (part.format, part.preamble), decoder
        time = blocks[0].plan.time if blocks[0].plan and not part.plan else None
        # Up to version 2, the times of a board that counts milliseconds were stored as it sent them.
        time_s = blocks[0].time_s if time and time.unit == "ms" else part.time_s
        return replace(blocks[0], seq=part.seq, time_s=time_s, arrival_s=part.arrival_s, restarted=part.after_break)
