"""The SwinV2 block of VisFocus. Unlike the stock block, it does not mask shifted windows, and avoids large tensors."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.swinv2.modeling_swinv2 import Swinv2Layer, Swinv2SelfAttention

from ..attention import attend

# A CPU is fastest on this many tokens at a time, whose activations stay in its caches.
_CPU_TOKENS = 2304
_MAX_LOGIT_SCALE = math.log(100)


class WindowAttention(nn.Module):
    """
    SwinV2's attention within a window, for any window size.

    Args:
        stock: The stock attention. Its weights are reused, but not its buffers, which fit only one window size.
    """

    def __init__(self, stock: Swinv2SelfAttention) -> None:
        super().__init__()
        self.heads, self.pretrained_window = stock.num_attention_heads, stock.pretrained_window_size[0]
        self.logit_scale, self.continuous_position_bias_mlp = stock.logit_scale, stock.continuous_position_bias_mlp
        self.query, self.key, self.value = stock.query, stock.key, stock.value

    def position_bias(self, window: int, like: Tensor) -> Tensor:
        """
        Return the relative position bias for windows of `window` tokens a side, (1, heads, window², window²).

        It is computed in the dtype and on the device of `like`.
        """
        # With offsets in descending order, a query's biases are one slice of the table, and need no gather.
        offsets = torch.arange(window - 1, -window, -1, device=like.device)
        offsets = 8 * offsets / max((self.pretrained_window or window) - 1, 1)
        offsets = (offsets.sign() * offsets.abs().log1p() / math.log(8)).to(like.dtype)
        table = 16 * self.continuous_position_bias_mlp(torch.cartesian_prod(offsets, offsets).view(-1, 2)).sigmoid()
        slices = table.T.reshape(-1, len(offsets), len(offsets)).contiguous().unfold(1, window, 1).unfold(2, window, 1)
        return slices.flip(1, 2).reshape(1, -1, window**2, window**2)

    def forward(self, windows: Tensor, bias: Tensor) -> Tensor:
        """
        Apply cosine attention with `bias` within each of `windows`, (windows, tokens, width), keeping that shape.
        """
        heads = (project(windows).unflatten(-1, (self.heads, -1)) for project in (self.query, self.key))
        # Normalise in float32: padding has keys of zero, and in float16 the epsilon of the division is zero too.
        queries, keys = (nn.functional.normalize(each.float(), dim=-1).to(each.dtype) for each in heads)
        queries = queries * self.logit_scale.clamp(max=_MAX_LOGIT_SCALE).exp()[:, 0]
        return attend(queries.flatten(2), keys.flatten(2), self.value(windows), self.heads, bias, scale=1.0)


class Swinv2Block(nn.Module):
    """
    A replacement for a stock SwinV2 block, which does not mask shifted windows.

    Args:
        stock: The block whose weights are reused.
        window: The side of a window in tokens. It shrinks to the grid's shorter side if that is smaller.
        shifted: Whether the windows are shifted by half their side.
    """

    def __init__(self, stock: Swinv2Layer, window: int, shifted: bool) -> None:
        super().__init__()
        self.window, self.shifted = window, shifted
        self.attention: Any = nn.ModuleDict(
            {"self": WindowAttention(stock.attention.self), "output": stock.attention.output}
        )
        self.layernorm_before, self.layernorm_after = stock.layernorm_before, stock.layernorm_after
        self.intermediate, self.output, self.drop_path = stock.intermediate, stock.output, stock.drop_path

    def forward(self, hidden: Tensor, grid: tuple[int, int], output_attentions: bool = False) -> tuple[Tensor]:
        """
        Run the block on `hidden`, (batch, rows * columns, width), where `grid` is (rows, columns).

        Returns:
            A tuple with one tensor of that shape. `output_attentions` is accepted for compatibility and ignored.
        """
        # The shorter side limits the window, whereas the stock block looks only at the height.
        window = min(self.window, *grid)
        shift = window // 2 if self.shifted and min(grid) > self.window else 0
        page = hidden.unflatten(1, grid)
        padding = [-side % window for side in grid]
        if any(padding):
            page = nn.functional.pad(page, (0, 0, 0, padding[1], 0, padding[0]))
        page = page.roll((-shift, -shift), (1, 2)) if shift else page

        batch, rows, columns, width = page.shape
        tiles = (batch, rows // window, columns // window, window, window, width)
        # Every step reuses the name `page`, so that each copy is freed as soon as the next exists.
        page = page.unflatten(2, (-1, window)).unflatten(1, (-1, window)).transpose(2, 3)
        page = page.clone(memory_format=torch.contiguous_format).view(batch, -1, window**2, width)
        bias = self.attention["self"].position_bias(window, like=hidden)
        # Windows are not split into chunks in training, where drop path has to draw once for the whole image.
        if hidden.device.type == "cpu" and not self.training and not torch.is_grad_enabled():
            for part in page.split(max(_CPU_TOKENS // (batch * window**2), 1), dim=1):
                part.copy_(self._transform(part, bias))
            del part
        else:
            page = self._transform(page, bias)

        page = page.view(tiles).transpose(2, 3).reshape(batch, rows, columns, width)
        page = page.roll((shift, shift), (1, 2)) if shift else page
        return (page[:, : grid[0], : grid[1]].flatten(1, 2),)

    def _transform(self, windows: Tensor, bias: Tensor) -> Tensor:
        """Apply the attention and the MLP to `windows`, (batch, windows, tokens, width), keeping that shape."""
        attended = self.attention["output"](self.attention["self"](windows.flatten(0, 1), bias), None)
        windows = windows + self.drop_path(self.layernorm_before(attended.view(windows.shape)))
        return windows + self.drop_path(self.layernorm_after(self.output(self.intermediate(windows))))
