"""Applying a user's corrections to a document's record, and learning rules from them for further documents."""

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

# The name of a special correction, which lists the doubts that the user has dismissed. These are doubts that come from
# other documents, such as being a duplicate.
DISMISSED = "(dismissed)"


def corrected(record: Record, typed: Mapping[str, Any], schema: Schema, locale: babel.Locale | None) -> Record:
    """
    Apply a user's corrections to a record.

    Args:
        record: The record as it was extracted.
        typed: The user's values by column. In the value of a list field, `None` marks a deleted row.
        schema: The schema of the record.
        locale: The locale in which to read typed numbers and dates.

    Returns:
        A new record. A typed value that does not fit its field's type is kept, and flagged with a doubt.
    """
    fields = dict(record)
    for name, spec in schema.fields.items():
        if name in typed and (not spec.fields or isinstance(typed[name], list)):
            fields[name] = _corrected(name, spec, record[name], typed[name], locale)
        if currency_column(name) in typed and (parsed := fields[name].parsed):
            fields[name] = replace(fields[name], parsed=replace(parsed, currency=typed[currency_column(name)]))
    return fields


def _corrected(name: str, spec: FieldSpec, read: Field, cell: Any, locale: babel.Locale | None) -> Field:
    """
    Return the field `read` with the typed `cell` as its value.

    If the value equals one of the extracted candidates, it keeps that candidate's position and currency. Choosing one
    reading of an ambiguous date also records whether the document puts the day first.
    """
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
    """
    Learn from a corrected document where its issuer prints each corrected field.

    Nothing is learned from a scan, which has no text layer, or if the issuer is missing or flagged.

    Args:
        file: The file that holds the document.
        found: The document, with its corrections applied.
        names: The corrected columns. Those that are not fields of `schema` are ignored.
        schema: The schema of the document's record.
        locale: The locale in which to read the document's numbers and dates.
        options: How to open the file.

    Returns:
        The rule for each field that gives one, by field name.
    """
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
