"""What each sensor does in health: its range, and how long it may stand still."""

import numpy as np

from edge.monitors.sensors.spec import Profile, StuckLimits
from edge.monitors.sensors.stuck import StuckWatch
from firmware_bridge.frames import Floats

_RANGE_MARGIN_SPANS = 0.5
_UNBOUNDED_SPANS = 1e6
_SPAN_IN_WANDERS = 8
_STUCK_MARGIN = 1.5
_LEAST_STUCK_FRAMES = 8
_REST_SHARE_OF_SPAN = 0.03
_MOST_STILL_SHARE = 0.25


def fit_profiles(training: Floats, calibration: Floats, wander: Floats, *, with_rules: bool) -> tuple[Profile, ...]:
    """Without rules, the range only keeps absurd values out of the graph, and no sensor is ever stuck."""
    low, high = training.min(axis=0), training.max(axis=0)
    span = np.maximum(high - low, _SPAN_IN_WANDERS * wander)
    margin = (_RANGE_MARGIN_SPANS if with_rules else _UNBOUNDED_SPANS) * span
    # What calibration shows to be usual cannot be a fault at once.
    healthy = np.vstack([training, calibration])
    usual_low, usual_high = np.percentile(healthy, [0.1, 99.9], axis=0)
    lowest, highest = np.minimum(low - margin, usual_low), np.maximum(high + margin, usual_high)
    stuck = _stuck_limits(healthy, low + _REST_SHARE_OF_SPAN * span)
    columns = np.column_stack([training.mean(axis=0), np.hypot(training.std(axis=0), wander), span, lowest, highest])
    return tuple(
        Profile(*numbers, limits if with_rules else None)  # type: ignore[call-arg]
        for numbers, limits in zip(columns.tolist(), stuck, strict=True)
    )


def _stuck_limits(values: Floats, rest_levels: Floats) -> list[StuckLimits | None]:
    """None for a sensor that stood still through much of the logs: they cannot say how long is too long."""
    count = values.shape[1]
    watch, stood = StuckWatch([None] * count), np.empty_like(values)
    for row, frame in zip(stood, values, strict=True):
        watch.update(frame.tolist())
        row[:] = watch.stood_through
    changes = np.diff(values, axis=0) != 0
    changes_of_others = changes.sum() - changes.sum(axis=0)
    least = _LEAST_STUCK_FRAMES * (count - 1)
    limits: list[StuckLimits | None] = []
    for sensor, rest_level in enumerate(rest_levels.tolist()):
        longest = stood[:, sensor].max()
        longest_away = stood[values[:, sensor] > rest_level, sensor].max(initial=0)
        away, at_rest = (float(max(_STUCK_MARGIN * run, least)) for run in (longest_away, longest))
        judged = longest < _MOST_STILL_SHARE * changes_of_others[sensor]
        limits.append(StuckLimits(away, at_rest, rest_level) if judged else None)
    return limits
