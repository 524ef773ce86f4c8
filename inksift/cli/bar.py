"""A document's progress on a terminal."""

import contextlib
from collections.abc import Callable, Iterator

from tqdm import tqdm

from ..answering.steps import Step


@contextlib.contextmanager
def page_bar() -> Iterator[Callable[[Step], None]]:
    """A callback for `progress`. It draws nothing where standard error is a file, and leaves nothing behind."""
    with tqdm(disable=None, leave=False, bar_format="{desc} |{bar:20}| {elapsed}", total=1, mininterval=0.1) as bar:

        def show(step: Step) -> None:
            bar.total, bar.n = step.total, step.done
            bar.set_description_str(str(step))

        yield show
