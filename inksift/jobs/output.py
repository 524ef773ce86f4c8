"""A job's output: rows are saved in the store at once, and exported to the tables periodically."""

import contextlib
import functools
import math
import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from filelock import FileLock

from ..documents.files import errors_named
from ..tables.result_table import STAMP, Change, ResultTable, Row, TableChanged, TableLine, loosely, plain
from ..tables.store import Correction, Store, StoredRow, Version, dumps, is_logged, loads, open_store, typed_cells
from .file_names import FileNames
from .matching import Match, Versions, match_rows
from .migration import earlier_progress, migrate
from .remote import File

MAIN = ""
# The pause between exports is at least `_LEAST_PAUSE` seconds, and at least `_PAUSE_FACTOR` times as long as the last
# export took. So exports take a bounded share of a run, however long the table is.
_LEAST_PAUSE, _PAUSE_FACTOR = 2, 20


class Output:
    """
    A job's store and the tables exported from it, kept in sync with each other.

    A row is a function of its reading and the log of corrections. Each line of a table names the version of the row
    that it was written from, so a cell that differs from that version is the user's edit, however old their copy is.
    Several processes and threads may share one output. Call `export` at the end of a run.

    Args:
        tables: The tables by sheet name. The one under `MAIN` has a row for each file, content and key.
        settings: The settings of the run. All rows of a table must have been made with the same ones.
        labels: The name to show for each file that is not shown by its path.
        earlier_settings: How earlier formats wrote the same settings.

    Raises:
        FileExistsError: If the output already has rows that were made with other settings.
    """

    # Whether a workbook links to the files.
    has_links = True

    def __init__(
        self,
        tables: Mapping[str, ResultTable],
        settings: str,
        labels: Mapping[File, str] = {},
        earlier_settings: Collection[str] = (),
    ) -> None:
        self.tables, self.settings, self.labels = tables, plain(settings), dict(labels)
        self.path, self.layout = tables[MAIN].path, tables[MAIN].layout
        self._same_settings = {loosely(plain(each)) for each in (settings, *earlier_settings)}
        # The ids of the files that are being read. Later files' rows wait for theirs, so that a table is in order.
        self._unfinished: set[int] = set()
        self.export_seconds = 0.0
        with errors_named(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self.path.with_name(f".{self.path.name}.lock"))
        with self._lock:
            # Read the table first, so that another program's file is refused before a store is created beside it.
            tables[MAIN].refresh()
            with self.opened() as store:
                self._start(store)
            for path in earlier_progress(tables):
                path.unlink()
            self.export_if_possible(may_create=True)

    def _start(self, store: Store) -> None:
        made_with = store.meta("settings")
        left = [table.path for table in self.tables.values() if table.path.exists()]
        if left and not (made_with or self.path.exists()):
            raise FileExistsError(f"{left[0]}: belongs to a table that is gone; delete it, or give another output")
        migrate(store, self.tables)
        if not self.path.exists():
            # To delete a table is to start anew.
            store.execute("UPDATE rows SET is_deleted = 1")
        self._exports_before = int(store.meta("exports") or 0)
        self._take_in(store)
        if made_with and store.one("SELECT 1 FROM rows WHERE NOT is_deleted"):
            self._check_settings(made_with, self._same_settings)
        store.set_meta("settings", self.settings)

    @contextlib.contextmanager
    def opened(self) -> Iterator[Store]:
        """Lock the output, and yield a transaction on its store."""
        with self._lock, open_store(self.path) as store:
            yield store

    def missing(self, file: File, content: str, keys: Sequence[str]) -> list[str]:
        """
        Find the rows that a file still needs.

        Args:
            file: The file to check.
            content: The digest of the file. If it is unknown, pass an empty string, which matches any content.
            keys: The keys of the wanted rows.

        Returns:
            The keys whose row is absent or deleted, has an error, or was made from different content.
        """
        with self.opened() as store:
            own, rows = self._rows_of(store, file, content)
            done = {row.key for row in rows if self._is_done(store, row, content)}
        missing = [key for key in keys if plain(key) not in done]
        if missing:
            self._unfinished.add(own)
        return missing

    def record(self, file: File, content: str, rows: Sequence[Row]) -> None:
        """
        Save a file's rows for the main table, and export if that is due.

        Rows that are already done are kept. So are those of any earlier content, which may be another document that
        had the same name.

        Args:
            file: The file that was read.
            content: The digest of the file. Any corrections saved for this digest override the new cells.
            rows: The cells of each row.
        """
        with self.opened() as store:
            self._record(store, file, content, rows)
        self.export_if_due()

    def _record(self, store: Store, file: File, content: str, rows: Sequence[Row]) -> None:
        own, stored = self._rows_of(store, file, content)
        for cells in rows:
            key = self.layout.key_of(cells)
            earlier = [row for row in stored if row.key == key]
            if any(self._is_done(store, row, content) for row in earlier):
                continue
            replaced = (row for row in earlier if row.content == content or self._has_failed(store, row))
            row = next(replaced, StoredRow(own, key, content, {}))
            row.content, row.cells = content, cells | {"settings": self.settings}
            row.since = None if row.is_deleted else row.since
            row.is_found = row.is_deleted = False
            store.save(row)
        self._unfinished.discard(own)

    def export_if_due(self) -> None:
        """Export the tables if enough time has passed since the last export."""
        if time.monotonic() >= self._next_export:
            # A table that a spreadsheet is just saving may not be whole.
            with contextlib.suppress(ValueError):
                self.export_if_possible(may_create=False)

    def export_if_possible(self, may_create: bool) -> None:
        """Export the rows that need not wait. A table that is locked or moved away gets them next time."""
        with contextlib.suppress(PermissionError, FileNotFoundError):
            self.export(may_create, min(self._unfinished, default=math.inf))

    def export(self, may_create: bool = True, before_file: float = math.inf) -> None:
        """
        Log the user's edits of the tables, and then write what has changed in the store to them.

        Args:
            may_create: Whether to write the main table anew if it is gone, instead of raising `FileNotFoundError`.
            before_file: Only files with a lower id get new lines.
        """
        with self._lock:
            start = time.monotonic()
            try:
                if not (may_create or self.path.exists()):
                    raise FileNotFoundError(f"{self.path}: no such file")
                while not self._exported(before_file):
                    pass
            finally:
                self.export_seconds = time.monotonic() - start
                self._next_export = time.monotonic() + max(_LEAST_PAUSE, _PAUSE_FACTOR * self.export_seconds)

    def take_in(self) -> None:
        """Log the user's edits of the tables, if any has been saved since it was last read."""
        with self.opened() as store:
            if any([table.refresh() for table in self.tables.values()]):  # noqa: C419
                self._take_in(store)

    def _exported(self, before_file: float) -> bool:
        """Try to export once. Return `False` if the user saved a table meanwhile, so the export must be repeated."""
        with self.opened() as store:
            self._take_in(store)
            export = int(store.meta("exports") or 0) + 1
            store.set_meta("exports", str(export))
            rows = [row for row in store.rows(is_deleted=False) if row.since is not None or row.file < before_file]
        for sheet, table in self.tables.items():
            # Versions are committed before a table names them.
            with self.opened() as store:
                # The sheets of a workbook share a file, so writing one means that the next must be read again.
                if table.refresh():
                    self._take_in_sheet(store, sheet)
                changes = list(self._changes(store, sheet, rows, export))
            try:
                table.write(changes)
            except TableChanged:
                return False
            with self.opened() as store:
                store.set_meta(f"columns of {sheet}", dumps(table.layout.answers))
                for row in rows if sheet == MAIN else ():
                    if row.since is None:
                        store.execute("UPDATE rows SET since = ? WHERE id = ?", [export, row.id])
        return True

    def _shown(self, store: Store, rows: Sequence[StoredRow]) -> dict[int, Row]:
        """Return the cells that the main table should have for each of `rows`, by id."""
        return {row.id: self._line_of(store, row, self._corrected(store, row)) for row in rows}

    def _corrected(self, store: Store, row: StoredRow) -> Row:
        return self.layout.edited(row.cells, typed_cells(store.log(row)))

    def _line_of(self, store: Store, row: StoredRow, cells: Row) -> Row:
        cells = cells | {"file": FileNames(store, self.path.parent).label(row.file)}
        return {name: cells.get(name) for name in self.layout.columns if name != STAMP}

    def _changes(self, store: Store, sheet: str, rows: Sequence[StoredRow], export: int) -> Iterator[Change]:
        """Yield the changes that make the table of `sheet` show `rows`."""
        table, versions, shown = self.tables[MAIN], store.versions(MAIN), self._shown(store, rows)
        matches = self._matches(versions)
        for row in rows:
            cells, match = shown[row.id], matches.get(row.id)
            stamp = self._version_for(store, row, MAIN, versions, cells, export).stamp
            changed = cells | {STAMP: stamp}
            if match:
                changed = self._to_write(table, changed, match.version.cells, match.line)
            if changed:
                yield Change(
                    changed,
                    match.line if match else None,
                    self._link(store, row),
                    plain(cells.get("review")).split(", "),
                )

    def _version_for(
        self, store: Store, row: StoredRow, sheet: str, versions: Versions, cells: Row, export: int
    ) -> Version:
        """Return the version in which `row` has `cells`. One that the user has edited is never written again."""
        own = versions.get(row.id, ())
        edited = {entry.seen for entry in store.log(row)}
        # The versions from an earlier format, which belong to no export, have stamps that no table has had.
        if own and own[-1].cells == cells and own[-1].export and own[-1].stamp not in edited:
            return own[-1]
        return store.add_version(row, sheet, len(own) + 1, export, cells)

    def _to_write(self, table: ResultTable, cells: Row, before: Row, line: TableLine) -> Row:
        """Return those of `cells` that `line`, which was written with the cells `before`, has to get."""
        wrong = {name if name in cells else "fields" for name in self._edits(table, cells, line)}
        if not wrong and line.cell(STAMP) == cells[STAMP]:
            return {}
        changed = {
            name for name, value in cells.items() if value != before.get(name) and name not in table.layout.results
        }
        new = cells.keys() - line.values.keys()
        return {name: value for name, value in cells.items() if name in wrong | changed | new | set(table.lacking)}

    def _link(self, store: Store, row: StoredRow) -> File | None:
        return FileNames(store, self.path.parent).path(row.file) if self.has_links else None

    def _take_in(self, store: Store) -> None:
        for sheet, table in self.tables.items():
            table.refresh()
            self._take_in_sheet(store, sheet)

    def _take_in_sheet(self, store: Store, sheet: str) -> None:
        table = self.tables[sheet]
        had = loads(store.meta(f"columns of {sheet}") or "[]")
        if STAMP in table.columns and (lost := [name for name in had if name in table.lacking]):
            raise ValueError(f"{table.path}: has lost the column {lost[0]}; give it that name again")
        if table.is_saved or table.lines:
            self._take_in_lines(store, sheet)

    def _take_in_lines(self, store: Store, sheet: str) -> None:
        """Log the edits in the table of `sheet`, hide the rows that were deleted from it, and store unknown lines."""
        versions, rows = store.versions(MAIN), store.rows()
        matches = self._matches(versions)
        shown = functools.cache(lambda: self._shown(store, rows))
        age = max((each.version.export for each in matches.values()), default=self._exports_before)
        for row in rows:
            if match := matches.get(row.id):
                if row.is_deleted:
                    row.is_deleted, row.since = False, None
                    store.save(row)
                self._take_in_line(store, row, match, shown()[row.id] if match.others else {})
            elif not row.is_deleted and row.since is not None:
                # A copy that is older than a row never had it. To delete the newest row, remove its file too.
                row.is_deleted = versions[row.id][0].export <= age or self._is_gone(store, row)
                store.save(row)
        self._adopt(store, rows, matches, versions)

    def _matches(self, versions: Versions) -> dict[int, Match]:
        table = self.tables[MAIN]
        return match_rows(table, versions, lambda cells, line: len(self._edits(table, cells, line)))

    def _is_gone(self, store: Store, row: StoredRow) -> bool:
        path = FileNames(store, self.path.parent).path(row.file)
        return isinstance(path, Path) and not os.path.exists(path)

    def _take_in_line(self, store: Store, row: StoredRow, match: Match, current: Row) -> None:
        table = self.tables[MAIN]
        before = current | match.version.cells
        edits = self._edits(table, before, match.line)
        for cells in [current, *(current | each.cells for each in match.others)] if match.others else ():
            edits = {name: edits[name] for name in self._edits(table, cells, match.line) if name in edits}
        if edits:
            self._log_edits(store, row, edits, self.layout.flat(before), match.stamp)

    def _log_edits(self, store: Store, row: StoredRow, edits: Row, before: Row, seen: str) -> None:
        """Log the `edits` of a line that had the cells `before` and the stamp `seen`."""
        present = self.layout.flat(self._corrected(store, row))
        for name, value in edits.items():
            entry = Correction(
                row.id, row.content, row.key, name, present.get(name), {name: value}, seen, dumps(value)
            )
            if not is_logged(entry, store.log(row)):
                store.append(entry)

    def _adopt(
        self, store: Store, rows: Sequence[StoredRow], matches: Mapping[int, Match], versions: Versions
    ) -> None:
        """Store the lines of the main table that have no row, as all have if the table has lost its store."""
        table, names = self.tables[MAIN], FileNames(store, self.path.parent)
        accepted = self._same_settings | {loosely(plain(row.cells.get("settings"))) for row in rows}
        taken = {each.line for each in matches.values()}
        copied = {(each.stamp, plain(each.cells["file"])) for own in versions.values() for each in own}
        for line in table.lines:
            if line in taken or not line.cell("file") or (line.cell(STAMP), line.cell("file")) in copied:
                continue
            # A line of sums, or a heading, has no words but in its first column.
            if not any(map(str.isalpha, "".join(line.cell(name) for name in self.layout.columns if name != "file"))):
                continue
            if line.cell("settings").startswith("model="):
                self._check_settings(line.cell("settings"), accepted)
            cells = {name: line.values.get(name) for name in self.layout.columns}
            row = StoredRow(names.labelled(line.cell("file")), self.layout.key_of(cells), "", cells, True, since=0)
            store.save(row)
            store.add_version(row, MAIN, 0, 0, cells)
            self._on_found(store, row)

    def _check_settings(self, found: str, accepted: Collection[str]) -> None:
        if loosely(found) not in accepted:
            raise FileExistsError(f"{self.path}: was made with {found}; give another output file")

    def _edits(self, table: ResultTable, cells: Row, line: TableLine) -> Row:
        """Return the result cells of `line` that differ from `cells`."""
        written, found = table.layout.flat(cells), table.layout.flat(line.values)
        names = (name for name in table.layout.results if table.layout.is_nested or name in table.columns)
        return {
            name: found.get(name)
            for name in names
            if not self._is_shown(table, name, written.get(name), found.get(name))
        }

    def _rows_of(self, store: Store, file: File, content: str) -> tuple[int, list[StoredRow]]:
        """Return the id and the rows of `file`, which takes over those of a file that it is the renamed form of."""
        own = FileNames(store, self.path.parent).identify(file, content, self.labels.get(file))
        rows = store.rows(file=own)
        # Of several found rows with one key, the last is the current one.
        for row in {row.key: row for row in rows}.values() if content else ():
            if not row.content and not self._has_failed(store, row):
                row.content = content
                store.save(row)
        return own, rows

    def _has_failed(self, store: Store, row: StoredRow) -> bool:
        return self.layout.is_error(row.cells) and self.layout.is_error(self._corrected(store, row))

    def _is_done(self, store: Store, row: StoredRow, content: str) -> bool:
        return not row.is_deleted and content in ("", row.content) and not self._has_failed(store, row)

    def _on_found(self, store: Store, row: StoredRow) -> None:
        """Let a subclass complete `row`, which has just been made from a line of the table."""

    def _is_shown(self, table: ResultTable, name: str, value: object, cell: object) -> bool:
        """Return whether `cell`, in the column `name`, stands for `value` and so is not an edit."""
        return table.shows(value, cell)
