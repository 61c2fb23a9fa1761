"""The strict reader: rows of cells to blocks, by a plan and by nothing else."""

from collections.abc import Sequence

from msgspec.structs import replace

from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.text.header import Row
from firmware_bridge.formats.text.numbers import NumberReader
from firmware_bridge.formats.text.times import TimeReader
from firmware_bridge.formats.text.values import ValueReader
from firmware_bridge.frames import Block, Channel, Floats, Layout, LazyCells
from firmware_bridge.plan import ReadPlan


class PlanReader:
    def __init__(
        self,
        stream_format: str,
        preamble: bytes,
        options: ReadOptions,
        plan: ReadPlan,
        earlier: "PlanReader | None" = None,
    ) -> None:
        """An `earlier` reader's layout and count of midnights are kept, unless the new plan changes them."""
        self.plan, time = plan, plan.time
        # A table is separated by semicolons because its decimal mark is the comma.
        self._numbers = NumberReader(plan.decimal, comma_may_group=plan.separator != ";")
        self._measured = [at for at, column in enumerate(plan.columns) if column.is_channel]
        self._values: dict[tuple[int, ...], ValueReader] = {}
        channels = tuple(Channel(plan.columns[at].name, plan.columns[at].unit) for at in self._measured)
        zone_assumed = bool(time and time.needs_zone and time.zone is None)
        layout = Layout(stream_format, channels, preamble, zone_assumed, plan.sparse, wind_column=plan.wind_column)
        self.layout: Layout = earlier.layout if earlier and earlier.layout == layout else layout
        options = replace(options, decimal=plan.decimal)
        self._times: TimeReader | None = TimeReader(time, self._numbers, options) if time else None
        if earlier and (earlier.plan.time, earlier.plan.decimal) == (time, plan.decimal):
            self._times = earlier._times

    def block(self, seq: Sequence[int], rows: list[Row], lines: Sequence[bytes]) -> Block:
        times_s = self._times.read(rows) if self._times else [None] * len(rows)
        return Block(self.layout, seq, times_s, LazyCells(self, rows), lines, None, False, (), self.plan)

    def numbers(self, columns: tuple[int, ...], rows: list[Row]) -> Floats:
        if columns not in self._values:
            self._values[columns] = ValueReader([self._measured[at] for at in columns], self.plan, self._numbers)
        return self._values[columns].read(rows)

    def text(self, column: int, rows: list[Row]) -> list[str]:
        index = self._measured[column]
        return [row[index].decode(errors="replace").strip() for row in rows]
