"""Writing a table whose columns are known only at its end: as CSV, or as Parquet on a workstation."""

import functools
import importlib.util
import pickle
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import msgspec

from edge.recordings.output import spreadsheet_cell
from edge.recordings.sharing import unpickled
from firmware_bridge.errors import RoadwatchError

Kind = Literal["empty", "bool", "int", "float", "text"]
_KINDS: dict[type, Kind] = {type(None): "empty", bool: "bool", int: "int", float: "float"}
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')
_CELLS_A_ROW_GROUP = 2**21


class Cells(NamedTuple):
    """Part of a column, as a JSON array, in which numbers are already the text that CSV needs."""

    kind: Kind
    encoded: bytes

    @classmethod
    def of(cls, values: Sequence[object]) -> "Cells":
        """None and NaN are empty."""
        kinds = (_KINDS.get(each, "text") for each in set(map(type, values)))
        return cls(functools.reduce(_common_kind, kinds, "empty"), msgspec.json.encode(values))

    def values(self) -> list[Any]:
        return msgspec.json.decode(self.encoded, type=list)


class TablePart(NamedTuple):
    rows: int
    columns: Mapping[Any, Cells]
    """A column that is absent is empty."""


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".parquet")


class TableFile:
    """The rows wait on disk rather than in memory."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        """The path's ending says what to write into the file. Raises RoadwatchError."""
        self._file, self._is_parquet = file, path.suffix.lower() == ".parquet"
        if self._is_parquet and not importlib.util.find_spec("pyarrow"):
            raise RoadwatchError('Parquet needs the workstation install. Write a .csv, or pip install ".[train]"')

    def write(self, parts: Iterable[TablePart], headings: Callable[[], Mapping[Any, str]] | None = None) -> None:
        """`headings` is asked, after the last part, which columns to write. By default each is under its key."""
        kinds: dict[Any, Kind] = {}
        with tempfile.TemporaryFile() as spool:
            for part in parts:
                kinds |= {key: _common_kind(kinds.get(key, "empty"), own.kind) for key, own in part.columns.items()}
                pickle.dump(part, spool)
            spool.seek(0)
            names = headings() if headings else {key: key for key in kinds}
            filled = (part for part in unpickled(spool) if part.rows)
            if self._is_parquet:
                self._write_parquet(filled, names, kinds)
            else:
                self._write_csv(filled, names)

    def _write_csv(self, parts: Iterable[TablePart], names: Mapping[Any, str]) -> None:
        self._file.write(b",".join(map(_csv_text, names.values())) + b"\n")
        for rows, columns in parts:
            cells = [_csv_cells(columns[key]) if key in columns else [b""] * rows for key in names]
            self._file.write(b"\n".join(map(b",".join, zip(*cells, strict=True))) + b"\n")

    def _write_parquet(self, parts: Iterator[TablePart], names: Mapping[Any, str], kinds: Mapping[Any, Kind]) -> None:
        import pyarrow as pa
        from pyarrow import parquet

        types = {"bool": pa.bool_(), "int": pa.int64(), "text": pa.string()}
        schema = pa.schema([(name, types.get(kinds.get(key, "empty"), pa.float64())) for key, name in names.items()])

        def array(part: TablePart, key: Any, of_type: Any) -> Any:
            values = part.columns[key].values() if key in part.columns else [None] * part.rows
            return pa.array(map(_as_text, values) if of_type == pa.string() else values, of_type)

        with parquet.ParquetWriter(self._file, schema, compression="zstd") as writer:
            group, cells = [], 0
            for part in parts:
                group.append(pa.record_batch(list(map(functools.partial(array, part), names, schema.types)), schema))
                if (cells := cells + part.rows * len(names)) >= _CELLS_A_ROW_GROUP:
                    writer.write_table(pa.Table.from_batches(group))
                    group, cells = [], 0
            writer.write_table(pa.Table.from_batches(group, schema))


def _common_kind(one: Kind, other: Kind) -> Kind:
    kinds = {one, other} - {"empty"} or {one}
    return kinds.pop() if len(kinds) == 1 else "float" if kinds == {"int", "float"} else "text"


def _as_text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()


def _csv_cells(cells: Cells) -> list[bytes]:
    if cells.kind != "text":
        return cells.encoded[1:-1].replace(b"null", b"").split(b",")
    return list(map(_csv_text, cells.values()))


@functools.lru_cache(maxsize=1024, typed=True)
def _csv_text(value: object) -> bytes:
    text = _as_text(spreadsheet_cell(value)) or ""
    return ('"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text).encode()
