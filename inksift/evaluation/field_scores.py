"""`inksift eval --schema`: how many fields are right, and how far the absence of a flag can be trusted."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..answering.answer import Query
from ..answering.matching import anls
from ..answering.printed import bare
from ..answering.ranking import SearchOptions
from ..extraction.extract import Extractor
from ..extraction.record import Field, Record, date_order, from_text, settled, to_text
from ..extraction.values import parse
from ..jobs.field_labels import LabelledDocument
from ..jobs.prediction_file import PredictionFile, Row
from ..pipeline.document_qa import InksiftPipeline
from .predictions import model_settings, variant_settings
from .trust import Figure, mean
from .variants import Variant


def predict_fields(
    qa: InksiftPipeline,
    extractor: Extractor,
    documents: list[LabelledDocument],
    variant: Variant,
    search: SearchOptions,
    saved: PredictionFile,
    with_plain: bool,
) -> dict[str, list[Record]]:
    """Each document's record, under the name of the way in which it was made. Dates are settled across them all."""
    (model, settings), arguments = model_settings(qa), variant.call_arguments | dataclasses.asdict(search)
    settings |= variant_settings(variant) | dataclasses.asdict(search) | {"locale": str(extractor.locale)}
    ways = {"": qa.read_record} | ({", plain questions": lambda *given: _plain(qa, *given)} if with_plain else {})
    pages = [
        {"image": str(each.path), "image_sha256": hashlib.sha256(each.path.read_bytes()).hexdigest()}
        for each in documents
    ]
    requests = {
        way: [{"settings": settings, "question": f"schema {extractor.schema.digest()}{way}"} | page for page in pages]
        for way in ways
    }
    missing = [(way, each[at]) for at in range(len(pages)) for way, each in requests.items() if each[at] not in saved]

    def read(query: Query, asked: tuple[str, Row]) -> Row:
        way, request = asked
        record = ways[way](extractor, dataclasses.replace(query, source=Path(request["image"])))
        return {"model": model, "variant": variant.name, "answer": to_text(record), "compression": {}} | request

    for row in tqdm(qa.map_documents(read, missing, **arguments), total=len(missing), unit="record"):
        saved.add([row])
    records = {way: [from_text(saved[request]["answer"]) for request in each] for way, each in requests.items()}
    orders = {way: date_order(each) for way, each in records.items()}
    return {way: [settled(record, orders[way]) for record in each] for way, each in records.items()}


def _plain(qa: InksiftPipeline, extractor: Extractor, query: Query) -> Record:
    """What a user gets by asking for each field by its name, and parsing the answer."""
    specs = {name: spec for name, spec in extractor.schema.fields.items() if not spec.fields}
    questions = tuple(spec.questions(name)[0] for name, spec in specs.items())
    answers = qa.forward(dataclasses.replace(query, questions=questions))
    return {
        name: Field(parse(spec.type, best.text, extractor.locale, spec.choices, spec.pattern), best.text)
        for (name, spec), (best, *_) in zip(specs.items(), answers, strict=True)
    }


def field_figures(documents: list[LabelledDocument], records: list[Record]) -> dict[str, Figure]:
    """Text is exact if its letters and digits agree."""
    groups: dict[str, list[tuple[LabelledDocument, Field, Any]]] = {}
    pooled = []
    for document, record in zip(documents, records, strict=True):
        for name, right in document.values.items():
            groups.setdefault(name, []).append((document, record[name], right))
            pooled += [(document, record[name], right)] * (right is not None and not isinstance(right, str))
    figures = {}
    for name, cases in (groups | ({"dates and numbers": pooled} if pooled else {})).items():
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


def _is_exact(value: Any, right: Any) -> bool:
    return bare(value) == bare(right) if isinstance(value, str) and isinstance(right, str) else value == right
