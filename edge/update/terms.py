"""What a release must show on a vehicle before it is trusted. The signed plan sets these."""

from typing import Annotated

import msgspec

Percent = Annotated[float, msgspec.Meta(ge=0, le=100)]
Count = Annotated[int, msgspec.Meta(ge=1)]


class Terms(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    shadow_frames: Count = 500
    probation_frames: Count = 1000
    max_unknown_percent: Percent = 10.0
    """Of the frames on which the live bundle has a verdict."""
    max_extra_percent: Percent = 25.0
    """Alarms on the frames where the live bundle has none."""
    max_missed_percent: Percent = 50.0
    """Of the frames on which the live bundle alarms."""
    max_crashes: Count = 3
    waive_comparison: bool = False
    """The candidate must still score its shadow frames without an error."""
    drop_monitors: tuple[str, ...] = ()
    """Monitors that may stop running."""
