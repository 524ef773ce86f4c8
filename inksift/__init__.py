"""Fast, OCR-free document question answering for Hugging Face Transformers."""

import gc as _gc

from .cli import parser as _parser

# Importing the package has to register the models, which takes seconds. `inksift --help` must not wait for that.
_parser.parse_early_if_run_as_command()

# These imports make many objects and no garbage. Searching them again and again takes a second.
_collects = _gc.isenabled()
_gc.disable()
try:
    from . import evaluation
    from .configuration.compression import CompressionConfig
    from .configuration.docowl import TokenCorrDocOwlConfig
    from .configuration.idefics3 import TokenCorrIdefics3Config
    from .configuration.visfocus import VisFocusConfig
    from .modeling.docowl.model import TokenCorrDocOwlForConditionalGeneration
    from .modeling.idefics3.model import TokenCorrIdefics3ForConditionalGeneration
    from .modeling.visfocus.model import VisFocusForConditionalGeneration
    from .pipeline.factory import pipeline
    from .pipeline.registration import register as _register
    from .processing.docowl import TokenCorrDocOwlProcessor
    from .processing.docowl_images import TokenCorrDocOwlImageProcessor
    from .processing.idefics3 import TokenCorrIdefics3Processor
    from .processing.sheets import sift
    from .processing.visfocus import VisFocusProcessor
    from .sifting.sheet import Sheet
finally:
    if _collects:
        _gc.enable()

__all__ = [
    "CompressionConfig",
    "Sheet",
    "TokenCorrDocOwlConfig",
    "TokenCorrDocOwlForConditionalGeneration",
    "TokenCorrDocOwlImageProcessor",
    "TokenCorrDocOwlProcessor",
    "TokenCorrIdefics3Config",
    "TokenCorrIdefics3ForConditionalGeneration",
    "TokenCorrIdefics3Processor",
    "VisFocusConfig",
    "VisFocusForConditionalGeneration",
    "VisFocusProcessor",
    "evaluation",
    "pipeline",
    "sift",
]

_register()
