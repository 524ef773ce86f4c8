"""A job's store with its tables: rows go into the store at once, and out to the tables every so often."""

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
# Between two exports lie at least so many seconds, and so many times what the last one took. So they take a fixed
# share of a run, however long the table is.
_LEAST_PAUSE, _PAUSE_FACTOR = 2, 20
# A spreadsheet that was open during so many exports of a row can still be told from a person's edit.
_EXPORTS_KEPT = 16


class Output:
    """
    Several processes and threads may share one. Call `export` at the end.

    Args:
        tables: By sheet. That of `MAIN` has a row for each file and key.
        settings: What all its rows are made under.
        labels: What the table calls those files that do not go by their paths.
    """

    # Whether a workbook links to the files.
    has_links = True

    def __init__(self, tables: Mapping[str, ResultTable], settings: str, labels: Mapping[File, str] = {}) -> None:
        self.tables, self.settings, self.labels, self.path = tables, plain(settings), dict(labels), tables[MAIN].path
        # By sheet and by the id of a stored row, its line in the table as that was last read or written.
        self._lines: dict[str, dict[int | None, TableLine]] = {}
        self.export_seconds, self._next_export = 0.0, 0.0
        with errors_named(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self.path.with_name(f".{self.path.name}.lock"))
        with self._lock:
            # Another program's file is refused before anything is put beside it.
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
        """A transaction on its store."""
        with self._lock, open_store(self.path) as store:
            yield store

    def missing(self, file: File, content: str, keys: Sequence[str]) -> list[str]:
        """Those of `keys` whose row is absent, has an error, or is of other `content`. That is empty if unknown."""
        with self.opened() as store:
            rows = {row.key: row for row in self._rows_of(store, file, content)[1] if row.sheet == MAIN}
            return [key for key in keys if not self._is_done(rows.get(plain(key)), content)]

    def record(self, file: File, content: str, rows: Sequence[Row]) -> None:
        """Gives a file `rows` in the main table. Any corrections of this `content` take the place of their cells."""
        with self.opened() as store:
            own, stored = self._rows_of(store, file, content)
            by_key, corrections = {row.key: row for row in stored if row.sheet == MAIN}, store.corrections(content)
            for cells in rows:
                if not self._is_done(old := by_key.get(key := self.tables[MAIN].layout.key_of(cells)), content):
                    typed = {each.name: each.value for each in corrections if each.key == key}
                    # A row with an error has to stay one, so that its file is tried again.
                    cells = cells if cells.get("error") else self.tables[MAIN].layout.edited(cells, typed)
                    self.put(store, StoredRow(own, MAIN, key, content, cells), old)
        self.export_if_due()

    def put(self, store: Store, row: StoredRow, old: StoredRow | None) -> None:
        """`row` takes the line of the `old` one, unless that is of other content and a person has typed in it."""
        row.cells |= {"file": FileNames(store, self.path.parent).label(row.file), "settings": self.settings}
        row.cells = {name: row.cells.get(name) for name in self.tables[row.sheet].layout.columns}
        if old is not None and (old.content == row.content or not self.is_touched(store, old)):
            if (old.content, old.cells) == (row.content, row.cells):
                return
            row.id, row.is_annotated = old.id, old.is_annotated
            row.exports = old.exports if old.content == row.content else old.exports[-1:]
        store.save(row)

    def is_touched(self, store: Store, row: StoredRow) -> bool:
        """Whether filling its line in anew would lose what a person typed, or put a note beside another answer."""
        if self.tables[row.sheet].layout.is_error(row.cells):
            return False
        return row.is_annotated or row.is_found or any(each.key == row.key for each in store.corrections(row.content))

    def export_if_due(self) -> None:
        if time.monotonic() >= self._next_export:
            # A table that a spreadsheet has locked, or is just saving, gets its rows next time.
            with contextlib.suppress(PermissionError, ValueError):
                self.export()

    def export(self) -> None:
        """Takes in the edits in the tables, and then writes to them what they lack."""
        with self._lock:
            start = time.monotonic()
            try:
                while not self._exported():
                    pass
            finally:
                self.export_seconds = time.monotonic() - start
                self._next_export = time.monotonic() + max(_LEAST_PAUSE, _PAUSE_FACTOR * self.export_seconds)

    def take_in(self, *sheets: str) -> None:
        """Saves the edits that a person has made in the tables, or in some `sheets`."""
        try:
            with self.opened() as store:
                for sheet in sheets or self.tables:
                    if self.tables[sheet].refresh():
                        self._take_in_table(store, sheet)
        except BaseException:
            # The transaction is undone, so the tables have to count as unread.
            for table in self.tables.values():
                table.forget()
            raise

    def _exported(self) -> bool:
        """False if a person has saved a table meanwhile."""
        self.take_in()
        with self.opened() as store:
            self._revise(store)
        for sheet, table in self.tables.items():
            # Sheets of one workbook see each other's writes as changes.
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
        """Of a row that has a line, only the cells that have changed are written."""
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
        """Each row's line, which may have an earlier name of its file. The most alike wins, and then the last."""
        pairs = []
        for row in rows:
            versions = [*row.exports[-1:], row.cells, *reversed(row.exports)]
            labels = dict.fromkeys(plain(each["file"]) for each in versions)
            lines = next(filter(None, (table.lines_of(label, row.key) for label in labels)), [])
            for at, line in enumerate(lines):
                edits = len(self._edits(table, versions[0], line)) if len(lines) > 1 or not row.exports else 0
                # A killed run may have written a new row already. Any other line is that of earlier content.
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
        # A spreadsheet that was open during an export saves the row as it was before, which takes nothing back. One
        # cell alone cannot show that, and counts as an edit. A run that was killed may have written a later version.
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
        """The cells in which `line` says something else than `cells`."""
        written, found = table.layout.flat(cells), table.layout.flat(line.values)
        names = (name for name in table.layout.results if table.layout.is_nested or name in table.columns)
        return {
            name: found.get(name)
            for name in names
            if not self._is_shown(table, name, written.get(name), found.get(name))
        }

    def _rows_of(self, store: Store, file: File, content: str) -> tuple[int, list[StoredRow]]:
        """The file's id and rows. These take its present name, and its `content` if theirs was not known."""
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
        """A person has typed `value` in the column `name` of a line that had the cells `before`."""
        if row.content:
            store.save_correction(Correction(row.content, row.key, name, value))

    def _on_deleted(self, store: Store, row: StoredRow) -> None:
        store.delete(row)

    def _on_found(self, store: Store, row: StoredRow) -> None:
        """The table has a row that the store lacks."""
        row.is_pending = False
        store.save(row)

    def _prepare(self, table: ResultTable) -> None:
        """Is called before the edits of a table are looked for."""

    def _is_shown(self, table: ResultTable, name: str, value: object, cell: object) -> bool:
        """Whether a `cell` in the column `name` stands for `value`."""
        return table.shows(value, cell)

    def _revise(self, store: Store) -> None:
        """Brings the rows up to date with what other rows and corrections say of them."""
