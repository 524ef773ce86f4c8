"""`inksift serve`, `inksift demo` and `inksift review`."""

import contextlib
import importlib
import ipaddress
import os
import secrets
import signal
import socket
import sys
from argparse import Namespace
from typing import Any

from ..documents.document import DocumentOptions
from ..documents.files import errors_named
from ..jobs.reopening import reopen, setting
from ..readers.server import NO_KEY, is_openai
from .ask import load

_LOCAL_PORTS = range(7860, 7960)


def serve(options: Namespace) -> None:
    """Run `inksift serve`: answer and extract over HTTP. If `INKSIFT_API_KEY` is set, clients must send that key."""
    _need("serve")
    from ..serving.forms import Limits
    from ..serving.service import build_service

    listener, key = _bind(options.host, options.port), os.environ.get("INKSIFT_API_KEY")
    if not key and not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
        print("inksift: warning: anyone who reaches this address can use it; set INKSIFT_API_KEY", file=sys.stderr)
    if options.base_url and not is_openai(options.base_url):
        # Here `INKSIFT_API_KEY` is this service's own key, which must not be sent to the model's server.
        options.api_key = options.api_key or NO_KEY
    limits = Limits(options.max_upload_mb, options.max_document_pages, options.max_queue)
    _run(build_service(load(options, options.device), limits, key), listener)


def demo(options: Namespace) -> None:
    """Run `inksift demo`: serve the demo page on the loopback address."""
    _need("demo")
    from ..serving.demo import build_demo

    listener = _bind_locally(options.port)
    _run_privately(build_demo(load(options, options.device)), listener)


def review(options: Namespace) -> None:
    """Run `inksift review`: serve a page for correcting a table of `inksift extract`, on the loopback address."""
    _need("demo")
    from ..serving.review import Review, build_review

    listener, table = _bind_locally(options.port), reopen(options.table, options.schema)
    turn = setting(table.settings, "rotate") or "auto"
    opening = DocumentOptions(password=options.password, rotate=int(turn) if turn.isdecimal() else turn)
    _run_privately(build_review(Review(table, opening)), listener)


def _bind_locally(port: int | None) -> socket.socket:
    *others, last = _LOCAL_PORTS if port is None else [port]
    for each in others:
        with contextlib.suppress(OSError):
            return _bind("127.0.0.1", each)
    return _bind("127.0.0.1", last)


def _need(extra: str) -> None:
    try:
        for module in ("fastapi", "prometheus_client", "python_multipart", "uvicorn"):
            importlib.import_module(module)
    except ImportError as error:
        raise ValueError(f'this needs {error.name}: pip install "inksift[{extra}]"') from error


def _bind(host: str, port: int) -> socket.socket:
    """Open a listening socket. This is done before the model loads, so that a port that is taken fails at once."""
    with errors_named(f"{host}:{port}"):
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)


def _run_privately(app: Any, listener: socket.socket) -> None:
    from ..serving.local import with_token

    token = secrets.token_urlsafe(24)
    _run(with_token(app, token), listener, f"/?token={token}")


def _run(app: Any, listener: socket.socket, path: str = "") -> None:
    import uvicorn

    host, port, *_ = listener.getsockname()
    # Uvicorn finishes the requests in progress, and then passes the signal on to this handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    print(f"Listening on http://{f'[{host}]' if ':' in host else host}:{port}{path}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
