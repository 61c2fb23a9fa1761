"""Writing TOML, which spells strings, numbers and arrays as JSON does. Only its tables differ."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec


def toml_pairs(table: Mapping[str, Any]) -> list[str]:
    """Return a line for each key whose value is not None."""
    return [f"{_key(key)} = {_spelled(value)}" for key, value in table.items() if value is not None]


def _key(key: str) -> str:
    return key if re.fullmatch(r"[\w-]+", key, re.ASCII) else _spelled(key)


def _spelled(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(toml_pairs(value)) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_spelled, value)) + "]"
    plain = value.absolute() if isinstance(value, Path) else value
    return msgspec.json.encode(plain, enc_hook=str).decode()
