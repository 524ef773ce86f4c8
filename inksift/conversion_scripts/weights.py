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
    """
    Where one of our tensors is found in the source checkpoint.

    Args:
        key: The tensor's key in the source.
        shape: The shape that it must have there.
        convert: A function that slices or permutes the source's tensor. `fill` reshapes the result.
    """

    key: str
    shape: tuple[int, ...]
    convert: Callable[[Tensor], Tensor] = lambda tensor: tensor


def rename(key: str, rules: Iterable[tuple[str, str]]) -> str:
    """Return `key` after applying each (regular expression, replacement) pair of `rules` in order."""
    for pattern, replacement in rules:
        key = re.sub(pattern, replacement, key)
    return key


def fill(
    model: PreTrainedModel, weights: dict[str, Tensor], find: Callable[[str, torch.Size], Origin], source: Source
) -> None:
    """
    Give an empty model the source's weights so that it can be saved, without copying them where possible.

    Args:
        model: A model that was built on the meta device. It is changed in place.
        weights: The source's tensors by key. Every one must be used.
        find: A function from the key and shape of one of the model's parameters to its `Origin`.
        source: The checkpoint, to name in error messages.

    Raises:
        ValueError: If a tensor is missing, left over, of the wrong shape or not floating point.
    """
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
    model.load_state_dict(converted, assign=True, strict=False)  # Not strict, since tied weights are listed once.
    model.tie_weights()


def load_stock(model_class: Any, source: Source, unused: str = "", **kwargs: Any) -> Any:
    """
    Load a checkpoint that Transformers can read itself, in its saved dtype, and check that its keys match.

    Args:
        model_class: The class whose `from_pretrained` is called.
        source: The checkpoint.
        unused: A regular expression for the keys that the checkpoint may have beyond the model's.
        **kwargs: Further arguments for `from_pretrained`.

    Raises:
        ValueError: If the weights are damaged, do not fit the config, or have missing or unexpected keys.
    """
    try:
        model, report = model_class.from_pretrained(source.location, dtype="auto", output_loading_info=True, **kwargs)
    except (SafetensorError, RuntimeError, OSError) as error:
        source.read_weights()  # Raises an error that names the file, if one is damaged.
        raise ValueError(f"{source.location}: the weights do not fit config.json: {error}") from error
    unexpected = [key for key in report["unexpected_keys"] if not re.fullmatch(unused, key)]
    _check_keys(source, report["missing_keys"], unexpected)
    return model


def _check_keys(source: Source, missing: Collection[str], unexpected: Collection[str]) -> None:
    for keys, problem in ((missing, "lack"), (unexpected, "have the unknown key")):
        if keys:
            others = f" and {len(keys) - 1} more" if len(keys) > 1 else ""
            raise ValueError(f"{source.location}: the weights {problem} {min(keys)}{others}")
