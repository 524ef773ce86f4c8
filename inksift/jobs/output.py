"""A job's output: rows are saved in the store at once, and exported to the tables periodically."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence

from filelock import FileLock

from ..documents.files import errors_named
from ..tables.result_table import Change, ResultTable, Row, TableChanged, TableLine, loosely, plain
from ..tables.store import Correction, Store, StoredRow, open_store
from .file_names import FileNames
from .migration import earlier_progress, migrate
from .remote import File

MAIN = ""
# The pause between exports is at least `_LEAST_PAUSE` seconds, and at least `_PAUSE_FACTOR` times as long as the last
# export took. So exports take a bounded share of a run, however long the table is.
_LEAST_PAUSE, _PAUSE_FACTOR = 2, 20
# How many exported versions of a row are kept. If a spreadsheet that was left open saves one of them again, that can
# be told from a user's edit.
_EXPORTS_KEPT = 16


class Output:
    """
    A job's store and the tables exported from it, kept in sync with each other.

    A cell that differs from what was exported is saved as the user's correction, and only cells that have changed in
    the store are written. Several processes and threads may share one output. Call `export` at the end of a run.

    Args:
        tables: The tables by sheet name. The one under `MAIN` has a row for each file and key.
        settings: The settings of the run. All rows of a table must have been made with the same ones.
        labels: The name to show for each file that is not shown by its path.

    Raises:
        FileExistsError: If the output already has rows that were made with other settings.
    """

    # Whether a workbook links to the files.
    has_links = True

    def __init__(self, tables: Mapping[str, ResultTable], settings: str, labels: Mapping[File, str] = {}) -> None:
        self.tables, self.settings, self.labels, self.path = tables, plain(settings), dict(labels), tables[MAIN].path
        # Maps a sheet and a stored row's id to the row's line in the table, as last read or written.
        self._lines: dict[str, dict[int | None, TableLine]] = {}
        self.export_seconds, self._next_export = 0.0, 0.0
        with errors_named(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self.path.with_name(f".{self.path.name}.lock"))
        with self._lock:
            # Read the table first, so that another program's file is refused before a store is created beside it.
            tables[MAIN].refresh()
            self._check_settings()
            with self.opened() as store:
                if store.meta("settings") is None:
                    migrate(store, tables)
                    self._revise(store)
                for sheet, table in tables.items():
                    table.refresh()
                    self._take_in_table(store, sheet)
                if store.meta("settings") not in (None, self.settings) and store.one("SELECT 1 FROM rows"):
                    raise self._other_settings(store.meta("settings"))
                store.set_meta("settings", self.settings)
            for path in earlier_progress(tables):
                path.unlink()
            self.export()
        self._next_export = 0.0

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
            The keys whose row is absent, has an error, or was made from different content.
        """
        with self.opened() as store:
            rows = {row.key: row for row in self._rows_of(store, file, content)[1] if row.sheet == MAIN}
            return [key for key in keys if not self._is_done(rows.get(plain(key)), content)]

    def record(self, file: File, content: str, rows: Sequence[Row]) -> None:
        """
        Save a file's rows for the main table, and export if that is due. Rows that are already done are kept.

        Args:
            file: The file that was read.
            content: The digest of the file. Any corrections saved for this digest override the new cells.
            rows: The cells of each row.
        """
        with self.opened() as store:
            own, stored = self._rows_of(store, file, content)
            by_key, corrections = {row.key: row for row in stored if row.sheet == MAIN}, store.corrections(content)
            for cells in rows:
                if not self._is_done(old := by_key.get(key := self.tables[MAIN].layout.key_of(cells)), content):
                    typed = {each.name: each.value for each in corrections if each.key == key}
                    # Corrections are not applied to an error row. It must stay one, so that its file is tried again.
                    cells = cells if cells.get("error") else self.tables[MAIN].layout.edited(cells, typed)
                    self.put(store, StoredRow(own, MAIN, key, content, cells), old)
        self.export_if_due()

    def put(self, store: Store, row: StoredRow, old: StoredRow | None) -> None:
        """
        Save a row in the store, filling in its `file` and `settings` cells.

        Args:
            store: An open transaction.
            row: The new row.
            old: The stored row with the same file, sheet and key, if any. The new row takes over its line in the
                table, unless the file's content has changed and the user has typed in that line.
        """
        row.cells |= {"file": FileNames(store, self.path.parent).label(row.file), "settings": self.settings}
        row.cells = {name: row.cells.get(name) for name in self.tables[row.sheet].layout.columns}
        if old is not None and (old.content == row.content or not self.is_touched(store, old)):
            if (old.content, old.cells) == (row.content, row.cells):
                return
            row.id, row.is_annotated = old.id, old.is_annotated
            row.exports = old.exports if old.content == row.content else old.exports[-1:]
        store.save(row)

    def is_touched(self, store: Store, row: StoredRow) -> bool:
        """
        Return whether the user may have typed in the line of `row`, according to `store`. Error rows never count.

        Overwriting such a line would lose what they typed, or leave their note beside a different answer.
        """
        if self.tables[row.sheet].layout.is_error(row.cells):
            return False
        return row.is_annotated or row.is_found or any(each.key == row.key for each in store.corrections(row.content))

    def export_if_due(self) -> None:
        """Export the tables if enough time has passed since the last export."""
        if time.monotonic() >= self._next_export:
            # A table that a spreadsheet has locked, or is just saving, gets its rows next time.
            with contextlib.suppress(PermissionError, ValueError):
                self.export()

    def export(self) -> None:
        """Save the user's edits of the tables in the store, and then write the pending rows to the tables."""
        with self._lock:
            start = time.monotonic()
            try:
                while not self._exported():
                    pass
            finally:
                self.export_seconds = time.monotonic() - start
                self._next_export = time.monotonic() + max(_LEAST_PAUSE, _PAUSE_FACTOR * self.export_seconds)

    def take_in(self, *sheets: str) -> None:
        """Save the user's edits of the given `sheets`, or by default of all tables, in the store."""
        try:
            with self.opened() as store:
                for sheet in sheets or self.tables:
                    if self.tables[sheet].refresh():
                        self._take_in_table(store, sheet)
        except BaseException:
            # The transaction is rolled back, so the tables must be read again next time.
            for table in self.tables.values():
                table.forget()
            raise

    def _exported(self) -> bool:
        """Try to export once. Return `False` if the user saved a table meanwhile, so the export must be repeated."""
        self.take_in()
        with self.opened() as store:
            self._revise(store)
        for sheet, table in self.tables.items():
            # The sheets of a workbook share a file, so writing one means that the next must be read again.
            self.take_in(sheet)
            with self.opened() as store:
                rows, names = store.rows(is_pending=True, sheet=sheet), FileNames(store, self.path.parent)
                try:
                    lines = table.write(
                        [self._change(row, names.path(row.file) if self.has_links else None) for row in rows]
                    )
                except TableChanged:
                    return False
                for row, line in zip(rows, lines, strict=True):
                    row.exports, row.is_pending = [*row.exports, row.cells][-_EXPORTS_KEPT:], False
                    store.save(row)
                    self._lines[sheet][row.id] = line
        return True

    def _change(self, row: StoredRow, path: File | None) -> Change:
        """Return the change that writes `row`. If it already has a line, only the changed cells are included."""
        table, flagged = self.tables[row.sheet], plain(row.cells.get("review")).split(", ")
        if not row.exports or (line := self._lines[row.sheet].get(row.id)) is None:
            return Change(row.cells, None, path, flagged)
        changed = {
            name: value
            for name, value in row.cells.items()
            if value != row.exports[-1].get(name) and not self._is_shown(table, name, value, line.values.get(name))
        }
        return Change(changed, line, path, flagged)

    def _take_in_table(self, store: Store, sheet: str) -> None:
        table, rows = self.tables[sheet], store.rows(sheet=sheet)
        if sheet == MAIN:
            self._check_settings()
        self._prepare(table)
        self._lines[sheet] = lines = self._matched(table, rows)
        for row in rows:
            if row.id in lines:
                self._take_in_line(store, table, row, lines[row.id])
            elif row.exports or not table.path.exists():
                self._on_deleted(store, row)
        names, taken = FileNames(store, self.path.parent), {(row.file, row.key) for row in store.rows(sheet=sheet)}
        matched = set(lines.values())
        # Of several lines for one file and key, the last is the current one.
        for line in (line for line in reversed(table.lines) if line not in matched and line.cell("file")):
            if (place := (names.labelled(line.cell("file")), table.layout.key_of(line.values))) not in taken:
                cells = {name: line.values.get(name) for name in table.layout.columns}
                self._on_found(store, row := StoredRow(place[0], sheet, place[1], "", cells, [cells], is_found=True))
                lines[row.id] = line
                taken.add(place)
        store.delete_unused()

    def _matched(self, table: ResultTable, rows: Sequence[StoredRow]) -> dict[int | None, TableLine]:
        """
        Match stored rows to lines of the table, and return the lines by row id.

        A line may still show an earlier name of its file. Among several candidates, the one with the fewest differing
        cells wins, and then the last.
        """
        pairs = []
        for row in rows:
            versions = [*row.exports[-1:], row.cells, *reversed(row.exports)]
            labels = dict.fromkeys(plain(each["file"]) for each in versions)
            lines = next(filter(None, (table.lines_of(label, row.key) for label in labels)), [])
            for at, line in enumerate(lines):
                edits = len(self._edits(table, versions[0], line)) if len(lines) > 1 or not row.exports else 0
                # A row with no recorded export matches only a line without differences, which a killed run may have
                # written. Any other line belongs to an earlier version of the file.
                if row.exports or not edits:
                    pairs.append(((edits, -at, -(row.id or 0)), row.id, line))
        matched: dict[int | None, TableLine] = {}
        used = set[TableLine]()
        for _, row_id, line in sorted(pairs, key=lambda pair: pair[0]):
            if row_id not in matched and line not in used:
                used.add(matched.setdefault(row_id, line))
        return matched

    def _take_in_line(self, store: Store, table: ResultTable, row: StoredRow, line: TableLine) -> None:
        is_annotated = any(line.cell(name) for name in line.values if name not in table.layout.columns)
        versions = [row.cells | each for each in row.exports] + [row.cells] * row.is_pending
        is_as_written = plain(row.cells["file"]) == line.cell("file") and not self._edits(table, versions[-1], line)
        if is_as_written and not row.is_pending and is_annotated == row.is_annotated:
            return
        edits = [self._edits(table, each, line) for each in versions]
        # Find the version of the row that the user edited. A spreadsheet that was open during an export saves an older
        # version, which must not undo the newer one. A single differing cell is too little evidence of that, and
        # counts as an edit. A killed run may also have written the pending version.
        latest = max(len(row.exports) - 1, 0)
        base = min(range(len(versions)), key=lambda at: (len(edits[at]) + (at < latest), abs(at - latest)))
        shown = table.layout.edited(versions[base], edits[base])
        shown |= {} if table.shows(shown["file"], line.values["file"]) else {"file": line.values["file"]}
        before, row.cells = table.layout.flat(versions[base]), table.layout.edited(row.cells, edits[base])
        row.exports, row.is_pending, row.is_annotated = [*versions[:base], shown], row.cells != shown, is_annotated
        store.save(row)
        for name, value in edits[base].items():
            self._on_edit(store, row, name, value, before)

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
        """Return the id and the rows of `file`, after updating their label and filling in any unknown digest."""
        names = FileNames(store, self.path.parent)
        own = names.identify(file, content, self.labels.get(file))
        rows, label = store.rows(file=own), names.label(own)
        for row in rows:
            is_unknown = not row.content and content and not self.tables[row.sheet].layout.is_error(row.cells)
            if is_unknown or plain(row.cells["file"]) != label:
                row.content, row.cells = content if is_unknown else row.content, row.cells | {"file": label}
                row.is_pending = row.exports[-1:] != [row.cells]
                store.save(row)
        return own, rows

    def _is_done(self, row: StoredRow | None, content: str) -> bool:
        return row is not None and not self.tables[MAIN].layout.is_error(row.cells) and content in ("", row.content)

    def _check_settings(self) -> None:
        for found in {line.cell("settings") for line in self.tables[MAIN].lines}:
            if found.startswith("model=") and loosely(found) != loosely(self.settings):
                raise self._other_settings(found)

    def _other_settings(self, found: str | None) -> FileExistsError:
        return FileExistsError(f"{self.path}: was made with {found}; give another output file")

    def _on_edit(self, store: Store, row: StoredRow, name: str, value: object, before: Row) -> None:
        """Save a correction: the user has typed `value` in the column `name` of a line whose cells were `before`."""
        if row.content:
            store.save_correction(Correction(row.content, row.key, name, value))

    def _on_deleted(self, store: Store, row: StoredRow) -> None:
        store.delete(row)

    def _on_found(self, store: Store, row: StoredRow) -> None:
        """Store a row that is in the table but not yet in the store."""
        row.is_pending = False
        store.save(row)

    def _prepare(self, table: ResultTable) -> None:
        """Let a subclass inspect `table` before it is searched for edits."""

    def _is_shown(self, table: ResultTable, name: str, value: object, cell: object) -> bool:
        """Return whether `cell`, in the column `name`, stands for `value` and so is not an edit."""
        return table.shows(value, cell)

    def _revise(self, store: Store) -> None:
        """Let a subclass update the stored rows that depend on corrections or on other rows."""
