"""The kinds of model that this gateway can run. A new kind is added here."""

from collections.abc import Sequence

from edge.monitors.air.monitor import AirSpec
from edge.monitors.aps import ApsSpec
from edge.monitors.aps_trips import TripsSpec
from edge.monitors.codes.monitor import CodesSpec
from edge.monitors.limits import SHIPPED_RULES, LimitsSpec
from edge.monitors.methane.monitor import LEVEL_ONLY, MethaneSpec
from edge.monitors.sensors.monitor import SensorsSpec
from edge.scoring.monitor import Bundle, LoadedModel

AnySpec = MethaneSpec | ApsSpec | SensorsSpec | LimitsSpec | CodesSpec
RULE_KINDS = ("limits", "codes")
"""A bundle has these from a fleet's rules file. Its format is then newer than 2.0.0 reads."""
UNTRAINED = (LEVEL_ONLY, AirSpec(), CodesSpec(), LimitsSpec.of(SHIPPED_RULES))
"""These run under every bundle. A trained model of the same kind takes the place of one."""


def bundle_of(version: str | None, models: Sequence[LoadedModel]) -> Bundle:
    """With the monitors that need no training on standby, and any model of trip counters ready to read a bus."""
    on_trips = [
        LoadedModel(spec, model.graphs)
        for model in models
        if isinstance(model.spec, ApsSpec) and (spec := TripsSpec.of(model.spec))
    ]
    trained = {model.spec.kind for model in models}
    untrained = [LoadedModel(spec, {}) for spec in UNTRAINED if spec.kind not in trained]
    return Bundle(version, tuple(models), (*on_trips, *untrained))


NO_BUNDLE = bundle_of(None, [LoadedModel(LEVEL_ONLY, {})])
"""What runs when there is no bundle: the monitors that need no training."""

ABOUT_THE_AIR = frozenset({LEVEL_ONLY.kind})
"""The kinds whose alarms are no fault of the vehicle's, so that the frames which they flag are still healthy."""
