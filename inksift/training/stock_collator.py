"""Batches for stock image-text-to-text models that have a chat template."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..configuration.compression import resolve_compression
from ..documents.document import load_page
from ..documents.sources import source_name
from ..modeling.compression.sequence import IGNORED_LABEL
from ..processing.families import instruction_of
from ..processing.sheets import SheetMaker, processor_arguments
from ..processing.stock import Chat, chat_about, encode_chats, template_arguments
from .collator import Collator
from .data import Example, as_example


class StockCollator(Collator):
    """
    A data collator for stock models, whose prompts are made by the model's own chat template and processor.

    It takes the same arguments as `ChatCollator`, and likewise puts loss only on the answers. It does not pack rows.
    """

    def __init__(self, config: Any, processor: Any, max_length: int | None = None) -> None:
        if processor.chat_template is None:
            raise ValueError(f"a {config.model_type} model without a chat template cannot be trained here")
        self._config, self.processor, self.max_length = config, processor, max_length

    def __call__(self, rows: Sequence[Example | Mapping[str, Any]]) -> dict[str, torch.Tensor]:
        examples, compression = [as_example(row) for row in rows], resolve_compression(self._config)
        make_sheet = SheetMaker.of(self.processor, compression)
        sheets = [make_sheet(load_page(each.image, "auto")) for each in examples]
        instruction = instruction_of(self._config)
        chats = [
            chat_about(self.processor, sheet.image, self._texts(each, instruction))
            for sheet, each in zip(sheets, examples, strict=True)
        ]
        kwargs = processor_arguments(self.processor, sheets[0], {"padding": True, "padding_side": "right"})
        batch = dict(encode_chats(self.processor, chats, **kwargs))

        batch["labels"] = torch.full_like(batch["input_ids"], IGNORED_LABEL)
        for chat, ids, mask, labels in zip(
            chats, batch["input_ids"], batch["attention_mask"], batch["labels"], strict=True
        ):
            # The image tokens come before all answers, so they shift every answer by the same offset.
            page_tokens = int(mask.sum()) - self._length(chat)
            for turn in range(1, len(chat), 2):
                answer = slice(page_tokens + self._length(chat[:turn]), page_tokens + self._length(chat[: turn + 1]))
                labels[answer] = ids[answer]
        for name in (name for name in batch if name.endswith("_ids") or name in ("attention_mask", "labels")):
            batch[name] = batch[name][:, : self.max_length]
        for example, labels in zip(examples, batch["labels"], strict=True):
            if (labels == IGNORED_LABEL).all():
                cause = f"max_length is {self.max_length}, which leaves no room for the answer"
                raise ValueError(f"{source_name(example.image)}: {cause}")
        return batch

    def _length(self, chat: Chat) -> int:
        """Count the tokens of `chat`, with the image placeholder not yet expanded."""
        arguments = template_arguments(self.processor) | {"add_generation_prompt": len(chat) % 2 == 1}
        text = self.processor.apply_chat_template(chat, **arguments)
        return len(self.processor.tokenizer.encode(text, add_special_tokens=False))
