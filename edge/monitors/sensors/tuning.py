"""The figures by which faults are confirmed. They are in the bundle, so a release can change them."""

from typing import Annotated

import msgspec

Positive = Annotated[float, msgspec.Meta(gt=0)]
Count = Annotated[int, msgspec.Meta(ge=1)]
Share = Annotated[float, msgspec.Meta(gt=0, le=1)]


class Tuning(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    check_every_samples: Count = 16
    gross_check_every_frames: Count = 6
    gross_likelihood: float = -1.0
    """Samples that fit this badly are like no healthy state, so a few of them are enough."""
    least_gross_samples: Count = 4
    lasting_samples: Count = 112
    lasting_share: Share = 0.8
    """A small fault must last that many samples, and show in this share of their stretches."""
    steady_samples: Count = 8
    """One state counts for no more than this. An hour at idle is one observation, and not an hour's worth."""
    tainted_samples: Count = 40
    """The samples before a sudden fault are not learnt, as it may have begun among them."""
    trusted_share: Share = 0.6
    """Of the samples before a window, only this first share is taken for healthy, as the rest may hold its start."""
    most_missing_share: Share = 0.25
    neighbour_width: Positive = 0.05
    offset_handicap: float = 0.25
    """An amount is more often wrong by a share than by a constant. Like `clear_lead`, this is a log density."""
    clear_lead: Positive = 1.5
    rough_samples: Count = 8
    rougher_than_others: Positive = 2.0
    stuck_limits: Positive = 4.0
    stuck_limits_at_rest: Positive = 12.0
    """A sensor is stuck once it has stood still for this many times its limit."""
