"""
The `question` method, which keeps the cells that a question attends to in the decoder's first layers.

That attention finds the question's own words on the page. Each cell's weight is spread along its line, where an answer
most often stands. In `forward` and `generate`, the question is all the unlabelled text after the last page, so in
training each question needs a row of its own.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..configuration.compression import CompressionConfig
from .compression.grid import PageLayout
from .compression.relevance import pointed_attention, relevant_cells
from .decoder_attention import run_layers
from .shared_rows import PreallocatedCache


class EmbeddedPrompts(NamedTuple):
    """
    A batch of embedded prompts with their images' tokens in place, before any token is removed.

    Args:
        embeds: The embeddings, (batch, length, width).
        is_image: The image positions, bool (batch, length).
        keep: The tokens that compression keeps, bool (batch, length).
    """

    embeds: Tensor
    is_image: Tensor
    keep: Tensor

    def row(self, row: int, tokens: Tensor | slice) -> "EmbeddedPrompts":
        """Return the given `tokens` of one `row`, as a batch of one."""
        return EmbeddedPrompts(*(each[row, tokens][None] for each in self))


class QuestionProbe:
    """
    Chooses the cells that a question needs, by its attention in the decoder's first layers.

    The pages go through those layers once, on construction, and their cache then serves any number of questions.

    Args:
        host: The base model, a [`CompressionHostMixin`].
        config: The resolved compression, which gives `question_layers` and `keep_ratio`.
        prompt: A single prompt without padding.
        layouts: The layout of each page in the prompt.
    """

    def __init__(
        self, host: Any, config: CompressionConfig, prompt: EmbeddedPrompts, layouts: list[PageLayout]
    ) -> None:
        assert config.question_layers is not None
        self.prompt, self._depth = prompt, config.question_layers
        self._host, self._config, self._layouts = host, config, layouts
        self._pages_end = int(prompt.is_image[0].nonzero()[-1]) + 1
        pages = prompt.row(0, slice(self._pages_end))
        embeds, is_image = pages.embeds[pages.keep][None], pages.is_image[pages.keep][None]
        # The question's positions continue from the cache's length, so the page's have to end there.
        original = pages.keep[0].nonzero().T - int((~pages.keep).sum())
        positions = None if config.positions == "renumbered" else original
        self.cache = PreallocatedCache()
        run_layers(
            host.text_model, embeds, self.cache, self._depth, positions=positions, **host.layer_kwargs(is_image)
        )

    def choose(self, ending: Tensor | None = None) -> Tensor:
        """
        Return the prompt's tokens to keep for one question, bool (1, length).

        The question is the prompt's text after its last page, followed by the ids `ending`, (1, tokens), if given.
        """
        text = self.prompt.embeds[:, self._pages_end :]
        if ending is not None:
            text = torch.cat([text, self._host.get_input_embeddings()(ending)], dim=1)
        if text.shape[1] == 0:
            raise ValueError("compression: the question method needs text after the page that carries no label")
        # The very first layers attend by position, whatever is asked.
        later_half = slice(self._depth // 2, None)
        with self.cache.borrowed():
            layers = run_layers(self._host.text_model, text, self.cache, self._depth, later_half)
        is_image = self.prompt.is_image.cpu()
        seen = self.prompt.keep.cpu()
        weights = torch.zeros(seen.shape).masked_scatter(seen, pointed_attention(layers))
        by_crop = (each[is_image].view(-1, self._host.tokens_per_crop()) for each in (weights, seen))
        return seen.masked_scatter(is_image, self._choose_in_crops(*by_crop)).to(self.prompt.keep.device)

    def _choose_in_crops(self, weights: Tensor, seen: Tensor) -> Tensor:
        """
        Choose among the `seen` tokens of each page by their `weights`. All tensors are (crops, tokens of a crop).

        A crop's closing tokens are not cells, and are always kept.
        """
        assert self._config.keep_ratio is not None
        grid = self._host.vision_encoder().grid
        cells = slice(seen.shape[1] - self._host.closing_tokens)
        keep, start = seen.clone(), 0
        for layout in self._layouts:
            page = slice(start, start := start + layout.crops), cells
            keep[page] = relevant_cells(weights[page], seen[page], layout, grid, self._config.keep_ratio)
        return keep


def keep_for_questions(
    host: Any,
    config: CompressionConfig,
    prompts: EmbeddedPrompts,
    layouts: list[PageLayout],
    is_real: Tensor,
    is_answer: Tensor | None,
) -> Tensor:
    """
    Narrow the kept tokens of each row to the cells that its question attends to.

    Args:
        host: The base model, a [`CompressionHostMixin`].
        config: The resolved compression.
        prompts: The embedded prompts.
        layouts: The layouts of the pages of all rows, in order.
        is_real: The tokens that are not padding, bool (batch, length).
        is_answer: The tokens that carry loss, bool (batch, length). They are not part of the question.

    Returns:
        A narrowed copy of `prompts.keep`, bool (batch, length).
    """
    keep = prompts.keep.clone()
    remaining = iter(layouts)
    for row, is_image in enumerate(prompts.is_image):
        pages: list[PageLayout] = []
        while sum(page.crops for page in pages) * host.tokens_per_crop() < is_image.sum():
            pages.append(next(remaining))
        if any(page.tiles for page in pages):
            read = is_real[row]
            if is_answer is not None:
                # The answer must not influence which cells are kept, since the model learns to predict it from them.
                is_after_pages = (is_image.cumsum(0) == is_image.sum()) & ~is_image
                read = read & ~(is_after_pages & is_answer[row].to(read.device))
            keep[row, read] = QuestionProbe(host, config, prompts.row(row, read), pages).choose()[0]
    return keep
