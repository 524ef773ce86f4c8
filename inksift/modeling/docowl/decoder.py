"""LLaMA with modality-adaptive layers: image positions have their own norms, keys and values."""

from typing import Any, NamedTuple

from torch import Tensor, nn
from transformers import Cache, LlamaConfig, LlamaModel
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.llama.modeling_llama import (
    LlamaAttention,
    LlamaDecoderLayer,
    LlamaRMSNorm,
    apply_rotary_pos_emb,
    eager_attention_forward,
)

from ...transformers_internals import attention_implementation


class Modalities(NamedTuple):
    """
    The positions of each modality, as indices into a batch that is flattened to (batch * length,).

    Args:
        text: The indices of the text positions.
        image: The indices of the image positions.
    """

    text: Tensor
    image: Tensor

    @classmethod
    def from_mask(cls, is_image: Tensor) -> "Modalities":
        """Build the indices from the mask `is_image`, bool (batch, length)."""
        return cls((~is_image).flatten().nonzero()[:, 0], is_image.flatten().nonzero()[:, 0])


def _route(hidden: Tensor, modalities: Modalities | None, for_text: nn.Module, for_image: nn.Module) -> Tensor:
    """Run each branch on its own positions of `hidden`, (batch, length, width). Without `modalities`, all is text."""
    if modalities is None:
        return for_text(hidden)
    flat = hidden.flatten(0, 1)
    text = for_text(flat[modalities.text])
    image = for_image(flat[modalities.image])
    routed = text.new_empty(len(flat), text.shape[-1])
    routed[modalities.text], routed[modalities.image] = text, image.to(text.dtype)
    return routed.unflatten(0, hidden.shape[:2])


class DocOwlAttention(LlamaAttention):
    """LLaMA's attention, with separate key and value projections for image positions."""

    def __init__(self, config: LlamaConfig, layer_idx: int) -> None:
        super().__init__(config, layer_idx)
        self.image_k_proj = nn.Linear(config.hidden_size, self.k_proj.out_features, bias=config.attention_bias)
        self.image_v_proj = nn.Linear(config.hidden_size, self.v_proj.out_features, bias=config.attention_bias)

    def forward(
        self,
        hidden_states: Tensor,
        position_embeddings: tuple[Tensor, Tensor],
        attention_mask: Tensor | None = None,
        cache: Cache | None = None,
        modalities: Modalities | None = None,
        **kwargs: Any,
    ) -> tuple[Tensor, Tensor | None]:
        """Attend over `hidden_states`, (batch, length, width), projecting keys and values as `modalities` says."""
        projections = (
            self.q_proj(hidden_states),
            _route(hidden_states, modalities, self.k_proj, self.image_k_proj),
            _route(hidden_states, modalities, self.v_proj, self.image_v_proj),
        )
        queries, keys, values = (states.unflatten(-1, (-1, self.head_dim)).transpose(1, 2) for states in projections)
        queries, keys = apply_rotary_pos_emb(queries, keys, *position_embeddings)
        if cache is not None:
            keys, values = cache.update(keys, values, self.layer_idx, kwargs=kwargs)

        attend = ALL_ATTENTION_FUNCTIONS.get_interface(attention_implementation(self), eager_attention_forward)
        dropout = self.attention_dropout if self.training else 0.0
        attended, weights = attend(
            self, queries, keys, values, attention_mask, dropout=dropout, scaling=self.scaling, **kwargs
        )
        return self.o_proj(attended.flatten(2)), weights


class DocOwlDecoderLayer(LlamaDecoderLayer):
    """LLaMA's decoder layer, with separate norms, keys and values for image positions. The rest is shared."""

    def __init__(self, config: LlamaConfig, layer_idx: int) -> None:
        super().__init__(config, layer_idx)
        self.self_attn = DocOwlAttention(config, layer_idx)
        self.image_input_layernorm = LlamaRMSNorm(config.hidden_size, config.rms_norm_eps)
        self.image_post_attention_layernorm = LlamaRMSNorm(config.hidden_size, config.rms_norm_eps)

    def forward(
        self, hidden_states: Tensor, cache: Cache | None = None, modalities: Modalities | None = None, **kwargs: Any
    ) -> Tensor:
        """Run the layer on `hidden_states`, (batch, length, width). Without `modalities`, every position is text."""
        normed = _route(hidden_states, modalities, self.input_layernorm, self.image_input_layernorm)
        hidden_states = hidden_states + self.self_attn(normed, cache=cache, modalities=modalities, **kwargs)[0]
        normed = _route(hidden_states, modalities, self.post_attention_layernorm, self.image_post_attention_layernorm)
        return hidden_states + self.mlp(normed)


class DocOwlTextModel(LlamaModel):
    """A [`LlamaModel`] made of `DocOwlDecoderLayer`s, whose `forward` also takes `modalities`."""

    _no_split_modules = ("DocOwlDecoderLayer",)

    def __init__(self, config: LlamaConfig) -> None:
        super().__init__(config)
        self.layers = nn.ModuleList(DocOwlDecoderLayer(config, index) for index in range(config.num_hidden_layers))
        self.post_init()
