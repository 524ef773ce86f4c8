"""Importing this module makes inksift's models known to the Auto classes and to `transformers.pipeline`."""

import warnings
from typing import Any

import torch
from transformers import (
    AutoConfig,
    AutoImageProcessor,
    AutoModel,
    AutoModelForDocumentQuestionAnswering,
    AutoModelForImageTextToText,
    AutoModelForMultimodalLM,
    AutoProcessor,
    DocumentQuestionAnsweringPipeline,
)

from ..configuration.defaults import TASK
from ..configuration.docowl import TokenCorrDocOwlConfig
from ..modeling.generation import CompressedGenerationMixin
from ..modeling.hardware import choose_dtype
from ..modeling.loading import MODEL_CLASSES, is_stock_family, load_processor
from ..processing.docowl_images import TokenCorrDocOwlImageProcessor
from ..transformers_internals import count_as_causal, replace_pipeline_class
from .document_qa import InksiftPipeline

_PROCESSOR_PARTS = ("tokenizer", "image_processor", "feature_extractor", "video_processor")


class PipelineRouter(DocumentQuestionAnsweringPipeline):
    """
    Builds an `InksiftPipeline`, or the stock pipeline for models such as Donut and LayoutLM.

    Transformers allows only one pipeline class for a task, so this one is registered and chooses by the model.
    """

    def __new__(cls, model: Any, processor: Any = None, **kwargs: Any) -> Any:
        name = model.name_or_path or "the model"
        if not (isinstance(model.config, tuple(MODEL_CLASSES)) or is_stock_family(model.config)):
            if kwargs.get("tokenizer") is None:
                raise ValueError(f"No tokenizer could be loaded for {name}: pass tokenizer=")
            return DocumentQuestionAnsweringPipeline(model=model, **kwargs)
        parts = {name: kwargs.pop(name, None) for name in _PROCESSOR_PARTS}
        if processor is None:
            # `transformers.pipeline` loads none for a model that is an object, or if torchvision is missing.
            if not model.name_or_path:
                raise ValueError("The model has no checkpoint to load its processor from: pass processor=")
            processor = load_processor(model.name_or_path, model.config)
            for part in processor.get_attributes():
                if parts.get(part) is not None:
                    setattr(processor, part, parts[part])
        # `transformers.pipeline` also hands the model's arguments to the tokenizer, which then cannot be saved.
        for part in (each for each in processor.get_attributes() if each.endswith("tokenizer")):
            for argument in ("dtype", "device_map", "quantization_config"):
                getattr(processor, part).init_kwargs.pop(argument, None)
        qa = InksiftPipeline(model, processor=processor, **kwargs)
        if qa.device.type == "cpu" and qa.dtype not in (torch.float32, choose_dtype(qa.device)):
            # Transformers loads a checkpoint's own dtype, and the model may be the caller's, so it is not converted.
            advice = f'This CPU emulates {qa.dtype}, which is many times slower: pass dtype="float32"'
            warnings.warn(advice, stacklevel=3)
        return qa


for config, family in MODEL_CLASSES.items():
    AutoConfig.register(config.model_type, config, exist_ok=True)
    AutoModel.register(config, family.base_model, exist_ok=True)
    for task in (AutoModelForImageTextToText, AutoModelForMultimodalLM, AutoModelForDocumentQuestionAnswering):
        task.register(config, family.model, exist_ok=True)
    if issubclass(family.model, CompressedGenerationMixin):
        count_as_causal(config.model_type, family.model)
    AutoProcessor.register(config, family.processor, exist_ok=True)
AutoImageProcessor.register(
    TokenCorrDocOwlConfig, image_processor_classes={"pil": TokenCorrDocOwlImageProcessor}, exist_ok=True
)
replace_pipeline_class(TASK, PipelineRouter)
