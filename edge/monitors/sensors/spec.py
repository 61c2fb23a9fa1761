"""What a bundle says about a sensor-fault model."""

from typing import Annotated

import msgspec
import numpy as np

from edge.monitors.base import Context, ModelSpec, Monitor, Name
from edge.monitors.sensors.pace import Settling

GRAPH_NAME = "sensors"

Positive = Annotated[float, msgspec.Meta(gt=0)]
Rate = Annotated[float, msgspec.Meta(gt=0, le=1)]
Frames = Annotated[int, msgspec.Meta(ge=1)]
_Spread = Annotated[float, msgspec.Meta(ge=1e-100, le=1e100)]  # Wide enough for any unit, and nothing overflows.
_Weight = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]
_LEAST_EIGENVALUE = 1e-6


class Profile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How one channel behaves in health, in its own unit."""

    mean: float
    sd: _Spread
    span: _Spread
    lowest: float
    highest: float
    """A value outside these two is a fault at once."""
    stuck_frames: Positive | None = None
    """How long it may stand still while all the others move."""


class ResidualRecipe(msgspec.Struct, frozen=True, tag_field="name", tag="residual", forbid_unknown_fields=True):
    """The graph gives each sensor's residual, then each one's square, then Q.

    The residuals come centred, scaled and times their `rates`, so that their moving averages alarm past 1.
    """

    residual_limits: tuple[Positive, ...]
    """What each residual and square was divided by."""
    usual_q: float
    residual_rate: Rate = 0.1
    square_rate: Rate = 0.05
    q_rate: Rate = 0.2

    @property
    def rates(self) -> list[float]:
        """The weight of a new frame in each residual's moving average, then in each square's."""
        count = len(self.residual_limits) // 2
        return [self.residual_rate] * count + [self.square_rate] * count


class PaperRecipe(msgspec.Struct, frozen=True, tag_field="name", tag="paper", forbid_unknown_fields=True):
    """The graph gives each partial model's alarm, then each variable's distance from that signature, then Q."""

    variables: tuple[str, ...]
    """Each has one channel, or two that hold its bounds."""
    intervals: str
    basis_rows: int


class SensorsSpec(ModelSpec, frozen=True, kw_only=True, tag="sensors"):
    name: Name = "sensors"
    recipe: ResidualRecipe | PaperRecipe
    q_limit: Positive
    profiles: tuple[Profile, ...]
    precision: tuple[tuple[_Weight, ...], ...]
    """The inverse covariance of the standardised channels, from which a missing one is estimated."""
    period_s: Positive | None = None
    """The usual time between training rows, if they had times."""
    settling: Settling = Settling()
    persistence_frames: Frames = 30
    """How long a fault must last, or be gone, before an event says so."""
    lost_after_frames: Frames = 10

    def __post_init__(self) -> None:
        count = len(self.channels)
        if count < 2 or {len(self.profiles), len(self.precision), *map(len, self.precision)} != {count}:
            raise ValueError("a sensor model needs two or more channels, and a profile and precision row for each")
        if isinstance(self.recipe, ResidualRecipe) and len(self.recipe.residual_limits) != 2 * count:
            raise ValueError("a sensor model needs two residual limits for each channel")
        if any(warmth.channel not in range(count) for warmth in self.settling.channels):
            raise ValueError("a sensor model's settling names a channel that it lacks")
        if count not in (len(self.sensors), 2 * len(self.sensors)):
            raise ValueError("each variable of a sensor model needs one channel or two")
        precision = np.array(self.precision)
        try:
            np.linalg.cholesky((precision + precision.T) / 2 - _LEAST_EIGENVALUE * np.eye(count))
        except np.linalg.LinAlgError:
            raise ValueError("a sensor model's precision must be positive definite") from None

    @property
    def sensors(self) -> tuple[str, ...]:
        """The names that a verdict can blame."""
        if isinstance(self.recipe, PaperRecipe):
            return self.recipe.variables
        return tuple(channel.name for channel in self.channels)

    def start(self, context: Context) -> Monitor:
        from edge.monitors.sensors.monitor import SensorsMonitor  # Which imports this module.

        return SensorsMonitor(self, context)

    def describe(self) -> dict[str, str]:
        recipe = "residual"
        if isinstance(self.recipe, PaperRecipe):
            recipe = (
                f"paper: {len(self.sensors)} partial models on {self.recipe.basis_rows} basis rows, "
                f"{self.recipe.intervals}"
            )
        return {
            "recipe": recipe,
            "q_limit": f"{self.q_limit:.4g}",
            "period": f"{self.period_s:.4g} s" if self.period_s else "none: its logs had no times",
            "settling": f"{self.settling.seconds:.0f} s after power-on" if self.settling.seconds else "none",
            "fault events": f"after {self.persistence_frames} frames",
        }
