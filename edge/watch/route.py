"""Where the vehicle has been, and where a place lies from it."""

import math
from collections.abc import Iterable
from typing import Literal

import msgspec

from firmware_bridge.places import distance_m, offset_m

Place = tuple[float, float]
"""Latitude and longitude."""


_STEP_M = 10.0  # A receiver that stands still wanders by a few metres, which must not turn the heading.
_LONGEST_GAP_S = 8.0
_MAX_POINTS = 45_000  # This is a point for each second of twelve hours.


class RoutePoint(msgspec.Struct, array_like=True, gc=False):
    time_s: int
    """By the gateway's clock."""
    lat: float
    lon: float
    step: Literal["seen", "blind", "gap"]
    """How the vehicle came here from the last point. Nothing is known of a gap."""


class Way(msgspec.Struct):
    distance_m: float
    bearing_deg: float
    """Clockwise from north."""
    turn_deg: float | None
    """Clockwise from straight ahead, once the vehicle has moved."""


def _bearing_deg(origin: Place, place: Place) -> float:
    return math.degrees(math.atan2(*offset_m(*origin, *place))) % 360


class Route:
    def __init__(self, earlier: Iterable[RoutePoint] = ()) -> None:
        self.points = list(earlier)[-_MAX_POINTS:]
        self.first_number = 0
        """This numbers the first of `points`, so that a page can ask for only those that it lacks."""
        self.heading_deg: float | None = None
        self._placed_s = -math.inf

    def add(self, place: Place, is_blind: bool, wall_s: float, now_s: float) -> None:
        after_gap, self._placed_s = now_s - self._placed_s > _LONGEST_GAP_S, now_s
        last = (self.points[-1].lat, self.points[-1].lon) if self.points else None
        if last and distance_m(*last, *place) < _STEP_M:
            return
        self.heading_deg = _bearing_deg(last, place) if last and not after_gap else None
        step: Literal["seen", "blind", "gap"] = "gap" if after_gap else "blind" if is_blind else "seen"
        self.points.append(RoutePoint(int(wall_s), round(place[0], 6), round(place[1], 6), step))

    def forget_before(self, wall_s: float) -> None:
        while self.points and (self.points[0].time_s < wall_s or len(self.points) > _MAX_POINTS):
            del self.points[0]
            self.first_number += 1

    def since(self, number: int) -> list[RoutePoint]:
        return self.points[max(number - self.first_number, 0) :]

    @property
    def next_number(self) -> int:
        return self.first_number + len(self.points)

    def way(self, here: Place, place: Place) -> Way:
        bearing_deg = _bearing_deg(here, place)
        turn_deg = None if self.heading_deg is None else (bearing_deg - self.heading_deg) % 360
        return Way(distance_m(*here, *place), bearing_deg, turn_deg)
