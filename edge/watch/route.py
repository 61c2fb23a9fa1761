"""Where the vehicle has been, and where a place lies from it."""

import math
from collections import deque

import msgspec

from firmware_bridge.places import distance_m, offset_m

Place = tuple[float, float]
"""Latitude and longitude."""

_STEP_M = 10.0  # A receiver that stands still wanders by a few metres, which must not turn the heading.
_MAX_POINTS = 1500


class Way(msgspec.Struct):
    distance_m: float
    bearing_deg: float
    """Clockwise from north."""
    turn_deg: float | None
    """Clockwise from straight ahead, once the vehicle has moved."""


def _bearing_deg(origin: Place, place: Place) -> float:
    return math.degrees(math.atan2(*offset_m(*origin, *place))) % 360


class Route:
    def __init__(self) -> None:
        self.points: deque[Place] = deque(maxlen=_MAX_POINTS)

    def add(self, place: Place) -> None:
        if not self.points or distance_m(*self.points[-1], *place) >= _STEP_M:
            self.points.append(place)

    @property
    def heading_deg(self) -> float | None:
        return _bearing_deg(self.points[-2], self.points[-1]) if len(self.points) > 1 else None

    def way(self, here: Place, place: Place) -> Way:
        bearing_deg, heading_deg = _bearing_deg(here, place), self.heading_deg
        turn_deg = None if heading_deg is None else (bearing_deg - heading_deg) % 360
        return Way(distance_m(*here, *place), bearing_deg, turn_deg)
