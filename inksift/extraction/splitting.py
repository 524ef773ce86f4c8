"""Telling apart the documents that share a file, by their numbers, dates and totals."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..documents.text_layer import Box
from .choosing import Choice, value_key
from .schema import Schema, Term

MAY_BE_SEVERAL = "the file may hold several documents"


@dataclass(frozen=True)
class Part:
    """The pages with these `numbers`, or a `region` of one page."""

    numbers: tuple[int, ...]
    region: Box | None = None


def key_fields(schema: Schema) -> dict[Term, str]:
    """The names of the fields that tell one document from the next. With fewer than two, nothing can."""
    names = {term: name for term in (Term.NUMBER, Term.DATE, Term.TOTAL) if (name := schema.name_of(term))}
    return names if len(names) > 1 else {}


def split(pieces: Iterable[tuple[Part, Mapping[str, Choice]]], keys: Mapping[Term, str]) -> list[Part] | None:
    """
    Args:
        pieces: Pages or regions in their order, each with the values that it has on its own.
        keys: What `key_fields` gives.

    Returns:
        A part for each document, or `None` if there seem to be several and the borders are not clear.
    """
    parts: list[Part] = []
    current: dict[Term, Choice] = {}
    for piece, choices in pieces:
        own = {term: choices[name] for term, name in keys.items() if name in choices and choices[name].is_sure}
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
    """A text layer cannot misread a digit. The numbers' captions have to be alike, and the last document complete."""
    if Term.NUMBER not in new or Term.TOTAL not in last:
        return False
    first, second = last[Term.NUMBER].candidate, new[Term.NUMBER].candidate
    return first.source == second.source == "text" and first.probability == second.probability
