"""Matching paths to the files in a store, across different working directories and renamed files."""

import glob
import os
from pathlib import Path

from ..tables.result_table import plain
from ..tables.store import Store
from .remote import File, RemoteFile, as_file, digest


class FileNames:
    """
    The index of the files in a store. Each has an id, a label (its name in the table) and a place (its location).

    Args:
        store: An open transaction on the store.
        folder: The folder of the output table, which local places are relative to.
    """

    def __init__(self, store: Store, folder: Path) -> None:
        self._store, self._folder = store, folder.resolve()

    def identify(self, file: File, content: str, label: str | None = None) -> int:
        """
        Return the id of a file, adding it to the store if it is new.

        A file takes over the rows of its content from a known file that no longer has it, which has been renamed.

        Args:
            file: The local or remote file.
            content: The digest of the file.
            label: The file's name in the table, by default its path as given. If another file already has that label,
                the absolute path is used.
        """
        found = self._named(file, content, label)
        is_known = not content or self._store.one("SELECT 1 FROM rows WHERE file = ? AND content = ?", found, content)
        if not is_known and (earlier := self._renamed(content, self.label(found))):
            self._store.execute("UPDATE rows SET file = ? WHERE file = ? AND content = ?", [found, earlier, content])
        return found

    def _named(self, file: File, content: str, label: str | None) -> int:
        one, place = self._store.one, self._place(file)
        if (found := one("SELECT id FROM files WHERE place = ?", place)) and (
            label is None or label == self.label(found)
        ):
            return found
        label = plain(label or file)
        if not found and (moved := self._renamed(content, label)) and self.label(moved) == label:
            found = moved
        if not found and (found := self._unplaced(file, label)):
            label = self.label(found)
        if one("SELECT id FROM files WHERE label = ?", label) not in (None, found):
            label = plain(os.path.realpath(file) if isinstance(file, Path) else file)
        while one("SELECT id FROM files WHERE label = ?", label) not in (None, found):
            label += " (2)"
        return self.add(label, place, found)

    def add(self, label: str, place: bytes | None = None, file: int | None = None) -> int:
        """
        Add a file to the store, or update one, and return its id.

        Args:
            label: The file's name in the table.
            place: Its encoded URL or path, or `None` if the file is known only from a row of the table.
            file: The id of the file to update, or `None` to add one.
        """
        values = file, label, os.path.basename(label), place
        return self._store.execute("REPLACE INTO files VALUES (?, ?, ?, ?)", values).lastrowid or 0

    def labelled(self, label: str) -> int:
        """Return the id of the file with this `label`, adding it without a place if there is none."""
        return self._store.one("SELECT id FROM files WHERE label = ?", label) or self.add(label)

    def label(self, file: int) -> str:
        """Return the name that the table uses for the file whose id is `file`."""
        return self._store.one("SELECT label FROM files WHERE id = ?", file)

    def path(self, file: int) -> File | None:
        """Return the location of the file whose id is `file`, or `None` if it is unknown."""
        place = self._store.one("SELECT place FROM files WHERE id = ?", file)
        return None if place is None else self._located(place)

    def _renamed(self, content: str, label: str) -> int | None:
        query = """
            SELECT DISTINCT files.id, place, label FROM rows JOIN files ON files.id = file
            WHERE content = ?1 AND content != '' AND place IS NOT NULL ORDER BY label = ?2 DESC, name = ?3 DESC
        """
        for file, place, _ in self._store.execute(query, [content, label, os.path.basename(label)]).fetchall():
            if isinstance(path := self._located(place), Path) and not _has_content(path, content):
                return file
        return None

    def _unplaced(self, file: File, label: str) -> int | None:
        """Return the id of a matching file without a place, whose row predates the store or was added by the user."""
        query = "SELECT id, label FROM files WHERE name = ? AND place IS NULL ORDER BY label"
        found = self._store.execute(query, [os.path.basename(label)]).fetchall()
        own = (
            each for each in found if each[1] == label or (isinstance(file, Path) and self._stands_for(each[1], file))
        )
        return next(own, [None])[0]

    def _stands_for(self, label: str, file: Path) -> bool:
        """Return whether `label` refers to `file`, given that the run that wrote it may have started in any folder."""
        if os.path.realpath(file) in (os.path.realpath(label), os.path.realpath(self._folder / label)):
            return True
        parts, whole = Path(label).parts, Path(os.path.abspath(file))
        if whole.parts[-len(parts) :] != parts or os.path.lexists(label) or (self._folder / label).exists():
            return False
        # If a sibling folder has a file at the same relative path, the label is ambiguous.
        return len(list(whole.parents[len(parts) - 1].parent.glob(f"*/{glob.escape(label)}"))) == 1

    def _place(self, file: File) -> bytes:
        if isinstance(file, RemoteFile):
            return os.fsencode(file.url)
        real = Path(os.path.realpath(file))
        return os.fsencode(os.path.relpath(real, self._folder) if real.drive == self._folder.drive else real)

    def _located(self, place: bytes) -> File:
        file = as_file(os.fsdecode(place))
        return file if isinstance(file, RemoteFile) else Path(os.path.normpath(self._folder / file))


def _has_content(path: Path, content: str) -> bool:
    try:
        return digest(path) == content
    except (OSError, ValueError):
        # A file that cannot be read just now is still there.
        return os.path.isfile(path)
