"""The processor of SmolVLM and other Idefics3 models."""

from typing import Any, ClassVar

from transformers import Idefics3Processor


class TokenCorrIdefics3Processor(Idefics3Processor):
    """[`Idefics3Processor`], padding on the left as batched generation needs."""

    text_kwargs: ClassVar[dict[str, Any]] = {"padding_side": "left"}
