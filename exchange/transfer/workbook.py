"""The cells of an XLSX file as its user sees them."""

import io
import zipfile
from enum import Enum, auto
from typing import Any

import openpyxl
from openpyxl.utils import range_boundaries
from openpyxl.xml.functions import iterparse

# An XLSX file is a zip archive, and a small one can hold a great deal.
_UNPACKED_BYTES = 30 * 2**20
_MOST_CELLS = 2_000_000


class TooLarge(Exception):
    pass


class Unclear(Enum):
    """Stands for a cell whose value cannot be told."""

    #: The cell has an error, or a formula that was never computed.
    NO_RESULT = auto()
    #: The cell is merged with the cell to its left.
    MERGED = auto()
    #: The whole row is hidden, so its user may or may not have meant to include it.
    HIDDEN = auto()


def read_sheets(content: bytes) -> dict[str, list[list[Any]]]:
    """Each sheet's rows. Raises TooLarge, and whatever the zip and XML parsers do."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > _UNPACKED_BYTES:
            raise TooLarge
    books = [openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=only) for only in (True, False)]
    sheets: dict[str, list[list[Any]]] = {}
    size = 0
    for computed, typed in zip(*(book.worksheets for book in books), strict=True):
        # Some programs state the size of a sheet wrongly.
        computed.reset_dimensions()
        typed.reset_dimensions()
        rows = sheets[computed.title] = []
        for both in zip(computed.rows, typed.rows, strict=True):
            if (size := size + len(both[0]) + 1) > _MOST_CELLS:
                raise TooLarge
            rows.append([_value(*cells) for cells in zip(*both, strict=True)])
        merged, hidden = _layout(computed)
        for left, top, right, bottom in merged:
            covered = rows[top - 1 : bottom]
            if (size := size + len(covered) * right) > _MOST_CELLS:
                raise TooLarge
            _unmerge(covered, left - 1, right)
        for number in hidden:
            if number <= len(rows) and any(cell is not None for cell in rows[number - 1]):
                rows[number - 1] = [Unclear.HIDDEN]
    return sheets


def _value(computed: Any, typed: Any) -> Any:
    uncomputed = typed.data_type == "f" and computed.value is None and computed.data_type == "n"
    if uncomputed or computed.data_type == "e":
        return Unclear.NO_RESULT
    # A spreadsheet keeps 15 digits and zeroes the rest. Such a number is returned as a float, which `exact_text`
    # refuses.
    is_rounded = isinstance(computed.value, int) and set(str(abs(computed.value))[15:]) == {"0"}
    return float(computed.value) if is_rounded else computed.value


def _layout(sheet: Any) -> tuple[list[Any], list[int]]:
    """Reads merged ranges and hidden rows from the XML.

    The openpyxl API has them only if it loads the whole sheet into memory.
    """
    merged, hidden, number = [], [], 0
    with sheet._get_source() as source:
        for _event, element in iterparse(source):
            if element.tag.endswith("}mergeCell"):
                merged.append(range_boundaries(element.get("ref")))
            elif element.tag.endswith("}row"):
                number = int(element.get("r", number + 1))
                hidden += [number] if element.get("hidden") in ("1", "true") else []
                element.clear()
    return merged, hidden


def _unmerge(rows: list[list[Any]], column: int, end: int) -> None:
    """A value that spans rows belongs to each of them."""
    if not rows or len(rows[0]) <= column or (value := rows[0][column]) is None:
        return
    for row in rows:
        row.extend([None] * (column - len(row)))
        row[column:end] = [value] + [Unclear.MERGED] * (end - column - 1)
