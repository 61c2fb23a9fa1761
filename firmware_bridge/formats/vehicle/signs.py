"""Telling a CAN log by its first bytes. Every file is asked, so this imports nothing heavy."""

import re

_HEAD_BYTES = 4096
_CANDUMP = (
    rb"(?im)(?:^|\r)(?:\xef\xbb\xbf)?[ \t]*(?:\([\d.: -]+\)[ \t]+)?[a-z]\w*[ \t]+(?:[0-9a-f]{8}|[0-9a-f]{3})"
    rb"(?:##?[0-9a-f]{2}|[ \t]+\[\d+\] +[0-9a-f]{2}\b)"
)
_SIGNS = {
    "blf": rb"\ALOGG.\0",
    "mf4": rb"\A(?:MDF     |UnFinMF )4",
    "asc": rb"(?im)(?:^|\r)base +(?:hex|dec)\b",
    "trc": rb"(?im)^(?:\xef\xbb\xbf)?;(?:\$FILEVERSION=|.*PCAN-)",
}
_ID_HEADINGS = {
    b"id",
    b"identifier",
    b"canid",
    b"arbitrationid",
    b"arbid",
    b"frameid",
    b"msgid",
    b"messageid",
    b"idhex",
}
_BYTES_HEADINGS = {b"data", b"databytes", b"datahex", b"payload", b"d1", b"b1", b"data1", b"byte1"}


def is_candump(head: bytes) -> bool:
    return bool(re.search(_CANDUMP, head[:_HEAD_BYTES]))


def is_can_log(head: bytes) -> bool:
    return is_candump(head) or bool(kind_of_can_log(head))


def kind_of_can_log(head: bytes) -> str | None:
    """Name the kind of a CAN log, unless it is candump's."""
    head = head[:_HEAD_BYTES]
    kinds = (kind for kind, sign in _SIGNS.items() if re.search(sign, head))
    return next(kinds, "table" if any(map(_heads_raw_frames, head.splitlines()[:100])) else None)


def _heads_raw_frames(line: bytes) -> bool:
    """Look for headings of a frame's id and of its length or bytes, since a plain `id` could be of anything."""
    cells = re.split(rb"[,;\t|]", line.lower().replace(b"can_dataframe.", b""))
    headings = {re.sub(rb"[\W_]", b"", cell) for cell in (cells if len(cells) > 1 else line.lower().split())}
    ids, has_bytes = headings & _ID_HEADINGS, bool(headings & _BYTES_HEADINGS)
    has_length = bool(headings & {b"len", b"length", b"datalength"}) and len(cells) > 1
    return bool(ids) and (
        b"dlc" in headings or (has_bytes and (has_length or bool(ids & {b"canid", b"arbitrationid"})))
    )
