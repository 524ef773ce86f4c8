"""Training examples that are read as they are needed, from a `datasets` set of any size."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import fsspec
from torch.utils.data import IterableDataset

from ..documents.files import errors_named
from ..evaluation.data import import_extra
from ..evaluation.layouts.columns import ROLES, local_tables, parse_row
from .data import Example, as_example, check_stage

# The rows, with their undecoded pages, that are held in memory to be shuffled.
SHUFFLE_BUFFER = 1000
_ROLES = (*ROLES, "messages", "words", "boxes")


class ExampleStream(IterableDataset[Example]):
    """
    The shuffled examples of a data set, as a `Trainer`'s `train_dataset`. Nothing is downloaded or decoded ahead.

    The trainer needs `max_steps`, and with several processes `accelerator_config={"dispatch_batches": False}`.

    Args:
        name: A Hub id, or a local folder or file that `datasets` loads.
        stage: As in `read_examples`.
        split: The split to read. A single file is the split `train`.
        subset: The name of one of the set's configurations, if it has several.
        columns: The set's own names for `image`, `question`, `answers`, `choices`, `messages`, `words` and `boxes`.
        seed: The seed of the order, which differs in each epoch.

    Example:

    ```python
    >>> from inksift.training import ExampleStream

    >>> examples = ExampleStream("pages/ocr.jsonl", stage="ltr")
    >>> print(next(iter(examples)).text)
    ```
    """

    def __init__(
        self,
        name: str,
        stage: str = "qa",
        split: str = "train",
        subset: str | None = None,
        columns: Mapping[str, str] = {},
        seed: int = 0,
    ) -> None:
        check_stage(stage)
        if unknown := columns.keys() - set(_ROLES):
            raise ValueError(f"a column cannot be the {min(unknown)!r}; the roles are {', '.join(_ROLES)}")
        datasets, path = import_extra("datasets"), Path(name)
        self.name, self.stage, self.columns = name, stage, dict(columns)
        self._folder = path.parent if path.is_file() else path
        if (path.is_dir() or path.suffix.lower() in (".csv", ".tsv")) and local_tables(name, split, subset):
            raise ValueError(f"{name}: streamed from CSV, a label such as 86.20 would become 86.2; drop --split")
        source = {"path": str(self._folder), "data_files": path.name} if path.is_file() else {"path": name}
        with errors_named(name):
            try:
                rows = datasets.load_dataset(**source, name=subset, split=split, streaming=True)
            except datasets.exceptions.DatasetsError as error:
                raise ValueError(error.__cause__ or error) from error
        self._rows = (rows.decode(False) if rows.features else rows).shuffle(seed=seed, buffer_size=SHUFFLE_BUFFER)

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of this `epoch`."""
        self._rows.set_epoch(epoch)

    def __iter__(self) -> Iterator[Example]:
        with errors_named(self.name):
            for row in self._rows:
                yield from self._examples(row)

    def _examples(self, row: dict[str, Any]) -> list[Example]:
        if missing := [column for column in self.columns.values() if column not in row]:
            raise ValueError(f"has no column {missing[0]!r}, only {', '.join(row)}")
        row = row | {role: row[column] for role, column in self.columns.items()}
        row["image"] = self._page(row.get("image"))
        if not isinstance(row.get("question"), list) and "choices" not in self.columns:
            return [as_example(row, self.stage)]
        labels = {role: row.get(role) for role in ("question", "answers", *self.columns.keys() & {"choices"})}
        questions = parse_row(labels, row["image"])
        return [
            as_example({"image": each.image, "question": each.text, "answers": [*each.answers]}) for each in questions
        ]

    def _page(self, image: Any) -> Path | bytes:
        """Return the file that the cell `image` has: its bytes, or its path."""
        image = image[0] if isinstance(image, list) and image else image
        if not image:
            raise ValueError('"image" is missing')
        if isinstance(image, str):
            return self._folder / image
        if isinstance(image, bytes):
            return image
        if image["bytes"]:
            return image["bytes"]
        if Path(image["path"]).is_file():
            return Path(image["path"])
        with fsspec.open(image["path"]) as file:
            return file.read()
