"""Parquet tables. They go through the table decoder, so that they give what the same table gives as CSV."""

import io
import logging
from collections.abc import Iterator
from typing import Any, BinaryIO

from firmware_bridge.errors import FormatError
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.documents.rewriting import as_csv, check_unpacked_size, read_table, workstation_imports
from firmware_bridge.frames import Block, Counts
from firmware_bridge.limits import MAX_COLUMNS, MAX_LINE_BYTES

_CELLS_AT_ONCE, _MOST_ROWS_AT_ONCE = 16_384, 2048
_PANDAS_INDEX = "__index_level_"

log = logging.getLogger(__name__)


def read_parquet(file: BinaryIO, options: ReadOptions, counts: Counts) -> Iterator[Block]:
    with workstation_imports("Parquet"):
        import pyarrow
    try:
        yield from read_table(_csv_chunks(file), options, counts)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise FormatError(f"it is damaged Parquet, or was cut short ({str(error).strip()})") from error


def _csv_chunks(file: BinaryIO) -> Iterator[bytes]:
    import pyarrow
    from pyarrow import csv, parquet

    size_bytes, about = file.seek(0, io.SEEK_END), parquet.read_metadata(file)
    if about.num_columns > MAX_COLUMNS:
        raise FormatError(f"it has more than the limit of {MAX_COLUMNS:,} columns")
    stated_bytes = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
    check_unpacked_size(size_bytes, max(stated_bytes, about.num_rows * about.num_columns))
    headings = _headings(about.schema.to_arrow_schema())
    yield from as_csv([list(headings.values())])
    # Text stays a dictionary until its length is known, as one long word could fill every row.
    table, written_bytes = parquet.ParquetFile(file, metadata=about, read_dictionary=list(headings)), 0
    rows = min(_CELLS_AT_ONCE // max(len(headings), 1), _MOST_ROWS_AT_ONCE)
    for batch in table.iter_batches(rows, columns=list(headings), use_threads=False):
        if sum(map(_longest_text, batch.columns)) > MAX_LINE_BYTES:
            raise FormatError(f"a row of it passes the limit of {MAX_LINE_BYTES:,} bytes")
        lines = io.BytesIO()
        plain = pyarrow.record_batch(list(map(_plain, batch.columns)), batch.column_names)
        csv.write_csv(plain, lines, csv.WriteOptions(include_header=False))
        check_unpacked_size(size_bytes, written_bytes := written_bytes + lines.tell())
        yield lines.getvalue()


def _headings(schema: Any) -> dict[str, str]:
    """The columns to read. An index that pandas saved with no name is the time if it can be, and else is left out."""
    from pyarrow import types

    headings, left_out = {}, []
    for field in schema:
        kind = field.type.value_type if types.is_dictionary(field.type) else field.type
        is_text = types.is_string(kind) or types.is_large_string(kind)
        if not (is_text or types.is_primitive(kind) or types.is_decimal(kind)):
            left_out.append(field.name)
        elif not field.name.startswith(_PANDAS_INDEX):
            headings[field.name] = field.name
        elif types.is_temporal(kind):
            headings[field.name] = "time"
    if left_out:
        log.warning(f"Passed over columns that hold neither numbers nor text: {', '.join(map(repr, left_out))}.")
    return headings


def _longest_text(column: Any) -> int:
    from pyarrow import compute, types

    is_text = types.is_dictionary(column.type) and not types.is_primitive(column.type.value_type)
    return (is_text and compute.max(compute.binary_length(column.dictionary)).as_py()) or 0


def _plain(column: Any) -> Any:
    """Switches become 0 and 1, a duration becomes seconds, and a time that has a zone is given in UTC."""
    import pyarrow
    from pyarrow import compute, types

    column = column.dictionary_decode() if types.is_dictionary(column.type) else column
    if types.is_duration(column.type):
        return compute.divide(column, pyarrow.scalar(1, pyarrow.duration("s")))
    if types.is_timestamp(column.type) and column.type.tz:
        return compute.binary_join_element_wise(column.cast(pyarrow.timestamp(column.type.unit)).cast("str"), "Z", "")
    return column.cast("int8") if types.is_boolean(column.type) else column
