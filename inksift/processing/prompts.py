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


def encode_prompts(
    processor: ProcessorMixin, page: Image.Image, questions: list[str], **processor_kwargs: Any
) -> tuple[BatchFeature, list[list[int]]]:
    """
    The model's inputs up to the end of the page, and for each question the token ids that complete the prompt.

    A question never passes through the template or the processor, so a special token in it stays text.
    """
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PLACEHOLDER}]}]
    before, after = processor.apply_chat_template(chat, add_generation_prompt=True).split(PLACEHOLDER)
    page_inputs = processor(images=[page], text=[before], return_tensors="pt", **processor_kwargs)
    # Plain text after the question is tokenised with it, as it would be in the whole prompt.
    cut = min((after.index(token) for token in processor.tokenizer.get_added_vocab() if token in after), default=None)
    plain, marked = (after, "") if cut is None else (after[:cut], after[cut:])
    encode = functools.partial(processor.tokenizer.encode, add_special_tokens=False)
    return page_inputs, [
        encode(question + plain, split_special_tokens=True) + encode(marked) for question in questions
    ]
