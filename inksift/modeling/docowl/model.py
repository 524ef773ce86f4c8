"""mPLUG-DocOwl 1.5 with compression."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn
from transformers import Cache, CLIPVisionModel, GenerationMixin
from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD
from transformers.modeling_outputs import BaseModelOutputWithPooling, CausalLMOutputWithPast
from transformers.utils import can_return_tuple
from transformers.utils.deprecation import deprecate_kwarg

from ...configuration.compression import CompressionConfig, CompressionLike
from ...configuration.docowl import TokenCorrDocOwlConfig
from ..clip_encoder import ClipStyleEncoder
from ..compression.grid import PageLayout
from ..host import CompressionHostMixin, CompressionReport
from .backbone import DocOwlModel, DocOwlPreTrainedModel
from .decoder import Modalities


class DocOwlEncoder(ClipStyleEncoder):
    """The [`VisionEncoder`] over DocOwl's CLIP model, which has a CLS token."""

    model: CLIPVisionModel
    image_mean = OPENAI_CLIP_MEAN
    image_std = OPENAI_CLIP_STD
    prefix_tokens = 1

    def embed(self, pixels: Tensor) -> Tensor:
        """Embed the patches and the CLS token, and apply CLIP's norm before the first layer."""
        return self.model.pre_layrnorm(self.model.embeddings(pixels))


@dataclass
class TokenCorrDocOwlOutput(CausalLMOutputWithPast):
    """
    The output of a causal language model, with a report of the compression.

    Args:
        compression: What was kept of the images, or `None` if the call had none.
    """

    compression: CompressionReport | None = None


class TokenCorrDocOwlForConditionalGeneration(CompressionHostMixin, DocOwlPreTrainedModel, GenerationMixin):
    """
    mPLUG-DocOwl 1.5, with the TokenCorr compressor between its vision encoder and its H-Reducer.

    Convert an original checkpoint first, as in `inksift convert docowl mPLUG/DocOwl1.5-Omni out/docowl`.

    Args:
        config: The model's configuration.
        compression: A name or a [`CompressionConfig`] that replaces `config.compression`.

    Example:

    ```python
    >>> from PIL import Image
    >>> from inksift import TokenCorrDocOwlForConditionalGeneration, TokenCorrDocOwlProcessor

    >>> processor = TokenCorrDocOwlProcessor.from_pretrained("out/docowl")
    >>> model = TokenCorrDocOwlForConditionalGeneration.from_pretrained("out/docowl", compression="tokencorr")
    >>> prompt = "USER: <|image|>What is the total due? ASSISTANT:"
    >>> inputs = processor(images=Image.open("invoice.png"), text=prompt, return_tensors="pt")
    >>> output = model.generate(**inputs, max_new_tokens=16)
    >>> print(processor.decode(output[0, inputs.input_ids.shape[1] :], skip_special_tokens=True))
    ```
    """

    config: TokenCorrDocOwlConfig
    _tied_weights_keys: ClassVar[dict[str, str]] = {"lm_head.weight": "model.text_model.embed_tokens.weight"}
    _closing_tokens = 1

    def __init__(self, config: TokenCorrDocOwlConfig, compression: CompressionLike | None = None) -> None:
        super().__init__(config, compression)
        self.model = DocOwlModel(config)
        self.lm_head = nn.Linear(config.text_config.hidden_size, config.text_config.vocab_size, bias=False)
        self.post_init()

    def get_image_features(self, pixel_values: Tensor, **kwargs: Any) -> BaseModelOutputWithPooling:
        """Encode crops, (crops, channels, height, width), uncompressed. See [`DocOwlModel.get_image_features`]."""
        return self.model.get_image_features(pixel_values, **kwargs)

    def vision_encoder(self) -> DocOwlEncoder:
        """Return the CLIP encoder, whose cells are one row of `config.cell_width` patches."""
        return DocOwlEncoder(self.model.vision_model, (1, self.config.cell_width))

    def _crops(self, inputs: dict[str, Any]) -> Tensor:
        return inputs["pixel_values"]

    def page_layouts(self, inputs: dict[str, Any]) -> list[PageLayout]:
        """Read each image's layout from the processor's `image_layouts`. A global view comes before the tiles."""
        if inputs.get("image_layouts") is None:
            raise ValueError('Compression needs the processor\'s image_layouts. Pass them, or set compression="none".')
        layouts = inputs["image_layouts"].tolist()
        return [PageLayout(rows, columns, 0 if has_global else None) for rows, columns, has_global in layouts]

    def _connect(self, features: Tensor) -> Tensor:
        return self.model.connector(features)

    def layer_kwargs(self, is_image: Tensor) -> dict[str, Any]:
        """Return the `modalities` argument, which sends image positions through their own norms, keys and values."""
        return {"modalities": Modalities.from_mask(is_image)}

    def _compress(
        self, config: CompressionConfig, inputs: dict[str, Any], drop_padding: bool
    ) -> tuple[dict[str, Any], CompressionReport]:
        # Once the ids are replaced by embeddings, only this tells the decoder which positions are images.
        token_types = (inputs["input_ids"] == self.config.image_token_id).long()
        return super()._compress(config, inputs | {"mm_token_type_ids": token_types}, drop_padding)

    @can_return_tuple
    @deprecate_kwarg("past_key_values", "5.40.0", new_name="cache")
    def forward(
        self,
        input_ids: Tensor | None = None,
        pixel_values: Tensor | None = None,
        image_layouts: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
        inputs_embeds: Tensor | None = None,
        mm_token_type_ids: Tensor | None = None,
        mm_encoder_outputs: dict[str, BaseModelOutputWithPooling] | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int | Tensor = 0,
        compression: CompressionLike | None = None,
        **kwargs: Any,
    ) -> TokenCorrDocOwlOutput:
        """
        Compress the images, and run the model on the shortened prompts.

        Arguments that are not listed are those of any causal language model in Transformers.

        Args:
            pixel_values: The crops of all images, (crops, channels, height, width).
            image_layouts: Each image's rows and columns of crops, and 1 if a global view comes first, (images, 3).
            mm_token_type_ids: With `inputs_embeds`, 1 at image positions and 0 at text, (batch, length).
            labels: The targets in the shape of `input_ids`, with -100 where there is no loss.
            compression: A name or a [`CompressionConfig`] for this call, in place of the config's setting.

        Returns:
            An output whose logits and cache cover only the kept tokens. Its `compression` says which those are.
        """
        inputs = {
            "input_ids": input_ids,
            "pixel_values": pixel_values,
            "image_layouts": image_layouts,
            "attention_mask": attention_mask,
            "position_ids": position_ids,
            "cache": cache,
            "inputs_embeds": inputs_embeds,
            "mm_token_type_ids": mm_token_type_ids,
            "mm_encoder_outputs": mm_encoder_outputs,
            "labels": labels,
        }
        inputs, report = self._prepare_call(compression, inputs, generating=False)
        labels = inputs.pop("labels")
        inputs.pop("image_layouts", None)
        output = self.model(**inputs, use_cache=use_cache, return_dict=True, **kwargs)

        last = slice(-logits_to_keep, None) if isinstance(logits_to_keep, int) else logits_to_keep
        logits = self.lm_head(output.last_hidden_state[:, last])
        return TokenCorrDocOwlOutput(
            loss=None if labels is None else self.loss_function(logits, labels, logits.shape[-1], **kwargs),
            logits=logits,
            cache=output.cache,
            hidden_states=output.hidden_states,
            attentions=output.attentions,
            compression=report,
        )
