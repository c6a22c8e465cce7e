"""What an .xlsx file says of its cells that the reading library leaves out, or stumbles over."""

import io
import posixpath
import re
import zipfile
from typing import NamedTuple
from xml.etree import ElementTree

_ERROR = re.compile(rb"(<(?:\w+:)?c [^>]*\bt=)[\"']e[\"']")
_FORMULA = re.compile(rb'<c r="([A-Z]+)(\d+)"([^>]*)><f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v>([^<]*)</v>|<v ?/>)?</c>')
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')


class Merged(NamedTuple):
    """Cells that are merged down a column. It counts from 0, and the rows from 1."""

    column: int
    first: int
    last: int


class WorkbookXml:
    """Of a workbook in another format, it knows nothing."""

    def __init__(self, content: bytes) -> None:
        self.content, self.parts = content, dict[str, str]()
        self.recalculates = False  # its writer left the formulas to the next spreadsheet that opens it
        if not content.startswith(b"PK"):
            return
        self.archive = archive = zipfile.ZipFile(io.BytesIO(content))
        if not {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= set(archive.namelist()):
            return
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        targets = {link.get("Id"): posixpath.join("/xl", link.get("Target", ""))[1:] for link in links}
        self.recalculates = any(own.get("fullCalcOnLoad") in ("1", "true") for own in book.findall("{*}calcPr"))
        self.parts = {
            sheet.get("name", ""): targets.get(link, "")
            for sheet in book.findall("{*}sheets/{*}sheet")
            for key, link in sheet.items()
            if key.endswith("}id")
        }

    def xml(self, sheet: str) -> bytes:
        return (
            self.archive.read(self.parts[sheet])
            if sheet in self.parts and self.parts[sheet] in self.archive.namelist()
            else b""
        )

    def is_chart(self, sheet: str) -> bool:
        return "chartsheets/" in self.parts.get(sheet, "")

    def with_errors_as_text(self, sheet: str, xml: bytes) -> bytes:
        """The workbook. The library knows only the older errors, and calls a file with #SPILL! damaged."""
        if b't="e"' not in xml:
            return self.content
        with zipfile.ZipFile(stream := io.BytesIO(), "w") as copy:
            for name in self.archive.namelist():
                copy.writestr(
                    name, _ERROR.sub(rb'\1"str"', xml) if name == self.parts[sheet] else self.archive.read(name)
                )
        return stream.getvalue()

    def uncalculated(self, xml: bytes) -> dict[int, list[int]]:
        """For each column, the rows whose formulas have no result. XlsxWriter stores 0 in its place."""
        results: dict[int, dict[int, bytes]] = {}
        for letters, row, attributes, value in _FORMULA.findall(xml) if b"<f" in xml else ():
            if value or b'"str"' not in attributes:  # empty text is a result
                results.setdefault(_position(letters), {})[int(row)] = value
        found = {}
        for column, own in results.items():
            zeros = self.recalculates and set(own.values()) <= {b"0", b""}
            found[column] = [row for row, value in own.items() if zeros or not value]
        return found


def merged_cells(xml: bytes) -> list[Merged]:
    found = _MERGED.findall(xml, max(0, xml.rfind(b"sheetData")))
    return [Merged(_position(letters), int(first), int(last)) for letters, first, last in found if first != last]


def first_column(xml: bytes) -> int:
    """The first that has a value."""
    filled = rb'<(?:\w+:)?c r="(%b)\d+"[^>/]*>(?:<(?:\w+:)?f(?:[^>]*/>|[^>]*>[^<]*</[\w:]+>))?<(?:\w+:)?(?:v>[^<]|is>)'
    return (
        0 if re.search(filled % b"A", xml) else min(map(_position, set(re.findall(filled % b"[A-Z]+", xml))), default=0)
    )


def _position(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))) - 1
