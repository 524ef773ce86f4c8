"""The HTTP service: `POST /ask`, `POST /extract`, `GET /health` and `GET /metrics`."""

import asyncio
import functools
import importlib.metadata
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Annotated, Any

import prometheus_client as prometheus
from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import APIKeyHeader, HTTPAuthorizationCredentials, HTTPBearer
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ..answering.answer import Query
from ..extraction.extract import Extractor
from ..extraction.locales import parse_locale
from ..extraction.record import file_result, jsonable
from ..pipeline.document_qa import InksiftPipeline
from .errors import error_reply
from .forms import AskForm, ExtractForm, Limits, described, read_form
from .worker import RequestPool

_ERRORS = {401: "The API key is missing or wrong", 413: "Too large", 422: "Bad input", 429: "The queue is full"}


def build_service(qa: InksiftPipeline, limits: Limits, api_key: str | None = None) -> FastAPI:
    """
    Build the app of `inksift serve`.

    Args:
        qa: The pipeline that handles the requests.
        limits: The limits on request size, page count and concurrent requests.
        api_key: The key that `/ask`, `/extract` and `/metrics` require, as a bearer token or in the `X-API-Key`
            header. Without one, they are open.
    """
    app = FastAPI(title="inksift", version=importlib.metadata.version("inksift"), redoc_url=None)
    app.add_exception_handler(HTTPException, error_reply)
    worker, registry = RequestPool(qa, limits.queue), prometheus.CollectorRegistry()
    replies = prometheus.Counter("inksift_requests", "Requests", ["route", "status"], registry=registry)
    buckets = (0.1, 0.5, 1, 2, 5, 10, 20, 60, 300)
    seconds = prometheus.Histogram(
        "inksift_request_seconds", "Time to reply", ["route"], registry=registry, buckets=buckets
    )
    prometheus.Gauge("inksift_queue", "Requests in hand", registry=registry).set_function(lambda: worker.taken)
    prometheus.ProcessCollector(registry=registry)

    async def check_key(
        bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
        header: Annotated[str | None, Depends(APIKeyHeader(name="X-API-Key", auto_error=False))],
    ) -> None:
        given = bearer.credentials if bearer else header or ""
        if not secrets.compare_digest(given.encode(), (api_key or "").encode()):
            raise HTTPException(401, "the API key is missing or wrong", {"WWW-Authenticate": "Bearer"})

    async def reply(
        request: Request, kind: type[AskForm | ExtractForm], work: Callable[[Any, Query], Any]
    ) -> Response:
        with seconds.labels(request.url.path).time():
            try:
                with worker.place():
                    form = await read_form(request, kind, limits)
                    result = worker.run(functools.partial(_checked, work, form, limits), form)
                    response: Response = JSONResponse(await while_connected(request, result))
            except (HTTPException, ClientDisconnect, OSError, ValueError) as error:
                response = await error_reply(request, error)
        replies.labels(request.url.path, response.status_code).inc()
        return response

    guarded: dict[str, Any] = {"dependencies": [Depends(check_key)] if api_key else []}
    posted: dict[str, Any] = guarded | {
        "responses": {status: {"description": text} for status, text in _ERRORS.items()}
    }

    @app.post("/ask", openapi_extra=described(AskForm), **posted)
    async def ask(request: Request) -> Response:
        """Return the answers to a question, best first. Several questions give a list of such lists."""

        def work(form: AskForm, query: Query) -> Any:
            results = qa.postprocess(
                qa.forward(replace(query, questions=tuple(map(str.strip, form.question)))), query.return_box
            )
            return results if len(results) > 1 else results[0]

        return await reply(request, AskForm, work)

    @app.post("/extract", openapi_extra=described(ExtractForm), **posted)
    async def extract(request: Request) -> Response:
        """Return a document's typed `fields`, and under `review` the names of those that a person should check."""

        def work(form: ExtractForm, query: Query) -> Any:
            extractor = Extractor(form.loaded_schema(), parse_locale(form.locale))
            return jsonable(file_result(qa.read_records(extractor, query)))

        return await reply(request, ExtractForm, work)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Report that the service is up. This needs no API key, and responds even while the model is busy."""
        return {"status": "ok"}

    @app.get("/metrics", **guarded)
    async def metrics() -> Response:
        """Return the service's metrics in Prometheus's text format."""
        return Response(prometheus.generate_latest(registry), media_type="text/plain; version=0.0.4")

    return app


def _checked(work: Callable[[Any, Query], Any], form: AskForm | ExtractForm, limits: Limits, query: Query) -> Any:
    query = replace(query, source=form.file, document=replace(query.document, allow_xml=isinstance(form, ExtractForm)))
    try:
        form.check_pages(query, limits)
        return work(form, query)
    except OSError as error:
        # An error caused by the upload starts with its name. Any other comes from the server of a remote model.
        raise HTTPException(422 if str(error).startswith(form.file.name) else 502, str(error)) from error


async def while_connected(request: Request, result: Awaitable[Any]) -> Any:
    """
    Await `result` and return its value, or cancel it and raise `ClientDisconnect` if the client leaves first.

    The body of `request` must already have been read, so that the only message left to receive is the disconnect.
    """
    work, leaving = asyncio.ensure_future(result), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([work, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not work.done():
            raise ClientDisconnect
        return work.result()
    finally:
        work.cancel()
        leaving.cancel()
