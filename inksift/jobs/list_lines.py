"""A document's list, such as its line items, as lines of a table of their own, and the user's edits of those lines."""

from collections.abc import Callable, Iterator, Sequence

from ..tables.field_cells import PART
from ..tables.result_table import STAMP, Row, TableLine, plain
from ..tables.store import Version
from .matching import ListMatch

# The rows of a list. A deleted one stays as `None`, so that the others keep their numbers.
Entries = list[Row | None]


def lines_for(version: Version, count: int, columns: Sequence[str]) -> Iterator[Row]:
    """Yield the cells of the lines of a list's `version`, and then of blank lines until there are `count`."""
    cells = version.cells
    for at, entry in enumerate([*cells["rows"], *[None] * (count - len(cells["rows"]))]):
        line = {"file": cells["file"], "row": cells["first"] + at, PART: cells["part"], STAMP: version.stamp}
        line |= {"review": ", ".join(columns) if entry and cells["is_flagged"] else None}
        yield dict.fromkeys(columns) | (entry or {}) | line | {"settings": cells["settings"]}


def edited_entries(match: ListMatch, columns: Sequence[str], edits: Callable[[Row, TableLine], Row]) -> Entries:
    """Return the list that the lines of `match` stand for. `edits` gives a line's differences from a row."""
    before: Entries = match.version.cells["rows"]
    entries: Entries = []
    for at, line in enumerate(match.lines):
        entry = dict.fromkeys(columns) | (before[at] or {} if at < len(before) else {})
        entry |= edits(entry, line) if line else {}
        if line and any(map(plain, entry.values())):
            entries.append(entry)
        elif at < len(before):
            entries.append(None)
    return entries


def merged(before: Entries, edited: Entries, present: Entries) -> Entries:
    """Apply the changes that lead from the list `before` to `edited` to the `present` list, cell by cell."""
    entries: Entries = []
    for old, new, now in zip(before, edited, [*present, *[None] * len(before)], strict=False):
        if new == old:
            entries.append(now)
        elif old and new and now:
            entries.append(now | {name: value for name, value in new.items() if value != old.get(name)})
        else:
            entries.append(new)
    added = present[len(before) :]
    return entries + added + [each for each in edited[len(before) :] if each not in added]
