"""A small cross-encoder that scores how well a passage answers a question."""

import functools
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

_BATCH, _MOST_TOKENS = 8, 256
# A tokenizer stores a call's settings in itself while it runs.
_LOCK = threading.Lock()


def rerank(name: str, question: str, passages: Sequence[str]) -> np.ndarray | None:
    """
    Score `passages` against `question` with the cross-encoder whose folder or Hub id is `name`.

    Return their logits, (passages,), or `None` if the model cannot be loaded.
    """
    with _LOCK, torch.inference_mode():
        loaded = _load(name)
        if loaded is None:
            return None
        tokenizer, model = loaded
        limits = {"padding": True, "truncation": True, "max_length": _MOST_TOKENS, "split_special_tokens": True}
        batches = (passages[start : start + _BATCH] for start in range(0, len(passages), _BATCH))
        encoded = (tokenizer([question] * len(each), list(each), return_tensors="pt", **limits) for each in batches)
        return torch.cat([model(**inputs).logits[:, -1] for inputs in encoded]).float().numpy()


@functools.lru_cache(maxsize=2)
def _load(name: str) -> tuple[Any, Any] | None:
    try:
        model = AutoModelForSequenceClassification.from_pretrained(name, dtype=torch.float32, trust_remote_code=False)
        return AutoTokenizer.from_pretrained(name, trust_remote_code=False), model.eval()
    except OSError as error:
        # An offline machine should still answer, although its pages are ranked a little less well.
        cause = str(error).partition("\n")[0]
        warnings.warn(f"{name} could not be loaded, so pages are ranked by their words alone: {cause}", stacklevel=1)
        return None
