"""Names for the cells of rows that come with none, from what they read like."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence

from fastnumbers import try_float

from edge.scoring.column_order import CH4_IN_AIR_PPM, CO2_IN_AIR_PPM, ColumnOrder, are_wet_and_dry, reads_like
from firmware_bridge.formats.text.header import SEPARATORS, is_value, split_cells, without_empty_tail
from firmware_bridge.formats.text.numbers import is_number
from firmware_bridge.frames import Channel, Layout

_EPOCH_S = (1e9, 4e9)


def guess_columns(lines: Sequence[bytes], stock: Sequence[str] = ()) -> list[str]:
    """The stock order, if the rows fit it. There are no names if most lines are not rows of one width."""
    rows = _rows_of(lines)
    columns = list(zip(*rows, strict=True))
    usual = [statistics.median_low(try_float(cell, on_fail=math.nan) for cell in cells) for cells in columns]
    if len(stock) == len(usual) > 0:
        at = stock.index("CH4")
        order = ColumnOrder(Layout("csv", tuple(map(Channel, stock))), at)
        if usual[at] >= CH4_IN_AIR_PPM[0] and not order.doubt(usual):
            return list(stock)
    names = [f"column_{number}" for number in range(1, len(columns) + 1)]
    for gas, in_air in (("CH4", CH4_IN_AIR_PPM), ("CO2", CO2_IN_AIR_PPM)):
        like_it = [index for index, value in enumerate(usual) if reads_like(value, in_air)]
        pairs = [index for index in like_it if index + 1 in like_it and are_wet_and_dry(*usual[index : index + 2])]
        if len(pairs) == 1:
            names[pairs[0] : pairs[0] + 2] = gas, f"{gas}_dry"
        elif len(like_it) == 1:
            names[like_it[0]] = gas
    stamps = [index for index, cells in enumerate(columns) if is_value(cells[-1]) and not is_number(cells[-1])]
    stamps = stamps or [index for index, value in enumerate(usual) if _EPOCH_S[0] < value < _EPOCH_S[1]]
    if len(stamps) > 1 and b":" not in rows[-1][stamps[0]] and b":" in rows[-1][stamps[1]]:
        names[stamps[0]], names[stamps[1]] = "date", "time"
    elif stamps:
        names[stamps[0]] = "time"
    return names


def _rows_of(lines: Sequence[bytes]) -> list[list[bytes]]:
    for separator in SEPARATORS:
        split = (without_empty_tail(split_cells(line.strip(), separator)) for line in lines)
        rows = [cells for cells in split if 2 * sum(map(is_value, cells)) > len(cells) > (separator is not None)]
        for width, count in Counter(map(len, rows)).most_common(1):
            if 2 * count > len(lines):
                return [cells for cells in rows if len(cells) == width]
    return []
