"""Candidates from a model, which bears out the values that the words suggest and finds those that they do not."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ...answering.answer import Query, answer_in
from ...answering.looks import PageJob, read_pages
from ...answering.pages import Pages
from ...answering.printed import bare
from ...answering.selection import Answer
from ...documents.words import normalized
from ...readers.page_cache import PageCache
from ...readers.reader import ReadingOptions
from ..amounts import find_amounts, usual_decimal_mark
from ..captions import Captions
from ..choosing import Candidate, Candidates, Choice, Evidence, value_key
from ..row_text import MAX_ROW_TOKENS, parse_rows, rows_question
from ..schema import FieldSpec, Term
from ..values import Parsed, find_values, is_account_number, is_checked, parse
from .parties import is_name, without_legal_form
from .printed_text import PrintedText

# With a lower probability than this, the model has invented a value that merely fits the pattern.
INVENTED_BELOW = 0.02
# The factor for a reading that the page's words lack. A printed one gets no bonus, as it may be another field's.
UNPRINTED = 0.4
# A long text is less probable without being less right, so its probability is normalised to this many characters.
_STRETCH = 12
_READINGS = 3
# The share of a vote that a second opinion has. Where the two differ, the layout is more often right.
_SECOND_OPINION = 0.5


@dataclass(frozen=True)
class ModelSource:
    """
    Asks the model for the fields of one document.

    Args:
        document: The document's pages.
        query: The settings for reading them. Its questions are ignored.
        cache: The cache of pages, which calls share.
        text: The document's words.
        parties: The fields that hold the seller's and the buyer's names.
    """

    document: Pages
    query: Query
    cache: PageCache
    text: PrintedText
    parties: frozenset[str]

    def read(self, specs: Mapping[str, FieldSpec], known: Mapping[str, Choice]) -> Candidates:
        """
        Ask for the fields in `specs`, and return the model's candidates for each.

        Args:
            specs: The fields to ask for.
            known: The other sources' choices. A field that has one gets a single look at that page. The others get the
                whole search, in which each wording of the question has an equal vote.
        """
        plain = {name: spec for name, spec in specs.items() if not spec.fields}
        suggested = {name: known[name].candidate for name in plain if name in known and known[name].candidate.page}
        answers = self._second_opinions(plain, suggested)
        answers |= self._searches({name: spec for name, spec in plain.items() if name not in suggested})
        amounts = (each.text for name, own in answers.items() if plain[name].type == "amount" for each, _ in own)
        mark = self.text.decimal_mark or usual_decimal_mark(amounts)
        read = {
            name: [self._candidate(plain[name], answer, share, mark) for answer, share in own if answer.text]
            for name, own in answers.items()
        }
        names = [each.candidate for name, each in known.items() if name in self.parties]
        for name in read.keys() & self.parties:
            read[name] = [_spelt_out(each, names) for each in read[name]]
        rows = {name: list(self._rows(name, spec)) for name, spec in specs.items() if spec.fields}
        return _without_copies(read, plain, known) | rows

    def _second_opinions(
        self, specs: Mapping[str, FieldSpec], suggested: Mapping[str, Candidate]
    ) -> dict[str, list[tuple[Answer, float]]]:
        """Ask once for each `suggested` value, on its page. Return each field's answers with their share of a vote."""
        questions = {name: _question_about(name, specs[name], each) for name, each in suggested.items()}
        by_page: dict[int, list[str]] = {}
        for name, each in suggested.items():
            by_page.setdefault(each.page or 1, []).append(name)
        jobs = [
            PageJob(number, asked := [questions[name] for name in names], asked) for number, names in by_page.items()
        ]
        options = self._options([(question, _form_of(specs[name])) for name, question in questions.items()])
        # The values that are asked about have been checked against their pixels already.
        found = (
            itertools.chain(*read_pages(self.document, jobs, options, ocr=False, checks_text=False)) if jobs else ()
        )
        pairs = zip(itertools.chain(*by_page.values()), found, strict=True)
        return {name: [(each, _SECOND_OPINION) for each in own.answers[:1]] if own else [] for name, own in pairs}

    def _searches(self, specs: Mapping[str, FieldSpec]) -> dict[str, list[tuple[Answer, float]]]:
        """Ask all wordings of the questions for `specs`. Return each field's answers with their share of a vote."""
        wordings = {name: self._wordings(name, spec) for name, spec in specs.items()}
        asked = [(question, specs[name].regex) for name, own in wordings.items() for question in own]
        questions = tuple(dict(asked))
        reading = replace(self._options(asked), top_k=_READINGS)
        query = replace(self.query, questions=questions, reading=reading, min_score=0, min_confidence=0)
        answers = dict(zip(questions, answer_in(self.document, query, self.cache) if questions else (), strict=True))
        return {
            name: [(answer, 1 / len(own)) for question in own for answer in answers[question]]
            for name, own in wordings.items()
        }

    def _wordings(self, name: str, spec: FieldSpec) -> tuple[str, ...]:
        """Return a field's questions, with those in other languages whose last word is printed in the document."""
        printed = bare(" ".join(line.text for line in self.text.lines))
        return *spec.questions(name), *(
            each for each in spec.question_in.values() if bare(each.split()[-1]) in printed
        )

    def _options(self, asked: list[tuple[str, str | None]]) -> ReadingOptions:
        """Return settings that hold the answer to each question in `asked` to the pattern beside it."""
        patterns: dict[str, str | None] = {}
        for question, pattern in asked:
            # A question that fields of different types share is left unconstrained.
            patterns[question] = pattern if patterns.get(question, pattern) == pattern else None
        return replace(self.query.reading, patterns={question: each for question, each in patterns.items() if each})

    def _candidate(self, spec: FieldSpec, answer: Answer, share: float, mark: str | None) -> Candidate:
        """Convert `answer`, with its `share` of the vote, to a candidate. `mark` is the document's decimal mark."""
        parsed = self._parsed(spec, answer.text, mark)
        score = 1 if answer.score is None else answer.score
        probability = score ** min(_STRETCH / len(answer.text), 1)
        # Answers of these types are in the schema's words, which the page need not print.
        is_unprinted = answer.evidence.is_printed is False and spec.type not in ("choice", "yes_no", "currency")
        doubts = ("not among the page's words",) * is_unprinted + ("cut short",) * answer.truncated
        if parsed is None or probability < INVENTED_BELOW:
            parsed = Parsed(None)
        return Candidate(
            parsed,
            answer.text,
            "model",
            share * probability * (UNPRINTED if is_unprinted else 1),
            Evidence.MODEL | (Evidence.CHECK_DIGITS if is_checked(spec.type, parsed) else Evidence.NONE),
            answer.page,
            answer.box,
            doubts,
            is_scored=answer.score is not None,
        )

    def _parsed(self, spec: FieldSpec, text: str, mark: str | None) -> Parsed | None:
        if spec.type == "yes_no" and spec.captions:
            return Parsed(any(Captions({True: spec.captions}).in_text(text)))
        if spec.type == "identifier" and spec.term and is_account_number(text):
            return None
        if spec.term in (Term.SELLER, Term.BUYER) and self.text.lines and not is_name(self.text, text):
            return None
        if spec.type == "date" and (dates := list(find_values("date", normalized(text), self.text.locale))):
            return dates[-1 if spec.range_end else 0][0]
        parsed = parse(spec.type, text, self.text.locale, spec.choices, spec.pattern, mark)
        is_money = any(each.is_money for each in find_amounts(normalized(text), None))
        if (
            spec.type == "amount"
            and spec.has_captions
            and parsed
            and parsed.value
            and not is_money
            and (mark or "%" in text)
        ):
            # This is a rate, a postcode or a customer's number, since the document's amounts have cents.
            return None
        return parsed

    def _rows(self, name: str, spec: FieldSpec) -> Iterator[Candidate]:
        """Ask the model to list a field's rows, page by page, and yield the list if there is any."""
        numbers, question = self.document.numbers, rows_question(name, spec)
        self.query.check_page_count(self.document.name, len(numbers))
        options = self.query.reading.with_defaults(max_new_tokens=MAX_ROW_TOKENS)
        options = replace(options, instruction=options.instruction or "")
        sheets = (
            self.document.page(each, options).sheet
            for each in self.document.tracker.each("reading", numbers, len(numbers))
        )
        readings = [self.document.read(sheet, [question], options)[0][0] for sheet in sheets if sheet is not None]
        rows = [row for each in readings for row in parse_rows(each.text, each.truncated, spec, self.text.locale)]
        doubts = ("cut short",) * any(each.truncated for each in readings)
        # A single row may only repeat the total, so their agreeing shows nothing.
        evidence = Evidence.MODEL if len(rows) > 1 else Evidence.NONE
        if rows:
            text, is_scored = "\n".join(each.text for each in readings), readings[0].probability is not None
            yield Candidate(Parsed(rows), text, "model", 0.1, evidence, numbers[0], None, doubts, is_scored=is_scored)


def _question_about(name: str, spec: FieldSpec, suggested: Candidate) -> str:
    """Word the question as the page does: a small model finds "Rechnungsnummer" far more often if asked for that."""
    caption, own = suggested.caption, Captions({True: spec.captions})
    if not caption or spec.type in ("text", "yes_no", "choice"):
        return spec.questions(name)[0]
    if not any(Captions({True: spec.loose_captions}).in_text(caption)) or any(own.in_text(caption)):
        return f"What is the {caption}?"
    # A loose caption, such as "Facture" or "vom", does not name the value.
    wordings = {"identifier": f"What is the {caption} number?", "date": f"What is the date after {caption}?"}
    return wordings.get(spec.type, spec.questions(name)[0])


def _form_of(spec: FieldSpec) -> str | None:
    # Asked for a period by its caption, a model writes both its ends.
    return f"(?:{spec.regex})(?: ?- ?(?:{spec.regex}))?" if spec.type == "date" else spec.regex


def _spelt_out(reading: Candidate, names: Sequence[Candidate]) -> Candidate:
    """Give `reading` the value of the printed name whose legal form it leaves out, if it is such a name."""
    for name in names:
        if reading.value and bare(reading.value) == bare(without_legal_form(name.value)):
            return replace(reading, parsed=name.parsed)
    return reading


def _without_copies(read: Candidates, specs: Mapping[str, FieldSpec], known: Mapping[str, Choice]) -> Candidates:
    """
    Drop the readings that repeat another field's known value or likelier reading, unless it is known as their own.

    Asked for what is not there, a model copies something else. Amounts may repeat: without tax, the net is the total.
    """
    weights = [(name, each.value, math.inf) for name, each in known.items()]
    for name, own in read.items():
        weights += [
            (name, each.value, each.probability if specs[name].optional else 1 + each.probability) for each in own
        ]

    def is_copy(name: str, own: Candidate) -> bool:
        key = value_key(own.value)
        if specs[name].type in ("amount", "integer", "yes_no"):
            return False
        if name in known and value_key(known[name].value) == key:
            return False
        weight = own.probability if specs[name].optional else 1 + own.probability
        return any(each > weight for other, value, each in weights if other != name and value_key(value) == key)

    return {name: [each for each in own if not is_copy(name, each)] for name, own in read.items()}
