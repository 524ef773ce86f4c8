"""`inksift train`: putting the parts together for the stock `Trainer`."""

import contextlib
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedConfig, Trainer, TrainingArguments, set_seed

from ..configuration.compression import CompressionConfig
from ..modeling.loading import adapter_base, load_config, load_model, load_processor
from .answer_metrics import AnswerMetrics
from .chat_collator import ChatCollator
from .data import Example, read_examples
from .lora import AdapterModel, add_lora
from .output_folder import cache_tower
from .stages import start_stage
from .visfocus_collator import VisFocusCollator

_STAGE_OPTIONS = ("vilma_stages", "prompt_dropout", "prompt_encoder")


def train(options: Namespace, arguments: TrainingArguments) -> None:
    """`options` are the command's own, and `arguments` the rest."""
    config = load_config(options.model)
    is_chat = not config.is_encoder_decoder
    _check_options(options, arguments, is_chat)
    config.resolve_compression(options.compression)
    examples = _read(options.data, options.stage)
    held_out = _read(options.eval_data, options.stage)

    set_seed(arguments.seed)
    model, processor = _prepare_model(options, arguments, config), load_processor(options.model, config)
    collator = (
        ChatCollator(model.config, processor, options.max_length)
        if is_chat
        else VisFocusCollator(processor, options.stage, options.max_length)
    )
    scored = bool(held_out) and options.stage == "qa"
    trainer = Trainer(
        model,
        arguments,
        data_collator=collator,
        train_dataset=examples,
        eval_dataset=held_out or None,
        processing_class=processor,
        callbacks=[collator],
        compute_metrics=AnswerMetrics(model, processor, held_out) if scored else None,
        preprocess_logits_for_metrics=AnswerMetrics.drop_logits if scored else None,
    )
    is_cached = is_chat and options.tower_cache
    with cache_tower(model, arguments.output_dir) if is_cached else contextlib.nullcontext():
        trainer.train(arguments.resume_from_checkpoint)
    trainer.save_model()
    trainer.save_state()
    if held_out:
        trainer.save_metrics("eval", trainer.evaluate())


def _read(paths: list[Path], stage: str) -> list[Example]:
    return [example for path in paths for example in read_examples(path, stage)]


def _check_options(options: Namespace, arguments: TrainingArguments, is_chat: bool) -> None:
    if arguments.eval_strategy != "no" and not options.eval_data:
        raise ValueError("--eval-strategy needs --eval-data")
    if arguments.label_smoothing_factor:
        raise ValueError("--label-smoothing-factor is not supported, since the models compute their own loss")
    if is_chat and (options.stage != "qa" or any(getattr(options, name) is not None for name in _STAGE_OPTIONS)):
        raise ValueError(f"{options.model}: stages, ViLMA layers and prompt dropout are for VisFocus only")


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
    model = load_model(base or options.model, config, compression, dtype)

    if not is_chat:
        loaded, model = model, start_stage(model, options.stage, **{n: getattr(options, n) for n in _STAGE_OPTIONS})
        if uses_lora and model is not loaded:
            raise ValueError("--lora cannot add or drop ViLMA layers; train this stage without it")
    if is_adapter:
        return AdapterModel.from_pretrained(model, options.model, is_trainable=True)
    if uses_lora:
        return add_lora(model, options.lora_rank, options.lora_alpha, options.lora_dropout)
    if is_chat:
        model.model.vision_model.requires_grad_(False)
    return model
