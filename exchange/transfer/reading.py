"""CSV, XLSX and JSON files as people save them, read into rows."""

import csv
import io
import json
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import PurePath
from typing import Any

from django.utils.translation import gettext as _
from openpyxl.utils import get_column_letter

from exchange.errors import ExchangeError
from exchange.transfer import formulas
from exchange.transfer.workbook import TooLarge, Unclear, read_sheets

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 30
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|янв|фев|мар|апр|май|мая|июн|июл|авг|сен|окт|ноя|дек)"
_CONVERTED = re.compile(
    rf"""
      \d([.,]\d+)? E[+-]\d\d+                   # 1.23457E+11
    | \d\d? ([-. ]|\.\ ) {_MONTH} ([-. ]\d+)?   # 02-Jan, 02. Jan, 2-Jan-26
    | {_MONTH} [-. ] \d\d                       # Jan-26
    | \d\d? [./] \d\d? [./] \d{{4}}             # 02.01.2026
    | \d\d? / \d\d? / \d\d                      # 1/2/26
    """,
    re.IGNORECASE | re.VERBOSE,
)
_STRING_OR_NUMBER = re.compile(r'"(?:[^"\\]|\\.)*"|(NaN|-?Infinity|-?\d[\d.eE+-]*)')

Line = tuple[int, Sequence[Any]]


class BadFile(ExchangeError):
    """The file cannot be read, or could be read in more than one way."""


class Converted(str):
    """A CSV cell that looks like text which a spreadsheet has converted to a number or a date."""

    __slots__ = ()

    def refusal(self) -> ValueError:
        text = _(
            '"%(text)s" looks like text that a spreadsheet has turned into a number or a date. '
            "Type it again in a column that is formatted as text, and save the file as .xlsx."
        )
        return ValueError(text % {"text": self.strip()})


@dataclass(frozen=True)
class ExpectedColumns:
    required: Collection[str]
    #: The other columns that are read.
    optional: Collection[str] = ()

    def __contains__(self, name: str) -> bool:
        return name in self.required or name in self.optional


@dataclass(frozen=True)
class FileRow:
    #: Where the row is in the file, such as "Row 3".
    place: str
    cells: dict[str, Any]


def read_rows(name: str, content: bytes, columns: ExpectedColumns) -> list[FileRow]:
    """Raises BadFile."""
    match PurePath(name).suffix.lower():
        case ".csv" | ".tsv" | ".txt":
            rows = _csv_rows(_decoded(content), columns)
        case ".xlsx":
            rows = _xlsx_rows(content, columns)
        case ".json":
            rows = json_rows(read_json(content), columns.required)
        case _other:
            raise BadFile(_('"%(name)s" is not a .csv, .xlsx or .json file. Save it as one.') % {"name": name})
    if not rows:
        raise BadFile(_("The file has no rows of data."))
    return rows


def read_json(content: bytes) -> Any:
    try:
        return parse_json(_decoded(content))
    except ValueError as error:
        raise BadFile(_("The file is not valid JSON: %(error)s") % {"error": error}) from None


def parse_json(text: str) -> Any:
    """Raises ValueError, also for what Python would let pass: a repeated name, NaN and Infinity."""
    try:
        value = json.loads(text, object_pairs_hook=_object)
    except RecursionError:
        raise ValueError(_("it is nested too deeply")) from None
    for token in _STRING_OR_NUMBER.finditer(text):
        if token[1] and not math.isfinite(float(token[1])):
            cause = _("%(number)s is not a number that JSON can hold") % {"number": token[1][:30]}
            raise json.JSONDecodeError(cause, text, token.start())
    return value


def json_rows(items: Any, required: Collection[str]) -> list[FileRow]:
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise BadFile(_('Expected a JSON list of objects, such as [{"%(column)s": "…"}].') % {"column": min(required)})
    rows = []
    for number, item in enumerate(items, 1):
        row = FileRow(_("Item %(number)d") % {"number": number}, dict(zip(_columns(item), item.values(), strict=True)))
        if lacking := sorted(set(required) - row.cells.keys()):
            raise BadFile(_('%(place)s has no "%(column)s".') % {"place": row.place, "column": lacking[0]})
        rows.append(row)
    return rows


def is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if name := _repeated(name for name, _value in pairs):
        raise ValueError(_('"%(name)s" appears twice in one object') % {"name": name})
    return dict(pairs)


def _repeated(names: Iterable[str]) -> str:
    return next((name for name, count in Counter(names).items() if name and count > 1), "")


def _decoded(content: bytes) -> str:
    remedy = _('Save it as UTF-8: in Excel, as "CSV UTF-8" or as .xlsx.')
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        cause = _("The file's encoding is not UTF-8 (see line %(line)d).")
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadFile(f"{cause % {'line': line}} {remedy}") from None
    if "\0" in text:
        cause = _("The file holds zero bytes, so its encoding is probably UTF-16.")
        raise BadFile(f"{cause} {remedy}")
    return text


def _csv_rows(text: str, columns: ExpectedColumns) -> list[FileRow]:
    def lines(delimiter: str, **dialect: Any) -> Iterator[Line]:
        number = 0
        try:
            for number, cells in enumerate(
                csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, **dialect), 1
            ):
                yield number, list(map(_csv_cell, cells))
        except csv.Error as error:
            cause = _("Row %(number)d is not valid CSV (%(error)s). Check its quotation marks.")
            raise BadFile(cause % {"number": number + 1, "error": error}) from None

    # The right delimiter is the one that splits the header into its columns.
    headers = {one: _find_header(lines(one, skipinitialspace=True), columns) for one in _DELIMITERS}
    delimiter = max(headers, key=lambda one: _fit(headers[one], columns))
    if not (header := headers[delimiter]):
        raise _no_header(columns)
    # A key may begin with a space, so spaces are skipped only in a file that has some before a quotation mark.
    spaced = [(number, cell) for number, cells in lines(delimiter) for cell in cells if re.match(r'\s+"', cell)]
    for number, cell in spaced:
        # The csv module skips only plain spaces. In a cell that is properly quoted, the quotation mark is doubled.
        if not re.match(' +"', cell) and (delimiter + cell in text or f"\n{cell}" in text):
            cause = _("Row %(number)d has a tab or a no-break space before a quotation mark. Remove it.")
            raise BadFile(cause % {"number": number})
    is_spaced = any(re.match(' +"', cell) for _number, cell in spaced)
    return _table(header, lines(delimiter, strict=True, skipinitialspace=is_spaced), columns, has_every_cell=True)


def _csv_cell(text: str) -> str:
    return Converted(text) if _CONVERTED.fullmatch(text.strip()) else formulas.unescaped(text)


def _xlsx_rows(content: bytes, columns: ExpectedColumns) -> list[FileRow]:
    try:
        sheets = {title: list(enumerate(rows, 1)) for title, rows in read_sheets(content).items()}
    except TooLarge:
        raise BadFile(_("The workbook is too large. Split it, or save the table as CSV.")) from None
    except Exception as error:
        raise BadFile(_("The file is not an .xlsx workbook, or is damaged or has a password.")) from error
    headers = {title: header for title, lines in sheets.items() if (header := _find_header(lines, columns))}
    if not headers:
        raise _no_header(columns)
    if len(headers) > 1:
        raise BadFile(_("Several sheets have such a table: %(sheets)s. Leave one.") % {"sheets": ", ".join(headers)})
    [(title, header)] = headers.items()
    return _table(header, sheets[title], columns, has_every_cell=False)


def _find_header(lines: Iterable[Line], columns: ExpectedColumns) -> Line | None:
    """The first row that has the required columns, unless it is only a title that holds such a word."""
    filled = list(islice((line for line in lines if not all(map(is_empty, line[1]))), _HEADER_WITHIN))
    fitting = [
        (index, line) for index, line in enumerate(filled) if set(columns.required) <= set(map(_column, line[1]))
    ]
    for (index, line), (next_index, later) in pairwise(fitting):
        (known, width), (later_known, later_width) = _fit(line, columns), _fit(later, columns)
        if known or not (later_known or (next_index == index + 1 and later_width > width)):
            return line
    return fitting[-1][1] if fitting else None


def _fit(header: Line | None, columns: ExpectedColumns) -> tuple[int, int]:
    """How well a row fits as the header: how many optional columns it names, and how many columns in all."""
    names = set(map(_column, header[1] if header else ())) - {""}
    return len(names.intersection(columns.optional) - set(columns.required)), len(names)


def _no_header(columns: ExpectedColumns) -> BadFile:
    text = _("The file has no header. A row above the data must name the columns, among them: %(columns)s.")
    return BadFile(text % {"columns": ", ".join(columns.required)})


def _table(header: Line, lines: Iterable[Line], columns: ExpectedColumns, *, has_every_cell: bool) -> list[FileRow]:
    names = _columns(header[1])
    named, rows = list(filter(None, names)), []
    for number, cells in lines:
        # The header may be repeated where files were joined. With only one column, such a row could be a value instead.
        is_header = len(named) > 1 and list(filter(None, map(_column, cells))) == named
        if number <= header[0] or is_header or all(map(is_empty, cells)):
            continue
        row = FileRow(_("Row %(number)d") % {"number": number}, dict.fromkeys(named))
        for index, cell in enumerate(cells):
            name = names[index] if index < len(names) else ""
            if problem := _problem(cell, name, is_read=name in columns):
                raise BadFile(problem % {"place": row.place, "letter": get_column_letter(min(index + 1, 2**14))})
            if name:
                row.cells[name] = cell
        for name in names[len(cells) :] if has_every_cell else ():
            if name in columns:
                text = _('%(place)s ends before the column "%(name)s". Give it a value, or a delimiter if it is empty.')
                raise BadFile(text % {"place": row.place, "name": name})
        rows.append(row)
    return rows


def _problem(cell: Any, column: str, *, is_read: bool) -> str:
    if cell is Unclear.NO_RESULT and is_read:
        return _("%(place)s has an error or a formula without a result in column %(letter)s.")
    if cell is Unclear.HIDDEN:
        return _("%(place)s is hidden, perhaps by a filter. Show it, or copy the rows that you mean to a new file.")
    if cell is Unclear.MERGED:
        return _("%(place)s has a cell that is merged into column %(letter)s. Split it.") if is_read else ""
    if column or is_empty(cell):
        return ""
    return _(
        "%(place)s has a value in column %(letter)s, which has no name in the header. "
        "If a value holds the delimiter, put it in quotation marks."
    )


def _columns(header: Iterable[Any]) -> list[str]:
    columns = list(map(_column, header))
    if name := _repeated(columns):
        raise BadFile(_('The column "%(name)s" appears twice. Remove one.') % {"name": name})
    return columns


def _column(cell: Any) -> str:
    return "" if cell is None or cell is Unclear.MERGED else re.sub(r"[\s_-]+", "_", str(cell).strip().casefold())
