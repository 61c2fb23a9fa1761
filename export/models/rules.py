"""A fleet's own limits and names for trouble codes, from a TOML file to the parts of a bundle."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Annotated

import msgspec

from edge.bundle.manifest import Model
from edge.monitors.codes.monitor import CodesSpec
from edge.monitors.kinds import AnySpec
from edge.monitors.limits import SHIPPED_RULES, Bound, LimitRule, LimitsSpec
from edge.scoring.monitor import Line
from edge.scoring.records import ADVICE, Severity
from edge.system.toml_files import load_toml, suggestion
from export.models.folder import ConvertedModel
from firmware_bridge import channels as gases
from firmware_bridge.channels import ColumnError, channel_of, conversion, find_column, name_key, units_like
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.formats.vehicle import channels as vehicle
from firmware_bridge.formats.vehicle.dbc import MAX_DBC_BYTES, Dbc, load_dbc
from firmware_bridge.frames import Channel

_BUILT_IN = (
    *(each for each in vars(vehicle).values() if isinstance(each, Channel)),
    gases.CH4,
    gases.ETHANE,
    gases.CO2,
)
_CODE = re.compile(
    r"(?:SPN ?)?0*(\d{1,6})(?:\.0)?(?: ?(?:[/-]|,? ?FMI) ?0*(\d\d?)(?:\.0)?)?|([PCBU][0-3][0-9A-F]{3})"
).fullmatch
_MOST_LINES_ABOVE_HEADER = 100
_CODE_HEADINGS, _NAME_HEADINGS = ("spn", "code", "dtc"), ("name", "description", "part", "text", "title", "label")


class _Bound(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    channel: str
    above: float | None = None
    below: float | None = None
    unit: str = ""


class _Rule(_Bound, kw_only=True, rename={"condition": "while"}):
    title: Line
    advice: Line | None = None
    severity: Severity = "service"
    for_s: Annotated[float, msgspec.Meta(ge=0, le=86_400)] = 10.0
    condition: _Bound | None = None


class _RulesFile(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    format_version: int = 1
    dbc: Path | None = None
    channels: list[str] = []
    without: list[str] = []
    codes_from: list[Path] = []
    rules: dict[Line, _Rule] = {}
    codes: dict[str, Line] = {}
    units: dict[Annotated[str, msgspec.Meta(pattern=r"\A(?:0|[1-9]\d{0,3})\Z")], Line] = {}


def read_rules(path: Path, trained_on: Sequence[Channel]) -> list[ConvertedModel]:
    """Raises RoadwatchError, or OSError."""
    file = load_toml(path, _RulesFile)
    rules = {rule.name: rule for rule in SHIPPED_RULES}
    signals = [(m.name, signal.name) for m in load_dbc(file.dbc).messages for signal in m.signals] if file.dbc else []
    named = _signals_named(file, signals)
    known = [*Dbc(file.dbc, named).channels] if file.dbc and named else []
    known += [*map(channel_of, file.channels), *_BUILT_IN, *trained_on]
    try:
        for name in file.without:
            if rules.pop(name, None) is None:
                raise ValueError(f"`without` names no rule {name!r}. {suggestion(name, rules)}")
        suggested = {*(signal for _, signal in signals), *(channel.name for channel in known)}
        rules |= {name: _rule(name, rule, known, suggested) for name, rule in file.rules.items()}
        names: dict[str, str] = {}
        for table in filter(None, [file.dbc, *file.codes_from]):
            is_dbc = table == file.dbc or table.suffix.lower() == ".dbc"
            found = load_dbc(table).spn_names if is_dbc else dict(_names_in(table))
            if not found and table != file.dbc:
                raise ValueError(f"{table.name} has no code with a name")
            names |= found
        names |= {_code(code): name for code, name in file.codes.items()}
        specs: list[AnySpec] = [LimitsSpec.of(list(rules.values()))]
        if names or file.units:
            specs.append(CodesSpec(names=names, units=file.units))
        return [ConvertedModel(msgspec.convert(msgspec.to_builtins(Model(spec)), Model), {}) for spec in specs]
    except ValueError as error:
        raise RoadwatchError(f"{path}: {str(error).rstrip('.?')}{'?' if str(error).endswith('?') else '.'}") from error


def _signals_named(file: _RulesFile, signals: Sequence[tuple[str, str]]) -> list[str]:
    """Pick the signals that the rules name, since a large DBC file has more than can be read at once."""
    in_file = {name_key(name) for message, signal in signals for name in (signal, message + signal)}
    named = (bound.channel for rule in file.rules.values() for bound in (rule, rule.condition) if bound)
    return [name for name in named if name_key(name) in in_file]


def _rule(name: str, rule: _Rule, known: Sequence[Channel], suggested: set[str]) -> LimitRule:
    try:
        bound = _bound(rule, known, suggested)
        condition = _bound(rule.condition, known, suggested) if rule.condition else None
    except ValueError as error:
        raise ValueError(f"in [rules.{name}]: {error}") from error
    return LimitRule(
        name, bound, rule.for_s, rule.severity, rule.title, rule.advice or ADVICE[rule.severity], condition
    )


def _bound(typed: _Bound, known: Sequence[Channel], suggested: set[str]) -> Bound:
    if (at := find_column(Channel(typed.channel), known)) is None:
        nearest = suggestion(typed.channel, suggested)
        raise ValueError(f"there is no channel {typed.channel!r}, built in or under `dbc` or `channels`. {nearest}")
    channel = known[at]
    try:
        conversion(channel, typed.unit)
    except ColumnError as error:
        nearest = suggestion(typed.unit, units_like(channel.unit))
        raise ValueError(f"{channel.name} is in {channel.unit}, and cannot be in {typed.unit!r}. {nearest}") from error
    if typed.unit and not channel.unit:
        raise ValueError(f"{channel.name} has no unit. Leave `unit` out, or list it under `channels` with its unit")
    return Bound(channel, typed.above, typed.below, typed.unit)


def _code(text: str) -> str:
    if not (found := _CODE(unicodedata.normalize("NFKC", text).strip().upper())):
        raise ValueError(f"{text[:40]!r} is no trouble code. Write an SPN, an SPN/FMI, or a code such as P1234")
    return found[3] or "/".join(filter(None, found.groups()))


def _names_in(path: Path) -> Iterator[tuple[str, str]]:
    """Read a table of codes and their names. The logs' reader cannot, as it finds a header by the numbers under it."""
    if path.stat().st_size > MAX_DBC_BYTES:
        raise ValueError(f"{path.name} is over the limit of {MAX_DBC_BYTES >> 20} MiB")
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = file.readlines()
    try:
        for at, separator in product(range(_MOST_LINES_ABOVE_HEADER), ",;\t|"):
            keys = list(map(name_key, next(csv.reader(lines[at : at + 1], delimiter=separator), [])))
            code, name = (_column(keys, headings) for headings in (_CODE_HEADINGS, _NAME_HEADINGS))
            if code is not None and name is not None:
                fmi = keys.index("fmi") if "fmi" in keys else -1
                for cells in csv.reader(lines[at + 1 :], delimiter=separator):
                    row = {column: cell.strip() for column, cell in enumerate(cells) if cell.strip()}
                    if code in row and name in row:
                        whole_code = f"{row[code]}/{row[fmi]}" if fmi in row else row[code]
                        yield _code(whole_code), " ".join(row[name].split())[:160]
                return
    except (csv.Error, ValueError) as error:
        raise ValueError(f"in {path.name}, {error}") from error
    raise ValueError(f"{path.name} needs a column `SPN` or `code`, and a column `name` or `description`, in UTF-8")


def _column(keys: list[str], headings: Sequence[str]) -> int | None:
    return next((at for heading in headings for at, key in enumerate(keys) if key.endswith(heading)), None)
