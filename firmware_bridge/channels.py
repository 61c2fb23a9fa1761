"""Finding a wanted channel among a device's columns, by name and unit and never by position."""

import functools
import re
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import astuple

from firmware_bridge.errors import RoadwatchError
from firmware_bridge.frames import Channel

CH4 = Channel("CH4", "ppm")
ETHANE = Channel("C2H6", "ppb")
CO2 = Channel("CO2", "ppm")
LATITUDE = Channel("latitude", "deg")
LONGITUDE = Channel("longitude", "deg")
GPS_FIX = Channel("gps_fix")
"""This is 0 when the receiver has no fix."""
SPEED = Channel("speed", "m/s")
POSITION = (LATITUDE, LONGITUDE, GPS_FIX, SPEED)


def _names_of_gas(*names: str) -> tuple[str, ...]:
    """Return a gas's name keys, best first. A wet reading is preferred to a dry one."""
    amounts = ("", "avg", "mean", "conc", "concentration", "molefraction", "mixingratio", "level", "reading", "value")
    wet = [form for name in names for amount in amounts for form in (name + amount, amount + name)]
    return tuple(dict.fromkeys(name + state for state in ("", "wet", "dry", "d") for name in wet))


# What instruments call these channels, as name keys, best first.
_OTHER_NAMES = {
    CH4: _names_of_gas("ch4", "methane", "methanech4", "hr12ch4", "hp12ch4", "12ch4", "ch4gas", "xch4"),
    ETHANE: _names_of_gas("c2h6", "ethane", "ethanec2h6"),
    CO2: _names_of_gas("co2", "carbondioxide", "carbondioxideco2", "12co2"),
    LATITUDE: (
        *("gpsabslat", "lat", "gpslat", "gpslatitude"),
        *(name + side for name in ("lat", "latitude") for side in ("n", "s", "ns")),
    ),
    LONGITUDE: (
        *("gpsabslong", "lon", "long", "lng", "gpslon", "gpslong", "gpslongitude", "longtitude"),
        *(name + side for name in ("lon", "long", "longitude") for side in ("e", "w", "ew")),
    ),
    GPS_FIX: ("gpsfit", "fix", "fixquality"),
    SPEED: ("carspeed", "gpsspeed", "vehiclespeed"),
}

# By quantity, each unit's spellings, and the scale and offset that take it to the first unit.
_QUANTITIES: dict[str, dict[str, tuple[float, float]]] = {
    "fraction": {
        "ppm ppmv μmol/mol umol/mol μmolmol-1 umolmol-1": (1, 0),
        "ppb ppbv nmol/mol nmolmol-1": (1e-3, 0),
        "ppt pptv pmol/mol": (1e-6, 0),
        "% pct percent vol-% vol% %vol": (1e4, 0),
    },
    "speed": {
        "m/s mps m/sec ms-1 meters/second metres/second": (1, 0),
        "km/h kmh kph km/hr kmph": (1 / 3.6, 0),
        "mph mi/h": (0.44704, 0),
        "kn kt kts knots": (1852 / 3600, 0),
    },
    "pressure": {
        "kpa": (1, 0),
        "pa": (1e-3, 0),
        "hpa mbar mbars": (0.1, 0),
        "bar": (100, 0),
        "psi": (6.894757293168, 0),
        "torr": (101.325 / 760, 0),
    },
    "temperature": {"c degc celsius": (1, 0), "f degf fahrenheit": (5 / 9, -160 / 9), "k kelvin": (1, -273.15)},
    "angle": {"deg ° degree degrees decimaldegrees dd": (1, 0)},
    "rotation": {"rpm r/min 1/min": (1, 0)},
    "voltage": {"v volt volts": (1, 0), "mv": (1e-3, 0)},
    "volume flow": {"l/h lph l/hr": (1, 0), "l/min lpm": (60, 0), "gal/h gph": (3.785411784, 0)},
    "mass flow": {"g/s g/sec": (1, 0), "kg/h": (1 / 3.6, 0)},
    "distance": {"km": (1, 0), "mi miles": (1.609344, 0), "m": (1e-3, 0)},
}
_UNITS = {
    name: (quantity, scale, offset)
    for quantity, units in _QUANTITIES.items()
    for names, (scale, offset) in units.items()
    for name in names.split()
}

_REMEMBERED_NAMES = 1024  # Binding looks each column up many times.
_UNIT_IN_BRACKETS = re.compile(r"(?P<name>.*[^\s])\s?\s?[(\[](?P<unit>[^()\[\]]*)[)\]]")
_NO_UNIT = re.compile(r"wet|dry|[xyz]|left|right|front|rear|raw|avg|gps|obd|calculated|(?:bank|sensor) ?\d", re.I)
_UNIT_AS_SUFFIX = re.compile(r"(?P<name>.+)[_ ](?P<unit>pp[mb]v?|kmh|kph|mph|mps|kpa|hpa|bar|psi|torr|deg)", re.I)
_NUMBERED = "(?:id|no|nr|num|number|index)"
_VEHICLE = re.compile(
    rf"vin|(?:truck|vehicle|veh|car|van|lorry|asset){_NUMBERED}?|(?:bus|chassis|unit|fleet){_NUMBERED}"
)


class ColumnError(RoadwatchError):
    """A column that a model needs and cannot use: its unit cannot be converted, or another has its name."""


def channel_of(heading: str) -> Channel:
    """Read a column heading. `CH4 (ppm)` loses its brackets, while `speed_kmh` keeps its name and gains a unit."""
    if (match := _UNIT_IN_BRACKETS.fullmatch(heading)) and not _NO_UNIT.fullmatch(match["unit"].strip()):
        return Channel(match["name"], match["unit"].strip())
    match = _UNIT_AS_SUFFIX.fullmatch(heading)
    return Channel(heading, match["unit"].lower() if match else "")


def channels_of(headings: Sequence[str]) -> list[Channel]:
    """Read a header. Brackets that alone tell columns apart, as in `Temp (A)` and `Temp (B)`, belong to the names."""
    channels = list(map(channel_of, headings))
    units_by_name = Counter(channel.name for channel in set(channels))
    unclear = {name for name, unit in map(astuple, channels) if units_by_name[name] > 1 and unit and not is_unit(unit)}
    # A mole fraction beside a density is still the gas, while the C in `Temp (C)` beside `Temp (A)` is no unit.
    keeps_unit = [each.name not in unclear or (len(each.unit) > 1 and is_unit(each.unit)) for each in channels]
    return [each if keeps else Channel(text) for text, each, keeps in zip(headings, channels, keeps_unit, strict=True)]


def heading_of(channel: Channel) -> str:
    return f"{channel.name} ({channel.unit})" if channel.unit else channel.name


@functools.lru_cache(maxsize=_REMEMBERED_NAMES)
def name_key(name: str) -> str:
    """A name without what spreadsheets and makers vary: letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


@functools.lru_cache(maxsize=_REMEMBERED_NAMES)
def _bare_key(channel: Channel) -> str:
    match = _UNIT_AS_SUFFIX.fullmatch(channel.name)
    return name_key(match["name"] if match else channel.name)


@functools.lru_cache(maxsize=4)
def _places_by_name(columns: tuple[Channel, ...]) -> tuple[dict[str, int], dict[str, int]]:
    """By exact and by loose name. Each monitor searches a source's columns many times, and again for every log."""
    last_to_first = list(enumerate(columns))[::-1]
    exact = {column.name: index for index, column in last_to_first}
    loose = {_bare_key(column): index for index, column in last_to_first}
    loose |= {name_key(column.name + column.unit): index for index, column in last_to_first}
    loose |= {name_key(column.name): index for index, column in last_to_first}
    return exact, loose


def find_column(wanted: Channel, columns: Sequence[Channel]) -> int | None:
    """The column that holds a channel: by its exact name, else however that is spelled, else by another name."""
    return find_columns([wanted], columns)[0]


def find_columns(wanted: Sequence[Channel], columns: Sequence[Channel]) -> list[int | None]:
    """`find_column` for many channels, with one pass over the columns."""
    if not wanted:
        return []
    exact, loose = _places_by_name(tuple(columns))

    def find(channel: Channel) -> int | None:
        if channel.name in exact:
            return exact[channel.name]
        spellings = name_key(channel.name), _bare_key(channel)
        keys = (*spellings, *_OTHER_NAMES.get(channel, ()), name_key(channel.name + channel.unit))
        return next((loose[key] for key in keys if key in loose), None)

    return [find(channel) for channel in wanted]


def names_a_vehicle(column: Channel) -> bool:
    return not column.unit and _VEHICLE.fullmatch(name_key(column.name)) is not None


def vehicle_column(columns: Sequence[Channel], stated: str | None = None) -> int | None:
    """The column that says which vehicle a row is of."""
    if stated is not None:
        return find_column(channel_of(stated), columns)
    return next((at for at, column in enumerate(columns) if names_a_vehicle(column)), None)


def _unit_key(unit: str) -> str:
    """A degree sign seldom survives a trip between encodings, so whatever stands in its place is dropped."""
    return re.sub(r"^[^ -~]+(?=[cf]$)", "", unit.casefold().replace(" ", "").rstrip("."))


def is_unit(text: str) -> bool:
    return _unit_key(text.strip("()[] ")) in _UNITS


def units_like(unit: str) -> list[str]:
    """The units that one can be converted to."""
    quantity = _UNITS[key][0] if (key := _unit_key(unit)) in _UNITS else None
    return [name for name, (of, _, _) in _UNITS.items() if of == quantity] or [unit]


def conversion(column: Channel, unit: str) -> tuple[float, float]:
    """The scale and offset that take a column to `unit`. A unit that nobody stated is taken to match.

    Raises ColumnError.
    """
    have, want = _unit_key(column.unit), _unit_key(unit)
    if not have or not want or have == want:
        return 1.0, 0.0
    if have not in _UNITS or want not in _UNITS or _UNITS[have][0] != _UNITS[want][0]:
        raise ColumnError(
            f"Column {column.name!r} is in {column.unit}, which cannot be converted to {unit}. "
            f"If that unit is wrong, give the right one with --unit '{column.name}={unit}' or in the config."
        )
    (_, have_scale, have_offset), (_, want_scale, want_offset) = _UNITS[have], _UNITS[want]
    return have_scale / want_scale, (have_offset - want_offset) / want_scale
