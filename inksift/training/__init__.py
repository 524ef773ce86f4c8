"""What `Trainer` needs to train inksift's models."""

from .answer_metrics import AnswerMetrics
from .chat_collator import ChatCollator
from .data import group_by_page, read_examples
from .lora import add_lora
from .output_folder import cache_tower
from .stages import start_stage
from .streaming import ExampleStream
from .visfocus_collator import VisFocusCollator

__all__ = [
    "AnswerMetrics",
    "ChatCollator",
    "ExampleStream",
    "VisFocusCollator",
    "add_lora",
    "cache_tower",
    "group_by_page",
    "read_examples",
    "start_stage",
]
