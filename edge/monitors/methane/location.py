"""Where each frame's air was drawn in, and how fast the vehicle was going there."""

import math
from collections import deque
from collections.abc import Sequence

from edge.monitors.methane.verdict import Marks
from edge.scoring.join import MAX_POSITION_AGE_S
from firmware_bridge.places import METRES_PER_DEGREE, distance_m

MAX_SPEED_M_PER_S = 50.0
PARKED_BELOW_M_PER_S = 1.0

_RECEIVER_PERIOD_S = 1.0  # A logger may repeat one fix for this long, and then take the whole step at once.
_ALWAYS_REACHABLE_DEG = MAX_SPEED_M_PER_S * _RECEIVER_PERIOD_S / METRES_PER_DEGREE
_STEADY_AFTER_JUMP_S = 2.0
_STRETCH_S = 3.0  # Over this long, a parked receiver's wander reads as standing still.
_CLEARLY_MOVING_M_PER_S = 3.0
_MAX_BRIDGED_STEP_S = 15.0  # A slow logger's air was drawn in between two of its frames.
_MAX_DELAYED_FRAMES = 16_384

_Fix = tuple[float, float, float]
"""Time, latitude and longitude."""
Whereabouts = tuple[float, float | None, float | None, float | None, Marks]
"""Time, latitude, longitude, speed and marks."""
_NO_FIX: _Fix = (-math.inf, 0.0, 0.0)


def _is_reachable(fix: _Fix, now_s: float, lat: float, lon: float) -> bool:
    if abs(lat - fix[1]) + abs(lon - fix[2]) < _ALWAYS_REACHABLE_DEG:  # Nearly every fix, and far cheaper to tell.
        return True
    return distance_m(fix[1], fix[2], lat, lon) <= MAX_SPEED_M_PER_S * max(now_s - fix[0], _RECEIVER_PERIOD_S)


class Locator:
    """Rejects GPS jumps, checks the reported speed against the track, and looks back by the inlet delay."""

    def __init__(self, inlet_delay_s: float, has_own_position: bool) -> None:
        self._delay_s = inlet_delay_s
        self._expects_fix = has_own_position
        self._hold_s = MAX_POSITION_AGE_S if has_own_position else 0.0  # A lent position has been held already.
        self._trusted = self._last_jump = self._stretch_start = _NO_FIX
        self._jumping_until_s = -math.inf
        self._stretch_speeds = (math.inf, -math.inf)
        self._track_speed: float | None = None
        self._position_frozen = self._speed_frozen = False
        self._delayed: deque[Whereabouts] = deque(maxlen=_MAX_DELAYED_FRAMES)

    def locate(
        self, positions: Sequence[Sequence[float]], clock_s: Sequence[float]
    ) -> tuple[list[Whereabouts], list[Whereabouts]]:
        """From the `POSITION` columns, find where the vehicle was at each frame, and where its air was drawn in."""
        vehicle = list(map(self._whereabouts, clock_s, *positions))
        return vehicle, list(map(self._one_delay_before, vehicle)) if self._delay_s else vehicle

    def _whereabouts(self, now_s: float, lat: float, lon: float, fix: float, speed: float) -> Whereabouts:
        marks: Marks = ()
        if not (-90.0 <= lat <= 90.0 and -180.0 <= lon <= 360.0 and (lat or lon)) or fix < 1.0:
            merely_between_fixes = math.isnan(lat) and now_s - self._trusted[0] <= self._hold_s
            marks = ("no_gps_fix",) if (self._expects_fix or fix < 1.0) and not merely_between_fixes else ()
        elif not self._accept(now_s, lat, lon, speed):
            marks = ("gps_jump",)
        elif self._position_frozen:
            marks = ("gps_frozen",)

        fix_s, lat, lon = self._trusted
        fresh = now_s - fix_s <= self._hold_s
        usable_speed: float | None = speed
        if not 0.0 <= speed <= MAX_SPEED_M_PER_S or (self._speed_frozen and speed < PARKED_BELOW_M_PER_S):
            usable_speed = self._track_speed if fresh else None
            if not math.isnan(speed):
                marks += ("bad_speed",)
        return (now_s, lat, lon, usable_speed, marks) if fresh else (now_s, None, None, usable_speed, marks)

    def _accept(self, now_s: float, lat: float, lon: float, speed: float) -> bool:
        """Trust a fix that the vehicle could have reached, or, with no recent one, a receiver that is steady again."""
        trusted = self._trusted
        follows_on = now_s - trusted[0] <= MAX_POSITION_AGE_S
        if not (_is_reachable(trusted, now_s, lat, lon) if follows_on else now_s >= self._jumping_until_s):
            if self._last_jump[0] < trusted[0] or not _is_reachable(self._last_jump, now_s, lat, lon):
                self._jumping_until_s = now_s + _STEADY_AFTER_JUMP_S
            self._last_jump = (now_s, lat, lon)
            return False
        self._trusted = (now_s, lat, lon)
        if lat != trusted[1] or lon != trusted[2]:
            self._position_frozen = False
        slowest, fastest = self._stretch_speeds
        if speed < slowest or speed > fastest:
            self._stretch_speeds = min(slowest, speed), max(fastest, speed)
        if not follows_on:
            self._expects_fix, self._stretch_start, self._track_speed = True, self._trusted, None
        elif now_s - self._stretch_start[0] >= _STRETCH_S:
            self._end_stretch()
        return True

    def _end_stretch(self) -> None:
        """Compare a few seconds of track with the speeds that were reported along it."""
        start, end = self._stretch_start, self._trusted
        slowest, fastest = self._stretch_speeds
        self._track_speed = distance_m(start[1], start[2], end[1], end[2]) / (end[0] - start[0])
        self._position_frozen = self._track_speed == 0.0 and _CLEARLY_MOVING_M_PER_S < slowest < math.inf
        self._speed_frozen = fastest < PARKED_BELOW_M_PER_S and self._track_speed > _CLEARLY_MOVING_M_PER_S
        self._stretch_start, self._stretch_speeds = end, (math.inf, -math.inf)

    def _one_delay_before(self, latest: Whereabouts) -> Whereabouts:
        delayed, drawn_s = self._delayed, latest[0] - self._delay_s
        delayed.append(latest)
        while len(delayed) > 2 and delayed[1][0] <= drawn_s:
            delayed.popleft()
        before_s, lat, lon, speed, marks = before = delayed[0]
        after_s, next_lat, next_lon, _, _ = delayed[1] if len(delayed) > 1 else before
        bridged = 0.0 < after_s - before_s <= _MAX_BRIDGED_STEP_S
        if drawn_s < before_s or not (bridged or drawn_s - before_s <= MAX_POSITION_AGE_S):
            # Nothing is known of that moment. A vehicle that is parked now was here then, or very near.
            parked = latest[3] is not None and latest[3] < PARKED_BELOW_M_PER_S
            return latest if parked else (drawn_s, None, None, latest[3], ())
        if lat is None or lon is None or next_lat is None or next_lon is None:
            return before
        if not bridged or abs(next_lon - lon) > 180.0:
            return before
        share = (drawn_s - before_s) / (after_s - before_s)
        return drawn_s, lat + share * (next_lat - lat), lon + share * (next_lon - lon), speed, marks
