"""Reading and writing the file formats, including files that a spreadsheet has saved."""

import datetime as dt
import io

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tablib import Dataset

from exchange.errors import ExchangeError
from exchange.transfer.cells import exact_text
from exchange.transfer.reading import BadFile, Converted, ExpectedColumns, read_rows
from exchange.transfer.writing import FORMATS

pytestmark = pytest.mark.once

FORMULAS = ["=1+1", "==1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "'=1", "''+1", "'plain", "#N/A", "007"]


def cells(content, name="file.csv"):
    data = content.encode() if isinstance(content, str) else content
    return [row.cells for row in read_rows(name, data, ExpectedColumns(["name"], ["key_serde"]))]


def workbook(*sheets):
    book = openpyxl.Workbook(write_only=True)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(out := io.BytesIO())
    return out.getvalue()


def laid_out(rows, *, merged=(), hidden=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell_range in merged:
        book.active.merge_cells(cell_range)
    for number in hidden:
        book.active.row_dimensions[number].hidden = True
    book.save(out := io.BytesIO())
    return out.getvalue()


def written(texts, extension):
    return FORMATS[extension].write(Dataset(*[(text, 1) for text in texts], headers=["name", "n"]))


@pytest.mark.parametrize(
    "content",
    [
        'name,key_serde\n"a,b",json\n',
        "name;key_serde\r\na,b;json",
        "name\tkey_serde\ra,b\tjson\r",
        '\ufeffname,key_serde\n"a,b",json',
        ' NAME , Key Serde \n"a,b",json',
        '\n,\nname,key_serde\n\n"a,b",json\n , \n',
        "Buses, as of today\n\nname;key_serde\na,b;json",
        "sep=;\n;name;key_serde;\n;a,b;json;",
        'key_serde, name\njson, "a,b"',
        "Name\nname;key_serde\na,b;json",
        'Name,Buses\nDate,today\nname,key_serde\n"a,b",json\nName,Key serde',
    ],
)
def test_csv_as_people_save_it(content):
    assert cells(content) == [{"name": "a,b", "key_serde": "json"}]


def test_a_workbook_as_people_save_it():
    content = workbook([["Notes"]], [["Buses"], [], [None, "Name ", "KEY SERDE"], [], [None, "a", "json"]])

    assert cells(content, "FILE.XLSX") == [{"name": "a", "key_serde": "json"}]


def test_a_cell_that_is_merged_over_rows_counts_for_each():
    content = laid_out([["Name"], ["name", "key_serde"], ["a", "json"], ["b"]], merged=["A1:B1", "B3:B4"])

    assert cells(content, "f.xlsx") == [{"name": "a", "key_serde": "json"}, {"name": "b", "key_serde": "json"}]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("f.csv", 'key_serde,name\njson,\t"My bus"', "Row 2 has a tab or a no-break space"),
        ("f.csv", 'name\n \xa0"My bus"', "Row 2 has a tab or a no-break space"),
        ("f.csv", "name,key_serde\na", 'Row 2 ends before the column "key_serde"'),
        ("f.xlsx", laid_out([["name", "key_serde"], ["a"]], merged=["A2:B2"]), "Row 2 .* merged into column B"),
        ("f.xlsx", laid_out([["name"], ["a"], ["b"]], hidden=[3]), "Row 3 is hidden"),
        ("f.json", '[{"name": "NaN",\n "n": 1e999}]', "1e999 is not a number .*line 2 column 7"),
        ("f.csv", "name\nКаталог".encode("cp1251"), r"not UTF-8 \(see line 2\)"),
        ("f.csv", "name\na".encode("utf-16"), "not UTF-8"),
        ("f.csv", "name\na".encode("utf-16-le"), "probably UTF-16"),
        ("f.csv", "a,b\n1,2", "no header"),
        ("f.csv", "name\n", "no rows"),
        ("f.csv", "name,Name\na,b", "appears twice"),
        ("f.csv", "name\na,b", "Row 2 has a value in column B"),
        ("f.csv", 'name\n"a\nb', "Row 2 is not valid CSV"),
        ("f.xls", "name\na", "not a .csv, .xlsx or .json file"),
        ("f.xlsx", "name\na", "not an .xlsx workbook"),
        ("f.xlsx", workbook([["name"], ["a"]], [["name"], ["b"]]), "Several sheets"),
        ("f.xlsx", workbook([["name"], ["=1+1"]]), "formula without a result"),
        ("f.json", '[{"name": "a",}]', "not valid JSON"),
        ("f.json", '[{"name": "a", "name": "b"}]', "appears twice"),
        ("f.json", '[{"name": NaN}]', "NaN is not a number .*line 1 column 11"),
        ("f.json", "[" * 100_000, "nested too deeply"),
        ("f.json", '{"name": "a"}', "list of objects"),
        ("f.json", '[{"topic": "a"}]', 'Item 1 has no "name"'),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_file_that_cannot_be_read_for_certain(name, content, cause):
    with pytest.raises(BadFile, match=cause):
        cells(content, name)


@pytest.mark.parametrize("value", [dt.date(2026, 1, 2), 1.5, 1e18, True])
def test_what_a_spreadsheet_made_of_a_text_is_not_guessed_back(value):
    with pytest.raises(ValueError, match="format the column as text"):
        exact_text(value)


@pytest.mark.parametrize("text", ["1,23457E+11", "02-Jan", "02. Jan", "02.янв", "Jan-26", "02.01.2026", "1/2/26"])
def test_a_csv_cell_that_a_spreadsheet_may_have_converted_is_marked(text):
    assert [type(row["name"]) for row in cells(f'name\n"{text}"\n1.2.26')] == [Converted, str]


def test_a_number_that_a_workbook_has_rounded_is_not_text():
    exact, rounded = cells(workbook([["name"], [123456789012340], [1234567890123450]]), "f.xlsx")

    assert exact_text(exact["name"]) == "123456789012340"
    with pytest.raises(ValueError, match="format the column as text"):
        exact_text(rounded["name"])


def test_errors_and_merged_cells_do_no_harm_in_columns_that_are_not_read():
    content = laid_out([["name", "price", "note"], ["a", "#N/A"], ["b", "ask Ann"]], merged=["B3:C3"])

    assert [row["name"] for row in cells(content, "f.xlsx")] == ["a", "b"]


@pytest.mark.parametrize("extension", FORMATS)
def test_formulas_survive_a_round_trip(extension):
    assert [row["name"] for row in cells(written(FORMULAS, extension), f"f.{extension}")] == FORMULAS


def test_a_spreadsheet_runs_none_of_them():
    sheet = openpyxl.load_workbook(io.BytesIO(written(FORMULAS, "xlsx"))).active

    assert {cell.data_type for cell in sheet["A"]} == {"s"}
    assert not any(line.lstrip()[0] in "=+-@" for line in written(FORMULAS, "csv").decode().splitlines())


@settings(deadline=None)
@given(st.text("'=+-@\t\r\n ,;\"aя"))
def test_any_text_survives_csv(text):
    assert cells(written([text], "csv")) == [{"name": text, "n": "1"}]


def test_a_workbook_never_cuts_a_value_short():
    with pytest.raises(ExchangeError, match="Use JSON"):
        written(["x" * 40_000], "xlsx")
