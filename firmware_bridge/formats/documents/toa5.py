"""Campbell Scientific's TOA5: a line about the logger, then lines of names, units and processing, then the rows."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, zip_longest
from typing import BinaryIO

from firmware_bridge.channels import heading_of
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.documents.rewriting import as_csv, read_table
from firmware_bridge.formats.text.header import likeliest_separator, split_cells, texts_of
from firmware_bridge.frames import Block, Channel, Counts
from firmware_bridge.limits import READ_BYTES


def read_toa5(file: BinaryIO, options: ReadOptions, counts: Counts) -> Iterator[Block]:
    lines = file.read(READ_BYTES).splitlines(keepends=True)
    filled = [number for number, line in enumerate(lines[:100]) if line.strip()]
    _, names, units = [*(lines[number].strip(b"\r\n") for number in filled[:3]), b"", b""][:3]
    separator = likeliest_separator(names)
    columns = zip_longest(*(texts_of(split_cells(line, separator)) for line in (names, units)), fillvalue="")
    header = as_csv([[heading_of(Channel(*column)) for column in columns]], separator.decode())
    rows = b"".join(lines[filled[3] + 1 :]) if len(filled) > 3 else b""
    return read_table(chain([b"".join(header) + rows], iter(partial(file.read, READ_BYTES), b"")), options, counts)
