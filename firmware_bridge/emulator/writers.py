"""Writing frames in each format, so that our decoders read back the same channels, times and values."""

import math
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Literal, Protocol, get_args

import pynmea2

from firmware_bridge.channels import CH4, POSITION, channel_of, conversion, find_columns
from firmware_bridge.errors import FormatError
from firmware_bridge.formats.documents.rewriting import as_csv
from firmware_bridge.formats.wire.encoder import WireEncoder
from firmware_bridge.formats.wire.schema import Field
from firmware_bridge.frames import Channel

WrittenFormat = Literal["binary", "picarro", "csv", "lgr", "nmea"]

_PICARRO_CELL_WIDTH = 25
_LGR_CELL_WIDTH = 14


class Writer(Protocol):
    """A writer plays one device with one set of channels, from the moment that it starts."""

    preamble: bytes
    """A reader that joins later must be sent these bytes first."""

    def announcement_due(self) -> bytes:
        """Return the bytes that go before the next frame."""

    def frame(self, values: Sequence[float], time_s: float | None) -> bytes: ...


def make_writer(stream_format: str, channels: Sequence[Channel], *, timed: bool, stream_id: int) -> Writer:
    """Raises RoadwatchError for channels that the format cannot carry."""
    match stream_format:
        case "binary":
            return WireEncoder([Field(channel.name, channel.unit) for channel in channels], stream_id)
        case "nmea":
            return _nmea_writer(channels)
        case "csv":
            return _TableWriter(map(_heading, channels), _csv_line, {"time": repr} if timed else {})
        case "picarro":
            clock: dict[str, _Stamp] = {
                "DATE": lambda time_s: f"{_moment(time_s):%Y-%m-%d}",
                "TIME": lambda time_s: _moment(time_s).time().isoformat("milliseconds"),
                "EPOCH_TIME": repr,
            }
            return _TableWriter(map(_picarro_heading, channels), _picarro_line, clock if timed else {})
        case "lgr":
            clock = {"Time": lambda time_s: f"{_moment(time_s):%Y-%m-%d %H:%M:%S.%f}"}
            return _TableWriter(map(_lgr_heading, channels), _lgr_line, clock if timed else {})
    raise FormatError(
        f"The emulator cannot write {stream_format}. Choose one of: {', '.join(get_args(WrittenFormat))}."
    )


_Stamp = Callable[[float], str]
ColumnGetter = Callable[[Sequence[float]], float]


def column_getter(
    channels: Sequence[Channel], column: int | None, unit: str = "", usual_unit: str = ""
) -> ColumnGetter:
    """Pick a column from a row, in `unit`. A channel with no unit is in `usual_unit`. Raises RoadwatchError."""
    if column is None:
        return lambda _: math.nan
    scale, offset = conversion(Channel(channels[column].name, channels[column].unit or usual_unit), unit or usual_unit)
    return lambda values: values[column] * scale + offset


class FrameWriter:
    """This writes for a device that sends no header. The device may keep a status apart from its frames."""

    preamble = b""

    def __init__(
        self,
        columns: Sequence[ColumnGetter],
        line: Callable[[datetime, list[float]], str],
        status: ColumnGetter | None = None,
    ) -> None:
        self._columns, self._line, self._status = columns, line, status

    def announcement_due(self) -> bytes:
        return b""

    def status(self, values: Sequence[float]) -> bytes:
        return b"%.0f" % self._status(values) if self._status else b""

    def frame(self, values: Sequence[float], time_s: float | None) -> bytes:
        return self._line(_moment(time_s or 0.0), [getter(values) for getter in self._columns]).encode()


class _TableWriter:
    def __init__(self, headings: Iterable[str], line: Callable[[list[str]], str], clock: dict[str, _Stamp]) -> None:
        self._line, self._stamps = line, clock.values()
        self.preamble = self._due = line([*clock, *headings]).encode()

    def announcement_due(self) -> bytes:
        due, self._due = self._due, b""
        return due

    def frame(self, values: Sequence[float], time_s: float | None) -> bytes:
        stamps = ["nan" if time_s is None else stamp(time_s) for stamp in self._stamps]
        return self._line([*stamps, *(repr(value).removesuffix(".0") for value in values)]).encode()


def _moment(time_s: float) -> datetime:
    return datetime.fromtimestamp(time_s, UTC)


def _heading(channel: Channel) -> str:
    return channel.name if channel_of(channel.name) == channel else f"{channel.name} ({channel.unit})"


def _picarro_heading(channel: Channel) -> str:
    has_implied_unit = channel.name in ("CH4", "CH4_dry") and channel.unit == CH4.unit
    return channel.name if has_implied_unit else "_".join(_heading(channel).replace(" (", "(").split())


def _lgr_heading(channel: Channel) -> str:
    is_methane = channel.name == CH4.name and channel.unit in ("ppm", "ppb")
    return f"[CH4]_{channel.unit}" if is_methane else _heading(channel).replace(",", " ")


def _csv_line(cells: list[str]) -> str:
    return b"".join(as_csv([cells])).decode()


def _picarro_line(cells: list[str]) -> str:
    return "".join(cell.ljust(_PICARRO_CELL_WIDTH) + " " for cell in cells) + "\n"


def _lgr_line(cells: list[str]) -> str:
    return ", ".join(cell.rjust(_LGR_CELL_WIDTH) for cell in cells) + "\n"


def _nmea_writer(channels: Sequence[Channel]) -> Writer:
    """Play a GPS receiver that sends an RMC sentence for each frame."""
    *position, speed = find_columns(POSITION, channels)
    if None in position[:2]:
        raise FormatError("The nmea format carries positions, and the log has none. Choose another format.")
    knots = column_getter(channels, speed, "kn", usual_unit="m/s")
    return FrameWriter([*(column_getter(channels, column) for column in position), knots], _rmc_sentence)


def _rmc_sentence(moment: datetime, values: list[float]) -> str:
    latitude, longitude, fix, knots = values
    place = ["V", "", "", "", ""]
    if fix != 0 and abs(latitude) <= 90 and abs(longitude) <= 180:
        place = ["A", _degrees(latitude, 2), "NS"[latitude < 0], _degrees(longitude, 3), "EW"[longitude < 0]]
    clock, speed = f"{moment:%H%M%S.%f}"[:-3], "" if math.isnan(knots) else f"{knots:.3f}"
    return f"{pynmea2.RMC('GP', 'RMC', (clock, *place, speed, '', f'{moment:%d%m%y}', '', ''))}\r\n"


def _degrees(angle: float, digits: int) -> str:
    degrees, minutes = divmod(round(abs(angle) * 60, 6), 60)
    return f"{degrees:0{digits}.0f}{minutes:09.6f}"
