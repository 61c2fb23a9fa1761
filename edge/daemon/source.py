"""One configured source: its port, which may come and go, its decoder, and its health."""

import logging
import math
import time
from collections.abc import Mapping, Sequence

import msgspec

from edge.daemon.config import SourceSettings
from edge.daemon.frame_rate import FrameRate
from edge.daemon.outages import NO_FRAME, Outages
from edge.daemon.parking import Parking
from edge.daemon.status import MonitorStatus, SourceHealth, SourceStatus
from edge.scoring.pipeline import Pipeline
from edge.scoring.records import Event, Unscored, Verdict
from edge.scoring.states import SourceStates
from firmware_bridge.errors import RoadwatchError, say_once
from firmware_bridge.formats.registry import BUS_FORMATS, FORMATS
from firmware_bridge.frames import Block
from firmware_bridge.transports.transport import NotSilentError, PortAbsentError, PortError, Transport, open_transport

_SAMPLE_BYTES = 160
LONGEST_HOLD_S = 1.2
"""How long a table's first rows may wait for the next ones to show what they mean."""
REST_S = 0.05
"""Waking costs far more than scoring a frame, so a fast line is left alone for this long after each read."""
_LEAST_RESTED_HZ = 30.0
_MOST_RESTED_BYTES = 8192  # Every kind of port holds this much. A line that fills it sooner is read at once.
_UNKNOWN = Unscored("unknown", None, "its source is not live")

log = logging.getLogger(__name__)


class Source:
    def __init__(self, name: str, settings: SourceSettings, states: SourceStates, now_s: float) -> None:
        """`states` holds what the last run knew of it. Raises RoadwatchError or OSError. The port is not opened yet."""
        self.name, self.settings = name, settings
        self.port: Transport | None = None
        self.outages = Outages(name, states)
        self.verdicts: Mapping[str, Sequence[Verdict]] = {}
        """These are the verdicts on its last block."""
        self.problems = states.own_alarms["problem"]
        self.scoring_problem: str | None = None
        self._states, state = states, states.own
        self._parking = Parking(settings.facts, state) if settings.format in BUS_FORMATS else None
        self._port_problem: PortError | None = None
        self._is_reached = False
        self._decoder = settings.decoder()
        if log_path := settings.columns_from:
            from firmware_bridge.logs import Log  # Few sources need the code that reads files.

            if log_path.is_dir():
                raise RoadwatchError(f"{log_path} is a folder. Take the columns from one log in it.")
            self._decoder.assume(Log(log_path, settings).layout().preamble)
        elif state.preamble and not settings.columns and _are_alike(state.format, settings.format):
            self._decoder.assume(state.preamble, stated=False)
        self._rate = FrameRate(now_s, settings.stale_after_s, state)
        self._decoder.reset()
        self._last_bytes_s = -math.inf
        self.release_due_s = math.inf
        """When to call `release`."""
        self.rests_until_s = -math.inf
        self._sample = b""

    def open(self, *, must_be_usable: bool = False) -> None:
        """Try the port. Raises PortError only if it must be usable, and is there but cannot be."""
        try:
            self.port = open_transport(self.settings.address, self.settings.line)
        except PortError as error:
            if must_be_usable and not isinstance(error, PortAbsentError):
                raise
            self._wait_for_port(error)
            return
        if self.settings.greeting:
            self.port.offer(self.settings.greeting.encode())
        self._is_reached = False
        self._notice_connection()

    def lose_port(self, error: PortAbsentError) -> list[Event]:
        """Call this when `read` fails. A connection that never came about is like a port that is absent."""
        self._notice_connection()
        self.close()
        if self._is_reached and not isinstance(error, NotSilentError):
            return self._lose(str(error))
        self._wait_for_port(error)
        return []

    @property
    def is_polled(self) -> bool:
        return self._decoder.next_request_s < math.inf

    @property
    def is_off(self) -> bool:
        return self.outages.now == "lost"

    def ask(self, now_s: float) -> float:
        """Send a polled device its next request, if that is due. Returns when to call again."""
        if self.port and now_s >= self._decoder.next_request_s:
            self.port.offer(self._decoder.request(now_s))
        return self._decoder.next_request_s

    def read(self, now_s: float) -> list[Block]:
        """The frames that have arrived, with that time. Call it when the port is readable. Raises PortAbsentError."""
        data = self.port.read() if self.port else b""
        if not self._is_reached:
            self._notice_connection()
        if not data:
            return []
        follows_silence = now_s - self._last_bytes_s >= self.settings.blind_after_s
        self._sample = (self._sample + data[-_SAMPLE_BYTES:])[-_SAMPLE_BYTES:]
        try:
            blocks = self._decoder.feed(data)
            if self._decoder.is_holding:
                blocks += self._decoder.flush(only_if_sure=True)
        except Exception as error:  # noqa: BLE001  (nothing that a device sends may end the daemon)
            self.scoring_problem, blocks = f"Its bytes could not be decoded: {error}", []
            self._decoder.counts.corrupt += 1
            self._decoder.reset()
        if self._decoder.why_asleep and not blocks:
            self.outages.unknown_since_s.pop(NO_FRAME, None)
            return []
        self._last_bytes_s = now_s
        self.release_due_s = min(self.release_due_s, now_s + LONGEST_HOLD_S) if self._decoder.is_holding else math.inf
        if blocks:
            waited_s = now_s - (self._rate.last_s or 0)
            self._stamp(blocks, now_s)
            if self._may_rest(sum(map(len, blocks)), len(data), waited_s):
                self.rests_until_s = now_s + REST_S
        elif self._decoder.is_holding:
            self.outages.unknown_since_s.pop(NO_FRAME, None)
        elif self.outages.now == "lost" or self._rate.last_s is None:
            since_s = self.outages.unknown_since_s  # A slow logger's header, then part of a row, is no blindness.
            since_s[NO_FRAME] = now_s if follows_silence else since_s.get(NO_FRAME, now_s)
        return blocks

    def release(self, now_s: float) -> list[Block]:
        """The frames that were held back in doubt, read by what is known so far."""
        self.release_due_s = math.inf
        if blocks := self._decoder.flush():
            self._stamp(blocks, now_s)
        return blocks

    def _may_rest(self, frames: int, size_bytes: int, waited_s: float) -> bool:
        """Only a fast line that cannot fill its port rests. A polled device and a port with a timer never do."""
        is_fast = frames > _LEAST_RESTED_HZ * waited_s and self._rate.rate_hz > _LEAST_RESTED_HZ
        if not is_fast or self.is_polled or not self.port or self.port.next_read_s < math.inf:
            return False
        return size_bytes * REST_S < _MOST_RESTED_BYTES * waited_s

    def _stamp(self, blocks: list[Block], now_s: float) -> None:
        """Frames that gathered during a rest are spread evenly across it."""
        frames, since_s = sum(map(len, blocks)), self._rate.last_s or 0.0
        if since_s < self.rests_until_s <= now_s < self.rests_until_s + REST_S:
            arrivals_s = [now_s - (now_s - since_s) * later / frames for later in reversed(range(frames))]
        else:
            arrivals_s = [now_s] * frames
        for arrival_s in dict.fromkeys(arrivals_s):
            self._rate.beat(arrival_s)
        for block in blocks:
            block.arrival_s, arrivals_s = arrivals_s[: len(block)], arrivals_s[len(block) :]
            if self._parking:
                self._parking.see(block, now_s)
            if block.plan and block.plan.problem:
                say_once(f"{self.name}: {block.plan.problem}. Scoring goes on.")

    def close(self) -> None:
        if self.port:
            self.port.close()
        self.port = None
        self._decoder.reset()

    def tick(self, now_s: float) -> list[Event]:
        """Call this once a second. Returns the event of a source that has just gone stale."""
        self._rate.tick(now_s, self._decoder.counts.frames)
        if self.port is None:
            self.open()
        self._notice_connection()
        if isinstance(self._port_problem, NotSilentError):
            return self.outages.go_blind(str(self._port_problem), b"")
        if not self._rate.is_stale(now_s) or self._decoder.is_holding:
            return []
        # A source that is blind already may send its useless bytes slowly.
        patience_s = self.settings.blind_after_s if self.outages.now == "blind" else 0.0
        if self.port is None or now_s - self._last_bytes_s > max(self._rate.stale_after_s() / 2, patience_s):
            return self._lose(str(self._port_problem or self._why_no_frames()))
        return [] if self.outages.now == "lost" else self.outages.go_blind(self._why_no_frames(), self._sample)

    def next_tick_s(self, now_s: float, period_s: float) -> float:
        """Tick early if the source goes stale within a period, so that no outage passes between two ticks."""
        return min(now_s + period_s, self.release_due_s, self._rate.goes_stale_s(now_s, period_s))

    def check_for_blindness(self, now_s: float) -> list[Event]:
        """Call this after bytes have come, while any of them have given no verdict."""
        since_s = self.outages.unknown_since_s
        due_s = now_s - self.settings.blind_after_s
        # Part of a row says nothing about a monitor, which may well have a verdict on the whole of it.
        blind = [
            name for name in since_s if since_s[name] <= due_s and (name == NO_FRAME or self._rate.last_s == now_s)
        ]
        if not blind or self.outages.now == "blind":
            return []
        reasons = [
            f"{name} has no verdict: {msgspec.to_builtins(self.verdicts[name][-1]).get('reason')}."
            for name in blind
            if name != NO_FRAME
        ]
        return self.outages.go_blind(self.scoring_problem or " ".join(reasons) or self._why_no_frames(), self._sample)

    def alarms(self, monitors: Sequence[str]) -> dict[str, bool | None]:
        """The state of each of these monitors now, which is unknown unless the source is live."""
        return {name: verdict.alarm if (verdict := self._current(name)) else None for name in monitors}

    def status(self, pipeline: Pipeline, now_s: float) -> SourceStatus:
        last_s, rate_hz = self._rate.last_s, self._rate.rate_hz
        limit_hz = self._decoder.max_rate_hz  # A faster source is still read, in bounded turns.
        too_fast = f"It sends more than the limit of {limit_hz:,} frames a second." if rate_hz > limit_hz else None
        return SourceStatus(
            port=str(self.settings.port),
            format=self.settings.format,
            state=self._health(),
            problem=str(self._port_problem or "") or self.scoring_problem or self.outages.reason or too_fast,
            rate_hz=round(rate_hz, 2),
            period_s=round(self._rate.period.seconds, 3),
            age_s=None if last_s is None else round(now_s - last_s, 2),
            monitors={name: self._monitor_status(pipeline, name) for name in pipeline.monitors_of(self.name)},
            alarms=self._states.listed_alarms(now_s),
            **msgspec.structs.asdict(self._decoder.counts),
        )

    def _lose(self, reason: str) -> list[Event]:
        if self._parking and self.is_polled and self._decoder.why_asleep:
            self._parking.see_key_off()
        if self._parking and self._parking.is_parked and self.port and self._is_reached:
            return self.outages.park(reason)
        # Instruments are switched off every day, so one that was sending and then stops calls nobody.
        return self.outages.lose(reason, "service" if self._parking or self._rate.last_s is None else "note")

    def _wait_for_port(self, error: PortError) -> None:
        if str(error) != str(self._port_problem):
            log.warning(f"{self.name}: {error} Waiting for it, and trying again every second.")
        self._port_problem = error

    def _notice_connection(self) -> None:
        if self.port and self.port.is_connected and not self._is_reached:
            self._is_reached, self._port_problem = True, None
            log.info(f"{self.name}: reading {self.settings.device or self.settings.format} from {self.settings.port}.")

    def _monitor_status(self, pipeline: Pipeline, monitor: str) -> MonitorStatus:
        if (verdict := self._current(monitor)) is None:
            return MonitorStatus(passing=pipeline.passing_checks(self.name, monitor, _UNKNOWN))
        passing = pipeline.passing_checks(self.name, monitor, verdict)
        return MonitorStatus(verdict.alarm, msgspec.to_builtins(verdict), verdict.is_waiting, passing)

    def _current(self, monitor: str) -> Verdict | None:
        is_fresh = self.outages.now != "lost" and self.port and not self._rate.is_stale(time.monotonic())
        return self.verdicts[monitor][-1] if is_fresh and monitor in self.verdicts else None

    def _health(self) -> SourceHealth:
        if self.port is None or not self._is_reached:
            return "blind" if isinstance(self._port_problem, NotSilentError) else "absent"
        if self.outages.is_parked:
            return "parked"
        if self.outages.now:
            return "silent" if self.outages.now == "lost" else "blind"
        return "waiting" if self._rate.last_s is None else "live"

    def _why_no_frames(self) -> str:
        if self._decoder.why_asleep:
            return self._decoder.why_asleep
        if self._last_bytes_s <= (self._rate.last_s or -math.inf):
            if self.is_polled:
                return "It does not answer. Check its power, its cable and its baud rate."
            return (self.port and self.port.why_silent) or "It sends nothing. Check its power and its cable."
        return f"Bytes came, but no {self.settings.format} frame: {self._decoder.why_no_frames().rstrip('.')}."


def _are_alike(format_name: str, other: str) -> bool:
    """Whether two formats are read alike. A table's layout is named after its header, whatever was configured."""
    return format_name in FORMATS and FORMATS[format_name].decoder == FORMATS[other].decoder
