"""SmolVLM and other Idefics3 models with compression."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor
from transformers import Cache, Idefics3ForConditionalGeneration
from transformers.models.idefics3.modeling_idefics3 import Idefics3CausalLMOutputWithPast
from transformers.utils import can_return_tuple
from transformers.utils.deprecation import deprecate_kwarg

from ...configuration.compression import CompressionLike
from ...configuration.idefics3 import TokenCorrIdefics3Config
from ..compression.grid import PageLayout
from ..host import CompressionHostMixin, CompressionReport
from .layout import read_page_layouts
from .tower import Idefics3Tower


@dataclass
class TokenCorrIdefics3Output(Idefics3CausalLMOutputWithPast):
    """The stock output, and `compression`: what was kept, if the call had images."""

    compression: CompressionReport | None = None


class TokenCorrIdefics3ForConditionalGeneration(CompressionHostMixin, Idefics3ForConditionalGeneration):
    """[`Idefics3ForConditionalGeneration`] with compression. It adds no weights, and loads stock checkpoints."""

    config: TokenCorrIdefics3Config

    def _tower(self) -> Idefics3Tower:
        return Idefics3Tower(self.model.vision_model, (self.config.scale_factor, self.config.scale_factor))

    def _crops(self, inputs: dict[str, Any]) -> Tensor:
        pixels, mask = inputs["pixel_values"], inputs.get("pixel_attention_mask")
        # Padding is all zeros. Most often each crop's first row shows that there is none.
        if mask is None and pixels[..., 0, :].flatten(2).any(-1).all():
            return pixels.flatten(0, 1)
        real = pixels.flatten(2).any(-1)
        if mask is not None and not mask.flatten(2).all(-1)[real].all():
            raise ValueError('Compression needs whole crops. To mask pixels, set compression="none".')
        return pixels[real]

    def _page_layouts(self, inputs: dict[str, Any]) -> list[PageLayout]:
        image, length = self.config.image_token_id, self.model.image_seq_len
        return [layout for row in inputs["input_ids"] for layout in read_page_layouts(row, image, length)]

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
        The stock `forward`, with `pixel_values` compressed under `compression` or else the config's setting.

        `labels` match `input_ids`. The logits and the cache cover the kept tokens: see `output.compression`.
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
