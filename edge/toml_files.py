"""Reading a TOML file into a struct, strictly, with errors that name the key and suggest the right one."""

import difflib
import functools
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from edge.versions import refuse_if_newer
from firmware_bridge.errors import RoadwatchError

MAX_TOML_BYTES = 2**20

_Document = TypeVar("_Document", bound=msgspec.Struct)
_Convert = Callable[[Any, Any], Any]


class _MistakeError(Exception):
    """What is wrong, worded to follow the file's name."""


def load_toml(path: Path, kind: type[_Document]) -> _Document:
    """The default of the struct's `format_version` is the newest that is read. Paths start at the file's folder.

    Raises RoadwatchError, or OSError.
    """
    with path.open("rb") as file:
        data = file.read(MAX_TOML_BYTES + 1)
    if len(data) > MAX_TOML_BYTES:
        raise RoadwatchError(f"{path} is over the limit of {MAX_TOML_BYTES >> 20} MiB for a TOML file.")

    def read_path(_: type, value: object) -> Path:
        if not isinstance(value, str) or not value or "\0" in value:
            raise ValueError("Expected a path in quotes")
        return path.absolute().parent / Path(value).expanduser()

    convert: _Convert = functools.partial(msgspec.convert, dec_hook=read_path)
    try:
        table = tomllib.loads(data.decode("utf-8-sig"))
        if type(version := table.get("format_version")) is int:  # First, since a newer file may have newer keys.
            refuse_if_newer(path, version, _newest_version(kind))
        _check(table, inspect.type_info(kind), "", convert)
    except UnicodeDecodeError as error:
        raise RoadwatchError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, RuntimeError) as error:
        raise RoadwatchError(f"{path} is not valid TOML: {error}.") from error
    except _MistakeError as mistake:
        raise RoadwatchError(f"{path}: {mistake}") from mistake
    document: _Document = convert(table, kind)
    return document


def _newest_version(kind: type[msgspec.Struct]) -> int:
    defaults = {field.name: field.default for field in msgspec.structs.fields(kind)}
    return int(defaults["format_version"])


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the known words, or else lists them."""
    choices = sorted(known)
    longer = [choice for choice in choices if choice.startswith(f"{word}_")]  # The unit was left off.
    if close := longer or difflib.get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean `{close[0]}`?"
    return f"Choose from: {', '.join(choices)}."


def _check(value: Any, expected: inspect.Type, where: str, convert: _Convert) -> None:
    """Convert from the inside out, since msgspec's own errors neither name a table nor know the other keys."""
    match expected, value:
        case inspect.Metadata(type=inner), _:
            _check(value, inner, where, convert)
        case inspect.UnionType(types=options), _:
            for option in options:
                if not isinstance(option, inspect.StructType) or _has_tag(value, option):
                    _check(value, option, where, convert)
        case inspect.LiteralType(values=words), str() if value not in words:
            raise _MistakeError(f"`{where}` cannot be {value!r}. {suggestion(value, map(str, words))}")
        case inspect.DictType(value_type=inner), dict():
            for key, item in value.items():
                _check(item, inner, f"{where}.{key}", convert)
        case inspect.CollectionType(item_type=inner), list():
            for number, item in enumerate(value, start=1):
                _check(item, inner, f"{where} #{number}", convert)
        case inspect.StructType() as struct, dict():
            _check_table(value, struct, where, convert)


def _has_tag(value: Any, struct: inspect.StructType) -> bool:
    return struct.tag_field is None or (isinstance(value, dict) and value.get(struct.tag_field) == struct.tag)


def _check_table(table: dict[str, Any], struct: inspect.StructType, where: str, convert: _Convert) -> None:
    fields = {field.encode_name: field.type for field in struct.fields}
    place = f"in [{where}]" if where else "at the top level"
    for key, value in table.items():
        if key in fields:
            _check(value, fields[key], f"{where}.{key}".lstrip("."), convert)
        elif key != struct.tag_field:
            raise _MistakeError(f"unknown key `{key}` {place}. {suggestion(key, fields)}")
    try:
        convert(table, struct.cls)
    except msgspec.ValidationError as error:
        problem = str(error).replace("Object missing required field", "missing key").replace(" - at `$.", " for `")
        raise _MistakeError(f"{place}: {problem.rstrip('.')}.") from error
