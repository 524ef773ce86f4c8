"""Loading the processor of a stock image-text-to-text model, and building its prompts."""

from collections.abc import Sequence
from typing import Any

from PIL import Image
from transformers import PROCESSOR_MAPPING, AutoProcessor, BatchFeature, Idefics3Processor
from transformers.utils import is_torchvision_available

Chat = list[dict[str, Any]]


def load_stock_processor(model: str, config: Any, **hub: Any) -> Any:
    """
    Load a stock model's processor. Without torchvision, leave out its video processor, which needs that package.

    Args:
        model: The model's folder or Hub id.
        config: The model's config, which determines the processor's class.
        hub: Passed to `from_pretrained`, such as `revision`.

    Raises:
        ValueError: If the processor still needs a package that is missing.
    """
    try:
        # SmolVLM2's own processor requires a video processor, so Idefics3's stands in for it.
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
    """
    Return a subclass of the processor class `stock` that has no video processor.

    It has the same name, so that what it saves loads with the stock class.
    """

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
    Break up any control token in `text` with a zero-width space.

    The stock `sanitize_control_tokens` fails in Gemma 3's and Idefics3's processors.
    """
    for token in tokenizer.get_added_vocab():
        if token in text and token.startswith(("<", "[")) and len(token) > 1:
            text = text.replace(token, f"{token[0]}\N{ZERO WIDTH SPACE}{token[1:]}")
    return text


def chat_about(processor: Any, page: Image.Image, texts: Sequence[str]) -> Chat:
    """
    Build the chat messages of a conversation about a page.

    Args:
        processor: The processor whose control tokens are escaped in `texts`.
        page: The image, which opens the first message.
        texts: A question, its answer, the next question, and so on.
    """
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
    """Return the arguments of `apply_chat_template` that make a reasoning model answer without reasoning first."""
    template = processor.chat_template
    template = template["default"] if isinstance(template, dict) else template
    arguments: dict[str, Any] = {"enable_thinking": False} if "enable_thinking" in template else {}
    if "<think>" in template:
        chat = [{"role": "user", "content": [{"type": "text", "text": "?"}]}]
        # The template of a model that always reasons ends in `<think>`, so close that tag in the prompt too.
        if processor.apply_chat_template(chat, add_generation_prompt=True, **arguments).rstrip().endswith("<think>"):
            arguments["chat_template"] = template + r"{{- '\n</think>\n\n' if add_generation_prompt else '' }}"
    return arguments


def encode_chats(processor: Any, chats: list[Chat], **processor_kwargs: Any) -> BatchFeature:
    """
    Return the model's inputs for a batch of `chats`, passing `processor_kwargs` to `processor`.

    If the first chat ends with a question, the generation prompt is added to all of them.
    """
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
    """Return the model's inputs for one `question` about `page`, through the chat template if `processor` has one."""
    if processor.chat_template is not None:
        return encode_chats(processor, [chat_about(processor, page, [question])], **processor_kwargs)
    return processor(
        images=page, text=_as_plain_text(processor.tokenizer, question), return_tensors="pt", **processor_kwargs
    )
