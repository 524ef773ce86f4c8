"""Helpers that all three models share: loading and saving adapters with their config, and generation settings."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import metadata_load
from huggingface_hub.constants import REPOCARD_NAME
from transformers import GenerationConfig
from transformers.utils import CONFIG_NAME, cached_file, find_adapter_config_file

from ..configuration.compression import CompressionConfig, CompressionLike
from ..transformers_internals import adapter_kwargs, has_adapter, has_file

# The prefix of the model-card tag that records the compression. The number is the version of the tag's format.
COMPRESSION_TAG = "inksift-compression-1:"
# Transformers does not find DoRA's magnitudes under the name that PEFT saves them by.
_DORA_KEYS = {r"lora_magnitude_vector\.default$": "lora_magnitude_vector.default.weight"}


class HubOptions(NamedTuple):
    """Where and how a checkpoint's files are fetched. Each field is the `from_pretrained` argument of that name."""

    revision: str | None = None
    subfolder: str = ""
    token: str | bool | None = None
    cache_dir: Any = None
    local_files_only: bool = False
    force_download: bool = False
    proxies: Any = None


USUAL_HUB = HubOptions()


class Checkpoint(NamedTuple):
    """The `name` of a checkpoint, which is a folder or a Hub id, with the `hub` options for fetching its files."""

    name: str
    hub: HubOptions


def adapter_base(model: str, hub: HubOptions = USUAL_HUB) -> Checkpoint | None:
    """
    Return the base checkpoint of the adapter `model`, at the revision it names, or `None` if it is not an adapter.

    Raises:
        ValueError: If the adapter's config is damaged.
        FileNotFoundError: If it names no base, or an absolute path that does not exist.
    """
    place = Path(model, hub.subfolder)
    name, options = (str(place), hub._replace(subfolder="")) if place.is_dir() else (model, hub)
    path = find_adapter_config_file(name, **options._asdict())
    if path is None:
        return None
    try:
        config = json.loads(Path(path).read_bytes())
        base = config["base_model_name_or_path"]
    except (ValueError, KeyError) as error:
        raise ValueError(f"{path}: is damaged") from error
    if not base or (Path(base).is_absolute() and not Path(base).exists()):
        raise FileNotFoundError(f"{path}: its base_model_name_or_path, {base}, does not exist")
    return Checkpoint(base, hub._replace(revision=config.get("revision"), subfolder=""))


def tagged_compression(adapter: Checkpoint) -> CompressionConfig | None:
    """
    Read the compression from the model-card tags of an `adapter` that PEFT saved without a `config.json`.

    Returns:
        The compression, or `None` if the adapter has a config of its own or no such tag.
    """
    hub = adapter.hub._asdict()
    if has_file(adapter.name, CONFIG_NAME, **hub) or not has_file(adapter.name, REPOCARD_NAME, **hub):
        return None
    tags = (metadata_load(str(cached_file(adapter.name, REPOCARD_NAME, **hub))) or {}).get("tags") or ()
    settings = (tag.removeprefix(COMPRESSION_TAG) for tag in map(str, tags) if tag.startswith(COMPRESSION_TAG))
    return next(map(CompressionConfig.parse, settings), None)


def with_adapter(name: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """
    Rewrite the arguments of `from_pretrained` so that an adapter loads on top of its base.

    Transformers alone would take an adapter's folder with a `config.json` for a whole model, and look for the base at
    the adapter's own revision.

    Args:
        name: The folder or Hub id that the caller gave.
        kwargs: The caller's keyword arguments, which are not modified.

    Returns:
        The name and the keyword arguments to load with. For an adapter, the name is its base's.
    """
    kwargs = dict(kwargs)
    hub = _hub_options(kwargs)
    folder = Path(name or "", hub.subfolder)
    is_whole = name is None or (folder.is_dir() and any(folder.glob("model*")))
    if not is_whole and (base := adapter_base(str(name), hub)):
        own = Checkpoint(str(folder), hub._replace(subfolder="")) if folder.is_dir() else Checkpoint(name, hub)
        if not kwargs.get("config") and has_file(own.name, CONFIG_NAME, **own.hub._asdict()):
            kwargs["config"] = str(Path(str(cached_file(own.name, CONFIG_NAME, **own.hub._asdict()))).parent)
        place = {"revision": own.hub.revision, "subfolder": own.hub.subfolder}
        kwargs["adapter_kwargs"] = (kwargs.get("adapter_kwargs") or {}) | place | adapter_kwargs(own.name)
        name, kwargs = base.name, kwargs | base.hub._asdict()
    if (kwargs.get("adapter_kwargs") or {}).keys() & adapter_kwargs("").keys():
        kwargs["key_mapping"] = _DORA_KEYS | (kwargs.get("key_mapping") or {})
    return name, kwargs


def _compression_of_adapter(model_class: Any, base: Any, kwargs: Mapping[str, Any]) -> CompressionConfig | None:
    """
    Return the compression tagged on the adapter in `kwargs`, which are those that `with_adapter` returned.

    The result is `None` if there is no such tag, or if the config in `kwargs` has another compression than `base`.
    """
    (key,), place, hub = adapter_kwargs(""), kwargs.get("adapter_kwargs") or {}, _hub_options(kwargs)
    if key not in place:
        return None
    own = hub._replace(revision=place.get("revision"), subfolder=place.get("subfolder") or "")
    tagged = tagged_compression(Checkpoint(str(place[key]), own))
    # An Auto class puts the caller's `compression` into the config that it passes on. A value that differs from the
    # base's was therefore asked for, and takes precedence over the tag.
    if tagged and (given := getattr(kwargs.get("config"), "compression", None)):
        return tagged if given == model_class.config_class.from_pretrained(base, **hub._asdict()).compression else None
    return tagged


def _hub_options(kwargs: Mapping[str, Any]) -> HubOptions:
    return HubOptions(**{key: kwargs[key] for key in HubOptions._fields if kwargs.get(key) is not None})


class AdapterFolderMixin:
    """A mixin for models that loads and saves an adapter together with its config."""

    config: Any

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """Load a model, or an adapter on its base. An adapter keeps its compression unless the call passes one."""
        name, kwargs = with_adapter(pretrained_model_name_or_path, kwargs)
        if kwargs.get("compression") is None and (tagged := _compression_of_adapter(cls, name, kwargs)):
            kwargs["compression"] = tagged
        return super().from_pretrained(name, *args, **kwargs)  # type: ignore[misc]

    def save_pretrained(self, save_directory: Any, is_main_process: bool = True, *args: Any, **kwargs: Any) -> None:
        """Save as usual, and also save the config when only an adapter is written."""
        # With an adapter loaded, the stock method leaves out the config, and so the compression.
        if has_adapter(self) and is_main_process and not Path(save_directory).is_file():
            self.config.save_pretrained(save_directory)
        super().save_pretrained(save_directory, is_main_process, *args, **kwargs)  # type: ignore[misc]


class CompressionSettingMixin(AdapterFolderMixin):
    """
    A mixin for models that take `compression` when they are built, and save it with an adapter.

    Args:
        config: The model's configuration.
        compression: A name or a [`CompressionConfig`] that replaces `config.compression`.
    """

    def __init__(self, config: Any, compression: CompressionLike | None = None) -> None:
        # `from_pretrained` hands `compression` to the config, unless it is given a config object.
        if compression is not None:
            config.compression = compression
        config.resolve_compression()
        super().__init__(config)  # type: ignore[call-arg]

    @property
    def model_tags(self) -> list[str]:
        """
        The tags for the model card, including one that records the compression.

        The tags are all that PEFT saves of a model beside its adapter, so this is how an adapter keeps its setting.
        """
        tags = vars(self).setdefault("_tags", [])
        tags[:] = [tag for tag in tags if not tag.startswith(COMPRESSION_TAG)]
        tags.append(COMPRESSION_TAG + self.config.compression.to_string())
        return tags

    @model_tags.setter
    def model_tags(self, tags: list[str] | None) -> None:
        """Replace the tags. The one for the compression is added again whenever they are read."""
        self._tags = list(tags or ())


def generation_setting(name: str, kwargs: Mapping[str, Any], *configs: GenerationConfig | None) -> Any:
    """
    Return the value that `generate` will use for the setting `name`.

    That is the one in the call's `kwargs`, or else in the first of `configs` that sets it, or else `None`.
    """
    values = (kwargs.get(name), *(getattr(config, name, None) for config in configs))
    return next((value for value in values if value is not None), None)
