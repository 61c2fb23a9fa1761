"""Scoring recordings again, as the daemon would have scored them live."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from edge.recordings.reader import LogFiles
from edge.recordings.recording import Delivery, LogOptions, Recording
from edge.recordings.sharing import Boundary, Item, Work, share_out
from edge.recordings.tracks import zone_needed
from edge.recordings.vehicles import Garage, GarageVisit, with_ids
from edge.scoring.facts import SourceFacts
from edge.scoring.history import History
from edge.scoring.monitor import Bundle
from edge.scoring.pipeline import BindingError, Pipeline
from edge.scoring.records import Event, Record
from firmware_bridge.frames import Block

MAX_GAP_BETWEEN_FILES_S = 60.0
"""A file that starts this soon after the last one ended carries on from it, as a logger's hourly files do."""

log = logging.getLogger(__name__)


class NothingScoredError(BindingError):
    """No monitor can read any of the logs."""


class Replayed(NamedTuple):
    """One block's records, whose frames all have one source and the same monitors. Between logs, only events."""

    records: Sequence[Record]
    pipeline: Pipeline
    recording: Recording
    first_frame: int = 0
    """How many frames of its file came before."""


def replay(bundle: Bundle, paths: Sequence[Path], options: LogOptions) -> Iterator[Sequence[Record]]:
    """The records of these logs, in order and a block at a time, all in this process.

    Raises BindingError if no monitor can read a log that was named, or any log at all; FormatError; and OSError.
    """
    files = LogFiles(paths, options)
    return replay_recordings(bundle, files.recordings(), files.track)


def replay_recordings(
    bundle: Bundle, recordings: Iterable[Recording], track: History | None = None
) -> Iterator[Sequence[Record]]:
    work = _Replay(bundle, track, attrgetter("records"), is_lenient=False)
    yield from (item for item in work.run(recordings) if not isinstance(item, Boundary))
    work.check_scored()


def replay_shared(
    bundle: Bundle, files: LogFiles, digest: Callable[[Replayed], Item], *, is_lenient: bool = False
) -> Iterator[Item]:
    """Replay on every processor. Records are slow to pass between processes, so each block is digested first.

    With `is_lenient`, even a log that was named is passed over if no monitor can read it.
    """
    work = _Replay(bundle, files.track, digest, is_lenient=is_lenient)
    yield from share_out(work, files, "Scoring")
    work.check_scored()


class _Replay(Work[Item]):
    """Monitors keep their states from one of a vehicle's logs to the next, as they do through a daemon's restart."""

    def __init__(
        self, bundle: Bundle, track: History | None, digest: Callable[[Replayed], Item], *, is_lenient: bool
    ) -> None:
        self._bundle, self._track, self._digest, self._is_lenient = bundle, track, digest, is_lenient
        self._garage = Garage()
        self._readable: object = None
        self._unreadable: str | None = "The logs hold no frames."

    def run(self, recordings: Iterable[Recording]) -> Iterator[Item | Boundary]:
        facts: dict[str, SourceFacts] = {}
        pipeline, started, last, last_id = Pipeline(self._bundle), -1, None, ""
        counted, frames = None, 0
        for recording in recordings:
            facts.update(recording.facts)
            counted, frames = recording, frames if counted and counted.number == recording.number else 0
            own_id = f"clip {recording.number}" if recording.clip else ""  # A clip is judged by itself.
            for position, (vehicle_id, delivery) in enumerate(with_ids(recording.deliveries, own_id)):
                source, block, _ = delivery
                if position == 0 and last and vehicle_id == last_id and _carries_on(last.block, block):
                    pipeline.rename(last.source, source)
                elif position == 0 or vehicle_id != last_id:
                    if position == 0 and self._passes_over(recording, delivery):
                        break
                    yield self._digest(Replayed(self._leave(pipeline), pipeline, recording))
                    if position == 0 and recording.number != started:
                        yield Boundary(started := recording.number, self.receipt())
                        # Ids that counted on from the logs before could not be given by a worker.
                        prefix = f"{started + 1}-" if started else ""
                        pipeline = Pipeline(self._bundle, facts, track=self._track, id_prefix=prefix)
                    last = None
                    yield self._digest(Replayed(self._enter(pipeline, vehicle_id, delivery), pipeline, recording))
                last_id = vehicle_id
                self._garage.visit.spans_s.append((block.layout.channels, block.time_s[0], block.time_s[-1]))
                if (scored := pipeline.score(source, block)).verdicts:
                    last, self._unreadable, self._garage.visit.was_scored = delivery, None, True
                    yield self._digest(Replayed(scored.records(), pipeline, recording, frames))
                elif self._unreadable:
                    self._unreadable = pipeline.explain_unread(source)
                frames += len(block)
        if counted:
            yield self._digest(Replayed(self._leave(pipeline), pipeline, counted))

    def receipt(self) -> list[GarageVisit]:
        return self._garage.take_visits()

    def accept(self, receipt: list[GarageVisit]) -> bool:
        if is_sound := any(visit.was_scored for visit in receipt) and self._garage.adopt(receipt):
            self._unreadable = None
        return is_sound

    def check_scored(self) -> None:
        if self._unreadable:
            raise NothingScoredError(self._unreadable)

    def _enter(self, pipeline: Pipeline, vehicle_id: str, first: Delivery) -> list[Event]:
        """Go on from where this vehicle's last log or run ended. A log's source is its file, so it is kept unnamed."""
        source, block, _ = first
        visit = self._garage.enter(vehicle_id, block.layout.channels, block.time_s[0], is_log=not block.arrival_s)
        states = visit.before.items()
        return pipeline.restore(
            {(own or source, name): data for (own, name), data in states if visit.is_log != bool(own)}
        )

    def _leave(self, pipeline: Pipeline) -> list[Event]:
        events = [event for source in pipeline.layouts for event in pipeline.interrupt(source)]
        self._garage.leave(pipeline.all_states())
        return events + pipeline.close()

    def _passes_over(self, recording: Recording, first: Delivery) -> bool:
        """Whether no monitor can read a log that was found in a folder. For one that was named, that is an error."""
        source, block, _ = first
        if (setup := (block.layout, recording.facts.get(source))) == self._readable:  # Most logs are like the last.
            return False
        trial = Pipeline(self._bundle, recording.facts)
        trial.connect(source, block.layout)
        # A journal's first source may only lend positions to the others.
        if trial.monitors_of(source) or block.arrival_s is not None:
            if self._track and block.layout.zone_assumed:
                raise zone_needed(source)
            self._readable = setup if trial.monitors_of(source) else None
            return False
        if not (recording.optional or self._is_lenient):
            raise BindingError(trial.explain_unread(source))
        log.warning(f"Passed over {source}: no monitor can read it.")
        self._unreadable = self._unreadable and trial.explain_unread(source)
        return True


def _carries_on(previous: Block, block: Block) -> bool:
    ended_s, starts_s = previous.time_s[-1], block.time_s[0]
    if ended_s is None or starts_s is None or previous.arrival_s or block.arrival_s:
        return False
    return previous.layout.channels == block.layout.channels and 0 < starts_s - ended_s <= MAX_GAP_BETWEEN_FILES_S
