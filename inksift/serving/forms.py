"""The forms that a client may send, and their parsing. A document is always an upload, and stays in memory."""

import asyncio
import io
import operator
import sys
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Annotated, Any, Literal, TypeVar

import pydantic
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from ..answering.answer import Query
from ..configuration.defaults import MAX_QUEUE, MAX_SERVED_PAGES, MAX_UPLOAD_MB, SCHEMAS
from ..documents.questions import check_question
from ..extraction.schema import Schema, load_schema, schema_from_text

MAX_QUESTIONS, MAX_FILES, MOST_PAGES_READ = 32, 20, 20
UPLOAD_SECONDS = 120

Upload = Annotated[pydantic.InstanceOf[io.BytesIO], pydantic.WithJsonSchema({"type": "string", "format": "binary"})]


@dataclass(frozen=True)
class Limits:
    """
    The limits that a server puts on requests.

    Args:
        megabytes: The largest size of a request, in millions of bytes.
        pages: The most pages that a document may have.
        queue: The most requests that may be in progress at once.
    """

    megabytes: int = MAX_UPLOAD_MB
    pages: int = MAX_SERVED_PAGES
    queue: int = MAX_QUEUE


class Settings(pydantic.BaseModel, extra="forbid"):
    """The optional fields of every form. Each has the meaning of the pipeline argument with the same name."""

    pages: str | None = None
    password: str | None = None
    rotate: Literal["auto", "0", "90", "180", "270"] | None = None
    max_pages: Annotated[int, pydantic.Field(ge=1, le=MOST_PAGES_READ)] | Literal["all"] | None = None

    def arguments(self) -> dict[str, Any]:
        """Return the pipeline's keyword arguments for the settings that the client gave."""
        given = self.model_dump(exclude={"file", "question", "schema_", "locale", "methods"}, exclude_none=True)
        return given | ({} if self.rotate in (None, "auto") else {"rotate": int(self.rotate or 0)})

    def check_pages(self, query: Query, limits: Limits) -> None:
        """Raise `ValueError` if the document in `query` has more pages than `limits` allows."""
        with query.workers.open(query.source, query.document) as apply:
            name, _, count = apply(operator.methodcaller("outline"))
        if count > limits.pages:
            raise ValueError(f"{name}: has more than the limit of {limits.pages:,} pages")


class FileForm(Settings):
    """A form with one uploaded document."""

    file: Upload


class AskForm(FileForm):
    """A document to upload, the questions to ask about it, and optional settings."""

    question: list[str] = pydantic.Field(max_length=MAX_QUESTIONS, description="Repeat it to ask several.")
    top_k: int | None = pydantic.Field(None, ge=1, le=MOST_PAGES_READ)
    min_score: float | None = pydantic.Field(None, ge=0, le=1)
    min_confidence: float | None = pydantic.Field(None, ge=0, le=1)
    handle_impossible_answer: bool | None = None
    return_box: bool | None = None

    @pydantic.field_validator("question")
    @classmethod
    def check(cls, questions: list[str]) -> list[str]:
        """Return `questions` unchanged, or raise `ValueError` if `check_question` refuses any of them."""
        for question in questions:
            check_question(question)
        return questions


class SchemaSettings(Settings):
    """The settings of an extraction: the schema, and optionally the locale of the document."""

    schema_: str = pydantic.Field(alias="schema", description=f"{', '.join(SCHEMAS)}, or a schema in YAML or JSON.")
    locale: str | None = None

    def loaded_schema(self) -> Schema:
        """
        Return the schema that the client named or sent as YAML or JSON.

        The text is never treated as a path, so a client cannot make the server read a file.
        """
        return (
            load_schema(self.schema_) if self.schema_ in SCHEMAS else schema_from_text(self.schema_.encode(), "schema")
        )


class ExtractForm(SchemaSettings):
    """A document to upload, the schema of the fields to extract from it, and optional settings."""

    file: Upload


Form = TypeVar("Form", bound=Settings)


class _InMemory(MultiPartParser):
    spool_max_size = sys.maxsize


async def read_form(request: Request, kind: type[Form], limits: Limits) -> Form:
    """
    Read a `multipart/form-data` request into memory and validate it.

    Args:
        request: The request, whose body has not been read yet.
        kind: The form class to validate against.
        limits: The limits, of which the request size is enforced here.

    Returns:
        An instance of `kind`.

    Raises:
        HTTPException: With status 413 if the request is too large, or 408 if it takes longer than `UPLOAD_SECONDS`.
        ValueError: If the request is not a valid form of this kind.
    """
    most = limits.megabytes * 1_000_000
    too_large = HTTPException(413, f"the request is larger than the limit of {limits.megabytes} MB")

    async def limited() -> AsyncGenerator[bytes, None]:
        size = 0
        async for chunk in request.stream():
            if (size := size + len(chunk)) > most:
                raise too_large
            yield chunk

    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise ValueError("send multipart/form-data, with the document as an upload named file")
    try:
        parts = await asyncio.wait_for(
            _InMemory(request.headers, limited(), max_files=MAX_FILES).parse(), UPLOAD_SECONDS
        )
    except MultiPartException as error:
        is_many = "files" in error.message
        raise ValueError(f"send at most {MAX_FILES} files at a time" if is_many else error.message) from error
    except TimeoutError as error:
        raise HTTPException(408, f"the upload took more than {UPLOAD_SECONDS} seconds") from error
    lists = {
        name for name, field in kind.model_fields.items() if getattr(field.annotation, "__origin__", None) is list
    }
    given: dict[str, Any] = {}
    for name in parts:
        # A browser sends the fields that were left empty too.
        values = [await _content(name, each) for each in parts.getlist(name) if each != "" or name in lists]
        if len(values) > 1 and name not in lists:
            raise ValueError(f"{name}: give only one")
        given |= {name: values if name in lists else values[0]} if values else {}
    await parts.close()
    try:
        return kind.model_validate(given)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        cause = (
            "must be an upload" if first["type"] == "is_instance_of" else first["msg"].removeprefix("Value error, ")
        )
        # The messages of inksift's own validators already name their subject, but Pydantic's need the field's name.
        raise ValueError(cause if first["type"] == "value_error" else f"{first['loc'][0]}: {cause}") from error


async def _content(name: str, part: str | UploadFile) -> str | io.BytesIO:
    if isinstance(part, str):
        return part
    if name != "file":
        return (await part.read()).decode("utf-8-sig")
    content = io.BytesIO(await part.read())
    content.name = PureWindowsPath(part.filename or "").name[:200] or "the upload"
    return content


def described(kind: type[Settings]) -> dict[str, Any]:
    """Return the `openapi_extra` that documents the form `kind` as a route's request body."""
    return {
        "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": kind.model_json_schema()}}}
    }
