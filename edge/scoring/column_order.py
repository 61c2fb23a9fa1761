"""Catching columns that were named in the wrong order, before another gas passes as methane."""

import math
from collections.abc import Sequence

from firmware_bridge.channels import CO2, POSITION, find_columns, name_key
from firmware_bridge.frames import Block, Channel, Floats, Layout

CH4_IN_AIR_PPM = (1.7, 3.0)
CO2_IN_AIR_PPM = (300.0, 1500.0)
_WATER_IN_AIR_FROM_PPM = 1000.0
_GAS_UNITS = ("", "ppm", "ppb", "%")
_ROWS_TO_TRUST = 20
_CH4_DRY, _WATER = Channel("CH4_dry"), Channel("H2O")


def reads_like(value: float, usual: tuple[float, float]) -> bool:
    """Whether a value is in a gas's usual range. A whole number is more likely a code or a counter."""
    return usual[0] <= value <= usual[1] and not value.is_integer()


def are_wet_and_dry(wet: float, dry: float) -> bool:
    """Air holds up to 6% of water, and the two may be measured a moment apart."""
    return wet > 0 and 0.99 <= dry / wet <= 1.07


class ColumnOrder:
    """Doubts a reading only if another column fits methane better, so that a start inside a real leak still alarms."""

    def __init__(self, layout: Layout, ch4_column: int) -> None:
        self.is_trusted = False
        """Enough rows have passed for none to be doubted again."""
        channels = self._channels = layout.channels
        self._ch4 = ch4_column
        self._dry, self._co2, self._water = find_columns((_CH4_DRY, CO2, _WATER), channels)
        self._water_is_in_ppm = self._water is not None and channels[self._water].unit.lower() == "ppm"
        not_gases = {ch4_column, *find_columns(POSITION, channels)}
        self._others = [
            index
            for index, channel in enumerate(channels)
            if index not in not_gases and channel.unit.lower() in _GAS_UNITS and "ch4" not in name_key(channel.name)
        ]
        self._balance = 0

    def screen(self, block: Block, ch4: Floats) -> str | None:
        """Make the doubtful readings missing. Returns the doubt, if it has outlasted a stray row or two."""
        said = None
        for row, values in enumerate(block.cells.numbers(tuple(range(len(self._channels)))).tolist()):
            if self.is_trusted or math.isnan(values[self._ch4]):
                continue
            doubt = self.doubt(values)
            self._balance = max(self._balance + (-1 if doubt else 1), -_ROWS_TO_TRUST)
            self.is_trusted = self._balance >= _ROWS_TO_TRUST
            if self._balance < 0:
                ch4[row] = math.nan
                said = doubt if doubt and self._balance < -2 else said
        return said

    def doubt(self, row: Sequence[float]) -> str | None:
        better = self._better_columns(row)
        if not better:
            return None
        return (
            f"The columns seem to be in the wrong order: {self._channels[self._ch4].name} reads {row[self._ch4]:g}, "
            f"while {self._channels[better[0]].name} reads {row[better[0]]:g}, like methane in air. "
            "Give `columns` in the order that the instrument sends them. `roadwatch probe` shows its rows."
        )

    def _better_columns(self, row: Sequence[float]) -> list[int]:
        ch4, dry, co2 = (math.nan if at is None else row[at] for at in (self._ch4, self._dry, self._co2))
        like_air = [index for index in self._others if reads_like(row[index], CH4_IN_AIR_PPM)]
        is_co2 = CO2_IN_AIR_PPM[0] <= ch4 <= CO2_IN_AIR_PPM[1]
        if is_co2 and (not co2 >= CO2_IN_AIR_PPM[0] or _are_twins(ch4, co2)):
            return like_air
        if self._co2 in like_air:
            return [index for index in like_air if index == self._co2]
        if self._water in like_air and self._water_is_in_ppm and ch4 >= _WATER_IN_AIR_FROM_PPM:
            return [index for index in like_air if index == self._water]
        if _are_twins(ch4, dry):
            return []
        if ch4 < CH4_IN_AIR_PPM[0] or (ch4 < CH4_IN_AIR_PPM[1] and dry >= CO2_IN_AIR_PPM[0]):
            return like_air
        return [index for index in like_air if _are_twins(row[index], dry)]


def _are_twins(one: float, other: float) -> bool:
    return are_wet_and_dry(one, other) or are_wet_and_dry(other, one)
