"""Comparing the records of several documents, to resolve an issuer's ambiguous dates and to flag duplicates."""

from collections.abc import Sequence
from typing import NamedTuple

from ..answering.printed import bare
from .record import Record, date_order, settled
from .schema import Schema, Term

DUPLICATE = "a duplicate of"


class Filed(NamedTuple):
    """A `record` with the `name` of its file and a digest of that file's `content`, which is empty if unknown."""

    record: Record
    name: str = ""
    content: str = ""


def compared(documents: Sequence[Filed], schema: Schema) -> list[Record]:
    """
    Return the records of `documents` in order, with dates resolved by `settled_by_issuer` and duplicates flagged.

    A duplicate has the same content as an earlier file, or the same issuer and number as an earlier record. `schema`
    says which fields hold those.
    """
    issuer, number = schema.name_of(Term.SELLER), schema.name_of(Term.NUMBER)
    records = settled_by_issuer([each.record for each in documents], schema)
    first_with_content: dict[str, str] = {}
    first_with_number: dict[tuple[str, str], int] = {}
    for at, (record, (_, name, content)) in enumerate(zip(records, documents, strict=True)):
        identity = _key(record, issuer), _key(record, number)
        original = first_with_content.setdefault(content, name) if content else name
        earlier = first_with_number.setdefault(identity, at) if all(identity) else at
        if original != name or earlier != at:
            flagged = number if number in record else next(iter(record))
            other = original if original != name else documents[earlier].name
            record[flagged] = record[flagged].doubting(f"{DUPLICATE} {other}")
    return records


def settled_by_issuer(records: Sequence[Record], schema: Schema) -> list[Record]:
    """
    Return `records` with their ambiguous dates resolved, or flagged if nothing shows the order of day and month.

    A record's own other dates decide first, and then those of all records with the same issuer, which is the seller's
    field of `schema`.
    """
    name = schema.name_of(Term.SELLER)
    # A doubtful name may be the buyer's, which all suppliers share.
    issuers = ["" if name not in record or record[name].doubts else _key(record, name) for record in records]
    by_issuer: dict[str, list[Record]] = {}
    for issuer, record in zip(issuers, records, strict=True):
        by_issuer.setdefault(issuer, []).append(record)
    orders = {issuer: date_order(own) for issuer, own in by_issuer.items() if issuer}
    return [
        settled(record, orders.get(issuer) if (own := date_order([record])) is None else own)
        for issuer, record in zip(issuers, records, strict=True)
    ]


def _key(record: Record, name: str | None) -> str:
    value = record[name].value if name in record else None
    return "" if value is None else bare(str(value))
