"""CAN frames as lines of `candump -l`: what the transports and the log readers give, and one decoder takes."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from can import Message

PAUSE_LINE = b"\n;\n"
"""This line says that no frame follows for now, so the decoder can end its row without waiting."""
DAMAGED_LINE = b"?\n"
"""This line replaces a frame that could not be read, so that the frame is counted."""
SLCAN_STAMPS_WRAP_MS = 60_000

logging.getLogger("can").setLevel(logging.ERROR)  # python-can's warnings only repeat our own messages.


@contextmanager
def without_mf4() -> Iterator[None]:
    """Import python-can inside this. It would load asammdf and pandas if they are installed, which take 70 MiB."""
    is_loaded = sys.modules.setdefault("asammdf", None) is not None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if not is_loaded:
            del sys.modules["asammdf"]


def candump_line(message: "Message", time_s: float) -> bytes:
    """A frame that holds no data gives no line."""
    if message.is_error_frame or message.is_remote_frame:
        return b""
    form = "(%.6f) can %08X#%s\n" if message.is_extended_id else "(%.6f) can %03X#%s\n"
    return (form % (time_s, message.arbitration_id, message.data.hex())).encode()
