"""ViLMA (vision-language merging attention), the layer in which visual tokens attend to the prompt."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class PromptEmbeddings(NamedTuple):
    """
    The encoded prompts that ViLMA attends to.

    Args:
        states: The prompt encoder's output, (batch, length, width).
        mask: The tokens that are not padding, bool (batch, length).
    """

    states: Tensor
    mask: Tensor


class ViLMA(nn.Module):
    """
    Cross-attention `A` from visual tokens `x` to the prompt, mixed back into those tokens.

    Args:
        width: The width of the visual tokens.
        heads: The number of attention heads.
        prompt_width: The width of the prompt encoder's output.
        grid: The (rows, columns) of the learned position embeddings, which enter only the queries. With `None`, there
            are none.
        alpha: The output is `(1 - alpha) x + alpha A(x, prompt)`, or `x + A(x, prompt)` if this is `None`.
    """

    def __init__(
        self, width: int, heads: int, prompt_width: int, grid: tuple[int, int] | None, alpha: float | None
    ) -> None:
        super().__init__()
        self.heads, self.alpha = heads, alpha
        self.positions = None if grid is None else nn.Parameter(torch.empty(*grid, width))
        self.q_proj = nn.Linear(width, width)
        self.k_proj = nn.Linear(prompt_width, width)
        self.v_proj = nn.Linear(prompt_width, width)
        self.o_proj = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, hidden: Tensor, prompt: PromptEmbeddings) -> tuple[Tensor, Tensor]:
        """
        Let `hidden`, (batch, rows, columns, width), attend to `prompt`. A batch of 1 is shared by all prompts.

        Returns:
            The new tokens, (batch, rows, columns, width), and the attention,
            (batch, heads, rows, columns, prompt length).
        """
        grid, states = hidden.shape[1:3], prompt.states.to(hidden)
        keys, values = (self._split_heads(project(states)) for project in (self.k_proj, self.v_proj))
        weights = self._weights(hidden, keys, prompt.mask)
        attended = self.norm(self.o_proj((weights @ values).transpose(1, 2).flatten(2))).unflatten(1, grid)
        mixed = hidden + attended if self.alpha is None else hidden.lerp(attended.to(hidden.dtype), self.alpha)
        return mixed, weights.unflatten(2, grid)

    def _weights(self, hidden: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
        """
        Return the attention weights, (batch, heads, tokens, prompt length).

        This is a separate method so that the queries, which are as large as the page, are freed when it returns.
        """
        queries = self.q_proj(hidden if self.positions is None else hidden + self.positions).flatten(1, 2)
        scores = self._split_heads(queries) @ (keys * keys.shape[-1] ** -0.5).mT
        return scores.masked_fill(~mask[:, None, None].to(scores.device), torch.finfo(scores.dtype).min).softmax(-1)

    def _split_heads(self, states: Tensor) -> Tensor:
        return states.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def resize_positions(self, grid: tuple[int, int]) -> None:
        """Resample the position embeddings, if there are any, to a `grid` of (rows, columns)."""
        if self.positions is not None:
            table = self.positions.detach().permute(2, 0, 1)[None].float()
            table = nn.functional.interpolate(table, grid, mode="bicubic")[0].permute(1, 2, 0)
            self.positions = nn.Parameter(table.to(self.positions.dtype).contiguous(), self.positions.requires_grad)
