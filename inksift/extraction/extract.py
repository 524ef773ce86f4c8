"""Extracting records from a file, by trying the sources from the cheapest up until every field is settled."""

import operator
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
from .choosing import merged
from .drafts import Draft, draft_documents
from .flagging import record_of
from .record import Extraction
from .schema import Schema, Term
from .sources.corrections import LearnedRule
from .sources.model import ModelSource


@dataclass(frozen=True)
class Extractor:
    """
    Extracts a schema's fields from any number of files.

    Embedded XML and the pages' words are read first, and the model is asked only for what they leave open.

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
        reading = replace(query.reading, top_k=1, own_pages=own_pages)
        query = replace(query, reading=reading, return_box=False)
        with query.workers.open(query.source, replace(query.document, allow_xml=True)) as apply:
            ocr = query.may_recognize(engine.reader)
            drafts = draft_documents(apply, query.tracker, self.schema, self.locale, self.learned_rules, ocr)
            if any(map(self._needs_model, drafts)):
                with Pages(apply, engine, query.tracker, cache.prepared) as document:
                    drafts = [self._with_model(document, query, cache, each) for each in drafts]
        return self._records(drafts)

    def extract_without_model(
        self, workers: Workers, source: PageSource, options: DocumentOptions
    ) -> list[Extraction] | None:
        """
        Extract a file's records from its XML alone, so that no model has to be loaded.

        Args:
            workers: The processes that open the file.
            source: The file.
            options: The options for opening it. An XML invoice is always allowed.

        Returns:
            What `extract` would return, or `None` if any field needs the model.
        """
        with workers.open(source, replace(options, allow_xml=True)) as apply:
            if not apply(operator.methodcaller("invoice_xmls")):
                return None
            drafts = draft_documents(apply, ProgressTracker(), self.schema, self.locale, self.learned_rules, ocr=False)
        # Anything that is read from the pages has to be held against their pixels, and a scan has to be recognised.
        choices = [each for draft in drafts for each in draft.choices(self.schema).values()]
        is_stated = all(each.candidate.source == "xml" and not each.candidate.doubts for each in choices)
        return self._records(drafts) if is_stated and not any(map(self._needs_model, drafts)) else None

    def _needs_model(self, draft: Draft) -> bool:
        return bool(draft.open_fields(self.schema))

    def _records(self, drafts: list[Draft]) -> list[Extraction]:
        return [Extraction(record_of(each, self.schema), each.part.numbers) for each in drafts]

    def _with_model(self, document: Pages, query: Query, cache: PageCache, draft: Draft) -> Draft:
        """Add to `draft` the model's candidates for the fields that it leaves open."""
        part = document.part(draft.part.numbers, draft.part.region, draft.recognized)
        parties = frozenset(filter(None, map(self.schema.name_of, (Term.SELLER, Term.BUYER))))
        source = ModelSource(part, query, cache, draft.text, parties)
        read = source.read(draft.open_fields(self.schema), draft.choices(self.schema))
        amounts = (each.text for name in self.schema.amounts for each in read.get(name, ()))
        # Nobody who writes a decimal comma puts the month first.
        if draft.is_day_first is None and usual_decimal_mark(amounts) == ",":
            draft = replace(draft, is_day_first=True)
        return replace(draft, candidates=merged(draft.candidates, read))
