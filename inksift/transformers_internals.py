"""
Wrappers for every private name of Transformers that inksift uses.

`tests/test_architecture.py` tests each wrapper, and fails if a private name is used anywhere else. Worker processes
import this module, so it imports Transformers only inside the functions that need it.
"""

from typing import Any


def from_config(model_class: Any, config: Any) -> Any:
    """Build a submodel of `model_class` with the dtype and the attention implementation that `config` names."""
    return model_class._from_config(config)


def initialize_again(model: Any) -> None:
    """Initialise the layers that were added to `model` after its base class had initialised its own."""
    model._is_hf_initialized = False
    model.post_init()


def attention_implementation(model: Any) -> str:
    """Return the name of the attention implementation that `model` uses, such as `"sdpa"`."""
    return model.config._attn_implementation


def detach_from_model_config(generation_config: Any) -> None:
    """Stop Transformers from rebuilding `generation_config` from the model's config."""
    generation_config._from_model_config = False


def has_adapter(model: Any) -> bool:
    """Return whether Transformers itself has loaded an adapter into `model`. A PEFT wrapper does not count."""
    return model._hf_peft_config_loaded


def adapter_kwargs(folder: str) -> dict[str, str]:
    """Return the `adapter_kwargs` that make `from_pretrained` load the adapter in `folder` onto another checkpoint."""
    return {"_adapter_model_path": folder}


def has_file(checkpoint: str, filename: str, **hub: Any) -> bool:
    """
    Return whether `checkpoint`, a folder or a Hub id, has a file called `filename`.

    Unlike `transformers.utils.has_file`, this looks in the cache when the Hub cannot be reached. `hub` holds the
    download options, such as `revision` and `token`.
    """
    from transformers.utils import cached_file

    return cached_file(checkpoint, filename, _raise_exceptions_for_missing_entries=False, **hub) is not None


def kwargs_by_modality(processor: Any, **kwargs: Any) -> dict[str, dict[str, Any]]:
    """
    Merge a call's `kwargs` with the defaults of `processor`, grouped as `text_kwargs`, `images_kwargs` and so on.
    """
    return processor._merge_kwargs(**kwargs)


def replace_pipeline_class(task: str, pipeline_class: Any) -> None:
    """
    Make `transformers.pipeline` build `pipeline_class` for the existing `task`.

    The public `register_pipeline` would warn at each import, and make saved pipelines ask for `trust_remote_code`.
    """
    from transformers.pipelines import PIPELINE_REGISTRY

    # With `None`, the processor and the tokenizer are each loaded only if the checkpoint has one.
    pipeline_class._load_processor = pipeline_class._load_tokenizer = None
    PIPELINE_REGISTRY.supported_tasks[task]["impl"] = pipeline_class


def count_as_causal(model_type: str, model_class: type) -> None:
    """
    Make `Trainer` shift the labels of `model_class` when it smooths them.

    It does so only for the names of causal language models, and would otherwise train the model to copy its input.
    """
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[model_type] = model_class.__name__


class CacheLengthMixin:
    """A mixin through which a model decides the length of the static cache that `generate` makes."""

    def cache_length(self, length: int, model_kwargs: dict[str, Any]) -> int:
        """Return the slots that sequences of `length` tokens need, given the `model_kwargs` of the call."""
        raise NotImplementedError

    def _prepare_cache_for_generation(
        self, config: Any, model_kwargs: dict[str, Any], mode: Any, batch_size: int, max_cache_length: int
    ) -> Any:
        length = self.cache_length(max_cache_length, model_kwargs)
        return super()._prepare_cache_for_generation(config, model_kwargs, mode, batch_size, length)  # type: ignore[misc]


def use_one_gpu(arguments: Any) -> None:
    """Set the training `arguments` to one GPU, so `Trainer` does not use `DataParallel` when it sees several."""
    arguments._n_gpu = 1
