"""Reading whatever a user calls a log: files, folders, state folders and snapshots."""

import logging
import math
from collections.abc import Container, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from edge.bundle.manifest import RESERVED_NAMES
from edge.recordings.clips import clip_title
from edge.recordings.journals import is_journal, read_journal
from edge.recordings.output import span_text
from edge.recordings.recording import Delivery, LogOptions, Recording
from edge.recordings.tracks import open_track, zone_needed
from edge.scoring.history import History
from firmware_bridge.errors import FormatError
from firmware_bridge.files import check_not_an_input
from firmware_bridge.logs import Log, cause_of
from firmware_bridge.transports.file import files_in

_RECORD_FIELDS = set(RESERVED_NAMES) - {"time"}  # A table's time is none of its channels.

log = logging.getLogger(__name__)


class LogFiles:
    """The files and journals that a command's LOG arguments stand for, numbered in order."""

    def __init__(self, paths: Sequence[Path], options: LogOptions) -> None:
        """Raises FormatError and OSError."""
        self.paths: list[Path] = []
        self.current = 0
        """The number of the last that was opened."""
        self._folders: list[Path | None] = []
        self._read_folders: set[Path | None] = {None}
        self._options = options
        for path in paths:
            path.stat()  # A misspelt last name should not cost the wait for all the others.
            folder = path if path.is_dir() and not is_journal(path) else None
            if not (files := files_in(path) if folder else [path]):
                raise _holds_no_log(path)
            self.paths += files
            self._folders += [folder] * len(files)
        self.track = open_track(options)

    def recordings(self, first: int = 0) -> Iterator[Recording]:
        """Each log and each run of a daemon, in order, from that file on. Raises FormatError and OSError."""
        for number in range(first, len(self.paths)):
            self.current, folder = number, self._folders[number]
            try:
                for recording in _recordings(self.paths[number], self._options, in_folder=bool(folder)):
                    self._read_folders.add(folder)
                    deliveries = _checked_against(self.track, recording) if self.track else recording.deliveries
                    is_optional = recording.optional or bool(folder)
                    yield recording._replace(deliveries=deliveries, optional=is_optional, number=number)
            except FormatError as error:
                if not folder:
                    raise
                log.warning(f"Passed over a file. {cause_of(error)}")
            if folder and folder not in self._read_folders and folder not in self._folders[number + 1 : number + 2]:
                raise _holds_no_log(folder)

    def set_aside(self, paths: Container[Path]) -> None:
        """The caller reads these by itself."""
        files = list(zip(self.paths, self._folders, strict=True))
        self._read_folders.update(folder for path, folder in files if path in paths)
        self.paths = [path for path, _ in files if path not in paths]
        self._folders = [folder for path, folder in files if path not in paths]

    def count_as_read(self, numbers: range) -> None:
        """Another process has read these, so their folders do hold logs."""
        self._read_folders.update(self._folders[numbers.start : numbers.stop])


def open_recordings(paths: Sequence[Path], options: LogOptions) -> Iterator[Recording]:
    """Raises FormatError and OSError."""
    return LogFiles(paths, options).recordings()


def _holds_no_log(folder: Path) -> FormatError:
    return FormatError(f"{folder} holds no log that can be read.")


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


def _recordings(path: Path, options: LogOptions, *, in_folder: bool) -> Iterator[Recording]:
    overridden = partial(replace, **options.facts.stated())  # The options outrank the vehicle's own facts.
    if not is_journal(path):
        clip = clip_title(path)
        facts = overridden(clip.source_facts()) if clip else options.facts
        file = Log(path, facts)
        deliveries = _deliveries(file, options.output)
        first = next(deliveries)
        if in_folder and {channel.name for channel in first.block.layout.channels} >= _RECORD_FIELDS:
            raise FormatError(f"{path} holds roadwatch's own records, which repeat their logs' readings.")
        yield Recording(path.name, {path.name: facts}, chain([first], deliveries), clip=clip, file=file)
        return
    for recording in read_journal(path, overridden):
        yield recording._replace(optional=True)


def _deliveries(file: Log, output: Path | None) -> Iterator[Delivery]:
    for block in file:
        yield Delivery(file.path.name, block)
    if output:  # The output is checked only now, since an earlier one that is passed over may well be replaced.
        check_not_an_input(output, [file.path])
    if dropped := file.counts.corrupt:
        log.warning(f"{file.path.name}: dropped {dropped:,} cut or damaged line{'s' * (dropped > 1)}.")
