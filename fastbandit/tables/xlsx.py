"""What an .xlsx file says of a sheet's cells besides their values, which is all calamine gives."""

import re
from functools import cache
from typing import IO
from xml.etree import ElementTree
from xml.parsers import expat
from zipfile import ZipFile

_BUILT_IN_PERCENT_FORMATS = {"9", "10"}
_LITERAL_TEXT = re.compile(r'"[^"]*"|\\.')  # In a number format, a % in here does not scale.
_CELL_NAME = re.compile(r"\$?([A-Za-z]+)\$?(\d+)")


class SheetSurvey:
    """One pass over a sheet's XML. Places are (row, column), counted from 0."""

    def __init__(self, archive: ZipFile, sheet: str) -> None:
        self.rows = self.columns = self.filled = 0
        self.percentages: set[tuple[int, int]] = set()
        """Numbers that are shown as percentages."""
        self.uncalculated: set[tuple[int, int]] = set()
        """Formulas whose result the file does not hold."""

        book = ElementTree.fromstring(archive.read(_part(archive, "xl/workbook.xml")))
        # A program that cannot calculate writes 0 for each result, and sets this flag.
        self._zero_is_a_placeholder = any(
            calculation.get("fullCalcOnLoad") in {"1", "true"}
            for calculation in book.iterfind("{*}calcPr")
        )
        self._percent_styles = _percent_styles(archive)
        self._row = self._column = -1
        self._in_value = False
        with archive.open(_part_of_sheet(archive, book, sheet)) as file:
            self._read(file)

    def _read(self, file: IO[bytes]) -> None:
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._text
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
        if self._is_formula and (
            has_no_result or (self._zero_is_a_placeholder and self._value == "0")
        ):
            self.uncalculated.add((self._row, self._column))
        elif self._cell.get("s", "0") in self._percent_styles:
            self.percentages.add((self._row, self._column))


def is_xlsx(archive: ZipFile) -> bool:
    """Whether a zip file is a workbook of this format."""
    return _part(archive, "xl/workbook.xml") in archive.namelist()


@cache
def _column_number(letters: str) -> int:
    """A is 0, Z is 25 and AA is 26."""
    return sum(26**at * (int(letter, 36) - 9) for at, letter in enumerate(letters[::-1])) - 1


def _part(archive: ZipFile, name: str) -> str:
    """The names of a workbook's parts may be in any letter case."""
    return next((found for found in archive.namelist() if found.lower() == name.lower()), name)


def _part_of_sheet(archive: ZipFile, book: ElementTree.Element, name: str) -> str:
    links = ElementTree.fromstring(archive.read(_part(archive, "xl/_rels/workbook.xml.rels")))
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    sheets = {sheet.get("name"): sheet.attrib for sheet in book.iterfind("{*}sheets/{*}sheet")}
    link = next((value for key, value in sheets[name].items() if key.endswith("}id")), None)
    return _part(archive, "xl/" + targets[link].removeprefix("/").removeprefix("xl/"))


def _percent_styles(archive: ZipFile) -> set[str]:
    """The numbers of the cell styles that show a number as a percentage."""
    if (part := _part(archive, "xl/styles.xml")) not in archive.namelist():
        return set()
    styles = ElementTree.fromstring(archive.read(part))
    formats = _BUILT_IN_PERCENT_FORMATS | {
        own.get("numFmtId")
        for own in styles.iterfind("{*}numFmts/{*}numFmt")
        if "%" in _LITERAL_TEXT.sub("", own.get("formatCode", ""))
    }
    listed = enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
    return {str(number) for number, style in listed if style.get("numFmtId") in formats}
