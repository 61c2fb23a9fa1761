"""Reading the values of many data packets at once."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from firmware_bridge.formats.wire.schema import Schema, ValueType
from firmware_bridge.frames import ArrayCells, Floats


class _Gather:
    """This reads some columns, all of one type, with one indexing operation."""

    def __init__(self, schema: Schema, value_type: ValueType, columns: Sequence[int]) -> None:
        self._dtype = np.dtype(f"<{value_type.code}")
        self._missing = value_type.missing
        self._strides = schema.packet_bytes, 1
        self._places = schema.packet_bytes - self._dtype.itemsize + 1
        offsets = [schema.offsets[column] for column in columns]
        run = range(offsets[0], offsets[-1] + 1, self._dtype.itemsize)
        # Columns that stand side by side are sliced, which is several times faster than picking them.
        self._offsets = slice(run.start, run.stop, run.step) if offsets == list(run) else np.array(offsets)
        decimals = [schema.fields[column].decimals for column in columns]
        self._divisors = np.array([float(10**count) for count in decimals]) if any(decimals) else None

    def read(self, packets: bytes, rows: int) -> Floats:
        # This view has a number starting at every byte, so that indexing by offset picks out unaligned fields.
        sent = np.ndarray((rows, self._places), self._dtype, packets, 0, self._strides)[:, self._offsets]
        values = sent.astype(np.float64, order="C")
        values[np.isinf(values) if self._missing is None else sent == self._missing] = np.nan
        if self._divisors is not None:
            values /= self._divisors
        return values


class ColumnReader:
    """This reads any columns from packets of one schema, and remembers how."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._plans: dict[tuple[int, ...], list[tuple[list[int], _Gather]]] = {}

    def numbers(self, columns: tuple[int, ...], rows: list[bytes]) -> Floats:
        plan = self._plans.get(columns) or self._plan(columns)
        joined = b"".join(rows)
        if len(plan) == 1:
            return plan[0][1].read(joined, len(rows))
        values = np.empty((len(rows), len(columns)))
        for slots, gather in plan:
            values[:, slots] = gather.read(joined, len(rows))
        return values

    def text(self, column: int, rows: list[bytes]) -> list[str]:
        return ArrayCells(self.numbers((column,), rows)).text(0)

    def _plan(self, columns: tuple[int, ...]) -> list[tuple[list[int], _Gather]]:
        slots_by_type = defaultdict(list)
        for slot, column in enumerate(columns):
            slots_by_type[self._schema.fields[column].type].append(slot)
        plan = self._plans[columns] = [
            (slots, _Gather(self._schema, value_type, [columns[slot] for slot in slots]))
            for value_type, slots in slots_by_type.items()
        ]
        return plan
