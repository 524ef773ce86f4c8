"""The reader of a model behind an OpenAI-compatible server."""

import base64
import io
import math
import os
import re
import threading
import urllib.parse
from collections.abc import Mapping, Sequence
from typing import Any

from ..concurrency import in_order
from ..configuration.defaults import CONCURRENCY, MAX_NEW_TOKENS
from ..processing.families import Family
from ..sifting.sheet import Sheet
from .reader import Cost, Reader, Reading, ReadingOptions
from .thinking import after_thought, first_token_of, no_answer

NO_KEY = "no-key-given"
# The arguments of `generate` that the OpenAI API supports, and its name for each.
_ARGUMENTS = {"max_new_tokens": "max_tokens", "stop_strings": "stop"}
_ARGUMENTS |= {name: name for name in ("temperature", "top_p", "seed", "extra_body")}
# Unless the caller says otherwise, a request asks for a greedy answer with log-probabilities and no reasoning.
_PREFERRED = {
    "temperature": 0,
    "logprobs": True,
    "reasoning_effort": "none",
    "chat_template_kwargs": {"enable_thinking": False},
}
# Patterns in the error of a server that rejects one of those settings, or wants `max_tokens` under its newer name.
_REFUSALS = {
    "temperature": "temperature",
    "logprobs": "log.?prob",
    "reasoning_effort": "reasoning.?(effort|value)|think value|support thinking",
    "chat_template_kwargs": "chat.?template",
    "max_tokens": "max_completion_tokens",
}
_LONGEST_ERROR = 300


class ServerReader(Reader):
    """
    The reader of a model behind an OpenAI-compatible chat completions API.

    Args:
        model: The model's name on the server.
        base_url: The server's address. Pages are sent nowhere else, so redirects are not followed.
        concurrency: The most requests in flight.
        api_key: By default the environment's `OPENAI_API_KEY` for OpenAI itself, and `INKSIFT_API_KEY` for any other
            server.
        client_kwargs: Passed to `openai.OpenAI`, such as `timeout` and `max_retries`.
    """

    def __init__(
        self,
        model: str,
        base_url: str,
        concurrency: int = CONCURRENCY,
        api_key: str | None = None,
        **client_kwargs: Any,
    ) -> None:
        try:
            import openai
        except ImportError as error:
            raise ValueError('a server needs the OpenAI client: pip install "inksift[openai]"') from error
        if not isinstance(concurrency, int) or concurrency < 1:
            raise ValueError(f"concurrency must be a whole number, 1 or more, got {concurrency!r}")
        self.model = model
        self.address = public_address(base_url)
        self.concurrency = concurrency
        is_own = is_openai(base_url)
        # The client insists on a key, which a local server does not need.
        key = api_key or os.environ.get("OPENAI_API_KEY" if is_own else "INKSIFT_API_KEY") or NO_KEY
        # A redirect would send the page to an address that the user did not give.
        transport = openai.DefaultHttpxClient(follow_redirects=False)
        self._client = openai.OpenAI(base_url=base_url, api_key=key, http_client=transport, **client_kwargs)
        self._headers: dict[str, Any] = {}
        if not is_own:
            # The client adds headers from the environment that identify an OpenAI account. Keep them from others.
            kept = {"accept", "content-type", "user-agent", *map(str.lower, client_kwargs.get("default_headers", ()))}
            self._headers = {name: openai.omit for name in self._client.default_headers if name.lower() not in kept}
            self._headers |= {"Authorization": f"Bearer {key}"}
        self._openai, self._in_flight = openai, threading.BoundedSemaphore(concurrency)
        self._refused = frozenset[str]()

    def __repr__(self) -> str:
        return f"{self.model} at {self.address}"

    def read(self, sheet: Sheet, questions: Sequence[str], options: ReadingOptions) -> list[list[Reading]]:
        """
        Send one request for each question, with the sheet as a PNG.

        Raises:
            ValueError: If `options` has a processor argument, or a generation argument that the API lacks.
            OSError: If a request fails, or its reply has no answer.
        """
        unknown = [*options.generate_kwargs.keys() - _ARGUMENTS.keys(), *options.processor_kwargs]
        if unknown:
            raise ValueError(f"{min(unknown)} is not supported by a server; put its own arguments in extra_body")
        body: dict[str, Any] = {"max_tokens": MAX_NEW_TOKENS}
        body |= {_ARGUMENTS[name]: value for name, value in options.generate_kwargs.items()}
        body |= body.pop("extra_body", None) or {}
        if "max_completion_tokens" in body:
            body["max_tokens"] = None
        limit = body["max_tokens"] or body.get("max_completion_tokens")
        picture = {"type": "image_url", "image_url": {"url": _data_url(sheet)}}

        def ask(prompt: str) -> list[Reading]:
            messages = [{"role": "user", "content": [picture, {"type": "text", "text": prompt}]}]
            return [self._reading(self._complete(messages, body, self._refused), limit)]

        prompts = options.prompts(map(sheet.prompt, questions), Family().instruction)
        return list(in_order(ask, prompts, self.concurrency))

    def _complete(self, messages: Any, given: Mapping[str, Any], refused: frozenset[str]) -> Any:
        """Send a request. Retry without any of our defaults that the server rejects, and remember what worked."""
        body = {name: value for name, value in _PREFERRED.items() if name not in refused} | dict(given)
        if "max_tokens" in refused and body["max_tokens"]:
            body["max_completion_tokens"] = body.pop("max_tokens")
        try:
            with self._in_flight:
                reply = self._client.chat.completions.create(
                    model=self.model,
                    messages=messages,
                    extra_body={name: value for name, value in body.items() if value is not None},
                    extra_headers=self._headers,
                )
        except (self._openai.OpenAIError, ValueError) as error:
            detail = str(getattr(error, "body", None) or "")
            words = str(error) if detail in str(error) else f"{error} {detail}"
            ours = (_PREFERRED.keys() - given.keys() | {"max_tokens"}) - refused
            named = {name for name in ours if re.search(_REFUSALS[name], words, re.IGNORECASE)}
            if not named or getattr(error, "status_code", 0) not in (400, 403, 422):
                # A server may quote the key, so it is masked, and the original exception is not chained.
                cause = words.replace(self._client.api_key, "***")[:_LONGEST_ERROR]
                raise OSError(f"{self!r}: {cause}") from None
        else:
            self._refused |= refused
            return reply
        return self._complete(messages, given, refused | named)

    def _reading(self, reply: Any, limit: int | None) -> Reading:
        choice = next(iter(getattr(reply, "choices", None) or ()), None)
        if choice is None or choice.message is None:
            raise OSError(f"{self!r}: the reply holds no answer")
        if choice.finish_reason == "content_filter" or choice.message.refusal:
            cause = choice.message.refusal or "its content filter stopped the reply"
            raise OSError(f"{self!r}: refused to answer: {cause[:_LONGEST_ERROR]}")
        answer, is_cut = after_thought(choice.message.content or "").strip(), choice.finish_reason == "length"
        if not answer:
            raise OSError(f"{self!r}: {no_answer(limit, is_cut)}")
        tokens = (reply.usage and reply.usage.prompt_tokens) or 0
        cost = Cost(tokens=tokens, tokens_kept=tokens)
        return Reading(answer.removesuffix(".").rstrip(), _probability(answer, choice), cost=cost, truncated=is_cut)


def _probability(answer: str, choice: Any) -> float | None:
    """Return the probability of `answer` alone, or `None` if unknown. Some servers also list the reasoning tokens."""
    steps, message = (choice.logprobs and choice.logprobs.content) or [], choice.message
    first = first_token_of(answer, [bytes(each.bytes) if each.bytes else each.token.encode() for each in steps])
    has_thought = answer != message.content.strip() or any(
        getattr(message, name, None) for name in ("reasoning", "reasoning_content")
    )
    if not steps or (has_thought and first is None):
        return None
    return math.exp(min(sum(each.logprob for each in steps[first:]), 0))


def _data_url(sheet: Sheet) -> str:
    picture = io.BytesIO()
    sheet.image.save(picture, "PNG", compress_level=3)
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"


def public_address(base_url: str) -> str:
    """Return `base_url` without credentials or query, for messages and result files. It must be HTTP or HTTPS."""
    parts = urllib.parse.urlsplit(base_url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("base_url must start with http:// or https://, as in http://localhost:8000/v1")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


def is_openai(base_url: str) -> bool:
    """Return whether `base_url` is OpenAI's own API, in any region, over TLS."""
    parts = urllib.parse.urlsplit(base_url)
    return parts.scheme == "https" and f".{parts.hostname}".endswith(".api.openai.com")
