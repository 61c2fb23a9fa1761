"""Where a vehicle looks for updates, and what a release must show there before it is trusted."""

from pathlib import Path
from typing import Annotated

import msgspec

from firmware_bridge.flags import Flag


class UpdateSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The config's `[update]` table."""

    url: Annotated[str, msgspec.Meta(min_length=1)]
    """The fleet's repository is at this http or https address, or in this folder."""
    root: Path | None = None
    """The fleet's root.json is needed once. After that, the state folder follows the fleet's key rotations."""
    ca_file: Path | None = None
    """This authority signed the server's certificate. Without one, the system's own authorities are trusted."""
    max_bundle_mib: Annotated[float, msgspec.Meta(gt=0, le=1024)] = 64.0
    stall_s: Annotated[float, msgspec.Meta(gt=0, le=600)] = 20.0
    """The server may send nothing for this long."""
    deadline_s: Annotated[float, msgspec.Meta(gt=0, le=86_400)] = 600.0
    """One check may download for this long, and the next check resumes."""
    retries: Annotated[int, msgspec.Meta(ge=0, le=20)] = 3
    """One check tries a broken download again this many times."""


Percent = Annotated[float, msgspec.Meta(ge=0, le=100)]
Count = Annotated[int, msgspec.Meta(ge=1, le=10**9)]


class Terms(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The signed plan sets these. `install` and `fleet` take them as options."""

    shadow_frames: Annotated[Count, Flag("--shadow-frames N", "Frames to score beside the live bundle.")] = 500
    probation_frames: Annotated[Count, Flag("--probation-frames N", "Frames to score before it counts as good.")] = 1000
    max_unknown_percent: Annotated[
        Percent, Flag("--max-unknown PERCENT", "The share of the live verdicts that may turn unknown.")
    ] = 10.0
    max_extra_percent: Annotated[
        Percent, Flag("--max-extra PERCENT", "The share of quiet frames on which it may alarm.")
    ] = 25.0
    max_missed_percent: Annotated[
        Percent, Flag("--max-missed PERCENT", "The share of the live alarms that it may miss.")
    ] = 50.0
    max_crashes: Annotated[Count, Flag("--max-crashes N", "Crashes on trial that reject it.")] = 3
    waive_comparison: Annotated[
        bool, Flag("--waive-comparison/--compare", "Let it disagree with the live bundle in any way.")
    ] = False
    drop_monitors: Annotated[tuple[str, ...], Flag("--drop-monitor NAME", "A monitor that may stop.")] = ()
