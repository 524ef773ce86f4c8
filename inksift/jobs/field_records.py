"""The documents of `inksift extract`: their stored records, as the log of corrections leaves them."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import babel

from ..documents.document import DocumentOptions
from ..extraction.comparing import DUPLICATE, Filed, compared
from ..extraction.record import Extraction, Field, date_order, from_text, settled
from ..extraction.schema import Schema
from ..extraction.sources.corrections import LearnedRule
from ..extraction.values import Parsed
from ..tables.field_cells import (
    accepted_key,
    as_cells,
    currency_column,
    flat_row,
    nested_row,
    rival_key,
)
from ..tables.result_table import Row
from ..tables.store import Correction, Store, StoredRow, in_force, typed_cells
from .corrections import corrected, rules_from_corrections
from .file_names import FileNames
from .matching import whole_number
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


class FieldRecords(Output):
    """
    An output whose rows are derived from stored records and the user's corrections. `FieldTable` completes it.

    Args:
        schema: The fields of a record.
        locale: The locale of the documents.
        arguments: Those of `Output`.
    """

    def __init__(self, schema: Schema, locale: babel.Locale | None, *arguments: Any) -> None:
        self.schema, self.locale = schema, locale
        # The user's choice of date order, if any. It applies to documents whose own dates do not settle the order.
        self.is_day_first: bool | None = None
        self._parsed = functools.cache(from_text)
        super().__init__(*arguments)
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
            return self._documents(store, store.rows(is_deleted=False))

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
