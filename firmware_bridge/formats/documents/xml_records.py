"""An XML file's records one at a time, so that a long file takes no more memory than a short one."""

from collections.abc import Iterator
from functools import partial
from typing import IO, cast
from xml.etree.ElementTree import Element, XMLPullParser

from firmware_bridge.errors import FormatError
from firmware_bridge.limits import MAX_XML_RECORD_BYTES

_CHUNK_BYTES = 8192  # With more at once, elements live long enough for the garbage collector to go through them.


def xml_records(file: IO[bytes], depth: int, plural: str) -> Iterator[Element]:
    """Yield each element with up to `depth` others around it, as it ends. Raises FormatError, and expat's errors."""
    parser: XMLPullParser[Element] = XMLPullParser(("start", "end"))
    parents: list[Element] = []
    held_bytes, has_begun = 0, False
    for chunk in iter(partial(file.read, _CHUNK_BYTES), b""):
        parser.feed(chunk if has_begun else chunk.lstrip())
        held_bytes, has_begun = held_bytes + len(chunk), has_begun or not chunk.isspace()
        for event, element in cast("Iterator[tuple[str, Element]]", parser.read_events()):
            if event == "start":
                parents.append(element)
                continue
            parents.pop()
            if 0 < len(parents) <= depth:
                del parents[-1][:1]
                held_bytes = 0
                yield element
        if held_bytes > MAX_XML_RECORD_BYTES:
            raise FormatError(f"one of its {plural} is longer than the limit of {MAX_XML_RECORD_BYTES:,} bytes")
    parser.close()
