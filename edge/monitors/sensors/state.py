"""What the sensor monitor keeps about a vehicle through restarts and updates."""

import msgspec

from edge.monitors.sensors.samples import StoredSamples
from edge.scoring.monitor import MonitorState


class SensorsState(MonitorState, tag="sensors"):
    samples: StoredSamples = StoredSamples()
    still: dict[str, tuple[float, float]] = msgspec.field(default_factory=dict)
    """Each sensor's last value, and the count of its stillness. Trips can be shorter than that takes to add up."""

    def relearn(self) -> None:
        """A fault that is still there, and beyond the training fleet's spread, is raised again."""
        self.samples, self.still = StoredSamples(), {}
