"""The backend of the review page, which serves a table's documents and pages and saves the user's corrections."""

import base64
import contextlib
import io
import threading
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from decimal import Decimal
from typing import Any

import pydantic
from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from PIL import Image
from starlette.exceptions import HTTPException

from ..documents.document import DocumentOptions, open_document
from ..extraction.record import Field
from ..extraction.schema import FieldSpec
from ..extraction.values import Parsed, parse
from ..jobs.corrections import corrected
from ..jobs.field_table import ExtractedDocument, FieldTable, rows_of
from ..jobs.remote import digest, readable
from ..jobs.review_page import in_plain_words
from ..tables.field_cells import as_cells, currency_column, typed_cell
from ..tables.result_table import plain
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
    """The user's entry for the field `name`: a `text`, or for a list field the cells of its `rows`."""

    name: str
    text: str = pydantic.Field("", max_length=10_000)
    rows: list[dict[str, str]] = pydantic.Field([], max_length=10_000)


class Review:
    """
    A review session on an output of `inksift extract`. Any thread may call it. Call `close` at the end.

    Args:
        table: The table under review.
        options: How to open the documents' files.
    """

    def __init__(self, table: FieldTable, options: DocumentOptions) -> None:
        self.table, self.options, self._lock = table, replace(options, allow_xml=True), threading.RLock()
        self._documents: dict[int | None, ExtractedDocument] = {}
        self._problem, self._retry = "", threading.Timer(0, lambda: None)
        self.refresh()

    def refresh(self) -> None:
        """
        Sync the table with its store in both directions, and reload the documents.

        If the table cannot be read or written, this is retried in the background until it succeeds.
        """
        try:
            self.table.export()
            self._problem = ""
        except (OSError, ValueError) as error:
            self._problem = f"Your corrections are saved, but are not in the table yet. {error}"
            self._refresh_after(_RETRY_SECONDS)
        with self._lock:
            self._documents = {each.row.id: each for each in self.table.documents()}

    def close(self) -> None:
        """Cancel any scheduled refresh, export the table, and learn rules from the new corrections."""
        self._retry.cancel()
        self.table.export()
        self.table.learned_rules(self.options)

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
            if digest(document.file) != document.row.content:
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
            The document's new `view`, with any `problem` in exporting the table.

        Raises:
            ValueError: If the entry is ambiguous or does not fit the field's type.
            HTTPException: With status 404 if there is no such document or field.
        """
        with contextlib.suppress(OSError, ValueError):
            # Save earlier edits of the table first, or they would later override this correction.
            self.table.take_in()
        with self._lock:
            document, schema, locale = self._document(number), self.table.schema, self.table.locale
            if document.found is None or typed.name not in schema.fields:
                raise HTTPException(404, "This document has no such value.")
            values = self._values(document, document.found.record[typed.name], typed)
            for name, value in values.items():
                self.table.correct(document, name, value)
            found = replace(document.found, record=corrected(document.found.record, values, schema, locale))
            self._documents[number] = replace(document, found=found, typed={**document.typed, **values})
        if self.table.export_seconds < _QUICK_EXPORT:
            self.refresh()
        else:
            self._refresh_after(10 * self.table.export_seconds)
        return self.view(number) | {"problem": self._problem}

    def _values(self, document: ExtractedDocument, field: Field, typed: Typed) -> dict[str, Any]:
        """Parse `typed`, and return the values to save as corrections, by column."""
        if not (spec := self.table.schema.fields[typed.name]).fields:
            parsed = self._checked(typed.name, spec, typed.text, field.value)
            currency = {currency_column(typed.name): parsed.currency} if parsed.currency else {}
            return {typed.name: parsed.value} | currency
        earlier, rows = [*rows_of(document, typed.name), *[None] * len(typed.rows)], []
        for at, (cells, was) in enumerate(zip(typed.rows, earlier, strict=False), start=1):
            try:
                checked = {
                    name: self._checked(name, own, cells.get(name, ""), (was or {}).get(name))
                    for name, own in spec.fields.items()
                }
            except ValueError as error:
                raise ValueError(f"Row {at}: {error}") from error
            rows.append(
                {name: each.value for name, each in checked.items()} if any(map(plain, cells.values())) else None
            )
        return {typed.name: rows}

    def _checked(self, name: str, spec: FieldSpec, text: str, present: Any) -> Parsed:
        if not text.strip() or (text == _text(present) and not (isinstance(present, str) and spec.type in _EXPECTED)):
            return Parsed(present if text.strip() else None)
        if spec.type in ("text", "identifier", "vat_number"):
            if spec.pattern and parse(spec.type, text, pattern=spec.pattern) != Parsed(text.strip()):
                raise ValueError("This does not have the form that the schema asks for.")
            return Parsed(plain(text))
        with contextlib.suppress(ValueError):
            is_code = spec.type in ("currency", "iban")
            parsed = (
                parse(spec.type, text.upper(), self.table.locale)
                if is_code
                else typed_cell(name, spec, text, self.table.locale)
            )
            if parsed and not (parsed.doubt or parsed.swapped):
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


def review_routes(current: Callable[[], Review]) -> APIRouter:
    """Return the review's routes under `/table`. Each request calls `current` to get the review that it acts on."""
    routes = APIRouter(prefix="/table")

    @routes.get("/documents")
    def overview() -> dict[str, Any]:
        return current().overview()

    @routes.get("/documents/{number}")
    def view(number: int) -> dict[str, Any]:
        return current().view(number)

    @routes.post("/documents/{number}")
    def correct(number: int, typed: Typed) -> dict[str, Any]:
        return current().correct(number, typed)

    @routes.get("/documents/{number}/pages/{page}")
    def page(number: int, page: int) -> dict[str, Any]:
        return current().page(number, page)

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
    unknown = (
        "" if document.found else "This row was not read into this table's store. Correct it in the table itself."
    )
    return {
        "id": document.row.id,
        "name": document.label + f", document {document.part}" * (document.part > 1),
        "doubts": sum(bool(each.doubts) for each in record.values()),
        "error": error or unknown,
    }


def _field_view(document: ExtractedDocument, name: str, spec: FieldSpec, field: Field) -> dict[str, Any]:
    def placed(value: Any, origin: Field) -> dict[str, Any]:
        return {"text": _text(value), "page": origin.page, "box": origin.box}

    view = placed(field.value, field) | {"name": name, "label": spec.caption(name), "source": field.source}
    view |= {"doubts": list(map(in_plain_words, field.doubts)), "currency": field.parsed and field.parsed.currency}
    if spec.fields:
        rows = [{column: _text((row or {}).get(column)) for column in spec.fields} for row in rows_of(document, name)]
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


def data_url(picture: Image.Image) -> str:
    """Return `picture` encoded as a JPEG `data:` URL."""
    picture.save(content := io.BytesIO(), "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
