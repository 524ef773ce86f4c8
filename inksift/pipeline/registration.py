"""Importing this module makes inksift's models known to the Auto classes and to `transformers.pipeline`."""

from typing import Any

from transformers import (
    AutoConfig,
    AutoImageProcessor,
    AutoModelForDocumentQuestionAnswering,
    AutoModelForImageTextToText,
    AutoProcessor,
    DocumentQuestionAnsweringPipeline,
)

from ..configuration.defaults import TASK
from ..configuration.docowl import TokenCorrDocOwlConfig
from ..modeling.loading import MODEL_CLASSES, is_stock_family, load_processor
from ..processing.docowl_images import TokenCorrDocOwlImageProcessor
from ..transformers_internals import replace_pipeline_class
from .document_qa import InksiftPipeline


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
        if processor is None and is_stock_family(model.config) and model.name_or_path:
            # `transformers.pipeline` could not load the processor, most likely because torchvision is missing.
            processor = load_processor(model.name_or_path, model.config)
        if processor is None:
            raise ValueError(f"No processor could be loaded for {name}: pass processor=")
        for part in ("tokenizer", "image_processor", "feature_extractor", "video_processor"):
            kwargs.pop(part, None)
        # `transformers.pipeline` also hands the model's arguments to the tokenizer, which then cannot be saved.
        for part in (each for each in processor.get_attributes() if each.endswith("tokenizer")):
            for argument in ("dtype", "device_map", "quantization_config"):
                getattr(processor, part).init_kwargs.pop(argument, None)
        return InksiftPipeline(model, processor=processor, **kwargs)


for config, family in MODEL_CLASSES.items():
    AutoConfig.register(config.model_type, config, exist_ok=True)
    AutoModelForImageTextToText.register(config, family.model, exist_ok=True)
    AutoModelForDocumentQuestionAnswering.register(config, family.model, exist_ok=True)
    AutoProcessor.register(config, family.processor, exist_ok=True)
AutoImageProcessor.register(
    TokenCorrDocOwlConfig, image_processor_classes={"pil": TokenCorrDocOwlImageProcessor}, exist_ok=True
)
replace_pipeline_class(TASK, PipelineRouter)
