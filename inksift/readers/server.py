"""The reader of a model behind an OpenAI-compatible server."""

import base64
import io
import math
import os
import threading
import urllib.parse
from collections.abc import Sequence
from typing import Any

from ..concurrency import in_order
from ..configuration.defaults import CONCURRENCY, MAX_NEW_TOKENS
from ..processing.families import Family
from ..sifting.sheet import Sheet
from .reader import Cost, Reader, Reading, ReadingOptions

# The protocol's name for each argument of `generate` that it has.
_ARGUMENTS = {"max_new_tokens": "max_tokens", "stop_strings": "stop"}
_ARGUMENTS |= {name: name for name in ("temperature", "top_p", "seed", "extra_body")}
_LONGEST_ERROR = 300


class ServerReader(Reader):
    """
    Args:
        model: The name under which the server knows it.
        base_url: The only address that pages are sent to.
        concurrency: The most requests in flight.
        client_kwargs: For `openai.OpenAI`, such as `api_key`, `timeout` and `max_retries`.
    """

    def __init__(self, model: str, base_url: str, concurrency: int = CONCURRENCY, **client_kwargs: Any) -> None:
        try:
            import openai
        except ImportError as error:
            raise ValueError('a server needs the OpenAI client: pip install "inksift[openai]"') from error
        if not isinstance(concurrency, int) or concurrency < 1:
            raise ValueError(f"concurrency must be a whole number, 1 or more, got {concurrency!r}")
        self.model, self.address, self.concurrency = model, public_address(base_url), concurrency
        # The client insists on a key, which a local server does not need.
        key = client_kwargs.pop("api_key", None) or os.environ.get("OPENAI_API_KEY") or "no-key-given"
        # A redirect would send the page to an address that the user did not give.
        transport = openai.DefaultHttpxClient(follow_redirects=False)
        self._client = openai.OpenAI(base_url=base_url, api_key=key, http_client=transport, **client_kwargs)
        self._openai, self._in_flight = openai, threading.BoundedSemaphore(concurrency)
        self._refuses_log_probabilities = threading.Event()

    def __repr__(self) -> str:
        return f"{self.model} at {self.address}"

    def read(self, sheet: Sheet, questions: Sequence[str], options: ReadingOptions) -> list[list[Reading]]:
        return self._read([sheet], questions, options)

    def read_together(self, sheets: Sequence[Sheet], question: str, options: ReadingOptions) -> list[Reading]:
        return self._read(sheets, [question], options)[0]

    def _read(self, sheets: Sequence[Sheet], questions: Sequence[str], options: ReadingOptions) -> list[list[Reading]]:
        if unknown := [*options.generate_kwargs.keys() - _ARGUMENTS.keys(), *options.processor_kwargs]:
            raise ValueError(f"{min(unknown)} is not supported by a server; put its own arguments in extra_body")
        arguments = {"max_tokens": MAX_NEW_TOKENS, "temperature": 0}
        arguments |= {_ARGUMENTS[name]: value for name, value in options.generate_kwargs.items()}
        arguments = {name: value for name, value in arguments.items() if value is not None}
        pictures = [{"type": "image_url", "image_url": {"url": _data_url(sheet)}} for sheet in sheets]

        def ask(prompt: str) -> list[Reading]:
            content = [*pictures, {"type": "text", "text": prompt}]
            return [self._reading(self._complete(messages=[{"role": "user", "content": content}], **arguments))]

        return list(in_order(ask, options.prompts(questions, Family().instruction), self.concurrency))

    def _complete(self, **request: Any) -> Any:
        scoring: dict[str, Any] = {} if self._refuses_log_probabilities.is_set() else {"logprobs": True}
        try:
            with self._in_flight:
                return self._client.chat.completions.create(model=self.model, **request, **scoring)
        except (self._openai.OpenAIError, ValueError) as error:
            words = (
                f"{error} {body}"
                if (body := getattr(error, "body", None)) and str(body) not in str(error)
                else str(error)
            )
            if not (scoring and getattr(error, "status_code", 0) in (400, 403, 422) and "logprobs" in words):
                # A server may quote the key, so neither its words nor the exception go on as they are.
                cause = words.replace(self._client.api_key, "***")[:_LONGEST_ERROR]
                raise OSError(f"{self!r}: {cause}") from None
        self._refuses_log_probabilities.set()
        return self._complete(**request)

    def _reading(self, reply: Any) -> Reading:
        choice = next(iter(getattr(reply, "choices", None) or ()), None)
        if choice is None or choice.message is None:
            raise OSError(f"{self!r}: the reply holds no answer")
        steps = choice.logprobs and choice.logprobs.content
        probability = math.exp(min(sum(step.logprob for step in steps), 0)) if steps else None
        tokens = (reply.usage and reply.usage.prompt_tokens) or 0
        text = (choice.message.content or "").strip().removesuffix(".").rstrip()
        return Reading(
            text, probability, cost=Cost(tokens=tokens, tokens_kept=tokens), truncated=choice.finish_reason == "length"
        )


def _data_url(sheet: Sheet) -> str:
    sheet.image.save(picture := io.BytesIO(), "PNG", compress_level=3)
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"


def public_address(base_url: str) -> str:
    """The address without any password or query, for messages and result files."""
    parts = urllib.parse.urlsplit(base_url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("base_url must start with http:// or https://, as in http://localhost:8000/v1")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
