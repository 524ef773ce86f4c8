"""
Every use of a private name of Transformers. `tests/test_architecture.py` pins each, and finds any other.

Worker processes import this module, so it imports Transformers only where that is needed.
"""

from typing import Any


def from_config(model_class: Any, config: Any) -> Any:
    """A part of a model, built in the dtype and with the attention that its config names."""
    return model_class._from_config(config)


def initialize_again(model: Any) -> None:
    """Initialises the layers that were added after the base class had initialised its own."""
    model._is_hf_initialized = False
    model.post_init()


def attention_implementation(model: Any) -> str:
    return model.config._attn_implementation


def detach_from_model_config(generation_config: Any) -> None:
    """Stops a generation config from being made anew from the model's config."""
    generation_config._from_model_config = False


def has_adapter(model: Any) -> bool:
    """Whether Transformers itself has loaded an adapter into `model`, which a PEFT wrapper does not count as."""
    return model._hf_peft_config_loaded


def adapter_kwargs(folder: str) -> dict[str, str]:
    """What makes `from_pretrained` load the adapter in `folder` on top of another checkpoint."""
    return {"_adapter_model_path": folder}


def has_file(checkpoint: str, filename: str, **hub: Any) -> bool:
    """Unlike the public function of this name, this looks in the cache when the Hub cannot be reached."""
    from transformers.utils import cached_file

    return cached_file(checkpoint, filename, _raise_exceptions_for_missing_entries=False, **hub) is not None


def kwargs_by_modality(processor: Any, **kwargs: Any) -> dict[str, dict[str, Any]]:
    """A processor call's arguments with its defaults, as `text_kwargs`, `images_kwargs` and so on."""
    return processor._merge_kwargs(**kwargs)


def replace_pipeline_class(task: str, pipeline_class: Any) -> None:
    """`register_pipeline` would warn at each import, and make saved pipelines ask for `trust_remote_code`."""
    from transformers.pipelines import PIPELINE_REGISTRY

    # `None` loads a part if the checkpoint has it.
    pipeline_class._load_processor = pipeline_class._load_tokenizer = None
    PIPELINE_REGISTRY.supported_tasks[task]["impl"] = pipeline_class


def use_one_gpu(arguments: Any) -> None:
    """Keeps `Trainer` from wrapping the model in `DataParallel` where one process sees several GPUs."""
    arguments._n_gpu = 1
