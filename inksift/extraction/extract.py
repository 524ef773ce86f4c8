"""The way from a document and a schema to a record: ask, choose, look closer, and flag."""

import math
from dataclasses import dataclass, replace
from typing import Any

import babel

from ..answering.answer import Query, answer_in, open_pages
from ..answering.pages import KEPT_PAGES
from ..answering.weighing import Answer
from ..readers.engine import Engine
from ..readers.page_cache import PageCache
from ..readers.recent import Recent
from .choosing import Ballot, Choice, Vote, choose
from .looking import Looker, held
from .record import Field, Record
from .rows import read_rows
from .rules import Rule
from .schema import FieldSpec, Schema
from .values import Parsed, parse

# A value is doubtful under this margin over the next one, and an optional one that lacks its caption is dropped.
DOUBTFUL_BELOW = 0.5
# The margin under which each type gets a closer look. No sum can tell that a date or a number was misread.
CLOSER_BELOW = {"date": 0.85, "identifier": 0.85, "integer": DOUBTFUL_BELOW, "amount": DOUBTFUL_BELOW}
# A closer look counts as this many readings. If it is this unlikely, the band has missed the value.
CLOSER_WEIGHT, MISSED_BELOW = 2, 0.3
# With less support than this, the model has merely filled in the pattern.
INVENTED_BELOW = 0.02
# The margin at which half the values are right, and how fast that share grows.
_EVEN_MARGIN, _SLOPE = 0.2, 5.0
_CANDIDATES = 3


@dataclass(frozen=True)
class Extractor:
    """Its `schema` and `locale` hold for any number of documents."""

    schema: Schema
    locale: babel.Locale | None = None

    def extract(self, engine: Engine, query: Query, cache: PageCache) -> Record:
        """The fields of the query's document. Dates that could be read either way are left for `settled`."""
        specs = {name: spec for name, spec in self.schema.asked.items() if spec.type != "rows"}
        patterns = {question: spec.regex for name, spec in specs.items() for question in spec.questions(name)}
        own_pages = Recent[Any](KEPT_PAGES, lambda page: page.size)
        options = replace(query.reading, top_k=1, locate=False, ground=False, own_pages=own_pages)
        reading = replace(options, top_k=_CANDIDATES, patterns=held(patterns))
        query = replace(query, questions=tuple(patterns), reading=reading, min_score=0, min_confidence=0)
        with open_pages(engine, query, cache) as document:
            answers = dict(zip(patterns, answer_in(document, query, cache), strict=True))
            ballots = {name: self._ballot(name, spec, answers) for name, spec in specs.items()}
            looker, rules = Looker(document, options), self.schema.parsed_rules()
            read = sorted({number for best, *_ in answers.values() for number in best.pages_read})
            for name, spec in (pair for pair in self.schema.fields.items() if pair[1].type == "rows"):
                rows, listed = read_rows(looker, read if patterns else document.numbers, name, spec, self.locale)
                ballots[name] = Ballot((Vote("", listed, Parsed(rows)),) if listed else (), 1)
            first = choose(ballots, rules)
            boxes = {name: looker.locate(vote) for name, vote in self._votes_to_locate(first, ballots).items()}
            for name, box in boxes.items():
                # What the text layer has was not misread. A closer look would only say it again.
                is_spelt_right = (vote := first[name].vote) is not None and vote.answer.is_printed
                if box and not is_spelt_right and first[name].margin < CLOSER_BELOW.get(specs[name].type, -math.inf):
                    ballots[name] = self._looked_closer(looker, name, ballots[name], first[name], box)
            choices = choose(ballots, rules)
            record = {
                name: self._field(looker, name, choices, ballots[name], first.get(name), boxes.get(name))
                for name in self.schema.fields
            }
        return self._checked(record, {name: each.parsed.value for name, each in choices.items()}, rules)

    def _vote(self, spec: FieldSpec, question: str, answer: Answer) -> Vote:
        return Vote(question, answer, parse(spec.type, answer.text, self.locale, spec.choices, spec.pattern))

    def _ballot(self, name: str, spec: FieldSpec, answers: dict[str, list[Answer]]) -> Ballot:
        questions = spec.questions(name)
        found = [(question, each) for question in questions for each in answers[question] if each.text]
        if spec.type in ("choice", "yes_no"):
            # These are the schema's words, which no page need print.
            found = [(question, replace(each, is_printed=None)) for question, each in found]
        return Ballot(tuple(self._vote(spec, *pair) for pair in found), len(questions))

    def _votes_to_locate(self, choices: dict[str, Choice], ballots: dict[str, Ballot]) -> dict[str, Vote]:
        """A value that only a sum gave is most likely beside the one that was read."""
        names = (name for name, spec in self.schema.fields.items() if name in choices and spec.type != "rows")
        return {name: choices[name].vote or max(ballots[name].votes, key=lambda vote: vote.weight) for name in names}

    def _looked_closer(
        self, looker: Looker, name: str, ballot: Ballot, choice: Choice, box: tuple[int, ...]
    ) -> Ballot:
        spec, vote = self.schema.fields[name], choice.vote or max(ballot.votes, key=lambda vote: vote.weight)
        answers = looker.closer(vote.answer, box, questions := spec.questions(name), spec.regex)
        votes = [self._vote(spec, *pair) for pair in zip(questions, answers, strict=False)]
        votes = [each for each in votes if each.weight >= MISSED_BELOW] * CLOSER_WEIGHT
        return Ballot((*ballot.votes, *votes), ballot.rounds + len(votes))

    def _field(
        self,
        looker: Looker,
        name: str,
        choices: dict[str, Choice],
        ballot: Ballot,
        first: Choice | None,
        box: tuple[int, ...] | None,
    ) -> Field:
        spec, likeliest = self.schema.fields[name], max(ballot.votes, key=lambda vote: vote.weight, default=None)
        choice, unread = choices.get(name), likeliest.answer.text if likeliest else ""
        if choice is None or likeliest is None or self._is_invented(name, choices):
            return Field() if spec.optional else Field(text=unread, doubts=("not found",))
        answer = (choice.vote or likeliest).answer
        if choice.vote and not spec.fields and first and choice.vote != first.vote:
            box = answer.box or looker.locate(choice.vote)
        confidence = (
            None if answer.score is None else round(1 / (1 + math.exp(_SLOPE * (_EVEN_MARGIN - choice.margin))), 3)
        )
        field = Field(choice.parsed, answer.text if choice.vote else "", confidence, answer.page, box)
        if (
            spec.optional
            and spec.type not in ("rows", "yes_no")
            and not looker.has_caption(answer.page or 1, spec.caption(name))
        ):
            is_copy = any(each.parsed.value == field.value for other, each in choices.items() if other != name)
            if is_copy or field.value == 0 or choice.margin < DOUBTFUL_BELOW:
                return Field()
            field = field.doubting("may not be on the document")
        doubts = {
            "worked out from other figures": choice.vote is None,
            "not in the text layer": choice.vote is not None and answer.is_printed is False,
            "cut short": answer.truncated,
            "unsure": choice.margin < DOUBTFUL_BELOW and not spec.fields,
        }
        return field.doubting(*(doubt for doubt, applies in doubts.items() if applies))

    def _is_invented(self, name: str, choices: dict[str, Choice]) -> bool:
        """Asked for a text that is not there, a model also repeats another field's, with less conviction."""
        own, spec = choices[name], self.schema.fields[name]
        if own.vote is None or spec.type == "rows":
            return False
        is_copy = any(each.parsed == own.parsed and each.margin > own.margin for each in choices.values())
        return own.support < INVENTED_BELOW or (spec.type == "text" and is_copy and own.margin < DOUBTFUL_BELOW)

    def _checked(self, record: Record, values: dict[str, object], rules: list[Rule]) -> Record:
        """A helper is often absent and so invented. A rule with one sways the choice, but flags only rows."""
        values, record = values | {name: field.value for name, field in record.items()}, dict(record)
        for name, field in record.items():
            own = [rule for rule in rules if name in rule.names]
            if self.schema.fields[name].type == "rows":
                # A single row may merely repeat the total.
                is_borne_out = len(field.value or ()) > 1 and bool(own) and all(rule.holds(values) for rule in own)
                record[name] = (
                    field if is_borne_out or field.value is None else field.doubting("no sum bears the rows out")
                )
                continue
            # A date that could be swapped breaks a rule only if it does so both ways.
            readings = [field.value, *filter(None, [field.parsed and field.parsed.swapped])]
            firm = (
                rule
                for rule in own
                if all(each in record and not self.schema.fields[each].fields for each in rule.names)
            )
            broken = (rule for rule in firm if all(rule.holds(values | {name: each}) is False for each in readings))
            record[name] = field.doubting(*(f"breaks the rule {rule.text}" for rule in broken))
        return record
