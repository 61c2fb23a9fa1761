"""A fleet's own limits and names for trouble codes, from a TOML file to the parts of a bundle."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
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
    signals = _signals_named(file)
    known = [*Dbc(file.dbc, signals).channels] if file.dbc and signals else []
    known += [*map(channel_of, file.channels), *_BUILT_IN, *trained_on]
    try:
        for name in file.without:
            if rules.pop(name, None) is None:
                raise ValueError(f"`without` names no rule {name!r}. {suggestion(name, rules)}")
        rules |= {name: _rule(name, rule, known, file.dbc) for name, rule in file.rules.items()}
        tables = [*filter(None, [file.dbc]), *file.codes_from]
        names: dict[str, str] = {}
        for table in tables:
            if not (found := dict(_names_in(table))) and table != file.dbc:
                raise ValueError(f"{table.name} has no code with a name")
            names |= found
        names |= {_code(code): name for code, name in file.codes.items()}
        specs: list[AnySpec] = [LimitsSpec.of(list(rules.values()))]
        if names or file.units:
            specs.append(CodesSpec(names=names, units=file.units))
        return [ConvertedModel(msgspec.convert(msgspec.to_builtins(Model(spec)), Model), {}) for spec in specs]
    except ValueError as error:
        raise RoadwatchError(f"{path}: {str(error).rstrip('.?')}{'?' if str(error).endswith('?') else '.'}") from error


def _signals_named(file: _RulesFile) -> list[str]:
    """A large DBC file has more signals than can be read at once."""
    messages = load_dbc(file.dbc).messages if file.dbc else []
    in_file = {name_key(name) for m in messages for signal in m.signals for name in (signal.name, m.name + signal.name)}
    named = (bound.channel for rule in file.rules.values() for bound in (rule, rule.condition) if bound)
    return [name for name in named if name_key(name) in in_file]


def _rule(name: str, rule: _Rule, known: Sequence[Channel], dbc: Path | None) -> LimitRule:
    try:
        bound, condition = _bound(rule, known, dbc), _bound(rule.condition, known, dbc) if rule.condition else None
    except ValueError as error:
        raise ValueError(f"in [rules.{name}]: {error}") from error
    return LimitRule(
        name, bound, rule.for_s, rule.severity, rule.title, rule.advice or ADVICE[rule.severity], condition
    )


def _bound(typed: _Bound, known: Sequence[Channel], dbc: Path | None) -> Bound:
    if (at := find_column(Channel(typed.channel), known)) is None:
        signals = [signal.name for message in load_dbc(dbc).messages for signal in message.signals] if dbc else []
        nearest = suggestion(typed.channel, {*signals, *(channel.name for channel in known)})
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
    """From a DBC file's SPN attributes, or from a table with a column of codes and one of names."""
    if path.suffix.lower() == ".dbc":
        yield from load_dbc(path).spn_names.items()
        return
    if path.stat().st_size > MAX_DBC_BYTES:
        raise ValueError(f"{path.name} is over the limit of {MAX_DBC_BYTES >> 20} MiB")
    lines = path.read_text("utf-8-sig", errors="replace").splitlines(keepends=True)
    try:
        for at, separator in ((at, each) for at in range(min(len(lines), 100)) for each in ",;\t|"):
            keys = list(map(name_key, next(csv.reader(lines[at : at + 1], delimiter=separator), [])))
            code, name = (_column(keys, headings) for headings in (_CODE_HEADINGS, _NAME_HEADINGS))
            if code is not None and name is not None:
                rows = (dict(enumerate(row)) for row in csv.reader(lines[at + 1 :], delimiter=separator))
                for row in (row for row in rows if row.get(code, "").strip() and row.get(name, "").strip()):
                    fmi = row.get(keys.index("fmi"), "").strip() if "fmi" in keys else ""
                    yield _code(row[code] + f"/{fmi}" * bool(fmi)), " ".join(row[name].split())[:160]
                return
    except (csv.Error, ValueError) as error:
        raise ValueError(f"in {path.name}, {error}") from error
    raise ValueError(f"{path.name} needs a column `SPN` or `code`, and a column `name` or `description`, in UTF-8")


def _column(keys: list[str], headings: Sequence[str]) -> int | None:
    ends_with = (at for heading in headings for at, key in enumerate(keys) if key.endswith(heading))
    return next(ends_with, None)
