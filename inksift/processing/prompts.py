"""A chat prompt in two parts: the page, which questions share, and each question."""

import functools
from typing import Any

from PIL import Image
from transformers import BatchFeature, ProcessorMixin

MAX_QUESTION_CHARACTERS = 2000
PLACEHOLDER = "\N{OBJECT REPLACEMENT CHARACTER}"


def check_question(question: object) -> None:
    if not isinstance(question, str):
        raise ValueError(f"the question must be text, got {type(question).__name__}")
    if not question.strip():
        raise ValueError("the question is empty")
    if len(question) > MAX_QUESTION_CHARACTERS:
        raise ValueError(f"the question has {len(question):,} characters; the limit is {MAX_QUESTION_CHARACTERS:,}")
    try:
        question.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"the question {question!a} is not valid Unicode") from error


def encode_page_prompt(processor: ProcessorMixin, page: Image.Image, **processor_kwargs: Any) -> BatchFeature:
    """The model's inputs up to the end of the page."""
    return processor(images=[page], text=[_around_question(processor)[0]], return_tensors="pt", **processor_kwargs)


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
