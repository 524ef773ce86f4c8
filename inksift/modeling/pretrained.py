"""What all three models add to `PreTrainedModel`: adapters that keep their config, and `generate`'s settings."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers import GenerationConfig
from transformers.utils import ADAPTER_CONFIG_NAME, CONFIG_NAME

from ..transformers_internals import adapter_kwargs, has_adapter


class AdapterFolderMixin:
    """Transformers takes a folder with `config.json` for a whole model. Ours may have only an adapter's weights."""

    config: Any

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        name = pretrained_model_name_or_path
        folder = Path(name or "", kwargs.get("subfolder") or "")
        files = {path.name for path in folder.iterdir()} if name and folder.is_dir() else set()
        if {ADAPTER_CONFIG_NAME, CONFIG_NAME} <= files and not any(file.startswith("model") for file in files):
            kwargs.pop("subfolder", None)
            kwargs["config"] = kwargs.get("config") or str(folder)
            kwargs["adapter_kwargs"] = (kwargs.get("adapter_kwargs") or {}) | adapter_kwargs(str(folder))
            name = json.loads((folder / ADAPTER_CONFIG_NAME).read_bytes())["base_model_name_or_path"]
        return super().from_pretrained(name, *args, **kwargs)  # type: ignore[misc]

    def save_pretrained(self, save_directory: Any, is_main_process: bool = True, *args: Any, **kwargs: Any) -> None:
        # With an adapter loaded, the stock method leaves out the config, and so the compression.
        if has_adapter(self) and is_main_process and not Path(save_directory).is_file():
            self.config.save_pretrained(save_directory)
        super().save_pretrained(save_directory, is_main_process, *args, **kwargs)  # type: ignore[misc]


def generation_setting(name: str, kwargs: Mapping[str, Any], *configs: GenerationConfig | None) -> Any:
    """The value that `generate` will use: the call's own, or else that of the first of `configs` that has one."""
    values = (kwargs.get(name), *(getattr(config, name, None) for config in configs))
    return next((value for value in values if value is not None), None)
