"""The `document-question-answering` pipeline, and `inksift.pipeline()`, which builds it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from ..configuration.compression import CompressionConfig, CompressionLike
from ..configuration.defaults import DEFAULT_MODEL

if TYPE_CHECKING:
    import torch

    from ..readers.reader import Reader
    from .document_qa import InksiftPipeline


def pipeline(
    model: str | os.PathLike[str] | Reader = DEFAULT_MODEL,
    *,
    compression: CompressionLike | None = None,
    device: str | int | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    **kwargs: Any,
) -> InksiftPipeline:
    """
    Builds a `document-question-answering` pipeline.

    Args:
        model: The folder or Hub id of an inksift checkpoint, of a stock Idefics3 one such as SmolVLM, or of an
            adapter. It may also be a [`Reader`] of your own.
        compression: A name or a [`CompressionConfig`], in place of the checkpoint's setting.
        device: By default the accelerator if there is one.
        dtype: By default the fastest on that device.
        kwargs: `cached_pages`, and defaults for every call, such as `max_new_tokens`.
    """
    # These import torch, and this module is imported with the package.
    from ..modeling.hardware import choose_device, choose_dtype
    from ..modeling.loading import load_config, load_model, load_processor
    from .document_qa import InksiftPipeline

    if not isinstance(model, str | os.PathLike):
        if device is not None or dtype is not None:
            raise ValueError("a Reader chooses its own device and dtype")
        return InksiftPipeline(model, compression=compression, device=model.device, **kwargs)
    name, device = os.fspath(model), choose_device(device)
    dtype = choose_dtype(device, dtype)
    compression = None if compression is None else CompressionConfig.parse(compression)
    config = load_config(name)
    config.resolve_compression(compression)
    processor = load_processor(name, config)
    return InksiftPipeline(load_model(name, config, compression, dtype), processor=processor, device=device, **kwargs)
