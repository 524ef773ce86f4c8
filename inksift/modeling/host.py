"""What a cropping model inherits to run compression inside `forward()` and `generate()`."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import Cache, GenerationConfig
from transformers.utils import ModelOutput

from ..configuration.compression import CompressionConfig, CompressionLike
from .compression.crop_cache import CropMemory, CropStore
from .compression.encoder import VisionEncoder
from .compression.grid import PageLayout
from .compression.page import EncodedPage, encode_pages
from .compression.sequence import SequencePruner, separate_segments
from .compression.skipping import BlankCropCache
from .pretrained import COMPRESSION_TAG, AdapterFolderMixin, generation_setting
from .question_probe import EmbeddedPrompts, QuestionProbe, keep_for_questions

_CONSUMED = ("input_ids", "pixel_values", "pixel_attention_mask", "image_layouts")


@dataclass
class CompressionReport(ModelOutput):
    """
    What a call kept. Counts are (batch, crops), in the order of `pixel_values`, and 0 past the crops of a row.

    Args:
        patches: The patches in each crop.
        patches_kept: Those that the vision encoder computed.
        tokens: The image tokens of each crop.
        tokens_kept: Those that the decoder saw.
        keep_mask: The input tokens that the logits and the cache stand for, bool (batch, input length).
        attention_mask: The mask of the shortened, left-padded rows, (batch, kept length).
        origins: The patch that stands at each place of each crop, (crops of all rows, patches), if any were packed.
    """

    patches: Tensor | None = None
    patches_kept: Tensor | None = None
    tokens: Tensor | None = None
    tokens_kept: Tensor | None = None
    keep_mask: Tensor | None = None
    attention_mask: Tensor | None = None
    origins: Tensor | None = None

    def of_row(self, row: int, length: int) -> "CompressionReport":
        """That of a prompt of `length` tokens, which was padded on the right, as if it had been alone."""
        crops = (self["patches"] > 0).sum(-1).tolist()
        counts = (self[name][row, None, : crops[row]] for name in ("patches", "patches_kept", "tokens", "tokens_kept"))
        keep = self["keep_mask"][row, None, :length]
        origins = None if self.origins is None else self.origins.split(crops)[row]
        return CompressionReport(*counts, keep, keep[keep][None].long(), origins)


class CompressionHostMixin(AdapterFolderMixin):
    """Goes first among a host's bases. The host supplies the four methods that are not implemented here."""

    config: Any
    model: Any
    generation_config: GenerationConfig
    training: bool
    get_input_embeddings: Any
    # The tokens that the connector adds after a crop's cells. They are always kept.
    _closing_tokens = 0
    # Set while a model with a frozen encoder is trained.
    crop_store: CropStore | None = None

    def __init__(self, config: Any, compression: CompressionLike | None = None) -> None:
        # `from_pretrained` hands `compression` to the config, unless it is given a config object.
        if compression is not None:
            config.compression = compression
        config.resolve_compression()
        super().__init__(config)  # type: ignore[call-arg]
        self._blank_crops = BlankCropCache()

    @property
    def model_tags(self) -> list[str]:
        """They include the compression, since the tags are all that PEFT saves of a model beside its adapter."""
        tags = vars(self).setdefault("_tags", [])
        tags[:] = [tag for tag in tags if not tag.startswith(COMPRESSION_TAG)]
        tags.append(COMPRESSION_TAG + self.config.compression.to_string())
        return tags

    @model_tags.setter
    def model_tags(self, tags: list[str] | None) -> None:
        self._tags = list(tags or ())

    def vision_encoder(self) -> VisionEncoder:
        raise NotImplementedError

    def _crops(self, inputs: dict[str, Any]) -> Tensor:
        """The crops of a call's `inputs`, without padding: (crops, channels, height, width)."""
        raise NotImplementedError

    def page_layouts(self, inputs: dict[str, Any]) -> list[PageLayout]:
        """The images of a call's `inputs`, in order."""
        raise NotImplementedError

    def _connect(self, features: Tensor) -> Tensor:
        """The connector: (crops, patches, width) to (crops, cells + closing tokens, decoder width)."""
        raise NotImplementedError

    def layer_kwargs(self, is_image: Tensor) -> dict[str, Any]:
        """What a layer of the decoder has to be told of the image positions, bool (batch, length)."""
        return {}

    def _encode_pages(self, config: CompressionConfig, inputs: dict[str, Any], like: Tensor) -> EncodedPage:
        """All pages of a call as one. `like` has the model's dtype, and the device that offloaded weights visit."""
        encoder, crops, layouts = self.vision_encoder(), self._crops(inputs), self.page_layouts(inputs)
        found, needed = int((inputs["input_ids"] == self.config.image_token_id).sum()), self.tokens_per_crop()
        if found != needed * len(crops):
            raise ValueError(f"The prompts have {found} image tokens, but their crops need {needed * len(crops)}")
        if (laid_out := sum(layout.crops for layout in layouts)) != len(crops):
            raise ValueError(f"The pages are laid out as {laid_out} crops, but pixel_values has {len(crops)}")
        weight = next(encoder.layers[0].parameters())
        crops = crops.to(like.device if weight.is_meta else weight.device, like.dtype)
        store = self.crop_store if self.training else CropMemory.in_use.get()
        # Activation checkpointing asks for the gradient of even a frozen encoder's embeddings.
        is_frozen = self.training and not any(each.requires_grad for each in self.model.vision_model.parameters())
        with torch.set_grad_enabled(torch.is_grad_enabled() and store is None and not is_frozen):
            return encode_pages(encoder, crops, layouts, config, self._blank_crops, self.training, store)

    def embed_prompts(self, config: CompressionConfig, inputs: dict[str, Any]) -> tuple[EmbeddedPrompts, EncodedPage]:
        """A call's prompts with their pages in place, and what is kept of them whatever the question."""
        input_ids = inputs["input_ids"]
        embeds, is_image = self.get_input_embeddings()(input_ids), input_ids == self.config.image_token_id
        pages = self._encode_pages(config, inputs, like=embeds)
        embeds = embeds.masked_scatter(is_image[..., None].to(embeds.device), self._connect(pages.features).to(embeds))
        kept_tokens = torch.nn.functional.pad(pages.kept_cells, (0, self._closing_tokens), value=True)
        keep = (~is_image).masked_scatter(is_image, kept_tokens.to(is_image.device))
        return EmbeddedPrompts(embeds, is_image, keep), pages

    def _compress(
        self, config: CompressionConfig, inputs: dict[str, Any], drop_padding: bool
    ) -> tuple[dict[str, Any], CompressionReport]:
        """Turns the arguments of a call, `inputs`, into those of a shorter call on embeddings."""
        input_ids, mask = inputs["input_ids"], inputs.get("attention_mask")
        mask = torch.ones_like(input_ids) if mask is None else mask
        if mask.shape != input_ids.shape:
            raise ValueError(f"attention_mask is {tuple(mask.shape)}, but input_ids is {tuple(input_ids.shape)}")

        prompts, pages = self.embed_prompts(config, inputs)
        keep = prompts.keep
        if config.follows_question:
            keep = keep_for_questions(self, config, prompts, self.page_layouts(inputs), mask, inputs.get("labels"))
        pruner = SequencePruner(keep & mask.bool() if drop_padding else keep, mask)

        short = {name: value for name, value in inputs.items() if name not in _CONSUMED}
        short["inputs_embeds"] = pruner.apply(prompts.embeds)
        short["attention_mask"] = pruner.attention_mask
        short["position_ids"] = pruner.positions(config.positions == "renumbered", inputs.get("position_ids"))
        if inputs.get("labels") is not None:
            short["labels"] = pruner.labels(inputs["labels"])
        if inputs.get("mm_token_type_ids") is not None:
            short["mm_token_type_ids"] = pruner.apply(inputs["mm_token_type_ids"])
        if inputs.get("segment_ids") is not None:
            short["segment_ids"] = pruner.apply(inputs["segment_ids"])
        return short, self._report(config, input_ids, pages, pruner)

    def probe_page(self, config: CompressionConfig, inputs: dict[str, Any]) -> tuple[QuestionProbe, CompressionReport]:
        """Readies one page for the `question` method. The report is of the cells from which a question chooses."""
        (prompt, page), ids = self.embed_prompts(config, inputs), inputs["input_ids"]
        report = self._report(config, ids, page, SequencePruner(prompt.keep, torch.ones_like(ids)))
        return QuestionProbe(self, config, prompt, self.page_layouts(inputs)), report

    def _report(
        self, config: CompressionConfig, input_ids: Tensor, pages: EncodedPage, pruner: SequencePruner
    ) -> CompressionReport:
        report = self._report_all_kept(input_ids, None)
        assert report.patches is not None
        kept_tokens = pruner.keep[input_ids == self.config.image_token_id].view(-1, self.tokens_per_crop())
        report.patches_kept, report.tokens_kept = (
            report.patches.masked_scatter(report.patches > 0, kept.sum(-1).to(input_ids.device))
            for kept in (pages.computed_patches, kept_tokens)
        )
        report.keep_mask, report.attention_mask = pruner.keep, pruner.attention_mask
        if config.selects_tokens and config.unit == "patch":
            report["origins"] = pages.origins
        return report

    def token_map(self, inputs: dict[str, Any], report: CompressionReport) -> Tensor:
        """For a call on one page, the place in the cache of each patch's token, or -1: (rows, columns)."""
        assert report.keep_mask is not None
        (layout,), grid, keep = self.page_layouts(inputs), self.vision_encoder().grid, report.keep_mask[0]
        places = (keep.cumsum(0) - 1).where(keep, -1)[inputs["input_ids"][0] == self.config.image_token_id]
        places = grid.by_patch(places.view(layout.crops, -1))
        if report.origins is not None:
            places = places.scatter(1, report.origins.to(places.device), places)
        return layout.join(places, grid)

    def tokens_per_crop(self) -> int:
        return math.prod(self.vision_encoder().grid.cell_grid) + self._closing_tokens

    def _report_all_kept(self, input_ids: Tensor, attention_mask: Tensor | None) -> CompressionReport:
        crops = (input_ids == self.config.image_token_id).sum(-1, keepdim=True) // self.tokens_per_crop()
        real = torch.arange(int(crops.max()), device=crops.device) < crops
        patches, tokens = real * math.prod(self.vision_encoder().grid.shape), real * self.tokens_per_crop()
        keep = torch.ones_like(input_ids, dtype=torch.bool)
        mask = keep.long() if attention_mask is None else attention_mask
        return CompressionReport(patches, patches, tokens, tokens, keep, mask)

    def _prepare_call(
        self, compression: CompressionLike | None, inputs: dict[str, Any], generating: bool
    ) -> tuple[dict[str, Any], CompressionReport | None]:
        """The arguments for the uncompressed `forward` or `generate`, and a report if they have ids and images."""
        if inputs.get("pixel_values") is None:
            return inputs, None
        config, input_ids = self.config.resolve_compression(compression), inputs.get("input_ids")
        is_stored = self.training and self.crop_store is not None
        if (is_packed := inputs.get("segment_ids") is not None) and config.follows_question:
            raise ValueError('With compression="question" each question needs its own row, so segment_ids is refused')
        if not (config.is_active or is_stored or is_packed) or len(self._crops(inputs)) == 0:
            return inputs, None if input_ids is None else self._report_all_kept(
                input_ids, inputs.get("attention_mask")
            )
        if input_ids is None or inputs.get("inputs_embeds") is not None:
            raise ValueError('Compression needs input_ids. To pass inputs_embeds, set compression="none".')
        if config.follows_question and inputs.get("cache") is not None and inputs["cache"].get_seq_length():
            raise ValueError("A filled cache has the cells of another question. Pass the whole prompt and no cache.")
        short, report = self._compress(config, inputs, drop_padding=generating)
        _check_cache(inputs.get("cache"), input_ids == self.config.image_token_id, report, generating)
        return separate_segments(short) if is_packed else short, report

    @torch.no_grad()
    def generate(
        self,
        inputs: Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        *args: Any,
        compression: CompressionLike | None = None,
        **kwargs: Any,
    ) -> Any:
        """
        The stock `generate`, with images compressed once, under `compression` or else the config's setting.

        Sequences start with the caller's whole `input_ids`, while the cache holds only the kept tokens. With
        `return_dict_in_generate=True`, the output's `compression` is a [`CompressionReport`].
        """
        if inputs is not None:
            kwargs["input_ids"] = inputs
        if "past_key_values" in kwargs:
            kwargs["cache"] = kwargs.pop("past_key_values")
        config = self.config.resolve_compression(compression)

        def setting(name: str) -> Any:
            return generation_setting(name, kwargs, generation_config, self.generation_config)

        compressing = config.is_active and kwargs.get("pixel_values") is not None
        if compressing and setting("prefill_chunk_size") is not None:
            raise ValueError('prefill_chunk_size works only with compression="none"')
        input_ids = kwargs.get("input_ids")
        kwargs, report = self._prepare_call(config, kwargs, generating=True)
        if "input_ids" not in kwargs and input_ids is not None:
            kwargs["input_ids"] = input_ids
            # Given embeddings of another length than the ids, the stock method takes their length off these limits.
            if (length := kwargs["inputs_embeds"].shape[1]) != input_ids.shape[1]:
                for limit in ("max", "min"):
                    if setting(f"{limit}_length") and setting(f"{limit}_new_tokens") is None:
                        kwargs[f"{limit}_length"] = setting(f"{limit}_length") + length

        output = super().generate(None, generation_config, *args, compression=config, **kwargs)  # type: ignore[misc]
        if report is not None and isinstance(output, ModelOutput):
            output["compression"] = report
        return output


def _check_cache(cache: Cache | None, is_image: Tensor, report: CompressionReport, generating: bool) -> None:
    """Positions are fixed when a prompt is compressed, so a cache cannot take in images that it has not seen."""
    if cache is None or (cached := int(cache.get_seq_length())) == 0:
        return
    assert report.keep_mask is not None
    kept_images = SequencePruner(report.keep_mask, report.keep_mask).apply(is_image & report.keep_mask)
    if not generating or kept_images[:, cached:].any():
        raise ValueError("Compressed images cannot be added to a filled cache. Pass the whole prompt and no cache.")
