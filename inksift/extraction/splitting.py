"""Telling apart the documents that share a file, by their numbers, dates and totals."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..documents.words import Box
from .choosing import Choice, value_key
from .schema import Schema, Term

MAY_BE_SEVERAL = "the file may hold several documents"
# A page's value counts in telling documents apart if it outweighs its rivals by this much.
_CLEAR_MARGIN = 0.5


@dataclass(frozen=True)
class Part:
    """A part of a file: the pages with these `numbers`, or a `region` of one page, as a box in pixels."""

    numbers: tuple[int, ...]
    region: Box | None = None


def key_fields(schema: Schema) -> dict[Term, str]:
    """
    Return, by term, the names of `schema`'s number, date and total, which tell one document from the next.

    The result is empty if the schema has fewer than two of them, since one alone is not enough.
    """
    names = {term: name for term in (Term.NUMBER, Term.DATE, Term.TOTAL) if (name := schema.name_of(term))}
    return names if len(names) > 1 else {}


def split(pieces: Iterable[tuple[Part, Mapping[str, Choice]]], keys: Mapping[Term, str]) -> list[Part] | None:
    """
    Group the consecutive pages or regions of a file into documents.

    Args:
        pieces: The pages or regions in order, each with the values chosen from it alone. Contested values are ignored.
        keys: The fields to compare, as `key_fields` returns them.

    Returns:
        A part for each document, or `None` if there seem to be several and their boundaries are unclear.
    """
    parts: list[Part] = []
    current: dict[Term, Choice] = {}
    for piece, choices in pieces:
        own = {term: choices[name] for term, name in keys.items() if name in choices}
        own = {term: each for term, each in own.items() if each.margin >= _CLEAR_MARGIN}
        differing = {term for term in own.keys() & current.keys() if _differ(own[term], current[term])}
        # A further page of one invoice may have another date or total, but not another number as well.
        is_new = len(own) > 1 and (Term.NUMBER in differing if Term.NUMBER in keys else bool(differing))
        if is_new and not (differing == keys.keys() or _has_own_printed_number(own, current)):
            return None
        if is_new or not parts:
            parts.append(piece)
            current = own
        else:
            parts[-1] = Part(tuple(dict.fromkeys(parts[-1].numbers + piece.numbers)))
            current = own | current
    return parts


def _differ(first: Choice, second: Choice) -> bool:
    return bool(value_key(first.value) != value_key(second.value))


def _has_own_printed_number(new: Mapping[Term, Choice], last: Mapping[Term, Choice]) -> bool:
    """
    Return whether a different invoice number is enough to start a new document.

    Both numbers must come from the text layer, which cannot misread a digit, and stand at equally good captions. The
    last document must also be complete, which means that it has a total.
    """
    if Term.NUMBER not in new or Term.TOTAL not in last:
        return False
    first, second = last[Term.NUMBER].candidate, new[Term.NUMBER].candidate
    return first.source == second.source == "text" and first.probability == second.probability
