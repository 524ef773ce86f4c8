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
    Crops each page, and writes out its `<|image|>` as the crops' indicators and image tokens.

    Args:
        image_processor: A [`TokenCorrDocOwlImageProcessor`].
        tokenizer: The tokenizer that `inksift convert docowl` writes.
        image_seq_length: The image tokens of one crop.
        space_after_eos: Whether a turn after `</s>` starts with a word boundary: the original's `legacy` flag.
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
        rows, columns, has_global = image_inputs["image_layouts"][image_idx].tolist()
        indicators = [f"<crop_img_row{row}_col{column}>" for row in range(rows) for column in range(columns)]
        tokens = self.image_token * self.image_seq_length
        return "".join(indicator + tokens for indicator in ["<global_img>"] * has_global + indicators)

    def __call__(
        self, images: Any = None, text: Any = None, *, sift: bool = False, print_size: int = PRINT_SIZE, **kwargs: Any
    ) -> BatchFeature:
        """With `sift`, each image is replaced by its sheet, on which the smaller print is `print_size` pixels high."""
        if sift:
            images, kwargs = sift_images(self, images, print_size, kwargs)
        inputs = super().__call__(images=images, text=text, **kwargs)
        for ids in inputs.get("input_ids", ()):
            self.join_turns(ids)
        return inputs

    def join_turns(self, ids: Any) -> None:
        if self.space_after_eos:
            return
        # The original cuts the boundary mark off the token, rather than tokenising the word without it.
        tokens = self.tokenizer.convert_ids_to_tokens(ids)
        for index, token in enumerate(tokens[1:], start=1):
            if tokens[index - 1] == self.tokenizer.eos_token and token != "▁":
                ids[index] = self.tokenizer.convert_tokens_to_ids(token.removeprefix("▁"))
