"""The backend of `inksift demo`. An answer is streamed as JSON lines: its progress steps, and then its result."""

import asyncio
import contextlib
import io
import json
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Any, Literal

import pydantic
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from ..answering.answer import Query
from ..answering.progress import Step
from ..configuration.defaults import UNSURE_BELOW
from ..documents.document import DocumentOptions, open_document, parse_ranges
from ..explain.panels import explain_panels
from ..pipeline.document_qa import InksiftPipeline
from ..synthetic.samples import draw_invoice, draw_letter, draw_receipt
from .demo_table import DemoTable
from .forms import AskForm, FileForm, Limits, Settings, Upload, read_form
from .local import PAGES, local_app
from .review import data_url, review_routes
from .worker import RequestPool

LIMITS = Limits(megabytes=100, pages=2000)
LIKELY_FROM = 0.7
_IS_DAY_FIRST = {"either": None, "day": True, "month": False}
_WAITING = ". It waits its turn, since the model has other work too."
_XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
_EXAMPLES = {
    "invoice.png": [draw_invoice],
    "receipt.png": [draw_receipt],
    "three-pages.pdf": [draw_letter, draw_invoice, draw_receipt],
}


class DemoAskForm(AskForm):
    """The demo's form for a question. `methods` adds pictures of what the papers' methods do."""

    methods: bool = False


class DateOrder(pydantic.BaseModel):
    """The user's choice for ambiguous dates: `day` first, `month` first, or `either` to leave them undecided."""

    order: Literal["either", "day", "month"] = "either"


class TableForm(Settings, DateOrder):
    """The demo's form for adding uploaded files to the table of a built-in schema."""

    file: list[Upload]
    schema_: Literal["receipt", "invoice", "invoice-items"] = pydantic.Field(alias="schema")


def build_demo(qa: InksiftPipeline) -> FastAPI:
    """Build the app of `inksift demo`, which answers questions and extracts fields with the pipeline `qa`."""
    worker, table = RequestPool(qa, LIMITS.queue), DemoTable(qa)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        table.close()

    app = local_app(lifespan)

    @app.get("/examples/{name}")
    def example(name: str) -> Response:
        if name not in _EXAMPLES:
            raise HTTPException(404, "no such example")
        first, *others = (draw() for draw in _EXAMPLES[name])
        first.save(content := io.BytesIO(), "PDF" if others else "PNG", save_all=bool(others), append_images=others)
        return Response(content.getvalue())

    @app.post("/preview")
    async def preview(request: Request) -> Response:
        return JSONResponse(await asyncio.to_thread(_preview, await read_form(request, FileForm, LIMITS)))

    @app.post("/ask")
    async def ask(request: Request) -> Response:
        form = await read_form(request, DemoAskForm, LIMITS)
        try:
            parse_ranges(form.pages or "all")
        except ValueError as error:
            raise ValueError("Give the pages as numbers from 1, such as 2 or 1-3, 7.") from error
        return StreamingResponse(_events(worker, form, lambda query: _answer(qa, form, query), table))

    @app.get("/table/state")
    def state(schema: str = "") -> dict[str, Any]:
        found = table.state(schema)
        return found | {"order": next(name for name, each in _IS_DAY_FIRST.items() if each is found["is_day_first"])}

    @app.post("/table/files")
    async def add_files(request: Request) -> dict[str, Any]:
        form = await read_form(request, TableForm, LIMITS)
        await asyncio.to_thread(table.add, form.file, form.schema_, form.password, _IS_DAY_FIRST[form.order])
        return state(form.schema_)

    @app.post("/table/stop")
    def stop(schema: str = "") -> dict[str, Any]:
        table.stop()
        return state(schema)

    @app.post("/table/order")
    def set_order(given: DateOrder, schema: str = "") -> dict[str, Any]:
        table.set_date_order(schema, _IS_DAY_FIRST[given.order])
        return state(schema)

    @app.get("/table/workbook")
    def workbook(schema: str = "") -> Response:
        review = table.review(schema)
        review.refresh()
        return Response(review.table.path.read_bytes(), media_type=_XLSX)

    app.include_router(review_routes(table.review))
    app.mount("/", StaticFiles(directory=PAGES, html=True))
    return app


async def _events(
    worker: RequestPool, form: Settings, call: Callable[[Query], Any], table: DemoTable
) -> AsyncIterator[str]:
    loop, events = asyncio.get_running_loop(), asyncio.Queue[Step | None]()

    def show(step: Step) -> None:
        loop.call_soon_threadsafe(events.put_nowait, step)

    try:
        with worker.place():
            work = asyncio.ensure_future(worker.run(call, form, show))
            work.add_done_callback(lambda _: events.put_nowait(None))
            try:
                while (step := await events.get()) is not None:
                    is_shared = worker.taken > 1 or table.is_running
                    yield json.dumps({"step": f"{step}{_WAITING * is_shared}"}) + "\n"
                yield json.dumps({"result": work.result()}) + "\n"
            finally:
                work.cancel()
    # The status has already been sent, so even a full queue is reported as an event.
    except (OSError, ValueError, HTTPException) as error:
        yield json.dumps({"error": getattr(error, "detail", str(error))}) + "\n"


def _preview(form: FileForm) -> dict[str, Any]:
    with open_document(
        form.file, DocumentOptions(password=form.password, rotate="auto", longest_edge=1000)
    ) as document:
        replace(document, numbers=[1]).check()
        return {"picture": data_url(document.page(1).image), "pages": document.count}


def _answer(qa: InksiftPipeline, form: DemoAskForm, query: Query) -> dict[str, Any]:
    query = replace(query, source=form.file, questions=(form.question[0].strip(),))
    best, panels = explain_panels(qa, query, form.methods, marked_from=UNSURE_BELOW)
    if not best.text or best.is_absent:
        trust = "none"
    elif best.confidence is None:
        trust = "unknown"
    else:
        trust = (
            "likely" if best.confidence >= LIKELY_FROM else "unsure" if best.confidence >= UNSURE_BELOW else "guess"
        )
    pictures = [
        {
            "title": each.title,
            "text": each.text,
            "picture": data_url(each.image),
            "legend": each.legend,
            "focus": each.focus,
        }
        for each in panels
    ]
    return {
        "answer": "" if best.is_absent else best.text,
        "trust": trust,
        "confidence": best.confidence,
        "page": best.page,
        "pages_read": best.pages_read,
        "pictures": pictures,
    }
