"""Matching a source's columns to the channels and units that a monitor wants."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from edge.scoring.column_order import ColumnOrder
from edge.scoring.facts import SourceFacts
from edge.scoring.methane_unit import MethaneUnit
from firmware_bridge.channels import CH4, SPEED, ColumnError, channel_of, conversion, find_column, find_columns
from firmware_bridge.frames import Block, Channel, Floats, Layout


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
        self._screens: list[ColumnOrder | MethaneUnit] = []
        if CH4 in wanted and (methane := located[wanted.index(CH4)]):
            (index, column), self._methane_slot = methane, wanted.index(CH4)
            if facts.columns and column.unit in ("", CH4.unit):
                self._screens.append(ColumnOrder(layout, index))
            if not column.unit:
                self._screens.append(MethaneUnit(column.name, self.settled_units))

    def read(self, block: Block) -> Floats:
        values = block.cells.numbers(self._columns)
        if self._conversions is not None:
            values = values * self._conversions[0] + self._conversions[1]
        if len(self._columns) < self._width:
            found, values = values, np.full((len(values), self._width), np.nan)
            values[:, self._slots] = found
        for screen in self._screens:
            if not screen.is_trusted:
                self.unit_doubt = screen.screen(block, values[:, self._methane_slot]) or self.unit_doubt
        return values
