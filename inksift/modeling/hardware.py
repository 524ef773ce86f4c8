"""Choosing where a model runs and in which precision, and describing that for a report."""

import functools
import importlib.metadata
import platform
from typing import Any

import psutil
import torch

# Prefixes of the `model_type` of decoders that come with activations over 65,504, the largest float16.
_OVERFLOW_IN_FLOAT16 = ("gemma", "glm4", "qwen")
# What the allocators of a CPU and of MPS say, in a plain `RuntimeError`.
_OUT_OF_MEMORY = ("can't allocate memory", "not enough memory", "out of memory", "Invalid buffer size")


def choose_device(device: str | int | torch.device | None = None) -> torch.device:
    """
    Return `device` as a `torch.device`, where -1 means the CPU. By default choose the accelerator, if there is one.

    Raises:
        ValueError: If the device is unknown or not available.
    """
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if device is None:
        return accelerator or torch.device("cpu")
    try:
        chosen = torch.device("cpu" if device == -1 else device)
    except RuntimeError as error:
        raise ValueError(f"device {device!r} is unknown or not available") from error
    if chosen.type != "cpu" and (
        accelerator is None
        or chosen.type != accelerator.type
        or (chosen.index or 0) >= torch.accelerator.device_count()
    ):
        raise ValueError(f"device {device!r} is not available")
    return chosen


def choose_dtype(device: torch.device, dtype: str | torch.dtype | None = None, config: Any = None) -> torch.dtype:
    """
    Return the requested dtype, or else the fastest one that is safe for the model on `device`.

    A CPU gets bfloat16 only if it supports it natively, since emulating it is several times slower than float32.

    Args:
        device: The device that the model will run on.
        dtype: A floating-point dtype or its name. `None` and `"auto"` leave the choice to this function.
        config: The model's config, to avoid float16 for models that overflow in it.
    """
    if dtype is not None and dtype != "auto":
        chosen = getattr(torch, dtype, None) if isinstance(dtype, str) else dtype
        if not isinstance(chosen, torch.dtype) or not chosen.is_floating_point:
            raise ValueError(f"dtype must be float32, bfloat16 or float16, got {dtype!r}")
        return chosen
    if device.type == "cpu":
        features = torch.cpu.get_capabilities()
        has_bfloat16 = any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))
        return torch.bfloat16 if has_bfloat16 else torch.float32
    if device.type == "cuda" and _has_bfloat16(device):
        return torch.bfloat16
    if config is not None and config.get_text_config().model_type.startswith(_OVERFLOW_IN_FLOAT16):
        return torch.bfloat16 if device.type == "mps" else torch.float32
    return torch.float16


def _has_bfloat16(gpu: torch.device) -> bool:
    """Return whether `gpu` computes in bfloat16, as NVIDIA's do from Ampere on, and all that ROCm supports."""
    return torch.version.hip is not None or torch.cuda.get_device_capability(gpu) >= (8, 0)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` says that the memory of any kind of device has run out."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in _OUT_OF_MEMORY)


@functools.cache
def total_memory(device: torch.device) -> int:
    """Return the memory of `device` in bytes. For a CPU or an Apple GPU, that is the machine's RAM."""
    is_shared = device.type in ("cpu", "mps")
    return psutil.virtual_memory().total if is_shared else torch.get_device_module(device).mem_get_info(device)[1]


def versions() -> dict[str, str]:
    """Return the versions of Python, inksift and its main dependencies, by name."""
    packages = {name: importlib.metadata.version(name) for name in ("inksift", "torch", "transformers", "pillow")}
    return packages | {"python": platform.python_version()}


def hardware(device: torch.device) -> dict[str, Any]:
    """Describe the hardware for a report: the name of `device`, torch's thread count and the operating system."""
    cpu = torch.cpu.get_capabilities().get("cpu_name", "CPU")
    name = (
        torch.cuda.get_device_name(device) if device.type == "cuda" else cpu if device.type == "cpu" else str(device)
    )
    return {"device": name, "threads": torch.get_num_threads(), "system": f"{platform.system()} {platform.machine()}"}
