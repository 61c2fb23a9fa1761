"""An instrument that sends its log's rows with no header, in one of a few known layouts."""

from collections.abc import Sequence

import msgspec

from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.lines import LineDecoder
from firmware_bridge.formats.text.decoder import TextDecoder
from firmware_bridge.formats.text.stamps import is_time
from firmware_bridge.frames import Block


class UsualColumnsDecoder(LineDecoder):
    """Takes the layout that has as many columns as the rows have cells, unless the instrument sends a header."""

    def __init__(self, options: ReadOptions, layouts: Sequence[tuple[str, ...]]) -> None:
        super().__init__(options)
        self._layouts = {len(columns): columns for columns in layouts}
        self._table = self._table_of(())
        self._width_read = self._last_width = 0

    def assume(self, preamble: bytes, *, stated: bool = True) -> None:
        self._table.assume(preamble, stated=stated)

    def _decode(self, lines: list[bytes]) -> list[Block]:
        return [block for line in lines if line for block in self._take(line)]

    def reset(self) -> None:
        super().reset()
        self._table.reset()

    def why_no_frames(self) -> str:
        if self._last_width in (0, *self._layouts):
            return self._table.why_no_frames()
        return (
            f"its rows have {self._last_width} cells between commas, and this device's usual ones have "
            f"{' or '.join(map(str, self._layouts))}. Check the baud rate, or give one of its logs with --columns-from"
        )

    def _take(self, line: bytes) -> list[Block]:
        width = line.count(b",") + 1
        # A row that was cut short can have another layout's width, so one row never changes a layout that works.
        may_change = width != self._width_read and (not self._width_read or width == self._last_width)
        self._last_width = width
        blocks = self._table.feed(line + self.delimiter) + self._table.flush()
        if not blocks and may_change and width in self._layouts and is_time(line.partition(b",")[0]):
            self._table = self._table_of(self._layouts[width])
            blocks = self._table.feed(line + self.delimiter) + self._table.flush()
        if blocks:
            self._width_read = width
        return blocks

    def _table_of(self, columns: tuple[str, ...]) -> TextDecoder:
        return TextDecoder(msgspec.structs.replace(self.options, columns=columns), self.counts)
