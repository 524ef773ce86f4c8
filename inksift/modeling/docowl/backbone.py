"""The base model of mPLUG-DocOwl 1.5, without compression or a language-modelling head."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import CLIPVisionModel, PreTrainedModel, initialization
from transformers.modeling_outputs import BaseModelOutputWithPast, BaseModelOutputWithPooling
from transformers.utils import can_return_tuple

from ...configuration.docowl import TokenCorrDocOwlConfig
from ...transformers_internals import from_config
from .decoder import DocOwlTextModel, Modalities


class HReducer(nn.Module):
    """
    DocOwl's connector, which turns each run of `config.cell_width` patches into one decoder token.

    The original uses two convolutions whose stride equals their kernel, so each is a linear map of a cell's
    concatenated patches. Linear layers need no grid, and so also work on a crop whose patches have been repacked.
    """

    def __init__(self, config: TokenCorrDocOwlConfig) -> None:
        super().__init__()
        width, decoder_width = config.vision_config.hidden_size, config.text_config.hidden_size
        self.cell_features = config.cell_width * width
        self.mix = nn.Linear(self.cell_features, self.cell_features)
        self.reduce = nn.Linear(self.cell_features, width)
        self.project = nn.Linear(width, decoder_width)
        self.end_of_crop = nn.Parameter(torch.empty(decoder_width))

    def forward(self, patches: Tensor) -> Tensor:
        """
        Turn `patches`, (crops, patches, width) in raster order, into tokens, (crops, cells + 1, decoder width).

        The last token of each crop is a learned end marker.
        """
        cells = patches.reshape(len(patches), -1, self.cell_features)
        tokens = self.project(self.reduce(nn.functional.gelu(self.mix(cells))))
        return torch.cat([tokens, self.end_of_crop.to(tokens).expand(len(tokens), 1, -1)], dim=1)


class DocOwlPreTrainedModel(PreTrainedModel):
    """The base class of the DocOwl models, which initialises their weights and declares what they support."""

    config: TokenCorrDocOwlConfig
    base_model_prefix = "model"
    input_modalities = ("image", "text")
    supports_gradient_checkpointing = True
    # Compression calls the parts of the encoder's blocks itself, so the encoder has to be on one device.
    _no_split_modules = ("CLIPVisionModel", "HReducer")
    _supports_sdpa = True
    _supports_flash_attn = True
    _supports_attention_backend = True
    _can_compile_fullgraph = True

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, HReducer):
            initialization.normal_(module.end_of_crop, std=self.config.text_config.initializer_range)


class DocOwlModel(DocOwlPreTrainedModel):
    """DocOwl's CLIP vision encoder, H-Reducer and modality-adaptive LLaMA decoder, without a head."""

    def __init__(self, config: TokenCorrDocOwlConfig) -> None:
        super().__init__(config)
        self.vision_model = from_config(CLIPVisionModel, config.vision_config)
        self.connector = HReducer(config)
        self.text_model = from_config(DocOwlTextModel, config.text_config)
        self.post_init()

    def get_input_embeddings(self) -> nn.Module:
        """Return the decoder's token embeddings."""
        return self.text_model.get_input_embeddings()

    def set_input_embeddings(self, value: nn.Module) -> None:
        """Replace the decoder's token embeddings with `value`."""
        self.text_model.set_input_embeddings(value)

    @can_return_tuple
    def get_image_features(self, pixel_values: Tensor, **kwargs: Any) -> BaseModelOutputWithPooling:
        """
        Encode the crops in `pixel_values`, (crops, channels, height, width), without compression.

        Returns:
            An output whose `last_hidden_state` is the vision encoder's, (crops, 1 + patches, width), and whose
            `pooler_output` lists each crop's tokens for the decoder, (tokens, decoder width).
        """
        output = self.vision_model(pixel_values, return_dict=True, **kwargs)
        # CLIP normalises only its CLS token, and DocOwl every token.
        output.last_hidden_state = self.vision_model.post_layernorm(output.last_hidden_state)
        output.pooler_output = list(self.connector(output.last_hidden_state[:, 1:]))
        return output

    def forward(
        self,
        input_ids: Tensor | None = None,
        pixel_values: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        mm_token_type_ids: Tensor | None = None,
        mm_encoder_outputs: dict[str, BaseModelOutputWithPooling] | None = None,
        **kwargs: Any,
    ) -> BaseModelOutputWithPast:
        """
        Put the images' tokens into the prompts, and run the decoder.

        Args:
            input_ids: The prompts, (batch, length), with `config.image_token_id` at each image position.
            pixel_values: The crops of all images, (crops, channels, height, width).
            inputs_embeds: The prompts' embeddings, (batch, length, width), in place of `input_ids`.
            mm_token_type_ids: With `inputs_embeds`, 1 at image positions and 0 at text, (batch, length).
            mm_encoder_outputs: The result of `get_image_features` under the key `"image"`, in place of `pixel_values`.
            **kwargs: Further arguments for the decoder, such as `attention_mask` and `cache`.
        """
        if (input_ids is None) == (inputs_embeds is None):
            raise ValueError("Pass exactly one of input_ids and inputs_embeds")
        if inputs_embeds is not None:
            embeds, is_image = inputs_embeds, None if mm_token_type_ids is None else mm_token_type_ids.bool()
        else:
            embeds, is_image = self.get_input_embeddings()(input_ids), None

        images = (mm_encoder_outputs or {}).get("image")
        if pixel_values is not None:
            images = self.get_image_features(pixel_values, return_dict=True)
        if images is not None:
            is_image = is_image if input_ids is None else input_ids == self.config.image_token_id
            if is_image is None:
                raise ValueError("With inputs_embeds and images, mm_token_type_ids must mark the image tokens")
            tokens = torch.cat(list(images.pooler_output)).to(embeds)
            if (found := int(is_image.sum())) != len(tokens):
                raise ValueError(f"The prompts have {found} image tokens, but their crops need {len(tokens)}")
            embeds = embeds.masked_scatter(is_image[..., None].to(embeds.device), tokens)

        modalities = Modalities.from_mask(is_image) if is_image is not None and is_image.any() else None
        return self.text_model(inputs_embeds=embeds, modalities=modalities, **kwargs)
