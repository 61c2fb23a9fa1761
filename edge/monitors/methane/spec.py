"""What a bundle says about methane: the level's thresholds, and the inputs of the F-OE classifier if it has one."""

from collections.abc import Sequence
from typing import Annotated

import msgspec

from edge.monitors.base import Context, ModelSpec, Monitor, Name
from edge.monitors.methane.level import LevelRule
from edge.monitors.methane.monitor import MethaneMonitor
from firmware_bridge.channels import CH4
from firmware_bridge.frames import Channel


class FoeClassifier(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    description: str
    class_cuts_ppm: tuple[float, float]
    """The CH4 readings at which its training labels turn from low to medium, and from medium to high."""


class MethaneSpec(ModelSpec, frozen=True, kw_only=True, tag="methane"):
    """With a classifier, `channels` are its inputs in order. CH4 is always the first."""

    name: Name = "methane"
    channels: Annotated[tuple[Channel, ...], msgspec.Meta(min_length=1)] = (CH4,)
    level: LevelRule = LevelRule()
    classifier: FoeClassifier | None = None
    """What its graph holds. Without one, `foe_level` is null."""

    def __post_init__(self) -> None:
        if self.channels[0] != CH4 or len(set(self.channels)) < len(self.channels):
            raise ValueError("a methane model's channels must start with CH4 in ppm, and hold none twice")

    def why_unreadable(self, present: Sequence[bool]) -> str | None:
        return None if present[0] else "it has no CH4 column"

    def start(self, context: Context) -> Monitor:
        return MethaneMonitor(self.level, self.channels if self.classifier else (), context)

    def describe(self) -> dict[str, str]:
        rule = self.level
        return {
            "background": (
                f"median of the last {rule.window_s:g} s, at most {rule.max_background_ppm:g} ppm "
                f"({rule.max_starting_background_ppm:g} ppm for the first {rule.starting_s:g} s)"
            ),
            "medium": f"above {rule.medium_ratio:g} times background",
            "high": f"from {rule.high_enhancement_ppm:g} ppm above background",
            "foe_level": self.classifier.description if self.classifier else "none",
        }


LEVEL_ONLY = MethaneSpec()
"""The level with its usual thresholds, which needs neither training nor a graph."""
