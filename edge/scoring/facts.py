"""What a vehicle knows about each of its sources. These facts come from its config or options, never from a bundle."""

# ruff: noqa: RUF012  (a struct copies its empty defaults)
from typing import Annotated, Any

import msgspec

from firmware_bridge.flags import Flag
from firmware_bridge.formats.decoder import ReadOptions

USUAL_NORMAL_STATUS = {"INST_STATUS": (963,), "ALARM_STATUS": (0,), "DIAG": (0,)}
"""Picarro's and LI-COR's. A vehicle's own facts replace these, column by column."""


class SetPoint(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Where an instrument holds a regulated column, in that column's own unit."""

    value: float
    tolerance: Annotated[float, msgspec.Meta(gt=0)]


class SourceFacts(ReadOptions, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How to read one device, and what is normal for it. Each field is a config key, and with a flag an option too."""

    units: Annotated[dict[str, str], Flag("--unit COLUMN=UNIT", "A column's unit, as in CH4=ppb.")] = {}
    channels: Annotated[
        dict[str, str], Flag("--channel CHANNEL=COLUMN", "The column that holds a model's channel.")
    ] = {}
    monitors: tuple[str, ...] | None = None
    """The monitors that must read this source. By default, each one that finds its channels here."""
    position_from: str | None = None
    """The source that gives this one its positions. By default its own, else those of any that has them."""
    inlet_delay_s: Annotated[
        float,
        msgspec.Meta(ge=0, le=120),
        Flag("--inlet-delay SECONDS", "How long air takes from the inlet to the analyser."),
    ] = 0.0
    threshold_percent: Annotated[
        Annotated[float, msgspec.Meta(ge=1, le=1000)] | None,
        Flag("--threshold PERCENT", "How far above its background CH4 must rise to be a plume."),
    ] = None
    period_s: Annotated[
        Annotated[float, msgspec.Meta(ge=0.01, le=86_400)] | None,
        Flag("--period SECONDS", "Join the readings into rows this far apart."),
    ] = None
    trailer: Annotated[bool, Flag("--trailer", "A trailer is coupled, so more air may leak.")] = False
    max_leak_psi_per_min: Annotated[
        Annotated[float, msgspec.Meta(gt=0, le=100)] | None,
        Flag("--max-leak PSI_PER_MIN", "How fast air may leak with the engine off.  [default: 2, or 3 with a trailer]"),
    ] = None
    max_build_up_s: Annotated[
        float, msgspec.Meta(gt=0, le=600), Flag("--max-build-up SECONDS", "How long air may take from 85 to 100 psi.")
    ] = 45.0
    min_air_psi: Annotated[
        float, msgspec.Meta(gt=0, le=200), Flag("--min-air PSI", "The least air pressure while moving.")
    ] = 60.0
    normal_status: Annotated[
        dict[str, tuple[int, ...]],
        Flag("--normal-status COLUMN=N,N", "The values of a status column that mean all is well."),
    ] = {}
    set_points: Annotated[
        dict[str, SetPoint], Flag("--set-point COLUMN=VALUE,TOLERANCE", "Where a column is regulated.")
    ] = {}

    def stated(self) -> dict[str, Any]:
        """Return the facts that differ from their defaults."""
        defaults = msgspec.structs.asdict(SourceFacts())
        return {name: value for name in defaults if (value := getattr(self, name)) != defaults[name]}
