"""Fast, OCR-free document question answering for Hugging Face Transformers."""

import lazy_loader as _lazy_loader

from .import_hook import import_with as _import_with

# The function shares its name with its package, which would hide it if that were imported later.
from .pipeline import pipeline as pipeline

# The public names are those in `__init__.pyi`. Each is imported on first use, so that `--help` waits for no torch.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)

_import_with("transformers", "inksift.pipeline.registration")
_import_with("peft", "inksift.modeling.lora_targets")
