"""A document's record with a person's corrections in it, and what those teach about further documents."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import babel

from ..answering.progress import ProgressTracker
from ..documents.document import DocumentOptions
from ..documents.workers import Workers
from ..extraction.choosing import value_key
from ..extraction.drafts import text_layers
from ..extraction.record import Extraction, Field, Record
from ..extraction.schema import FieldSpec, Schema, Term
from ..extraction.sources.corrections import LearnedRule, rule_from_correction
from ..extraction.sources.printed_text import PrintedText, field_captions
from ..extraction.values import Parsed
from ..tables.field_cells import currency_column, typed_cell
from .remote import File, readable

# The name under which a row's corrections list the doubts from other documents that a person has dismissed.
DISMISSED = "(dismissed)"


def corrected(record: Record, typed: Mapping[str, Any], schema: Schema, locale: babel.Locale | None) -> Record:
    """`record` with the values that were `typed`, by their columns. A list of rows has `None` for a deleted one."""
    fields = dict(record)
    for name, spec in schema.fields.items():
        if name in typed and (not spec.fields or isinstance(typed[name], list)):
            fields[name] = _corrected(name, spec, record[name], typed[name], locale)
        if currency_column(name) in typed and (parsed := fields[name].parsed):
            fields[name] = replace(fields[name], parsed=replace(parsed, currency=typed[currency_column(name)]))
    return fields


def _corrected(name: str, spec: FieldSpec, read: Field, cell: Any, locale: babel.Locale | None) -> Field:
    """The value keeps the place and the currency of the candidate that it is, and shows its order of dates."""
    doubts: tuple[str, ...] = ()
    try:
        parsed = typed_cell(name, spec, [row for row in cell if row] if spec.fields else cell, locale)
    except ValueError:
        parsed, doubts = Parsed(cell), (f"what was typed is no {spec.type.replace('_', ' ')}",)
    candidates = [each for each in (replace(read, others=()), *read.others) if each.parsed]
    key = parsed and value_key(parsed.value)
    same = next(
        (each for each in candidates if each.parsed and key in (value_key(each.value), each.parsed.swapped or ())),
        None,
    )
    if parsed and (origin := (same or read).parsed):
        order = parsed.value == origin.value if same and origin.swapped else origin.is_day_first if same else None
        parsed = replace(parsed, currency=parsed.currency or origin.currency, is_day_first=order)
    others = () if spec.fields else tuple(each for each in candidates if each is not same)
    return replace(same or read, parsed=parsed, confidence=1.0, doubts=doubts, source="correction", others=others)


def rules_from_corrections(
    file: File,
    found: Extraction,
    names: Sequence[str],
    schema: Schema,
    locale: babel.Locale | None,
    options: DocumentOptions,
) -> dict[str, LearnedRule]:
    """By field, what those with these `names` teach in the corrected document `found`. A scan teaches nothing."""
    issuer = found.record.get(schema.name_of(Term.SELLER) or "")
    if issuer is None or issuer.doubts or not isinstance(issuer.value, str) or not found.pages:
        return {}
    with Workers().open(readable(file), options) as apply:
        layers = text_layers(apply, ProgressTracker(), schema, found.pages)
    text = PrintedText([line for lines in layers.values() for line in lines or ()], field_captions({}), locale)
    values = {name: found.record[name].value for name in names if name in schema.fields}
    learned_rules = {
        name: rule_from_correction(text, issuer.value, name, schema.fields[name], each)
        for name, each in values.items()
        if each is not None
    }
    return {name: each for name, each in learned_rules.items() if each}
