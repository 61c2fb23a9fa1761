"""A workbook's sheets as rows of values. openpyxl reads the workbook, and the cells come from `xml_records`.

openpyxl's own loop over a sheet has no limit on a row's size, parses the XML twice, and keeps a part of every row.
"""

import functools
import warnings
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, BinaryIO
from xml.etree.ElementTree import Element

from defusedxml.ElementTree import iterparse  # type: ignore[import-untyped]
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.styles.stylesheet import apply_stylesheet
from openpyxl.utils import column_index_from_string
from openpyxl.utils.datetime import from_excel, from_ISO8601
from openpyxl.worksheet.worksheet import Worksheet
from openpyxl.xml.constants import SHEET_MAIN_NS

from firmware_bridge.formats.documents.xml_records import xml_records

_EXCEL_ROWS = 1_048_576
_ROW_DEPTH = 2  # A row lies inside `worksheet` and `sheetData`.
_ROW, _VALUE, _RUN, _TEXT = (f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("row", "v", "r", "t"))


class Sheet:
    def __init__(self, reader: Any, title: str, member: str) -> None:
        self.title, self._member, self._reader = title, member, reader
        self._kind_of_style = functools.cache(self._find_kind_of_style)

    def rows(self) -> Iterator[list[object]]:
        """Yield the rows that hold a value. A sheet stores no empty cell, so each is padded to the widest so far."""
        width = 0
        for row in self._row_elements():
            values, column = {}, 0
            for cell in row:
                place = cell.get("r")
                column = column_index_from_string(place.rstrip("0123456789")) if place else column + 1
                if (value := self._value(cell)) is not None:
                    values[column] = value
            if values:
                width = max(width, *values)
                yield list(map(values.get, range(1, width + 1)))

    def _row_elements(self) -> Iterator[Element]:
        with self._reader.archive.open(self._member) as xml:
            next(iterparse(xml, ("start",)))  # defusedxml refuses entities, which can only be declared before the root.
            xml.seek(0)
            rows = (element for element in xml_records(xml, _ROW_DEPTH, "rows") if element.tag == _ROW)
            for count, row in enumerate(rows, start=1):
                if float(row.get("r", count)) > _EXCEL_ROWS:
                    return
                yield row

    def _value(self, cell: Element) -> object:
        kind, text = cell.get("t", "n"), cell.findtext(_VALUE)
        if kind == "inlineStr":
            parts = cell.findall(f"*/{_TEXT}") + cell.findall(f"*/{_RUN}/{_TEXT}")  # Phonetic guides are left out.
            text = "".join(part.text or "" for part in parts)
        elif not text:
            return None
        elif kind == "n":
            return self._shown_number(text, cell.get("s") or "0")
        elif kind == "b":
            return bool(int(text))
        elif kind == "d":
            return _shown_time(from_ISO8601(text))
        elif kind == "s":
            text = self._reader.shared_strings[int(text)]
        return " ".join(text.split()) if len(cell) else None

    def _shown_number(self, text: str, style_id: str) -> object:
        number = int(text) if text.lstrip("-").isdigit() else float(text)
        kind = self._kind_of_style(style_id)
        if kind == "plain":
            return number
        if kind == "percent":  # The sign stays on, because 2% of methane is not 2 ppm.
            return f"{number * 100:.15g}%"
        try:
            return _shown_time(from_excel(number, self._reader.wb.epoch, kind == "duration"))
        except (OverflowError, ValueError):
            return "#VALUE!"

    def _find_kind_of_style(self, style_id: str) -> str:
        form = ReadOnlyCell(Worksheet(self._reader.wb), 1, 1, None, style_id=int(style_id)).number_format
        if is_date_format(form):
            return "duration" if is_timedelta_format(form) else "date"
        return "percent" if form.endswith("0%") else "plain"


def _shown_time(value: Any) -> object:
    return value.total_seconds() if isinstance(value, timedelta) else value.isoformat().removesuffix("T00:00:00")


def sheets_of(file: BinaryIO) -> list[Sheet]:
    """Raises whatever openpyxl's zip and XML parsers raise."""
    reader = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
    with warnings.catch_warnings(action="ignore"):  # The warnings are about styles and charts.
        reader.read_manifest()
        reader.read_strings()
        reader.read_workbook()
        apply_stylesheet(reader.archive, reader.wb)
        return [
            Sheet(reader, sheet.name, relation.target)
            for sheet, relation in reader.parser.find_sheets()
            if relation.target in reader.valid_files and "chartsheet" not in relation.Type
        ]
