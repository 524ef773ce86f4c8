"""Stock Donut and Pix2Struct, the peers in the VisFocus paper, behind the pipeline that `inksift eval` scores."""

from typing import Any

import torch
from PIL import Image
from torch import Tensor
from transformers import AutoModelForImageTextToText, AutoProcessor, PreTrainedConfig

from ..configuration.compression import CompressionLike
from ..pipeline.answers import COUNTS
from ..pipeline.document_qa import TASK, InksiftPipeline
from ..pipeline.factory import adapter_base, pipeline, read_weights
from ..pipeline.hardware import choose_device, choose_dtype
from ..processing.literal_text import encode_literally


class PeerPipeline(InksiftPipeline):
    """Each question is a call of the stock `generate`. There is no compression, and nothing is counted."""

    def _sanitize_parameters(self, compression: CompressionLike | None = None, *args: Any, **kwargs: Any) -> Any:
        return super()._sanitize_parameters(None, *args, **kwargs)

    def _forward(self, inputs: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        kwargs, _ = self._generation_arguments(**kwargs)
        candidates = [self._generate(**request, **kwargs) for request in inputs["requests"]]
        return {"candidates": candidates, "counts": dict.fromkeys(COUNTS, 0), "maps": []}

    def _decode(self, tokens: Tensor) -> list[str]:
        return [text.strip() for text in self.processor.batch_decode(tokens, skip_special_tokens=True)]


class DonutPipeline(PeerPipeline):
    def _encode(self, page: Image.Image, questions: list[str], **processor_kwargs: Any) -> dict[str, Any]:
        pixels = self.processor.image_processor(page, return_tensors="pt")["pixel_values"].to(self.dtype)
        around = "<s_docvqa><s_question>", "</s_question><s_answer>"
        prompts = (encode_literally(self.processor.tokenizer, question, *around) for question in questions)
        return {"requests": [{"pixel_values": pixels, "decoder_input_ids": torch.tensor([ids])} for ids in prompts]}

    def _decode(self, tokens: Tensor) -> list[str]:
        return [text.partition("</s_answer>")[0].strip() for text in super()._decode(tokens)]


class Pix2StructPipeline(PeerPipeline):
    def _encode(self, page: Image.Image, questions: list[str], **processor_kwargs: Any) -> dict[str, Any]:
        drawn = (self.processor(images=page, text=question, return_tensors="pt") for question in questions)
        return {"requests": [dict(request.to(self.dtype)) for request in drawn]}


def peer_class(model: str) -> type[PeerPipeline] | None:
    if adapter_base(model) is not None:
        return None
    config = PreTrainedConfig.get_config_dict(model)[0]
    if config.get("encoder", {}).get("model_type") == "donut-swin":
        return DonutPipeline
    return Pix2StructPipeline if config.get("model_type") == "pix2struct" else None


def load_pipeline(model: str, device_name: str | None, dtype_name: str | None) -> InksiftPipeline:
    """A peer, or any model that `inksift.pipeline` takes. No page is kept, since none is asked about twice."""
    if (peer := peer_class(model)) is None:
        return pipeline(model, device=device_name, dtype=dtype_name, cached_pages=0)
    device, processor = choose_device(device_name), AutoProcessor.from_pretrained(model)
    if not getattr(processor.image_processor, "is_vqa", True):
        raise ValueError(f"{model}: this Pix2Struct does not read questions; use one that was tuned to")
    loaded = read_weights(AutoModelForImageTextToText, model, dtype=choose_dtype(device, dtype_name))
    return peer(model=loaded, processor=processor, task=TASK, device=device)
