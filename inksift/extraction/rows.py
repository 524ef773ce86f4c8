"""A list of rows, such as line items: first their names, and then each further cell by its row's name."""

import re
from typing import Any

import babel

from ..answering.weighing import Answer
from .looking import Looker
from .schema import FieldSpec
from .values import parse

MAX_ROWS = 40
_LIST_TOKENS = 160


def list_question(name: str, spec: FieldSpec) -> str:
    column, first = next(iter(spec.fields.items()))
    return (
        spec.question[0]
        if spec.question
        else f"List the {first.caption(column)} of each of the {spec.caption(name)}, separated by semicolons."
    )


def read_rows(
    looker: Looker, numbers: list[int], name: str, spec: FieldSpec, locale: babel.Locale | None
) -> tuple[list[dict[str, Any]], Answer | None]:
    """The rows on the pages with these `numbers`, and their lists as one answer."""
    (first, _), *columns = spec.fields.items()
    rows, lists = list[dict[str, Any]](), []
    for number in numbers:
        (listed,) = looker.ask(number, {list_question(name, spec): None}, max_new_tokens=_LIST_TOKENS)
        titles = _titles(listed.text, listed.truncated)[: MAX_ROWS - len(rows)]
        asked = {
            (title, column): f'For "{title}": {cell.questions(column)[0]}'
            for title in titles
            for column, cell in columns
        }
        patterns = {question: spec.fields[column].regex for (_, column), question in asked.items()}
        texts = {question: each.text for question, each in zip(patterns, looker.ask(number, patterns), strict=True)}
        for title in titles:
            cells = {
                column: parse(cell.type, texts[asked[title, column]], locale, cell.choices, cell.pattern)
                for column, cell in columns
            }
            rows.append({first: title} | {column: cell and cell.value for column, cell in cells.items()})
        lists += [(number, listed)] * bool(titles)
    if not lists:
        return [], None
    text, is_cut = "; ".join(each.text for _, each in lists), any(each.truncated for _, each in lists)
    number, listed = lists[0]
    return rows, Answer(text, listed.probability, number, listed.cost, truncated=is_cut or len(rows) == MAX_ROWS)


def _titles(text: str, is_cut: bool) -> list[str]:
    """Each once, since a small model that has run out of rows repeats itself."""
    parts = re.split(r"[;\n]" if re.search(r"[;\n]", text) else r", ", text)
    titles = (
        re.sub(r"^(?:[-*•]|\d+[.)])\s+", "", each.strip()).strip(" .") for each in parts[: -1 if is_cut else None]
    )
    return [title for title in dict.fromkeys(titles) if parse("text", title)]
