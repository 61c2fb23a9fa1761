"""The kinds of model that this gateway can run. A new kind is added here."""

from edge.monitors.aps import ApsSpec
from edge.monitors.methane.spec import MethaneSpec
from edge.monitors.sensors.spec import SensorsSpec

AnySpec = MethaneSpec | ApsSpec | SensorsSpec
