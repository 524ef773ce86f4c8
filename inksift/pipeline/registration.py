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
from ..configuration.visfocus import VisFocusConfig
from ..modeling.docowl.model import TokenCorrDocOwlForConditionalGeneration
from ..modeling.idefics3.model import TokenCorrIdefics3ForConditionalGeneration
from ..modeling.visfocus.model import VisFocusForConditionalGeneration
from ..processing.docowl import TokenCorrDocOwlProcessor
from ..processing.docowl_images import TokenCorrDocOwlImageProcessor
from ..processing.idefics3 import TokenCorrIdefics3Processor
from ..processing.visfocus import VisFocusProcessor
from .chat import ChatPipeline
from .document_qa import TASK
from .idefics3 import Idefics3Pipeline
from .visfocus import VisFocusPipeline

# Each config's model, processor and pipeline.
MODELS: dict[Any, tuple[Any, Any, Any]] = {
    TokenCorrDocOwlConfig: (TokenCorrDocOwlForConditionalGeneration, TokenCorrDocOwlProcessor, ChatPipeline),
    TokenCorrIdefics3Config: (TokenCorrIdefics3ForConditionalGeneration, TokenCorrIdefics3Processor, Idefics3Pipeline),
    VisFocusConfig: (VisFocusForConditionalGeneration, VisFocusProcessor, VisFocusPipeline),
}


class PipelineRouter(DocumentQuestionAnsweringPipeline):
    """A task has one pipeline class. This one builds ours for our models, and the stock one for all others."""

    # `None` loads a part if the checkpoint has it.
    _load_processor = None
    _load_tokenizer = None

    def __new__(cls, model: Any, processor: Any = None, **kwargs: Any) -> Any:
        if ours := [classes[2] for config, classes in MODELS.items() if isinstance(model.config, config)]:
            if processor is None:
                raise ValueError(
                    f"No processor could be loaded for {model.name_or_path or 'the model'}: pass processor="
                )
            for part in ("tokenizer", "image_processor", "feature_extractor", "video_processor"):
                kwargs.pop(part, None)
            # The factory also hands the model's arguments to the tokenizer, which then cannot be saved.
            for part in (name for name in processor.get_attributes() if name.endswith("tokenizer")):
                for argument in ("dtype", "device_map", "quantization_config"):
                    getattr(processor, part).init_kwargs.pop(argument, None)
            return ours[0](model=model, processor=processor, **kwargs)
        if kwargs.get("tokenizer") is None:
            raise ValueError(f"No tokenizer could be loaded for {model.name_or_path or 'the model'}: pass tokenizer=")
        return DocumentQuestionAnsweringPipeline(model=model, **kwargs)


def register() -> None:
    for config, (model, processor, _) in MODELS.items():
        AutoConfig.register(config.model_type, config, exist_ok=True)
        AutoModelForImageTextToText.register(config, model, exist_ok=True)
        AutoModelForDocumentQuestionAnswering.register(config, model, exist_ok=True)
        AutoProcessor.register(config, processor, exist_ok=True)
    AutoImageProcessor.register(
        TokenCorrDocOwlConfig, image_processor_classes={"pil": TokenCorrDocOwlImageProcessor}, exist_ok=True
    )
    # `register_pipeline` would warn at each import, and make saved pipelines ask for `trust_remote_code`.
    PIPELINE_REGISTRY.supported_tasks[TASK]["impl"] = PipelineRouter
