"""
Editing cells of an XLSX workbook while preserving everything else in it.

openpyxl rebuilds a workbook from the parts it understands, which drops the results of formulas, dropdowns that refer
to other sheets, and drawings. So this module edits the XML of one sheet, and copies the other parts unchanged.
"""

import bisect
import copy
import datetime
import io
import itertools
import posixpath
import zipfile
from decimal import Decimal
from typing import Any

from lxml import etree
from openpyxl.utils.cell import coordinate_to_tuple, get_column_letter, range_boundaries
from openpyxl.utils.datetime import CALENDAR_MAC_1904, CALENDAR_WINDOWS_1900, to_excel
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.xml.constants import CONTYPES_NS, PKG_REL_NS, REL_NS, SHEET_MAIN_NS, WORKSHEET_TYPE, XML_NS

from .row_shift import RowShift

# Excel's limit on the hyperlinks in one sheet.
_MOST_LINKS = 65_530
_FIRST_OWN_FORMAT = 164
# A sheet's elements have a fixed order, and `hyperlinks` must come after these.
_BEFORE_LINKS = """
    sheetData sheetCalcPr sheetProtection protectedRanges scenarios autoFilter sortState dataConsolidate
    customSheetViews mergeCells phoneticPr conditionalFormatting dataValidations
""".split()  # noqa: SIM905
_FORMULAS = ("f", "formula", "formula1", "formula2", "definedName")
_NEW_SHEET = f"""<worksheet xmlns="{SHEET_MAIN_NS}" xmlns:r="{REL_NS}"><sheetViews><sheetView workbookViewId="0">
    <pane xSplit="1" ySplit="1" topLeftCell="B2" activePane="bottomRight" state="frozen"/></sheetView></sheetViews>
    <sheetData/></worksheet>"""
_FONTS = {
    "bold": '<b/><sz val="11"/><name val="Calibri"/>',
    "link": '<u/><sz val="11"/><color rgb="FF0563C1"/><name val="Calibri"/>',
}

Element = Any


class SheetEditor:
    """
    An editor for one sheet of an XLSX workbook, in memory. Rows and columns are counted from 1.

    Args:
        content: The bytes of the workbook.
        title: The name of the sheet, which is added if it does not exist.
    """

    def __init__(self, content: bytes, title: str) -> None:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            self._parts: dict[str, Any] = {name: archive.read(name) for name in archive.namelist()}
        self._book_name = next(iter(self._related("", "officeDocument").values()))
        self._book = self._part(self._book_name)
        self._title, self._name = title, self._sheet_named(title)
        self._sheet = self._part(self._name)
        self._styles = self._part(next(iter(self._related(self._book_name, "styles").values())))
        self._data, self._rows = self._sheet.find(_tag("sheetData")), dict[int, Element]()
        number = 0
        for row in self._data.iterfind(_tag("row")):
            row.set("r", str(number := int(row.get("r", number + 1))))
            self._rows[number] = row
        self._numbers, self._derived = sorted(self._rows), dict[object, str]()
        self._links = {each.get("ref"): each for each in self._sheet.iter(_tag("hyperlink"))}
        self._targets: dict[str, Element] | None = None

    def set_value(self, row: int, column: int, value: Any, font: str | None = None) -> None:
        """
        Replace the value or formula of a cell.

        A string is never taken for a formula, whatever it starts with. Its cell is formatted as text, so leading zeros
        are also kept when the user types over it.

        Args:
            row: The cell's row.
            column: The cell's column.
            value: A string, a date or a number, or `None` to clear the cell.
            font: `bold` or `link`, or `None` to keep the cell's font.
        """
        cell = self._cell(row, column)
        if cell.find(_tag("f")) is not None:
            self._forget_order_of_formulas()
        cell[:] = []
        cell.attrib.pop("t", None)
        number_format = None
        if isinstance(value, str):
            cell.set("t", "inlineStr")
            text = etree.SubElement(etree.SubElement(cell, _tag("is")), _tag("t"), {f"{{{XML_NS}}}space": "preserve"})
            text.text, number_format = value, "@"
        elif isinstance(value, datetime.date):
            is_mac = any(each.get("date1904") in ("1", "true") for each in self._book.iter(_tag("workbookPr")))
            days = to_excel(value, CALENDAR_MAC_1904 if is_mac else CALENDAR_WINDOWS_1900)
            etree.SubElement(cell, _tag("v")).text, number_format = str(days), "yyyy-mm-dd"
        elif value is not None:
            etree.SubElement(cell, _tag("v")).text = str(value)
            if isinstance(value, Decimal):
                number_format = "#,##0.00" + "#" * min(-int(value.as_tuple().exponent) - 2, 4)
        self._restyle(cell, numFmtId=number_format, fontId=font)

    def set_colour(self, row: int, column: int, colour: str, is_on: bool) -> bool:
        """
        Add or remove a cell's background colour.

        Args:
            row: The cell's row.
            column: The cell's column.
            colour: The colour in hexadecimal, as `RRGGBB`.
            is_on: Whether to add the colour or to remove it. Removing it leaves a fill of any other colour alone.

        Returns:
            Whether the cell changed.
        """
        cell, fills = self._cell(row, column), self._styles.find(_tag("fills"))
        fill = fills[int(self._styles.find(_tag("cellXfs"))[int(cell.get("s", 0))].get("fillId", 0))]
        if is_on == any(each.get("rgb", "").endswith(colour) for each in fill.iter(_tag("fgColor"))):
            return False
        self._restyle(cell, fillId=colour if is_on else "")
        return True

    def set_link(self, row: int, column: int, target: str) -> None:
        """Link the cell at `row` and `column` to the URL `target`. No new link is added beyond Excel's limit."""
        place, relations = f"{get_column_letter(column)}{row}", self._relations(self._name)
        self._targets = self._targets or {each.get("Id"): each for each in relations}
        if (link := self._links.get(place)) is None:
            if len(self._links) >= _MOST_LINKS:
                return
            if (links := self._sheet.find(_tag("hyperlinks"))) is None:
                before = [each for each in self._sheet if each.tag in map(_tag, _BEFORE_LINKS)]
                before[-1].addnext(links := etree.Element(_tag("hyperlinks")))
            link = self._links[place] = etree.SubElement(links, _tag("hyperlink"), ref=place)
        if (name := link.get(f"{{{REL_NS}}}id")) not in self._targets:
            name = next(
                each for at in itertools.count(len(self._targets)) if (each := f"rId{at + 1}") not in self._targets
            )
            self._targets[name] = _add_relation(relations, name, "hyperlink", target, TargetMode="External")
            link.set(f"{{{REL_NS}}}id", name)
        self._targets[name].set("Target", target)

    def set_widths(self, widths: list[int]) -> None:
        """Set the column `widths` in characters, from the first column on, unless the sheet already has any set."""
        if self._sheet.find(_tag("cols")) is None:
            self._data.addprevious(columns := etree.Element(_tag("cols")))
            for at, width in enumerate(map(str, widths), start=1):
                etree.SubElement(columns, _tag("col"), min=str(at), max=str(at), width=width, customWidth="1")

    def totals_row(self, header: int) -> int | None:
        """Return the number of the row of totals in the Excel table that starts at the row `header`, if any."""
        tables = (each for each in self._ranges(header) if each.get("totalsRowCount", "0") != "0")
        return next((CellRange(each.get("ref")).max_row for each in tables), None)

    def insert_rows(self, header: int, at: int, count: int) -> None:
        """
        Insert `count` empty rows above the row `at`, and adjust the whole workbook's references as Excel would.

        A range from the table's `header` to the row above `at` grows too.
        """
        shift = RowShift(self._title, header, at, count)
        for number, row in self._rows.items():
            row.set("r", str(shift.row(number)))
        self._rows = {shift.row(number): row for number, row in self._rows.items()}
        self._numbers = sorted(self._rows)
        own = [self._sheet, *map(self._part, self._related(self._name, "table").values())]
        for element in (each for part in own for each in part.iter() if each.tag != _tag("row")):
            for name in {"r", "ref", "sqref"} & set(element.attrib):
                element.set(name, shift.ranges(element.get(name)))
        self._links = {each.get("ref"): each for each in self._links.values()}
        for part in (self._book, *map(self._part, self._related(self._book_name, "worksheet").values())):
            for formula in part.iter(*map(_tag, _FORMULAS)):
                formula.text = formula.text and shift.formula(formula.text, is_on_sheet=part is self._sheet)
        self._forget_order_of_formulas()

    def extend_ranges(self, header: int, last: int) -> None:
        """Extend the Excel tables and filters that start at the row `header`, so that they reach the row `last`."""
        for each in self._ranges(header):
            cells = CellRange(each.get("ref"))
            cells.expand(down=max(last - cells.max_row, 0))
            each.set("ref", cells.coord)

    def add_table_columns(self, header: int, last: int, names: list[str]) -> None:
        """Add columns with these `names` to the tables and filters from the row `header` to the column `last`."""
        for each in self._ranges(header):
            if (cells := CellRange(each.get("ref"))).max_col != last:
                continue
            cells.expand(right=len(names))
            each.set("ref", cells.coord)
            for columns in each.iterfind(_tag("tableColumns")):
                for number, name in enumerate(names, start=max(int(own.get("id")) for own in columns) + 1):
                    etree.SubElement(columns, _tag("tableColumn"), id=str(number), name=name)
                columns.set("count", str(len(columns)))

    def _ranges(self, header: int) -> list[Element]:
        tables = [self._part(name) for name in self._related(self._name, "table").values()]
        filters = (each for part in (self._sheet, *tables) for each in part.iter(_tag("autoFilter")))
        return [each for each in (*tables, *filters) if range_boundaries(each.get("ref"))[1] == header]

    def content(self) -> bytes:
        """Return the edited workbook. Formulas keep their last results, and are recalculated when it is opened."""
        for each in self._sheet.findall(_tag("dimension")):
            each.set("ref", self._extent())
        for each in self._book.iter(_tag("calcPr")):
            each.set("fullCalcOnLoad", "1")
        with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
            for name, part in self._parts.items():
                written = (
                    part if isinstance(part, bytes) else etree.tostring(part, xml_declaration=True, encoding="UTF-8")
                )
                archive.writestr(name, written)
        return content.getvalue()

    def _extent(self) -> str:
        ends = (row[-1].get("r") for row in self._rows.values() if len(row))
        widest = max((coordinate_to_tuple(end)[1] for end in ends if end), default=1)
        return f"A1:{get_column_letter(widest)}{max(self._numbers, default=1)}"

    def _cell(self, row: int, column: int) -> Element:
        if (line := self._rows.get(row)) is None:
            line, at = (
                self._rows.setdefault(row, etree.Element(_tag("row"), r=str(row))),
                bisect.bisect(self._numbers, row),
            )
            self._rows[self._numbers[at - 1]].addnext(line) if at else self._data.insert(0, line)
            self._numbers.insert(at, row)
        line.attrib.pop("spans", None)
        own, place = 0, 0
        for place, cell in enumerate(line.iterfind(_tag("c")), start=1):
            own = coordinate_to_tuple(cell.get("r"))[1] if cell.get("r") else own + 1
            cell.set("r", f"{get_column_letter(own)}{row}")
            if own == column:
                return cell
            if own > column:
                place -= 1
                break
        line.insert(place, cell := etree.Element(_tag("c"), r=f"{get_column_letter(column)}{row}"))
        return cell

    def _restyle(self, cell: Element, **changes: str | None) -> None:
        """Give `cell` a copy of its style with `changes`, whose keys are `numFmtId`, `fontId` or `fillId`."""
        key = cell.get("s", "0"), *changes.items()
        if key not in self._derived:
            style = copy.deepcopy(self._styles.find(_tag("cellXfs"))[int(cell.get("s", 0))])
            for name, given in ((name, given) for name, given in changes.items() if given is not None):
                style.set(name, self._style_id(name, given))
                style.set({"numFmtId": "applyNumberFormat", "fontId": "applyFont", "fillId": "applyFill"}[name], "1")
            self._derived[key] = self._listed("cellXfs", style)
        cell.set("s", self._derived[key])

    def _style_id(self, kind: str, given: str) -> str:
        if kind == "fontId":
            return self._listed("fonts", etree.XML(f'<font xmlns="{SHEET_MAIN_NS}">{_FONTS[given]}</font>'))
        if kind == "fillId":
            pattern = f'<patternFill patternType="solid"><fgColor rgb="FF{given}"/></patternFill>'
            return (
                self._listed("fills", etree.XML(f'<fill xmlns="{SHEET_MAIN_NS}">{pattern}</fill>')) if given else "0"
            )
        if (formats := self._styles.find(_tag("numFmts"))) is None:
            self._styles.insert(0, formats := etree.Element(_tag("numFmts")))
        known = {each.get("formatCode"): int(each.get("numFmtId")) for each in formats} | {"@": 49, "#,##0.00": 4}
        if given not in known:
            known[given] = max(_FIRST_OWN_FORMAT - 1, *(int(each.get("numFmtId")) for each in formats), 0) + 1
            self._listed("numFmts", etree.Element(_tag("numFmt"), numFmtId=str(known[given]), formatCode=given))
        return str(known[given])

    def _listed(self, name: str, entry: Element) -> str:
        """Return the index of `entry` in the style list `name`, appending it if it is new."""
        entries = self._styles.find(_tag(name))
        outlines = [_outline(each) for each in entries]
        if (own := _outline(entry)) not in outlines:
            entries.append(entry)
            entries.set("count", str(len(entries)))
        return str([*outlines, own].index(own))

    def _sheet_named(self, title: str) -> str:
        """Return the name of the archive part that holds the sheet `title`, adding the sheet if it is missing."""
        sheets, parts = self._book.find(_tag("sheets")), self._related(self._book_name, "worksheet")
        for sheet in (each for each in sheets if each.get("name") == title):
            return parts[sheet.get(f"{{{REL_NS}}}id")]
        number = max(int(each.get("sheetId")) for each in sheets) + 1
        name = next(
            each for at in itertools.count(number) if (each := f"xl/worksheets/sheet{at}.xml") not in self._parts
        )
        self._parts[name], relations = _NEW_SHEET.encode(), self._relations(self._book_name)
        taken = {each.get("Id") for each in relations}
        relation = next(each for at in itertools.count(1) if (each := f"rId{at}") not in taken)
        _add_relation(relations, relation, "worksheet", f"/{name}")
        etree.SubElement(sheets, _tag("sheet"), {"name": title, "sheetId": str(number), f"{{{REL_NS}}}id": relation})
        types = self._part("[Content_Types].xml")
        etree.SubElement(types, f"{{{CONTYPES_NS}}}Override", PartName=f"/{name}", ContentType=WORKSHEET_TYPE)
        return name

    def _forget_order_of_formulas(self) -> None:
        """
        Remove the workbook's calculation chain.

        Excel reports a workbook as damaged if the chain lists a cell without a formula, but rebuilds a missing chain.
        """
        for relation, name in self._related(self._book_name, "calcChain").items():
            self._parts.pop(name, None)
            for listing, key, value in (
                (self._relations(self._book_name), "Id", relation),
                (self._part("[Content_Types].xml"), "PartName", f"/{name}"),
            ):
                listing[:] = [each for each in listing if each.get(key) != value]

    def _part(self, name: str) -> Element:
        if isinstance(part := self._parts[name], bytes):
            self._parts[name] = etree.fromstring(part, etree.XMLParser(resolve_entities=False, remove_comments=True))
        return self._parts[name]

    def _relations(self, owner: str) -> Element:
        name = posixpath.join(posixpath.dirname(owner), "_rels", f"{posixpath.basename(owner)}.rels")
        self._parts.setdefault(name, f'<Relationships xmlns="{PKG_REL_NS}"/>'.encode())
        return self._part(name)

    def _related(self, owner: str, kind: str) -> dict[str, str]:
        """Return the names of the parts of this `kind` that the part `owner` refers to, by relationship id."""
        folder = "/" + posixpath.dirname(owner)
        return {
            each.get("Id"): posixpath.normpath(posixpath.join(folder, each.get("Target"))).lstrip("/")
            for each in self._relations(owner)
            if each.get("Type") == f"{REL_NS}/{kind}"
        }


def _add_relation(relations: Element, name: str, kind: str, target: str, **others: str) -> Element:
    attributes = {"Id": name, "Type": f"{REL_NS}/{kind}", "Target": target} | others
    return etree.SubElement(relations, f"{{{PKG_REL_NS}}}Relationship", attributes)


def _outline(element: Element) -> list[object]:
    return [(each.tag, dict(each.attrib)) for each in element.iter()]


def _tag(name: str) -> str:
    return f"{{{SHEET_MAIN_NS}}}{name}"
