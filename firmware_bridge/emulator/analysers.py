"""Gas analysers that send rows with no names. Each fills its own columns from a log's, by name."""

from collections.abc import Sequence
from datetime import datetime

from firmware_bridge.channels import CH4, POSITION, channel_of, find_column, find_columns, name_key
from firmware_bridge.emulator.instrument import Instrument, PolledInstrument
from firmware_bridge.emulator.line_faults import Piece
from firmware_bridge.emulator.writers import ColumnGetter, FrameWriter, Writer, column_getter
from firmware_bridge.errors import FormatError
from firmware_bridge.frames import Channel

_HEALTHY_STATUS = {"inststatus": 963.0, "fitflag": 3.0, "diag": 0.0}


def column_getters(headings: Sequence[str], channels: Sequence[Channel]) -> list[ColumnGetter]:
    """Return a getter for each heading. A column that the log lacks is 0, as instruments send it.

    Raises RoadwatchError.
    """
    if find_column(CH4, channels) is None:
        raise FormatError("An analyser sends methane, and the log has no CH4 column. Choose another device or log.")
    columns = [channel_of(heading) for heading in headings]
    known = dict(zip(find_columns((CH4, *POSITION), columns), (CH4, *POSITION), strict=True))

    def getter(position: int, column: Channel) -> ColumnGetter:
        index = find_column(column, channels)
        if position in known:
            index = find_column(known[position], channels) if index is None else index
            return column_getter(channels, index, column.unit, known[position].unit)
        if index is None:
            usual = _HEALTHY_STATUS.get(name_key(column.name), 0.0)
            return lambda _: usual
        return column_getter(channels, index, column.unit)

    return [getter(position, column) for position, column in enumerate(columns)]


def _stamp(moment: datetime, date_form: str) -> str:
    return f"{moment:{date_form}} {moment.time().isoformat('milliseconds')}"


class _Streaming(Instrument):
    def writer(self, channels: Sequence[Channel]) -> Writer:
        _, *headings = self.settings.get("columns") or self.settings["usual_columns"][0]
        return FrameWriter(column_getters(headings, channels), self._line)

    def _line(self, moment: datetime, values: list[float]) -> str:
        raise NotImplementedError


class Lgr(_Streaming):
    def _line(self, moment: datetime, values: list[float]) -> str:
        return f"  {_stamp(moment, '%m/%d/%Y')}, {', '.join(f'{value:14.6e}' for value in values)}\r\n"


class Aeris(_Streaming):
    def _line(self, moment: datetime, values: list[float]) -> str:
        return f"{_stamp(moment, '%m/%d/%Y')},{','.join(f'{value:.9g}' for value in values)}\r\n"


class Picarro(PolledInstrument):
    """This plays a Picarro's command interface. Each frame is a reply, and is repeated until the next is measured."""

    error_reply = b"ERR:3001\t1970-01-01 00:00:00.000\n\r"
    _last_reply = b"ERR:3002\t1970-01-01 00:00:00.000\n\r"
    _status = b"963"

    def writer(self, channels: Sequence[Channel]) -> Writer:
        _, *headings = self.settings["columns"]
        return FrameWriter(column_getters(headings, channels), self._line, *column_getters(["INST_STATUS"], channels))

    def _line(self, moment: datetime, values: list[float]) -> str:
        return f"{_stamp(moment, '%Y-%m-%d')};{';'.join(f'{value:.3f}' for value in values)}\n\r"

    def measure(self, frame: Piece) -> None:
        self._status = frame.status if frame.status.isdigit() else self._status

    def reply_to(self, command: bytes) -> Piece:
        match command:
            case b"_MEAS_GETCONCEX":
                reply = self.collect() or Piece(self._last_reply)
                self._last_reply = reply.data or self._last_reply
                return reply
            case b"_INSTR_GETSTATUS":
                return Piece(self._status + b"\n\r")
        return Piece(b"ERR:1002\t1970-01-01 00:00:00.000\n\r")
