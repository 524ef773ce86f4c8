"""The base class of the collators, which makes their random choices reproducible."""

import random
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from .data import Example


class Collator(TrainerCallback):
    """
    A base class for data collators whose random choices can be repeated when a run is resumed.

    If the collator is also listed in a `Trainer`'s `callbacks`, its choices depend only on the seed, the epoch and the
    example, so a resumed run matches an uninterrupted one. The global generator cannot guarantee that, since batches
    are prepared ahead of the step that uses them.
    """

    _epoch_seed: tuple[int, int] | None = None

    def on_epoch_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """Record the seed and the epoch, from which this epoch's random choices are derived."""
        self._epoch_seed = args.seed, int(state.epoch or 0)

    def _texts(self, example: Example, instruction: str) -> list[str]:
        """List each question followed by one of its answers. Outside a conversation, questions get `instruction`."""
        draws, ending = self._draws(example), "" if example.is_conversation else instruction
        return [text for turn in example.turns for text in (turn.question + ending, draws.choice(turn.answers))]

    def _draws(self, example: Example) -> random.Random:
        if self._epoch_seed is None:
            return random.Random(random.random())
        return random.Random(repr((self._epoch_seed, example.turns, example.text)))
