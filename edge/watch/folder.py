"""What the page reads of a state folder: the parts that it shows of the daemon's status, and the journal's plumes."""

from contextlib import suppress

import msgspec

from edge.journal.database import reading
from edge.scoring.records import Severity
from edge.system.state import StateFolder
from firmware_bridge.errors import RoadwatchError

_EVENTS_AT_ONCE = 1000


class Reading(msgspec.Struct):
    """A verdict. Only one on methane has a `ch4_ppm`."""

    level: str | None = None
    ch4_ppm: float | msgspec.UnsetType | None = msgspec.UNSET
    background_ppm: float | None = None
    lat: float | None = None
    lon: float | None = None
    marks: tuple[str, ...] = ()
    reason: str | None = None
    vehicle_lat: float | None = None
    vehicle_lon: float | None = None

    @property
    def vehicle_place(self) -> tuple[float, float] | None:
        """With an inlet delay, `lat` and `lon` are where the vehicle was, and not where it is."""
        lat, lon = (self.lat, self.lon) if self.vehicle_lat is None else (self.vehicle_lat, self.vehicle_lon)
        return None if lat is None or lon is None else (lat, lon)


class ShownMonitor(msgspec.Struct):
    alarm: bool | None = None
    verdict: Reading | None = None
    is_waiting: bool = False


class ShownAlarm(msgspec.Struct):
    id: str
    event: str
    text: str
    title: str = ""
    advice: str = ""
    severity: Severity = "service"


class ShownSource(msgspec.Struct):
    state: str
    problem: str | None
    rate_hz: float
    age_s: float | None
    monitors: dict[str, ShownMonitor]
    period_s: float = 0.0
    alarms: list[ShownAlarm] = []


class ShownJournal(msgspec.Struct):
    problem: str | None = None


class ShownStatus(msgspec.Struct):
    daemon: str = "stopped"
    run: str | None = None
    """It begins the id of each plume since the daemon started."""
    monotonic_s: float = 0.0
    sources: dict[str, ShownSource] = {}
    journal: ShownJournal | None = None


class PlumeEvent(msgspec.Struct):
    event: str
    id: str
    level: str
    max_ch4_ppm: float
    time: float | None = None
    peak_time: float | None = None
    lat: float | None = None
    lon: float | None = None


def read_status(state: StateFolder) -> ShownStatus:
    """One that cannot be read, or that a killed daemon left, is that of a stopped daemon."""
    with suppress(OSError, ValueError):
        is_running = state.is_locked()
        status = msgspec.json.decode(state.status_document(is_running), type=ShownStatus)
        return status if is_running else msgspec.structs.replace(status, daemon="stopped")
    return ShownStatus()


class PlumeFeed:
    def __init__(self, state: StateFolder) -> None:
        self._state, self._last_number = state, 0

    def take_new(self) -> list[tuple[float, PlumeEvent]]:
        """Each with the gateway's time. The journal is held only for this instant, so its daemon never waits."""
        try:
            with reading(self._state.path) as journal:
                [(newest,)] = journal.execute("SELECT coalesce(max(number), 0) FROM events").fetchall()
                # A journal that took a damaged one's place counts from the start again.
                after = max(self._last_number if newest >= self._last_number else 0, newest - _EVENTS_AT_ONCE)
                query = "SELECT gateway_time, record FROM events WHERE number > ? AND number <= ? ORDER BY number"
                rows = journal.execute(query, (after, newest)).fetchall()
        except RoadwatchError:  # There is none yet, or the daemon reports its trouble in the status.
            return []
        self._last_number, plumes = newest, []
        for gateway_time, record in rows:
            with suppress(ValueError, TypeError):  # The event is of another kind.
                plumes.append((gateway_time, msgspec.json.decode(record, type=PlumeEvent)))
        return [(time, plume) for time, plume in plumes if plume.event in ("plume_started", "plume")]
