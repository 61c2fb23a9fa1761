"""Remembering what each monitor has read lately, and cutting a clip from that around each alarm that wants one."""

import math
import time
from array import array
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np

from edge.daemon.mqtt import MESSAGE_FORMAT_VERSION
from edge.daemon.sinks.sink import Sink
from edge.daemon.status import Status
from edge.journal.clips import NewClip
from edge.journal.entries import with_fields
from edge.journal.writer import Journal
from edge.recordings.clips import Clip, facts_for_monitors
from edge.scoring.monitor import Readings
from edge.scoring.pipeline import MAX_BLOCK_ROWS, Pipeline, Scored
from edge.scoring.records import Event
from firmware_bridge.channels import LATITUDE, LONGITUDE, find_columns
from firmware_bridge.frames import Block, Channel, Floats
from firmware_bridge.timing import is_date

VALUES_BEFORE = 32_768
"""A small fault takes hours to confirm, so its clip goes back as far as these reach."""
BEFORE_A_PLUME_S = 420.0
"""Long enough to find the background, after an analyser's settling."""
AFTER_S = 60.0
AFTER_A_FAULT_S = 600.0
"""A fault's clip is sent again with this much, as a minute is soon enough for people but too little for training."""
DRAFT_EVERY_S = 20
"""Until a clip is first sent, a draft of it is kept in the journal, in case the power is cut."""
SILENT_S = 10.0
_MAX_OPEN_CLIPS = 16
_BYTES_A_VALUE = 8


@dataclass(eq=False)
class _OpenClip:
    clip: Clip
    is_fault: bool
    alarm_clock_s: float
    alarm_row: int
    after_s: float = AFTER_S
    sent_after_s: float = -math.inf
    ticks: int = 0


class _Recent:
    """One monitor's latest rows."""

    def __init__(self, channels: tuple[Channel, ...]) -> None:
        self.channels = channels
        self.open_clips: list[_OpenClip] = []
        self.clock_s, self.values = array("d"), bytearray()
        self.rows_kept = max(VALUES_BEFORE // (1 + len(channels)), 2)
        self.silent_s = 0

    def trim(self) -> None:
        needed_from = min([len(self.clock_s), *(clip.alarm_row + 1 for clip in self.open_clips)]) - self.rows_kept
        if needed_from > 0:
            del self.clock_s[:needed_from], self.values[: needed_from * len(self.channels) * _BYTES_A_VALUE]
            for clip in self.open_clips:
                clip.alarm_row -= needed_from

    def is_whole(self, clip: _OpenClip) -> bool:
        rows_after = len(self.clock_s) - clip.alarm_row
        return self.clock_s[-1] - clip.alarm_clock_s >= clip.after_s or 8 * rows_after > self.rows_kept

    def cut(self, clip: _OpenClip) -> tuple[Clip, Floats]:
        first = max(clip.alarm_row + 1 - self.rows_kept, 0)
        rows = slice(first, clip.alarm_row + 2 + self.rows_kept // 8)
        since_alarm_s = np.array(self.clock_s[rows]) - clip.alarm_clock_s
        values = np.frombuffer(bytes(self.values)).reshape(-1, len(self.channels))[rows]
        kept = (since_alarm_s <= clip.after_s) & (since_alarm_s >= (-math.inf if clip.is_fault else -BEFORE_A_PLUME_S))
        kept[clip.alarm_row - first] = True  # Some rows are kept, however far apart they are.
        columns = {
            channel: column
            for channel, column in zip(self.channels, values[kept].T, strict=True)
            if not np.isnan(column).all() and not (clip.is_fault and _is_position(channel))
        }
        times_s = np.round(since_alarm_s[kept] + clip.clip.time, 6)
        about = msgspec.structs.replace(clip.clip, channels=tuple(columns), after_s=float(since_alarm_s[kept][-1]))
        return about, np.stack([times_s, *columns.values()], 1)


class ClipCutter(Sink):
    """A clip holds only what its monitor read, so no other column of a device can leave the vehicle in one."""

    def __init__(self, pipeline: Pipeline, journal: Journal, vehicle: str) -> None:
        self._pipeline, self._journal, self._vehicle = pipeline, journal, vehicle
        self._recent: dict[tuple[str, str], _Recent] = {}
        self._to_trim_or_cut: set[_Recent] = set()
        pipeline.on_readings = self._remember

    def take_frames(self, block: Block, scored: Scored) -> None:
        for row, event in scored.row_events:
            if event.wants_clip:
                self._open(event, scored.clock_s[row], scored.kinds)
        for recent in tuple(self._to_trim_or_cut):
            for clip in recent.open_clips:
                if clip.is_fault and clip.after_s < AFTER_A_FAULT_S and recent.is_whole(clip):
                    self._send(recent, clip)
                    clip.after_s = AFTER_A_FAULT_S
            self._finish(recent, [clip for clip in recent.open_clips if recent.is_whole(clip)])
            for clip in recent.open_clips:
                if not clip.ticks and clip.sent_after_s < 0:
                    clip.ticks = 1
                    self._send(recent, clip, is_draft=True)

    def tick(self, status: Status, now_s: float) -> None:
        for recent in self._recent.values():
            recent.silent_s += 1
            if recent.silent_s > SILENT_S:
                self._finish(recent, recent.open_clips)
            for clip in recent.open_clips:
                clip.ticks += 1
                if not clip.ticks % DRAFT_EVERY_S and clip.sent_after_s < 0:
                    self._send(recent, clip, is_draft=True)

    def close(self, status: Status) -> None:
        for recent in self._recent.values():
            self._finish(recent, recent.open_clips)
        self._journal.flush()

    def _remember(self, source: str, monitor: str, channels: tuple[Channel, ...], readings: Readings) -> None:
        recent = self._recent.get((source, monitor))
        if recent is None or recent.channels != channels:
            if recent:
                self._finish(recent, recent.open_clips)
            recent = self._recent[source, monitor] = _Recent(channels)
        recent.values += readings.values.tobytes()
        recent.clock_s.extend(readings.clock_s)
        recent.silent_s = 0
        if len(recent.clock_s) > recent.rows_kept + MAX_BLOCK_ROWS:
            self._to_trim_or_cut.add(recent)

    def _open(self, event: Event, clock_s: float, kinds: Mapping[str, str]) -> None:
        source, monitor = str(event.source), str(event.monitor)
        recent = self._recent.get((source, monitor))
        if recent is None or monitor not in kinds or len(recent.open_clips) >= _MAX_OPEN_CLIPS:
            return
        clock_s = min(max(clock_s, recent.clock_s[0]), recent.clock_s[-1])  # Joined rows trail their frames.
        alarm_time = event.time if is_date(event.time) else round(time.time(), 3)
        facts = facts_for_monitors(self._pipeline.facts_of(source).stated())
        clip = Clip(id=event.id, monitor=monitor, kind=kinds[monitor], time=alarm_time, facts=facts, channels=())
        row = bisect_right(recent.clock_s, clock_s) - 1
        recent.open_clips.append(_OpenClip(clip, event.event == "fault_raised", clock_s, row))
        self._to_trim_or_cut.add(recent)

    def _finish(self, recent: _Recent, clips: list[_OpenClip]) -> None:
        for clip in clips:
            self._send(recent, clip)
        recent.open_clips = [clip for clip in recent.open_clips if clip not in clips]
        if not recent.open_clips:
            self._to_trim_or_cut.discard(recent)
        recent.trim()

    def _send(self, recent: _Recent, clip: _OpenClip, *, is_draft: bool = False) -> None:
        about, rows = recent.cut(clip)
        if about.channels and about.after_s > clip.sent_after_s:
            clip.sent_after_s = clip.sent_after_s if is_draft else about.after_s
            self._journal.add_clip(NewClip(about.id, about.monitor, partial(self._message, about, rows), is_draft))

    def _message(self, clip: Clip, rows: Floats) -> bytes:
        message_id = f"{clip.id}-clip-{clip.after_s:g}"
        common = {"format_version": MESSAGE_FORMAT_VERSION, "vehicle": self._vehicle, "message_id": message_id}
        return with_fields(msgspec.json.encode(clip.with_rows(rows)), **common)


def _is_position(channel: Channel) -> bool:
    return find_columns([LATITUDE, LONGITUDE], [channel]) != [None, None]
