"""Reading whatever a user calls a log (files, folders, state folders and snapshots), and scoring it again."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import msgspec

from edge.bundle.loaded import Bundle
from edge.gps_logs import read_track, zone_needed
from edge.journal.replay import is_journal, read_journal
from edge.pipeline import BindingError, Pipeline
from edge.recording import Delivery, LogOptions, Recording
from edge.records import Record
from edge.sources import SourceFacts
from firmware_bridge.errors import FormatError
from firmware_bridge.frames import Block
from firmware_bridge.logs import Log, cause_of, files_in

MAX_GAP_BETWEEN_FILES_S = 60.0
"""A file that starts this soon after the last one ended carries on from it, as a logger's hourly files do."""

log = logging.getLogger(__name__)


def open_recordings(paths: Sequence[Path], options: LogOptions) -> Iterator[Recording]:
    """Each log and each run of a daemon, in order. Raises FormatError and OSError."""
    for path in paths:
        path.stat()  # A misspelt last name should not cost the wait for all the others.
    for path in paths:
        if path.is_dir() and not is_journal(path):
            yield from _folder_recordings(path, options)
        else:
            yield from _recordings(path, options)


def _folder_recordings(folder: Path, options: LogOptions) -> Iterator[Recording]:
    found = False
    for path in files_in(folder):
        try:
            for recording in _recordings(path, options):
                found = True
                yield recording._replace(optional=True)
        except FormatError as error:
            log.warning(f"Passed over a file. {cause_of(error)}")
    if not found:
        raise FormatError(f"{folder} holds no log that can be read.")


def _recordings(path: Path, options: LogOptions) -> Iterator[Recording]:
    if not is_journal(path):
        deliveries = _deliveries(Log(path, options.read))
        yield Recording(path.name, {path.name: options.facts}, chain([next(deliveries)], deliveries))
        return
    given = {name: value for name, value in msgspec.structs.asdict(options.facts).items() if value}
    for recording in read_journal(path):
        facts = {source: msgspec.structs.replace(facts, **given) for source, facts in recording.facts.items()}
        yield recording._replace(facts=facts, optional=True)


def _deliveries(file: Log) -> Iterator[Delivery]:
    for block in file:
        yield Delivery(file.path.name, block)
    if dropped := file.counts.corrupt:
        log.warning(f"{file.path.name}: dropped {dropped:,} cut or damaged line{'s' * (dropped > 1)}.")


def replay(bundle: Bundle, paths: Sequence[Path], options: LogOptions) -> Iterator[Sequence[Record]]:
    """The records of these logs, in order and a block at a time.

    Raises BindingError if no monitor can read a log that was named, or any log at all; FormatError; and OSError.
    """
    facts: dict[str, SourceFacts] = {}
    pipeline = Pipeline(bundle, facts, track=read_track(options.track, options.read) if options.track else None)
    last: Delivery | None = None
    unreadable = "The logs hold no frames."
    for recording in open_recordings(paths, options):
        facts.update(recording.facts)
        for position, delivery in enumerate(recording.deliveries):
            source, block, _ = delivery
            if position == 0 and last and _carries_on(last.block, block):
                pipeline.rename(last.source, source)
            elif position == 0:
                if problem := _why_unreadable(bundle, recording, delivery, options):
                    unreadable = problem
                    break
                yield pipeline.close()
            scored = pipeline.score(source, block)
            if scored.verdicts:
                last = delivery
                yield scored.records()
            elif last is None:
                unreadable = pipeline.explain_unread(source)
    if last is None:
        raise BindingError(unreadable)
    yield pipeline.close()


def _why_unreadable(bundle: Bundle, recording: Recording, first: Delivery, options: LogOptions) -> str | None:
    """Why a log that was found in a folder is passed over. For one that was named, that is an error."""
    source, block, _ = first
    trial = Pipeline(bundle, recording.facts)
    trial.connect(source, block.layout)
    # A journal's first source may only lend positions to the others.
    if trial.monitors_of(source) or block.arrival_s is not None:
        if options.track and block.layout.zone_assumed:
            raise zone_needed(source)
        return None
    if not recording.optional:
        raise BindingError(trial.explain_unread(source))
    log.warning(f"Passed over {source}: no monitor can read it.")
    return trial.explain_unread(source)


def _carries_on(previous: Block, block: Block) -> bool:
    ended_s, starts_s = previous.time_s[-1], block.time_s[0]
    if ended_s is None or starts_s is None or previous.arrival_s or block.arrival_s:
        return False
    return previous.layout.channels == block.layout.channels and 0 < starts_s - ended_s <= MAX_GAP_BETWEEN_FILES_S
