"""The `document-question-answering` pipeline, and `inksift.pipeline()`, which builds it."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from ..configuration.compression import (
    CompressionConfig,
    CompressionHostConfigMixin,
    CompressionLike,
    resolve_compression,
)
from ..configuration.defaults import DEFAULT_MODEL

if TYPE_CHECKING:
    import torch

    from ..readers.reader import Reader
    from .document_qa import InksiftPipeline

_FOR_THE_CLIENT = ("api_key", "timeout", "max_retries", "concurrency")
_DTYPES = ("dtype", "torch_dtype")
_FOR_THE_MODEL = ("device_map", "attn_implementation", "quantization_config", "torch_dtype", "trust_remote_code")


def pipeline(
    model: str | os.PathLike[str] | Reader = DEFAULT_MODEL,
    *,
    compression: CompressionLike | None = None,
    device: str | int | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    base_url: str | None = None,
    pack_weights: bool = True,
    **kwargs: Any,
) -> InksiftPipeline:
    """
    Build a `document-question-answering` pipeline.

    Args:
        model: The folder or Hub id of any image-text-to-text model or of an adapter, the name of a served model, or a
            [`Reader`] of your own.
        compression: A method's name or a [`CompressionConfig`], in place of the checkpoint's setting.
        device: Where the model runs. By default the accelerator if there is one.
        dtype: The dtype of the weights. By default the fastest on that device.
        base_url: The address of an OpenAI-compatible server that has `model`. With it, `kwargs` may have `api_key`,
            `extra_body`, `timeout`, `max_retries` and `concurrency`.
        pack_weights: Whether a decoder on a CPU packs its weights, in the 16 bits that its checkpoint has. That
            doubles the speed of decoding, but takes a few seconds, which is more than it saves on one document.
        kwargs: The arguments of `transformers.pipeline` for loading, such as `revision`, `device_map` and
            `model_kwargs`; `cached_pages`; and defaults for every call, such as `max_new_tokens`.

    Returns:
        An [`InksiftPipeline`]. Call it to ask questions, or use its `extract` for typed fields.

    Example:

    ```python
    >>> import inksift

    >>> qa = inksift.pipeline()
    >>> qa(image="invoice.pdf", question="What is the total due?")[0]["answer"]
    '$86.20'
    ```
    """
    # These import torch, and this module is imported with the package.
    from ..modeling.hardware import choose_device, choose_dtype
    from ..modeling.loading import load_config, load_model, load_processor
    from ..modeling.packed_linear import pack_decoder
    from ..modeling.pretrained import HubOptions
    from ..readers.server import ServerReader
    from .document_qa import InksiftPipeline

    if base_url is not None:
        options = {name: value for name in _FOR_THE_CLIENT if (value := kwargs.pop(name, None)) is not None}
        kwargs |= {"timeout": options.get("timeout")}
        model = ServerReader(str(model), base_url, **options)
    loading = dict(kwargs.pop("model_kwargs", None) or {})
    loading |= {name: kwargs.pop(name) for name in (*HubOptions._fields, *_FOR_THE_MODEL) if name in kwargs}
    loading = {name: value for name, value in loading.items() if value is not None}
    if not isinstance(model, str | os.PathLike):
        if device is not None or dtype is not None or loading:
            raise ValueError("a server or a Reader loads its own model, and chooses its own device and dtype")
        return InksiftPipeline(model, compression=compression, device=model.device, **kwargs)
    if device is not None and "device_map" in loading:
        raise ValueError("give device or device_map, not both")
    hub = HubOptions(**{name: loading.pop(name) for name in HubOptions._fields if name in loading})
    # Only the families that Transformers or inksift has are loaded, and they need no code from the Hub.
    loading.pop("trust_remote_code", None)
    name = os.fspath(model)
    placement = loading.get("device_map")
    device = choose_device("cpu" if placement in ("cpu", {"": "cpu"}) else device)
    dtype = next(filter(None, [dtype, *(loading.pop(key, None) for key in _DTYPES)]), None)
    compression = None if compression is None else CompressionConfig.parse(compression)
    config = load_config(name, hub)
    # Downscaling would replace the setting in the config, and VisFocus's config has none.
    if kwargs.get("downscale") or config.model_type == "visfocus":
        kwargs["compression"] = compression
    dtype = choose_dtype(device, dtype, config)
    resolve_compression(config, compression)
    processor = load_processor(name, config, hub)
    loaded = load_model(name, config, compression, dtype, hub, **loading)
    if device.type == "cpu" and isinstance(config, CompressionHostConfigMixin):
        # OpenMP keeps a pool for each thread that has computed, and a second pool slows the engine's by a third. This
        # one ends with its thread.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(pack_decoder, loaded, pack_weights).result()
    if placement is not None:
        # The pipeline must leave the weights where they were put.
        device = None if getattr(loaded, "hf_device_map", None) else loaded.device
    return InksiftPipeline(loaded, processor=processor, device=device, **kwargs)
