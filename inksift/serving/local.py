"""The base of the apps for this machine's own browser, which no other web page can read or post to."""

import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .errors import error_reply

PAGES = Path(__file__).with_name("page")
_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def local_app(lifespan: Callable[[FastAPI], Any]) -> FastAPI:
    """
    Create an app without routes that serves only its own pages, on a loopback host name, and reports errors as JSON.

    Args:
        lifespan: The app's start-up and shutdown handler, as FastAPI takes it.
    """
    app = FastAPI(openapi_url=None, lifespan=lifespan)
    app.add_middleware(_OwnPagesOnly)
    for kind in (HTTPException, ClientDisconnect, OSError, ValueError):
        app.add_exception_handler(kind, error_reply)
    return app


def with_token(app: FastAPI, token: str) -> FastAPI:
    """
    Make `app` refuse whoever lacks the secret `token`, such as another account on this machine, and return it.

    As in Jupyter, the token comes in the address, from which a cookie takes over, or as `Authorization: token ...`.
    """
    app.add_middleware(_TokenRequired, token=token)
    return app


class _TokenRequired:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = HTTPConnection(scope)
        # A browser sends a host's cookies to all its ports.
        name = f"inksift-{scope['server'][1]}"
        given = request.query_params.get("token") or request.headers.get("authorization", "").partition(" ")[2]
        if not secrets.compare_digest((given or request.cookies.get(name, "")).encode(), self._token.encode()):
            refusal = JSONResponse({"error": "Open the address that inksift printed, with its token."}, 403)
            return await refusal(scope, receive, send)

        async def send_with_cookie(message: Message) -> None:
            if message["type"] == "http.response.start" and given:
                MutableHeaders(scope=message).append("Set-Cookie", f"{name}={given}; HttpOnly; Path=/; SameSite=Lax")
            await send(message)

        await self._app(scope, receive, send_with_cookie)


class _OwnPagesOnly:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        is_allowed = scope["type"] != "http" or _is_own(scope)
        app = self._app if is_allowed else JSONResponse({"error": "only inksift's own page may ask this"}, 403)
        await app(scope, receive, send_with_headers)


def _is_own(scope: Scope) -> bool:
    """
    Return whether a request may be served: it is addressed to this machine, and no other site made it.

    A link to the start page is allowed from anywhere. The host name is checked as well as the origin, because another
    site's name can be made to resolve to this machine (DNS rebinding).
    """
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    is_link = (scope["method"], scope["path"]) == ("GET", "/")
    return (
        any(host == name or host.rpartition(":")[0] == name for name in _LOOPBACK)
        and headers.get("origin") in (None, f"http://{host}")
        and (is_link or headers.get("sec-fetch-site") in (None, "none", "same-origin"))
    )
