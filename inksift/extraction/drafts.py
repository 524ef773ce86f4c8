"""Gathering the candidates that need no model, from a file's embedded XML and its text layer."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import babel
from lxml import etree

from ..answering.printed import bare
from ..answering.progress import ProgressTracker
from ..documents.document import Document
from ..documents.invoice_xml import parse_invoice_xml
from ..documents.lines import Line, lines_of
from ..documents.words import has_text
from ..documents.workers import Apply
from .choosing import Candidate, Candidates, choose, merged
from .schema import FieldSpec, Schema, Term
from .sources.columns import column_candidates
from .sources.corrections import LearnedRule, taught_candidates
from .sources.embedded import embedded_candidates
from .sources.parties import party_candidates, without_buyers_numbers
from .sources.printed_text import PrintedText, field_captions
from .sources.text import text_candidates
from .splitting import MAY_BE_SEVERAL, Part, key_fields, split

_PAGES_A_STEP = 16


@dataclass(frozen=True)
class Draft:
    """
    One document of a file, with the candidates found for it so far. The model's are added last, if it is needed.

    Args:
        part: The document's pages. A standalone XML invoice has none.
        candidates: The candidates for each field.
        scans: The pages without a usable text layer: it is missing, is invisible OCR text, or is only a stamp.
        has_bare_page: Whether one of those pages has no painted text at all.
        is_day_first: Whether the document writes the day before the month, if its text shows that.
        doubts: The doubts that apply to all its fields.
    """

    part: Part
    candidates: Candidates
    scans: tuple[int, ...] = ()
    has_bare_page: bool = False
    is_day_first: bool | None = None
    doubts: tuple[str, ...] = ()

    def open_fields(self, schema: Schema) -> dict[str, FieldSpec]:
        """
        Return the fields and helpers of `schema` that the model should be asked for, by name.

        These have no value yet, or an unsure one. An optional field with captions is asked for only on a scan, and a
        helper only if it shares a rule with an open field. A helper with captions needs a scan as well.
        """
        rules = schema.parsed_rules()
        choices = choose(self.candidates, rules)

        def is_open(name: str, spec: FieldSpec) -> bool:
            if (choice := choices.get(name)) is None:
                return bool(self.part.numbers)
            # Rows from a text layer's table are kept even if unsure, since the model reads rows worse.
            return not (choice.is_sure or spec.fields or choice.candidate.source == "xml")

        unsettled = {name: spec for name, spec in schema.asked.items() if is_open(name, spec)}
        shown = [name for name in unsettled if name in schema.fields]
        needed = {name for name in shown if not (unsettled[name].optional and unsettled[name].has_captions)}
        if self.has_bare_page or (needed and self.scans):
            needed.update(shown)
        related = {name for rule in rules if needed.intersection(rule.names) for name in rule.names}
        needed.update(name for name in related & unsettled.keys() if self.scans or not unsettled[name].has_captions)
        return {name: spec for name, spec in unsettled.items() if name in needed}

    def only(self, part: Part) -> "Draft":
        """
        Return the draft for a `part` of this one that has turned out to be a document of its own.

        It keeps the candidates on the part's pages, or none if the part is only a region of a page.
        """
        own = {name: [each for each in found if each.page in part.numbers] for name, found in self.candidates.items()}
        scans = tuple(each for each in self.scans if each in part.numbers)
        return Draft(part, {} if part.region else own, scans, bool(scans))


def draft_documents(
    apply: Apply,
    tracker: ProgressTracker,
    schema: Schema,
    locale: babel.Locale | None,
    learned_rules: Sequence[LearnedRule] = (),
) -> list[Draft]:
    """
    Split a file into its documents, and gather the candidates for each from the XML and the text layer.

    Args:
        apply: Runs functions on the open file. See `Workers.open`.
        tracker: The call's progress tracker, which can cancel the work.
        schema: The fields to find.
        locale: The file's locale, if it is known.
        learned_rules: The rules learned from earlier corrections.

    Returns:
        A draft for each document.
    """
    numbers, xmls, has_pages = apply(_outline)
    layers = text_layers(apply, tracker, schema, numbers)
    return _Drafting(schema, locale, layers if has_pages else {}, learned_rules).drafts(list(_parsed(xmls)))


def text_layers(
    apply: Apply, tracker: ProgressTracker, schema: Schema, numbers: Sequence[int]
) -> dict[int, list[Line] | None]:
    """
    Read the text layers of a file's pages as lines.

    Args:
        apply: Runs functions on the open file. See `Workers.open`.
        tracker: The call's progress tracker, which can cancel the work between chunks of pages.
        schema: The schema, whose captions decide which pages are worth laying out.
        numbers: The pages to read, ascending.

    Returns:
        The lines by page number, or `None` for a page without text. Unless the schema has rows, a page after the first
        gets an empty list if it has none of the captions.
    """
    layers: dict[int, list[Line] | None] = {}
    for start in range(0, len(numbers), _PAGES_A_STEP):
        tracker.check()
        chunk = list(numbers[start : start + _PAGES_A_STEP])
        layers |= zip(chunk, apply(functools.partial(_lines_by_page, schema, chunk)), strict=True)
    return layers


def _outline(document: Document) -> tuple[list[int], list[bytes], bool]:
    return document.outline().numbers, document.invoice_xmls(), not document.is_xml


def _lines_by_page(schema: Schema, numbers: list[int], document: Document) -> list[list[Line] | None]:
    """Return each page's lines for `text_layers`. Word boxes need a rendering, so irrelevant pages are skipped."""
    captions, has_rows = field_captions(schema.asked), any(each.fields for each in schema.fields.values())

    def lines(number: int, text: str) -> list[Line]:
        is_needed = has_rows or number == document.numbers[0] or any(captions.in_text(text))
        return lines_of(number, document.page(number).words) if is_needed else []

    texts = zip(numbers, document.texts(numbers), strict=True)
    return [lines(number, text) if text.strip() else None for number, text in texts]


def _parsed(xmls: Sequence[bytes]) -> Iterator[etree._Element]:
    for content in xmls:
        # A damaged attachment is skipped, since the pages can still be read.
        with contextlib.suppress(ValueError):
            yield parse_invoice_xml(content)


class _Drafting:
    """Builds the drafts of one file from its text layers and XML invoices."""

    def __init__(
        self,
        schema: Schema,
        locale: babel.Locale | None,
        layers: dict[int, list[Line] | None],
        learned_rules: Sequence[LearnedRule],
    ) -> None:
        self._schema, self._locale, self._layers, self._learned_rules = schema, locale, layers, learned_rules
        self._captions, self._rules, self._keys = (
            field_captions(schema.asked),
            schema.parsed_rules(),
            key_fields(schema),
        )

    def drafts(self, xmls: Sequence[etree._Element]) -> list[Draft]:
        whole = Part(tuple(self._layers))
        pages = (Part((number,)) for number in whole.numbers)
        pieces = ((page, choose(self._in_text(self._text(page)), self._rules)) for page in pages)
        parts = split(pieces, self._keys) if self._keys and len(whole.numbers) > 1 else [whole]
        embedded = [found for root in xmls if (found := embedded_candidates(root, self._schema.asked))]
        # One invoice may be attached in two syntaxes.
        invoices = list({self._number(each): each for each in embedded}.values())
        if len(invoices) > len(parts or [whole]):
            return [self._draft(whole, each, ()) for each in invoices]
        if parts is None:
            return [self._draft(whole, invoices[0] if invoices else {}, (MAY_BE_SEVERAL,))]
        if len(parts) == 1:
            return [self._draft(whole, invoices[0] if invoices else {}, ())]
        return [self._draft(part, self._invoice_on(part, invoices), ()) for part in parts]

    def _draft(self, part: Part, embedded: Candidates, doubts: tuple[str, ...]) -> Draft:
        text = self._text(part)
        printed = self._in_text(text)
        if embedded:
            placed = {name: [self._placed(name, each, printed, text)] for name, (each,) in embedded.items()}
            return Draft(part, printed | placed, is_day_first=text.is_day_first, doubts=doubts)
        # An empty list is a page that was skipped because its text has no caption, so it is not a scan.
        drawn = {number: _drawn_text(lines) for number in part.numbers if (lines := self._layers[number]) != []}
        scans = tuple(number for number, own in drawn.items() if not has_text(own))
        naming = self._keys.get(Term.NUMBER) or self._keys.get(Term.DATE)
        if all(_is_tied(printed.get(name or "", ())) for name in (naming, self._keys.get(Term.TOTAL))):
            doubts = (MAY_BE_SEVERAL,)
        return Draft(part, printed, scans, not all(drawn.values()), text.is_day_first, doubts)

    def _text(self, part: Part) -> PrintedText:
        lines = [line for number in part.numbers for line in self._layers[number] or ()]
        return PrintedText(lines, self._captions, self._locale)

    def _in_text(self, text: PrintedText) -> Candidates:
        specs = self._schema.asked
        found = merged(text_candidates(text, specs, self._rules), party_candidates(text, specs))
        if (vat := self._schema.name_of(Term.SELLER_VAT)) and (buyer := self._schema.name_of(Term.BUYER)):
            found[vat] = without_buyers_numbers(text, found[vat], buyer, found[buyer])
        found = merged(found, taught_candidates(text, specs, self._learned_rules))
        totals = list(self._schema.amounts)
        return found | {name: column_candidates(text, spec, totals) for name, spec in specs.items() if spec.fields}

    def _number(self, found: Candidates) -> str:
        return "".join(bare(each.text) for each in found.get(self._keys.get(Term.NUMBER, ""), ()))

    def _invoice_on(self, part: Part, invoices: Sequence[Candidates]) -> Candidates:
        """Return the candidates of the XML invoice whose number is printed as the invoice number of `part`, if any."""
        choice = choose(self._in_text(self._text(part)), self._rules).get(self._keys.get(Term.NUMBER, ""))
        return next((each for each in invoices if choice and self._number(each) == bare(str(choice.value))), {})

    def _placed(self, name: str, own: Candidate, printed: Candidates, text: PrintedText) -> Candidate:
        """
        Add the page and box to the XML's candidate `own`. A total is flagged unless the pages' text shows it too.
        """
        places = [each for each in printed.get(name, ()) if each.value == own.value]
        if self._schema.asked[name].term == Term.TOTAL and self._schema.asked[name].type == "amount":
            # A credit note's XML has positive amounts where its page often has negative ones.
            amounts = (each for line in text.lines for cell in line.cells() for each in text.values("amount", cell))
            places += [text.candidate(*each, 1) for each in amounts if abs(each[0].value) == abs(own.value)]
            if not places and self._layers:
                return replace(own, doubts=("the XML's total is not in the pages' text",))
        return replace(own, page=places[-1].page, box=places[-1].box) if places else own


def _drawn_text(lines: Sequence[Line] | None) -> str:
    return " ".join(word.text for line in lines or () for word in line.words if word.is_drawn)


def _is_tied(candidates: Sequence[Candidate]) -> bool:
    """Return whether the two best candidates are equally likely, as two values at equally good captions are."""
    first, second, *_ = [*sorted((each.probability for each in candidates), reverse=True), -1, -2]
    return first == second
