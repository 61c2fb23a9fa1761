"""The loop that reads sources, scores their frames and hands the records to sinks. It waits for nothing but input."""

import logging
import math
import os
import select
import sys
import time
from itertools import pairwise

from edge import __version__
from edge.daemon.config import board_name
from edge.daemon.run_clock import RunClock
from edge.daemon.scorer import LiveScorer
from edge.daemon.sinks.journal import Announcer
from edge.daemon.sinks.sink import Sink, Sinks
from edge.daemon.source import Source
from edge.daemon.status import MemoryStatus, Status
from edge.scoring.pipeline import MAX_BLOCK_ROWS, Scored
from edge.scoring.records import Event
from edge.system.memory import peak_resident_mib, resident_mib
from edge.system.systemd import notify
from edge.system.wakeup import Wakeup
from firmware_bridge.frames import Block
from firmware_bridge.transports.transport import PortAbsentError

TICK_S = 1.0

log = logging.getLogger(__name__)


class Daemon:
    def __init__(
        self, run: str, sources: list[Source], scorer: LiveScorer, sinks: list[Sink], wakeup: Wakeup, budget_mib: float
    ) -> None:
        self._run, self._sources, self._scorer, self._wakeup = run, sources, scorer, wakeup
        self._sinks = Sinks(sinks, scorer.report)
        self._budget_mib = budget_mib
        self._clock, self._board = RunClock(), board_name()
        self._announcer = Announcer(run, self._clock, self._sinks, scorer.pipeline)
        self._next_tick_s = time.monotonic()
        self._frames_left = sys.maxsize
        self._open: dict[int, Source] = {}
        self._polled: list[Source] = []
        self._timed: list[Source] = []
        self._said_over_budget = False

    def run(self, frame_limit: int | None) -> None:
        """Score until a signal or the limit, then end every source and flush."""
        self._frames_left = frame_limit or sys.maxsize
        try:
            self._tick(self._next_tick_s)
            notify(b"READY=1")
            while self._frames_left and not self._wakeup.stop_requested:
                self._turn()
        finally:
            self._shut_down()

    def _turn(self) -> None:
        """Each port gets one bounded read, so that a flood on one starves neither the others nor the watchdog."""
        blocked = [descriptor for sink in self._sinks.all for descriptor in sink.blocked_on]
        due_s = self._ask_devices()
        now_s, watched = time.monotonic(), [self._wakeup.descriptor]
        for descriptor, source in self._open.items():
            if now_s < source.rests_until_s:
                due_s = min(due_s, source.rests_until_s)
            else:
                watched.append(descriptor)
        readable, writable, _ = select.select(watched, blocked, (), max(due_s - now_s, 0))
        for descriptor in readable:
            if descriptor in self._open:
                self._read(self._open[descriptor])
            else:
                self._wakeup.clear()
                self._catch_up()
        if writable:
            self._catch_up()
        if (now_s := time.monotonic()) >= due_s:
            for source in self._timed:
                if source.port and now_s >= source.port.next_read_s:
                    self._read(source)
            self._announcer.release()
            if now_s >= self._next_tick_s:
                self._tick(now_s)

    def _ask_devices(self) -> float:
        """Returns when the loop is next due. A source that is off waits for the ticks, so a parked gateway sleeps."""
        due_s = min(self._next_tick_s, self._announcer.next_deadline_s)
        for source in self._polled:
            ask_s = source.ask(time.monotonic())
            due_s = due_s if source.is_off else min(due_s, ask_s)
        for source in self._timed:
            due_s = due_s if source.is_off or not source.port else min(due_s, source.port.next_read_s)
        return due_s

    def _read(self, source: Source) -> None:
        now_s = time.monotonic()
        try:
            blocks = source.read(now_s)
        except PortAbsentError as error:
            self._take(source, source.release(now_s), now_s)
            self._announce_outage(source, source.lose_port(error))
            self._watch_open_ports()
            return
        self._take(source, blocks, now_s)
        if source.outages.unknown_since_s:
            self._announcer.announce(source.check_for_blindness(now_s))

    def _take(self, source: Source, blocks: list[Block], now_s: float) -> None:
        for block in blocks:
            if self._clock.true_start is None:
                self._clock.see(block)
            rows = min(len(block.seq), self._frames_left)
            self._frames_left -= rows
            if len(block.seq) == rows <= MAX_BLOCK_ROWS:
                self._score(source, block, now_s)
                continue
            # Blocks are scored in pieces, since records take far more memory than their lines.
            for start in range(0, rows, MAX_BLOCK_ROWS):
                self._score(source, block[start : min(start + MAX_BLOCK_ROWS, rows)], now_s)
                self._announcer.release()

    def _score(self, source: Source, block: Block, now_s: float) -> None:
        scorer = self._scorer
        scored = scorer.score(source, block, now_s)
        if scored.row_events or scorer.events:
            self._hand_over_with_events(block, scored)
        else:
            self._hand_over(block, scored)
        if scorer.has_new_layout:
            scorer.has_new_layout = False
            self._announcer.save_states()
        scorer.show_to_trials(source, block, scored)

    def _hand_over(self, block: Block, scored: Scored) -> None:
        self._sinks.tell_each(lambda sink: sink.take_frames(block, scored))

    def _hand_over_with_events(self, block: Block, scored: Scored) -> None:
        """Each event follows the frame that raised it."""
        earlier = self._scorer.take_events()
        if self._announcer.waits_for_sync:
            # Events that wait for a sync trail their frames anyway, so a block's can share one write and one sync.
            self._hand_over(block, scored)
            self._announcer.announce([*earlier, *scored.events])
            return
        self._announcer.announce(earlier)
        for start, stop in pairwise(sorted({0, len(block), *(row + 1 for row, _ in scored.row_events)})):
            self._hand_over(block[start:stop], scored[start:stop])
            self._announcer.announce([event for row, event in scored.row_events if row + 1 == stop])

    def _announce_outage(self, source: Source, events: list[Event]) -> None:
        """No frames are coming, so what cannot span a break is closed first."""
        if events:
            self._announcer.announce([*self._scorer.pipeline.interrupt(source.name), *events])

    def _catch_up(self) -> None:
        self._announcer.release()
        self._sinks.tell_each(lambda sink: sink.catch_up())

    def _tick(self, now_s: float) -> None:
        """The watchdog is fed from here, so it is fed for just as long as the loop turns."""
        for source in self._sources:
            if now_s >= source.release_due_s:
                self._take(source, source.release(now_s), now_s)
        self._next_tick_s = min(source.next_tick_s(now_s, TICK_S) for source in self._sources)
        self._scorer.tick()
        self._clock.tick()
        self._announcer.announce([*self._clock.take_events(), *self._scorer.take_events()])
        for source in self._sources:
            self._announce_outage(source, source.tick(now_s))
        self._watch_open_ports()
        status = self._status(now_s)
        self._sinks.tell_each(lambda sink: sink.tick(status, now_s))
        if status.memory and status.memory.resident_mib > self._budget_mib and not self._said_over_budget:
            self._said_over_budget = True
            log.warning(f"The daemon uses {status.memory.resident_mib:g} MiB, over its budget of {self._budget_mib:g}.")
        notify(b"WATCHDOG=1")

    def _watch_open_ports(self) -> None:
        ports = [(source.port, source) for source in self._sources if source.port]
        self._open = {port.descriptor: source for port, source in ports if port.next_read_s == math.inf}
        self._timed = [source for port, source in ports if port.next_read_s < math.inf]
        self._polled = [source for source in self._open.values() if source.is_polled]

    def _status(self, now_s: float) -> Status:
        scorer, stamp = self._scorer, self._clock.stamp()
        status = Status(
            pid=os.getpid(),
            run=self._run,
            board=self._board,
            software=__version__,
            gateway_time=stamp.gateway_time,
            run_started=stamp.run_started,
            monotonic_s=now_s,
            uptime_s=stamp.uptime_s,
            bundle=scorer.pipeline.bundle.version,
            update=scorer.supervisor.status() if scorer.supervisor else None,
            sources={each.name: each.status(scorer.pipeline, now_s) for each in self._sources},
            unbound=scorer.unbound(),
            memory=MemoryStatus(round(resident_mib(), 1), round(peak_resident_mib(), 1), self._budget_mib),
        )
        self._sinks.tell_each(lambda sink: sink.describe(status))
        return status

    def _shut_down(self) -> None:
        notify(b"STOPPING=1")
        # A port that was resting may hold frames that came before the signal.
        for descriptor, source in list(self._open.items()) if self._frames_left else ():
            if source.rests_until_s > -math.inf and select.select([descriptor], (), (), 0)[0]:
                self._read(source)
        for source in self._sources:
            self._take(source, source.release(time.monotonic()), time.monotonic())
        self._scorer.tick()  # This lets the frames of the last second count towards a bundle's probation.
        closing = [event for source in self._sources for event in self._scorer.pipeline.interrupt(source.name)]
        self._announcer.announce([*self._scorer.take_events(), *closing])
        self._announcer.close()
        self._sinks.tell_each(lambda sink: sink.close(self._status(time.monotonic())), last_first=True)
