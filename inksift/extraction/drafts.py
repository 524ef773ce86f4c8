"""Gathering the candidates that need no model, from a file's embedded XML and its pages' words."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import babel
from lxml import etree

from ..answering.printed import bare
from ..answering.progress import ProgressTracker
from ..documents.document import Document
from ..documents.invoice_xml import parse_invoice_xml
from ..documents.lines import lines_of
from ..documents.words import Word
from ..documents.workers import Apply
from .choosing import Candidate, Candidates, Choice, choose, merged
from .page_words import PageWords, pages_that_disagree, read_words, recognized
from .schema import FieldSpec, Schema, Term, load_schema
from .sources.columns import column_candidates
from .sources.corrections import LearnedRule, taught_candidates
from .sources.embedded import embedded_candidates, held_against_pages
from .sources.parties import address_candidates, party_candidates, without_buyers_numbers
from .sources.printed_text import PrintedText, field_captions
from .sources.text import text_candidates
from .splitting import MAY_BE_SEVERAL, Part, key_fields, split
from .values import currency_of

_READ_AGAIN = ("amount", "integer", "date", "identifier", "iban", "vat_number")


@dataclass(frozen=True)
class Draft:
    """
    One document of a file, with the candidates found for it so far. The model's are added last, if it is needed.

    Args:
        part: The document's pages. A standalone XML invoice has none.
        candidates: The candidates for each field.
        text: The words of its pages.
        recognized: The words of the pages that the recogniser has read, by page number.
        has_unread_page: Whether some page has no words, so that only the model can tell what it says.
        is_day_first: Whether the document writes the day before the month, if it shows that.
        doubts: The doubts that apply to all its fields.
    """

    part: Part
    candidates: Candidates
    text: PrintedText
    recognized: Mapping[int, tuple[Word, ...]] = field(default_factory=dict)
    has_unread_page: bool = False
    is_day_first: bool | None = None
    doubts: tuple[str, ...] = ()

    def choices(self, schema: Schema) -> dict[str, Choice]:
        """Choose the value of each field of `schema`. The total also speaks for its currency and the amount due."""
        rules = schema.parsed_rules()
        choices = choose(self.candidates, rules)
        total = choices.get(schema.name_of(Term.TOTAL) or "")
        if total is None or total.candidate.source == "xml":
            return choices
        implied = {}
        currency, due = schema.name_of(Term.CURRENCY), schema.name_of(Term.AMOUNT_DUE)
        sign = currency_of(total.candidate.parsed.currency or "", self.text.locale)
        if currency and sign and not (sign.doubt and currency in choices):
            implied[currency] = [replace(total.candidate, parsed=sign, evidence=total.evidence)]
        if due in choices and choices[due].value == total.value:
            implied[due] = [replace(choices[due].candidate, evidence=total.evidence)]
        return choose(merged(self.candidates, implied), rules)

    def open_fields(self, schema: Schema) -> dict[str, FieldSpec]:
        """
        Return the fields and helpers of `schema` that the model should be asked for, by name.

        These have a value that is not sure, or none where one is expected. Helpers are asked for only if a page has
        no words.
        """
        choices = self.choices(schema)

        def is_open(name: str, spec: FieldSpec) -> bool:
            if name in choices:
                # Rows are checked by their sums, and the model cannot lift the doubts of another source.
                best = choices[name].candidate
                return not (choices[name].is_sure or spec.fields or best.doubts or best.parsed.doubt)
            if spec.fields:
                return self.has_unread_page or not spec.numeric_columns
            needs_no_caption = spec.type in ("yes_no", "choice") and not spec.has_captions
            return self.has_unread_page or not spec.optional or needs_no_caption

        unsettled = {name: spec for name, spec in schema.asked.items() if self.part.numbers and is_open(name, spec)}
        needed = unsettled.keys() & schema.fields.keys()
        if self.has_unread_page:
            needed |= {
                name for rule in schema.parsed_rules() if needed.intersection(rule.names) for name in rule.names
            }
        return {name: spec for name, spec in unsettled.items() if name in needed}


def draft_documents(
    apply: Apply,
    tracker: ProgressTracker,
    schema: Schema,
    locale: babel.Locale | None,
    learned_rules: Sequence[LearnedRule] = (),
    ocr: bool = True,
) -> list[Draft]:
    """
    Split a file into its documents, and gather the candidates for each from the XML and the pages' words.

    The values that a text layer gives are read again from their pixels. A page on which they differ has hidden text or
    a faulty font, and is recognised like a scan.

    Args:
        apply: Runs functions on the open file. See `Workers.open`.
        tracker: The call's progress tracker, which can cancel the work.
        schema: The fields to find.
        locale: The file's locale, if it is known.
        learned_rules: The rules learned from earlier corrections.
        ocr: Whether the recogniser may run.

    Returns:
        A draft for each document.
    """
    numbers, xmls, has_pages = apply(_outline)
    has_rows = any(spec.fields for spec in schema.fields.values())
    wanted = None if has_rows or xmls else field_captions(schema.asked)
    pages = read_words(apply, tracker, numbers, wanted, ocr) if has_pages else {}
    roots = list(_parsed(xmls))
    drafts = _Drafting(schema, locale, pages, learned_rules).drafts(roots)
    wrong = {number for each in drafts if ocr for number in _misprinted_pages(apply, each, schema, pages)}
    if not wrong:
        return drafts
    pages |= recognized(apply, tracker, sorted(wrong), keeps_layer=False)
    return _Drafting(schema, locale, pages, learned_rules).drafts(roots)


def _misprinted_pages(apply: Apply, draft: Draft, schema: Schema, pages: Mapping[int, PageWords]) -> set[int]:
    """Return the pages of `draft` whose pixels do not show a value that was chosen from their text layer."""
    values = [
        (schema.fields[name].type, choice.candidate)
        for name, choice in draft.choices(schema).items()
        if name in schema.fields and schema.fields[name].type in _READ_AGAIN
    ]
    values = [(kind, each) for kind, each in values if each.text and each.source != "xml" and each.page and each.box]
    values = [(kind, each) for kind, each in values if not pages[each.page or 0].is_recognized]
    check = functools.partial(pages_that_disagree, values, draft.text.locale, draft.text.decimal_mark)
    return apply(check) if values else set()


def _outline(document: Document) -> tuple[list[int], list[bytes], bool]:
    return document.outline().numbers, document.invoice_xmls(), not document.is_xml


def _parsed(xmls: Sequence[bytes]) -> Iterator[etree._Element]:
    for content in xmls:
        # A damaged attachment is skipped, since the pages can still be read.
        with contextlib.suppress(ValueError):
            yield parse_invoice_xml(content)


class _Drafting:
    """Builds the drafts of one file from its pages' words and its XML invoices."""

    def __init__(
        self,
        schema: Schema,
        locale: babel.Locale | None,
        pages: Mapping[int, PageWords],
        learned_rules: Sequence[LearnedRule],
    ) -> None:
        self._schema, self._locale, self._pages, self._learned_rules = schema, locale, pages, learned_rules
        # Whatever the user asks for, an invoice's number, date and total tell one from the next.
        self._telling = schema if key_fields(schema) else load_schema("invoice")
        self._keys = key_fields(self._telling)

    def drafts(self, xmls: Sequence[etree._Element]) -> list[Draft]:
        whole, parts = Part(tuple(self._pages)), self._parts()
        embedded = [found for root in xmls if (found := embedded_candidates(root, self._schema.asked))]
        # One invoice may be attached in two syntaxes.
        invoices = list({self._number(each): each for each in embedded}.values())
        if len(invoices) > len(parts or [whole]):
            return [self._draft(whole, each, ()) for each in invoices]
        if parts is None:
            return [self._draft(whole, invoices[0] if invoices else {}, (MAY_BE_SEVERAL,))]
        if len(parts) <= 1:
            return [self._draft(whole, invoices[0] if invoices else {}, ())]
        return [self._draft(part, self._invoice_on(part, invoices), ()) for part in parts]

    def _parts(self) -> list[Part] | None:
        """Split the file into its documents, or return `None` if there seem to be several with unclear boundaries."""
        for number, page in self._pages.items():
            panels = self._split([Part((number,), each) for each in page.panels])
            if panels is None or len(panels) > 1:
                return panels if len(self._pages) == 1 else None
        return self._split([Part((number,)) for number in self._pages])

    def _split(self, pieces: list[Part]) -> list[Part] | None:
        return split(((each, self._key_values(each)) for each in pieces), self._keys) if len(pieces) > 1 else pieces

    def _key_values(self, part: Part) -> dict[str, Choice]:
        text, rules = self._text(part, self._telling), self._telling.parsed_rules()
        taught = taught_candidates(text, self._telling.asked, self._learned_rules)
        return choose(merged(text_candidates(text, self._telling.asked, rules), taught), rules)

    def _draft(self, part: Part, embedded: Candidates, doubts: tuple[str, ...]) -> Draft:
        text, pages = self._text(part, self._schema), {number: self._pages[number] for number in part.numbers}
        printed = self._in_text(text)
        recognized = {number: page.within(part.region) for number, page in pages.items() if page.is_recognized}
        has_unread_page = not all(page.is_read for page in pages.values())
        if embedded:
            stated = held_against_pages(embedded, self._schema.asked, text) if pages else embedded
            return Draft(part, printed | stated, text, recognized, False, text.is_day_first, doubts)
        naming = self._schema.name_of(Term.NUMBER) or self._schema.name_of(Term.DATE)
        if all(_is_tied(printed.get(name or "", ())) for name in (naming, self._schema.name_of(Term.TOTAL))):
            doubts = (MAY_BE_SEVERAL,)
        return Draft(part, printed, text, recognized, has_unread_page, text.is_day_first, doubts)

    def _text(self, part: Part, schema: Schema) -> PrintedText:
        lines = [line for number in part.numbers for line in lines_of(number, self._pages[number].within(part.region))]
        return PrintedText(lines, field_captions(schema.asked), self._locale)

    def _in_text(self, text: PrintedText) -> Candidates:
        specs = self._schema.asked
        found = merged(text_candidates(text, specs, self._schema.parsed_rules()), party_candidates(text, specs))
        if (vat := self._schema.name_of(Term.SELLER_VAT)) and (buyer := self._schema.name_of(Term.BUYER)):
            found[vat] = without_buyers_numbers(text, found[vat], buyer, found[buyer])
        if address := self._schema.name_of(Term.SELLER_ADDRESS):
            found[address] += address_candidates(text)
        found = merged(found, taught_candidates(text, specs, self._learned_rules))
        totals = list(self._schema.amounts)
        return found | {name: column_candidates(text, spec, totals) for name, spec in specs.items() if spec.fields}

    def _number(self, found: Candidates) -> str:
        return "".join(bare(each.text) for each in found.get(self._schema.name_of(Term.NUMBER) or "", ()))

    def _invoice_on(self, part: Part, invoices: Sequence[Candidates]) -> Candidates:
        """Return the candidates of the XML invoice whose number is printed as the invoice number of `part`, if any."""
        choice = self._key_values(part).get(self._keys.get(Term.NUMBER, ""))
        return next((each for each in invoices if choice and self._number(each) == bare(str(choice.value))), {})


def _is_tied(candidates: Sequence[Candidate]) -> bool:
    """Return whether the two best candidates are equally likely, as two values at equally good captions are."""
    first, second, *_ = [*sorted((each.probability for each in candidates), reverse=True), -1, -2]
    return first == second
