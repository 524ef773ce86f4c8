"""Applying a user's corrections to a document's record, and learning rules from them for further documents."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import babel

from ..answering.progress import ProgressTracker
from ..documents.document import DocumentOptions
from ..documents.lines import lines_of
from ..documents.workers import Workers
from ..extraction.choosing import value_key
from ..extraction.page_words import read_words
from ..extraction.record import Extraction, Field, Record
from ..extraction.schema import FieldSpec, Schema, Term
from ..extraction.sources.corrections import LearnedRule, rule_from_correction
from ..extraction.sources.printed_text import PrintedText, field_captions
from ..extraction.values import Parsed
from ..tables.field_cells import currency_column, rival_key
from ..tables.result_table import plain
from ..tables.typed_cells import typed_cell
from .remote import File, readable


def corrected(record: Record, typed: Mapping[str, Any], schema: Schema, locale: babel.Locale | None) -> Record:
    """
    Apply a user's corrections to a record, and check the schema's rules again.

    Args:
        record: The record as it was extracted.
        typed: The user's values by column, with the latest last. In a list's value, `None` marks a deleted row.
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
        for rival in typed.get(rival_key(name), ()):
            fields[name] = _contested(fields[name], rival)
    changed = [name for name in typed if name in fields and fields[name].value != record[name].value]
    return _checked_again(fields, changed, schema) if changed else fields


def _contested(field: Field, rival: Any) -> Field:
    if isinstance(rival, list):
        return field.doubting("it was also corrected elsewhere")
    others = (Field(Parsed(rival), source="correction"), *field.others)
    return replace(field, others=others).doubting(f"it was also corrected to {plain(rival) or 'nothing'} elsewhere")


def _checked_again(record: Record, changed: Sequence[str], schema: Schema) -> Record:
    """Lift the doubts of the rules that now hold, and flag the last of the `changed` fields in those that do not."""
    values = {name: each.value for name, each in record.items()}
    for rule in schema.parsed_rules():
        doubt, sides = f"breaks the rule {rule.text}", rule.alternatives()
        if rule.holds(values):
            record = {name: each.without(doubt) for name, each in record.items()}
            continue
        broken = {name for side in sides if side.holds(values) is False for name in side.names}
        for name in [name for name in changed if name in broken][-1:]:
            record[name] = record[name].doubting(doubt)
    return record


def _corrected(name: str, spec: FieldSpec, read: Field, cell: Any, locale: babel.Locale | None) -> Field:
    """
    Return the field `read` with the typed `cell` as its value.

    If the value equals one of the extracted candidates, it keeps that candidate's position and currency. Choosing one
    reading of an ambiguous date also records whether the document puts the day first.
    """
    doubts: tuple[str, ...] = ()
    try:
        parsed = typed_cell(name, spec, [row for row in cell if row] if spec.fields else cell, locale)
        doubts = (parsed.doubt,) if parsed and parsed.doubt else ()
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
        pages = read_words(apply, ProgressTracker(), found.pages, wanted=None, ocr=False)
    lines = [line for number, page in pages.items() for line in lines_of(number, page.words)]
    text = PrintedText(lines, field_captions({}), locale)
    values = {name: found.record[name].value for name in names if name in schema.fields}
    learned_rules = {
        name: rule_from_correction(text, issuer.value, name, schema.fields[name], each)
        for name, each in values.items()
        if each is not None
    }
    return {name: each for name, each in learned_rules.items() if each}
