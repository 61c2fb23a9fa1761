"""Matching a source's columns to the channels and units that a monitor wants."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from edge.scoring.column_order import ColumnOrder
from edge.scoring.facts import SourceFacts
from firmware_bridge.channels import CH4, SPEED, ColumnError, channel_of, conversion, find_column, find_columns
from firmware_bridge.frames import Block, Channel, Floats, Layout

_CLEAN_AIR_PPM = (1.5, 5.0)
_STEADY_SHARE = 0.1
_ORDINARY_AIR_UNDER_PPM = 2.5
_STEEP_RISE = 1.1
_WARMING_FROM = 100.0
_LIKE_PPB_FROM = 1000.0  # Air holds about 1,900 ppb.


def locate(wanted: Sequence[Channel], layout: Layout, facts: SourceFacts) -> list[tuple[int, Channel] | None]:
    """For each channel, its column's index, and that column with the unit that the vehicle's facts give it."""
    columns = list(layout.channels)
    indices = find_columns(wanted, columns)
    if layout.wind_column and SPEED in wanted:
        others = [Channel("") if column.name == layout.wind_column else column for column in columns]
        indices[wanted.index(SPEED)] = find_column(SPEED, others)
    mapped_channels = find_columns([Channel(name) for name in facts.channels], wanted)
    mapped_columns = find_columns([channel_of(name) for name in facts.channels.values()], columns)
    for channel_index, column_index in zip(mapped_channels, mapped_columns, strict=True):
        if channel_index is not None:
            indices[channel_index] = column_index

    named = [channel_of(name) for name in facts.units]
    as_columns, as_channels = find_columns(named, columns), find_columns(named, wanted)
    for unit, column_index, channel_index in zip(facts.units.values(), as_columns, as_channels, strict=True):
        for index in (column_index, None if channel_index is None else indices[channel_index]):
            if index is not None:
                columns[index] = Channel(columns[index].name, unit)
    return [None if index is None else (index, columns[index]) for index in indices]


class Selection:
    """Reads the wanted channels from blocks of one layout, in order and in their units. Absent ones are NaN."""

    def __init__(self, wanted: Sequence[Channel], layout: Layout, facts: SourceFacts) -> None:
        """Raises ColumnError."""
        located = locate(wanted, layout, facts)
        self.present = [found is not None for found in located]
        self.unit_doubt: str | None = None
        """Set while methane looks like ppb with no unit, or like another gas. It reads as missing meanwhile."""
        self.settled_units: dict[str, str] = {}
        """By column, the units that nobody stated and the readings have shown."""
        self._width = len(wanted)
        self._slots = np.flatnonzero(self.present)
        pairs = [(channel, found) for channel, found in zip(wanted, located, strict=True) if found]
        copies = Counter(layout.channels)
        for _, (index, column) in pairs:
            if copies[layout.channels[index]] > 1:
                raise ColumnError(f"Two columns are named {column.name!r}. Rename or remove the one that is not meant.")
        self._columns = tuple(index for _, (index, _) in pairs)
        conversions = [conversion(column, channel.unit) for channel, (_, column) in pairs]
        self._conversions = np.array(conversions).T if set(conversions) - {(1, 0)} else None
        self._unsettled = next(
            ((slot, at[1].name) for slot, at in enumerate(located) if wanted[slot] == CH4 and at and not at[1].unit),
            None,
        )
        self._order: tuple[int, ColumnOrder] | None = None
        if facts.columns and CH4 in wanted and (at := located[wanted.index(CH4)]) and at[1].unit in ("", CH4.unit):
            self._order = wanted.index(CH4), ColumnOrder(layout, at[0])
        self._last_ch4 = 0.0
        self._is_warming, self._began_cold = True, False

    def read(self, block: Block) -> Floats:
        values = block.cells.numbers(self._columns)
        if self._conversions is not None:
            values = values * self._conversions[0] + self._conversions[1]
        if len(self._columns) < self._width:
            found, values = values, np.full((len(values), self._width), np.nan)
            values[:, self._slots] = found
        if self._order and not self._order[1].is_trusted:
            self.unit_doubt = self._order[1].screen(block, values[:, self._order[0]]) or self.unit_doubt
        if self._unsettled:
            self._settle_methane_unit(values[:, self._unsettled[0]], self._unsettled[1])
        return values

    def _settle_methane_unit(self, ch4: Floats, column: str) -> None:
        """Clean air shows that it is ppm, so a later 2,000 ppm is never doubted.

        Until then a lower reading is taken as ppm, since the start may lie in a leak, unless it is part of one long
        rise or follows a cold start: an analyser in ppb passes through all of those as it warms up.
        """
        lowest, highest = _CLEAN_AIR_PPM
        for row, reading in enumerate(ch4.tolist()):
            if math.isnan(reading):
                continue
            before, self._last_ch4 = self._last_ch4, reading
            if lowest <= before < highest and (abs(reading / before - 1) < _STEADY_SHARE or reading >= _LIKE_PPB_FROM):
                self.settled_units[column], self._unsettled = CH4.unit, None
                return
            self._is_warming &= reading > before or reading < lowest
            self._began_cold |= reading < lowest
            if reading >= _LIKE_PPB_FROM:
                self.unit_doubt = (
                    f"CH4 has no unit and reads {reading:g} before any clean air, which looks like ppb. "
                    "Say which it is with --unit CH4=ppb or --unit CH4=ppm, or under `units` in the config."
                )
            is_doubted = reading >= (_WARMING_FROM if self._is_warming or self._began_cold else _LIKE_PPB_FROM)
            is_steep = reading > max(_ORDINARY_AIR_UNDER_PPM, before * _STEEP_RISE)
            if is_doubted or (self._began_cold and self._is_warming and is_steep):
                ch4[row] = np.nan
