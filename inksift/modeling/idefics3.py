"""SmolVLM and other Idefics3 models with compression."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import Cache, Idefics3ForConditionalGeneration
from transformers.image_utils import IMAGENET_STANDARD_MEAN, IMAGENET_STANDARD_STD
from transformers.models.idefics3.modeling_idefics3 import Idefics3CausalLMOutputWithPast
from transformers.utils import can_return_tuple
from transformers.utils.deprecation import deprecate_kwarg

from ..configuration.compression import CompressionLike
from ..configuration.idefics3 import TokenCorrIdefics3Config
from .clip_encoder import ClipStyleEncoder
from .compression.grid import PageLayout
from .host import CompressionHostMixin, CompressionReport


class Idefics3Encoder(ClipStyleEncoder):
    """The [`VisionEncoder`] over the SigLIP model of Idefics3, which has no CLS token."""

    image_mean = IMAGENET_STANDARD_MEAN
    image_std = IMAGENET_STANDARD_STD

    def embed(self, pixels: Tensor) -> Tensor:
        """Embed the patches of whole crops, with none of them masked."""
        return self.model.embeddings(pixels, pixels.new_ones(len(pixels), *self.grid.shape, dtype=torch.bool))


@dataclass
class TokenCorrIdefics3Output(Idefics3CausalLMOutputWithPast):
    """
    The output of Idefics3, with a report of the compression.

    Args:
        compression: What was kept of the images, or `None` if the call had none.
    """

    compression: CompressionReport | None = None


class TokenCorrIdefics3ForConditionalGeneration(CompressionHostMixin, Idefics3ForConditionalGeneration):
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

    def vision_encoder(self) -> Idefics3Encoder:
        """Return the SigLIP encoder, whose cells are squares of `config.scale_factor` patches a side."""
        return Idefics3Encoder(self.model.vision_model, (self.config.scale_factor, self.config.scale_factor))

    def _crops(self, inputs: dict[str, Any]) -> Tensor:
        pixels, mask = inputs["pixel_values"], inputs.get("pixel_attention_mask")
        # A padding crop is all zeros. Checking each crop's first row of pixels is usually enough to rule that out.
        if mask is None and pixels[..., 0, :].flatten(2).any(-1).all():
            return pixels.flatten(0, 1)
        real = pixels.flatten(2).any(-1)
        if mask is not None and not mask.flatten(2).all(-1)[real].all():
            raise ValueError('Compression needs whole crops. To mask pixels, set compression="none".')
        return pixels[real]

    def page_layouts(self, inputs: dict[str, Any]) -> list[PageLayout]:
        """Read each image's layout from the tags in `input_ids`. The global view comes after the tiles."""
        image, length = self.config.image_token_id, self.model.image_seq_len
        return [layout for row in inputs["input_ids"] for layout in _read_page_layouts(row, image, length)]

    def _connect(self, features: Tensor) -> Tensor:
        return self.model.connector(features)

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
        Compress the images, and run the stock `forward` on the shortened prompts.

        Arguments that are not listed are those of [`Idefics3ForConditionalGeneration`].

        Args:
            labels: The targets in the shape of `input_ids`, with -100 where there is no loss.
            compression: A name or a [`CompressionConfig`] for this call, in place of the config's setting.

        Returns:
            An output whose logits and cache cover only the kept tokens. Its `compression` says which those are.
        """
        kwargs.update(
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
            return_dict=True,
        )
        kwargs, report = self._prepare_call(compression, kwargs, generating=False)
        return TokenCorrIdefics3Output(**super().forward(**kwargs), compression=report)


def _read_page_layouts(input_ids: Tensor, image_token_id: int, tokens_per_crop: int) -> list[PageLayout]:
    """
    Recover the layout of each image from the ids of one prompt, (length,).

    Each crop is written as a separator, a tag and its image tokens. A line break ends a row of tiles, and the global
    view ends the image, followed by one more separator. The prompt's last crop is therefore a global view, which
    reveals the ids of the separator and of the global tag under any tokenizer.
    """
    starts = (input_ids == image_token_id).nonzero()[::tokens_per_crop, 0].tolist()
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
