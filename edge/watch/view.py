"""What the page shows, worked out from each look at the state folder. It does no I/O."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from edge.scoring.records import SEVERITIES
from edge.watch.folder import PlumeEvent, Reading, ShownAlarm, ShownSource, ShownStatus
from edge.watch.route import Place, Route, Way

TRACE_S = 300.0
_OLD_AFTER_S = 2.5  # The status is written each second and the page asks twice a second, so trouble shows in 5 s.
_LATE_AFTER_PERIODS = 1.5
_AGE_ROUNDING_S = 0.05
_NEW_PLUME_S = 3.0  # Even a plume that has ended shows for this long. By then the status lists one that is still open.
_PLUMES_KEPT, _DAY_S = 200, 12 * 3600.0
_TARGET_HOLDS_S = 600.0
_UNWATCHED_AFTER_S = 10.0
_LEVELS = ("unknown", "low", "medium", "high")
_SENDING = ("live", "blind")
_NOT_FAULTS = ("plume_started", "source_blind")  # These have places of their own on the page.
_NOT_RECORDING = "The gateway cannot keep its records", "Tell the office"
_MARKS = {
    "instrument_status": "The analyser reports trouble.",
    "set_point": "The analyser has left a set point.",
    "ch4_frozen": "CH4 has stopped changing.",
    "high_baseline": "CH4 rests far above clean air.",
    "no_gps_fix": "The GPS has no fix, so plumes get no place.",
    "gps_frozen": "The GPS position is frozen, so plumes get the wrong place.",
    "gps_jump": "The GPS position is jumping, so plumes may get no place.",
}

Tone = Literal["ok", "medium", "high", "fault", "unknown"]
"""Only `ok` is green."""


class Headline(NamedTuple):
    tone: Tone
    word: str
    detail: str
    peak_ppm: float | None = None
    """Shown in place of the reading while `word` is the level of a plume's peak."""
    title: str = ""
    """An alarm's own words. The headline is then about that alarm, and shows no methane."""


class Health(msgspec.Struct):
    name: str
    state: str
    rate_hz: float
    problem: str | None


class ShownPlume(msgspec.Struct):
    id: str
    level: str
    peak_ppm: float
    ago_s: float | None
    """None where the gateway's clock cannot tell."""
    place: Place | None
    way: Way | None


class View(msgspec.Struct):
    tone: Tone
    word: str
    detail: str
    peak_ppm: float | None
    title: str
    ch4_ppm: float | None
    background_ppm: float | None
    trace: list[tuple[float, float | None]]
    """Seconds ago, and CH4."""
    place: Place | None
    """The vehicle's last position."""
    heading_deg: float | None
    has_position: bool
    plumes: list[ShownPlume]
    target: str | None
    """The id of the highest recent plume, which a smaller one does not replace."""
    faults: dict[str, str]
    """By id, the most severe first."""
    notes: list[str]
    """These call nobody, so they change no colour and make no sound."""
    sources: list[Health]


class ViewMaker:
    """Remembers the trace, the route and the plumes from one look to the next."""

    def __init__(self, route: Route) -> None:
        self._traced_frame_s = -math.inf
        self._trace: deque[tuple[float, float | None]] = deque(maxlen=4 * int(TRACE_S))
        self._route = route
        self._looked_s = self._watched_since_s = -math.inf
        self._last_place = (route.points[-1].lat, route.points[-1].lon) if route.points else None
        self._plumes: dict[str, tuple[float | None, PlumeEvent]] = {}
        """By id, in order: when each was highest, if that is known, and what was said."""
        self._started_s: dict[str, float] = {}

    def take_plumes(
        self, events: Sequence[tuple[float, PlumeEvent]], status: ShownStatus, wall_s: float, now_s: float
    ) -> None:
        """A peak joins the trace too, since it may fall between two statuses."""
        run = None if _why_down(status, now_s) else status.run
        for gateway_time, plume in events:
            ago_s, at_s = wall_s - gateway_time, self._plumes.get(plume.id, (None,))[0]
            if ago_s >= _DAY_S:
                continue
            # A gateway's clock stands still while it is off, so it cannot date the plumes of an earlier run.
            if run is not None and plume.id.startswith(run) and ago_s > -_NEW_PLUME_S:
                said_s = now_s - max(ago_s, 0.0)
                since_peak_s = plume.time - plume.peak_time if plume.time and plume.peak_time else 0.0
                at_s = max(said_s - max(since_peak_s, 0.0), at_s or -math.inf)  # The device's clock may run fast.
                if plume.event == "plume_started":
                    self._started_s[plume.id] = said_s
                self._trace.append((at_s, plume.max_ch4_ppm))
                if now_s - self._looked_s > _UNWATCHED_AFTER_S or at_s < self._watched_since_s:
                    # No reading around it is known, so it stands alone.
                    self._trace.append((at_s + _AGE_ROUNDING_S, None))
            self._plumes[plume.id] = at_s, plume
        self._plumes = dict(list(self._plumes.items())[-_PLUMES_KEPT:])
        self._started_s = {key: at_s for key, at_s in self._started_s.items() if now_s - at_s < _NEW_PLUME_S}

    def view(self, status: ShownStatus, wall_s: float, now_s: float) -> View:
        if now_s - self._looked_s > _UNWATCHED_AFTER_S:
            self._trace += [(self._looked_s + _AGE_ROUNDING_S, None)] if self._looked_s > -math.inf else []
            self._watched_since_s = now_s
        self._looked_s = now_s
        down = _why_down(status, now_s)
        fresh = {} if down else status.sources
        sources = [self._health(name, source, is_down=bool(down)) for name, source in status.sources.items()]
        name, reading = _worst_methane({each.name: fresh[each.name] for each in sources if each.state in _SENDING})
        ch4_ppm = reading.ch4_ppm or None if reading.level != "unknown" else None
        here = reading.vehicle_place
        frame_s = status.monotonic_s - (fresh[name].age_s or 0.0) if name else -math.inf
        is_new_frame = frame_s > self._traced_frame_s + _AGE_ROUNDING_S
        self._traced_frame_s = max(self._traced_frame_s, frame_s)
        if is_new_frame or (ch4_ppm is None and self._trace and self._trace[-1][1] is not None):
            self._trace.append((now_s, ch4_ppm))
        if here:
            self._last_place = here
            self._route.add(here, ch4_ppm is None, wall_s, now_s)
        self._route.forget_before(wall_s - _DAY_S)

        alarms = [(name, alarm) for name, source in status.sources.items() for alarm in source.alarms]
        listed = [(name, alarm) for name, alarm in alarms if alarm.event not in _NOT_FAULTS]
        if status.journal and status.journal.problem:
            listed.append(("journal", ShownAlarm("journal", "", status.journal.problem, *_NOT_RECORDING)))
        listed.sort(key=lambda pair: SEVERITIES.index(pair[1].severity))
        faults = [(name, alarm) for name, alarm in listed if alarm.severity != "note"]
        if plume := self._open_plume({alarm.id for _, alarm in alarms}, now_s):
            plume.max_ch4_ppm = max(plume.max_ch4_ppm, ch4_ppm or 0.0)
        return View(
            *(down or _headline(reading, plume, sources, faults[0][1] if faults else None, fresh)),
            ch4_ppm=ch4_ppm,
            background_ppm=reading.background_ppm,
            trace=[
                (round(now_s - at_s, 1), ppm)
                for at_s, ppm in sorted(self._trace, key=lambda point: point[0])
                if now_s - at_s <= TRACE_S
            ],
            place=self._last_place,
            heading_deg=self._route.heading_deg,
            has_position=here is not None,
            plumes=[self._shown(plume, at_s, now_s, here) for at_s, plume in self._plumes.values()],
            target=self._target(),
            faults={alarm.id: _alarm_words(name, alarm) for name, alarm in faults},
            notes=[_alarm_words(name, alarm) for name, alarm in listed[len(faults) :]],
            sources=sources,
        )

    def _health(self, name: str, source: ShownSource, *, is_down: bool) -> Health:
        """This shows trouble sooner than the daemon, which waits until it is sure before it raises an event."""
        if is_down:
            return Health(name, "unknown", 0.0, None)
        state, problem = source.state, source.problem
        unknown = [each for each in source.monitors.values() if each.alarm is None and not each.is_waiting]
        if state in _SENDING and (source.age_s or 0.0) > max(_OLD_AFTER_S, _LATE_AFTER_PERIODS * source.period_s):
            state, problem = "late", problem or f"No frame for {source.age_s:.0f} s."
        elif state == "live" and unknown:
            state, problem = "blind", problem or (unknown[0].verdict and unknown[0].verdict.reason) or None
        return Health(name, state, source.rate_hz, problem)

    def _open_plume(self, open_ids: set[str], now_s: float) -> PlumeEvent | None:
        under_way = (
            plume
            for _, plume in self._plumes.values()
            if plume.id in open_ids or now_s - self._started_s.get(plume.id, -math.inf) < _NEW_PLUME_S
        )
        return max(under_way, key=lambda plume: _rank(plume.level), default=None)

    def _target(self) -> str | None:
        latest_s = max((at_s for at_s, _ in self._plumes.values() if at_s is not None), default=None)
        recent = [
            plume
            for at_s, plume in self._plumes.values()
            if latest_s is None or (at_s is not None and latest_s - at_s < _TARGET_HOLDS_S)
        ]
        return max(recent, key=lambda plume: plume.max_ch4_ppm).id if recent else None

    def _shown(self, plume: PlumeEvent, at_s: float | None, now_s: float, here: Place | None) -> ShownPlume:
        place = None if plume.lat is None or plume.lon is None else (plume.lat, plume.lon)
        way = self._route.way(here, place) if here and place else None
        ago_s = None if at_s is None else round(now_s - at_s)
        return ShownPlume(plume.id, plume.level, plume.max_ch4_ppm, ago_s, place, way)


def _alarm_words(source: str, alarm: ShownAlarm) -> str:
    return " ".join(f"{part}." for part in (alarm.title, alarm.advice) if part) + f" {source}: {alarm.text}"


def _rank(level: str | None) -> int:
    return _LEVELS.index(level) if level in _LEVELS else 0


def _why_down(status: ShownStatus, now_s: float) -> Headline | None:
    if status.daemon != "running":
        return Headline("unknown", "STOPPED", "roadwatch is not running. Nothing is being watched.")
    if not 0 <= now_s - status.monotonic_s < _OLD_AFTER_S:
        return Headline("unknown", "STALLED", "roadwatch is not responding. Nothing may be watched.")
    return None


def _worst_methane(sources: dict[str, ShownSource]) -> tuple[str | None, Reading]:
    readings = (
        (name, monitor.verdict)
        for name, source in sources.items()
        for monitor in source.monitors.values()
        if monitor.verdict and monitor.verdict.ch4_ppm is not msgspec.UNSET
    )
    return max(readings, key=lambda pair: _rank(pair[1].level), default=(None, Reading()))


def _plume_figures(reading: Reading, plume: PlumeEvent | None) -> tuple[str, float | None]:
    if not plume:
        return "A plume.", None
    if _rank(reading.level) >= _rank(plume.level):
        return f"In a plume. Its peak so far is {plume.max_ch4_ppm:.2f} ppm.", None
    # The status lags the events, so its reading may be from before the plume as well as after it.
    return "The plume's highest reading so far.", plume.max_ch4_ppm


def _alarm_headline(tone: Tone, word: str, alarm: ShownAlarm, trouble: str = "") -> Headline:
    advice = alarm.advice and f"{alarm.advice.rstrip('.')}."
    return Headline(tone, word, f"{advice} {trouble}".strip(), title=alarm.title or alarm.text)


def _headline(
    reading: Reading,
    plume: PlumeEvent | None,
    healths: list[Health],
    worst: ShownAlarm | None,
    sources: dict[str, ShownSource],
) -> Headline:
    """An urgent alarm outranks a plume, and a plume all else. Green needs every source live, and a verdict."""
    if worst and worst.severity == "urgent":
        return _alarm_headline("high", "URGENT", worst)
    trouble = next(
        (f"{each.name} is {each.state}. {each.problem or ''}" for each in healths if each.state != "live"), ""
    )
    level = max(reading.level, plume.level if plume else None, key=_rank)
    word = "LOW" if level == "low" else None
    if level in ("medium", "high"):
        detail, peak_ppm = _plume_figures(reading, plume)
        return Headline("high" if level == "high" else "medium", level.upper(), f"{detail} {trouble}".strip(), peak_ppm)
    if worst:
        return _alarm_headline("unknown" if trouble else "fault", "FAULT", worst, trouble)
    if healths and all(each.state == "parked" for each in healths):
        return Headline("unknown", "PARKED", "The vehicle is switched off. No fault is open.")
    if trouble:
        return Headline("unknown", word or "UNKNOWN", trouble.strip())
    if doubt := " ".join(_MARKS[mark] for mark in reading.marks if mark in _MARKS):
        return Headline("unknown", word or "UNKNOWN", doubt)
    if not any(monitor.alarm is False for source in sources.values() for monitor in source.monitors.values()):
        return Headline("unknown", "WAITING", "No monitor has a verdict yet.")
    return Headline("ok", word or "OK", "Methane is at its background." if word else "No fault is open.")
