"""Batches for the three stages of VisFocus."""

import itertools
import random
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import TrainerControl, TrainerState, TrainingArguments

from ..documents.document import load_page
from ..modeling.compression.sequence import IGNORED_LABEL
from ..processing.prompts import encode_literally, warn_of_unknown_characters
from .collator import Collator
from .data import Example, as_example, check_stage

_SENTINELS = [f"<extra_id_{number}>" for number in range(2)]
SPAN_TOKENS = 50
MASKED_SHARE = 0.15
MEAN_GAP_TOKENS = 4


class VisFocusCollator(Collator):
    """
    A data collator for one stage of VisFocus's training.

    It takes examples, or dataset rows with a question or with words and boxes.

    Args:
        processor: The model's processor.
        stage: What the model learns: `ltr` to transcribe the page, `lmpm` to fill gaps in a span of its text, and `qa`
            to answer a question.
        max_length: The most tokens in a target.

    Example:

    ```python
    >>> from inksift import VisFocusProcessor
    >>> from inksift.training import VisFocusCollator, read_examples

    >>> collator = VisFocusCollator(VisFocusProcessor.from_pretrained("out/new"), stage="ltr", max_length=512)
    >>> batch = collator(read_examples("data/reports", stage="ltr")[:2])
    ```
    """

    def __init__(self, processor: Any, stage: str = "qa", max_length: int | None = None) -> None:
        check_stage(stage)
        if stage == "lmpm" and not set(_SENTINELS) <= processor.tokenizer.get_vocab().keys():
            raise ValueError(f"the stage lmpm needs a tokenizer with T5's sentinels, such as {_SENTINELS[0]}")
        self.processor, self.stage, self.max_length = processor, stage, max_length
        self._smooths_labels = False

    def on_init_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """Note whether the trainer smooths labels. It then withholds them, so the decoder needs its own inputs."""
        self._smooths_labels = args.label_smoothing_factor > 0

    def __call__(self, rows: Sequence[Example | Mapping[str, Any]]) -> dict[str, torch.Tensor]:
        """Make one batch from `rows`: the processor's tensors, and `labels` of shape (batch, target length)."""
        examples = [as_example(row, self.stage) for row in rows]
        pages = [load_page(example.image) for example in examples]
        if self.stage == "qa":
            turns = [self._draws(example).choice(example.turns) for example in examples]
            answers = [self._draws(each).choice(turn.answers) for each, turn in zip(examples, turns, strict=True)]
            questions = [turn.question for turn in turns]
            batch = dict(self.processor(pages, questions, answers, padding=True, return_tensors="pt"))
        elif self.stage == "ltr":
            texts = [example.text for example in examples]
            batch = dict(self.processor(pages, text_target=texts, return_tensors="pt"))
        else:
            batch = dict(self.processor(pages, return_tensors="pt")) | self._masked_prompts(examples)

        for name in batch.keys() & {"labels", "decoder_input_ids"}:
            batch[name] = batch[name][:, : self.max_length]
        if (batch["labels"] == IGNORED_LABEL).all(-1).any():
            raise ValueError(f"max_length is {self.max_length}, which leaves no room for the answer after a question")
        if self._smooths_labels and "decoder_input_ids" not in batch:
            # T5 starts from its padding token.
            pad = self.processor.tokenizer.pad_token_id
            shifted = torch.nn.functional.pad(batch["labels"][:, :-1], (1, 0), value=pad)
            batch["decoder_input_ids"] = shifted.masked_fill(shifted == IGNORED_LABEL, pad)
        return batch

    def _masked_prompts(self, examples: list[Example]) -> dict[str, torch.Tensor]:
        tokenizer = self.processor.tokenizer
        texts = [example.text for example in examples]
        warn_of_unknown_characters(tokenizer, texts, "these pages teach the model to write <unk> instead")
        sentinels = tokenizer.convert_tokens_to_ids(_SENTINELS)
        pairs = [mask_span(encode_literally(tokenizer, each.text), sentinels, self._draws(each)) for each in examples]
        prompts, targets = (
            [torch.tensor([*ids, tokenizer.eos_token_id]) for ids in side] for side in zip(*pairs, strict=True)
        )
        return {
            "input_ids": pad_sequence(prompts, batch_first=True, padding_value=tokenizer.pad_token_id),
            "attention_mask": pad_sequence([torch.ones_like(ids) for ids in prompts], batch_first=True),
            "labels": pad_sequence(targets, batch_first=True, padding_value=IGNORED_LABEL),
        }


def mask_span(ids: Sequence[int], sentinels: Sequence[int], draws: random.Random) -> tuple[list[int], list[int]]:
    """
    Choose a random span of a page's tokens and mask gaps in it, as in T5's span corruption.

    Args:
        ids: The tokens of the page's text. The span has at most `SPAN_TOKENS` of them.
        sentinels: The token ids that stand for the gaps, in order.
        draws: The source of all random choices.

    Returns:
        The prompt, which is the span with a sentinel in place of each gap, and the target, which is each sentinel
        followed by the tokens of its gap.
    """
    start = draws.randrange(max(len(ids) - SPAN_TOKENS, 0) + 1)
    span = ids[start : start + SPAN_TOKENS]
    masked = max(round(len(span) * MASKED_SHARE), 1)
    gaps = max(round(masked / MEAN_GAP_TOKENS), 1)
    # Give each gap its own position between the unmasked tokens or at either end, so that no two gaps touch.
    places = sorted(draws.sample(range(len(span) - masked + 1), gaps))
    bounds = [0, *sorted(draws.sample(range(1, masked), gaps - 1)), masked]

    prompt: list[int] = []
    target: list[int] = []
    shown_from = 0
    for sentinel, place, (before, after) in zip(sentinels, places, itertools.pairwise(bounds), strict=False):
        prompt += [*span[shown_from : place + before], sentinel]
        target += [sentinel, *span[place + before : place + after]]
        shown_from = place + after
    return [*prompt, *span[shown_from:]], target
