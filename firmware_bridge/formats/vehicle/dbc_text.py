"""Reading as much of a DBC file as can be read. Real ones are edited by hand, and cantools takes all or nothing."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from firmware_bridge.can_lines import without_mf4
from firmware_bridge.errors import RoadwatchError

with without_mf4():
    import cantools
    from cantools.database import Database, Message

MAX_ODD_ENTRIES = 200
DIGIT_FIRST = "digit__"
"""This stands before a name that begins with a digit, which cantools would refuse."""

_EXTENDED, _MAX_STANDARD_ID = 0x8000_0000, 0x7FF
_NO_MESSAGE = 0xC000_0000  # Vector's tools keep unused signals under this id.
_MAX_LINES_TRIED, _MAX_PAGES = 600, 4096
_COMMENT = re.compile(r'^[ \t]*CM_[ \t][^"\n]{0,300}\s?".{0,8192}?"[ \t]*;?[ \t]*$', re.MULTILINE | re.DOTALL)
_BREAK_IN_VALUES = re.compile(r'(?<!\s)[^\S\n]*+\n\s*+(?=-?\d+\s+")')  # A list of named values may span lines.
_ATTRIBUTES = r'"(?:VFrameFormat|ProtocolType|System(?:Message|Signal)LongSymbol)"'
_SETTING = re.compile(rf'(?:BA_DEF_|BA_DEF_DEF_)\s+(?:\w+\s+)?{_ATTRIBUTES}|BA_\s+"ProtocolType"').match
_OF_A_MESSAGE = re.compile(
    rf"(BO_\s+|VAL_\s+|SIG_VALTYPE_\s+|SG_MUL_VAL_\s+|BA_\s+{_ATTRIBUTES}\s+(?:BO|SG)_\s+)(\d{{1,10}})(\s+)(.*)"
).match
_SPN = re.compile(r'BA_\s+"SPN"\s+SG_\s+\d+\s+(\w{1,128})\s+([1-9]\d{0,5})\s*;')
_VAST_PLACE = re.compile(r"(?:BO|SG)_\s[^:]*:\s*[-+]?(?:\d+\s*\|\s*[-+]?)?\d{5}").match
_VAST_FACTOR = re.compile(r"SG_\s[^(]*\((?:[^,)]*,)?\s*[-+]?\d{100}").match
_PAGES, _ENDLESS = re.compile(r"(\d{1,20})\s*-\s*(\d{1,20})").findall, re.compile(r"\d{21}").search
_SIGNAL = re.compile(r"SG_\s+(.*)").match
_NAME_OF_ENTRY = re.compile(rf"(\w+)\s+(?:\d+\s+)?(?:{DIGIT_FIRST})?([^\s:]*)").match


class DbcText:
    """Only the entries that bear on decoding are kept, which also makes a large file quicker to load."""

    def __init__(self, text: str) -> None:
        """Raises RoadwatchError."""
        self.left_out: list[str] = []
        self._settings: list[str] = []
        entries = self._entries(text)
        self.names_j1939 = any(re.match(r'BA_(?:DEF_DEF_)?\s+"\w+"\s+"J1939', line) for line in self._settings)
        self.spn_names = {spn: name for name, spn in _SPN.findall(text)}
        if _load(self._settings) is None:
            self._settings = []
        self.messages = list(self._readable(entries))

    def _entries(self, text: str) -> list[list[str]]:
        """Return each message's lines, its own first."""
        own: dict[int, list[str]] = {}
        about: defaultdict[int, list[str]] = defaultdict(list)
        current: list[str] = []
        for line in map(str.strip, _BREAK_IN_VALUES.sub(" ", _COMMENT.sub("", text)).splitlines()):
            if found := _OF_A_MESSAGE(line):
                can_id = int(found[2]) | _EXTENDED * (int(found[2]) > _MAX_STANDARD_ID)  # Some files forget this flag.
                line = f"{found[1]}{can_id} {found[4] if line.startswith('BA_') else _named(found[4])}"
                if line.startswith("BO_"):
                    current = own[can_id] = [line]
                else:
                    about[can_id].append(line.rstrip("; \t") + " ;")
            elif found := _SIGNAL(line):
                current.append(f"SG_ {_named(found[1])}{' Vector__XXX' * line.endswith(chr(34))}")
            elif _SETTING(line):
                self._settings.append(line)
        return [lines + about[can_id] for can_id, lines in own.items() if can_id != _NO_MESSAGE]

    def _readable(self, entries: Sequence[list[str]]) -> Iterator[Message]:
        """Halve the entries until the odd ones stand alone."""
        if (messages := self._messages_of([line for lines in entries for line in lines])) is not None:
            yield from messages
        elif len(entries) > 1:
            yield from self._readable(entries[: len(entries) // 2])
            yield from self._readable(entries[len(entries) // 2 :])
        elif entries:
            yield from self._readable_part(entries[0])

    def _readable_part(self, lines: list[str]) -> list[Message]:
        if len(lines) > _MAX_LINES_TRIED or self._messages_of(lines[:1]) is None:
            self._leave_out(lines[0])
            return []
        # A signal on a page cannot be loaded without its multiplexer.
        kept, rest = lines[:1], sorted(lines[1:], key=lambda line: not re.match(r"SG_ \w+\s+M\s*:", line))
        for line in rest:
            if self._messages_of([*kept, line]) is None:
                self._leave_out(line)
            else:
                kept.append(line)
        return self._messages_of(kept) or []

    def _messages_of(self, lines: list[str]) -> list[Message] | None:
        messages = None if any(map(_claims_too_much, lines)) else _load([*self._settings, *lines])
        return messages if len(messages or ()) == sum(line.startswith("BO_") for line in lines) else None

    def _leave_out(self, line: str) -> None:
        self.left_out.append(" ".join(found.groups())[:80] if (found := _NAME_OF_ENTRY(line)) else line[:80])
        if len(self.left_out) > MAX_ODD_ENTRIES:
            raise RoadwatchError(f"over {MAX_ODD_ENTRIES} of its entries cannot be read, such as {self.left_out[0]!r}")


def _named(rest_of_line: str) -> str:
    return DIGIT_FIRST * rest_of_line[:1].isdigit() + rest_of_line


def _claims_too_much(line: str) -> bool:
    """cantools spends time and memory on each byte of a message and on each page, however many a file claims."""
    if line.startswith("SG_MUL_VAL_"):
        return sum(abs(int(last) - int(first)) for first, last in _PAGES(line)) > _MAX_PAGES or bool(_ENDLESS(line))
    return bool(_VAST_PLACE(line) or _VAST_FACTOR(line))


def _load(lines: list[str]) -> list[Message] | None:
    try:
        database = cantools.database.load_string("\n".join(['VERSION ""', *lines, ""]), "dbc", strict=False)
    except Exception:  # noqa: BLE001  (cantools raises whatever an odd entry makes it run into)
        return None
    assert isinstance(database, Database)
    return list(database.messages)
