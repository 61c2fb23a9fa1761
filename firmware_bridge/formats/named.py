"""Lines that name their own values: JSON Lines, and `name:value` pairs as Arduino's plotter takes them."""

import re
from abc import abstractmethod
from collections.abc import Sequence

import msgspec

from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.lines import LINE_TOO_LONG, STAMP_BEFORE, LineDecoder
from firmware_bridge.formats.text.header import is_missing, is_value
from firmware_bridge.formats.text.readings import NamedPlanner, Readings
from firmware_bridge.frames import Block
from firmware_bridge.plan import ReadPlan

_MAX_DEPTH = 4
_json_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_PAIR = re.compile(
    rb"[\s,;|]*+(?P<name>[A-Za-z][^:=,;|\t]{0,63}+)[:=] *+"
    rb"(?P<value>\d{4}-\d\d-\d\d[T ][\d:.+Z-]++|[-+]?[\d.]++(?:[eE][-+]?\d++)?(?=[^\d:/NSEW-]|$)|[^\s,;|]*+)"
    rb"(?: ?(?P<unit>[^\s\d,;|:=][^\s,;|:=]{0,11}+)(?= *(?:[,;|\t]|$)| +[A-Za-z][^\s:=]*[:=]))?"
)
_REMARK = re.compile(rb" *[,;|\t] *[A-Za-z][^:=,;|\t]*+(?![:=])")


class _NamedDecoder(LineDecoder):
    format: str

    def __init__(self, options: ReadOptions | None = None) -> None:
        super().__init__(options)
        self._planner = NamedPlanner(self.format, self.options, self.counts)
        self._may_be_cut = False

    @abstractmethod
    def readings(self, line: bytes, *, may_be_cut: bool) -> Readings | None:
        """Return None for a line that is damaged, or of another kind."""

    def flush(self, *, only_if_sure: bool = False) -> list[Block]:
        blocks = self._planner.flush(only_if_sure=only_if_sure)
        self.is_holding = bool(self._planner.rows)
        return blocks

    def replay(self, preamble: bytes, plan: ReadPlan | None, raw: Sequence[bytes]) -> list[Block]:
        return self._planner.replay(plan, [self._frame(line) or {} for line in raw], raw)

    def reset(self) -> None:
        super().reset()
        self._may_be_cut = True

    def _decode(self, lines: list[bytes]) -> list[Block]:
        self.refusal = LINE_TOO_LONG if self._splitter.overflowed else None
        planner, counts = self._planner, self.counts
        for line in filter(bytes.strip, lines):
            if frame := self._frame(line):
                planner.seq.append(counts.frames + len(planner.rows) + counts.corrupt)
                planner.rows.append(frame)
                planner.lines.append(line)
            elif frame is None and (counts.frames or planner.rows):  # What comes before the first frame is boot text.
                counts.corrupt += 1
        blocks = planner.blocks()
        self.is_holding = bool(planner.rows)
        return blocks

    def _frame(self, line: bytes) -> Readings | None:
        """Return no readings for a line that holds none, and None for one that is damaged."""
        before = STAMP_BEFORE.match(line)
        assert before
        readings, self._may_be_cut = self.readings(line[before.end() :], may_be_cut=self._may_be_cut), False
        if not readings or not any(map(_is_reading, readings.values())):
            return readings and {}
        return {b"logger time": before[1]} | readings if before[1] else readings


def _is_reading(cell: bytes) -> bool:
    return cell[:1].isdigit() or is_value(cell) or (cell != b"" and is_missing(cell))


class JsonDecoder(_NamedDecoder):
    """An object a line. A value in an inner object goes by its own key, or by its path where that key is taken."""

    format = "json"

    def readings(self, line: bytes, *, may_be_cut: bool) -> Readings | None:
        readings: Readings = {}
        try:
            _add_members(line.strip(b" \t,[]\x1e"), b"", readings, _MAX_DEPTH)
        except (ValueError, RecursionError):
            return None
        return readings

    def why_no_frames(self) -> str:
        return 'no line is a JSON object with a number in it, such as {"CH4": 1.9}. Check the baud rate and the format'


def _add_members(text: bytes, path: bytes, readings: Readings, depth: int) -> None:
    try:
        found = _json_object(text)
    except ValueError:
        found = _json_object(_as_strict_json(text))
    members = {key.encode(): bytes(value) for key, value in found.items()}
    if path and b"value" in members:  # As in "CH4": {"value": 1.9, "unit": "ppm"}.
        unit = members.get(b"unit") or members.get(b"units")
        name = path[:-1].rpartition(b".")[2]
        members, path = {b"%s (%s)" % (name, unit.strip(b'"')) if unit else name: members[b"value"]}, b""
    inner = []
    for key, value in members.items():
        if value[:1] == b"{":
            inner.append((value, path + key + b"."))
        elif value[:1] != b"[":
            is_escaped = b"\\" in value
            cell = msgspec.json.decode(value, type=str).encode() if is_escaped else value.strip(b'"')
            readings[path + key if key in readings else key] = cell
    for value, inner_path in inner if depth else ():
        _add_members(value, inner_path, readings, depth - 1)


def _as_strict_json(text: bytes) -> bytes:
    """Python and Arduino sketches write NaN for a missing value, or leave a last comma, though JSON has neither."""
    return re.sub(rb"(?i)(?<=:) ?-?(?:nan|inf(?:inity)?)\b", b"null", re.sub(rb", ?}", b"}", text))


class PairsDecoder(_NamedDecoder):
    """`CH4:2.0,Temp:24.1` or `CH4=2.0 ppm Temp=24.1`."""

    format = "pairs"

    def readings(self, line: bytes, *, may_be_cut: bool) -> Readings | None:
        if may_be_cut:  # A name that lost its start would be taken for another.
            return {}
        readings: Readings = {}
        position, line = 0, line.replace(b'"', b"").rstrip(b" \t,;|")
        while position < len(line):
            if pair := _PAIR.match(line, position):
                name, value, unit = pair.groups()
                readings[b"%s (%s)" % (name.strip(), unit) if unit else name.strip()] = value
            elif not (readings and (pair := _REMARK.match(line, position))):
                return None
            position = pair.end()
        return readings

    def why_no_frames(self) -> str:
        return "no line is made of names and values, such as CH4:1.9,Temp:24. Check the baud rate and the format"
