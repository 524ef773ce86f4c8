"""What the models' `generate` overrides have in common."""

from typing import Any

from transformers import GenerationConfig


def generation_setting(name: str, kwargs: dict[str, Any], *configs: GenerationConfig | None) -> Any:
    """The value that `generate` will use: the call's own, or else that of the first of `configs` that has one."""
    values = (kwargs.get(name), *(getattr(config, name, None) for config in configs))
    return next((value for value in values if value is not None), None)
