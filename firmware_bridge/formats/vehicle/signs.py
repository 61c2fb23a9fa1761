"""Telling a CAN log by its first bytes. Every file is asked, so this imports nothing heavy."""

import re
from itertools import pairwise

_HEAD_BYTES = 4096
_LINE_START = rb"(?im)(?:^|\r)(?:\xef\xbb\xbf)?[ \t]*"
_CANDUMP = _LINE_START + (
    rb"(?:\(([\d.: -]+)\)[ \t]+)?[a-z][\w.-]*[ \t]+(?:[RT]X [-B] [-E] +)?"
    rb"(?:[0-9a-f]{8}|[0-9a-f]{3})(?:##?[0-9a-f]{2}|[ \t]+\[\d+\] +[0-9a-f]{2}\b)"
)
_SIGNS = {
    "blf": rb"\ALOGG.\0",
    "mf4": rb"\A(?:MDF     |UnFinMF )4",
    "asc": _LINE_START + rb"(?:base +(?:hex|dec)\b|\d+\.\d+[ \t]+(?:\d+[ \t]+\w+[ \t]+[RT]x[ \t]+d|CANFD)\s)",
    "trc": _LINE_START + rb"(?:;(?:\$FILEVERSION=|.*PCAN-)|\d+\) +[\d.]+ +(?:[RT]x +)?[0-9a-f]{4,8} +\d +[0-9a-f]{2} )",
    "busmaster": rb"(?i)\*\*\*BUSMASTER",
}
_ID_HEADING = re.compile(rb"(can|frame|msg|message|arb|arbitration|hex)?(?:id|identifier)(?:hex|dec)?|pgn").fullmatch
_BYTES_HEADING = re.compile(
    rb"(?:can|raw|frame|msg|message|hex)?(?:data|payload|bytes)(?:bytes|field)?(?:hex)?"
).fullmatch
_BYTE_HEADING = re.compile(rb"(?:d|b|db|data|byte|databyte)\d").fullmatch
_HEX_BYTES = re.compile(
    rb'(?i)(?:^|[,;\t|])[" ]*(?:(?:(?:0x)?[0-9a-f]{2}[ :-]){2}|(?:0x)?(?=\d*[a-f]|0)[0-9a-f]{8})'
).search


def is_candump(head: bytes) -> bool:
    return bool(re.search(_CANDUMP, head[:_HEAD_BYTES]))


def is_can_log(head: bytes) -> bool:
    return is_candump(head) or bool(kind_of_can_log(head))


def kind_of_can_log(head: bytes) -> str | None:
    """Name the kind of a CAN log, unless it is candump's."""
    head = head[:_HEAD_BYTES]
    kinds = (kind for kind, sign in _SIGNS.items() if re.search(sign, head))
    lines = head.splitlines()[:100]
    if any(_heads_raw_frames(line, lines[at + 1 : at + 6]) for at, line in enumerate(lines)):
        return next(kinds, "table")
    return next(kinds, "restamped candump" if _needs_new_stamps(re.findall(_CANDUMP, head)) else None)


def _needs_new_stamps(stamps: list[bytes]) -> bool:
    """`candump -td` and `-tz` look alike. Gaps hover around one size, where times keep rising."""
    if any(b":" in stamp for stamp in stamps):
        return True
    seconds = [float(stamp) for stamp in stamps if re.fullmatch(rb"\d{1,5}\.\d+", stamp)][1:]
    falls = sum(later < earlier for earlier, later in pairwise(seconds))
    third = len(seconds) // 3
    keeps_rising = third and min(seconds[-third:]) > max(seconds[:third])
    return len(seconds) > 1 and not keeps_rising and (6 * falls > len(seconds) or 0 < min(seconds) == max(seconds))


def _heads_raw_frames(line: bytes, below: list[bytes]) -> bool:
    """Look for headings of a frame's id and of its length or bytes, since a plain `id` could be of anything."""
    cells = re.split(rb"[,;\t|]", line.lower().replace(b"can_dataframe.", b""))
    headings = {re.sub(rb"[\W_]", b"", cell) for cell in (cells if len(cells) > 1 else line.lower().split())}
    if not (ids := list(filter(None, map(_ID_HEADING, headings)))):
        return False
    byte_columns = sum(map(bool, map(_BYTE_HEADING, headings)))
    has_length = bool(headings & {b"len", b"length", b"datalength"}) and len(cells) > 1
    is_of_can = any(found[1] in (b"can", b"arb", b"arbitration") for found in ids)
    if b"dlc" in headings or byte_columns >= 8:
        return True
    has_bytes = byte_columns or any(map(_BYTES_HEADING, headings))
    return bool(has_bytes and (has_length or is_of_can or any(map(_HEX_BYTES, below))))
