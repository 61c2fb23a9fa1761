"""What one bundle makes of some logs. An alarm is placed by frame, so that another bundle's can be set beside it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

from edge.recordings.recording import Delivery, Recording
from edge.recordings.replay import replay_recordings
from edge.scoring.history import History
from edge.scoring.monitor import Bundle
from edge.scoring.pipeline import BindingError
from edge.scoring.records import AlarmEvent, Event, FrameRecord, Record, verdicts_of


@dataclass
class Episode:
    log: str
    vehicle: str | int
    event: Event
    """The last that said how bad it is."""
    first_frame: int
    last_frame: int
    """Both count along all the logs."""
    end_time: float | None = None
    """None while it is open."""


class Outcome:
    def __init__(self, bundle: Bundle, recordings: Iterable[Recording], track: History | None = None) -> None:
        """Score the logs. It is no error if the bundle can read none. Raises RoadwatchError and OSError."""
        self.episodes: defaultdict[str, list[Episode]] = defaultdict(list)
        self.frames: defaultdict[str, Counter[bool | None]] = defaultdict(Counter)
        """By monitor, how many were in alarm, normal and unknown."""
        self.unreadable: str | None = None
        self._open: dict[str, Episode] = {}
        self._log = self._block_log = ""
        self._vehicle: str | int = ""
        self._frame = self._block_start = self._frames_read = 0
        self._has_read_all = False
        try:
            for records in replay_recordings(bundle, self._with_frames_counted(recordings), track, self._switch_to):
                self._take(records)
        except BindingError as error:
            if not self._has_read_all:  # Only the error at the end means that no log could be read.
                raise
            self.unreadable = str(error)

    def _with_frames_counted(self, recordings: Iterable[Recording]) -> Iterator[Recording]:
        """Frames that this bundle cannot read are counted too, since the other may read them."""
        for recording in recordings:
            deliveries = self._counted(recording)
            yield recording._replace(deliveries=deliveries, optional=True)
            for _ in deliveries:
                pass
        self._has_read_all = True

    def _counted(self, recording: Recording) -> Iterator[Delivery]:
        for delivery in recording.deliveries:
            self._block_log, self._block_start = recording.name, self._frames_read
            self._frames_read += len(delivery.block)
            yield delivery

    def _switch_to(self, vehicle: str | int) -> None:
        self._vehicle = vehicle

    def _take(self, records: Sequence[Record]) -> None:
        """They are one block's, so its frames all have the same monitors."""
        frames = [record for record in records if isinstance(record, FrameRecord)]
        if frames:
            self._count_verdicts(frames)
        if len(frames) < len(records):
            events = ((at, record) for at, record in enumerate(records) if isinstance(record, Event))
            for events_before, (at, event) in enumerate(events):
                self._pass_frames(at - events_before)
                self._take_event(event)
        self._pass_frames(len(frames))
        for episode in self._open.values():
            if frames and episode.vehicle == self._vehicle:
                episode.last_frame = self._frame

    def _count_verdicts(self, frames: Sequence[FrameRecord]) -> None:
        first = frames[0]
        field_of = dict(zip(first.__struct_encode_fields__, first.__struct_fields__, strict=True))
        for monitor in verdicts_of(first):
            self.frames[monitor].update(map(attrgetter(f"{field_of[monitor]}.alarm"), frames))

    def _pass_frames(self, count: int) -> None:
        """Move to the last of the block's first `count` frames."""
        if count:
            self._frame, self._log = self._block_start + count - 1, self._block_log

    def _take_event(self, event: Event) -> None:
        if not isinstance(event, AlarmEvent):
            return
        if event.phase == "open":
            self._open[event.id] = Episode(self._log, self._vehicle, event, self._frame, self._frame)
            self.episodes[str(event.monitor)].append(self._open[event.id])
        elif event.phase == "update":
            self._open[event.id].event = event
        elif ended := self._open.pop(event.id, None):
            ended.last_frame, ended.end_time = self._frame, event.time


def unmatched(episodes: Sequence[Episode], others: Sequence[Episode]) -> list[Episode]:
    """Those that share no frame with any of the others, which are in the order that they began."""
    alone = []
    begun, reach = 0, -1
    for episode in sorted(episodes, key=lambda episode: episode.last_frame):
        while begun < len(others) and others[begun].first_frame <= episode.last_frame:
            begun, reach = begun + 1, max(reach, others[begun].last_frame)
        if reach < episode.first_frame:
            alone.append(episode)
    return alone
