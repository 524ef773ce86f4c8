"""The output of `inksift extract`: a main table with a row per document, and a table for each list field."""

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import babel

from ..extraction.record import Field, date_order, settled, to_text
from ..extraction.schema import FieldSpec, Schema
from ..extraction.values import Parsed
from ..tables.field_cells import (
    as_cells,
    extraction_in,
    flagged_names,
    flat_layout,
    list_layout,
    list_path,
    nested_layout,
    rival_key,
)
from ..tables.result_table import STAMP, Change, ResultTable, Row, TableLine, plain
from ..tables.store import Correction, Store, StoredRow, dumps, in_force, is_logged
from ..tables.typed_cells import typed_cell
from ..tables.workbook import open_any_table
from .field_records import ExtractedDocument, FieldRecords
from .list_lines import Entries, edited_entries, lines_for, merged
from .matching import ListMatch, match_lists, whole_number
from .migration import list_version
from .output import MAIN
from .remote import File


class FieldTable(FieldRecords):
    """
    The output of `inksift extract`, with its tables and the user's edits of them.

    Each list field, such as line items, has a further sheet in XLSX and a further file in CSV. In JSON Lines it is
    nested in the document's row.

    Args:
        path: The main table, ending in `.xlsx`, `.csv` or `.jsonl`.
        schema: The fields that the table has columns for.
        locale: The locale of the documents, which also decides the format of a new CSV file.
        settings: The settings of the run. All rows of a table must have been made with the same ones.
        labels: The name to show for each file that is not shown by its path.
        earlier_settings: How earlier formats wrote the same settings.
    """

    def __init__(
        self,
        path: Path,
        schema: Schema,
        locale: babel.Locale | None,
        settings: str,
        labels: Mapping[File, str] = {},
        earlier_settings: Collection[str] = (),
    ) -> None:
        self._order_in_table: bool | None = None
        is_nested = path.suffix.lower() == ".jsonl"
        tables = {MAIN: open_any_table(path, (nested_layout if is_nested else flat_layout)(schema), locale)}
        for name, spec in schema.fields.items():
            if spec.fields and not is_nested:
                tables[name] = open_any_table(list_path(path, name), list_layout(name, spec), locale)
        super().__init__(schema, locale, tables, settings, labels, earlier_settings)

    def _changes(self, store: Store, sheet: str, rows: Sequence[StoredRow], export: int) -> Iterator[Change]:
        if sheet == MAIN:
            yield from super()._changes(store, sheet, rows, export)
            return
        table, versions = self.tables[sheet], store.versions(sheet)
        matches, columns = match_lists(table, versions), table.layout.answers
        firsts = defaultdict[tuple[int, str], int](lambda: 1)
        for document in self._documents(store, rows):
            row, entries = document.row, self._entries(document, sheet)
            cells = {
                "file": document.label,
                "part": document.part,
                "first": firsts[row.file, row.content],
                "rows": entries,
            }
            cells |= {
                "is_flagged": bool(document.found and document.found.record[sheet].doubts),
                "settings": row.cells.get("settings"),
            }
            firsts[row.file, row.content] += len(entries)
            version = self._version_for(store, row, sheet, versions, cells, export)
            lines, link = matches[row.id].lines if row.id in matches else [], self._link(store, row)
            for own, line in itertools.zip_longest(lines_for(version, len(lines), columns), lines):
                changed = self._to_write(table, own, line.values, line) if line else own
                if changed and (line or any(plain(own[name]) for name in columns)):
                    yield Change(changed, line, link, columns if own["review"] else ())

    def _entries(self, document: ExtractedDocument, name: str) -> Entries:
        value = document.value(name)
        return [entry and as_cells(entry) for entry in value] if isinstance(value, list) else []

    def _take_in_lines(self, store: Store, sheet: str) -> None:
        self._order_in_table = self._date_order_in(self.tables[sheet])
        self._present = functools.cache(lambda: {each.row.id: each for each in self._documents(store, store.rows())})
        if sheet == MAIN:
            super()._take_in_lines(store, sheet)
        else:
            self._take_in_lists(store, sheet)

    def _take_in_lists(self, store: Store, sheet: str) -> None:
        table, versions = self.tables[sheet], store.versions(sheet)
        matches = match_lists(table, versions)
        age = max((each.version.export for each in matches.values()), default=0)
        for row in store.rows(is_deleted=False):
            match = matches.get(row.id)
            # All of a document's lines have been deleted only if the table is new enough to have had them.
            had = [each for each in versions.get(row.id, ()) if each.export <= age]
            if match is None and age and had and row.since is not None and row.since <= age:
                match = ListMatch([None] * len(had[-1].cells["rows"]), had[-1])
            if match is None:
                continue
            entries = edited_entries(match, table.layout.answers, functools.partial(self._typed_edits, table))
            if entries != match.version.cells["rows"]:
                self._log_list(store, self._document(store, row), sheet, match, entries)

    def _typed_edits(self, table: ResultTable, cells: Row, line: TableLine) -> Row:
        specs = self._specs(table)
        return as_cells(
            {name: self._as_value(name, specs[name], cell) for name, cell in self._edits(table, cells, line).items()}
        )

    def _document(self, store: Store, row: StoredRow) -> ExtractedDocument:
        return self._refreshed(store, self._present()[row.id])

    def _log_list(
        self, store: Store, document: ExtractedDocument, name: str, match: ListMatch, entries: Entries
    ) -> None:
        before, seen, present = match.version.cells["rows"], match.version.stamp, self._entries(document, name)
        own = [each for each in document.log if each.name == name]
        # A later save of the same copy replaces its earlier ones.
        for earlier in itertools.takewhile(lambda each: each.seen == seen, reversed(own)):
            present = [entry and as_cells(entry) for entry in earlier.old or ()]
        value = merged(before, entries, present)
        if document.found and value != self._entries(document, name):
            entry = self._correction(document, name, value)._replace(seen=seen, entered=dumps(entries))
            entry.cells[rival_key(name)] = [present] if own and present != before else []
            if not is_logged(entry, document.log):
                store.append(entry)

    def _log_edits(self, store: Store, row: StoredRow, edits: Row, before: Row, seen: str) -> None:
        # Removing a field's name from the column `review` accepts the value that the line has.
        accepted = flagged_names(before.get("review")) - flagged_names(edits.get("review", before.get("review")))
        if flagged_names(edits.get("review")) <= self.schema.fields.keys():
            edits = {name: value for name, value in edits.items() if name != "review"}
        for name, cell in ({name: before.get(name) for name in accepted & self.schema.fields.keys()} | edits).items():
            spec, document = self.schema.fields.get(name), self._document(store, row)
            if spec and spec.fields and not self.layout.is_nested:
                # This cell only counts the list's rows.
                if name not in accepted:
                    continue
                value = cell = document.value(name)
            elif name == "doubts" and not plain(cell):
                continue
            else:
                value = self._as_value(name, spec, cell) if spec else cell
            entry = self._correction(document, name, value)._replace(seen=seen, entered=dumps(cell))
            if self._was_unseen(document, entry, before.get(name)):
                if name not in edits:
                    continue
                entry.cells[rival_key(name)] = [entry.old]
            if not is_logged(entry, document.log):
                store.append(entry)

    def _was_unseen(self, document: ExtractedDocument, entry: Correction, shown: Any) -> bool:
        """Return whether `entry`, from a line that had the value `shown`, replaces a correction that it lacked."""
        name, spec = entry.name, self.schema.fields.get(entry.name)
        own = [each for each in in_force(document.log) if each.name == name]
        if not (own and spec) or self._is_same(name, entry.old, entry.cells[name]):
            return False
        if own[-1].seen and own[-1].seen == entry.seen:
            # Either the same copy has been edited further, or an earlier save of it has come back.
            return any((each.seen, each.entered) == (entry.seen, entry.entered) for each in own)
        return not self._is_same(name, entry.old, self._as_value(name, spec, shown))

    def _on_found(self, store: Store, row: StoredRow) -> None:
        """Make a record of the row's cells and of its lists' lines, so that it can be reviewed and compared."""
        cells = dict(row.cells)
        for sheet, table in self.tables.items():
            if sheet != MAIN:
                table.refresh()
                lines = [
                    line.values for line in table.lines_of(plain(cells["file"]), None) if _may_share_row(line, cells)
                ]
                version = list_version(lines, whole_number(row.key) or 1, table.layout.answers)
                store.add_version(row, sheet, 0, 0, version | {"file": cells["file"]})
                cells[sheet] = [entry for entry in version["rows"] if entry] or None
        store.save_result(row.result_name, to_text([extraction_in(cells, self.schema, self._typed)]))

    def _date_order_in(self, table: ResultTable) -> bool | None:
        """Infer the order of day and month from the dates in `table`, assuming that they all use the same one."""
        specs, dates = self._specs(table), []
        for name in (name for name, spec in specs.items() if spec.type == "date"):
            for cell in {cell for line in table.lines if isinstance(cell := line.values.get(name), str)}:
                with contextlib.suppress(ValueError):
                    dates.append({name: Field(typed_cell(name, specs[name], cell, None))})
        return date_order(dates)

    def _specs(self, table: ResultTable) -> Mapping[str, FieldSpec]:
        return self.schema.fields[table.layout.sheet].fields if table.layout.sheet else self.schema.fields

    def _typed(self, name: str, spec: FieldSpec, cell: object) -> Parsed | None:
        if spec.type == "date" and self._order_in_table is not None:
            return settled({name: Field(typed_cell(name, spec, cell, None))}, self._order_in_table)[name].parsed
        return typed_cell(name, spec, cell, self.locale)

    def _as_value(self, name: str, spec: FieldSpec, cell: object) -> Any:
        """Return the value of an edited `cell`, or the cell itself if that is unclear, so that it is flagged."""
        with contextlib.suppress(ValueError):
            parsed = self._typed(name, spec, cell)
            if parsed is None or not (parsed.swapped or parsed.doubt or parsed.currency):
                return parsed and parsed.value
        return cell

    def _is_shown(self, table: ResultTable, name: str, value: object, cell: object) -> bool:
        """Return whether `cell` stands for `value`. A date or number that a spreadsheet reformatted is not an edit."""
        spec = self._specs(table).get(name)
        if spec is None or spec.fields or spec.type in ("text", "identifier") or not (plain(value) and plain(cell)):
            return table.shows(value, cell)
        if value == cell or plain(value) == plain(cell):
            return True
        with contextlib.suppress(ValueError):
            # The spreadsheet's order of dates need not be that of the documents.
            is_open = spec.type == "date" and self._order_in_table is None
            own = typed_cell(name, spec, value, None)
            found = typed_cell(name, spec, cell, None) if is_open else self._typed(name, spec, cell)
            if own and found and own.value in (found.value, found.swapped):
                return True
        return table.shows(value, cell) and spec.type != "date"


def _may_share_row(line: TableLine, cells: Row) -> bool:
    """Return whether a list's `line` may belong to the row with `cells`, as far as their stamps tell."""
    own, other = (stamp.partition("-")[0] for stamp in (line.cell(STAMP), plain(cells.get(STAMP))))
    return own == other or not (own and other)
