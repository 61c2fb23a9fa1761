"""Distances on the ground. The Earth is flat enough over a day's drive."""

import math

METRES_PER_DEGREE = 111_195.0


def offset_m(lat: float, lon: float, other_lat: float, other_lon: float) -> tuple[float, float]:
    """How far east and north the other point is."""
    east_deg = (other_lon - lon + 180.0) % 360.0 - 180.0
    return METRES_PER_DEGREE * east_deg * math.cos(math.radians(lat)), METRES_PER_DEGREE * (other_lat - lat)


def distance_m(lat: float, lon: float, other_lat: float, other_lon: float) -> float:
    return math.hypot(*offset_m(lat, lon, other_lat, other_lon))
