"""`inksift train`: putting the parts together for the stock `Trainer`."""

import contextlib
import functools
import itertools
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch
from transformers import Idefics3Config, PreTrainedConfig, TrainingArguments, set_seed

from ..configuration.compression import CompressionConfig, resolve_compression
from ..documents.questions import as_instruction
from ..extraction.extract import Extractor
from ..extraction.locales import parse_locale
from ..extraction.schema import load_schema
from ..modeling.loading import is_stock_family, load_config, load_model, load_processor
from ..modeling.pretrained import USUAL_HUB, Checkpoint, adapter_base
from ..processing.families import instruction_of
from ..transformers_internals import use_one_gpu
from .answer_metrics import AnswerMetrics
from .chat_collator import ChatCollator
from .data import Example, group_by_page, read_examples
from .distillation import DistillationTrainer
from .field_examples import field_examples
from .lora import AdapterModel, add_lora
from .output_folder import cache_tower
from .resuming import RunRecord
from .stages import start_stage
from .stock_collator import StockCollator
from .streaming import SHUFFLE_BUFFER, ExampleStream
from .trainer import ExampleTrainer, collate_measured, with_lengths
from .visfocus_collator import VisFocusCollator

_STAGE_OPTIONS = ("vilma_stages", "prompt_dropout", "prompt_encoder")


def train(options: Namespace, arguments: TrainingArguments) -> None:
    """
    Train a model as `inksift train` does, save it, and evaluate it if there is held-out data.

    Args:
        options: The command's own parsed flags.
        arguments: The `TrainingArguments` that were built from the remaining flags.
    """
    config = load_config(options.model)
    is_chat = not config.is_encoder_decoder
    _check_options(options, arguments, config)
    if resolve_compression(config, options.compression).reads_excerpts and options.compression:
        raise ValueError("compression: a model is trained on sheets, not on excerpts; use sift")
    stream = _stream(options, arguments)
    # Of a stream, the first examples stand for all in the run's record and in the choice of the instruction.
    examples = _read(options.data, options) if stream is None else list(itertools.islice(stream, SHUFFLE_BUFFER))
    if not examples:
        raise ValueError(f"{options.data[0]}: has no rows")
    held_out = _read(options.eval_data, options)
    if not is_chat and is_stock_family(config):
        raise ValueError(f"{options.model}: of stock models, only those with a decoder alone can be trained here")
    if arguments.n_gpu > 1:
        warnings.warn(f"training on one GPU of {arguments.n_gpu}; start it with torchrun to use all", stacklevel=1)
        use_one_gpu(arguments)
    record = RunRecord(options, arguments, examples)
    if arguments.resume_from_checkpoint:
        record.check()
    if is_chat:
        config.answer_instruction = _instruction(options.instruction, instruction_of(config), examples)

    set_seed(arguments.seed)
    model, processor = _prepare_model(options, arguments, config), load_processor(options.model, config)
    collator = (
        (StockCollator if is_stock_family(config) else ChatCollator)(model.config, processor, options.max_length)
        if is_chat
        else VisFocusCollator(processor, options.stage, options.max_length)
    )
    scored = bool(held_out) and options.stage == "qa"
    rows: list[list[Any]] = [group_by_page(examples) if options.pack_questions else examples, held_out]
    if by_length := arguments.train_sampling_strategy in ("group_by_length", "batch_rebalance"):
        rows = [with_lengths(each, collator, processor.model_input_names[0]) for each in rows]
        arguments.remove_unused_columns = False
    distilling = functools.partial(DistillationTrainer, teacher_weight=options.teacher_weight)
    trainer = (distilling if options.teacher_weight else ExampleTrainer)(
        model,
        arguments,
        data_collator=functools.partial(collate_measured, collator) if by_length else collator,
        train_dataset=rows[0] if stream is None else stream,
        eval_dataset=rows[1] or None,
        processing_class=processor,
        callbacks=[collator, record],
        compute_metrics=AnswerMetrics(model, processor, held_out) if scored else None,
    )
    is_cached = is_chat and options.tower_cache and not options.lora_vision and not is_stock_family(config)
    # A process that finds a crop in the cache would leave the others waiting in a sharded layer.
    is_cached = is_cached and not trainer.is_fsdp_enabled
    with cache_tower(model, arguments.output_dir) if is_cached else contextlib.nullcontext():
        trainer.train(arguments.resume_from_checkpoint)
    trainer.save_model()
    trainer.save_state()
    if held_out:
        trainer.save_metrics("eval", trainer.evaluate())


def _stream(options: Namespace, arguments: TrainingArguments) -> ExampleStream | None:
    """Open the data as a stream if the flags name a split, a subset or columns."""
    if options.split is None and options.subset is None and options.columns is None:
        return None
    if len(options.data) > 1 or options.schema or options.pack_questions or options.images:
        raise ValueError("a streamed set is one --data, and takes none of --schema, --pack-questions and --images")
    if arguments.max_steps <= 0 or arguments.train_sampling_strategy != "random":
        raise ValueError("a streamed set needs --max-steps, and takes no --train-sampling-strategy")
    # Each process makes its own batches, since their crops differ in number.
    arguments.accelerator_config.dispatch_batches = False
    choice = options.split or "train", options.subset, dict(options.columns or ())
    return ExampleStream(options.data[0].as_posix(), options.stage, *choice, arguments.data_seed or arguments.seed)


def _read(paths: list[Path], options: Namespace) -> list[Example]:
    if options.schema is None:
        return [example for path in paths for example in read_examples(path, options.stage, options.images)]
    extractor = Extractor(load_schema(options.schema), parse_locale(options.locale))
    return [example for path in paths for example in field_examples(path, extractor)]


def _instruction(given: str | None, own: str, examples: list[Example]) -> str:
    """
    Choose the instruction that the tuned model appends to questions: `given`, or else the model's `own`.

    Conversations are complete prompts. If no example has the instruction, the model learns to answer without one, and
    so is saved without one.
    """
    if given is not None:
        return as_instruction(given)
    is_seen = any(not each.is_conversation or each.turns[0].question.endswith(own.strip()) for each in examples)
    return own if is_seen else ""


def _check_options(options: Namespace, arguments: TrainingArguments, config: PreTrainedConfig) -> None:
    is_chat = not config.is_encoder_decoder
    if (options.pack_questions or options.lora_vision) and not isinstance(config, Idefics3Config):
        raise ValueError(f"{options.model}: --pack-questions and --lora-vision are for SmolVLM and Idefics3 only")
    if options.lora_vision and (options.lora is False or adapter_base(options.model)):
        raise ValueError("--lora-vision needs a new adapter")
    if not 0 <= options.teacher_weight < 1:
        raise ValueError(f"--teacher-weight must be at least 0 and under 1, got {options.teacher_weight}")
    if options.teacher_weight and (options.lora is False or not isinstance(config, Idefics3Config)):
        raise ValueError("--teacher-weight needs an adapter on SmolVLM or Idefics3")
    if arguments.eval_strategy != "no" and not options.eval_data:
        raise ValueError("--eval-strategy needs --eval-data")
    if arguments.label_smoothing_factor and (options.teacher_weight or is_stock_family(config)):
        # `Trainer` would not shift a stock vision-language model's labels.
        raise ValueError("--label-smoothing-factor is for inksift's own models, and not with --teacher-weight")
    if is_chat and (options.stage != "qa" or any(getattr(options, name) is not None for name in _STAGE_OPTIONS)):
        raise ValueError(f"{options.model}: stages, ViLMA layers and prompt dropout are for VisFocus only")
    if options.schema and not is_chat:
        raise ValueError(f"{options.model}: VisFocus learns one question at a time, so --schema does not apply")
    if options.instruction and not is_chat:
        raise ValueError(f"{options.model}: VisFocus learns from the bare question, so --instruction does not apply")


def _prepare_model(options: Namespace, arguments: TrainingArguments, config: PreTrainedConfig) -> Any:
    is_chat = not config.is_encoder_decoder
    is_adapter = (base := adapter_base(options.model)) is not None
    uses_lora = is_chat or is_adapter if options.lora is None else options.lora
    if is_adapter and not uses_lora:
        raise ValueError(f"{options.model}: is an adapter; to train all weights, run `inksift convert lora` first")
    # Weights that are updated need float32, whatever the precision of the computation.
    half = torch.bfloat16 if arguments.bf16 else torch.float16 if arguments.fp16 else None
    dtype = half if half and uses_lora and is_chat else torch.float32
    compression = None if options.compression is None else CompressionConfig.parse(options.compression)
    name, hub = base or Checkpoint(options.model, USUAL_HUB)
    model = load_model(name, config, compression, dtype, hub)

    if not is_chat:
        loaded, model = model, start_stage(model, options.stage, **{n: getattr(options, n) for n in _STAGE_OPTIONS})
        if uses_lora and model is not loaded:
            raise ValueError("--lora cannot add or drop ViLMA layers; train this stage without it")
    if is_adapter:
        return AdapterModel.from_pretrained(model, options.model, is_trainable=True)
    if uses_lora:
        return add_lora(model, options.lora_rank, options.lora_alpha, options.lora_dropout, options.lora_vision)
    if is_chat:
        (model.get_encoder("image") if is_stock_family(config) else model.model.vision_model).requires_grad_(False)
    return model
