"""
Fast document question answering for Hugging Face Transformers.

Importing the package registers its models and its pipeline with Transformers, and its LoRA targets with PEFT. It
imports neither library: registration waits until each one is loaded.

Example:

```python
>>> import inksift

>>> qa = inksift.pipeline()
>>> best = qa(image="invoice.pdf", question="What is the total due?")[0]
>>> print(best["answer"])
```
"""

import lazy_loader as _lazy_loader

from .import_hook import import_with as _import_with

# Imported eagerly, because a later import of the subpackage `pipeline` would hide the function of the same name.
from .pipeline import pipeline as pipeline

# The public names are listed in `__init__.pyi`. Each is imported on first use, so `--help` does not wait for torch.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)

_import_with("transformers", "inksift.pipeline.registration")
_import_with("peft", "inksift.modeling.lora_targets")
