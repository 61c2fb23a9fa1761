"""Telling a vehicle that was parked from one whose bus has come loose. Both fall silent."""

import math

from edge.monitors.air.monitor import MOVING_KMH, RUNNING_RPM
from edge.scoring.binding import Selection
from edge.scoring.facts import SourceFacts
from edge.scoring.states import SourceState
from firmware_bridge.channels import ColumnError
from firmware_bridge.formats.vehicle.channels import ENGINE_SPEED, VEHICLE_SPEED
from firmware_bridge.frames import Block, Layout

MOST_QUIET_STARTS = 3
"""A gateway that starts with the key, and has heard nothing this many times, is not in a parked vehicle."""
_ENGINE_SILENT_S = 2.0


class Parking:
    """Follows the engine and the wheels on a vehicle's bus, and remembers across restarts how it left them."""

    def __init__(self, facts: SourceFacts, state: SourceState) -> None:
        self._facts, self._state = facts, state
        self._layout: Layout | None = None
        self._selection: Selection | None = None
        self._rpm = self._kmh = math.nan
        self._rpm_s = -math.inf
        if state.quiet_starts is not None:
            state.quiet_starts = state.quiet_starts + 1 if state.quiet_starts < MOST_QUIET_STARTS else None

    @property
    def is_parked(self) -> bool:
        return self._state.quiet_starts is not None

    def see(self, block: Block, now_s: float) -> None:
        if block.layout is not self._layout:
            self._layout = block.layout
            try:
                self._selection = Selection((ENGINE_SPEED, VEHICLE_SPEED), block.layout, self._facts)
            except ColumnError:
                self._selection = None
        for rpm, kmh in self._selection.read(block).tolist() if self._selection else ():
            if not math.isnan(rpm):
                self._rpm, self._rpm_s = rpm, now_s
            self._kmh = self._kmh if math.isnan(kmh) else kmh
        # An engine's unit often falls silent before the others, and without showing its last turns.
        is_running = self._rpm > RUNNING_RPM and now_s - self._rpm_s < _ENGINE_SILENT_S
        is_known = not (math.isnan(self._rpm) and math.isnan(self._kmh))
        self._state.quiet_starts = 0 if is_known and not is_running and not self._kmh > MOVING_KMH else None

    def see_key_off(self) -> None:
        """A car that is asked stops answering when its key is turned, while its adapter still does."""
        if self._layout and not self._kmh > MOVING_KMH:
            self._state.quiet_starts = 0
