"""The processor of mPLUG-DocOwl 1.5."""

from typing import Any, ClassVar

from transformers import BatchFeature, ProcessorMixin

from ..configuration.auto_import import AutoImportMixin
from ..configuration.defaults import PRINT_SIZE
from .sheets import sift_images

IMAGE_TOKEN = "<|image|>"
CHAT_TEMPLATE = """\
{%- for message in messages -%}
  {%- set content -%}
    {%- if message.content is string -%}{{ message.content }}
    {%- else -%}
      {%- for part in message.content -%}{{ part.text if part.type == 'text' else '<|image|>' }}{%- endfor -%}
    {%- endif -%}
  {%- endset -%}
  {%- if message.role == 'system' -%}{{ content ~ ' ' }}
  {%- elif message.role == 'user' -%}{{ 'USER: ' ~ content ~ ' ' }}
  {%- elif message.role == 'assistant' -%}
    {{ 'ASSISTANT:' }}{%- generation -%}{{ ' ' ~ content ~ eos_token }}{%- endgeneration -%}
  {%- else -%}{{ raise_exception('DocOwl has no role named ' ~ message.role) }}
  {%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt -%}ASSISTANT:{%- endif -%}
"""


class TokenCorrDocOwlProcessor(AutoImportMixin, ProcessorMixin):
    """
    Prepares pages and prompts for mPLUG-DocOwl 1.5.

    It cuts each page into crops, and expands the page's `<|image|>` to a position indicator and image tokens for each.

    Args:
        image_processor: A [`TokenCorrDocOwlImageProcessor`].
        tokenizer: The tokenizer that `inksift convert docowl` writes.
        chat_template: The Jinja template for conversations, by default DocOwl's `USER: ... ASSISTANT:` format.
        image_seq_length: The number of image tokens for one crop.
        space_after_eos: Whether a turn after `</s>` starts with a word boundary: the original's `legacy` flag.

    Example:

    ```python
    >>> from PIL import Image
    >>> from inksift import TokenCorrDocOwlProcessor

    >>> processor = TokenCorrDocOwlProcessor.from_pretrained("out/docowl")  # from `inksift convert docowl`
    >>> prompt = "USER: <|image|>What is the total due? ASSISTANT:"
    >>> inputs = processor(images=Image.open("invoice.png"), text=prompt, return_tensors="pt")
    ```
    """

    auto_import = ("AutoProcessor", "TokenCorrDocOwlProcessor")
    text_kwargs: ClassVar[dict[str, Any]] = {"padding_side": "left"}

    def __init__(
        self,
        image_processor: Any,
        tokenizer: Any,
        chat_template: str | None = CHAT_TEMPLATE,
        image_seq_length: int = 257,
        space_after_eos: bool = True,
        **kwargs: Any,
    ) -> None:
        self.image_token = IMAGE_TOKEN
        self.image_token_id = tokenizer.convert_tokens_to_ids(IMAGE_TOKEN)
        self.image_seq_length = image_seq_length
        self.space_after_eos = space_after_eos
        super().__init__(image_processor, tokenizer, chat_template=chat_template)

    def replace_image_token(self, image_inputs: BatchFeature, image_idx: int, **kwargs: Any) -> str:
        """Return the text that replaces the `<|image|>` of the image at `image_idx` in `image_inputs`."""
        rows, columns, has_global = image_inputs["image_layouts"][image_idx].tolist()
        indicators = [f"<crop_img_row{row}_col{column}>" for row in range(rows) for column in range(columns)]
        tokens = self.image_token * self.image_seq_length
        return "".join(indicator + tokens for indicator in ["<global_img>"] * has_global + indicators)

    def __call__(
        self, images: Any = None, text: Any = None, *, sift: bool = False, print_size: int = PRINT_SIZE, **kwargs: Any
    ) -> BatchFeature:
        """
        Prepare images and prompts for the model.

        Args:
            images: The pages.
            text: The prompts, with one `<|image|>` for each page.
            sift: Whether each page is replaced by its sheet, which has the blank space removed.
            print_size: The height of the smaller text on a sheet, in pixels.
            kwargs: The arguments of the tokenizer and the image processor, such as `return_tensors`.

        Returns:
            The tokenizer's `input_ids` and `attention_mask`, and the image processor's `pixel_values` and
            `image_layouts`.
        """
        if sift:
            images, kwargs = sift_images(self, images, print_size, kwargs)
        inputs = super().__call__(images=images, text=text, **kwargs)
        for ids in inputs.get("input_ids", ()):
            self.join_turns(ids)
        return inputs

    def join_turns(self, ids: Any) -> None:
        """Remove the word boundary after each `</s>` in one sequence's `ids`, in place, unless `space_after_eos`."""
        if self.space_after_eos:
            return
        # The original cuts the boundary mark off the token, rather than tokenising the word without it.
        tokens = self.tokenizer.convert_ids_to_tokens(ids)
        for index, token in enumerate(tokens[1:], start=1):
            if tokens[index - 1] == self.tokenizer.eos_token and token != "▁":
                ids[index] = self.tokenizer.convert_tokens_to_ids(token.removeprefix("▁"))
