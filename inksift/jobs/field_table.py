"""The output of `inksift extract`: a main table with a row per document, and a table for each list field."""

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import babel

from ..documents.document import DocumentOptions
from ..extraction.comparing import DUPLICATE, Filed, compared
from ..extraction.record import Extraction, Field, date_order, from_text, settled, to_text
from ..extraction.schema import FieldSpec, Schema
from ..extraction.sources.corrections import LearnedRule
from ..extraction.values import Parsed
from ..tables.field_cells import (
    accepted_key,
    as_cells,
    currency_column,
    extraction_in,
    flagged_names,
    flat_layout,
    flat_row,
    list_layout,
    list_path,
    nested_layout,
    nested_row,
    rival_key,
)
from ..tables.result_table import STAMP, Change, ResultTable, Row, TableLine, plain
from ..tables.store import Correction, Store, StoredRow, dumps, in_force, is_logged, typed_cells
from ..tables.typed_cells import typed_cell
from ..tables.workbook import open_any_table
from .corrections import corrected, rules_from_corrections
from .file_names import FileNames
from .list_lines import Entries, edited_entries, lines_for, merged
from .matching import ListMatch, match_lists, whole_number
from .migration import list_version
from .output import MAIN, Output
from .remote import File


class OutdatedView(ValueError):
    """Raised when a field is corrected from a view that has not shown its latest correction."""


@dataclass(frozen=True)
class ExtractedDocument:
    """
    One document of a `FieldTable`.

    Args:
        row: The document's row in the main table.
        label: The name that the table uses for its file.
        file: The location of its file, if known.
        found: Its record as the table shows it, or `None` if its file could not be read.
        log: The entries of the log that apply to it.
    """

    row: StoredRow
    label: str
    file: File | None
    found: Extraction | None
    log: Sequence[Correction]

    @functools.cached_property
    def typed(self) -> Row:
        """The user's corrections, by column."""
        return typed_cells(self.log)

    @property
    def part(self) -> int:
        """The document's number within its file, counted from 1."""
        return whole_number(self.row.key) or 1

    def value(self, name: str) -> Any:
        """Return the value of the field `name`. In a list, each row that the user has deleted is `None`."""
        if isinstance(self.typed.get(name), list):
            return list(self.typed[name])
        return self.found.record[name].value if self.found and name in self.found.record else self.typed.get(name)

    def version(self, name: str) -> str:
        """Return a text that names this document, and that changes whenever its field `name` is corrected."""
        return f"{self.row.result_name[-12:]}-{self.row.key}-{sum(each.name == name for each in self.log)}"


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
        super().__init__(tables, settings, labels, earlier_settings)
        with self.opened() as store:
            store.set_meta("schema", schema.model_dump_json(exclude_defaults=True))

    def is_missing(self, file: File, content: str) -> bool:
        """
        Return whether `file`, whose digest is `content`, has to be read.

        It does if the row of one of its documents is absent, has an error, or was made from different content.
        """
        with self.opened() as store:
            keys = self._keys(store, content)
        return bool(self.missing(file, content, keys))

    def record_result(self, file: File, content: str, result: str) -> None:
        """
        Save the records of a file, and give each a row.

        Args:
            file: The file that was read.
            content: The digest of the file.
            result: The file's records, serialised by `to_text`.
        """
        with self.opened() as store:
            store.save_result(content, result)
            self._record(store, file, content, [self._bare_row(key) for key in self._keys(store, content)])
        self.export_if_due()

    def record_error(self, file: File, content: str, error: str) -> None:
        """Save a row with the message `error` for `file`, whose digest is `content`. The next run tries it again."""
        self.record(file, content, [self._bare_row("") | {"error": error}])

    def documents(self) -> list[ExtractedDocument]:
        """Return the corrected documents, compared with each other to settle dates and flag duplicates."""
        with self.opened() as store:
            return self._documents(store, store.rows(is_hidden=False))

    def reloaded(self, document: ExtractedDocument) -> ExtractedDocument:
        """Return `document` with its latest corrections. It is not compared with the others again."""
        with self.opened() as store:
            return self._refreshed(store, document)

    def _refreshed(self, store: Store, document: ExtractedDocument) -> ExtractedDocument:
        return document if store.log(document.row) == document.log else self._documents(store, [document.row])[0]

    def correct(self, document: ExtractedDocument, name: str, parsed: Parsed, version: str | None = None) -> None:
        """
        Log a correction. The table shows it after the next export.

        Args:
            document: The document to correct.
            name: The field.
            parsed: The user's value. If it is the present one, the field's doubts are accepted.
            version: The `version` of the field that the user saw, if that is known.

        Raises:
            OutdatedView: If the field has been corrected since that version.
        """
        currency = {currency_column(name): parsed.currency} if parsed.currency else {}
        with self.opened() as store:
            entry = self._correction(self._as_seen(store, document, name, version), name, parsed.value)
            store.append(entry._replace(cells=currency | entry.cells))

    def undo(self, document: ExtractedDocument, name: str, version: str | None = None) -> None:
        """Take back the latest correction of the field `name`, if it has one. The arguments are as for `correct`."""
        with self.opened() as store:
            document, row = self._as_seen(store, document, name, version), document.row
            for last in [each for each in in_force(document.log) if each.name == name][-1:]:
                store.append(Correction(row.id, row.content, row.key, name, document.value(name), {}, undoes=last.id))

    def learned_rules(self, options: DocumentOptions) -> tuple[LearnedRule, ...]:
        """
        Return the rules learned from this table's corrections.

        The rules for new corrections are worked out first and saved. That opens their files, with `options`.
        """
        for document in self.documents():
            if any(each.lesson is None for each in in_force(document.log)):
                # A file that cannot be opened now is tried again next time.
                with contextlib.suppress(OSError, ValueError):
                    self._learn(document, options)
        with self.opened() as store:
            latest = [{each.name: each for each in in_force(store.log(row))} for row in store.rows()]
        entries = {each.id or 0: each for own in latest for each in own.values() if each.lesson}
        return tuple(LearnedRule.from_dict(entries[at].lesson) for at in sorted(entries))

    def _learn(self, document: ExtractedDocument, options: DocumentOptions) -> None:
        corrections, taught = in_force(document.log), {}
        if document.file and document.found:
            names = [each.name for each in corrections]
            taught = rules_from_corrections(document.file, document.found, names, self.schema, self.locale, options)
        latest = {each.name: each for each in corrections}
        with self.opened() as store:
            for each in corrections:
                if each is latest[each.name] or each.lesson is None:
                    rule = taught.get(each.name) if each is latest[each.name] else None
                    store.save_lesson(each, rule.to_dict() if rule else {})

    def _as_seen(self, store: Store, document: ExtractedDocument, name: str, version: str | None) -> ExtractedDocument:
        present = self._refreshed(store, document)
        if version not in (None, present.version(name)):
            raise OutdatedView("This value has been changed elsewhere since it was shown here.")
        return present

    def _correction(self, document: ExtractedDocument, name: str, value: Any) -> Correction:
        """Return the entry that gives the column `name` this `value`, and dismisses the doubts that the user saw."""
        row, old, cells = document.row, document.value(name), {name: value}
        if document.found and name in self.schema.fields:
            doubts = (*document.typed.get(accepted_key(name), ()), *document.found.record[name].doubts)
            # A new value is checked anew, but its document is no more a duplicate than before.
            accepted = [each for each in doubts if self._is_same(name, old, value) or each.startswith(DUPLICATE)]
            cells = {
                accepted_key(name): [each for each in accepted if "also corrected" not in each],
                rival_key(name): [],
            } | cells
        return Correction(row.id, row.content, row.key, name, old, cells)

    def _is_same(self, name: str, first: Any, second: Any) -> bool:
        return bool(first == second or self._is_shown(self.tables[MAIN], name, as_cells({name: first})[name], second))

    def _keys(self, store: Store, content: str) -> list[str]:
        count = len(self._parsed(store.result(content) or "[]"))
        return ["", *map(str, range(2, count + 1))]

    def _bare_row(self, key: str) -> Row:
        cells = {self.layout.key or "": whole_number(key) or 1}
        return cells | ({"fields": {}, "review": []} if self.layout.is_nested else {})

    def _reading(self, store: Store, row: StoredRow) -> Extraction | None:
        """Return the uncorrected record of `row`. A field that the schema has gained since then is empty."""
        at = 0 if row.is_found else (whole_number(row.key) or 1) - 1
        found = self._parsed(store.result(row.result_name) or "[]")
        if at >= len(found) or self.layout.is_error(row.cells):
            return None
        return replace(found[at], record={name: found[at].record.get(name, Field()) for name in self.schema.fields})

    def _documents(self, store: Store, rows: Sequence[StoredRow]) -> list[ExtractedDocument]:
        names, documents = FileNames(store, self.path.parent), []
        for row in rows:
            found, log = self._reading(store, row), store.log(row)
            if found:
                record = corrected(found.record, typed_cells(log), self.schema, self.locale)
                if self.is_day_first is not None and date_order([record]) is None:
                    record = settled(record, self.is_day_first)
                found = replace(found, record=record)
            documents.append(ExtractedDocument(row, names.label(row.file), names.path(row.file), found, log))
        filed = [Filed(each.found.record, each.label, each.row.content) for each in documents if each.found]
        records = iter(compared(filed, self.schema))
        for at, each in enumerate(documents):
            if each.found:
                record = {
                    name: own.without(*each.typed.get(accepted_key(name), ())) for name, own in next(records).items()
                }
                documents[at] = replace(each, found=replace(each.found, record=record))
        return documents

    def _shown(self, store: Store, rows: Sequence[StoredRow]) -> dict[int, Row]:
        shown = super()._shown(store, [row for row in rows if not self._reading(store, row)])
        for document in self._documents(store, rows):
            if document.found:
                cells = (nested_row if self.layout.is_nested else flat_row)(document.part, document.found)
                # In columns that hold no field's value, show exactly what the user typed.
                cells |= {name: value for name, value in document.typed.items() if name not in self.schema.fields}
                shown[document.row.id] = self._line_of(store, document.row, document.row.cells | cells)
        return shown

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
            version = self._version(store, row, sheet, versions, cells, export)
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
        for row in store.rows(is_hidden=False):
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
