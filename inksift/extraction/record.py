"""What was extracted from a document, and its form as plain values."""

import datetime
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from decimal import Decimal
from typing import Any

from .choosing import Source
from .values import Parsed

AMBIGUOUS = "day and month could be swapped"
# A misread date may point the other way, so other dates settle an order by this many to one.
_MAJORITY = 4


@dataclass(frozen=True)
class Field:
    """
    A value from a `source`, the `doubts` for which a person should look at it, and the `others` that it has won
    against. Rows are a list of dicts.
    """

    parsed: Parsed | None = None
    text: str = ""
    confidence: float | None = None
    page: int | None = None
    box: tuple[int, ...] | None = None
    doubts: tuple[str, ...] = ()
    source: Source | None = None
    others: tuple["Field", ...] = ()

    @property
    def value(self) -> Any:
        return self.parsed and self.parsed.value

    def doubting(self, *doubts: str) -> "Field":
        return replace(self, doubts=tuple(dict.fromkeys([*self.doubts, *doubts])))


Record = dict[str, Field]


@dataclass(frozen=True)
class Extraction:
    """The `record` of one document in a file, and its `pages`."""

    record: Record
    pages: tuple[int, ...] = ()


def date_order(records: Iterable[Record]) -> bool | None:
    """Whether days come first, if the dates that can be read only one way agree on that."""
    votes = Counter(each.parsed.is_day_first for record in records for each in record.values() if each.parsed)
    return next((order for order in (True, False) if votes[order] >= max(_MAJORITY * votes[not order], 1)), None)


def settled(record: Record, is_day_first: bool | None) -> Record:
    """Each date that could be read either way is read in that order, or flagged if there is none."""

    def settle(field: Field) -> Field:
        if field.parsed is None or (swapped := field.parsed.swapped) is None:
            return field
        if is_day_first is None:
            return field.doubting(AMBIGUOUS)
        return replace(field, parsed=Parsed(field.value if is_day_first else swapped))

    return {name: settle(field) for name, field in record.items()}


def as_dict(record: Record) -> dict[str, Any]:
    """The `fields` of a record, and under `review` the names of those with doubts."""
    fields = {
        name: {"value": each.value, "text": each.text, "confidence": each.confidence, "page": each.page}
        | {"box": each.box and list(each.box), "source": each.source}
        | ({"currency": each.parsed.currency} if each.parsed and isinstance(each.value, Decimal) else {})
        | ({"doubts": list(each.doubts)} if each.doubts else {})
        for name, each in record.items()
    }
    return {"fields": fields, "review": [name for name, each in record.items() if each.doubts]}


def first_of(records: Sequence[Record]) -> Record:
    """Where a file can have only one record. Its values are flagged if that leaves other documents out."""
    doubts = [f"the file holds {len(records)} documents, and this is the first"] * (len(records) > 1)
    return {name: each if each.value is None else each.doubting(*doubts) for name, each in records[0].items()}


def file_result(found: Sequence[Extraction]) -> dict[str, Any]:
    """What `extract` returns: the first document's record, and if there are several, all of them under `documents`."""
    records = [settled(each.record, date_order([each.record])) for each in found]
    documents = [as_dict(record) | {"pages": list(each.pages)} for record, each in zip(records, found, strict=True)]
    return as_dict(first_of(records)) | ({"documents": documents} if len(found) > 1 else {})


def jsonable(values: Mapping[str, Any]) -> dict[str, Any]:
    """A date becomes `YYYY-MM-DD`, and an amount a number."""
    return json.loads(
        json.dumps(values, default=lambda each: each.isoformat() if isinstance(each, datetime.date) else float(each))
    )


def to_text(found: Sequence[Extraction]) -> str:
    """All of a file's records, with their types, for a store."""
    return json.dumps(list(map(asdict, found)), default=lambda each: {f"${type(each).__name__}": str(each)})


def from_text(text: str) -> list[Extraction]:
    """The reverse of `to_text`. The first release kept one bare record."""

    def typed(entry: dict[str, Any]) -> Any:
        kinds: dict[str, Any] = {"$date": datetime.date.fromisoformat, "$Decimal": Decimal}
        return next((make(entry[tag]) for tag, make in kinds.items() if tag in entry), entry)

    def field(parsed: Any, box: Any, doubts: Any, others: Any = (), **rest: Any) -> Field:
        rest |= {"box": box and tuple(box), "doubts": tuple(doubts), "others": tuple(field(**each) for each in others)}
        return Field(parsed and Parsed(**parsed), **rest)

    stored = json.loads(text, object_hook=typed)
    return [
        Extraction({name: field(**own) for name, own in each["record"].items()}, tuple(each["pages"]))
        for each in (stored if isinstance(stored, list) else [{"record": stored, "pages": ()}])
    ]
