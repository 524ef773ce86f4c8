"""The processor of SmolVLM and other Idefics3 models."""

from typing import Any, ClassVar

from transformers import Idefics3Processor

from ..configuration.auto_import import AutoImportMixin


class TokenCorrIdefics3Processor(AutoImportMixin, Idefics3Processor):
    """[`Idefics3Processor`], padding on the left as batched generation needs."""

    auto_import = ("AutoProcessor", "TokenCorrIdefics3Processor")
    text_kwargs: ClassVar[dict[str, Any]] = {"padding_side": "left"}
