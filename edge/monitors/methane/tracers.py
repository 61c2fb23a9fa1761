"""The ethane and CO2 of a source's recent frames, from which a plume's origin is judged."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from edge.monitors.methane.origin import Signature, signature_of
from edge.monitors.methane.verdict import MethaneVerdict
from edge.scoring.monitor import Context, Readings
from firmware_bridge.channels import CH4, CO2, ETHANE, ColumnError, conversion
from firmware_bridge.frames import Channel

_MAX_FRAMES = 1024
_CELL_BYTES = 8


def usable_tracers(context: Context) -> tuple[Channel, ...]:
    """An engine logger's CO2 in g/km is no gas reading, and no reason to leave its methane unread."""
    return tuple(channel for channel in (ETHANE, CO2) if _is_usable(channel, context.column_of(channel)))


def _is_usable(channel: Channel, column: Channel | None) -> bool:
    try:
        return bool(column and conversion(column, channel.unit))
    except ColumnError:
        return False


class Tracers:
    """Frames are kept as plain bytes and looked at only for a plume, so clean air costs next to nothing."""

    def __init__(self, channels: tuple[Channel, ...], context: Context) -> None:
        """`channels` are the columns of the blocks that it will be given."""
        self.channels = channels
        self._ethane_unit_known = bool((ethane := context.column_of(ETHANE)) and ethane.unit)
        self._cells = bytearray()
        self._clock_s: list[float] = []
        self._block_start = 0

    def take(self, readings: Readings, verdicts: Sequence[MethaneVerdict]) -> None:
        """A frame with no level loses its CH4, so that it takes no part in any fit."""
        if unknown := [row for row, verdict in enumerate(verdicts) if verdict.reason]:
            readings.values[unknown, self.channels.index(CH4)] = np.nan
        if len(self._clock_s) > 2 * _MAX_FRAMES:
            del self._clock_s[:-_MAX_FRAMES], self._cells[: -_MAX_FRAMES * len(self.channels) * _CELL_BYTES]
        self._block_start = len(self._clock_s)
        self._clock_s += readings.clock_s
        self._cells += readings.values.tobytes()

    def signature(self, since_s: float, before_row: int) -> Signature:
        """Judge the origin of the frames from a time up to a row of the last block."""
        if not self._clock_s:
            return Signature()
        stop = self._block_start + before_row
        rows = slice(bisect_left(self._clock_s, since_s, max(stop - _MAX_FRAMES, 0), stop), stop)
        frames = np.frombuffer(self._cells).reshape(-1, len(self.channels))[rows]
        absent = np.full(len(frames), np.nan)
        gases = [frames[:, self.channels.index(gas)] if gas in self.channels else absent for gas in (CH4, ETHANE, CO2)]
        samples = np.array([self._clock_s[rows], *gases])
        return signature_of(samples[:, ~np.isnan(samples[1])], self._ethane_unit_known)
