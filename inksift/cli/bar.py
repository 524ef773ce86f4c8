"""The progress of a document or of a folder, on a terminal."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator

from tqdm import tqdm

from ..answering.progress import Step


@contextlib.contextmanager
def page_bar() -> Iterator[Callable[[Step], None]]:
    """
    Show a progress bar for one document, and yield the callback to pass as the pipeline's `progress`.

    The bar is drawn only if standard error is a terminal, and is erased at the end of the block.
    """
    with tqdm(disable=None, leave=False, bar_format="{desc} |{bar:20}| {elapsed}", total=1, mininterval=0.1) as bar:

        def show(step: Step) -> None:
            bar.total, bar.n = step.total, step.done
            bar.set_description_str(str(step))

        yield show


class FolderBar(tqdm):
    """
    A progress bar of finished files. It also counts the pages at each stage, so that a long file shows progress.

    Args:
        files: The total number of files.
        position: The line to draw on, so that the bars of several processes do not overlap.
    """

    def __init__(self, files: int, position: int) -> None:
        self._pages = Counter[str]()
        # Files from an earlier run finish instantly. Without `miniters`, tqdm would then redraw only rarely.
        super().__init__(total=files, unit="file", position=position, miniters=1)

    def on_page(self, step: Step) -> None:
        """Count one page at the stage of `step`. This is a thread-safe callback for the pipeline's `progress`."""
        with self.get_lock():
            self._pages[step.stage] += 1
            self.set_postfix_str(
                "pages: " + ", ".join(f"{stage} {count}" for stage, count in self._pages.items()), False
            )
            # Indexing takes only a millisecond a page, which is too often to redraw.
            if step.stage != "indexing":
                self.refresh()
