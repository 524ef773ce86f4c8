"""The software and hardware behind a figure."""

import importlib.metadata
import platform
from typing import Any

import torch


def versions() -> dict[str, str]:
    packages = {name: importlib.metadata.version(name) for name in ("inksift", "torch", "transformers", "pillow")}
    return packages | {"python": platform.python_version()}


def hardware(device: torch.device) -> dict[str, Any]:
    cpu = torch.cpu.get_capabilities().get("cpu_name", "CPU")
    name = (
        torch.cuda.get_device_name(device) if device.type == "cuda" else cpu if device.type == "cpu" else str(device)
    )
    return {"device": name, "threads": torch.get_num_threads(), "system": f"{platform.system()} {platform.machine()}"}
