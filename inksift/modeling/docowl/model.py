"""mPLUG-DocOwl 1.5 with compression."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn
from transformers import Cache, GenerationMixin
from transformers.modeling_outputs import BaseModelOutputWithPooling, MultimodalCausalLMOutputWithPast
from transformers.utils import can_return_tuple
from transformers.utils.deprecation import deprecate_kwarg

from ...configuration.compression import CompressionLike
from ...configuration.docowl import TokenCorrDocOwlConfig
from ..compression.outputs import CompressionReport
from ..compression.sequence import IGNORED_LABEL
from ..generation import CompressedGenerationMixin
from .backbone import DocOwlModel, DocOwlPreTrainedModel


@dataclass
class TokenCorrDocOwlOutput(MultimodalCausalLMOutputWithPast):
    """
    The output of a causal language model, with a report of the compression.

    Args:
        compression: What was kept of the images, or `None` if the call had none.
    """

    compression: CompressionReport | None = None


class TokenCorrDocOwlForConditionalGeneration(CompressedGenerationMixin, DocOwlPreTrainedModel, GenerationMixin):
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
    _tp_plan: ClassVar[dict[str, str]] = {"lm_head": "colwise_gather_output"}

    def __init__(self, config: TokenCorrDocOwlConfig, compression: CompressionLike | None = None) -> None:
        super().__init__(config, compression)
        self.model = DocOwlModel(config)
        self.lm_head = nn.Linear(config.text_config.hidden_size, config.text_config.vocab_size, bias=False)
        self.post_init()

    def get_image_features(self, pixel_values: Tensor, **kwargs: Any) -> BaseModelOutputWithPooling:
        """Encode crops, (crops, channels, height, width), uncompressed. See [`DocOwlModel.get_image_features`]."""
        return self.model.get_image_features(pixel_values, **kwargs)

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
        Run the base model, which compresses the images, and the head.

        Arguments that are not listed are those of any causal language model in Transformers.

        Args:
            pixel_values: The crops of all images, (crops, channels, height, width).
            image_layouts: Each image's rows and columns of crops, and 1 if a global view comes first, (images, 3).
            mm_token_type_ids: With `inputs_embeds`, 1 at image positions and 0 at text, (batch, length).
            labels: The targets in the shape of `input_ids`, with -100 where there is no loss.
            compression: A name or a [`CompressionConfig`] for this call, in place of the config's setting.

        Returns:
            An output with logits for all the caller's tokens. Its `compression` says which the decoder read.
        """
        if labels is not None:
            kwargs["is_answer"] = labels != IGNORED_LABEL
        output = self.model(
            input_ids=input_ids,
            pixel_values=pixel_values,
            image_layouts=image_layouts,
            attention_mask=attention_mask,
            position_ids=position_ids,
            cache=cache,
            inputs_embeds=inputs_embeds,
            mm_token_type_ids=mm_token_type_ids,
            mm_encoder_outputs=mm_encoder_outputs,
            use_cache=use_cache,
            compression=compression,
            return_dict=True,
            **kwargs,
        )
        last = slice(-logits_to_keep, None) if isinstance(logits_to_keep, int) else logits_to_keep
        logits = self.lm_head(output.last_hidden_state[:, last])
        return TokenCorrDocOwlOutput(
            loss=None if labels is None else self.loss_function(logits, labels, logits.shape[-1], **kwargs),
            logits=logits,
            cache=output.cache,
            hidden_states=output.hidden_states,
            attentions=output.attentions,
            image_outputs=output.image_outputs,
            compression=getattr(output.image_outputs, "compression", None),
        )
