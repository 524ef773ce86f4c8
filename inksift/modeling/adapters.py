"""Loading an adapter that was saved with its model's config."""

import json
from pathlib import Path
from typing import Any

from transformers.utils import ADAPTER_CONFIG_NAME, CONFIG_NAME


class AdapterFolderMixin:
    """Transformers takes a folder with `config.json` for a whole model. Ours may have only an adapter's weights."""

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
