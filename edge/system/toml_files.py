"""Reading a TOML file into a struct, strictly, with errors that name the key and suggest the right one."""

import difflib
import functools
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from edge.system.versions import refuse_if_newer
from firmware_bridge.errors import RoadwatchError

MAX_TOML_BYTES = 2**20

_Document = TypeVar("_Document", bound=msgspec.Struct)
_Convert = Callable[[Any, Any], Any]


class _MistakeError(Exception):
    """The message says what is wrong, and is worded to follow the file's name."""


def load_toml(path: Path, kind: type[_Document]) -> _Document:
    """The default of the struct's `format_version` is the newest that is read. Paths start at the file's folder.

    Raises RoadwatchError, or OSError.
    """
    with path.open("rb") as file:
        data = file.read(MAX_TOML_BYTES + 1)
    if len(data) > MAX_TOML_BYTES:
        raise RoadwatchError(f"{path} is over the limit of {MAX_TOML_BYTES >> 20} MiB for a TOML file.")

    def read_path(kind: type, value: object) -> object:
        if not isinstance(value, str) or not value or "\0" in value:
            raise ValueError("Expected a path in quotes")
        return kind(value if "://" in value else path.absolute().parent / Path(value).expanduser())

    convert: _Convert = functools.partial(msgspec.convert, dec_hook=read_path)
    try:
        table = tomllib.loads(data.decode("utf-8-sig"))
        for key, version in table.items():  # The version is checked first, since a newer file may have newer keys.
            if key.lower() == "format_version" and type(version) is int:
                defaults = {field.name: field.default for field in msgspec.structs.fields(kind)}
                refuse_if_newer(path, version, defaults["format_version"])
        table = _checked(table, inspect.type_info(kind), "", convert)
    except UnicodeDecodeError as error:
        raise RoadwatchError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, RuntimeError) as error:
        raise RoadwatchError(f"{path} is not valid TOML: {error}.") from error
    except _MistakeError as mistake:
        raise RoadwatchError(f"{path}: {mistake}") from mistake
    document: _Document = convert(table, kind)
    return document


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest of the known words, or else lists them."""
    choices = sorted(known)
    longer = [choice for choice in choices if choice.startswith(f"{word}_")]  # The user may have left off a unit.
    if close := longer or difflib.get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean `{close[0]}`?"
    return f"Choose from: {', '.join(choices)}."


def _checked(value: Any, expected: inspect.Type, where: str, convert: _Convert) -> Any:
    """Return the value, with its keys and keywords in lower case.

    It is converted from the inside out, since msgspec's own errors neither name a table nor know the other keys.
    """
    match expected, value:
        case inspect.Metadata(type=inner), _:
            return _checked(value, inner, where, convert)
        case inspect.UnionType(types=options), _:
            for option in options:
                value = _checked(value, option, where, convert)
        case inspect.LiteralType(values=words), str() if value not in words:
            if value.lower() in words:
                return value.lower()
            raise _MistakeError(f"`{where}` cannot be {value!r}. {suggestion(value, map(str, words))}")
        case inspect.DictType(value_type=inner), dict():
            return {key: _checked(item, inner, f"{where}.{key}", convert) for key, item in value.items()}
        case inspect.CollectionType(item_type=inner), list():
            return [_checked(item, inner, f"{where} #{number}", convert) for number, item in enumerate(value, start=1)]
        case inspect.StructType() as struct, dict():
            return _checked_table(value, struct, where, convert)
    return value


def _checked_table(typed: dict[str, Any], struct: inspect.StructType, where: str, convert: _Convert) -> dict[str, Any]:
    fields = {field.encode_name: field.type for field in struct.fields}
    place = f"in [{where}]" if where else "at the top level"
    table = {}
    with_defaults = getattr(struct.cls, "with_defaults", dict)  # Some defaults depend on the table's other keys.
    for typed_key, value in with_defaults(typed).items():
        key = typed_key.lower()
        if key in table:
            raise _MistakeError(f"`{key}` is given twice {place}.")
        if key not in fields:
            raise _MistakeError(f"unknown key `{typed_key}` {place}. {suggestion(key, fields)}")
        table[key] = _checked(value, fields[key], f"{where}.{key}".lstrip("."), convert)
    try:
        convert(table, struct.cls)
    except msgspec.ValidationError as error:
        problem = str(error).replace("Object missing required field", "missing key").replace(" - at `$.", " for `")
        raise _MistakeError(f"{place}: {problem.rstrip('.')}.") from error
    return table
