"""Tokenising a user's text so that it stays text, and noticing what a vocabulary cannot spell."""

import re
import warnings
from typing import Any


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


def warn_of_unknown_characters(tokenizer: Any, texts: list[str], consequence: str) -> None:
    characters = sorted(set("".join(texts)))
    spelt = tokenizer(characters, add_special_tokens=False)["input_ids"] if characters else []
    if unknown := [
        character for character, ids in zip(characters, spelt, strict=True) if tokenizer.unk_token_id in ids
    ]:
        warnings.warn(f"The vocabulary lacks {' '.join(map(repr, unknown))}, so {consequence}", stacklevel=3)
