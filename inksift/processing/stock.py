"""The processor of any other image-text-to-text model, and its prompts."""

from collections.abc import Sequence
from typing import Any

from PIL import Image
from transformers import PROCESSOR_MAPPING, AutoProcessor, BatchFeature, Idefics3Processor
from transformers.utils import is_torchvision_available

Chat = list[dict[str, Any]]


def load_stock_processor(model: str, config: Any, **hub: Any) -> Any:
    """Only a processor's part for videos needs torchvision as a rule, so without that package it is left out."""
    try:
        # SmolVLM2's own processor cannot do without that part.
        known = Idefics3Processor if config.model_type == "smolvlm" else PROCESSOR_MAPPING.get(type(config), None)
        if known is Idefics3Processor:
            return known.from_pretrained(model, **hub)
        if known and "video_processor" in known.get_attributes() and not is_torchvision_available():
            return without_video(known).from_pretrained(model, **hub)
        return AutoProcessor.from_pretrained(model, trust_remote_code=False, **hub)
    except ImportError as error:
        advice = 'pip install "inksift[vision]" adds torchvision'
        raise ValueError(f"{model}: its processor lacks a package; {advice}. {error}") from error


def without_video(stock: Any) -> Any:
    """A subclass under the same name, so that what it saves loads with the stock class."""

    class WithoutVideo(stock):
        @classmethod
        def get_attributes(cls) -> list[str]:
            return [name for name in stock.get_attributes() if name != "video_processor"]

        @classmethod
        def from_dict(cls, processor_dict: dict[str, Any], **kwargs: Any) -> Any:
            return super().from_dict(processor_dict | {"video_processor": None}, **kwargs)

    WithoutVideo.__name__ = stock.__name__
    return WithoutVideo


def _as_plain_text(tokenizer: Any, text: str) -> str:
    """
    Breaks up any control token in `text` with a space of no width. The stock `sanitize_control_tokens` fails in
    Gemma 3's and Idefics3's processors.
    """
    for token in tokenizer.get_added_vocab():
        if token in text and token.startswith(("<", "[")) and len(token) > 1:
            text = text.replace(token, f"{token[0]}\N{ZERO WIDTH SPACE}{token[1:]}")
    return text


def chat_about(processor: Any, page: Image.Image, texts: Sequence[str]) -> Chat:
    """`texts` are a question, its answer, the next question and so on."""
    chat: Chat = [
        {
            "role": "assistant" if index % 2 else "user",
            "content": [{"type": "text", "text": _as_plain_text(processor.tokenizer, text)}],
        }
        for index, text in enumerate(texts)
    ]
    chat[0]["content"].insert(0, {"type": "image", "image": page})
    return chat


def template_arguments(processor: Any) -> dict[str, Any]:
    """Those of `apply_chat_template` that make a thinking model answer at once."""
    template = processor.chat_template
    template = template["default"] if isinstance(template, dict) else template
    arguments: dict[str, Any] = {"enable_thinking": False} if "enable_thinking" in template else {}
    if "<think>" in template:
        chat = [{"role": "user", "content": [{"type": "text", "text": "?"}]}]
        # The template of a model that always thinks opens the thought, so it is closed in the prompt as well.
        if processor.apply_chat_template(chat, add_generation_prompt=True, **arguments).rstrip().endswith("<think>"):
            arguments["chat_template"] = template + r"{{- '\n</think>\n\n' if add_generation_prompt else '' }}"
    return arguments


def encode_chats(processor: Any, chats: list[Chat], **processor_kwargs: Any) -> BatchFeature:
    """After a question, the prompt ends where the answer would start."""
    return processor.apply_chat_template(
        chats,
        add_generation_prompt=chats[0][-1]["role"] == "user",
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        processor_kwargs=processor_kwargs,
        **template_arguments(processor),
    )


def encode_question(processor: Any, page: Image.Image, question: str, **processor_kwargs: Any) -> BatchFeature:
    if processor.chat_template is not None:
        return encode_chats(processor, [chat_about(processor, page, [question])], **processor_kwargs)
    return processor(
        images=page, text=_as_plain_text(processor.tokenizer, question), return_tensors="pt", **processor_kwargs
    )
