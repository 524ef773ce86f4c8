"""Fast, OCR-free document question answering for Hugging Face Transformers."""

from .cli import parser as _parser

# Importing the package has to register the models, which takes seconds. `inksift --help` must not wait for that.
_parser.parse_early_if_run_as_command()

from . import evaluation
from .configuration.compression import CompressionConfig
from .configuration.idefics3 import TokenCorrIdefics3Config
from .modeling.idefics3.model import TokenCorrIdefics3ForConditionalGeneration
from .pipeline.factory import pipeline
from .pipeline.registration import register as _register
from .processing.idefics3 import TokenCorrIdefics3Processor

__all__ = [
    "CompressionConfig",
    "TokenCorrIdefics3Config",
    "TokenCorrIdefics3ForConditionalGeneration",
    "TokenCorrIdefics3Processor",
    "evaluation",
    "pipeline",
]

_register()
