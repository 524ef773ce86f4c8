"""The output of `inksift extract`: a main table with a row per document, and a table for each list field."""

import contextlib
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import babel

from ..documents.document import DocumentOptions
from ..extraction.comparing import Filed, compared
from ..extraction.record import Extraction, Field, date_order, first_of, from_text, settled
from ..extraction.schema import FieldSpec, Schema
from ..extraction.sources.corrections import LearnedRule
from ..extraction.values import Parsed
from ..tables.field_cells import (
    PART,
    as_cells,
    flat_layout,
    flat_row,
    list_layout,
    list_path,
    nested_layout,
    nested_row,
    typed_cell,
)
from ..tables.result_table import CsvTable, ResultTable, Row, plain
from ..tables.store import Correction, Store, StoredRow
from ..tables.workbook import open_any_table
from .corrections import DISMISSED, corrected, rules_from_corrections
from .file_names import FileNames
from .output import MAIN, Output
from .remote import File

# A row that the user adds to a list is accepted if its number is at most this far past the list's end.
_MOST_SKIPPED = 100


@dataclass(frozen=True)
class ExtractedDocument:
    """
    One document of a `FieldTable`.

    Args:
        row: The document's row in the main table.
        file: The location of its file, if known.
        found: Its record as the table shows it. `None` if the store has no record for the row, as when the row has an
            error or predates the store.
        typed: The user's corrections, by column.
    """

    row: StoredRow
    file: File | None
    found: Extraction | None
    typed: Mapping[str, Any]

    @property
    def label(self) -> str:
        """Return the name that the table uses for the document's file."""
        return plain(self.row.cells["file"])

    @property
    def part(self) -> int:
        """Return the document's number within its file, counted from 1."""
        return int(self.row.key) if self.row.key.isdecimal() else 1


class FieldTable(Output):
    """
    The output of `inksift extract`, whose rows are derived from the stored records and the user's corrections.

    Each list field, such as line items, has a further sheet in XLSX and a further file in CSV. In JSON Lines it is
    nested in the document's row.

    Args:
        path: The main table, ending in `.xlsx`, `.csv` or `.jsonl`.
        schema: The fields that the table has columns for.
        locale: The locale of the documents, which also decides the format of a new CSV file.
        settings: The settings of the run. All rows of a table must have been made with the same ones.
        labels: The name to show for each file that is not shown by its path.
    """

    def __init__(
        self, path: Path, schema: Schema, locale: babel.Locale | None, settings: str, labels: Mapping[File, str] = {}
    ) -> None:
        self.schema, self.locale = schema, locale
        # The user's choice of date order, if any. It applies to documents whose own dates do not settle the order.
        self.is_day_first: bool | None = None
        self._order_in_table: bool | None = None
        self._parsed = functools.cache(from_text)
        is_nested = path.suffix.lower() == ".jsonl"
        tables = {MAIN: open_any_table(path, (nested_layout if is_nested else flat_layout)(schema), locale)}
        for name, spec in schema.fields.items():
            if spec.fields and not is_nested:
                tables[name] = open_any_table(list_path(path, name), list_layout(name, spec), locale)
        super().__init__(tables, settings, labels)
        with self.opened() as store:
            store.set_meta("schema", schema.model_dump_json(exclude_defaults=True))

    def is_missing(self, file: File, content: str) -> bool:
        """
        Return whether `file`, whose digest is `content`, has to be read.

        It does if the row of one of its documents is absent, has an error, or was made from different content.
        """
        with self.opened() as store:
            count = len(self._found(store, content) or [None])
        return bool(self.missing(file, content, ["", *map(str, range(2, count + 1))]))

    def record_result(self, file: File, content: str, result: str) -> None:
        """
        Save the records of a file and update its rows.

        Args:
            file: The file that was read.
            content: The digest of the file.
            result: The file's records, serialised by `to_text`.
        """
        with self.opened() as store:
            own, rows = self._rows_of(store, file, content)
            store.save_result(content, result)
            old, count = {row.key: row for row in rows if row.sheet == MAIN}, len(self._found(store, content))
            keys = ["", *map(str, range(2, count + 1))]
            # If the file has fewer documents than before, the surplus rows are kept without values.
            for key in dict.fromkeys([*keys, *old]):
                if not self._is_done(old.get(key), content):
                    self.put(store, StoredRow(own, MAIN, key, content, self._bare_row(key)), old.get(key))
            self._show(store, self._documents(store, store.rows(file=own, sheet=MAIN), store.corrections(content)))
        self.export_if_due()

    def record_error(self, file: File, content: str, error: str) -> None:
        """Save a row with the message `error` for `file`, whose digest is `content`. The next run tries it again."""
        self.record(file, content, [self._bare_row("") | {"error": error}])

    def documents(self) -> list[ExtractedDocument]:
        """
        Return all documents with their corrections, compared with each other to settle dates and flag duplicates.
        """
        with self.opened() as store:
            return self._documents(store, store.rows(sheet=MAIN), store.corrections())

    def correct(self, document: ExtractedDocument, name: str, value: Any) -> None:
        """
        Save a correction in the store. The table shows it after the next export.

        Args:
            document: The document to correct.
            name: The field or column.
            value: The user's value, which may be the present one to confirm it. In the value of a list field, `None`
                marks a deleted row.
        """
        with self.opened() as store:
            self._correct(store, document, name, value)

    def learned_rules(self, options: DocumentOptions) -> tuple[LearnedRule, ...]:
        """
        Return the rules learned from this table's corrections.

        The rules for new corrections are worked out first and saved. That opens their files, with `options`.
        """
        with self.opened() as store:
            corrections = store.corrections()
        new = {each[:2] for each in corrections if each.lesson is None}
        for document in (each for each in self.documents() if (each.row.content, each.row.key) in new) if new else ():
            own = [each for each in corrections if each[:2] == (document.row.content, document.row.key)]
            # A file that cannot be opened now is tried again next time.
            with contextlib.suppress(OSError, ValueError):
                self._learn(document, own, options)
        with self.opened() as store:
            return tuple(LearnedRule.from_dict(each.lesson) for each in store.corrections() if each.lesson)

    def _learn(self, document: ExtractedDocument, corrections: Sequence[Correction], options: DocumentOptions) -> None:
        taught = {}
        if document.file and document.found:
            names = [each.name for each in corrections]
            taught = rules_from_corrections(document.file, document.found, names, self.schema, self.locale, options)
        with self.opened() as store:
            for each in (each for each in corrections if each in store.corrections(each.content)):
                store.save_lesson(each, taught[each.name].to_dict() if each.name in taught else {})

    def _correct(self, store: Store, document: ExtractedDocument, name: str, value: Any) -> None:
        content, key = document.row.content, document.row.key
        store.save_correction(Correction(content, key, name, value))
        doubts = document.found.record.get(name, Field()).doubts if document.found else ()
        if dismissed := [each for each in doubts if each.startswith("a duplicate")]:
            store.save_correction(
                Correction(content, key, DISMISSED, [*document.typed.get(DISMISSED, ()), *dismissed])
            )

    def _bare_row(self, key: str) -> Row:
        layout = self.tables[MAIN].layout
        return {layout.key or "": int(key) if key.isdecimal() else 1} | (
            {"fields": {}, "review": []} if layout.is_nested else {}
        )

    def _found(self, store: Store, content: str) -> list[Extraction]:
        """Return a file's uncorrected records, limited to the fields and documents that this table can show."""
        found = self._parsed(result) if (result := store.result(content)) else []
        found = [replace(each, record={name: each.record[name] for name in self.schema.fields}) for each in found]
        has_parts = (table := self.tables[MAIN]).layout.key in table.columns
        return found if has_parts or len(found) < 2 else [Extraction(first_of([each.record for each in found]))]

    def _documents(
        self, store: Store, rows: Sequence[StoredRow], corrections: Sequence[Correction]
    ) -> list[ExtractedDocument]:
        typed: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
        for content, key, name, value, _ in corrections:
            typed[content, key][name] = value
        names, documents = FileNames(store, self.path.parent), []
        for row in rows:
            document = ExtractedDocument(row, names.path(row.file), None, typed[row.content, row.key])
            is_read = not (row.is_found or self.tables[MAIN].layout.is_error(row.cells))
            for each in self._found(store, row.content)[document.part - 1 : document.part] if is_read else ():
                record = corrected(each.record, document.typed, self.schema, self.locale)
                if self.is_day_first is not None and date_order([record]) is None:
                    record = settled(record, self.is_day_first)
                document = replace(document, found=replace(each, record=record))
            documents.append(document)
        filed = [Filed(each.found.record, each.label, each.row.content) for each in documents if each.found]
        records = iter(compared(filed, self.schema))

        def with_record(document: ExtractedDocument, found: Extraction) -> ExtractedDocument:
            dismissed = document.typed.get(DISMISSED, ())
            record = {
                name: replace(each, doubts=tuple(doubt for doubt in each.doubts if doubt not in dismissed))
                if dismissed
                else each
                for name, each in next(records).items()
            }
            return replace(document, found=replace(found, record=record))

        return [with_record(each, each.found) if each.found else each for each in documents]

    def _revise(self, store: Store) -> None:
        self._show(store, self._documents(store, store.rows(sheet=MAIN), store.corrections()))

    def _show(self, store: Store, documents: Sequence[ExtractedDocument]) -> None:
        """Update the stored rows of `documents` from their records. Each file's documents must all be included."""
        layout, by_file = self.tables[MAIN].layout, defaultdict[int, list[ExtractedDocument]](list)
        for document in documents:
            if document.found:
                cells = (nested_row if layout.is_nested else flat_row)(document.part, document.found)
                # In columns that hold no field's value, show exactly what the user typed.
                cells |= {name: value for name, value in document.typed.items() if self._is_as_typed(name, value)}
                self.put(store, replace(document.row, cells=cells, is_pending=True), document.row)
                by_file[document.row.file].append(document)
        for sheet, (file, own) in itertools.product(self.tables.keys() - {MAIN}, by_file.items()):
            old = {row.key: row for row in store.rows(file=file, sheet=sheet)}
            entries = {str(at): entry for at, entry in enumerate(self._entries(own, sheet), start=1)}
            for key in dict.fromkeys([*entries, *(key for key in old if key.isdecimal() and not old[key].is_found)]):
                document, _, entry = entries.get(key, (own[0], 0, None))
                if entry or key in old:
                    is_flagged = entry and document.found and document.found.record[sheet].doubts
                    cells = as_cells(entry or {}) | {"row": int(key), PART: entry and document.part}
                    cells["review"] = ", ".join(entry or ()) if is_flagged else None
                    self.put(store, StoredRow(file, sheet, key, document.row.content, cells), old.get(key))

    def _is_as_typed(self, name: str, value: object) -> bool:
        if (spec := self.schema.fields.get(name)) is None:
            return name != DISMISSED
        return bool(spec.fields) and not isinstance(value, list) and not self.tables[MAIN].layout.is_nested

    def _entries(
        self, documents: Sequence[ExtractedDocument], name: str
    ) -> list[tuple[ExtractedDocument, int, Row | None]]:
        """Return `(document, index, row)` for each row of the list field `name`. A deleted row is kept as `None`."""
        return [(each, at, entry) for each in documents for at, entry in enumerate(rows_of(each, name))]

    def is_touched(self, store: Store, row: StoredRow) -> bool:
        """Return whether the user has edited `row`. For a row of a list, any correction of that list counts."""
        if row.sheet == MAIN:
            return super().is_touched(store, row)
        return (
            row.is_annotated or row.is_found or any(each.name == row.sheet for each in store.corrections(row.content))
        )

    def _of_file(self, store: Store, row: StoredRow) -> list[ExtractedDocument]:
        own = self._documents(store, store.rows(file=row.file, sheet=MAIN), store.corrections(row.content))
        return sorted(
            (each for each in own if each.found and each.row.content == row.content), key=lambda each: each.part
        )

    def _on_edit(self, store: Store, row: StoredRow, name: str, value: object, before: Row) -> None:
        spec = self.schema.fields.get(name) if row.sheet == MAIN else self.schema.fields[row.sheet].fields.get(name)
        with contextlib.suppress(ValueError):
            # Keep two kinds of cell as typed: a list's row count, which is not its value, and an ambiguous date.
            parsed = self._typed(name, spec, value) if spec and (not spec.fields or isinstance(value, list)) else None
            value = parsed.value if parsed and not parsed.swapped else value
        if row.sheet != MAIN:
            if spec is not None:
                self._edit_entry(store, row, {name: value})
        elif name == "review":
            self._on_flags_edited(store, row, value, before)
        elif name != "doubts" or plain(value):
            super()._on_edit(store, row, name, value, before)

    def _on_flags_edited(self, store: Store, row: StoredRow, value: object, before: Row) -> None:
        """Handle an edit of the `review` column. Removing a field's name from it confirms the field's value."""
        earlier, now = (set(re.findall(r"[^,'\[\] ][^,'\]]*", plain(each))) for each in (before.get("review"), value))
        for document in (each for each in self._of_file(store, row) if each.row.key == row.key and each.found):
            for name in (earlier - now) & self.schema.fields.keys() - document.typed.keys():
                shown = self.tables[MAIN].layout.flat(row.cells).get(name)
                self._correct(
                    store, document, name, rows_of(document, name) if self.schema.fields[name].fields else shown
                )
        if now - self.schema.fields.keys():
            super()._on_edit(store, row, "review", value, before)

    def _edit_entry(self, store: Store, row: StoredRow, cells: Row | None) -> None:
        """Save the edited `cells` of a list's `row` as a correction of the whole list. `None` deletes the row."""
        if not (row.key.isdecimal() and int(row.key) and (documents := self._of_file(store, row))):
            return
        entries = self._entries(documents, row.sheet)
        if int(row.key) <= len(entries):
            document, at, entry = entries[int(row.key) - 1]
        elif cells and int(row.key) <= len(entries) + _MOST_SKIPPED:
            document, entry = documents[-1], None
            at = len(rows_of(document, row.sheet)) + int(row.key) - len(entries) - 1
        else:
            return
        if entry or cells:
            rows = rows_of(document, row.sheet)
            rows += [None] * (at + 1 - len(rows))
            edited = dict.fromkeys(self.schema.fields[row.sheet].fields) | (entry or {}) | (cells or {})
            rows[at] = edited if cells and any(map(plain, edited.values())) else None
            store.save_correction(Correction(row.content, document.row.key, row.sheet, rows))

    def _on_deleted(self, store: Store, row: StoredRow) -> None:
        """
        Remove a deleted row from the store and its list. If a list's whole table is gone, write it again instead.
        """
        if row.sheet != MAIN and not self.tables[row.sheet].is_saved and self._of_file(store, row):
            store.save(replace(row, exports=[], is_pending=True))
            return
        if row.sheet != MAIN and not self._is_stale(store, row):
            self._edit_entry(store, row, None)
        store.delete(row)

    def _is_stale(self, store: Store, row: StoredRow) -> bool:
        """Return whether the row's file has main rows to rewrite, as after a spreadsheet saved an outdated table."""
        return any(each.is_pending for each in store.rows(file=row.file, sheet=MAIN))

    def _on_found(self, store: Store, row: StoredRow) -> None:
        """Store an unknown row. One that the user added to a list, with the next number, joins its document."""
        main = store.rows(file=row.file, sheet=MAIN) if row.sheet != MAIN and row.key.isdecimal() else []
        row.content = main[0].content if main else row.content
        super()._on_found(store, row)
        for name in self.tables[row.sheet].layout.answers if main else ():
            self._on_edit(store, row, name, row.cells[name], {})

    def _prepare(self, table: ResultTable) -> None:
        """Infer the order of day and month from the dates in `table`, assuming that they all use the same one."""
        specs, dates = self._specs(table), []
        for name in (name for name, spec in specs.items() if spec.type == "date"):
            for cell in {cell for line in table.lines if isinstance(cell := line.values.get(name), str)}:
                with contextlib.suppress(ValueError):
                    dates.append({name: Field(typed_cell(name, specs[name], cell, None))})
        self._order_in_table = date_order(dates)

    def _specs(self, table: ResultTable) -> Mapping[str, FieldSpec]:
        return self.schema.fields[table.layout.sheet].fields if table.layout.sheet else self.schema.fields

    def _typed(self, name: str, spec: FieldSpec, cell: object) -> Parsed | None:
        if spec.type == "date" and self._order_in_table is not None:
            return settled({name: Field(typed_cell(name, spec, cell, None))}, self._order_in_table)[name].parsed
        return typed_cell(name, spec, cell, self.locale)

    def _is_shown(self, table: ResultTable, name: str, value: object, cell: object) -> bool:
        """Return whether `cell` stands for `value`. A date or number that a spreadsheet reformatted is not an edit."""
        if table.shows(value, cell):
            return True
        if name == "fields" and isinstance(value, dict):
            # Rows of an earlier format have no `source` key, and need no rewriting just to add an empty one.
            return cell == {
                key: {k: v for k, v in each.items() if (k, v) != ("source", None)} for key, each in value.items()
            }
        if (spec := self._specs(table).get(name)) is None or spec.fields or not (plain(value) and plain(cell)):
            return False
        if spec.type in ("text", "identifier"):
            # A spreadsheet takes a string of digits for a number, and drops leading zeros or writes an exponent.
            is_number = isinstance(table, CsvTable) and plain(value).isdecimal()
            return is_number and bool(re.fullmatch(rf"{plain(value).lstrip('0')}([.,]0)?|[\d.,]+E\+\d+", plain(cell)))
        with contextlib.suppress(ValueError):
            # The spreadsheet's order of dates need not be that of the documents.
            is_open = spec.type == "date" and self._order_in_table is None
            own = typed_cell(name, spec, value, None)
            found = typed_cell(name, spec, cell, None) if is_open else self._typed(name, spec, cell)
            return bool(own and found and own.value in (found.value, found.swapped))
        return False


def rows_of(document: ExtractedDocument, name: str) -> list[Row | None]:
    """Return the rows of the list field `name` in `document`, with `None` in place of each that the user deleted."""
    typed = document.typed.get(name)
    return list(typed if isinstance(typed, list) else (document.found and document.found.record[name].value) or ())
