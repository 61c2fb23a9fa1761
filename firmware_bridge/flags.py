"""Command-line options made from a struct's fields, so that an option and its config key are declared once."""

import functools
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec import inspect

Command = Callable[..., None]
PATH = click.Path(path_type=Path)


class Flag(msgspec.Struct, frozen=True):
    """In a field's `Annotated`, this makes it an option too."""

    usage: str
    """The usage gives the flag and the form of its value, as in `--unit COLUMN=UNIT`."""
    help: str


def flags_of(kind: type[msgspec.Struct], argument: str) -> Callable[[Command], Command]:
    """Add the struct's flags to a command, which gets those that were given as one dict, named `argument`."""
    options = {
        field.name: _option(field, flag)
        for field in msgspec.structs.fields(kind)
        for flag in getattr(field.type, "__metadata__", ())
        if isinstance(flag, Flag)
    }

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(**arguments: Any) -> None:
            given = {name: value for name in options if (value := arguments.pop(name)) is not None}
            command(**arguments, **{argument: given})

        return functools.reduce(lambda decorated, option: option(decorated), reversed(options.values()), with_flags)

    return decorate


def _option(field: msgspec.structs.FieldInfo, flag: Flag) -> Any:
    name, _, form = flag.usage.partition(" ")
    shape = inspect.type_info(field.type)
    shape = shape.types[0] if isinstance(shape, inspect.UnionType) else shape
    shown = f"{flag.help}  [default: {field.default:g}]" if type(field.default) in (int, float) else flag.help
    if isinstance(shape, inspect.BoolType):
        return click.option(name, field.name, is_flag=True, default=None, help=shown)
    if isinstance(shape, inspect.LiteralType):
        return click.option(name, field.name, type=click.Choice(shape.values, case_sensitive=False), help=shown)

    def converted(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> object:
        if not texts:
            return None
        try:
            return msgspec.convert(_parsed(texts, shape), field.type, strict=False, dec_hook=operator.call)
        except ValueError as error:
            raise click.BadParameter(f"write it as {form} ({str(error).partition(' - at')[0]})") from error

    return click.option(name, field.name, metavar=form, multiple=True, callback=converted, help=shown)


def _parsed(texts: tuple[str, ...], shape: inspect.Type) -> Any:
    """A repeated flag adds to a table or a list. Commas part a list's items, and a struct's fields."""
    match shape:
        case inspect.DictType(value_type=inner):
            pairs = [[part.strip() for part in text.rpartition("=")] for text in texts]
            if not all(map(all, pairs)):
                raise ValueError("a name or a value is missing")
            return {key: _parsed((value,), inner) for key, _, value in pairs}
        case inspect.CollectionType():
            return [item.strip() for text in texts for item in text.split(",")]
        case inspect.StructType(fields=fields):
            return {field.name: item.strip() for field, item in zip(fields, texts[-1].split(","), strict=True)}
    return texts[-1]
