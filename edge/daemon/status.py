"""What a daemon says about itself: in its state folder for `roadwatch status`, and as its heartbeat."""

import time
from typing import Any, Literal

import msgspec

from edge.bundle.manifest import BUNDLE_FORMAT_VERSION
from edge.journal.entries import JournalHealth
from edge.scoring.alarms import ListedAlarm
from edge.system.state import StateFolder
from edge.update.status import UpdateStatus, read_status

STATUS_FORMAT_VERSION = 1
UNRESPONSIVE_AFTER_S = 10.0

SourceHealth = Literal["waiting", "live", "blind", "parked", "silent", "absent", "unknown"]


class MonitorStatus(msgspec.Struct):
    alarm: bool | None = None
    verdict: dict[str, Any] | None = None
    """As in the last frame record, while the source is live."""
    is_waiting: bool = False
    """It is unknown for a reason that is to be expected."""
    passing: list[str] = []
    """The checks that have lately passed, as alarms name them. An empty name stands for all of its checks."""


class SourceStatus(msgspec.Struct, kw_only=True):
    port: str
    format: str
    state: SourceHealth
    problem: str | None
    rate_hz: float
    period_s: float = 0.0
    """The usual time between two reads that gave frames."""
    age_s: float | None
    frames: int
    corrupt: int
    lost: int
    repeated: int
    restarts: int
    monitors: dict[str, MonitorStatus]
    alarms: list[ListedAlarm] = []


class MemoryStatus(msgspec.Struct):
    resident_mib: float
    peak_mib: float
    budget_mib: float


class UplinkStatus(msgspec.Struct):
    broker: str
    connected: bool
    delivered: int
    problem: str | None
    protocol: str = "3.1.1"


class Status(msgspec.Struct, kw_only=True):
    format_version: int = STATUS_FORMAT_VERSION
    daemon: Literal["running", "unresponsive", "stopped"] = "running"
    pid: int | None = None
    run: str | None = None
    """New at each start. It begins every id of that run."""
    board: str | None = None
    software: str | None = None
    newest_bundle_format: int = BUNDLE_FORMAT_VERSION
    gateway_time: float | None = None
    run_started: float | None = None
    """The true time at an uptime of 0, once that is known."""
    monotonic_s: float | None = None
    uptime_s: float | None = None
    bundle: str | None = None
    update: UpdateStatus | None = None
    sources: dict[str, SourceStatus] = {}
    unbound: dict[str, str] = {}
    """The monitors that read no source, and why."""
    memory: MemoryStatus | None = None
    journal: JournalHealth | None = None
    uplink: UplinkStatus | None = None
    stdout_dropped: int = 0

    @property
    def is_idle(self) -> bool:
        is_off = (source.state in ("parked", "silent", "absent") for source in self.sources.values())
        return self.daemon == "running" and all(is_off)


def current_status(state: StateFolder) -> Status:
    """The daemon's last word. If that is not fresh, its counts stand but its levels are unknown.

    Raises RoadwatchError or OSError.
    """
    state.check()
    is_locked = state.is_locked()
    try:
        status = msgspec.json.decode(state.status_document(is_locked), type=Status)
    except (FileNotFoundError, ValueError):  # It is never synced, so a power cut may leave anything in it.
        status = Status(daemon="stopped")
    is_fresh = 0 <= time.monotonic() - (status.monotonic_s or 0) < UNRESPONSIVE_AFTER_S
    if is_locked and status.daemon == "running" and is_fresh:
        return status
    if is_locked and status.daemon == "running":
        status.daemon = "unresponsive"
    else:
        status.daemon, status.pid = "stopped", None
    update = read_status(state)
    if update.bundle or status.update or not status.run:  # With no update store, the daemon ran a fixed bundle.
        status.bundle, status.update = update.bundle, update
    for source in status.sources.values():
        source.state, source.rate_hz, source.age_s = "unknown", 0.0, None
        source.monitors = {name: MonitorStatus() for name in source.monitors}
    if status.uplink:
        status.uplink.connected = False
    return status
