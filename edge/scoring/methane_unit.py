"""Catching methane in ppb under a heading with no unit, before clean air passes for a leak."""

import math

from firmware_bridge.channels import CH4
from firmware_bridge.frames import Block, Floats

_CLEAN_AIR_PPM = (1.5, 5.0)
_STEADY_SHARE = 0.1
_ORDINARY_AIR_UNDER_PPM = 2.5
_STEEP_RISE = 1.1
_WARMING_FROM = 100.0
_LIKE_PPB_FROM = 1000.0  # Air holds about 1,900 ppb.


class MethaneUnit:
    """Clean air shows that the unit is ppm, so a later 2,000 ppm is never doubted.

    No sample can settle this beforehand, since a drive may start inside a leak. Until clean air comes, a lower reading
    is taken as ppm, unless it is part of one long rise or follows a cold start, as when an analyser in ppb warms up.
    """

    def __init__(self, column: str, settled_units: dict[str, str]) -> None:
        self.is_trusted = False
        self._column, self._settled_units = column, settled_units
        self._last_ch4 = 0.0
        self._is_warming, self._began_cold = True, False

    def screen(self, _block: Block, ch4: Floats) -> str | None:
        """Make the doubtful readings missing. Returns the doubt, if any reading looks like ppb."""
        (lowest, highest), doubt = _CLEAN_AIR_PPM, None
        for row, reading in enumerate(ch4.tolist()):
            if math.isnan(reading):
                continue
            before, self._last_ch4 = self._last_ch4, reading
            if lowest <= before < highest and (abs(reading / before - 1) < _STEADY_SHARE or reading >= _LIKE_PPB_FROM):
                self._settled_units[self._column], self.is_trusted = CH4.unit, True
                break
            self._is_warming &= reading > before or reading < lowest
            self._began_cold |= reading < lowest
            if reading >= _LIKE_PPB_FROM:
                doubt = (
                    f"CH4 has no unit and reads {reading:g} before any clean air, which looks like ppb. "
                    "Say which it is with --unit CH4=ppb or --unit CH4=ppm, or under `units` in the config."
                )
            is_doubted = reading >= (_WARMING_FROM if self._is_warming or self._began_cold else _LIKE_PPB_FROM)
            is_steep = reading > max(_ORDINARY_AIR_UNDER_PPM, before * _STEEP_RISE)
            if is_doubted or (self._began_cold and self._is_warming and is_steep):
                ch4[row] = math.nan
        return doubt
