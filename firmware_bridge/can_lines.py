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


def frame_line(time_s: float, can_id: int, is_extended: bool, data: bytes, bus: object = 0) -> bytes:
    """A log of several buses numbers or names them."""
    name = f"can{bus or ''}" if not isinstance(bus, str) or bus.isdigit() else "_".join(bus.split()) or "can"
    return f"({time_s:.6f}) {name} {can_id:0{8 if is_extended else 3}X}#{data.hex()}\n".encode()


def candump_line(message: "Message", time_s: float, bus: object = 0) -> bytes:
    """A frame that holds no data gives no line."""
    if message.is_error_frame or message.is_remote_frame:
        return b""
    return frame_line(time_s, message.arbitration_id, message.is_extended_id, bytes(message.data), bus)
