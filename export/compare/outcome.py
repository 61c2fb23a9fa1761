"""What one bundle makes of some logs. An alarm is placed by frame, so that another bundle's can be set beside it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edge.recordings.digests import BlockTally, tally
from edge.recordings.reader import LogFiles
from edge.recordings.replay import NothingScoredError, Replayed, replay_shared
from edge.scoring.monitor import Bundle
from edge.scoring.records import AlarmEvent, Event

Place = tuple[int, int]
"""The number of a log, and of a frame in it."""


@dataclass
class Episode:
    log: str
    event: Event
    """The alarm's opening event, or its latest update."""
    first_frame: Place
    last_frame: Place
    end_time: float | None = None
    """None while it is open."""


class _Seen(NamedTuple):
    log: str
    start: Place
    tally: BlockTally
    open_ids: list[str]
    """The alarms of the block's own vehicle that are open after it."""


def _seen(block: Replayed) -> _Seen:
    counted, (records, pipeline, recording, first_frame) = tally(block), block
    memories = pipeline.states_of(records[0].source or "").by_monitor.values() if counted.frames else ()
    open_ids = [alarm.id for memory in memories for alarm in memory.alarms.listed()]
    return _Seen(recording.name, (recording.number, first_frame), counted, open_ids)


class Outcome:
    def __init__(self, bundle: Bundle, files: LogFiles) -> None:
        """Score the logs. It is no error if the bundle can read none. Raises RoadwatchError and OSError."""
        self.episodes: defaultdict[str, list[Episode]] = defaultdict(list)
        self.frames: defaultdict[str, Counter[bool | None]] = defaultdict(Counter)
        """By monitor, how many were in alarm, normal and unknown."""
        self.unreadable: str | None = None
        self._open: dict[str, Episode] = {}
        self._log, self._frame = "", (0, 0)
        try:
            for seen in replay_shared(bundle, files, _seen, is_lenient=True):
                self._take(seen)
        except NothingScoredError as error:
            self.unreadable = str(error)

    def _take(self, seen: _Seen) -> None:
        for monitor, counts in seen.tally.states.items():
            self.frames[monitor] += counts
        for frames_before, event in seen.tally.events:
            self._pass_frames(seen, frames_before)
            self._take_event(event)
        self._pass_frames(seen, seen.tally.frames)
        for episode in filter(None, map(self._open.get, seen.open_ids)):
            episode.last_frame = self._frame

    def _pass_frames(self, seen: _Seen, count: int) -> None:
        """Move to the last of the block's first `count` frames."""
        if count:
            self._log, self._frame = seen.log, (seen.start[0], seen.start[1] + count - 1)

    def _take_event(self, event: Event) -> None:
        if not isinstance(event, AlarmEvent):
            return
        if event.phase == "open":
            self._open[event.id] = Episode(self._log, event, self._frame, self._frame)
            self.episodes[str(event.monitor)].append(self._open[event.id])
        elif event.phase == "update":
            self._open[event.id].event = event
        elif ended := self._open.pop(event.id, None):
            ended.last_frame, ended.end_time = self._frame, event.time


def unmatched(episodes: Sequence[Episode], others: Sequence[Episode]) -> list[Episode]:
    """The episodes that share no frame with any of `others`. Give those in the order that they began."""
    alone = []
    begun, reach = 0, (0, -1)
    for episode in sorted(episodes, key=lambda episode: episode.last_frame):
        while begun < len(others) and others[begun].first_frame <= episode.last_frame:
            begun, reach = begun + 1, max(reach, others[begun].last_frame)
        if reach < episode.first_frame:
            alone.append(episode)
    return alone
