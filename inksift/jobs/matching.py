"""Finding the stored row and version that each line of a table was written from."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..tables.field_cells import PART
from ..tables.result_table import STAMP, ResultTable, Row, TableLine, loosely, plain
from ..tables.store import Version

# The versions of one sheet by the id of their row, oldest first.
Versions = Mapping[int, Sequence[Version]]


@dataclass(frozen=True)
class Match:
    """
    A `line` of the main table, with the `version` that it was written from.

    A line without its stamp, as in a table of an earlier format, may be from any version. It is given the latest,
    and all `others` whose cells nobody need have typed.
    """

    line: TableLine
    version: Version
    others: tuple[Version, ...] = ()

    @property
    def stamp(self) -> str:
        """The stamp of the version if the line has it, or else an empty string."""
        return "" if self.others else self.version.stamp


@dataclass(frozen=True)
class ListMatch:
    """The `lines` of one document's list, by the place of their entry in the `version`, and then any added ones."""

    lines: list[TableLine | None]
    version: Version


def match_rows(
    table: ResultTable, versions: Versions, count_edits: Callable[[Row, TableLine], int]
) -> dict[int, Match]:
    """
    Match the lines of a main table to stored rows, and return the matches by row id.

    A stamp counts only beside its own file and key, since a line may have been copied, or sorted without its stamp.
    Of several lines for one row, the newest is taken, and then the one with the fewest edits.

    Args:
        table: The table, as it was last read.
        versions: All versions of its rows.
        count_edits: Returns how many of a line's cells differ from a version's.
    """
    by_stamp = {each.stamp: each for own in versions.values() for each in own}
    stamped, options = set(), []
    for row, own in versions.items():
        for line in _lines_named(table, own):
            version = by_stamp.get(line.cell(STAMP))
            if version and version.row == row:
                stamped.add(line)
                options.append(Match(line, version))
            else:
                options.append(Match(line, own[-1], (*own, *filter(None, [version]))))
    options = [each for each in options if each.stamp or each.line not in stamped]
    is_plain = len(options) == len({each.line for each in options}) == len({each.version.row for each in options})
    if not is_plain:
        options.sort(
            key=lambda each: (not each.stamp, -each.version.export, count_edits(each.version.cells, each.line))
        )
    matches, taken = dict[int, Match](), set()
    for match in options:
        if match.version.row not in matches and match.line not in taken:
            matches[match.version.row] = match
            taken.add(match.line)
    return matches


def _lines_named(table: ResultTable, versions: Sequence[Version]) -> Iterator[TableLine]:
    """Yield the lines with the file and key of one of a row's `versions`, the last first."""
    for label, key in {(plain(each.cells["file"]), table.layout.key_of(each.cells)): None for each in versions}:
        yield from reversed(table.lines_of(label, key))


def match_lists(table: ResultTable, versions: Versions) -> dict[int, ListMatch]:
    """Match the lines of a list's `table` to the `versions` of their documents, and return the matches by row id."""
    by_stamp = {each.stamp: each for own in versions.values() for each in own}
    by_label = defaultdict[str, dict[int, Version]](dict)
    for each in by_stamp.values():
        by_label[loosely(plain(each.cells["file"]))].setdefault(each.row, each)
    groups = defaultdict[int, list[tuple[TableLine, Version | None]]](list)
    for line in table.lines:
        version = by_stamp.get(line.cell(STAMP))
        if version and table.shows(version.cells["file"], line.cell("file")):
            groups[version.row].append((line, version))
        elif version := _named_document(table, line, list(by_label[loosely(line.cell("file"))].values())):
            groups[version.row].append((line, None))
    return {row: _placed(table, group, versions[row][0]) for row, group in groups.items()}


def _named_document(table: ResultTable, line: TableLine, versions: Sequence[Version]) -> Version | None:
    """Return the one of `versions` that a line without its stamp names by its file, and its part or its number."""
    named = [each for each in versions if table.shows(each.cells["file"], line.cell("file"))]
    # A table of an earlier format cannot know of a later file with the same name.
    named.sort(key=lambda each: each.row, reverse=STAMP in table.columns)
    if part := whole_number(line.cell(PART)):
        return next((each for each in named if each.cells["part"] == part), None)
    before = [each for each in named if each.cells["first"] <= whole_number(line.cell("row"))]
    return max(before or named, key=lambda each: each.cells["first"], default=None)


def _placed(table: ResultTable, group: Sequence[tuple[TableLine, Version | None]], oldest: Version) -> ListMatch:
    # Whatever differs from the oldest of the versions was typed by somebody.
    version = min((each for _, each in group if each), key=lambda each: each.export, default=oldest)
    lines: list[TableLine | None] = [None] * len(version.cells["rows"])
    added = []
    # An earlier format left a changed file's old lines above its new ones, with the same numbers.
    ordered = [pair for pair in group if pair[1]] + [pair for pair in reversed(group) if not pair[1]]
    for line, own in ordered:
        place = whole_number(line.cell("row")) - version.cells["first"]
        if 0 <= place < len(lines) and lines[place] is None:
            lines[place] = line
        elif own or line.cell(STAMP) or not (line.cell("settings") and 0 <= place < len(lines)):
            added.append(line)
    order = {line: at for at, (line, _) in enumerate(group)}
    added.sort(key=lambda line: (not any(map(line.cell, table.layout.answers)), order[line]))
    return ListMatch([*lines, *added], version)


def whole_number(cell: str) -> int:
    """Return the count in `cell`, which pandas may have saved as 2.0, or 0 if it has none."""
    digits = cell.replace(",", ".").partition(".")[0]
    return int(digits) if digits.isdecimal() and len(digits) < 10 else 0
