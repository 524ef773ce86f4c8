"""Extracting records from a file, by trying the sources from the cheapest up until every field is settled."""

from dataclasses import dataclass, replace
from typing import Any

import babel

from ..answering.answer import Query
from ..answering.pages import KEPT_PAGES, Pages
from ..answering.progress import ProgressTracker
from ..documents.document import DocumentOptions
from ..documents.sources import PageSource
from ..documents.workers import Workers
from ..readers.engine import Engine
from ..readers.lru_cache import LruCache
from ..readers.page_cache import PageCache
from .amounts import usual_decimal_mark
from .choosing import choose, merged
from .drafts import Draft, draft_documents
from .flagging import record_of
from .record import Extraction
from .schema import Schema
from .sources.corrections import LearnedRule
from .sources.model import ModelSource
from .splitting import MAY_BE_SEVERAL, Part, key_fields, split


@dataclass(frozen=True)
class Extractor:
    """
    Extracts a schema's fields from any number of files.

    Embedded XML and the text layer are read first, and the model is asked only for what they leave open.

    ```python
    >>> extractor = Extractor(load_schema("invoice"), parse_locale("de_DE"))
    >>> found = extractor.extract_without_model(Workers(), "invoice.pdf", DocumentOptions())
    >>> if found is not None:
    ...     print(found[0].record["total"].value)
    ```

    Args:
        schema: The fields to extract, and their rules.
        locale: The documents' locale, if it is known. It resolves ambiguous dates, amounts and currency signs.
        learned_rules: Where particular issuers print their fields, as learned from earlier corrections.
    """

    schema: Schema
    locale: babel.Locale | None = None
    learned_rules: tuple[LearnedRule, ...] = ()

    def extract(self, engine: Engine, query: Query, cache: PageCache) -> list[Extraction]:
        """
        Extract a record from each document in a file, asking the model where necessary.

        Args:
            engine: The engine that runs the model.
            query: The file, and the settings for opening and reading it. Its questions are ignored.
            cache: The cache of pages, which calls share.

        Returns:
            One extraction for each document. A date that its document leaves ambiguous is not flagged yet, so that
            other documents can resolve it. Pass the record to `settled` for that.
        """
        own_pages = LruCache[Any](KEPT_PAGES, lambda page: page.size)
        # A schema has many questions, which share one sheet for less than an excerpt each would cost.
        compression = query.reading.compression.on_sheets()
        reading = replace(query.reading, compression=compression, top_k=1, own_pages=own_pages)
        query = replace(query, reading=reading, return_box=False)
        with query.workers.open(query.source, replace(query.document, allow_xml=True)) as apply:
            drafts = draft_documents(apply, query.tracker, self.schema, self.locale, self.learned_rules)
            if any(map(self._needs_model, drafts)):
                with Pages(apply, engine, query.tracker, cache.prepared) as document:
                    model = ModelSource(document, query, cache, self.locale)
                    drafts = [each for draft in drafts for each in self._with_model(model.of(draft.part), draft)]
        return self._records(drafts)

    def extract_without_model(
        self, workers: Workers, source: PageSource, options: DocumentOptions
    ) -> list[Extraction] | None:
        """
        Extract a file's records from its XML and text layer alone, so that no model has to be loaded.

        Args:
            workers: The processes that open the file.
            source: The file.
            options: The options for opening it. An XML invoice is always allowed.

        Returns:
            What `extract` would return, or `None` if any field needs the model.
        """
        with workers.open(source, replace(options, allow_xml=True)) as apply:
            drafts = draft_documents(apply, ProgressTracker(), self.schema, self.locale, self.learned_rules)
        return None if any(map(self._needs_model, drafts)) else self._records(drafts)

    def _needs_model(self, draft: Draft) -> bool:
        return bool(draft.open_fields(self.schema))

    def _records(self, drafts: list[Draft]) -> list[Extraction]:
        return [Extraction(record_of(each, self.schema), each.part.numbers) for each in drafts]

    def _with_model(self, model: ModelSource, draft: Draft, may_split: bool = True) -> list[Draft]:
        """Add the model's candidates to `draft`. A scan that holds several documents gives a draft for each."""
        specs = draft.open_fields(self.schema)
        model = model.in_its_language(specs)
        read = model.read(specs)
        parts = self._documents_in(model, draft) if may_split and draft.scans else [draft.part]
        if parts is None:
            draft = replace(draft, doubts=(MAY_BE_SEVERAL,))
        elif len(parts) > 1:
            return [each for part in parts for each in self._with_model(model.of(part), draft.only(part), False)]
        shown = {name: spec for name, spec in specs.items() if name in self.schema.fields and not spec.fields}
        read = model.checked(read, draft.candidates, shown, self.schema.parsed_rules())
        rows = {name: model.read_rows(name, spec, self.schema.amounts) for name, spec in specs.items() if spec.fields}
        amounts = (each.text for name in self.schema.amounts for each in read.get(name, ()))
        # Nobody who writes a decimal comma puts the month first.
        if draft.is_day_first is None and usual_decimal_mark(amounts) == ",":
            draft = replace(draft, is_day_first=True)
        return [replace(draft, candidates=merged(draft.candidates, read, rows))]

    def _documents_in(self, model: ModelSource, draft: Draft) -> list[Part] | None:
        """
        Split a scan into its documents, or return `None` if there seem to be several with unclear boundaries.

        The remaining pages are read only if those already read for the fields disagree on the key fields.
        """
        keys, numbers = key_fields(self.schema), draft.part.numbers

        def split_among(pieces: list[Part]) -> list[Part] | None:
            return split(((each, values(each)) for each in pieces), keys) if len(pieces) > 1 else [draft.part]

        def values(piece: Part) -> dict[str, Any]:
            specs = {name: self.schema.fields[name] for name in keys.values()}
            is_scan = piece.numbers[0] in draft.scans
            return choose(model.of(piece).read(specs) if is_scan else draft.only(piece).candidates, ())

        if not keys:
            return [draft.part]
        for number in sorted(model.pages_read.intersection(draft.scans)):
            panels = split_among([Part((number,), each) for each in model.page(number).panels])
            if panels is None or len(panels) > 1:
                return panels if len(numbers) == 1 else None
        sample = sorted({numbers[0], *model.pages_read})
        parts = split_among([Part((number,)) for number in sample])
        if parts is not None and len(parts) > 1 and len(sample) < len(numbers):
            model.query.check_page_count(model.document.name, len(numbers))
            return split_among([Part((number,)) for number in numbers])
        return parts
