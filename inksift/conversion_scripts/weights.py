"""Filling a model from a source's weights, with every key accounted for."""

import re
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from torch import Tensor
from transformers import PreTrainedModel

from .source import Source


class Origin(NamedTuple):
    """One of our tensors in the source: its `key` and `shape` there, and how to `convert` it, short of reshaping."""

    key: str
    shape: tuple[int, ...]
    convert: Callable[[Tensor], Tensor] = lambda tensor: tensor


def rename(key: str, rules: Iterable[tuple[str, str]]) -> str:
    """Applies every (pattern, replacement), in order."""
    for pattern, replacement in rules:
        key = re.sub(pattern, replacement, key)
    return key


def fill(
    model: PreTrainedModel, weights: dict[str, Tensor], find: Callable[[str, torch.Size], Origin], source: Source
) -> None:
    """Readies `model`, built on the meta device, for saving. It takes the source's tensors themselves where it can."""
    shapes = {key: weight.shape for key, weight in model.named_parameters()}
    origins = {key: find(key, shape) for key, shape in shapes.items()}
    needed = {origin.key for origin in origins.values()}
    _check_keys(source, missing=needed - weights.keys(), unexpected=weights.keys() - needed)

    converted = {}
    for key, origin in origins.items():
        tensor = weights[origin.key]
        if tensor.shape != origin.shape or not tensor.is_floating_point():
            found = f"{str(tensor.dtype).removeprefix('torch.')} {tuple(tensor.shape)}"
            raise ValueError(f"{source.location}: {origin.key} is {found}, but should be floats {origin.shape}")
        converted[key] = origin.convert(tensor).reshape(shapes[key]).contiguous()
    model.load_state_dict(converted, assign=True, strict=False)  # Tied copies are left out.
    model.tie_weights()


def load_stock(model_class: Any, source: Source, unused: str = "", **kwargs: Any) -> Any:
    """A source that Transformers reads itself. Only keys that match the pattern `unused` may be left over."""
    try:
        model, report = model_class.from_pretrained(source.location, dtype="auto", output_loading_info=True, **kwargs)
    except (SafetensorError, RuntimeError, OSError) as error:
        source.read_weights()  # Names the file, if one is damaged.
        raise ValueError(f"{source.location}: the weights do not fit config.json: {error}") from error
    unexpected = [key for key in report["unexpected_keys"] if not re.fullmatch(unused, key)]
    _check_keys(source, report["missing_keys"], unexpected)
    return model


def _check_keys(source: Source, missing: Collection[str], unexpected: Collection[str]) -> None:
    for keys, problem in ((missing, "lack"), (unexpected, "have the unknown key")):
        if keys:
            others = f" and {len(keys) - 1} more" if len(keys) > 1 else ""
            raise ValueError(f"{source.location}: the weights {problem} {min(keys)}{others}")
