"""Turns one sheet of a workbook into the CSV text that a spreadsheet would save."""

import csv
import io
import re
from decimal import Decimal
from functools import cache
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat
from zipfile import BadZipFile, ZipFile, is_zipfile

import python_calamine as calamine

from fastbandit import checks
from fastbandit.tables.cells import UNCALCULATED, check_cells, check_unpacked_size

_DAMAGE = calamine.CalamineError, BadZipFile, expat.ExpatError, ElementTree.ParseError, KeyError
_BUILT_IN_PERCENT_FORMATS = {"9", "10"}
_LITERAL_TEXT = re.compile(r'"[^"]*"|\\.')  # In a number format, a % in here does not scale.
_CELL_NAME = re.compile(r"\$?([A-Za-z]+)\$?(\d+)")


def sheet_as_csv(content: bytes, name: str, wanted: str | None) -> tuple[str, dict[str, Any]]:
    """Return a workbook's sheet as CSV text, and the fields of `Cells` that describe a workbook.

    The sheet is the one called `wanted`, or else the only visible sheet that has cells.
    """
    try:
        xlsx = ZipFile(io.BytesIO(content)) if is_zipfile(io.BytesIO(content)) else None
        if xlsx is not None:
            check_unpacked_size(name, sum(part.file_size for part in xlsx.infolist()))
            xlsx = xlsx if _part(xlsx, "xl/workbook.xml") in xlsx.namelist() else None
        book = calamine.load_workbook(io.BytesIO(content))
        title = _title_to_read(book, xlsx, name, wanted)
        if survey := xlsx and _SheetSurvey(xlsx, title):
            # calamine takes memory for every cell up to the furthest.
            fix = "delete the stray cells that lie far from the table"
            check_cells(name, survey.rows, survey.columns, survey.filled, fix)
        try:
            sheet = book.get_sheet_by_name(title, load_merged_cells=True)
            merged = sheet.merged_cell_ranges
        except calamine.MergedCellsNotSupported:
            sheet, merged = book.get_sheet_by_name(title, load_merged_cells=False), []
    except _DAMAGE as error:
        raise ValueError(f"{name} is not a workbook that can be read: {error}") from None
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    if survey:
        _show_as_formatted(rows, survey)
    columns, text = _fill_merged_cells(rows, merged), io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_shown, row) for row in rows)
    kind = "xlsx" if survey else "other"
    return text.getvalue(), {"workbook": kind, "merged_number_columns": columns}


def _title_to_read(book: Any, xlsx: ZipFile | None, name: str, wanted: str | None) -> str:
    sheets = [it for it in book.sheets_metadata if it.typ == calamine.SheetTypeEnum.WorkSheet]
    if wanted is not None:
        return checks.known(f"sheet of {name}", wanted, [sheet.name for sheet in sheets])
    titles = [it.name for it in sheets if it.visible == calamine.SheetVisibleEnum.Visible]
    if len(titles) > 1 and xlsx is not None:
        titles = [title for title in titles if _SheetSurvey(xlsx, title).filled]
    elif len(titles) > 1:
        titles = [it for it in titles if book.get_sheet_by_name(it, load_merged_cells=False).height]
    if not titles:
        raise ValueError(f"{name} has no rows of data")
    if len(titles) > 1:
        raise ValueError(
            f"{name} has cells on the sheets {', '.join(map(repr, titles))}; say which to read "
            "with --sheet (in Python, sheet=)"
        )
    return str(titles[0])


def _show_as_formatted(rows: list[list[Any]], survey: "_SheetSurvey") -> None:
    """In a sheet's rows, write percentage cells as "52%", and mark formulas without a result."""
    rows += ([] for _ in range(survey.rows - len(rows)))
    for row, column in survey.formulas_without_results:
        rows[row] += [""] * (column + 1 - len(rows[row]))
        rows[row][column] = UNCALCULATED
    for row, column in survey.percentages:
        if column < len(rows[row]) and type(number := rows[row][column]) in {int, float}:
            rows[row][column] = f"{Decimal(_shown(number)).scaleb(2):f}%"


def _fill_merged_cells(rows: list[list[Any]], merged: list[Any]) -> set[int]:
    """Copy each merged cell to the rows it covers. Return the columns where it was a number."""
    with_numbers = set()
    for (top, column), (bottom, _) in merged:
        covered = [row for row in rows[top : bottom + 1] if column < len(row)]
        for row in covered[1:]:
            if any(cell != "" for cell in row):
                row[column] = covered[0][column]
                if type(row[column]) in {int, float}:
                    with_numbers.add(column)
    return with_numbers


def _shown(cell: Any) -> Any:
    """Return a workbook's cell for CSV, with a float cut to the 15 digits a spreadsheet shows."""
    if isinstance(cell, float):
        return f"{cell:.15g}"
    return cell.value if isinstance(cell, calamine.CellError) else cell


class _SheetSurvey:
    """The size of an .xlsx sheet, and the (row, column) of its percentages and unrun formulas."""

    def __init__(self, archive: ZipFile, sheet: str) -> None:
        self.rows = self.columns = self.filled = 0
        self.percentages: set[tuple[int, int]] = set()
        self.formulas_without_results: set[tuple[int, int]] = set()
        book = _xml(archive, "xl/workbook.xml")
        # A program that cannot calculate writes 0 for each result, and sets this flag.
        flags = {settings.get("fullCalcOnLoad") for settings in book.iterfind("{*}calcPr")}
        self._zero_is_a_placeholder = "1" in flags or "true" in flags
        self._percent_styles = _percent_styles(archive)
        self._row = self._column = -1
        self._in_value = False
        parser = expat.ParserCreate()  # ElementTree.iterparse takes half as long again.
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler, parser.buffer_text = self._text, True
        with archive.open(_part_of_sheet(archive, book, sheet)) as file:
            parser.ParseFile(file)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        match tag.rpartition(":")[2]:
            case "row":
                self._row, self._column = int(attributes.get("r", self._row + 2)) - 1, -1
            case "c":
                self._column += 1
                if name := _CELL_NAME.fullmatch(attributes.get("r", "")):
                    self._row, self._column = int(name[2]) - 1, _column_number(name[1])
                self._cell, self._value, self._is_formula = attributes, "", False
            case "f":
                self._is_formula = True
            case "v" | "is":
                self._in_value = True

    def _text(self, text: str) -> None:
        if self._in_value:
            self._value += text

    def _end(self, tag: str) -> None:
        match tag.rpartition(":")[2]:
            case "v" | "is":
                self._in_value = False
            case "c" if self._value or self._is_formula or self._cell.get("t", "n") != "n":
                self._note_cell()

    def _note_cell(self) -> None:
        self.rows, self.columns = max(self.rows, self._row + 1), max(self.columns, self._column + 1)
        self.filled += 1
        has_no_result = not self._value and self._cell.get("t") != "str"
        has_a_placeholder = self._zero_is_a_placeholder and self._value == "0"
        if self._is_formula and (has_no_result or has_a_placeholder):
            self.formulas_without_results.add((self._row, self._column))
        elif self._cell.get("s", "0") in self._percent_styles:
            self.percentages.add((self._row, self._column))


@cache
def _column_number(letters: str) -> int:
    """Convert a spreadsheet column's letters to an index: A is 0, Z is 25 and AA is 26."""
    return sum(26**at * (int(letter, 36) - 9) for at, letter in enumerate(letters[::-1])) - 1


def _part(archive: ZipFile, name: str) -> str:
    """Return the name of a file in a workbook's zip archive, matching `name` in any letter case."""
    return next((found for found in archive.namelist() if found.lower() == name.lower()), name)


def _xml(archive: ZipFile, name: str) -> ElementTree.Element:
    return ElementTree.fromstring(archive.read(_part(archive, name)))


def _part_of_sheet(archive: ZipFile, book: ElementTree.Element, name: str) -> str:
    links = _xml(archive, "xl/_rels/workbook.xml.rels")
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    sheets = {sheet.get("name"): sheet.attrib for sheet in book.iterfind("{*}sheets/{*}sheet")}
    link = next((value for key, value in sheets[name].items() if key.endswith("}id")), None)
    return _part(archive, "xl/" + targets[link].removeprefix("/").removeprefix("xl/"))


def _percent_styles(archive: ZipFile) -> set[str]:
    """Return the ids of an .xlsx file's cell styles that show a number as a percentage."""
    if (part := _part(archive, "xl/styles.xml")) not in archive.namelist():
        return set()
    styles = _xml(archive, part)
    formats = _BUILT_IN_PERCENT_FORMATS | {
        own.get("numFmtId")
        for own in styles.iterfind("{*}numFmts/{*}numFmt")
        if "%" in _LITERAL_TEXT.sub("", own.get("formatCode", ""))
    }
    listed = enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
    return {str(number) for number, style in listed if style.get("numFmtId") in formats}
