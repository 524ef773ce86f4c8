"""The progress of a document or of a folder, on a terminal."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator

from tqdm import tqdm

from ..answering.progress import Step


@contextlib.contextmanager
def page_bar() -> Iterator[Callable[[Step], None]]:
    """A callback for `progress`. It draws nothing where standard error is a file, and leaves nothing behind."""
    with tqdm(disable=None, leave=False, bar_format="{desc} |{bar:20}| {elapsed}", total=1, mininterval=0.1) as bar:

        def show(step: Step) -> None:
            bar.total, bar.n = step.total, step.done
            bar.set_description_str(str(step))

        yield show


class FolderBar(tqdm):
    """It counts finished files, and beside them the pages that each stage has come to, so a long file shows too."""

    def __init__(self, files: int, position: int) -> None:
        self._pages = Counter[str]()
        # Files that were done before fly by, which must not make the bar wait for as many again.
        super().__init__(total=files, unit="file", position=position, miniters=1)

    def on_page(self, step: Step) -> None:
        """A callback for `progress`, from any thread."""
        with self.get_lock():
            self._pages[step.stage] += 1
            self.set_postfix_str(
                "pages: " + ", ".join(f"{stage} {count}" for stage, count in self._pages.items()), False
            )
            # Indexing takes a millisecond a page.
            if step.stage != "indexing":
                self.refresh()
