"""`inksift eval --schema`: the accuracy of extracted fields, overall and among those that were not flagged."""

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..answering.answer import Query
from ..answering.matching import anls
from ..answering.ranking import SearchOptions
from ..extraction.choosing import value_key
from ..extraction.comparing import settled_by_issuer
from ..extraction.extract import Extractor
from ..extraction.record import Extraction, Field, Record, from_text, to_text
from ..extraction.schema import FieldSpec, Schema
from ..extraction.values import parse
from ..pipeline.document_qa import InksiftPipeline
from ..tables.field_labels import LabelledDocument
from .prediction_file import PredictionFile, Row
from .predictions import model_settings, variant_settings
from .trust import Figure, mean
from .variants import Variant

_POOLED = ("date", "amount", "integer", "identifier")


def predict_fields(
    qa: InksiftPipeline,
    extractor: Extractor,
    documents: list[LabelledDocument],
    variant: Variant,
    search: SearchOptions,
    saved: PredictionFile,
    with_plain: bool,
) -> dict[str, list[Record]]:
    """
    Extract a record from each document, reusing those that are already saved.

    A date that could be day or month first is resolved from the other dates of the same issuer.

    Args:
        qa: The pipeline that reads the documents.
        extractor: The schema and the locale to extract with.
        documents: The labelled documents.
        variant: The compression and page size to use.
        search: How to choose the pages to read in a document that has several.
        saved: The file that records are reused from and appended to.
        with_plain: Whether to also run a baseline that asks one question for each field and checks nothing.

    Returns:
        The records in the order of `documents`, keyed by a suffix for the variant's name: `""` for the full
        extraction, and `", plain questions"` for the baseline.
    """
    (model, settings), arguments = model_settings(qa), variant.call_arguments | dataclasses.asdict(search)
    settings |= variant_settings(variant) | dataclasses.asdict(search) | {"locale": str(extractor.locale)}
    ways = {"": qa.read_records} | ({", plain questions": lambda *given: _plain(qa, *given)} if with_plain else {})
    pages = [
        {"image": str(each.path), "image_sha256": hashlib.sha256(each.path.read_bytes()).hexdigest()}
        for each in documents
    ]
    requests = {
        way: [
            {"settings": settings, "question": f"records of schema {extractor.schema.digest()}{way}"} | page
            for page in pages
        ]
        for way in ways
    }
    missing = [(way, each[at]) for at in range(len(pages)) for way, each in requests.items() if each[at] not in saved]

    def read(query: Query, asked: tuple[str, Row]) -> Row:
        way, request = asked
        record = ways[way](extractor, dataclasses.replace(query, source=Path(request["image"])))
        return {"model": model, "variant": variant.name, "answer": to_text(record), "compression": {}} | request

    for row in tqdm(qa.map_documents(read, missing, **arguments), total=len(missing), unit="record"):
        saved.add([row])
    return {
        way: _own_records(documents, [from_text(saved[request]["answer"]) for request in each], extractor.schema)
        for way, each in requests.items()
    }


def _own_records(documents: list[LabelledDocument], found: list[list[Extraction]], schema: Schema) -> list[Record]:
    """Pick each document's record from those of its file. It has no values if the file was split into too few."""
    missed = dict.fromkeys(schema.fields, Field(doubts=("not found",)))
    pairs = zip(documents, found, strict=True)
    records = [own[each.part - 1].record if each.part <= len(own) else missed for each, own in pairs]
    # Labelled sets contain versions of the same invoice on purpose, so duplicates are not flagged.
    return settled_by_issuer(records, schema)


def _plain(qa: InksiftPipeline, extractor: Extractor, query: Query) -> list[Extraction]:
    """Extract as a user would without `extract`: ask one question for each field, and parse the answer."""
    specs = {name: spec for name, spec in extractor.schema.fields.items() if not spec.fields}
    questions = tuple(spec.questions(name)[0] for name, spec in specs.items())
    answers = qa.forward(dataclasses.replace(query, questions=questions))
    record = dict.fromkeys(extractor.schema.fields, Field()) | {
        name: Field(parse(spec.type, best.text, extractor.locale, spec.choices, spec.pattern), best.text)
        for (name, spec), (best, *_) in zip(specs.items(), answers, strict=True)
    }
    return [Extraction(record)]


def field_figures(documents: list[LabelledDocument], records: list[Record], schema: Schema) -> dict[str, Figure]:
    """
    Score extracted records against their labels, for each field, for dates and numbers, and for all together.

    Text counts as exact if its letters and digits agree. A field that holds rows gets an F1 for each column, which
    ignores the order of the rows.

    Args:
        documents: The labelled documents.
        records: The record that was extracted from each.
        schema: The fields to score.

    Returns:
        The figures by title, such as `"total: exact"` or `"total: exact if unflagged"`.
    """
    groups: dict[str, list[tuple[LabelledDocument, Field, Any]]] = {name: [] for name in schema.fields}
    for document, record in zip(documents, records, strict=True):
        for name, right in document.values.items():
            groups[name].append((document, record[name], right))
    figures: dict[str, Figure] = {}
    typed = {name: spec for name, spec in schema.fields.items() if spec.type in _POOLED}
    pools = {
        "dates and numbers": list(typed),
        "required dates and numbers": [name for name in typed if not typed[name].optional],
    }
    for title, names in list(pools.items())[: 1 + any(spec.optional for spec in typed.values())]:
        groups[title] = [case for name in names for case in groups[name] if case[2] is not None]
    groups["all fields"] = [case for name, spec in schema.fields.items() if not spec.fields for case in groups[name]]
    for name, cases in groups.items():
        if name in schema.fields and schema.fields[name].fields:
            figures |= _row_figures(name, schema.fields[name], cases)
            continue
        shares: dict[str, list[tuple[LabelledDocument, float]]] = {
            "exact": [(each, _is_exact(field.value, right)) for each, field, right in cases],
            "ANLS": [
                (each, anls(field.value or "", [right], False))
                for each, field, right in cases
                if isinstance(right, str)
            ],
            "unflagged": [(each, not field.doubts) for each, field, _ in cases],
            "exact if unflagged": [
                (each, _is_exact(field.value, right)) for each, field, right in cases if not field.doubts
            ],
        }
        for title, pairs in ((title, pairs) for title, pairs in shares.items() if pairs):
            figures[f"{name}: {title}"] = mean([value for _, value in pairs], [each.path for each, _ in pairs])
    return figures


def _row_figures(name: str, spec: FieldSpec, cases: list[tuple[LabelledDocument, Field, Any]]) -> dict[str, Figure]:
    figures = {}
    for column in spec.fields:
        scores = [
            (each.path, _f1(_column(field.value or (), column), right), not field.doubts)
            for each, field, rows in cases
            if (right := _column(rows, column))
        ]
        for title, own in (("F1", scores), ("F1 if unflagged", [each for each in scores if each[2]])):
            if own:
                figures[f"{name}.{column}: {title}"] = mean([each[1] for each in own], [each[0] for each in own])
    unflagged = mean([not field.doubts for _, field, _ in cases], [each.path for each, *_ in cases]) if cases else None
    return figures | ({f"{name}: unflagged": unflagged} if unflagged else {})


def _column(rows: Iterable[dict[str, Any]], name: str) -> Counter[Any]:
    return Counter(value_key(row[name]) for row in rows if row.get(name) is not None)


def _f1(found: Counter[Any], right: Counter[Any]) -> float:
    return 2 * (found & right).total() / (found.total() + right.total())


def _is_exact(value: Any, right: Any) -> bool:
    return bool(value_key(value) == value_key(right))
