"""A table as a CSV, XLSX or JSON file, in which text stays text."""

import csv
import io
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import openpyxl
from django.utils.translation import gettext as _
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
from openpyxl.utils import get_column_letter
from tablib import Dataset

from exchange.errors import ExchangeError
from exchange.transfer import formulas

_LONGEST_CELL = 32_767
#: A spreadsheet rounds numbers of this size and above.
INEXACT_FROM = 10**15


class FileFormat(NamedTuple):
    content_type: str
    write: Callable[[Dataset], bytes]


def json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2) + "\n"


def cell_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _csv(table: Dataset) -> bytes:
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow(table.headers)
    writer.writerows([formulas.escaped(v) if isinstance(v, str) else cell_text(v) for v in row] for row in table)
    # Without the byte-order mark, Excel reads the file in the machine's legacy encoding.
    return out.getvalue().encode("utf-8-sig")


def _xlsx(table: Dataset) -> bytes:
    rows = [[_sheet_value(value) for value in row] for row in (table.headers, *table)]
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("kafkabus")
    sheet.freeze_panes = "A2"
    for index, column in enumerate(zip(*rows[:100], strict=True), 1):
        sheet.column_dimensions[get_column_letter(index)].width = min(max(len(str(v)) for v in column), 50) + 2
    for row in rows:
        sheet.append([_text_cell(sheet, value) if isinstance(value, str) else value for value in row])
    out = io.BytesIO()
    book.save(out)
    return out.getvalue()


def _sheet_value(value: Any) -> Any:
    if isinstance(value, int) and abs(value) < INEXACT_FROM:
        return value
    text = ILLEGAL_CHARACTERS_RE.sub("\N{REPLACEMENT CHARACTER}", cell_text(value))
    if len(text) > _LONGEST_CELL:
        raise ExchangeError(_("A value is longer than a spreadsheet's cell can hold. Use JSON."))
    return text or None


def _text_cell(sheet: Any, text: str) -> Any:
    cell = WriteOnlyCell(sheet, text)
    # The type keeps the cell text now, and the format keeps it text after someone edits it.
    cell.data_type = "s"
    cell.number_format = "@"
    return cell


FORMATS = {
    "csv": FileFormat("text/csv; charset=utf-8", _csv),
    "xlsx": FileFormat("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", _xlsx),
    "json": FileFormat("application/json", lambda table: json_text(table.dict).encode()),
}
