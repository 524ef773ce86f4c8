"""Converting exceptions to HTTP responses."""

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

# nginx's status for a client that disconnected. Nobody receives the response, but the metrics count it.
CLIENT_LEFT = 499


async def error_reply(_: Request, error: Exception) -> Response:
    """
    Return `error` as a JSON response of the form `{"error": message}`, with any `details` that it has.

    An `HTTPException` keeps its status. A client disconnect gets 499, and any other error 422.
    """
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    text = str(error).encode(errors="backslashreplace").decode()
    return JSONResponse(
        {"error": text} | getattr(error, "details", {}), CLIENT_LEFT if isinstance(error, ClientDisconnect) else 422
    )
