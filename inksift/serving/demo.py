"""What the page of `inksift demo` calls. Each long call is a stream of JSON lines: its steps, and then its result."""

import asyncio
import base64
import functools
import hashlib
import io
import json
import tempfile
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pydantic
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from PIL import Image
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ..answering.answer import Query
from ..benchmark.sample_page import draw_invoice, draw_letter, draw_receipt
from ..configuration.defaults import UNSURE_BELOW
from ..documents.document import DocumentOptions, open_document
from ..explain.panels import can_explain, explain_panels
from ..extraction.comparing import Filed, compared
from ..extraction.extract import Extractor
from ..extraction.locales import parse_locale
from ..jobs.field_table import flat_layout, flat_row, part_cells
from ..jobs.result_table import plain
from ..jobs.workbook import WorkbookTable
from ..pipeline.document_qa import InksiftPipeline
from .forms import MAX_FILES, AskForm, FileForm, Limits, SchemaSettings, Settings, Upload, read_form
from .service import error_reply
from .worker import Worker

LIMITS = Limits(megabytes=100, pages=2000)
LIKELY_FROM = 0.7
_EXAMPLES = {
    "invoice.png": [draw_invoice],
    "receipt.png": [draw_receipt],
    "three-pages.pdf": [draw_letter, draw_invoice, draw_receipt],
}


class DemoAskForm(AskForm):
    methods: bool = False


class TableForm(SchemaSettings):
    file: list[Upload] = pydantic.Field(max_length=MAX_FILES)


def build_demo(qa: InksiftPipeline) -> FastAPI:
    app, worker = FastAPI(openapi_url=None), Worker(qa, LIMITS.queue)
    for kind in (HTTPException, ClientDisconnect, OSError, ValueError):
        app.add_exception_handler(kind, error_reply)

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
        return StreamingResponse(_events(worker, form, lambda query, _: _answer(qa, form, query)))

    @app.post("/extract")
    async def extract(request: Request) -> Response:
        form = await read_form(request, TableForm, LIMITS)
        return StreamingResponse(_events(worker, form, functools.partial(_table, qa, form)))

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    return app


async def _events(
    worker: Worker, form: Settings, call: Callable[[Query, Callable[[str], object]], Any]
) -> AsyncIterator[str]:
    """`call` is also given a function with which it can say where it is."""
    loop, events = asyncio.get_running_loop(), asyncio.Queue[dict[str, Any] | None]()

    def say(text: str, key: str = "file") -> None:
        loop.call_soon_threadsafe(events.put_nowait, {key: text})

    work = asyncio.ensure_future(worker.run(lambda query: call(query, say), form, lambda step: say(str(step), "step")))
    work.add_done_callback(lambda _: events.put_nowait(None))
    try:
        while (event := await events.get()) is not None:
            yield json.dumps(event) + "\n"
        yield json.dumps({"result": work.result()}) + "\n"
    except (OSError, ValueError) as error:
        yield json.dumps({"error": str(error)}) + "\n"
    finally:
        work.cancel()


def _preview(form: FileForm) -> dict[str, Any]:
    with open_document(
        form.file, DocumentOptions(password=form.password, rotate="auto", longest_edge=1000)
    ) as document:
        replace(document, numbers=[1]).check()
        return {"picture": _data_url(document.page(1).image), "pages": document.count}


def _answer(qa: InksiftPipeline, form: DemoAskForm, query: Query) -> dict[str, Any]:
    query = replace(query, source=form.file, questions=(form.question[0].strip(),))
    if can_explain(qa):
        best, panels = explain_panels(qa, query, form.methods, marked_from=UNSURE_BELOW)
    else:
        ((best, *_),), panels = qa.forward(query), []
    if not best.text:
        trust = "none"
    elif best.confidence is None:
        trust = "unknown"
    else:
        trust = (
            "likely" if best.confidence >= LIKELY_FROM else "unsure" if best.confidence >= UNSURE_BELOW else "guess"
        )
    pictures = [{"title": each.title, "text": each.text, "picture": _data_url(each.image)} for each in panels]
    return {
        "answer": best.text,
        "trust": trust,
        "page": best.page,
        "pages_read": best.pages_read,
        "pictures": pictures,
    }


def _table(qa: InksiftPipeline, form: TableForm, query: Query, say: Callable[[str], object]) -> dict[str, Any]:
    extractor, rows, documents = Extractor(form.loaded_schema(), parse_locale(form.locale)), [], []
    for place, file in enumerate(form.file, start=1):
        say(f"File {place} of {len(form.file)}")
        own: dict[str, Any] = {"file": file.name, "path": None}
        try:
            found = qa.read_records(extractor, replace(query, source=file))
        except (OSError, ValueError) as error:
            rows.append(own | {"error": str(error)})
            continue
        rows += [own | part_cells(part, each) for part, each in enumerate(found, start=1)]
        documents += [Filed(each.record, file.name, hashlib.sha256(file.getvalue()).hexdigest()) for each in found]
    records = iter(compared(documents, extractor.schema))
    results = [{} if "error" in row else next(records) for row in rows]
    rows = [row | flat_row(record) for row, record in zip(rows, results, strict=True)]
    with tempfile.TemporaryDirectory() as folder:
        WorkbookTable(path := Path(folder, "table.xlsx"), flat_layout(extractor.schema)).write(
            [(row, None) for row in rows]
        )
        workbook = base64.b64encode(path.read_bytes()).decode()
    shown = [
        {"file": row["file"], "error": row.get("error")}
        | {"cells": [{"text": plain(row[name]), "doubts": field.doubts} for name, field in each.items()]}
        for row, each in zip(rows, results, strict=True)
    ]
    return {"columns": list(extractor.schema.fields), "rows": shown, "workbook": workbook}


def _data_url(picture: Image.Image) -> str:
    picture.save(content := io.BytesIO(), "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
