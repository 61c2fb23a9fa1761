import io
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest

from firmware_bridge.errors import FormatError
from firmware_bridge.formats.documents.sheets import sheets_of
from firmware_bridge.logs import Log

SHEET = "xl/worksheets/sheet1.xml"


@pytest.fixture
def path(tmp_path):
    book = openpyxl.Workbook()
    for row in (["load", "unused", "rpm"], [0.125, None, 800], [], [0.5]):
        book.active.append(row)
    book.active["A2"].number_format = book.active["A4"].number_format = "0.0%"
    book.active["C2"].number_format = "0.00"
    book.save(tmp_path / "a.xlsx")
    return tmp_path / "a.xlsx"


def rewrite_sheet(path, change):
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as source, zipfile.ZipFile(path, "w") as book:
        for name in source.namelist():
            if data := change(source.read(name)) if name == SHEET else source.read(name):
                book.writestr(name, data)


def test_percentages_are_read_as_shown_and_empty_cells_keep_their_place(path):
    (block,) = Log(path)
    assert [block.cells.text(column) for column in range(3)] == [["12.5%", "50%"], ["", ""], ["800", ""]]


@pytest.mark.parametrize("iso_dates", [False, True])
def test_each_kind_of_cell_is_read(tmp_path, iso_dates):
    book = openpyxl.Workbook(iso_dates=iso_dates)
    times = [datetime(2024, 5, 6, 7, 8, 9), date(2024, 5, 6), time(7, 8, 9), timedelta(hours=30)]
    book.active.append([-3, 2.5, " two\nwords", True, "#N/A", "=A1", *times, 1e12])
    book.active["K1"].number_format = "yyyy-mm-dd"
    book.save(file := io.BytesIO())
    shown_times = ["2024-05-06T07:08:09", "2024-05-06", "07:08:09", 108_000, "#VALUE!"]
    assert list(sheets_of(file)[0].rows()) == [[-3, 2.5, "two words", True, "#N/A", None, *shown_times]]


def test_cells_may_hold_their_own_text_and_name_no_place(path):
    row = b'<row><c t="inlineStr"><is><r><t>CH</t></r><r><t>4</t></r></is></c><c/><c><v>1E3</v></c></row>'
    rewrite_sheet(path, lambda xml: xml.replace(b"</sheetData>", row + b"</sheetData>"))
    with path.open("rb") as file:
        assert list(sheets_of(file)[0].rows())[-1] == ["CH4", None, 1000]


def test_one_far_away_cell_costs_one_row(path):
    row = b'<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>'
    rewrite_sheet(path, lambda xml: xml.replace(b"</sheetData>", row + b"</sheetData>"))
    with path.open("rb") as file:
        assert [len(row) for row in sheets_of(file)[0].rows()] == [3, 3, 3, 16_384]


def test_a_sheet_that_declares_entities_is_refused(path):
    rewrite_sheet(path, lambda xml: xml.replace(b"<worksheet", b'<!DOCTYPE a [<!ENTITY a "1">]><worksheet', 1))
    with pytest.raises(FormatError, match="damaged workbook"):
        list(Log(path))


def test_a_workbook_with_no_sheet_is_refused(path):
    rewrite_sheet(path, lambda xml: b"")
    with pytest.raises(FormatError, match="no sheet"):
        list(Log(path))
