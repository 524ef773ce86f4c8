"""The base model of mPLUG-DocOwl 1.5, with compression but without a language-modelling head."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import CLIPVisionModel, PreTrainedModel, initialization
from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD
from transformers.modeling_outputs import BaseModelOutputWithPooling
from transformers.models.clip.modeling_clip import CLIPAttention
from transformers.utils import can_return_tuple

from ...configuration.compression import CompressionLike
from ...configuration.docowl import TokenCorrDocOwlConfig
from ...transformers_internals import from_config, initialize_again
from ..clip_encoder import ClipStyleEncoder, ReplaceableAttentionMixin
from ..compression.grid import PageLayout
from ..host import CompressionHostMixin, Prompts
from .decoder import DocOwlTextModel, Modalities


class DocOwlVisionAttention(ReplaceableAttentionMixin, CLIPAttention):
    """CLIP's attention, which can also run on the patches that compression packs."""


class DocOwlEncoder(ClipStyleEncoder):
    """The [`VisionEncoder`] over DocOwl's CLIP model, which has a CLS token."""

    model: CLIPVisionModel
    image_mean = OPENAI_CLIP_MEAN
    image_std = OPENAI_CLIP_STD
    prefix_tokens = 1

    def embed(self, pixels: Tensor) -> Tensor:
        """Embed the patches and the CLS token, and apply CLIP's norm before the first layer."""
        return self.model.pre_layrnorm(self.model.embeddings(pixels))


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
    _no_split_modules = ("HReducer",)
    _skip_keys_device_placement = ("cache",)
    _supports_sdpa = True
    _supports_flash_attn = True
    _supports_attention_backend = True
    _can_compile_fullgraph = True

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, HReducer):
            initialization.normal_(module.end_of_crop, std=self.config.text_config.initializer_range)


class DocOwlModel(CompressionHostMixin, DocOwlPreTrainedModel):
    """
    DocOwl's CLIP vision encoder, the compressor, the H-Reducer and the modality-adaptive LLaMA decoder.

    Args:
        config: The model's configuration.
        compression: A name or a [`CompressionConfig`] that replaces `config.compression`.
    """

    closing_tokens = 1

    def __init__(self, config: TokenCorrDocOwlConfig, compression: CompressionLike | None = None) -> None:
        super().__init__(config, compression)
        self.vision_model = from_config(CLIPVisionModel, config.vision_config)
        for layer in self.vision_model.encoder.layers:
            layer.self_attn = DocOwlVisionAttention(config.vision_config)
        initialize_again(self.vision_model)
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

    def vision_encoder(self) -> DocOwlEncoder:
        """Return the CLIP encoder, whose cells are one row of `config.cell_width` patches."""
        return DocOwlEncoder(self.vision_model, (1, self.config.cell_width))

    def _crops(self, images: dict[str, Any]) -> Tensor:
        return images["pixel_values"]

    def page_layouts(self, prompts: Prompts, images: dict[str, Any]) -> list[PageLayout]:
        """Read each image's layout from the processor's `image_layouts`. A global view comes before the tiles."""
        if "image_layouts" not in images:
            raise ValueError('Compression needs the processor\'s image_layouts. Pass them, or set compression="none".')
        layouts = images["image_layouts"].tolist()
        return [PageLayout(rows, columns, 0 if has_global else None) for rows, columns, has_global in layouts]

    def layer_kwargs(self, is_image: Tensor | None) -> dict[str, Any]:
        """Return the `modalities` argument, which sends image positions through their own norms, keys and values."""
        return {"modalities": Modalities.from_mask(is_image)} if is_image is not None and is_image.any() else {}
