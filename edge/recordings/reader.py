"""Reading whatever a user calls a log: files, folders, state folders and snapshots."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import msgspec

from edge.bundle.manifest import RESERVED_NAMES
from edge.recordings.clips import clip_title
from edge.recordings.journals import is_journal, read_journal
from edge.recordings.output import span_text
from edge.recordings.recording import Delivery, LogOptions, Recording
from edge.recordings.tracks import open_track, zone_needed
from edge.scoring.facts import SourceFacts
from edge.scoring.history import History
from firmware_bridge.errors import FormatError
from firmware_bridge.files import check_not_an_input
from firmware_bridge.logs import Log, cause_of
from firmware_bridge.transports.file import files_in

_RECORD_FIELDS = set(RESERVED_NAMES) - {"time"}  # A table's time is none of its channels.

log = logging.getLogger(__name__)


def open_recordings(paths: Sequence[Path], options: LogOptions) -> Iterator[Recording]:
    """Each log and each run of a daemon, in order. Raises FormatError and OSError."""
    for path in paths:
        path.stat()  # A misspelt last name should not cost the wait for all the others.
    track = open_track(options)
    for path in paths:
        is_folder = path.is_dir() and not is_journal(path)
        for recording in _folder_recordings(path, options) if is_folder else _recordings(path, options):
            yield recording._replace(deliveries=_checked_against(track, recording)) if track else recording


def _checked_against(track: History, recording: Recording) -> Iterator[Delivery]:
    first_s, last_s, overlaps = math.inf, -math.inf, False
    for delivery in recording.deliveries:
        yield delivery  # This comes before the check, so that a file which is passed over later is not refused.
        if delivery.block.layout.zone_assumed:
            raise zone_needed(delivery.source)
        if not overlaps:
            times_s = [time_s for time_s in delivery.block.time_s if time_s is not None]
            first_s, last_s, overlaps = min([first_s, *times_s]), max([last_s, *times_s]), track.covers_any(times_s)
    if not overlaps:
        own = f"runs from {span_text(first_s, last_s)}" if first_s <= last_s else "has no times"
        log.warning(
            f"The track does not overlap {recording.name}, so it gets no positions. The track runs from "
            f"{span_text(*track.span_s())}, and the log {own}. Check the files, and --timezone."
        )


def _folder_recordings(folder: Path, options: LogOptions) -> Iterator[Recording]:
    found = False
    for path in files_in(folder):
        try:
            for recording in _recordings(path, options, in_folder=True):
                found = True
                yield recording._replace(optional=True)
        except FormatError as error:
            log.warning(f"Passed over a file. {cause_of(error)}")
    if not found:
        raise FormatError(f"{folder} holds no log that can be read.")


def _recordings(path: Path, options: LogOptions, *, in_folder: bool = False) -> Iterator[Recording]:
    if not is_journal(path):
        clip = clip_title(path)
        facts = _overridden(clip.source_facts(), options) if clip else options.facts
        file = Log(path, facts)
        deliveries = _deliveries(file, options.output)
        first = next(deliveries)
        if in_folder and {channel.name for channel in first.block.layout.channels} >= _RECORD_FIELDS:
            raise FormatError(f"{path} holds roadwatch's own records, which repeat their logs' readings.")
        yield Recording(path.name, {path.name: facts}, chain([first], deliveries), clip=clip, file=file)
        return
    for recording in read_journal(path, lambda facts: _overridden(facts, options)):
        yield recording._replace(optional=True)


def _overridden(vehicles_own: SourceFacts, options: LogOptions) -> SourceFacts:
    usual = SourceFacts()
    given = {key: value for key, value in msgspec.structs.asdict(options.facts).items() if value != getattr(usual, key)}
    return msgspec.structs.replace(vehicles_own, **given)


def _deliveries(file: Log, output: Path | None) -> Iterator[Delivery]:
    for block in file:
        yield Delivery(file.path.name, block)
    if output:  # The output is checked only now, since an earlier one that is passed over may well be replaced.
        check_not_an_input(output, [file.path])
    if dropped := file.counts.corrupt:
        log.warning(f"{file.path.name}: dropped {dropped:,} cut or damaged line{'s' * (dropped > 1)}.")
