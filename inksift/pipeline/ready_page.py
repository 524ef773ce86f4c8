"""What a decoder-only model keeps of a page, from which it answers any question."""

from typing import NamedTuple

from torch import Tensor
from transformers import Cache

from ..modeling.question_probe import QuestionProbe


class PrefilledPage(NamedTuple):
    """
    The kept `ids` up to the end of the page, (1, length), their `cache`, the `counts` of what was kept, and the
    `token_map`, (rows, columns), with the place among the ids of each patch's token, or -1.
    """

    ids: Tensor
    cache: Cache
    counts: dict[str, int]
    token_map: Tensor

    @property
    def size(self) -> int:
        return _size(self.cache)


class ProbedPage(NamedTuple):
    """
    A page under the `question` method: all `ids` up to its end, (1, length), and the `probe` that has read them.
    The `counts` and the `token_map` are those of a [`PrefilledPage`] before any question has chosen.
    """

    ids: Tensor
    probe: QuestionProbe
    counts: dict[str, int]
    token_map: Tensor

    @property
    def size(self) -> int:
        return self.probe.prompt.embeds.nbytes + _size(self.probe.cache)

    def prefill(self, ending: Tensor) -> PrefilledPage:
        """The cells that the question in `ending`, (1, length), keeps."""
        keep, prompt = self.probe.choose(ending), self.probe.prompt
        places = (keep.cumsum(-1) - 1).where(keep, -1)[prompt.keep]
        return PrefilledPage(
            self.ids[keep][None],
            self.probe.prefill(keep),
            self.counts | {"tokens_kept": int(keep[prompt.is_image].sum())},
            places[self.token_map].where(self.token_map >= 0, -1),
        )


ReadyPage = PrefilledPage | ProbedPage


def _size(cache: Cache) -> int:
    return sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers)
