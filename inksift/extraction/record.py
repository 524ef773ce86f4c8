"""The records that extraction produces, and their conversion to plain dicts and JSON."""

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
# A misread date may suggest the wrong order of day and month, so an order needs a majority of this many to one.
_MAJORITY = 4


@dataclass(frozen=True)
class Field:
    """
    The result for one field of a document.

    Args:
        parsed: The typed value, or `None` if none was found. The value of a `rows` field is a list of dicts.
        text: The text as it was printed or read.
        confidence: An uncalibrated score from 0 to 1, or `None` if there is none.
        page: The value's page, counted from 1.
        box: The value's (left, top, right, bottom) in pixels of the page.
        doubts: The reasons why a person should check the value.
        source: Where the value came from.
        others: The likeliest alternative values, for a person to choose from.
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
        """Return the typed value, or `None` if none was found."""
        return self.parsed and self.parsed.value

    def doubting(self, *doubts: str) -> "Field":
        """Return a copy with `doubts` added to the field's own, without repeats."""
        return replace(self, doubts=tuple(dict.fromkeys([*self.doubts, *doubts])))

    def without(self, *doubts: str) -> "Field":
        """Return a copy that has none of `doubts`."""
        return replace(self, doubts=tuple(each for each in self.doubts if each not in doubts))


Record = dict[str, Field]


@dataclass(frozen=True)
class Extraction:
    """The `record` of one document in a file, and the numbers of the `pages` that the document takes up."""

    record: Record
    pages: tuple[int, ...] = ()


def date_order(records: Iterable[Record]) -> bool | None:
    """
    Return whether `records` write the day before the month, judging by their unambiguous dates.

    The result is `None` if there are no such dates, or if neither order has a majority of four to one.
    """
    votes = Counter(each.parsed.is_day_first for record in records for each in record.values() if each.parsed)
    return next((order for order in (True, False) if votes[order] >= max(_MAJORITY * votes[not order], 1)), None)


def settled(record: Record, is_day_first: bool | None) -> Record:
    """Return `record` with each ambiguous date read in the order `is_day_first`, or flagged if that is `None`."""

    def settle(field: Field) -> Field:
        if field.parsed is None or (swapped := field.parsed.swapped) is None:
            return field
        if is_day_first is None:
            return field.doubting(AMBIGUOUS)
        return replace(field, parsed=Parsed(field.value if is_day_first else swapped))

    return {name: settle(field) for name, field in record.items()}


def as_dict(record: Record) -> dict[str, Any]:
    """Convert `record` to a dict, with its fields under `"fields"` and the names of flagged ones under `"review"`."""
    fields = {
        name: {"value": each.value, "text": each.text, "confidence": each.confidence, "page": each.page}
        | {"box": each.box and list(each.box), "source": each.source}
        | ({"currency": each.parsed.currency} if each.parsed and isinstance(each.value, Decimal) else {})
        | ({"doubts": list(each.doubts)} if each.doubts else {})
        for name, each in record.items()
    }
    return {"fields": fields, "review": [name for name, each in record.items() if each.doubts]}


def first_of(records: Sequence[Record]) -> Record:
    """
    Return the first of a file's `records`, for outputs that have room for only one.

    If there are more, its values are flagged to say that other documents were left out.
    """
    doubts = [f"the file holds {len(records)} documents, and this is the first"] * (len(records) > 1)
    return {name: each if each.value is None else each.doubting(*doubts) for name, each in records[0].items()}


def file_result(found: Sequence[Extraction]) -> dict[str, Any]:
    """
    Build the dict that the pipeline's `extract` returns from the documents `found` in one file.

    It is `as_dict` of the first record, with ambiguous dates resolved or flagged. If there are several documents,
    `"documents"` lists them all, each with its `"pages"`.
    """
    records = [settled(each.record, date_order([each.record])) for each in found]
    documents = [as_dict(record) | {"pages": list(each.pages)} for record, each in zip(records, found, strict=True)]
    return as_dict(first_of(records)) | ({"documents": documents} if len(found) > 1 else {})


def jsonable(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `values` that JSON can hold: a date becomes `YYYY-MM-DD`, and an amount a float."""
    return json.loads(
        json.dumps(values, default=lambda each: each.isoformat() if isinstance(each, datetime.date) else float(each))
    )


def to_text(found: Sequence[Extraction]) -> str:
    """Serialise the documents `found` in a file as JSON for a store, tagging dates and amounts to keep their types."""
    return json.dumps(list(map(asdict, found)), default=lambda each: {f"${type(each).__name__}": str(each)})


def from_text(text: str) -> list[Extraction]:
    """Restore the documents from `text` that `to_text` wrote. The first release's single bare record is read too."""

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
