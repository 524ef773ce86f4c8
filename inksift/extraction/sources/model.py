"""Candidates from a model: asking it, locating its answers, re-reading them up close, and dropping invented ones."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import babel

from ...answering.answer import Query, answer_in
from ...answering.evidence import evidence_for
from ...answering.pages import Pages
from ...answering.printed import bare, find_printed
from ...answering.selection import Answer
from ...documents.words import Box, has_text, normalized, text_of
from ...readers.page_cache import PageCache
from ...readers.reader import Reading
from ...sifting.prepare import PreparedPage
from ...sifting.relevance import Relevance, relevance_of
from ..amounts import find_amounts, usual_decimal_mark
from ..captions import Captions
from ..choosing import DOUBTFUL_BELOW, Candidate, Candidates, Choice, choose, merged, value_key
from ..locales import ENGLISH
from ..row_text import MAX_ROW_TOKENS, Row, parse_rows, rows_question
from ..rules import Rule
from ..schema import FieldSpec
from ..splitting import Part
from ..values import PATTERNS, Parsed, currency_of, is_account_number, parse
from .printed_text import field_captions

# The margin under which a value of each type is re-read up close. It is higher for dates and identifiers, since no sum
# can reveal that they were misread.
CLOSER_BELOW = {"date": 0.85, "identifier": 0.85, "integer": DOUBTFUL_BELOW, "amount": DOUBTFUL_BELOW}
# A close-up reading counts as this many ordinary ones. Below this probability, its band has missed the value.
CLOSER_WEIGHT, MISSED_BELOW = 2, 0.3
# Up close, print is this many pixels high, and the band round a value is at least this share of the page's height.
CLOSE_PRINT_SIZE, LEAST_BAND = 14, 1 / 12
# With less support than this, the model is taken to have invented a value that merely fits the pattern.
INVENTED_BELOW = 0.02
# The factor for a reading that the text layer lacks. A printed one gets no bonus, as it may be another field's.
UNPRINTED = 0.4
# A long text is less probable without being less right, so its probability is normalised to this many characters.
_STRETCH = 12
_READINGS = 3
# The probability of a whole list of rows. It is low and fixed, so that their sum decides and not the model's score.
_WHOLE_LIST = 0.1


@dataclass(frozen=True)
class ModelSource:
    """
    Asks the model for the fields of one document.

    Args:
        document: The document's pages.
        query: The settings for reading them. Its questions are ignored.
        cache: The cache of pages, which calls share.
        locale: The document's locale, if it is known.
        language: The code of the document's language, if `in_its_language` has detected it.
        pages_read: The pages that `read` has shown to the model so far. It is updated in place.
    """

    document: Pages
    query: Query
    cache: PageCache
    locale: babel.Locale | None
    language: str | None = None
    pages_read: set[int] = field(default_factory=set)

    def of(self, part: Part) -> "ModelSource":
        """Return a source for only `part` of the document, with no pages read yet."""
        return replace(self, document=self.document.part(part.numbers, part.region), pages_read=set())

    def page(self, number: int) -> PreparedPage:
        """Return the page with this `number`, prepared for the model."""
        return self.document.page(number, self.query.reading)

    def in_its_language(self, specs: Mapping[str, FieldSpec]) -> "ModelSource":
        """
        Return a source that knows the document's language, which the model is asked for on the first page.

        A small model finds "Rechnungsnummer" far more often if it is asked for that than for the invoice number.
        Nothing is asked unless one of `specs` has a `question_in` for a language other than English.
        """
        names = {ENGLISH.languages[code]: code for spec in specs.values() for code in ("en", *spec.question_in)}
        if len(names) < 2:
            return self
        (reading,) = self._ask(self.document.numbers[0], {"What is the language of the document?": "|".join(names)})
        return replace(self, language=names.get(reading.text))

    def read(self, specs: Mapping[str, FieldSpec]) -> Candidates:
        """
        Ask for all the fields in `specs` at once, except rows, and return the candidates for each.

        Each wording of a field's question has an equal vote.
        """
        asked = {name: self._questions(name, spec) for name, spec in specs.items() if not spec.fields}
        patterns: dict[str, str | None] = {}
        for name, questions in asked.items():
            # A question that fields of different types share is left unconstrained.
            regex = specs[name].regex
            patterns |= {question: regex if patterns.get(question, regex) == regex else None for question in questions}
        reading = replace(self.query.reading, top_k=_READINGS, patterns=_given(patterns))
        query = replace(self.query, questions=tuple(patterns), reading=reading, min_score=0, min_confidence=0)
        answers = dict(zip(patterns, answer_in(self.document, query, self.cache) if patterns else (), strict=True))
        self.pages_read.update(number for best, *_ in answers.values() for number in best.pages_read)
        amounts = (questions for name, questions in asked.items() if specs[name].type == "amount")
        mark = usual_decimal_mark(answer.text for own in amounts for each in own for answer in answers[each])
        return {
            name: [
                self._candidate(specs[name], answer, 1 / len(questions), mark)
                for question in questions
                for answer in answers[question]
                if answer.text
            ]
            for name, questions in asked.items()
        }

    def read_rows(self, name: str, spec: FieldSpec, totals: Mapping[str, FieldSpec]) -> list[Candidate]:
        """
        Ask the model to list a field's rows, with one pass for each page, since rows run over several.

        Args:
            name: The field's name.
            spec: The `rows` field.
            totals: The amount fields. A model reads on past a table's end, so rows that are named by their captions
                are dropped.

        Returns:
            A candidate for the whole list, and one for each shorter prefix of two rows or more, which wins only if a
            rule supports it. Without any rows the list is empty.
        """
        numbers, question, captions = self.document.numbers, rows_question(name, spec), field_captions(totals)
        self.query.check_page_count(self.document.name, len(numbers))
        rows, readings = list[Row](), dict[int, Reading]()
        for number in self.document.tracker.each("reading", numbers, len(numbers)):
            (reading,) = self._ask(number, {question: None}, instruction="", max_new_tokens=MAX_ROW_TOKENS)
            found = parse_rows(reading.text, reading.truncated, spec, self.locale)
            if found := [row for row in found if not _is_a_total(str(next(iter(row.values()))), captions)]:
                rows += found
                readings[number] = reading
        if not rows:
            return []
        text, (number, first) = "\n".join(each.text for each in readings.values()), next(iter(readings.items()))
        whole = Candidate(Parsed(rows), text, "model", _WHOLE_LIST, number, is_scored=first.probability is not None)
        doubts = ("cut short",) * any(each.truncated for each in readings.values())
        doubts += ("a single row may only repeat the total",) * (len(rows) == 1)
        starts = (replace(whole, parsed=Parsed(rows[:end]), probability=0) for end in range(2, len(rows)))
        return [replace(whole, doubts=doubts), *starts]

    def checked(
        self, read: Candidates, known: Candidates, specs: Mapping[str, FieldSpec], rules: Sequence[Rule]
    ) -> Candidates:
        """
        Verify the values for which the model's candidate is winning.

        Unsure dates and numbers are re-read up close, values that seem invented are dropped or flagged, and the
        winners are located on their pages.

        Args:
            read: The model's candidates, as the method `read` returns them.
            known: The other sources' candidates, which compete with them.
            specs: The fields to verify.
            rules: The schema's rules.

        Returns:
            The model's candidates after these checks.
        """
        read = _without_accounts(read, specs)
        for name, choice in self._leading(choose(merged(known, read), rules), specs):
            spec = specs[name]
            # A close-up costs as much as a page, and a person checks an optional value in any case.
            if choice.margin < CLOSER_BELOW.get(spec.type, -math.inf) and not (spec.optional and spec.has_captions):
                read[name] = self._looked_closer(name, spec, read[name], choice)
        choices = choose(merged(known, read), rules)
        for name, choice in self._leading(choices, specs):
            others = {other: each for other, each in choices.items() if other != name}
            read[name] = self._if_there(name, specs[name], read[name], choice, others)
        for name, choice in self._leading(choose(merged(known, read), rules), specs):
            read[name] = self._located(name, specs[name], read[name], choice)
        return read

    def _questions(self, name: str, spec: FieldSpec) -> tuple[str, ...]:
        return (*spec.questions(name), *filter(None, [spec.question_in.get(self.language or "")]))

    def _leading(self, choices: Mapping[str, Choice], specs: Mapping[str, FieldSpec]) -> Iterator[tuple[str, Choice]]:
        return ((name, each) for name, each in choices.items() if name in specs and each.candidate.source == "model")

    def _candidate(self, spec: FieldSpec, answer: Answer, share: float, mark: str | None = None) -> Candidate:
        """
        Convert `answer` to a candidate whose probability is scaled by `share`, its question's part of the vote.

        `mark` is the decimal mark of the document's amounts, if any of them has cents.
        """
        parsed = parse(spec.type, answer.text, self.locale, spec.choices, spec.pattern, mark)
        if spec.type == "yes_no" and spec.captions:
            parsed = Parsed(any(Captions({True: spec.captions}).in_text(answer.text)))
        elif spec.type == "identifier" and spec.term and is_account_number(answer.text):
            parsed = None
        elif spec.type == "amount" and spec.term and parsed and parsed.value and not _is_money(answer.text):
            # This is probably a rate, a postcode or a customer's number, unless the document prints no cents at all.
            parsed = None if mark or "%" in answer.text else replace(parsed, doubt="it has no cents and no currency")
        # Answers of these types are in the schema's words, which the page need not print.
        is_unprinted = answer.evidence.is_printed is False and spec.type not in ("choice", "yes_no", "currency")
        doubts = ("not in the text layer",) * is_unprinted + ("cut short",) * answer.truncated
        probability = share * _weight(answer.text, answer.score) * (UNPRINTED if is_unprinted else 1)
        return Candidate(
            parsed or Parsed(None),
            answer.text,
            "model",
            probability,
            answer.page,
            None,
            doubts,
            answer.score is not None,
        )

    def _ask(
        self, number: int, patterns: Mapping[str, str | None], instruction: str | None = None, **settings: int
    ) -> list[Reading]:
        """Return the best reading of a page for each question, a key of `patterns`. A blank page gives empty ones."""
        options = replace(self.query.reading.with_defaults(**settings), patterns=_given(patterns))
        options = replace(options, instruction=instruction) if options.instruction is None else options
        if (sheet := self.page(number).sheet) is None:
            return [Reading("") for _ in patterns]
        return [best for best, *_ in self.document.read(sheet, tuple(patterns), options)]

    def _located(self, name: str, spec: FieldSpec, read: list[Candidate], choice: Choice) -> list[Candidate]:
        """Return `read` with the box of its `choice`, if that is printed, on every candidate from the same page."""
        number, box, _ = self._place(name, spec, read, choice)
        return [replace(each, box=box) if each.page == number else each for each in read]

    def _place(
        self, name: str, spec: FieldSpec, read: list[Candidate], choice: Choice
    ) -> tuple[int, Box | None, Relevance | None]:
        """
        Return the page of `choice`, its box if it is printed there, and that page's relevance to the field's question.

        A value computed from a rule has no position of its own, so the model's best reading stands for it.
        """
        reading = choice.candidate if choice.candidate.text else max(read, key=lambda each: each.probability)
        assert reading.page is not None
        words = self.page(reading.page).words
        if not has_text(text_of(words)) and self.query.may_recognize(self.document.reader):
            words = self.document.whole_page(reading.page, ocr=True).words
        relevance = relevance_of(words, spec.question_in.get(self.language or "", spec.questions(name)[0]))
        return reading.page, evidence_for(reading.text, words, relevance).box, relevance

    def _looked_closer(self, name: str, spec: FieldSpec, read: list[Candidate], choice: Choice) -> list[Candidate]:
        """
        Return `read` with the answers from an enlarged band of the page added, and the votes renormalised.

        The band spans the page's width, which keeps the value's caption beside it.
        """
        number, box, relevance = self._place(name, spec, read, choice)
        # A misread value is not printed, but the right one is likeliest to stand by the question's words.
        box = box or (relevance.best_box if relevance else None)
        if box is None:
            return read
        page, options, questions = self.page(number), self.query.reading, self._questions(name, spec)
        mark = usual_decimal_mark(each.text for each in read)
        if any(word.is_drawn for word in page.words) and not all(each.doubts for each in read):
            # A value that the text layer confirms was not misread, so a close-up would only repeat it.
            return read
        middle, reach = (box[1] + box[3]) / 2, max(box[3] - box[1], LEAST_BAND * page.size[1]) * 0.75
        compression = options.compression
        compression = replace(compression, print_size=CLOSE_PRINT_SIZE) if compression.sift else compression
        # A band is read only once, so it must not evict from the cache a page that will be asked again.
        patterns = _given(dict.fromkeys(questions, spec.regex))
        options = replace(options, compression=compression, patterns=patterns, own_pages=None)
        band, closer = self.document.page(number, options, (middle - reach, middle + reach)), []
        for best, *_ in self.document.read(band.sheet, questions, options) if band.sheet else ():
            if _weight(best.text, best.probability) >= MISSED_BELOW:
                evidence = evidence_for(best.text, page.words, None)
                answer = Answer(best.text, best.probability, number, best.cost, evidence=evidence)
                closer.append(self._candidate(spec, answer, CLOSER_WEIGHT / len(questions), mark))
        votes = 1 + CLOSER_WEIGHT * len(closer) / len(questions)
        return [replace(each, probability=each.probability / votes) for each in (*read, *closer)]

    def _if_there(
        self, name: str, spec: FieldSpec, read: list[Candidate], choice: Choice, others: Mapping[str, Choice]
    ) -> list[Candidate]:
        """Return `read`, emptied or flagged if the model may have invented its `choice` or copied one of `others`."""
        copied = [each for each in others.values() if value_key(each.value) == value_key(choice.value)]
        if _is_invented(spec, choice, copied):
            return [replace(each, parsed=Parsed(None)) for each in read]
        if not spec.optional or spec.type == "yes_no" or self._is_confirmed(spec, choice, others):
            return read
        if spec.has_captions:
            # Captions may be in any language, so the model cannot be asked whether one is printed. A repeated amount
            # may be real: without tax, the net is the total.
            is_absent = bool(copied) and spec.type != "amount"
        elif self._is_captioned(spec.caption(name), choice.candidate.page or 1):
            return read
        else:
            is_absent = bool(copied) or choice.value == 0 or not choice.is_sure
        return (
            [] if is_absent else [replace(each, doubts=(*each.doubts, "may not be on the document")) for each in read]
        )

    def _is_confirmed(self, spec: FieldSpec, choice: Choice, others: Mapping[str, Choice]) -> bool:
        """Return whether a sum, check digits or the currency sign of an amount confirms `choice`."""
        if spec.type == "currency":
            signs = filter(None, (each.candidate.parsed.currency for each in others.values()))
            return Parsed(choice.value) in (currency_of(sign, self.locale) for sign in signs)
        is_checked = spec.type in ("iban", "vat_number") and not choice.candidate.parsed.doubt
        return is_checked or choice.margin > choice.support

    def _is_captioned(self, caption: str, number: int) -> bool:
        """
        Return whether `caption` is printed on the page, by the text layer or else by asking the model.

        A small model invents a value that is not there, but mostly knows whether its caption is.
        """
        if find_printed(caption, self.page(number).words):
            return True
        (reading,) = self._ask(number, {f'Is the word "{caption}" printed here? Yes or no?': PATTERNS["yes_no"]})
        return not reading.text.lower().startswith("no")


def _without_accounts(read: Candidates, specs: Mapping[str, FieldSpec]) -> Candidates:
    """
    Drop the identifier candidates that the model also gave as a VAT number or an IBAN.

    This catches misread ones, which fail their check digits and so escape `is_account_number`.
    """
    own = (each for name, spec in specs.items() if spec.type in ("iban", "vat_number") for each in read.get(name, ()))
    accounts = {bare(each.text) for each in own if re.match(r"[A-Z]{2} ?\d{8}", each.text)}
    numbers = (name for name, spec in specs.items() if spec.type == "identifier" and spec.term)
    return read | {name: [each for each in read[name] if bare(each.text) not in accounts] for name in numbers}


def _is_money(text: str) -> bool:
    return any(each.is_money for each in find_amounts(normalized(text), None))


def _is_a_total(title: str, captions: Captions[tuple[str, bool]]) -> bool:
    """Return whether captions of totals take up most of a row's `title`."""
    return 2 * sum(end - start for (start, end), _ in captions.in_text(title)) > sum(map(str.isalpha, title))


def _is_invented(spec: FieldSpec, choice: Choice, copied: Sequence[Choice]) -> bool:
    """
    Return whether `choice` has almost no support, or is an unsure text that another field has with a larger margin.

    Asked for a text that is not there, a model often repeats another field's with a lower probability.
    """
    is_copy = spec.type == "text" and not choice.is_sure and any(each.margin > choice.margin for each in copied)
    return is_copy or (bool(choice.candidate.text) and choice.support < INVENTED_BELOW)


def _weight(text: str, score: float | None) -> float:
    return float((1 if score is None else score) ** min(_STRETCH / max(len(text), 1), 1))


def _given(patterns: Mapping[str, str | None]) -> dict[str, str]:
    return {question: pattern for question, pattern in patterns.items() if pattern}
