"""Turns one sheet of a workbook into the CSV text that a spreadsheet would save."""

import csv
import io
from decimal import Decimal
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError
from zipfile import BadZipFile, ZipFile, is_zipfile

from python_calamine import (
    CalamineError,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
    load_workbook,
)

from fastbandit import checks
from fastbandit.tables import sizes
from fastbandit.tables.cells import UNCALCULATED, SheetTraits
from fastbandit.tables.xlsx import SheetSurvey, is_xlsx

_DAMAGE = CalamineError, BadZipFile, ExpatError, ParseError, KeyError


class _Sheet(NamedTuple):
    cells: Any
    merged: list[Any]
    survey: SheetSurvey | None
    """Only an .xlsx file has one."""


def sheet_as_csv(content: bytes, name: str, wanted: str | None) -> tuple[str, SheetTraits]:
    """The sheet with this name, or else the one visible sheet that has cells."""
    try:
        archive = ZipFile(io.BytesIO(content)) if is_zipfile(io.BytesIO(content)) else None
        if archive is not None:
            sizes.check_unpacked_size(name, sum(part.file_size for part in archive.infolist()))
        book = load_workbook(io.BytesIO(content))
        xlsx = archive if archive is not None and is_xlsx(archive) else None
        sheet = _loaded(book, xlsx, name, _title_to_read(book, xlsx, name, wanted))
    except _DAMAGE as error:
        raise ValueError(f"{name} is not a workbook that can be read: {error}") from None
    rows = sheet.cells.to_python(skip_empty_area=False, preserve_errors=True)
    if sheet.survey is not None:
        _show_as_formatted(rows, sheet.survey)
    traits = SheetTraits(sheet.survey is not None, _fill_merged_cells(rows, sheet.merged))
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_shown, row) for row in rows)
    return text.getvalue(), traits


def _title_to_read(book: Any, xlsx: ZipFile | None, name: str, wanted: str | None) -> str:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is not None:
        return checks.known(f"sheet of {name}", wanted, [sheet.name for sheet in sheets])
    titles = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if len(titles) > 1:
        titles = [title for title in titles if _has_cells(book, xlsx, title)]
    if not titles:
        raise ValueError(f"{name} has no rows of data")
    if len(titles) > 1:
        raise ValueError(
            f"{name} has cells on the sheets {', '.join(map(repr, titles))}; say which to read "
            "with --sheet (in Python, sheet=)"
        )
    return str(titles[0])


def _has_cells(book: Any, xlsx: ZipFile | None, title: str) -> bool:
    if xlsx is not None:
        return SheetSurvey(xlsx, title).filled > 0
    return bool(book.get_sheet_by_name(title, load_merged_cells=False).height)


def _loaded(book: Any, xlsx: ZipFile | None, name: str, title: str) -> _Sheet:
    survey = None if xlsx is None else SheetSurvey(xlsx, title)
    if survey is not None:  # calamine takes memory for every cell up to the furthest.
        fix = "delete the stray cells that lie far from the table"
        sizes.check_cells(name, survey.rows, survey.columns, survey.filled, fix)
    try:
        cells = book.get_sheet_by_name(title, load_merged_cells=True)
    except MergedCellsNotSupported:
        return _Sheet(book.get_sheet_by_name(title, load_merged_cells=False), [], survey)
    return _Sheet(cells, cells.merged_cell_ranges, survey)


def _show_as_formatted(rows: list[list[Any]], survey: SheetSurvey) -> None:
    """Write out the percentages, and mark the formulas that have no result."""
    rows += ([] for _ in range(survey.rows - len(rows)))
    for row, column in survey.uncalculated:
        rows[row] += [""] * (column + 1 - len(rows[row]))
        rows[row][column] = UNCALCULATED
    for row, column in survey.percentages:
        if column < len(rows[row]) and type(number := rows[row][column]) in {int, float}:
            rows[row][column] = f"{Decimal(_shown(number)).scaleb(2):f}%"


def _fill_merged_cells(rows: list[list[Any]], merged: list[Any]) -> frozenset[int]:
    """Repeat each merged cell in the rows that it covers. Return the columns of such numbers."""
    with_numbers = set()
    for (top, column), (bottom, _) in merged:
        covered = [row for row in rows[top : bottom + 1] if column < len(row)]
        for row in covered[1:]:
            if any(cell != "" for cell in row):
                row[column] = covered[0][column]
                if type(row[column]) in {int, float}:
                    with_numbers.add(column)
    return frozenset(with_numbers)


def _shown(cell: Any) -> Any:
    """Numbers keep the 15 digits that a spreadsheet shows."""
    if isinstance(cell, float):
        return f"{cell:.15g}"
    return cell.value if isinstance(cell, CellError) else cell
