"""Batches for DocOwl and SmolVLM."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from ..documents.document import load_page
from ..documents.sources import source_name
from ..modeling.compression.sequence import IGNORED_LABEL
from ..processing.docowl import TokenCorrDocOwlProcessor
from ..processing.prompts import PLACEHOLDER
from ..processing.sheets import SheetMaker, processor_arguments
from .collator import Collator
from .data import Example, as_example


class ChatCollator(Collator):
    """
    A data collator for DocOwl and SmolVLM, which makes batches in which only the answers carry loss.

    It takes examples, or dataset rows with a question or with messages. Prompts and sheets are made as the pipeline
    makes them. If a question has several right answers, one is drawn at random.

    Args:
        config: The model's config, whose `compression` says whether pages are sifted.
        processor: The model's processor.
        max_length: The most tokens of a page and one example, counted before compression. Only text is ever cut.

    Example:

    ```python
    >>> from transformers import Trainer, TrainingArguments
    >>> from inksift.training import ChatCollator, read_examples

    >>> collator = ChatCollator(model.config, processor)
    >>> examples = read_examples("pages/train.jsonl")
    >>> # Listing the collator as a callback makes a resumed run repeat its random draws.
    >>> Trainer(model, TrainingArguments("out/tuned"), collator, examples, callbacks=[collator]).train()
    ```
    """

    def __init__(self, config: Any, processor: Any, max_length: int | None = None) -> None:
        self.processor, self.max_length = processor, max_length
        self.answer_instruction = config.answer_instruction
        self._config = config
        controls = sorted(processor.tokenizer.get_added_vocab(), key=len, reverse=True)
        self._control_token = re.compile(f"({'|'.join(map(re.escape, controls))})")

    def __call__(self, rows: Sequence[Example | Mapping[str, Any] | list[Example]]) -> dict[str, torch.Tensor]:
        """
        Make one batch.

        Args:
            rows: Examples or rows of a dataset. A list of examples about one page, as `group_by_page` gives, is packed
                into one row, which has the same loss as separate rows but encodes the page only once.

        Returns:
            The processor's tensors and `labels`, and `segment_ids` if any row is packed. Like `input_ids`, those two
            are of shape (batch, length).
        """
        groups = [row if isinstance(row, list) else [as_example(row)] for row in rows]
        make_sheet = SheetMaker.of(self.processor, self._config.resolve_compression())
        sheets = [make_sheet(load_page(group[0].image, "auto")) for group in groups]
        pages, kwargs = (
            [[sheet.image] for sheet in sheets],
            processor_arguments(self.processor, sheets[0], {"padding": True}),
        )
        opening = self._template(1).partition(PLACEHOLDER)[0]
        batch = dict(self.processor(images=pages, text=[opening] * len(pages), return_tensors="pt", **kwargs))

        ids, labels, segments = (list[torch.Tensor]() for _ in range(3))
        for group, padded, mask in zip(groups, batch["input_ids"], batch["attention_mask"], strict=True):
            page_ids = padded[mask.bool()].tolist()
            parts = [(page_ids, [IGNORED_LABEL] * len(page_ids))]
            room = None if self.max_length is None else max(self.max_length - len(page_ids), 0)
            for text_ids, text_labels in map(self._encode_text, group):
                parts.append((text_ids[:room], text_labels[:room]))
                if all(label == IGNORED_LABEL for label in text_labels[:room]):
                    raise ValueError(
                        f"{source_name(group[0].image)}: max_length is {self.max_length}, which leaves no room for "
                        f"the answer after the question and the page's {len(page_ids)} tokens"
                    )
            ids.append(torch.tensor([token for part, _ in parts for token in part]))
            labels.append(torch.tensor([label for _, part in parts for label in part]))
            segments.append(torch.tensor([number for number, (part, _) in enumerate(parts) for _ in part]))
        batch.pop("mm_token_type_ids", None)
        if any(len(group) > 1 for group in groups):
            batch["segment_ids"] = pad_sequence(segments, batch_first=True)
        return batch | {
            "input_ids": pad_sequence(ids, batch_first=True, padding_value=self.processor.tokenizer.pad_token_id),
            "attention_mask": pad_sequence([torch.ones_like(row) for row in ids], batch_first=True),
            "labels": pad_sequence(labels, batch_first=True, padding_value=IGNORED_LABEL),
        }

    def _template(self, messages: int) -> str:
        """Render a chat with a placeholder for each message. If the last is a question, add the generation prompt."""
        text = {"type": "text", "text": PLACEHOLDER}
        chat = [{"role": "user", "content": [{"type": "image"}, text]}]
        chat += [{"role": "assistant" if index % 2 else "user", "content": [text]} for index in range(1, messages)]
        return self.processor.apply_chat_template(chat, add_generation_prompt=messages % 2 == 1)

    def _encode_text(self, example: Example) -> tuple[list[int], list[int]]:
        """
        Return the token ids and the labels of the text that follows the page.

        The texts are filled in after the template is rendered, so a special token inside them stays plain text.
        """
        texts = self._texts(example, self.answer_instruction)
        template, tokenizer = self._template(len(texts)), self.processor.tokenizer
        answer_starts = [len(self._template(count)) for count in range(1, len(texts), 2)]
        remaining = iter(texts)

        def fill(plain: str) -> str:
            return re.sub(PLACEHOLDER, lambda _: next(remaining), plain)

        ids: list[int] = []
        is_answer: list[bool] = []
        position, answering = template.index(PLACEHOLDER), False
        for index, piece in enumerate(self._control_token.split(template[position:])):
            if index % 2:
                ids.append(tokenizer.convert_tokens_to_ids(piece))
                is_answer.append(answering)
            else:
                # An answer runs from the end of its prompt through the next control token.
                starts = [start - position for start in answer_starts if 0 <= start - position <= len(piece)]
                cut, answering = starts[0] if starts else len(piece), bool(starts)
                prompt, answer = fill(piece[:cut]), fill(piece[cut:])
                # An empty answer is trained as the end token alone, without the template's leading space.
                answer = answer if answer.strip() else ""
                tokens = tokenizer(
                    prompt + answer, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True
                )
                ids += tokens["input_ids"]
                is_answer += [end > len(prompt) for _, end in tokens["offset_mapping"]]
            position += len(piece)
        if isinstance(self.processor, TokenCorrDocOwlProcessor):
            self.processor.join_turns(ids)
        labels = [token if counts else IGNORED_LABEL for token, counts in zip(ids, is_answer, strict=True)]
        end = len(ids) - is_answer[::-1].index(True)
        return ids[:end], labels[:end]
