"""A trouble code in words: its unit, its part, and how that has failed."""

import functools
from collections.abc import Mapping
from pathlib import Path

_OBD_AREAS = {"P": "engine or transmission", "C": "chassis", "B": "body", "U": "network"}
_OBD_SYSTEMS = {
    "0": "fuel, air or emissions", "1": "fuel or air metering", "2": "injection", "3": "ignition or misfire",
    "4": "emission controls", "5": "speed or idle control", "6": "control unit", "7": "transmission",
    "8": "transmission", "9": "transmission",
}  # fmt: skip
_FIRST_MAKERS_SPN = 516_096


@functools.cache
def _shipped() -> dict[str, dict[str, str]]:
    import tomllib  # Most vehicles have no code, and never pay for the tables.

    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def unit_in_words(address: int, is_obd: bool, own: Mapping[str, str]) -> str:
    """OBD-II's older buses number their units in another way, and there the one that answers is the engine's."""
    shipped = "Engine" if is_obd and address < 256 else _shipped()["units"].get(str(address))
    return own.get(str(address)) or shipped or f"Control unit {address}"


def code_in_words(code: str, own: Mapping[str, str], part_in_dbc: str | None = None) -> str:
    """A fleet's own name outranks ours. It may be for a whole code, such as `789/5`, or for its part."""
    spn, is_j1939, fmi = code.partition("/")
    if code in own:
        return own[code]
    if not is_j1939:
        area = _OBD_SYSTEMS.get(code[2]) if code[:2] == "P0" else None
        return _shipped()["obd"].get(code) or f"{area or _OBD_AREAS[code[0]]} fault {code}"
    unknown = f"the maker's own part {spn}" if int(spn) >= _FIRST_MAKERS_SPN else f"part {spn}"
    part = own.get(spn) or _shipped()["parts"].get(spn) or part_in_dbc or unknown
    return f"{part}, {_shipped()['failures'].get(fmi, f'failure mode {fmi}')}"
