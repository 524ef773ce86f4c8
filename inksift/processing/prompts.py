"""Tokenizing prompts so that a control token in a user's text is treated as plain text."""

import functools
import re
import warnings
from collections.abc import Sequence
from typing import Any

from PIL import Image
from transformers import BatchFeature, ProcessorMixin

PLACEHOLDER = "\N{OBJECT REPLACEMENT CHARACTER}"


def encode_page_prompt(processor: ProcessorMixin, page: Image.Image, **processor_kwargs: Any) -> BatchFeature:
    """
    Return the model's inputs for the part of the chat prompt before the question, which includes `page`.

    `processor_kwargs` are passed to `processor`. `encode_endings` gives the rest of the prompt.
    """
    start, _ = _around_question(processor)
    return processor(images=[page], text=[start], return_tensors="pt", **processor_kwargs)


def encode_endings(processor: ProcessorMixin, questions: list[str]) -> list[list[int]]:
    """
    Return, for each question, the token ids that complete the prompt of `encode_page_prompt`.

    A question never passes through the template or the processor, so a special token in it stays text.
    """
    _, after = _around_question(processor)
    # Plain text after the question is tokenised with it, as it would be in the whole prompt.
    cut = min((after.index(token) for token in processor.tokenizer.get_added_vocab() if token in after), default=None)
    plain, marked = (after, "") if cut is None else (after[:cut], after[cut:])
    encode = functools.partial(processor.tokenizer.encode, add_special_tokens=False)
    return [encode(question + plain, split_special_tokens=True) + encode(marked) for question in questions]


def _around_question(processor: ProcessorMixin) -> list[str]:
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PLACEHOLDER}]}]
    return processor.apply_chat_template(chat, add_generation_prompt=True).split(PLACEHOLDER)


def encode_literally(tokenizer: Any, text: str, before: str = "", after: str = "") -> list[int]:
    """
    Return the token ids of `before + text + after`, treating any control token in `text` as plain text.

    `split_special_tokens` is not enough: a unigram model finds `</s>` among its own pieces, and Donut's tags are not
    marked as special. A tag in `text` is therefore spelt character by character.

    Args:
        tokenizer: The tokenizer to use. It adds no special tokens of its own.
        text: The user's text.
        before: A prefix that may hold control tokens.
        after: A suffix that may hold control tokens.
    """
    tags = [token for token in tokenizer.get_added_vocab() if re.fullmatch("<.+>", token) and token in text]
    pieces = re.split(f"({'|'.join(map(re.escape, tags))})", text) if tags else [text]
    pieces[0] = before + pieces[0]
    pieces[-1] += after
    ids = []
    for index, piece in enumerate(pieces):
        is_tag = index % 2 == 1
        ids += (
            tokenizer.convert_tokens_to_ids([*piece]) if is_tag else tokenizer.encode(piece, add_special_tokens=False)
        )
    return ids


def warn_of_unknown_characters(tokenizer: Any, texts: Sequence[str], consequence: str) -> None:
    """Warn if `texts` have characters that `tokenizer` lacks. `consequence` ends the message, after "so"."""
    characters = sorted(set("".join(texts)))
    spelt = tokenizer(characters, add_special_tokens=False)["input_ids"] if characters else []
    unknown = [character for character, ids in zip(characters, spelt, strict=True) if tokenizer.unk_token_id in ids]
    if unknown:
        warnings.warn(f"The vocabulary lacks {' '.join(map(repr, unknown))}, so {consequence}", stacklevel=3)
