"""A Swin encoder whose stages end in ViLMA layers."""

from typing import Any

from torch import Tensor, nn
from transformers import initialization

from ...configuration.visfocus import VisFocusConfig
from .vilma import PromptEmbeddings, ViLMA


class PromptGuidedSwin(nn.Module):
    """Goes before a stock Swin model among a class's bases. Grids of tokens are (batch, rows, columns, width)."""

    embeddings: Any
    encoder: Any
    post_init: Any
    _supports_sdpa = True

    def __init__(self, config: VisFocusConfig) -> None:
        super().__init__(config.vision_config, add_pooling_layer=False)
        stages = self.encoder.layers
        # A stock stage runs its merge itself, where no prompt can reach it.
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
        raise NotImplementedError

    def reduce(self, merge: Any, cells: Tensor) -> Tensor:
        """The rest of a stock merge, on a grid of 2 x 2 cells."""
        raise NotImplementedError

    def finish(self, hidden: Tensor) -> Tensor:
        return hidden

    def get_input_embeddings(self) -> nn.Module:
        # The stock answer returns a tuple, on which activation checkpointing fails to set `requires_grad`.
        return self.embeddings.patch_embeddings.projection

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)  # type: ignore[misc]
        if isinstance(module, ViLMA) and module.positions is not None:
            initialization.normal_(module.positions, std=module.positions.shape[-1] ** -0.5)

    def encode_page(self, pixel_values: Tensor) -> Tensor:
        """(batch, channels, height, width) to the last grid that no prompt has touched."""
        hidden, grid = self.embeddings(pixel_values)
        hidden = hidden.unflatten(1, grid)
        for number in range(1, self.shared_stages):
            hidden = self._end_stage(number, self._run_blocks(number, hidden), None)[0]
        return self._run_blocks(self.shared_stages, hidden)

    def forward(self, page: Tensor, prompt: PromptEmbeddings | None) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Goes on from `encode_page`. Returns (batch, tokens, width), and each ViLMA layer's attention."""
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
    """A ViLMA layer works on its stage's merged grid, which is the next stage's. The last stage has no merge."""
    return config.stage_grids[min(stage, len(config.stage_grids) - 1)]
