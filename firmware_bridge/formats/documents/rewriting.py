"""Rows of cells, handed to the table decoder as the lines that it reads from anywhere else."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from firmware_bridge.errors import FormatError
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.text.decoder import TextDecoder
from firmware_bridge.frames import Block, Counts
from firmware_bridge.limits import MAX_EXPANSION, READ_BYTES, expands_too_far


def as_csv(rows: Iterable[Sequence[object]], separator: str = ",") -> Iterator[bytes]:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    for row in rows:
        writer.writerow(row)
        if text.tell() >= READ_BYTES:
            yield text.getvalue().encode(errors="replace")
            text.seek(0)
            text.truncate()
    yield text.getvalue().encode(errors="replace")


@contextmanager
def workstation_imports(kind: str) -> Iterator[None]:
    """Import a reader's library inside this, since a gateway lacks it. Raises FormatError."""
    try:
        yield
    except ImportError as error:
        advice = 'Save it as CSV, or pip install ".[train]"'
        raise FormatError(f"it is {kind}, which needs the workstation install. {advice}") from error


def check_unpacked_size(packed_bytes: int, unpacked_bytes: int) -> None:
    if expands_too_far(packed_bytes, unpacked_bytes):
        raise FormatError(f"it unpacks to over {MAX_EXPANSION} times its size, which is the limit. Save it as CSV")


def read_table(chunks: Iterable[bytes], options: ReadOptions, counts: Counts) -> Iterator[Block]:
    """Raises FormatError."""
    return TextDecoder(options, counts).read_file(chunks)
