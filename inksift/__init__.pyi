from . import evaluation as evaluation
from .configuration.compression import CompressionConfig as CompressionConfig
from .configuration.docowl import TokenCorrDocOwlConfig as TokenCorrDocOwlConfig
from .configuration.idefics3 import TokenCorrIdefics3Config as TokenCorrIdefics3Config
from .configuration.visfocus import VisFocusConfig as VisFocusConfig
from .jobs.batch_mapper import BatchMapper as BatchMapper
from .modeling.compression.selection import SelectionMethod as SelectionMethod
from .modeling.docowl.model import (
    TokenCorrDocOwlForConditionalGeneration as TokenCorrDocOwlForConditionalGeneration,
)
from .modeling.idefics3 import (
    TokenCorrIdefics3ForConditionalGeneration as TokenCorrIdefics3ForConditionalGeneration,
)
from .modeling.visfocus.model import VisFocusForConditionalGeneration as VisFocusForConditionalGeneration
from .pipeline import pipeline as pipeline
from .processing.docowl import TokenCorrDocOwlProcessor as TokenCorrDocOwlProcessor
from .processing.docowl_images import TokenCorrDocOwlImageProcessor as TokenCorrDocOwlImageProcessor
from .processing.idefics3 import TokenCorrIdefics3Processor as TokenCorrIdefics3Processor
from .processing.visfocus import VisFocusProcessor as VisFocusProcessor
from .readers.reader import Reader as Reader
from .readers.reader import Reading as Reading
from .sifting.sheet import Sheet as Sheet
from .sifting.sift import sift as sift
