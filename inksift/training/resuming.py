"""Recording a training run's data and settings, so that it cannot be resumed with different ones."""

import hashlib
import json
import re
from argparse import Namespace
from pathlib import Path

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..documents.sources import source_name
from .data import Example
from .output_folder import RUN_FILE

RUN_VERSION = 1
_OWN_OPTIONS = """compression instruction max_length lora lora_rank lora_alpha lora_dropout stage vilma_stages
prompt_dropout prompt_encoder lora_vision pack_questions teacher_weight"""
# The arguments that affect the weights. A run's length may change, and so may what it logs, saves and evaluates.
_SHAPING = re.compile(
    r"learning_rate|lr_scheduler.*|warmup.*|optim.*|adam.*|weight_decay|max_grad_norm|(data_)?seed|(bf|fp)16"
    r"|train_sampling_strategy|neftune.*|dataloader_drop_last"
)


class RunRecord(TrainerCallback):
    """
    A callback that saves a run's settings and a hash of its data in the output folder, after the first step.

    Args:
        options: The parsed flags of `inksift train`.
        arguments: The run's `TrainingArguments`, of which only those that affect the weights are recorded.
        examples: The training data. The hash covers file names, page numbers and labels, but not pixels.
    """

    def __init__(self, options: Namespace, arguments: TrainingArguments, examples: list[Example]) -> None:
        rows = [
            (Path(source_name(each.image)).name, getattr(each.image, "number", 0), each.turns, each.text)
            for each in examples
        ]
        batch = arguments.train_batch_size * arguments.gradient_accumulation_steps * arguments.world_size
        model = str(Path(options.model).resolve()) if Path(options.model).exists() else options.model
        settings = {"data": hashlib.sha256(ascii(rows).encode()).hexdigest(), "model": model, "batch_size": batch}
        settings |= {name: getattr(options, name) for name in _OWN_OPTIONS.split()}
        settings |= {name: value for name, value in arguments.to_dict().items() if _SHAPING.fullmatch(name)}
        self.settings, self.path = json.loads(json.dumps(settings)), Path(arguments.output_dir, RUN_FILE)

    def check(self) -> None:
        """Raise a `ValueError` if the saved run had other data or settings. A folder without a record is accepted."""
        if not self.path.exists():
            return
        try:
            saved = json.loads(self.path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{self.path}: is damaged; delete it to resume unchecked") from error
        if saved.get("inksift_run") != RUN_VERSION:
            raise ValueError(f"{self.path}: has format {saved.get('inksift_run')}, which needs a newer inksift")
        for name, value in self.settings.items():
            if (before := saved.get(name, value)) != value:
                change = "other data" if name == "data" else f"{name} {before}, not {value}"
                raise ValueError(f"{self.path.parent}: was trained with {change}; resume it as it was begun")

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: object
    ) -> None:
        """Write the record after the first step, in the process that saves checkpoints."""
        if args.should_save and state.global_step == 1:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_text(json.dumps({"inksift_run": RUN_VERSION} | self.settings, indent=2))
