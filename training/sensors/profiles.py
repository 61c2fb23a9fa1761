"""What each sensor does in health: its range, and how long it may stand still."""

import numpy as np
from msgspec.structs import replace

from edge.monitors.sensors.repair import ChannelProfile
from edge.monitors.sensors.stuck import StuckWatch
from firmware_bridge.frames import Floats

_RANGE_MARGIN_SPANS = 0.5
_UNBOUNDED_SPANS = 1e6
_SPAN_IN_WANDERS = 16
_STUCK_MARGIN = 1.5
_LEAST_STUCK_FRAMES = 3.0
_MOST_STILL_SHARE = 0.25
_LEAST_LEVELS = 10
_JITTER_SDS = 0.05
_RESTING_SHARE = 0.05


def fit_profiles(
    training: Floats, calibration: Floats, wander: Floats, *, with_rules: bool
) -> tuple[ChannelProfile, ...]:
    """Without rules, the range only keeps absurd values out of the graph, and no sensor is ever stuck."""
    low, high = training.min(axis=0), training.max(axis=0)
    span = np.maximum(high - low, _SPAN_IN_WANDERS * wander)
    margin = (_RANGE_MARGIN_SPANS if with_rules else _UNBOUNDED_SPANS) * span
    # The range must include what is usual in the calibration rows, or those would raise a fault at once.
    healthy = np.vstack([training, calibration])
    usual_low, usual_high = np.percentile(healthy, [0.1, 99.9], axis=0)
    lowest, highest = np.minimum(low - margin, usual_low), np.maximum(high + margin, usual_high)
    columns = np.column_stack([training.mean(axis=0), np.hypot(training.std(axis=0), wander), span, lowest, highest])
    profiles = [ChannelProfile(*row) for row in columns.tolist()]
    if not with_rules:
        return tuple(profiles)

    profiles = list(map(_with_jitter_and_resting_value, profiles, healthy.T))
    watch, most_still = StuckWatch(profiles), np.zeros(len(profiles))
    for frame in healthy:
        watch.update(frame.tolist())
        most_still = np.maximum(most_still, watch.still_frames)
    stuck_frames = np.maximum(_STUCK_MARGIN * most_still, _LEAST_STUCK_FRAMES).tolist()
    return tuple(
        replace(profile, stuck_frames=frames if _can_have_stuck_limit(readings) else None)
        for profile, readings, frames in zip(profiles, healthy.T, stuck_frames, strict=True)
    )


def _with_jitter_and_resting_value(profile: ChannelProfile, readings: Floats) -> ChannelProfile:
    steps = np.abs(np.diff(readings))
    jitter = min(_JITTER_SDS * profile.sd, np.percentile(steps[steps > 0], 25) if steps.any() else np.inf)
    levels, counts = np.unique(readings, return_counts=True)
    rests = counts.max() > _RESTING_SHARE * len(readings)
    return replace(profile, jitter=float(jitter), resting=float(levels[counts.argmax()]) if rests else None)


def _can_have_stuck_limit(readings: Floats) -> bool:
    """A sensor that stood still through much of the logs, or only flickered, would look stuck in health."""
    changed_rows = np.flatnonzero(np.diff(readings))
    most_rows_still = np.diff(changed_rows, prepend=-1, append=len(readings) - 1).max()
    return bool(most_rows_still < _MOST_STILL_SHARE * len(readings)) and len(np.unique(readings)) >= _LEAST_LEVELS
