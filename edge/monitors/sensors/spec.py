"""What a bundle says about a sensor-fault model."""

from edge.monitors.base import ModelSpec, Name


class SensorsSpec(ModelSpec, frozen=True, kw_only=True, tag="sensors"):
    name: Name = "sensors"
