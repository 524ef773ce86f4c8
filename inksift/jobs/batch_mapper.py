"""A callable for Ray Data's `map_batches`, or for `map` with `batched=True` in `datasets`."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from ..configuration.defaults import DEFAULT_MODEL
from ..documents.questions import check_question
from ..extraction.extract import Extractor
from ..extraction.locales import parse_locale
from ..extraction.record import file_result, from_text, jsonable
from ..extraction.schema import SchemaLike, load_schema
from ..pipeline import pipeline
from .batch import Failure, answer_questions, attempt_all, extract_fields
from .remote import as_file


class BatchMapper:
    """
    A batch function that answers the same questions about each document, or extracts the same fields from it.

    It loads its model once. Pass the class to Ray Data's `map_batches`, or an instance to `map` with `batched=True` in
    `datasets`.

    Each document is read from the column `bytes` or, if there is none, from the path or URL in the column `path`. The
    returned batch drops `bytes` and gains two columns, of which one is empty in each row: `result`, the JSON of each
    question's best answer or of the extracted record, and `error`.

    Args:
        questions: The questions to ask of every document. Give either these or `schema`.
        schema: The fields to extract: a built-in schema's name, a schema file, a mapping or a Pydantic class.
        model: The model or reader, as [`pipeline`] takes it.
        locale: The locale in which to read the numbers and dates of extracted fields, such as `de_DE`.
        kwargs: Further arguments for [`pipeline`].

    Example:

    ```python
    >>> import inksift
    >>> import ray

    >>> files = ray.data.read_binary_files("s3://bucket/scans", include_paths=True)
    >>> records = files.map_batches(
    ...     inksift.BatchMapper,
    ...     fn_constructor_kwargs={"schema": "receipt"},
    ...     batch_size=64,
    ...     compute=ray.data.ActorPoolStrategy(size=2),
    ... )

    >>> # Without Ray, call an instance on a dict of columns.
    >>> mapper = inksift.BatchMapper(["What is the total due?"])
    >>> results = mapper({"path": ["invoice.pdf"]})["result"]
    ```
    """

    def __init__(
        self,
        questions: Sequence[str] = (),
        schema: SchemaLike | None = None,
        model: Any = DEFAULT_MODEL,
        locale: str | None = None,
        **kwargs: Any,
    ) -> None:
        self._questions = [questions] if isinstance(questions, str) else list(questions)
        if bool(self._questions) == (schema is not None):
            raise ValueError("give either questions or a schema")
        for question in self._questions:
            check_question(question)
        self._extractor = None if schema is None else Extractor(load_schema(schema), parse_locale(locale))
        self._qa = pipeline(model, **kwargs)

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Read the documents in `batch`, and return its columns without `bytes` and with `result` and `error`."""
        work = functools.partial(extract_fields, self._extractor) if self._extractor else answer_questions
        sources = map(bytes, batch["bytes"]) if "bytes" in batch else (as_file(str(each)) for each in batch["path"])
        results = dict(attempt_all(work, self._qa, ((source, self._questions) for source in sources)))
        found = [results[at] for at in range(len(results))]
        return {name: batch[name] for name in batch if name != "bytes"} | {
            "result": ["" if isinstance(each, Failure) else self._as_json(each) for each in found],
            "error": [each.error if isinstance(each, Failure) else "" for each in found],
        }

    def _as_json(self, result: str) -> str:
        return result if self._extractor is None else json.dumps(jsonable(file_result(from_text(result))))
