"""Turning candidates into a record: each field's winning value, and the reasons why a person should check it."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .choosing import Candidate, Choice, value_key
from .drafts import Draft
from .record import Field, Record, date_order, settled
from .schema import FieldSpec, Schema, Term

# Confidence is a logistic function of the margin: the margin at which half the values are right, and the slope.
_EVEN_MARGIN, _SLOPE = 0.2, 5.0
_MOST_OTHERS = 3


def record_of(draft: Draft, schema: Schema) -> Record:
    """
    Build the record of `schema`'s fields from the candidates in `draft`, with their confidences and doubts.

    An ambiguous date is resolved if its own document shows the order of day and month, and is otherwise left unflagged
    for `settled`.
    """
    choices = draft.choices(schema)
    record = {
        name: _field(spec, choices.get(name), draft.candidates.get(name, ())) for name, spec in schema.fields.items()
    }
    order = date_order([record]) if draft.is_day_first is None else draft.is_day_first
    record = record if order is None else settled(record, order)
    values = {name: each.value for name, each in choices.items()} | {name: each.value for name, each in record.items()}
    for name, field in record.items():
        if field.value is not None:
            record[name] = field.doubting(*_broken_rules(name, schema, record, values), *draft.doubts)
    return record | {name: record[name].doubting(doubt) for name, doubt in _doubted_blanks(draft, schema, values)}


def _doubted_blanks(draft: Draft, schema: Schema, values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each doubtful blank with its reason, and each part of a sum that such a blank leaves unconfirmed."""
    blanks = [name for name, spec in schema.fields.items() if spec.optional and values.get(name) is None]
    for name in blanks:
        if draft.text.has_caption(name):
            yield name, "not found, although its caption is printed"
    due, date = schema.name_of(Term.DUE_DATE), values.get(schema.name_of(Term.DATE) or "")
    if due in blanks and date and draft.text.has_date_after(date):
        yield due, "not found, although a later date is printed"
    for total, *parts in filter(None, (rule.addition() for rule in schema.parsed_rules())):
        for part, other in itertools.permutations(parts):
            if part in blanks and values.get(total) is not None and values.get(other) not in (None, 0, values[total]):
                yield part, f"not found, although {total} and {other} differ"
                # Either one is missing, or the other is a line item's amount.
                if other in schema.fields:
                    yield other, f"no printed {part} completes it to the {total}"


def _field(spec: FieldSpec, choice: Choice | None, candidates: Sequence[Candidate]) -> Field:
    if choice is None:
        unread = max(candidates, key=lambda each: each.probability).text if candidates else ""
        # An invoice names its buyer, often without a caption. Few lack a net or a tax that the model has sought.
        is_expected = not spec.optional or spec.term == Term.BUYER or (unread and spec.term in (Term.NET, Term.TAX))
        return Field(text=unread, doubts=("not found",)) if is_expected else Field()
    best = choice.candidate
    confidence = round(1 / (1 + math.exp(_SLOPE * (_EVEN_MARGIN - choice.margin))), 3) if best.is_scored else None
    field = Field(replace(best.parsed, doubt=None), best.text, confidence, best.page, best.box, source=best.source)
    field = replace(field, others=() if spec.fields else _others(choice, candidates))
    return field.doubting(*best.doubts, *filter(None, [best.parsed.doubt, _lack_of_evidence(spec, choice)]))


def _lack_of_evidence(spec: FieldSpec, choice: Choice) -> str | None:
    if choice.is_sure:
        return None
    if spec.fields:
        # Of several ways to end a table, more than one may add up.
        return None if len(choice.evidence) > 1 else "no sum bears the rows out"
    return "unsure" if len(choice.evidence) <= len(choice.rival_evidence) else "nothing else bears it out"


def _others(choice: Choice, candidates: Sequence[Candidate]) -> tuple[Field, ...]:
    """Return the likeliest values other than the winner, for a person to choose from."""
    others: dict[object, Field] = {}
    for each in sorted(candidates, key=lambda each: -each.probability):
        if each.value is not None and (key := value_key(each.value)) != value_key(choice.value):
            others.setdefault(key, Field(each.parsed, each.text, None, each.page, each.box, source=each.source))
    return tuple(others.values())[:_MOST_OTHERS]


def _broken_rules(name: str, schema: Schema, record: Record, values: Mapping[str, object]) -> Iterator[str]:
    spec, field = schema.fields[name], record[name]
    if spec.fields:
        return
    # A date that could be swapped breaks a rule only if it does so both ways.
    readings = [
        {**values, name: each} for each in (field.value, *filter(None, [field.parsed and field.parsed.swapped]))
    ]

    def is_firm(other: str) -> bool:
        # A helper or a doubtful optional field is often absent from the page, and then invented by the model.
        if other not in record or schema.fields[other].fields:
            return False
        return other == name or not (schema.fields[other].optional and record[other].doubts)

    for rule in schema.parsed_rules():
        firm = [each for each in rule.alternatives() if name in each.names and all(map(is_firm, each.names))]
        if all(not rule.holds(each) and any(side.holds(each) is False for side in firm) for each in readings):
            yield f"breaks the rule {rule.text}"
