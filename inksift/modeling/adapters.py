"""Saving and loading an adapter together with its model's config."""

import json
from pathlib import Path
from typing import Any

from transformers.utils import ADAPTER_CONFIG_NAME, CONFIG_NAME


class AdapterFolderMixin:
    """Transformers takes a folder with `config.json` for a whole model. Ours may have only an adapter's weights."""

    config: Any
    _hf_peft_config_loaded: bool

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        name = pretrained_model_name_or_path
        folder = Path(name or "", kwargs.get("subfolder") or "")
        files = {path.name for path in folder.iterdir()} if name and folder.is_dir() else set()
        if {ADAPTER_CONFIG_NAME, CONFIG_NAME} <= files and not any(file.startswith("model") for file in files):
            kwargs.pop("subfolder", None)
            kwargs["config"] = kwargs.get("config") or str(folder)
            kwargs["adapter_kwargs"] = (kwargs.get("adapter_kwargs") or {}) | {"_adapter_model_path": str(folder)}
            name = json.loads((folder / ADAPTER_CONFIG_NAME).read_bytes())["base_model_name_or_path"]
        return super().from_pretrained(name, *args, **kwargs)  # type: ignore[misc]

    def save_pretrained(self, save_directory: Any, is_main_process: bool = True, *args: Any, **kwargs: Any) -> None:
        # With an adapter loaded, the stock method leaves out the config, and so the compression.
        if self._hf_peft_config_loaded and is_main_process and not Path(save_directory).is_file():
            self.config.save_pretrained(save_directory)
        super().save_pretrained(save_directory, is_main_process, *args, **kwargs)  # type: ignore[misc]
