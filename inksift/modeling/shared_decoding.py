"""
Greedy decoding and scoring of many prompts that go on from prefilled pages.

A plain batch would give each question its own copy of the page's cache. Here a page's questions share one row, and a
finished answer costs nothing more.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList
from transformers.generation import PromptLookupCandidateGenerator
from transformers.utils import ModelOutput

from .shared_rows import Prefix, SharedRows, Text, shares_rows

# The logits of this many tokens take 50 MB in SmolVLM.
_SCORED_AT_ONCE = 256
# A draft goes on from the earliest place in the prompt that matches the most of an answer's last tokens, up to these.
_MATCHED_TOKENS = 4


@dataclass
class SharedRowsOutput(ModelOutput):
    """
    The output of `decode_in_shared_rows`.

    Args:
        sequences: The prompts and their answers, (prompts, length). An end token pads the shorter answers.
        log_probabilities: Those of the generated tokens before any logits processor, (prompts, generated).
    """

    sequences: Tensor | None = None
    log_probabilities: Tensor | None = None


def decode_in_shared_rows(
    model: Any,
    input_ids: Tensor,
    logits_processor: LogitsProcessorList,
    stopping_criteria: StoppingCriteriaList,
    generation_config: GenerationConfig,
    prefixes: Sequence[Prefix],
    endings: Sequence[Text],
    drafted_tokens: int = 0,
    **model_kwargs: Any,
) -> SharedRowsOutput:
    """
    Decode greedily after prefilled pages, and leave their caches as they were. Pass this as `custom_generate`.

    Args:
        model: A decoder-only model whose decoder `shares_rows`.
        input_ids: The whole prompts, (prompts, length), for the processors and criteria to read.
        logits_processor: The processors that `generate` has prepared.
        stopping_criteria: The criteria that `generate` has prepared.
        generation_config: The call's settings.
        prefixes: The prefilled pages.
        endings: For each prompt, its page and the tokens that follow it.
        drafted_tokens: How many tokens a step may copy from the prompt and check. That changes no answer, and saves
            steps where answers are quoted from their prompts.
        **model_kwargs: What `generate` has prepared for its own loop, which is not needed.
    """
    ends = torch.tensor(generation_config.eos_token_id or 0, device=input_ids.device).flatten()
    is_open = torch.ones(len(input_ids), dtype=torch.bool, device=input_ids.device)
    log_probabilities = []
    with SharedRows(model.get_decoder(), prefixes) as shared:
        answers = _Answers(model, shared, endings, drafted_tokens)
        while True:
            logits = answers.logits.to(input_ids.device)
            scores = logits_processor(input_ids, logits.clone())
            tokens = scores.argmax(-1).where(is_open, ends[0])
            log_probabilities.append(_log_probabilities(logits, tokens).where(is_open, 0))
            input_ids = torch.cat([input_ids, tokens[:, None]], dim=1)
            is_open &= ~stopping_criteria(input_ids, (scores,))
            unfinished = is_open.nonzero()[:, 0].tolist()
            if not unfinished:
                return SharedRowsOutput(input_ids, torch.stack(log_probabilities, dim=1))
            answers.advance(dict(zip(unfinished, tokens[is_open].tolist(), strict=True)))


class _Answers:
    """
    The decoder's state while it answers `endings`, which it reads on construction.

    The attribute `logits` has those of each answer's next token, float32 (prompts, vocabulary).
    """

    def __init__(self, model: Any, shared: SharedRows, endings: Sequence[Text], drafted_tokens: int) -> None:
        self._head = model.get_output_embeddings()
        self._shared = shared
        self._endings = endings
        self._drafted_tokens = drafted_tokens
        self._texts = [list(each.ids) for each in endings]
        # For each answer, the drafted tokens that it has not reached yet, each with the logits that follow it.
        self._ahead = [deque[tuple[int, Tensor]]() for _ in endings]
        hidden = shared.feed(endings)
        last = torch.tensor([len(each.ids) for each in endings]).cumsum(0) - 1
        self.logits = self._head(hidden[last.to(hidden.device)]).float()

    def advance(self, tokens: dict[int, int]) -> None:
        """Append `tokens` to the answers whose indices are their keys, and update the `logits` of those."""
        fed: dict[int, Text] = {}
        for index, token in tokens.items():
            self._texts[index].append(token)
            ahead, (row, number, _) = self._ahead[index], self._endings[index]
            if ahead and ahead[0][0] == token:
                self.logits[index] = ahead.popleft()[1]
                continue
            if ahead:
                self._shared.retract(row, number, len(ahead))
                ahead.clear()
            fed[index] = Text(row, number, [token, *self._draft(index, len(tokens))])
        if not fed:
            return
        logits = self._head(self._shared.feed(list(fed.values()))).float()
        starts = torch.tensor([0, *(len(each.ids) for each in fed.values())]).cumsum(0)[:-1]
        self.logits[list(fed)] = logits[starts.to(logits.device)]
        for (index, text), start in zip(fed.items(), starts.tolist(), strict=True):
            self._ahead[index].extend((token, logits[at]) for at, token in enumerate(text.ids[1:], start + 1))

    def _draft(self, index: int, open_answers: int) -> list[int]:
        """Guess how an answer goes on, from its prompt. The `open_answers` share a step's drafted tokens."""
        count, text = self._drafted_tokens // open_answers, self._texts[index]
        if count == 0:
            return []
        lookup = PromptLookupCandidateGenerator(None, count, _MATCHED_TOKENS, max_length=len(text) + count + 1)
        return lookup.get_candidates(torch.tensor([text]))[0][0, len(text) :].tolist()


def score_after(model: Any, prefixes: Sequence[Prefix], texts: Sequence[Text]) -> list[list[float]]:
    """Return, for each of `texts` placed after its prefix, the log-probabilities of all its tokens but the first."""
    # Nothing is predicted from a text's last token.
    fed = [text._replace(ids=text.ids[:-1]) for text in texts if len(text.ids) > 1]
    if not fed:
        return [[] for _ in texts]
    decoder = model.get_decoder()
    if shares_rows(decoder):
        with SharedRows(decoder, prefixes) as shared:
            hidden = shared.feed(fed)
    else:
        hidden = torch.cat([_read_alone(decoder, prefixes[text.row], text.ids) for text in fed])
    targets = torch.tensor([token for text in texts for token in text.ids[1:]])
    parts = zip(hidden.split(_SCORED_AT_ONCE), targets.split(_SCORED_AT_ONCE), strict=True)
    head = model.get_output_embeddings()
    found = torch.cat([_log_probabilities(head(states).float(), tokens) for states, tokens in parts])
    return [each.tolist() for each in found.cpu().split([len(text.ids[1:]) for text in texts])]


def _read_alone(decoder: Any, prefix: Prefix, ids: Sequence[int]) -> Tensor:
    """Return the decoder's hidden states for `ids` after a copy of `prefix`, (tokens, width)."""
    tokens = torch.tensor([ids], device=decoder.device)
    positions = prefix.position + torch.arange(len(ids), device=decoder.device)[None]
    return decoder(input_ids=tokens, position_ids=positions, cache=prefix.cache_copy()).last_hidden_state[0]


def _log_probabilities(logits: Tensor, tokens: Tensor) -> Tensor:
    """Return the log-probability of each of `tokens`, (rows,), under `logits`, (rows, vocabulary)."""
    return logits.log_softmax(-1).gather(1, tokens.to(logits.device)[:, None])[:, 0]
