"""What the collators share: their random draws."""

import random
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from .data import Example


class Collator(TrainerCallback):
    """
    Also listed in a `Trainer`'s `callbacks`, a collator draws from the seed, the epoch and the example alone.

    A resumed run then repeats an unbroken one. The global generator cannot do that, since batches are made ahead.
    """

    _epoch_seed: tuple[int, int] | None = None

    def on_epoch_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._epoch_seed = args.seed, int(state.epoch or 0)

    def _draws(self, example: Example) -> random.Random:
        if self._epoch_seed is None:
            return random.Random(random.random())
        return random.Random(repr((self._epoch_seed, example.turns, example.text)))
