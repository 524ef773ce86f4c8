"""A Swin encoder whose stages end in ViLMA layers."""

from typing import Any

from torch import Tensor, nn
from transformers import initialization

from ...configuration.visfocus import VisFocusConfig
from .vilma import PromptEmbeddings, ViLMA


class PromptGuidedSwin(nn.Module):
    """
    A mixin that adds ViLMA layers to the ends of a stock Swin model's stages.

    List it before the stock model among a class's bases. Grids of tokens are (batch, rows, columns, width).
    """

    embeddings: Any
    encoder: Any
    post_init: Any
    _supports_sdpa = True

    def __init__(self, config: VisFocusConfig) -> None:
        super().__init__(config.vision_config, add_pooling_layer=False)
        stages = self.encoder.layers
        # A stock stage runs its patch merging itself, without the prompt. The merges move here so ViLMA can join in.
        self.merges: Any = nn.ModuleList(stage.downsample for stage in stages[:-1])
        for stage in stages:
            stage.downsample = None

        self.vilma: Any = nn.ModuleDict()
        for number in config.vilma_stages or ():
            is_last = number == len(stages)
            self.vilma[str(number)] = ViLMA(
                width=stages[number - 1].dim * (1 if is_last else 4),
                heads=config.vision_config.num_heads[number - 1],
                prompt_width=config.prompt_config.d_model,
                grid=vilma_grid(config, number) if config.vilma_positions else None,
                alpha=self.vilma_alpha(config, is_last),
            )
        self.shared_stages = min(config.vilma_stages or [len(stages)])

    def vilma_alpha(self, config: VisFocusConfig, is_last: bool) -> float | None:
        """Return the `alpha` of a `ViLMA` layer, where `is_last` says whether it follows the last stage."""
        raise NotImplementedError

    def reduce(self, merge: Any, cells: Tensor) -> Tensor:
        """
        Apply the norm and the projection of the stock patch merging `merge`.

        `cells` is a grid of concatenated 2 x 2 tokens, (batch, rows, columns, 4 * width). The result is
        (batch, rows, columns, 2 * width).
        """
        raise NotImplementedError

    def finish(self, hidden: Tensor) -> Tensor:
        """Turn the last stage's grid into the encoder's output. By default it is unchanged."""
        return hidden

    def get_input_embeddings(self) -> nn.Module:
        """Return the convolution that embeds the patches."""
        # The stock module outputs a tuple, on which activation checkpointing fails to set `requires_grad`.
        return self.embeddings.patch_embeddings.projection

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)  # type: ignore[misc]
        if isinstance(module, ViLMA) and module.positions is not None:
            initialization.normal_(module.positions, std=module.positions.shape[-1] ** -0.5)

    def encode_page(self, pixel_values: Tensor) -> Tensor:
        """
        Run the layers before the first ViLMA layer, which do not depend on the prompt.

        `pixel_values` is (batch, channels, height, width), and the result is (batch, rows, columns, width).
        """
        hidden, grid = self.embeddings(pixel_values)
        hidden = hidden.unflatten(1, grid)
        for number in range(1, self.shared_stages):
            hidden = self._end_stage(number, self._run_blocks(number, hidden), None)[0]
        return self._run_blocks(self.shared_stages, hidden)

    def forward(self, page: Tensor, prompt: PromptEmbeddings | None) -> tuple[Tensor, tuple[Tensor, ...]]:
        """
        Run the rest of the encoder on `page`, the result of `encode_page`, guided by `prompt`.

        Returns:
            The visual tokens, (batch, tokens, width), and the attention of each ViLMA layer.
        """
        hidden, attentions = self._end_stage(self.shared_stages, page, prompt)
        for number in range(self.shared_stages + 1, len(self.encoder.layers) + 1):
            hidden, attention = self._end_stage(number, self._run_blocks(number, hidden), prompt)
            attentions += attention
        return self.finish(hidden).flatten(1, 2), attentions

    def _run_blocks(self, number: int, hidden: Tensor) -> Tensor:
        grid = tuple(hidden.shape[1:3])
        return self.encoder.layers[number - 1](hidden.flatten(1, 2), grid)[0].unflatten(1, grid)

    def _end_stage(
        self, number: int, hidden: Tensor, prompt: PromptEmbeddings | None
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        merge = self.merges[number - 1] if number <= len(self.merges) else None
        if merge is not None:
            hidden = merge.maybe_pad(hidden, *hidden.shape[1:3])
            hidden = hidden.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).permute(0, 1, 3, 4, 2, 5).flatten(3)
        attentions: tuple[Tensor, ...] = ()
        if str(number) in self.vilma:
            hidden, attention = self.vilma[str(number)](hidden, prompt)
            attentions = (attention,)
        return hidden if merge is None else self.reduce(merge, hidden), attentions


def vilma_grid(config: VisFocusConfig, stage: int) -> tuple[int, int]:
    """
    Return the (rows, columns) of tokens that the ViLMA layer of `stage`, counted from 1, works on.

    That is the grid after patch merging, which is the next stage's. The last stage has no merging and uses its own.
    """
    return config.stage_grids[min(stage, len(config.stage_grids) - 1)]
