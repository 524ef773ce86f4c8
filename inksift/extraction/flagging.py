"""Turning candidates into a record: each field's winning value, and the reasons why a person should check it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from .choosing import Candidate, Choice, choose, value_key
from .drafts import Draft
from .record import Field, Record, date_order, settled
from .rules import Rule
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
    rules = schema.parsed_rules()
    choices = choose(draft.candidates, rules)
    record = {
        name: _field(spec, choices.get(name), draft.candidates.get(name, ())) for name, spec in schema.fields.items()
    }
    order = date_order([record]) if draft.is_day_first is None else draft.is_day_first
    record = record if order is None else settled(record, order)
    values = {name: each.value for name, each in choices.items()} | {name: each.value for name, each in record.items()}
    return {
        name: field.doubting(*_broken_rules(name, schema, record, values), *draft.doubts)
        if field.value is not None
        else field
        for name, field in record.items()
    }


def _field(spec: FieldSpec, choice: Choice | None, candidates: Sequence[Candidate]) -> Field:
    if choice is None:
        unread = max(candidates, key=lambda each: each.probability).text if candidates else ""
        # Few invoices lack a net, a tax or a buyer, so a model that gave none has more likely missed it.
        is_expected = not spec.optional or (unread and spec.term in (Term.NET, Term.TAX, Term.BUYER))
        return Field(text=unread, doubts=("not found",)) if is_expected else Field()
    best = choice.candidate
    confidence = round(1 / (1 + math.exp(_SLOPE * (_EVEN_MARGIN - choice.margin))), 3) if best.is_scored else None
    field = Field(replace(best.parsed, doubt=None), best.text, confidence, best.page, best.box, source=best.source)
    field = replace(field, others=() if spec.fields else _others(choice, candidates))
    is_unsure = not (choice.is_sure or spec.fields)
    return field.doubting(*best.doubts, *filter(None, [best.parsed.doubt]), *["unsure"] * is_unsure)


def _others(choice: Choice, candidates: Sequence[Candidate]) -> tuple[Field, ...]:
    """Return the likeliest values other than the winner, for a person to choose from."""
    others: dict[object, Field] = {}
    for each in sorted(candidates, key=lambda each: -each.probability):
        if each.value is not None and (key := value_key(each.value)) != value_key(choice.value):
            others.setdefault(key, Field(each.parsed, each.text, None, each.page, each.box, source=each.source))
    return tuple(others.values())[:_MOST_OTHERS]


def _broken_rules(name: str, schema: Schema, record: Record, values: Mapping[str, object]) -> Iterator[str]:
    spec, field = schema.fields[name], record[name]
    own = [rule for rule in schema.parsed_rules() if name in rule.names]
    if spec.fields:
        if not (own and all(rule.holds(values) for rule in own)) and (own or field.source != "xml"):
            yield "no sum bears the rows out"
        for rule in map(Rule.parse, spec.rules):
            if broken := [at for at, row in enumerate(field.value, start=1) if rule.holds(row) is False]:
                yield f"row {broken[0]} breaks the rule {rule.text}"
        return
    # A date that could be swapped breaks a rule only if it does so both ways.
    readings = [field.value, *filter(None, [field.parsed and field.parsed.swapped])]
    for rule in own:
        # A helper or a doubtful optional field is often absent from the page, and then invented by the model. A rule
        # that uses one influences the choice, but flags nothing.
        others = [other for other in rule.names if other != name]
        is_firm = all(
            other in record
            and not schema.fields[other].fields
            and not (schema.fields[other].optional and record[other].doubts)
            for other in others
        )
        if is_firm and all(rule.holds({**values, name: each}) is False for each in readings):
            yield f"breaks the rule {rule.text}"
