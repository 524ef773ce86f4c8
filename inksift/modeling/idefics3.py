"""SmolVLM and other Idefics3 models with compression."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import Cache, Idefics3ForConditionalGeneration, Idefics3Model
from transformers.image_utils import IMAGENET_STANDARD_MEAN, IMAGENET_STANDARD_STD
from transformers.models.idefics3.modeling_idefics3 import Idefics3CausalLMOutputWithPast, Idefics3VisionAttention
from transformers.utils import can_return_tuple
from transformers.utils.deprecation import deprecate_kwarg

from ..configuration.compression import CompressionLike
from ..configuration.idefics3 import TokenCorrIdefics3Config
from ..transformers_internals import initialize_again
from .clip_encoder import ClipStyleEncoder, ReplaceableAttentionMixin
from .compression.grid import PageLayout
from .compression.outputs import CompressionReport
from .compression.sequence import IGNORED_LABEL
from .generation import CompressedGenerationMixin
from .host import CompressionHostMixin, Prompts


class TokenCorrIdefics3VisionAttention(ReplaceableAttentionMixin, Idefics3VisionAttention):
    """The attention of Idefics3's vision encoder, which can also run on the patches that compression packs."""


class Idefics3Encoder(ClipStyleEncoder):
    """The [`VisionEncoder`] over the SigLIP model of Idefics3, which has no CLS token."""

    image_mean = IMAGENET_STANDARD_MEAN
    image_std = IMAGENET_STANDARD_STD

    def embed(self, pixels: Tensor) -> Tensor:
        """Embed the patches of whole crops, with none of them masked."""
        return self.model.embeddings(pixels, pixels.new_ones(len(pixels), *self.grid.shape, dtype=torch.bool))


class TokenCorrIdefics3Model(CompressionHostMixin, Idefics3Model):
    """
    [`Idefics3Model`] with compression inside `forward`.

    Args:
        config: The model's configuration.
        compression: A name or a [`CompressionConfig`] that replaces `config.compression`.
    """

    config: TokenCorrIdefics3Config
    _no_split_modules = ("Idefics3EncoderLayer",)

    def __init__(self, config: TokenCorrIdefics3Config, compression: CompressionLike | None = None) -> None:
        super().__init__(config, compression)
        for layer in self.vision_model.encoder.layers:
            layer.self_attn = TokenCorrIdefics3VisionAttention(config.vision_config)
        initialize_again(self)

    def vision_encoder(self) -> Idefics3Encoder:
        """Return the SigLIP encoder, whose cells are squares of `config.scale_factor` patches a side."""
        return Idefics3Encoder(self.vision_model, (self.config.scale_factor, self.config.scale_factor))

    def _crops(self, images: dict[str, Any]) -> Tensor:
        pixels, mask = images["pixel_values"], images.get("pixel_attention_mask")
        # A padding crop is all zeros. Checking each crop's first row of pixels is usually enough to rule that out.
        if mask is None and pixels[..., 0, :].flatten(2).any(-1).all():
            return pixels.flatten(0, 1)
        real = pixels.flatten(2).any(-1)
        if mask is not None and not mask.flatten(2).all(-1)[real].all():
            raise ValueError('Compression needs whole crops. To mask pixels, set compression="none".')
        return pixels[real]

    def page_layouts(self, prompts: Prompts, images: dict[str, Any]) -> list[PageLayout]:
        """Read each image's layout from the tags in the prompts. The global view comes after the tiles."""
        ids = prompts.ids
        if ids is None:
            # Only which tokens are equal matters, and their embeddings tell that too.
            _, ids = prompts.embeds.detach().flatten(0, 1).unique(dim=0, return_inverse=True)
        rows = zip(ids.view_as(prompts.is_image), prompts.is_image, strict=True)
        return [layout for row, is_image in rows for layout in _read_page_layouts(row, is_image, self.image_seq_len)]


@dataclass
class TokenCorrIdefics3Output(Idefics3CausalLMOutputWithPast):
    """
    The output of Idefics3, with a report of the compression.

    Args:
        compression: What was kept of the images, or `None` if the call had none.
    """

    compression: CompressionReport | None = None


class TokenCorrIdefics3ForConditionalGeneration(CompressedGenerationMixin, Idefics3ForConditionalGeneration):
    """
    [`Idefics3ForConditionalGeneration`] with compression inside `forward` and `generate`.

    It adds no weights, so it loads stock SmolVLM, SmolVLM2 and Idefics3 checkpoints as they are.

    Args:
        config: The model's configuration.
        compression: A name or a [`CompressionConfig`] that replaces `config.compression`.

    Example:

    ```python
    >>> from PIL import Image
    >>> from inksift import TokenCorrIdefics3ForConditionalGeneration, TokenCorrIdefics3Processor

    >>> name = "HuggingFaceTB/SmolVLM-500M-Instruct"
    >>> processor = TokenCorrIdefics3Processor.from_pretrained(name)
    >>> model = TokenCorrIdefics3ForConditionalGeneration.from_pretrained(name, compression="skip-blank")
    >>> content = [{"type": "image"}, {"type": "text", "text": "What is the total due?"}]
    >>> prompt = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    >>> inputs = processor(images=Image.open("invoice.png"), text=prompt, return_tensors="pt")
    >>> output = model.generate(**inputs, max_new_tokens=16)
    >>> print(processor.decode(output[0, inputs.input_ids.shape[1] :], skip_special_tokens=True))
    ```
    """

    config: TokenCorrIdefics3Config

    def __init__(self, config: TokenCorrIdefics3Config, compression: CompressionLike | None = None) -> None:
        super().__init__(config, compression)
        self.model = TokenCorrIdefics3Model(config)
        initialize_again(self)

    @can_return_tuple
    @deprecate_kwarg("past_key_values", "5.40.0", new_name="cache")
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
        inputs_embeds: Tensor | None = None,
        pixel_values: Tensor | None = None,
        pixel_attention_mask: Tensor | None = None,
        mm_encoder_outputs: Any = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int | Tensor = 0,
        compression: CompressionLike | None = None,
        **kwargs: Any,
    ) -> TokenCorrIdefics3Output:
        """
        Run the stock `forward` on a base model that compresses the images.

        Arguments that are not listed are those of [`Idefics3ForConditionalGeneration`].

        Args:
            labels: The targets in the shape of `input_ids`, with -100 where there is no loss.
            compression: A name or a [`CompressionConfig`] for this call, in place of the config's setting.

        Returns:
            An output with logits for all the caller's tokens. Its `compression` says which the decoder read.
        """
        if labels is not None:
            kwargs["is_answer"] = labels != IGNORED_LABEL
        output = super().forward(
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            cache=cache,
            inputs_embeds=inputs_embeds,
            pixel_values=pixel_values,
            pixel_attention_mask=pixel_attention_mask,
            mm_encoder_outputs=mm_encoder_outputs,
            labels=labels,
            use_cache=use_cache,
            logits_to_keep=logits_to_keep,
            compression=compression,
            return_dict=True,
            **kwargs,
        )
        return TokenCorrIdefics3Output(**output, compression=getattr(output.image_outputs, "compression", None))


def _read_page_layouts(input_ids: Tensor, is_image: Tensor, tokens_per_crop: int) -> list[PageLayout]:
    """
    Recover the layout of each image from the ids of one prompt and the mask of its image tokens, both (length,).

    Each crop is written as a separator, a tag and its image tokens. A line break ends a row of tiles, and the global
    view ends the image, followed by one more separator. The prompt's last crop is therefore a global view, which
    reveals the ids of the separator and of the global tag under any tokenizer.
    """
    starts = is_image.nonzero()[::tokens_per_crop, 0].tolist()
    if not starts:
        return []
    ids = input_ids.tolist()
    ends = [start + tokens_per_crop for start in starts]
    separator = ids[ends[-1] : ends[-1] + 1]
    lead_ins = [ids[end:start] for end, start in zip([0, *ends], starts, strict=False)]
    global_tag = _from_last(lead_ins[-1], separator)

    layouts, tiles, rows = [], 0, 0
    for lead_in, end in zip(lead_ins, ends, strict=True):
        if end == ends[-1] or (global_tag and _from_last(lead_in, separator) == global_tag):
            # In a hand-written prompt the tiles may not form a rectangle. They then count as one row.
            rows = rows if rows and tiles % rows == 0 else 1
            layouts.append(PageLayout(rows, tiles // rows, global_index=tiles))
            tiles = rows = 0
        else:
            tiles += 1
            rows += ids[end : end + 1] != separator
    return layouts


def _from_last(ids: list[int], separator: list[int]) -> list[int]:
    if not separator or separator[0] not in ids:
        return []
    return ids[-1 - ids[::-1].index(separator[0]) :]
