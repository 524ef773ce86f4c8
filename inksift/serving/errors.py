"""An error as the reply to a request."""

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

# As in nginx. Nobody receives it, but it is counted.
CLIENT_LEFT = 499


async def error_reply(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    text = str(error).encode(errors="backslashreplace").decode()
    return JSONResponse({"error": text}, CLIENT_LEFT if isinstance(error, ClientDisconnect) else 422)
