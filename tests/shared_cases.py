"""The inputs and settings of the shared suites."""

import pytest
import torch

from inksift import CompressionConfig
from inksift.configuration.compression import ALL_METHODS

from .tiny_models import draw_page

COMPRESSIONS = [
    *ALL_METHODS,
    "tokencorr,keep_ratio=0.4,unit=patch,positions=renumbered",
    "tokencorr,keep_ratio=0.4,unit=cell,positions=original,skip_blank=true",
]
HALF = CompressionConfig("tokencorr", keep_ratio=0.5)
PAGES = [draw_page(), draw_page((200, 60), seed=1, paper="wheat"), None]
QUESTIONS = ["Total?", "Who signed this letter, and when?", "Hello"]
DETAILED = {"max_new_tokens": 5, "min_new_tokens": 5, "return_dict_in_generate": True, "output_logits": True}


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=1e-3)


def page_layouts(model, inputs):
    return model.host.page_layouts(model.host.embed_prompts(inputs["input_ids"]), inputs)


def prefill(qa, page, compression):
    """What the pipeline's reader keeps of `page` for its questions."""
    options = qa.query(compression=compression).reading
    return qa.reader._prefill([qa.reader.sheet(page, options)], options)[0]


def about(results):
    """Answers, in lists of any depth, whose scores may differ in the digits that depend on the batch."""
    if isinstance(results, list):
        return [about(each) for each in results]
    return results | {"score": pytest.approx(results["score"], rel=1e-4)}
