"""What the methane monitor keeps through a restart."""

from edge.monitors.methane.plumes import OpenPlume
from edge.scoring.alarms import AlarmTable
from edge.scoring.monitor import MonitorState
from edge.scoring.records import Ending, Event


class MethaneState(MonitorState, tag="methane"):
    """Outside a plume it seldom changes, and so is seldom written."""

    plume: OpenPlume | None = None
    changes: int = 0
    """How often CH4 has changed, counted only until it is known to move."""
    longest_stand_s: float = 0.0
    """The longest that it has stood still in health."""
    high_baseline_ppm: float | None = None
    """What CH4 rested at over the last kilometre, if that was above the background's usual ceiling."""

    def close_plume(self, alarms: AlarmTable, ended_by: Ending) -> list[Event]:
        plume, self.plume = self.plume, None
        return [alarms["plume"].close("", ended_by, plume.closed())] if plume else []

    def interrupt(self, alarms: AlarmTable) -> list[Event]:
        """The vehicle drives on during a break, and leaves that air behind."""
        return self.close_plume(alarms, "gone")

    def relearn(self) -> None:
        self.changes, self.longest_stand_s, self.high_baseline_ppm = 0, 0.0, None
