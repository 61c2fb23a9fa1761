"""Scoring recordings again, as the daemon would have scored them live."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from edge.recordings.reader import open_recordings
from edge.recordings.recording import Delivery, LogOptions, Recording
from edge.recordings.tracks import open_track, zone_needed
from edge.recordings.vehicles import Vehicles, with_ids
from edge.scoring.facts import SourceFacts
from edge.scoring.history import History
from edge.scoring.monitor import Bundle
from edge.scoring.pipeline import BindingError, Pipeline
from edge.scoring.records import Event, Record
from firmware_bridge.frames import Block

MAX_GAP_BETWEEN_FILES_S = 60.0
"""A file that starts this soon after the last one ended carries on from it, as a logger's hourly files do."""

log = logging.getLogger(__name__)


def replay(bundle: Bundle, paths: Sequence[Path], options: LogOptions) -> Iterator[Sequence[Record]]:
    """The records of these logs, in order and a block at a time.

    Raises BindingError if no monitor can read a log that was named, or any log at all; FormatError; and OSError.
    """
    return replay_recordings(bundle, open_recordings(paths, options), open_track(options))


def replay_recordings(
    bundle: Bundle,
    recordings: Iterable[Recording],
    track: History | None = None,
    on_vehicle: Callable[[str | int], None] = lambda _vehicle: None,
) -> Iterator[Sequence[Record]]:
    """Monitors keep their states from one of a vehicle's logs to the next, as they do through a daemon's restart.

    `on_vehicle` hears which vehicle the frames that follow are of.
    """
    facts: dict[str, SourceFacts] = {}
    pipeline = Pipeline(bundle, facts, track=track)
    vehicles, kept = Vehicles(), _KeptStates(pipeline)
    last: Delivery | None = None
    last_id, unreadable = "", "The logs hold no frames."
    for number, recording in enumerate(recordings):
        facts.update(recording.facts)
        own_id = f"clip {number}" if recording.clip else ""  # A clip is judged by itself.
        for position, (vehicle_id, delivery) in enumerate(with_ids(recording.deliveries, own_id)):
            source, block, _ = delivery
            if position == 0 and last and vehicle_id == last_id and _carries_on(last.block, block):
                pipeline.rename(last.source, source)
            elif position == 0 or vehicle_id != last_id:
                if position == 0 and (problem := _why_unreadable(bundle, recording, delivery, track)):
                    unreadable = problem
                    break
                vehicle = vehicle_id or vehicles.start(block.layout.channels, block.time_s[0])
                yield kept.switch_to(vehicle, None if block.arrival_s else source)
                on_vehicle(vehicle)
            last_id = vehicle_id
            vehicles.extend(block.layout.channels, block.time_s[0], block.time_s[-1])
            scored = pipeline.score(source, block)
            if scored.verdicts:
                last = delivery
                yield scored.records()
            elif last is None:
                unreadable = pipeline.explain_unread(source)
    if last is None:
        raise BindingError(unreadable)
    yield pipeline.close()


class _KeptStates:
    """Each vehicle's, by source and monitor. A log's source is named after its file, so it is kept under no name."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._by_vehicle: dict[str | int, dict[tuple[str, str], bytes]] = defaultdict(dict)
        self._current: dict[tuple[str, str], bytes] = {}
        self._in_log = False

    def switch_to(self, vehicle: str | int, log_source: str | None) -> list[Event]:
        """End what was being scored, and go on from where this vehicle's last log or run ended."""
        pipeline = self._pipeline
        events = [event for source in pipeline.layouts for event in pipeline.interrupt(source)]
        for (source, monitor), saved in pipeline.save().items():
            self._current["" if self._in_log else source, monitor] = saved
        events += pipeline.close()
        self._current, self._in_log = self._by_vehicle[vehicle], log_source is not None
        states = self._current.items()
        wanted = {
            (source or log_source or "", name): saved
            for (source, name), saved in states
            if self._in_log != bool(source)
        }
        return events + pipeline.restore(wanted)


def _why_unreadable(bundle: Bundle, recording: Recording, first: Delivery, track: History | None) -> str | None:
    """Why a log that was found in a folder is passed over. For one that was named, that is an error."""
    source, block, _ = first
    trial = Pipeline(bundle, recording.facts)
    trial.connect(source, block.layout)
    # A journal's first source may only lend positions to the others.
    if trial.monitors_of(source) or block.arrival_s is not None:
        if track and block.layout.zone_assumed:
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
