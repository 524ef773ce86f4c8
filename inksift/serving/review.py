"""The backend of the review page, which serves a table's documents and pages and saves the user's corrections."""

import base64
import contextlib
import datetime
import io
import threading
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from decimal import Decimal
from typing import Any

import pydantic
from fastapi import APIRouter, Depends, FastAPI, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from PIL import Image
from starlette.exceptions import HTTPException

from ..documents.document import DocumentOptions, open_document
from ..extraction.record import Field
from ..extraction.schema import FieldSpec
from ..extraction.values import Parsed, parse
from ..jobs.field_records import ExtractedDocument, OutdatedView
from ..jobs.field_table import FieldTable
from ..jobs.remote import digest, readable
from ..jobs.review_page import in_plain_words
from ..tables.field_cells import as_cells
from ..tables.result_table import plain
from ..tables.store import in_force
from ..tables.typed_cells import typed_cell
from .local import PAGES, local_app

# If an export takes longer than `_QUICK_EXPORT` seconds, corrections are written to the table in the background.
_QUICK_EXPORT, _RETRY_SECONDS = 0.5, 2
_EXPECTED = {
    "amount": "Write an amount, such as 1234.50.",
    "integer": "Write a whole number.",
    "date": "Write a date with the year first, such as 2024-03-25.",
    "yes_no": "Write yes or no.",
    "currency": "Write a currency's code, such as EUR.",
    "iban": "This is no IBAN, or one of its digits is wrong.",
}


class Typed(pydantic.BaseModel):
    """
    The user's entry for one field.

    Args:
        name: The field.
        text: What they typed.
        rows: For a list field, the cells of its rows.
        undo: Whether to take back the field's latest correction instead.
        version: The version of the field that they saw. An entry is refused if there has been a correction since.
    """

    name: str
    text: str = pydantic.Field("", max_length=10_000)
    rows: list[dict[str, str]] = pydantic.Field([], max_length=10_000)
    undo: bool = False
    version: str | None = None


class BadCell(ValueError):
    """Raised with a `message` when the cell in a list's `row`, counted from 0, and `column` cannot be saved."""

    def __init__(self, message: str, row: int, column: str) -> None:
        super().__init__(message)
        self.details = {"row": row, "column": column}


class Review:
    """
    A review session on an output of `inksift extract`. Any thread may call it. Call `close` at the end.

    Args:
        table: The table under review.
        options: How to open the documents' files.
    """

    def __init__(self, table: FieldTable, options: DocumentOptions) -> None:
        self.table, self.options, self._lock = table, replace(options, allow_xml=True), threading.RLock()
        self._documents: dict[int, ExtractedDocument] = {}
        self._problem, self._retry = "", threading.Timer(0, lambda: None)
        self.refresh()

    def refresh(self) -> None:
        """
        Sync the table with its store in both directions, and reload the documents.

        If the table cannot be read or written, this is retried in the background until it succeeds.
        """
        try:
            self.table.export(may_create=False)
            self._problem = ""
        except (OSError, ValueError) as error:
            self._problem = f"Your corrections are saved, but are not in the table yet. {error}"
            self._refresh_after(_RETRY_SECONDS)
        with self._lock:
            self._documents = {each.row.id: each for each in self.table.documents()}

    def close(self) -> None:
        """Cancel any scheduled refresh, export the table, and learn rules from the new corrections."""
        self._retry.cancel()
        self.table.learned_rules(self.options)
        self.table.export(may_create=False)

    def overview(self) -> dict[str, Any]:
        """
        Return the table's `name`, any `problem` in exporting it, and a summary of each of its `documents`.

        A summary has the document's `id`, its `name`, the number of its fields with `doubts`, and any `error`.
        """
        if self.table.export_seconds < _QUICK_EXPORT:
            self.refresh()
        documents = [_summary(each) for each in self._documents.values() if each.found or not each.row.key]
        return {"name": self.table.path.name, "problem": self._problem, "documents": documents}

    def view(self, number: int) -> dict[str, Any]:
        """Return the summary, the `fields` and the `pages` of the document whose row has the id `number`."""
        document, specs = self._document(number), self.table.schema.fields
        record = document.found.record if document.found else {}
        fields = [_field_view(document, name, specs[name], field) for name, field in record.items()]
        return _summary(document) | {"fields": fields, "pages": list(document.found.pages) if document.found else [1]}

    def page(self, number: int, page: int) -> dict[str, Any]:
        """
        Render one page of a document.

        Args:
            number: The id of the document's row.
            page: The page number in the document's file, counted from 1.

        Returns:
            The `picture` as a data URL, and the page's `size` in the pixels that the fields' boxes use.

        Raises:
            ValueError: If the file cannot be found or opened, or has changed since it was read.
        """
        document = self._document(number)
        if document.file is None:
            raise ValueError(f"{document.label}: run inksift extract again, so that it finds this file")
        try:
            if document.row.content not in ("", digest(document.file)):
                raise ValueError(f"{document.file}: has changed since it was read")
            with open_document(readable(document.file), replace(self.options, pages=page)) as opened:
                opened.check()
                drawn = opened.page(page)
        except (OSError, ValueError) as error:
            raise ValueError(str(error).replace(str(document.file), document.label)) from error
        drawn.image.thumbnail((2048, 4096))
        return {"picture": data_url(drawn.image), "size": drawn.size}

    def correct(self, number: int, typed: Typed) -> dict[str, Any]:
        """
        Check and save a correction.

        Args:
            number: The id of the document's row.
            typed: The field, and what the user entered for it.

        Returns:
            The document's new `view`, with how the entry was `understood`, and any `problem` in exporting the table.

        Raises:
            ValueError: If the entry is ambiguous or does not fit the field's type.
            HTTPException: With status 404 if there is no such document or field, and 409 if the view is outdated.
        """
        with contextlib.suppress(OSError, ValueError):
            # Save earlier edits of the table first, or they would later override this correction.
            self.table.take_in()
        with self._lock:
            document = self._document(number)
            if document.found is None or typed.name not in self.table.schema.fields:
                raise HTTPException(404, "This document has no such value.")
            try:
                if typed.undo:
                    self.table.undo(document, typed.name, typed.version)
                else:
                    self.table.correct(document, typed.name, self._parsed(document, typed), typed.version)
            except OutdatedView as error:
                raise HTTPException(409, str(error)) from error
            finally:
                self._documents[number] = self.table.reloaded(document)
        if self.table.export_seconds < _QUICK_EXPORT:
            self.refresh()
        else:
            self._refresh_after(10 * self.table.export_seconds)
        understood = _in_words(self._document(number).value(typed.name))
        return self.view(number) | {"understood": understood, "problem": self._problem}

    def _parsed(self, document: ExtractedDocument, typed: Typed) -> Parsed:
        spec, present = self.table.schema.fields[typed.name], document.value(typed.name)
        if not spec.fields:
            return self._checked(typed.name, spec, typed.text, present)
        rows: list[dict[str, Any] | None] = []
        for at, (cells, was) in enumerate(
            zip(typed.rows, [*(present or ()), *[None] * len(typed.rows)], strict=False)
        ):
            row = {}
            for name, column in spec.fields.items():
                try:
                    row[name] = self._checked(name, column, cells.get(name, ""), (was or {}).get(name)).value
                except ValueError as error:
                    raise BadCell(
                        f"Row {sum(map(bool, rows)) + 1}, {column.caption(name)}: {error}", at, name
                    ) from error
            rows.append(row if any(map(plain, cells.values())) else None)
        return Parsed(rows)

    def _checked(self, name: str, spec: FieldSpec, text: str, present: Any) -> Parsed:
        is_typed_value = not (isinstance(present, str) and spec.type in ("amount", "integer", "date", "yes_no"))
        if not text.strip() or (text == _text(present) and is_typed_value):
            return Parsed(present if text.strip() else None)
        if spec.pattern and parse(spec.type, text, pattern=spec.pattern) != Parsed(text.strip()):
            raise ValueError("This does not have the form that the schema asks for.")
        with contextlib.suppress(ValueError):
            parsed = typed_cell(name, spec, text, self.table.locale)
            # Many countries' tax numbers have no check digits that are known here.
            if parsed and not parsed.swapped and (spec.type == "vat_number" or not parsed.doubt):
                return parsed
        raise ValueError(_EXPECTED.get(spec.type) or f"Write one of these: {', '.join(spec.choices)}.")

    def _document(self, number: int) -> ExtractedDocument:
        if number not in self._documents:
            raise HTTPException(404, "This document is no longer in the table.")
        return self._documents[number]

    def _refresh_after(self, seconds: float) -> None:
        with self._lock:
            if not self._retry.is_alive() or self._retry is threading.current_thread():
                self._retry = threading.Timer(seconds, self.refresh)
                self._retry.daemon = True
                self._retry.start()


def review_routes(current: Callable[..., Review]) -> APIRouter:
    """Return the review's routes under `/table`. `current` is the FastAPI dependency that gives a request's review."""
    routes, chosen = APIRouter(prefix="/table"), Depends(current)

    @routes.get("/documents")
    def overview(review: Review = chosen) -> dict[str, Any]:
        return review.overview()

    @routes.get("/documents/{number}")
    def view(number: int, review: Review = chosen) -> dict[str, Any]:
        return review.view(number)

    @routes.post("/documents/{number}")
    def correct(number: int, typed: Typed, review: Review = chosen) -> dict[str, Any]:
        return review.correct(number, typed)

    @routes.get("/documents/{number}/pages/{page}")
    def page(number: int, page: int, review: Review = chosen) -> dict[str, Any]:
        return review.page(number, page)

    return routes


def build_review(review: Review) -> FastAPI:
    """Build the app of `inksift review`, which serves `review` and closes it on shutdown."""

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        # A table that cannot be written loses nothing: the store has every correction, and the next run exports them.
        with contextlib.suppress(OSError, ValueError):
            review.close()

    app = local_app(lifespan)

    @app.get("/")
    def index() -> Response:
        return FileResponse(PAGES / "review.html")

    app.include_router(review_routes(lambda: review))
    app.mount("/", StaticFiles(directory=PAGES))
    return app


def _summary(document: ExtractedDocument) -> dict[str, Any]:
    record, error = document.found.record if document.found else {}, plain(document.row.cells.get("error"))
    return {
        "id": document.row.id,
        "name": document.label + f", document {document.part}" * (document.part > 1),
        "doubts": sum(bool(each.doubts) for each in record.values()),
        "error": error,
    }


def _field_view(document: ExtractedDocument, name: str, spec: FieldSpec, field: Field) -> dict[str, Any]:
    def placed(value: Any, origin: Field) -> dict[str, Any]:
        return {"text": _text(value), "page": origin.page, "box": origin.box}

    view = placed(field.value, field) | {"name": name, "label": spec.caption(name), "source": field.source}
    view |= {"doubts": list(map(in_plain_words, field.doubts)), "currency": field.parsed and field.parsed.currency}
    view |= {"version": document.version(name), "can_undo": any(each.name == name for each in in_force(document.log))}
    if spec.fields:
        entries = document.value(name) if isinstance(document.value(name), list) else ()
        rows = [{column: _text((row or {}).get(column)) for column in spec.fields} for row in entries]
        return view | {
            "text": "",
            "columns": {column: own.caption(column) for column, own in spec.fields.items()},
            "rows": rows,
        }
    others = [
        placed(value, each)
        for each in (field, *field.others)
        if each.parsed
        for value in (each.value, each.parsed.swapped)
        if value is not None
    ]
    others += [placed(each, field) for each in (("yes", "no") if spec.type == "yes_no" else spec.choices)]
    return view | {"others": list({each["text"]: each for each in others if each["text"] != view["text"]}.values())}


def _text(value: Any) -> str:
    return f"{value:f}" if isinstance(value, Decimal) else plain(as_cells({"": value})[""])


def _in_words(value: Any) -> str:
    """Spell `value` so that nobody can take it for another."""
    if isinstance(value, list):
        return f"{sum(map(bool, value))} rows"
    return f"{value.day} {value:%B %Y}" if isinstance(value, datetime.date) else _text(value) or "empty"


def data_url(picture: Image.Image) -> str:
    """Return `picture` encoded as a JPEG `data:` URL."""
    picture.save(content := io.BytesIO(), "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
