"""A table's numbered rows of cells, out of delimited text (RFC 4180) or an xlsx workbook.

Broken quoting and damaged workbooks raise `InputError`.
"""

import csv
import io
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from filterd.errors import InputError
from filterd.learning.sources.files import MAX_FILE_BYTES, MAX_LINE_BYTES, Source, split_lines
from filterd.learning.sources.names import column_of, label_of, same

NumberedRow = tuple[int, list[str]]

SAMPLE_ROWS = 200
SAMPLE_CHARACTERS = 1 << 20
_DELIMITERS = "\t,;|，；"


class RowError(InputError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def delimiter_of(text: str, headings: Iterable[str] = ()) -> str:
    """The delimiter that gives known headings in the first line, or else the most labels."""
    sample = text[:SAMPLE_CHARACTERS]

    def fitness(delimiter: str) -> tuple[bool, int, bool]:
        rows = islice(bare(sample, delimiter), SAMPLE_ROWS)
        cells = [[cell.strip(' "') for cell in row] for _, row in rows] or [[]]
        labelled = sum(len(row) > 1 and any(map(label_of, row)) for row in cells)
        named = any(same(cell, each) for cell in cells[0] for each in filter(None, headings))
        known = named or {"label", "text"} <= set(map(column_of, cells[0]))
        return known and len(cells[0]) > 1, labelled, len(cells[0]) > 1

    return max(_DELIMITERS, key=fitness)


def parting(text: str, text_column: str) -> str:
    """The delimiter, if any, that makes the first line a header with a column of text."""
    for delimiter in _DELIMITERS:
        lines = islice(bare(text[:SAMPLE_CHARACTERS], delimiter), SAMPLE_ROWS)
        top = [cells for _, cells in lines if any(cells)]
        if len(top) < 2 or min(map(len, top[:2])) < 2:
            continue
        headings = [cell.strip(' "') for cell in top[0]]
        known = list(filter(None, map(column_of, headings)))
        if text_column.isdecimal():
            found = sum(len(cells) >= max(2, int(text_column)) for cells in top) > 0.8 * len(top)
        elif text_column:
            found = any(same(heading, text_column) for heading in headings)
        else:
            found = "text" in known and (len(known) > 1 or delimiter in "\t;")
        if found:
            return delimiter
    return ""


def bare(text: str, delimiter: str) -> Iterator[NumberedRow]:
    """A row for each line, in which a quotation mark is a character like any other."""
    if text.count("\r") > 2 * text.count("\n"):
        # Excel for the Mac ends rows with CR, and keeps LF for a break inside a cell.
        text = text.replace("\r", "\n")
    return enumerate((line.split(delimiter) for line in split_lines(text)), 1)


def quoted(text: str, delimiter: str) -> Iterator[NumberedRow]:
    """Rows as a spreadsheet writes them, each numbered by its first line."""
    csv.field_size_limit(MAX_LINE_BYTES)
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        cause = "a quoted cell does not end where it should; double each quotation mark inside it"
        if "limit" in str(error):
            cause = f"a cell is longer than {MAX_LINE_BYTES >> 20} MB, or its quote is never closed"
        raise RowError(line, cause) from error


def sheets(source: Source) -> list[tuple[str, list[NumberedRow]]]:
    """The visible sheets by name, with the values that the cells last showed."""
    import openpyxl

    data = io.BytesIO(source.whole())
    try:
        if sum(member.file_size for member in zipfile.ZipFile(data).infolist()) > MAX_FILE_BYTES:
            raise source.error(f"unpacks to more than {MAX_FILE_BYTES >> 20} MB; split it")
        # openpyxl warns of styles and extensions, which say nothing about the cells.
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(data, read_only=True, data_only=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in visible:
                # Some writers state a wrong size, which would cut the sheet short.
                sheet.reset_dimensions()
            return [(each.title, _cells(each.iter_rows(values_only=True))) for each in visible]
    except (zipfile.BadZipFile, zlib.error, LookupError, OSError, SyntaxError, ValueError) as error:
        raise source.error(
            "is a zip archive or a document, and not an .xlsx workbook, or is damaged; "
            "unpack it, or save it as .csv"
        ) from error


def _cells(rows: Iterable[Iterable[object]]) -> list[NumberedRow]:
    from openpyxl.utils.escape import unescape

    def shown(value: object) -> str:
        text = "" if value is None else str(value)
        if "_x" in text:
            # ECMA-376 writes an emoji or a control character as _xHHHH_, in UTF-16 units.
            with suppress(UnicodeError):
                return unescape(text).encode("utf-16", "surrogatepass").decode("utf-16")
        return text

    return [(line, list(map(shown, row))) for line, row in enumerate(rows, 1)]
