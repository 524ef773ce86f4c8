"""The base of readers for Transformers models: sheets that suit the processor, and `generate` with scores."""

import copy
import math
import threading
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import LogitsProcessorList

from ..configuration.compression import CompressionConfig, CompressionLike, resolve_compression
from ..configuration.defaults import MAX_NEW_TOKENS
from ..modeling.pretrained import generation_setting
from ..processing.sheets import SheetMaker
from ..sifting.sheet import Sheet
from .lru_cache import digest_of
from .page_cache import PageCache, model_state
from .patterns import PatternProcessor
from .reader import Reader, Reading, ReadingOptions, Request
from .thinking import after_thought, no_answer

# A tokenizer stores a call's settings in itself while it runs, and several pipelines may share one.
PROCESSOR_LOCK = threading.Lock()
# These arguments of `generate` feed the prompt to the decoder in their own way. That changes the answer when the
# decoder starts from a cache or a prefix of ours.
OWN_FEEDING = ("assistant_model", "assistant_early_exit", "prompt_lookup_num_tokens", "prefill_chunk_size")
# With these, each prompt gets a call of its own with the stock loop. They draw at random, assume a single sequence,
# count its padding, or are not handed to a `custom_generate` function.
_UNBATCHED = (
    *OWN_FEEDING,
    *("do_sample", "streamer", "stop_strings", "guidance_scale", "min_length", "token_healing", "custom_generate"),
    *("max_time", "penalty_alpha", "dola_layers", "force_words_ids", "constraints", "prefix_allowed_tokens_fn"),
)


class Generated(NamedTuple):
    """
    One generated answer.

    Args:
        text: The decoded answer.
        probability: The product of its tokens' probabilities.
        truncated: Whether the length limit cut it short.
    """

    text: str
    probability: float
    truncated: bool


class GenerativeReader(Reader):
    """
    The base of readers for a Transformers model that generates its answers. Subclasses implement `read_batch`.

    Args:
        model: The loaded model.
        processor: The model's processor.
        cache: Where to keep what later questions and calls can reuse.
    """

    def __init__(self, model: Any, processor: Any, cache: PageCache) -> None:
        self.model, self.processor, self.cache = model, processor, cache

    @property
    def device(self) -> torch.device:
        """The device to put inputs on: the model's, or the CPU if its weights are offloaded."""
        # Offloaded weights are on no device. Their hooks move the inputs themselves.
        return torch.device("cpu") if self.model.device.type == "meta" else self.model.device

    def read(self, sheet: Sheet, questions: Sequence[str], options: ReadingOptions) -> list[list[Reading]]:
        """Read the sheet as a batch of one request."""
        return self.read_batch([Request(sheet, questions, options)])[0]

    @abstractmethod
    def read_batch(self, requests: Sequence[Request]) -> list[list[list[Reading]]]:
        """Return the readings of each question of each request."""

    def memory_share(self, sheet: Sheet) -> float:
        """
        Return 1 on a CPU, so that each sheet is read alone, and 0 elsewhere.

        A batch in `generate` holds the activations of all its pages at once, and is no faster on a CPU.
        """
        return 1 if self.device.type == "cpu" else 0

    def resolve_compression(self, setting: CompressionLike | None) -> CompressionConfig:
        """Return `setting`, or else the one in the model's config, with the model's defaults filled in."""
        return resolve_compression(self.model.config, setting)

    def sheet_maker(self, options: ReadingOptions) -> SheetMaker:
        """Return a `SheetMaker` whose sheets have a size that the processor takes without scaling."""
        return SheetMaker.of(self.processor, options.compression, options.processor_kwargs)

    def state(self) -> str:
        """Return a digest of the image processor, the chat template and the `model_state`."""
        return digest_of((self.processor.image_processor, self.processor.chat_template, model_state(self.model)))

    def _token_ids(self, questions: Sequence[str]) -> list[list[int]]:
        with PROCESSOR_LOCK:
            encode = self.processor.tokenizer.encode
            return [encode(each, add_special_tokens=False, split_special_tokens=True) for each in questions]

    def _decode(self, tokens: Tensor) -> list[str]:
        """Decode generated `tokens`, (answers, new), to one text for each answer."""
        return [text.strip() for text in self.processor.batch_decode(tokens, skip_special_tokens=True)]

    def _on_device(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return {name: each.to(self.device) if isinstance(each, Tensor) else each for name, each in inputs.items()}

    def _setting(self, name: str, options: ReadingOptions) -> Any:
        kwargs = options.generate_kwargs
        return generation_setting(name, kwargs, kwargs.get("generation_config"), self.model.generation_config)

    def _sequences(self, options: ReadingOptions) -> int:
        """Return how many sequences to generate for each prompt."""
        kwargs = options.generate_kwargs
        asked = generation_setting("num_return_sequences", kwargs, kwargs.get("generation_config")) or 1
        return max(asked, min(options.top_k, self._setting("num_beams", options) or 1))

    def _refuse(self, options: ReadingOptions, names: tuple[str, ...], reason: str) -> None:
        for name in names:
            # The dynamic cache is the one that is used anyway.
            if self._setting(name, options) not in (None, False, "dynamic"):
                raise ValueError(f"{name} is not supported by the pipeline, {reason}")

    def _is_batched(self, options: ReadingOptions) -> bool:
        """Return whether `options` ask for greedy decoding whose answers stay the same in a padded batch."""
        counts_prompt = self._setting("max_length", options) and not self._setting("max_new_tokens", options)
        is_single = (self._setting("num_beams", options) or 1) == 1 and self._sequences(options) == 1
        return is_single and not counts_prompt and not any(self._setting(name, options) for name in _UNBATCHED)

    def _alike(self, inputs: Sequence[Mapping[str, Any]], options: ReadingOptions) -> Iterator[list[int]]:
        """
        Yield groups of indices of `inputs` that may share a call of `generate`.

        A group's inputs have the same shapes, so that no padding can change an answer. Only greedy decoding is
        batched, since other settings may assume a single sequence.
        """
        groups: dict[str, list[int]] = {}
        for index, each in enumerate(inputs):
            shapes = {name: value.shape if isinstance(value, Tensor) else index for name, value in each.items()}
            groups.setdefault(repr(shapes), []).append(index)
        is_alone = not self._is_batched(options) or (options.limits_memory and self.device.type == "cpu")
        size = 1 if is_alone else options.batch_size
        return (group[start : start + size] for group in groups.values() for start in range(0, len(group), size))

    def _generate_each(
        self, inputs: Sequence[Mapping[str, Any]], patterns: Sequence[str | None], options: Sequence[ReadingOptions]
    ) -> list[list[Generated]]:
        """Return the distinct answers to each of `inputs`, which have one prompt each."""
        found: dict[int, list[Generated]] = {}
        for group in self._alike(inputs, options[0]) if inputs else ():
            batch = self._on_device(concatenated([inputs[at] for at in group]))
            found |= zip(
                group, self._generate(options[group[0]], [patterns[at] for at in group], **batch), strict=True
            )
        return [found[at] for at in range(len(inputs))]

    def _generate(
        self, options: ReadingOptions, patterns: Sequence[str | None], **inputs: Any
    ) -> list[list[Generated]]:
        """
        Call `generate`, and return the distinct answers to each prompt in `inputs`, likeliest first.

        `patterns` has, for each prompt, the regular expression that its answers must match, or `None`.
        """
        needed: dict[str, Any] = {"output_logits": True, "return_dict_in_generate": True, "use_cache": True}
        needed["num_return_sequences"] = count = self._sequences(options)
        most_new = self._setting("max_new_tokens", options)
        most = self._setting("max_length", options)
        if most_new is None and most is None:
            needed["max_new_tokens"] = most_new = MAX_NEW_TOKENS
        config = copy.deepcopy(options.generate_kwargs.get("generation_config"))
        if config is not None:
            config.update(**needed)
            needed = {"generation_config": config}
        if self._setting("stop_strings", options):
            needed["tokenizer"] = options.generate_kwargs.get("tokenizer") or self.processor.tokenizer
        ends = torch.tensor(self._setting("eos_token_id", options) or [], dtype=torch.long).flatten()
        if any(patterns):
            constraint = PatternProcessor(self.processor.tokenizer, ends.tolist(), patterns)
            needed["logits_processor"] = LogitsProcessorList(
                [*options.generate_kwargs.get("logits_processor", ()), constraint]
            )
        output = self.model.generate(**{**options.generate_kwargs, **needed, **inputs})
        log_probabilities = output.get("log_probabilities")
        if log_probabilities is None:
            log_probabilities = self.model.compute_transition_scores(
                output.sequences, output.logits, output.get("beam_indices"), normalize_logits=True
            )
        tokens = output.sequences[:, -log_probabilities.shape[1] :]
        is_at_limit = tokens.shape[1] >= most_new if most_new else output.sequences.shape[1] >= most
        rows = enumerate(zip(tokens.tolist(), log_probabilities.tolist(), strict=True))
        found = [self._generated(*row, ends.tolist(), bool(patterns[at // count]), is_at_limit) for at, row in rows]
        answers: list[dict[str, Generated]] = [{} for _ in patterns]
        for row in sorted(range(len(found)), key=lambda row: -found[row].probability):
            answers[row // count].setdefault(found[row].text, found[row])
        return [list(each.values()) for each in answers]

    def _generated(
        self, tokens: list[int], steps: list[float], ends: Sequence[int], has_pattern: bool, is_at_limit: bool
    ) -> Generated:
        """Build the answer from generated `tokens` and their log-probabilities, `steps`. Padding may follow it."""
        length = next((at for at, token in enumerate(tokens) if token in ends), len(tokens))
        is_cut = is_at_limit and length == len(tokens)
        start = self._answer_start(tokens[:length])
        if start is None:
            raise ValueError(f"{self.model.name_or_path}: {no_answer(len(tokens), is_cut)}")
        # A pattern can force the end token where the model would have gone on, so that token is left out of the score.
        probability = float(torch.tensor(steps[start : length + (not has_pattern)]).sum().exp())
        if math.isnan(probability) or math.isnan(steps[0]):
            cause = f"its logits are not numbers in {self.model.dtype}; if it overflows, use bfloat16 or float32"
            raise ValueError(f"{self.model.name_or_path}: {cause}")
        own = torch.tensor(tokens[start : length + 1], device=self.device)
        with PROCESSOR_LOCK:
            (text,) = self._decode(own[None])
        return Generated(text, probability, is_cut)

    def _answer_start(self, tokens: list[int]) -> int | None:
        """Return the index of the first token after any reasoning, or `None` if there is only reasoning."""
        with PROCESSOR_LOCK:
            whole = self.processor.tokenizer.decode(tokens)
            answer = after_thought(whole)
            if answer == whole:
                return 0
            # One character may span several tokens, so suffixes are decoded, and not single tokens.
            ends = (self.processor.tokenizer.decode(tokens[at:]).strip() for at in range(len(tokens)))
            starts = [at for at, end in enumerate(ends) if end.endswith(answer.strip())]
        return starts[-1] if answer.strip() else None


def concatenated(inputs: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
    """Join `inputs`, whose tensors have the same shapes, along the batch dimension."""
    return inputs[0] if len(inputs) == 1 else {name: torch.cat([each[name] for each in inputs]) for name in inputs[0]}


def by_request(readings: Sequence[list[Reading]], requests: Sequence[Request]) -> list[list[list[Reading]]]:
    """Split `readings`, which has one entry for each question of all `requests`, into a list for each request."""
    remaining = iter(readings)
    return [[next(remaining) for _ in request.questions] for request in requests]
