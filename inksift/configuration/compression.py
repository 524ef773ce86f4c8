"""The `compression=` setting: its fields, how it is parsed and validated, and how a model fills in its defaults."""

import dataclasses
import inspect
import json
import math
from collections.abc import Mapping
from typing import Any, ClassVar

from .defaults import PRINT_SIZE

# The built-in methods, which the command line has to know before any model code is imported.
ALL_METHODS = ("none", "focus", "sift", "skip-blank", "fast", "tokencorr", "prumerge", "prumerge+", "question")
# These methods select no tokens in the vision encoder. Every other method is a `SelectionMethod`, which is added to
# the registry when its class is defined.
_WITHOUT_SELECTION = ("none", "focus", "sift", "skip-blank", "fast", "question")
_REGISTRY: dict[str, Any] = {}

_CHOICES = {
    "sampling": ("guided", "random", "uniform"),
    "unit": ("patch", "cell"),
    "positions": ("original", "renumbered"),
}
_FLAGS: tuple[str, ...] = ("sift", "skip_blank", "drop_blank_cells", "int8", "global_view")
_FLAGS += ("global_branch", "local_branch", "normalize_merge")
_RANGES = {"keep_ratio": (0, 1), "similarity_threshold": (-1, 1), "ink_threshold": (0, 1)}
_LAYERS = ("low_layer", "deep_layer")
_QUESTION_KEEP_RATIO = 0.2
# The default `question_layers`, as a share of the decoder's layers. By this depth, the question attends to its own
# words on the page.
_QUESTION_DEPTH = 0.3


@dataclasses.dataclass(frozen=True)
class CompressionConfig:
    """
    The settings that decide how much of a page a model has to compute.

    They control the image that the model is shown, which patches its vision encoder computes, and which image tokens
    reach its decoder. The token selection follows TokenCorr (https://huggingface.co/papers/2407.14439).

    A page is cut into square *crops*, and a crop into *patches*. A *cell* is the block of patches that becomes one
    image token of the decoder. A field left at `None` takes the value that was calibrated for the model. Layers are
    counted from 1, or from the end if negative.

    Args:
        method: `none`, `focus`, `sift`, `skip-blank`, `fast`, `question`, `tokencorr`, `prumerge`, `prumerge+`, or the
            name of your own [`SelectionMethod`].
        sift: Whether the pipeline and training remove a page's blank space before the processor sees it. It combines
            with any method, and the methods `focus` and `sift` imply it. When you call `generate` yourself, pass
            `sift=True` to the processor.
        skip_blank: Whether the vision encoder skips blank paper. It combines with any method, and `skip-blank`, `fast`
            and `question` imply it.
        drop_blank_cells: Whether the cells that `skip_blank` finds blank are also kept out of the decoder.
        ink_threshold: The contrast, from 0 to 1, above which a patch counts as ink however noisy the page is.
        ink_margin: How many patches to the left and right of ink are also computed. Cells within this distance of ink,
            in any direction, are kept.
        print_size: The height in pixels to which a page's smaller print is scaled. A positive value implies `sift`,
            and 0 leaves the print as large as the processor would.
        int8: Whether the vision encoder uses 8-bit matrix products. This takes effect on an x86 CPU with AVX2, outside
            training. With VNNI, `inksift.pipeline` also prefills the page in 8 bits.
        keep_ratio: A fixed share of each crop for `tokencorr` or `prumerge+` to sample. `tokencorr` otherwise samples
            a share equal to the crop's information density. For `question`, it is the largest share of the page's
            cells to keep, by default 0.2.
        similarity_threshold: The cosine similarity of keys above which two patches are similar (the paper's alpha).
        similarity_limit: A patch is redundant if more than this many patches are similar to it (the paper's k).
        low_layer: The vision layer whose keys give the information density and whose attention guides the sample.
        deep_layer: The vision layer whose attention gives the outliers and the merge weights.
        global_branch: Whether `tokencorr` keeps the outliers of the deep layer's attention.
        local_branch: Whether `tokencorr` keeps a sample of each crop.
        sampling: How that sample is drawn: `guided` by attention, `random`, or `uniform` over the grid.
        unit: What is selected: single patches (`patch`), which are then packed into cells, or whole cells (`cell`).
        merge_neighbors: How many of its most similar patches are merged into each kept patch. 0 turns merging off.
        normalize_merge: Whether the merge is an attention-weighted mean, rather than a sum with raw weights.
        positions: Whether kept tokens stay at their `original` distances in the decoder or are `renumbered` without
            gaps. By default they are renumbered only if single patches were packed into cells.
        seed: The seed for sampling outside training.
        question_layers: How many decoder layers read the whole page for the method `question`. The default is three
            tenths of the layers.
        global_view: Whether a page of several crops is also shown whole, scaled down to one more crop.
        method_settings: The extra settings of your own method, as (name, value) pairs. In a string, a dict or
            `config.json`, they are written beside the other fields.

    Example:

    ```python
    >>> import inksift

    >>> compression = inksift.CompressionConfig("tokencorr", keep_ratio=0.5)
    >>> print(compression.to_string())  # tokencorr,keep_ratio=0.5
    >>> qa = inksift.pipeline(compression=compression)  # That string would do as well.
    ```
    """

    method: str = "tokencorr"
    _: dataclasses.KW_ONLY
    skip_blank: bool = False
    drop_blank_cells: bool | None = None
    ink_threshold: float = 0.125
    ink_margin: int = 1
    print_size: int | None = None
    int8: bool | None = None
    keep_ratio: float | None = None
    similarity_threshold: float | None = None
    similarity_limit: int | None = None
    low_layer: int | None = None
    deep_layer: int = -1
    global_branch: bool = True
    local_branch: bool = True
    sampling: str = "guided"
    unit: str | None = None
    merge_neighbors: int = 3
    normalize_merge: bool = False
    positions: str | None = None
    seed: int = 0
    question_layers: int | None = None
    sift: bool | None = None
    global_view: bool = True
    method_settings: tuple[tuple[str, Any], ...] = ()

    def __post_init__(self) -> None:
        if self.method not in (methods := list(dict.fromkeys([*ALL_METHODS, *_REGISTRY]))):
            raise ValueError(f"compression: method must be one of {', '.join(methods)}, got {self.method!r}")
        for field in dataclasses.fields(self)[1:-1]:
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                _check(field.name, value)
        if self.method == "tokencorr" and not (self.global_branch or self.local_branch):
            raise ValueError("compression: global_branch and local_branch cannot both be off")
        if self.keep_ratio is not None and not (
            self.method in ("question", "tokencorr", "prumerge+") or "keep_ratio" in _settings_of(self.method)
        ):
            raise ValueError(
                f"compression: keep_ratio applies to question, tokencorr and prumerge+, not to {self.method}"
            )
        if self.question_layers is not None and not self.follows_question:
            raise ValueError(f"compression: question_layers applies to question, not to {self.method}")
        if self.method in ("focus", "sift") or self.print_size:
            if self.sift is False:
                cause = "with a print_size" if self.print_size else f"in the method {self.method}; use none"
                raise ValueError(f"compression: sift cannot be off {cause}")
            object.__setattr__(self, "sift", True)
        if self.method in ("skip-blank", "fast", "question"):
            object.__setattr__(self, "skip_blank", True)

    @property
    def selects_tokens(self) -> bool:
        """Whether the method is a [`SelectionMethod`], which chooses by the vision encoder's keys and attention."""
        return self.method not in _WITHOUT_SELECTION

    @property
    def follows_question(self) -> bool:
        """Whether the cells to keep are chosen separately for each question."""
        return self.method == "question"

    @property
    def reads_excerpts(self) -> bool:
        """Whether the pipeline shows the model an excerpt for each question, and the sheet only if need be."""
        return self.method == "focus"

    def on_sheets(self) -> "CompressionConfig":
        """Return these settings for work that needs whole pages, as training does: `focus` becomes `sift`."""
        return dataclasses.replace(self, method="sift") if self.reads_excerpts else self

    def before_question(self) -> "CompressionConfig":
        """Return the part of the method `question` that is the same for every question, which is blank skipping."""
        return dataclasses.replace(self, method="skip-blank", keep_ratio=None, question_layers=None)

    @property
    def is_active(self) -> bool:
        """Whether the model computes its crops differently from the uncompressed model. Sifting does not count."""
        return self.skip_blank or self.selects_tokens or bool(self.int8) or not self.global_view

    @classmethod
    def parse(cls, setting: "CompressionLike") -> "CompressionConfig":
        """
        Build a config from any value that `compression=` accepts.

        Args:
            setting: A config, a dict of its fields, a method's name, or a name followed by fields, such as
                `"tokencorr,keep_ratio=0.5"`.

        Raises:
            ValueError: If the method or a field is unknown, or a value is invalid.
        """
        if isinstance(setting, CompressionConfig):
            return setting
        if isinstance(setting, str):
            method, *assignments = (part.strip() for part in setting.split(","))
            pairs = (assignment.partition("=") for assignment in assignments)
            setting = {"method": method} | {name.strip(): _literal(value.strip()) for name, _, value in pairs}
        if not isinstance(setting, Mapping):
            raise ValueError(f"compression must be a name or a CompressionConfig, got {setting!r}")
        shared = [field.name for field in dataclasses.fields(cls)[:-1]]
        known = list(dict.fromkeys([*shared, *_settings_of(str(setting.get("method")))]))
        if unknown := [name for name in setting if name not in known]:
            raise ValueError(f"compression has no setting {unknown[0]!r}; the settings are {', '.join(known)}")
        own = tuple((name, setting[name]) for name in known[len(shared) :] if name in setting)
        return cls(**{name: setting[name] for name in shared if name in setting}, method_settings=own)

    def build_method(self) -> Any:
        """Create the [`SelectionMethod`] that `method` names, with the settings of this config that it takes."""
        settings = {name: value for name, value in self.to_dict().items() if value is not None}
        return _REGISTRY[self.method](
            **{name: settings[name] for name in _settings_of(self.method) if name in settings}
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as a flat dict, with the entries of `method_settings` beside the others."""
        settings = dataclasses.asdict(self)
        return settings | dict(settings.pop("method_settings"))

    def to_string(self) -> str:
        """Return the method and the settings that differ from its defaults, as a string that `parse` accepts."""
        defaults = CompressionConfig(self.method).to_dict()
        changed = (f"{name}={value}" for name, value in self.to_dict().items() if value != defaults.get(name))
        return ",".join([self.method, *changed])


CompressionLike = CompressionConfig | str | Mapping[str, Any]


def resolve_compression(config: Any, setting: CompressionLike | None = None) -> CompressionConfig:
    """
    Return the compression to use for any model, with that model's defaults filled in.

    Args:
        config: The model's config. A model that is not one of inksift's supports only `focus`, `sift` and `none`.
        setting: The compression that was asked for. By default it is the one saved in `config`.
    """
    if hasattr(config, "resolve_compression"):
        return config.resolve_compression(setting)
    return sift_or_none(setting or getattr(config, "compression", None), f"a {config.model_type} model")


def sift_or_none(setting: CompressionLike | None, model: str) -> CompressionConfig:
    """
    Resolve the compression for a model whose layers inksift cannot reach, so that only its image can change.

    Args:
        setting: The compression that was asked for, by default `sift`.
        model: How an error message refers to the model, such as `"a server"`.

    Raises:
        ValueError: If `setting` asks for anything but sifting or no compression.
    """
    config = CompressionConfig.parse("sift" if setting is None else setting)
    changes_only_image = config.method in ("none", "focus", "sift")
    if config.is_active or not changes_only_image:
        setting = "int8" if config.int8 else "skip_blank" if config.skip_blank else "global_view=false"
        unmet = setting if changes_only_image else config.method
        raise ValueError(f"compression: {model} supports only focus, sift and none, not {unmet}")
    return dataclasses.replace(config, print_size=PRINT_SIZE) if config.print_size is None and config.sift else config


def register_method(name: str, method: type) -> None:
    """Make the class `method` available as `compression=name`. A built-in method cannot be replaced."""
    if name in _WITHOUT_SELECTION or (name in ALL_METHODS and name in _REGISTRY):
        raise ValueError(f"compression: {name} is the name of a built-in method")
    _REGISTRY[name] = method


def _settings_of(method: str) -> list[str]:
    return list(inspect.signature(_REGISTRY[method]).parameters) if method in _REGISTRY else []


def _literal(text: str) -> Any:
    try:
        return json.loads(text.lower())
    except ValueError:
        return text


def _check(name: str, value: Any) -> None:
    if name in _CHOICES:
        valid, expected = value in _CHOICES[name], f"one of {', '.join(_CHOICES[name])}"
    elif name in _FLAGS:
        valid, expected = isinstance(value, bool), "true or false"
    elif name in _RANGES:
        low, high = _RANGES[name]
        valid = isinstance(value, int | float) and not isinstance(value, bool) and low < value <= high
        expected = f"a number above {low} and at most {high}"
    elif name in _LAYERS:
        valid, expected = type(value) is int and value != 0, "a layer number, counted from 1 or back from -1"
    elif name == "question_layers":
        valid, expected = type(value) is int and value > 0, "a whole number, 1 or more"
    else:
        valid, expected = type(value) is int and 0 <= value < 2**63, "a whole number, 0 or more"
    if not valid:
        raise ValueError(f"compression: {name} must be {expected}, got {value!r}")


class CompressionHostConfigMixin:
    """
    A mixin for the config of a host, which is a model that reads crops and can have its tokens compressed.

    It adds a `compression` field, which accepts anything that [`CompressionConfig.parse`] does and is saved in
    `config.json`. A subclass sets `compression_defaults` to the values calibrated for its model.
    """

    compression: Any
    vision_config: Any
    text_config: Any
    compression_defaults: ClassVar[Mapping[str, Any]]
    # Further defaults that apply to one method only, by the method's name.
    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, CompressionConfig.parse(value) if name == "compression" else value)

    def to_dict(self) -> dict[str, Any]:
        """Serialise the config, with `compression` as a plain dict."""
        return super().to_dict() | {"compression": self.compression.to_dict()}  # type: ignore[misc]

    def resolve_compression(self, setting: CompressionLike | None = None) -> CompressionConfig:
        """
        Fill in this model's defaults for `setting`, or for the config's own `compression` if it is `None`.

        Returns:
            A *resolved* config, as the modeling code needs it. Its layer numbers are positive and count from 1.

        Raises:
            ValueError: If the setting is invalid, or names a layer that the model does not have.
        """
        config = CompressionConfig.parse(self.compression if setting is None else setting)
        depth = self.vision_config.num_hidden_layers
        # The default layer is calibrated on the released encoder; a shallower one uses its last.
        defaults = {**self.compression_defaults, "low_layer": min(self.compression_defaults["low_layer"], depth)}
        defaults |= {"sift": False, "print_size": PRINT_SIZE, "int8": False, **self.recipes.get(config.method, {})}
        if not (defaults["sift"] if config.sift is None else config.sift):
            defaults["drop_blank_cells"] = self.compression_defaults["drop_blank_cells"]
            defaults["print_size"] = 0
        if config.follows_question:
            layers = self.text_config.num_hidden_layers
            if (config.question_layers or 0) > layers:
                raise ValueError(
                    f"compression: question_layers is {config.question_layers}, but the decoder has {layers} layers"
                )
            defaults |= {"keep_ratio": _QUESTION_KEEP_RATIO, "question_layers": math.ceil(_QUESTION_DEPTH * layers)}
        fields = config.to_dict()
        fields |= {name: value for name, value in defaults.items() if fields[name] is None}
        if fields["positions"] is None:
            # A token made of repacked patches has no original position to keep.
            fields["positions"] = "renumbered" if config.selects_tokens and fields["unit"] == "patch" else "original"
        for name in _LAYERS:
            if abs(fields[name]) > depth:
                raise ValueError(f"compression: {name} is {fields[name]}, but the vision encoder has {depth} layers")
            fields[name] %= depth + 1
        return CompressionConfig.parse(fields)
