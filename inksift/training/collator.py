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

    def _texts(self, example: Example, instruction: str) -> list[str]:
        """Each question, with the `instruction` unless it is a message, and then one of its answers."""
        draws, ending = self._draws(example), "" if example.is_conversation else instruction
        return [text for turn in example.turns for text in (turn.question + ending, draws.choice(turn.answers))]

    def _draws(self, example: Example) -> random.Random:
        if self._epoch_seed is None:
            return random.Random(random.random())
        return random.Random(repr((self._epoch_seed, example.turns, example.text)))
