"""The output of `inksift extract`: a row for each document, and a further table for each list of rows."""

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

# A row that is added to a list may leave out so many numbers.
_MOST_SKIPPED = 100


@dataclass(frozen=True)
class ExtractedDocument:
    """
    Args:
        row: Its row in the main table.
        file: Where it is, if that is known.
        found: Its record as the table shows it. A row with an error, or from before the store, has none.
        typed: Its corrections, by column.
    """

    row: StoredRow
    file: File | None
    found: Extraction | None
    typed: Mapping[str, Any]

    @property
    def label(self) -> str:
        return plain(self.row.cells["file"])

    @property
    def part(self) -> int:
        return int(self.row.key) if self.row.key.isdecimal() else 1


class FieldTable(Output):
    """
    Args:
        path: The main table.
        schema: The fields that it has columns for.
        locale: That of the documents, and of a new CSV.
        settings: What all its rows are made under.
        labels: What it calls those files that do not go by their paths.
    """

    def __init__(
        self, path: Path, schema: Schema, locale: babel.Locale | None, settings: str, labels: Mapping[File, str] = {}
    ) -> None:
        self.schema, self.locale = schema, locale
        # The order of the dates that their own documents leave open, if a person has chosen one.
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
        """Whether `file` has to be read: it lacks a row for one of its documents, or has an error or other content."""
        with self.opened() as store:
            count = len(self._found(store, content) or [None])
        return bool(self.missing(file, content, ["", *map(str, range(2, count + 1))]))

    def record_result(self, file: File, content: str, result: str) -> None:
        """Gives a file the rows for `result`, which is what `to_text` makes of its records."""
        with self.opened() as store:
            own, rows = self._rows_of(store, file, content)
            store.save_result(content, result)
            old, count = {row.key: row for row in rows if row.sheet == MAIN}, len(self._found(store, content))
            keys = ["", *map(str, range(2, count + 1))]
            # A document that the file no longer has leaves a row without values.
            for key in dict.fromkeys([*keys, *old]):
                if not self._is_done(old.get(key), content):
                    self.put(store, StoredRow(own, MAIN, key, content, self._bare_row(key)), old.get(key))
            self._show(store, self._documents(store, store.rows(file=own, sheet=MAIN), store.corrections(content)))
        self.export_if_due()

    def record_error(self, file: File, content: str, error: str) -> None:
        self.record(file, content, [self._bare_row("") | {"error": error}])

    def documents(self) -> list[ExtractedDocument]:
        """All of them, with their corrections, and with what they say of each other's dates and duplicates."""
        with self.opened() as store:
            return self._documents(store, store.rows(sheet=MAIN), store.corrections())

    def correct(self, document: ExtractedDocument, name: str, value: Any) -> None:
        """Saves a person's `value` for a field, which may be its present one. A deleted row of a list is `None`."""
        with self.opened() as store:
            self._correct(store, document, name, value)

    def learned_rules(self, options: DocumentOptions) -> tuple[LearnedRule, ...]:
        """What its corrections teach. New ones are looked up in their files, which `options` open."""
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
        """A file's records as they were read, as far as this table has columns and rows for them."""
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
        """Gives the rows of `documents`, which are all those of their files, the cells of their records."""
        layout, by_file = self.tables[MAIN].layout, defaultdict[int, list[ExtractedDocument]](list)
        for document in documents:
            if document.found:
                cells = (nested_row if layout.is_nested else flat_row)(document.part, document.found)
                # These are a person's own words, in the columns that hold no field's value.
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
        """The rows of the field `name` in a file's documents, each with its index. Deleted ones count too."""
        return [(each, at, entry) for each in documents for at, entry in enumerate(rows_of(each, name))]

    def is_touched(self, store: Store, row: StoredRow) -> bool:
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
            # A list's count is no value of it, and a date that could be read either way stays as it was typed.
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
        """A field whose name a person has taken out of `review` is right as it stands."""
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
        """Corrects the list that has the `row` of a list's table. Without `cells`, that row is deleted from it."""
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
        """A list's table that is gone as a whole is written again."""
        if row.sheet != MAIN and not self.tables[row.sheet].is_saved and self._of_file(store, row):
            store.save(replace(row, exports=[], is_pending=True))
            return
        if row.sheet != MAIN and not self._is_stale(store, row):
            self._edit_entry(store, row, None)
        store.delete(row)

    def _is_stale(self, store: Store, row: StoredRow) -> bool:
        """Whether its document has yet to be written again, after a spreadsheet has saved an earlier table."""
        return any(each.is_pending for each in store.rows(file=row.file, sheet=MAIN))

    def _on_found(self, store: Store, row: StoredRow) -> None:
        """A row that a person has added to a list, under the next number, joins its document."""
        main = store.rows(file=row.file, sheet=MAIN) if row.sheet != MAIN and row.key.isdecimal() else []
        row.content = main[0].content if main else row.content
        super()._on_found(store, row)
        for name in self.tables[row.sheet].layout.answers if main else ():
            self._on_edit(store, row, name, row.cells[name], {})

    def _prepare(self, table: ResultTable) -> None:
        """One person's table has one order of dates."""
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
        """A spreadsheet that saves a CSV spells dates and numbers in its own way, which corrects nothing."""
        if table.shows(value, cell):
            return True
        if name == "fields" and isinstance(value, dict):
            # A row that was read before fields had a source does not gain an empty one.
            return cell == {
                key: {k: v for k, v in each.items() if (k, v) != ("source", None)} for key, each in value.items()
            }
        if (spec := self._specs(table).get(name)) is None or spec.fields or not (plain(value) and plain(cell)):
            return False
        if spec.type in ("text", "identifier"):
            # It takes digits for a number, which loses its leading zeros or gets an exponent.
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
    """Those of the field of rows `name`, with `None` in the place of each that a person has deleted."""
    typed = document.typed.get(name)
    return list(typed if isinstance(typed, list) else (document.found and document.found.record[name].value) or ())
