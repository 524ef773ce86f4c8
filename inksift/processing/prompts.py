"""Prompts as token ids, in which a user's text stays text."""

import functools
import re
import warnings
from collections.abc import Sequence
from typing import Any

from PIL import Image
from transformers import BatchFeature, ProcessorMixin

PLACEHOLDER = "\N{OBJECT REPLACEMENT CHARACTER}"


def encode_page_prompt(processor: ProcessorMixin, page: Image.Image, **processor_kwargs: Any) -> BatchFeature:
    """The model's inputs up to the end of the page."""
    start, _ = _around_question(processor)
    return processor(images=[page], text=[start], return_tensors="pt", **processor_kwargs)


def encode_endings(processor: ProcessorMixin, questions: list[str]) -> list[list[int]]:
    """
    For each question, the token ids that complete the prompt.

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
    The ids of `before + text + after`, where only the outer two may hold control tokens.

    `split_special_tokens` is not enough: a unigram model finds `</s>` among its own pieces, and Donut's tags are not
    marked as special. A tag in `text` is therefore spelt character by character.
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
    characters = sorted(set("".join(texts)))
    spelt = tokenizer(characters, add_special_tokens=False)["input_ids"] if characters else []
    if unknown := [
        character for character, ids in zip(characters, spelt, strict=True) if tokenizer.unk_token_id in ids
    ]:
        warnings.warn(f"The vocabulary lacks {' '.join(map(repr, unknown))}, so {consequence}", stacklevel=3)
