"""Lets a checkpoint load in a program that has not imported inksift, given `trust_remote_code=True`."""

import os
from pathlib import Path
from typing import Any, ClassVar


class AutoImportMixin:
    """
    A mixin for configs and processors that lets an Auto class load them without `import inksift`.

    Saving writes a one-line module that imports the class from the installed package, and names it in `auto_map`.
    """

    auto_import: ClassVar[tuple[str, str]]  # The Auto class, and the name under which inksift exports ours.

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """Do nothing, because saving a registered class would copy inksift's source into the checkpoint."""

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> Any:
        """Save as usual, and also write the one-line module that `auto_map` points to."""
        auto_class, name = self.auto_import
        module = f"inksift_{auto_class.removeprefix('Auto').lower()}"
        self.auto_map = {auto_class: f"{module}.{name}"}
        Path(save_directory).mkdir(parents=True, exist_ok=True)
        Path(save_directory, f"{module}.py").write_text(f"from inksift import {name}\n")
        return super().save_pretrained(save_directory, *args, **kwargs)  # type: ignore[misc]
