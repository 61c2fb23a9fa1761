"""Excel's `.xlsx` workbooks. The longest table is read, with any other sheets that have the same columns."""

import logging
import re
import zipfile
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, BinaryIO

import msgspec

from firmware_bridge.errors import FormatError
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.documents.rewriting import as_csv, check_unpacked_size, read_table, workstation_imports
from firmware_bridge.formats.text.stamps import date_order_of
from firmware_bridge.frames import Block, Counts
from firmware_bridge.limits import MAX_WORKBOOK_PART_BYTES

if TYPE_CHECKING:
    from firmware_bridge.formats.documents.sheets import Sheet

log = logging.getLogger(__name__)


def read_workbook(file: BinaryIO, options: ReadOptions, counts: Counts) -> Iterator[Block]:
    with workstation_imports("a workbook"):
        from firmware_bridge.formats.documents.sheets import sheets_of
    try:
        _check_sizes(zipfile.ZipFile(file))
        if not (sheets := sheets_of(file)):
            raise FormatError("it is a workbook with no sheet of cells")
        for sheet in _sheets_to_read(sheets, options) if len(sheets) > 1 else sheets:
            yield from _read_sheet(sheet, options, counts)
    except FormatError:
        raise
    except Exception as error:  # openpyxl lets through whatever its zip, XML and number parsers raise.
        raise FormatError(
            f"it is a zip archive, or a damaged workbook ({error}). Unpack it, or save it as CSV"
        ) from error


def _check_sizes(archive: zipfile.ZipFile) -> None:
    """zipfile gives no more of a member than its stated size, so those sizes can be trusted."""
    parts = archive.infolist()
    check_unpacked_size(sum(part.compress_size for part in parts), sum(part.file_size for part in parts))
    others = (part.file_size for part in parts if not re.search("worksheets/|media/|calcChain", part.filename))
    if sum(others) > MAX_WORKBOOK_PART_BYTES:
        raise FormatError(f"its text and styles pass the limit of {MAX_WORKBOOK_PART_BYTES >> 20} MiB. Save it as CSV")


def _sheets_to_read(sheets: list["Sheet"], options: ReadOptions) -> list["Sheet"]:
    firsts: dict[Sheet, Block] = {}
    errors = []
    for sheet in sheets:
        try:
            firsts[sheet] = next(_read_sheet(sheet, options, Counts()))
        except FormatError as error:
            errors.append((sheet, error))
    if not firsts:
        raise errors[0][1]
    channels = max(firsts.values(), key=lambda block: sum(map(len, block.raw))).layout.channels
    chosen = [sheet for sheet, block in firsts.items() if block.layout.channels == channels]
    if others := [repr(sheet.title) for sheet in sheets if sheet not in chosen and next(sheet.rows(), None)]:
        log.warning(f"Read the sheet {chosen[0].title!r}, and passed over {', '.join(others)}.")
    return chosen


def _read_sheet(sheet: "Sheet", options: ReadOptions, counts: Counts) -> Iterator[Block]:
    chunks = as_csv(sheet.rows())
    first = next(chunks)
    options = msgspec.structs.replace(options, date_order=options.date_order or date_order_of([first]))
    own = Counts()
    for block in read_table(chain([first], chunks), options, own):
        start = counts.frames + counts.corrupt
        yield msgspec.structs.replace(block, seq=[start + seq for seq in block.seq]) if start else block
    counts.frames += own.frames
    counts.corrupt += own.corrupt
