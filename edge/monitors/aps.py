"""The air-pressure fault flag."""

from edge.monitors.base import ModelSpec, Name


class ApsSpec(ModelSpec, frozen=True, kw_only=True, tag="aps"):
    name: Name = "aps"
