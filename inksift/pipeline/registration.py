"""Making inksift's models known to the Auto classes and to `transformers.pipeline`."""

from typing import Any

from transformers import (
    AutoConfig,
    AutoImageProcessor,
    AutoModelForDocumentQuestionAnswering,
    AutoModelForImageTextToText,
    AutoProcessor,
    DocumentQuestionAnsweringPipeline,
)
from transformers.pipelines import PIPELINE_REGISTRY

from ..configuration.docowl import TokenCorrDocOwlConfig
from ..configuration.idefics3 import TokenCorrIdefics3Config
from ..modeling.docowl.model import TokenCorrDocOwlForConditionalGeneration
from ..modeling.idefics3.model import TokenCorrIdefics3ForConditionalGeneration
from ..processing.docowl import TokenCorrDocOwlProcessor
from ..processing.docowl_images import TokenCorrDocOwlImageProcessor
from ..processing.idefics3 import TokenCorrIdefics3Processor
from .document_qa import TASK, InksiftPipeline

# Each config's model and processor.
MODELS: dict[Any, tuple[Any, Any]] = {
    TokenCorrDocOwlConfig: (TokenCorrDocOwlForConditionalGeneration, TokenCorrDocOwlProcessor),
    TokenCorrIdefics3Config: (TokenCorrIdefics3ForConditionalGeneration, TokenCorrIdefics3Processor),
}


class PipelineRouter(DocumentQuestionAnsweringPipeline):
    """A task has one pipeline class. This one builds ours for our models, and the stock one for all others."""

    # `None` loads a part if the checkpoint has it.
    _load_processor = None
    _load_tokenizer = None

    def __new__(cls, model: Any, processor: Any = None, **kwargs: Any) -> Any:
        if isinstance(model.config, tuple(MODELS)):
            if processor is None:
                raise ValueError(
                    f"No processor could be loaded for {model.name_or_path or 'the model'}: pass processor="
                )
            for part in ("tokenizer", "image_processor", "feature_extractor", "video_processor"):
                kwargs.pop(part, None)
            # The factory also hands the model's arguments to the tokenizer, which then cannot be saved.
            for argument in ("dtype", "device_map", "quantization_config"):
                processor.tokenizer.init_kwargs.pop(argument, None)
            return InksiftPipeline(model=model, processor=processor, **kwargs)
        if kwargs.get("tokenizer") is None:
            raise ValueError(f"No tokenizer could be loaded for {model.name_or_path or 'the model'}: pass tokenizer=")
        return DocumentQuestionAnsweringPipeline(model=model, **kwargs)


def register() -> None:
    for config, (model, processor) in MODELS.items():
        AutoConfig.register(config.model_type, config, exist_ok=True)
        AutoModelForImageTextToText.register(config, model, exist_ok=True)
        AutoModelForDocumentQuestionAnswering.register(config, model, exist_ok=True)
        AutoProcessor.register(config, processor, exist_ok=True)
    AutoImageProcessor.register(
        TokenCorrDocOwlConfig, image_processor_classes={"pil": TokenCorrDocOwlImageProcessor}, exist_ok=True
    )
    # `register_pipeline` would warn at each import, and make saved pipelines ask for `trust_remote_code`.
    PIPELINE_REGISTRY.supported_tasks[TASK]["impl"] = PipelineRouter
