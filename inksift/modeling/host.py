"""What a cropping model inherits to run compression inside `forward()` and `generate()`."""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import Cache, GenerationConfig
from transformers.utils import ModelOutput

from ..configuration.compression import CompressionConfig, CompressionLike
from .compression.blank_cache import BlankCropCache
from .compression.grid import PageLayout
from .compression.page import encode_page
from .compression.sequence import Shortening
from .compression.tower import VisionTower


@dataclass
class CompressionReport(ModelOutput):
    """
    What a call kept. Counts are (batch, crops), in the order of `pixel_values`, and 0 for a crop that is padding.

    Args:
        patches: The patches in each crop.
        patches_kept: Those that the vision tower computed.
        tokens: The image tokens of each crop.
        tokens_kept: Those that the decoder saw.
        keep_mask: The input tokens that the logits and the cache stand for, bool (batch, input length).
        attention_mask: The mask of the shortened, left-padded rows, (batch, kept length).
    """

    patches: Tensor | None = None
    patches_kept: Tensor | None = None
    tokens: Tensor | None = None
    tokens_kept: Tensor | None = None
    keep_mask: Tensor | None = None
    attention_mask: Tensor | None = None


class CompressionHostMixin:
    """Goes before the stock model among a host's bases. The host supplies the first four methods."""

    config: Any
    generation_config: GenerationConfig
    training: bool
    get_input_embeddings: Any

    def _tower(self) -> VisionTower:
        raise NotImplementedError

    def _real_crops(self, pixel_values: Tensor) -> Tensor:
        """Which of `pixel_values`, (batch, crops, channels, height, width), are not padding: bool (batch, crops)."""
        raise NotImplementedError

    def _page_layouts(self, input_ids: Tensor) -> list[PageLayout]:
        """The images of one prompt, (length,), in order."""
        raise NotImplementedError

    def _connect(self, features: Tensor) -> Tensor:
        """The connector: (crops, patches, width) to (crops, cells, decoder width)."""
        raise NotImplementedError

    @functools.cached_property
    def _blank_crops(self) -> BlankCropCache:
        return BlankCropCache()

    def _compress(
        self, pixel_values: Tensor, config: CompressionConfig, inputs: dict[str, Any], drop_padding: bool
    ) -> tuple[dict[str, Any], CompressionReport]:
        """Turns the other arguments of a call, `inputs`, into those of the stock model's shorter, text-only call."""
        inputs = dict(inputs)
        input_ids = inputs.pop("input_ids", None)
        if input_ids is None or inputs.get("inputs_embeds") is not None:
            raise ValueError('Compression needs input_ids. To pass inputs_embeds, set compression="none".')
        mask = inputs.get("attention_mask")
        mask = torch.ones_like(input_ids) if mask is None else mask
        if mask.shape != input_ids.shape:
            raise ValueError(f"attention_mask is {tuple(mask.shape)}, but input_ids is {tuple(input_ids.shape)}")

        real, tower = self._real_crops(pixel_values), self._tower()
        is_image = input_ids == self.config.image_token_id
        cells = tower.grid.cell_grid[0] * tower.grid.cell_grid[1]
        if (found := is_image.sum(-1).tolist()) != (needed := (real.sum(-1) * cells).tolist()):
            raise ValueError(f"The prompts have {found} image tokens, but their crops need {needed}")
        pixel_pad_mask = inputs.pop("pixel_attention_mask", None)
        if pixel_pad_mask is not None and not pixel_pad_mask.flatten(2).all(-1)[real].all():
            raise ValueError('Compression needs whole crops. To mask pixels, set compression="none".')

        embeds = self.get_input_embeddings()(input_ids)
        layouts = [layout for row in input_ids for layout in self._page_layouts(row)]
        crops = pixel_values[real].to(embeds).split([layout.crops for layout in layouts])
        pages = [
            encode_page(tower, pixels, layout, config, self._blank_crops, self.training)
            for pixels, layout in zip(crops, layouts, strict=True)
        ]
        features, computed, kept_cells = (torch.cat(parts) for parts in zip(*pages, strict=True))
        embeds = embeds.masked_scatter(is_image[..., None].to(embeds.device), self._connect(features).to(embeds))

        keep = (~is_image).masked_scatter(is_image, kept_cells.to(is_image.device))
        shortening = Shortening(keep & mask.bool() if drop_padding else keep, mask)
        inputs["inputs_embeds"] = shortening.apply(embeds)
        inputs["attention_mask"] = shortening.attention_mask
        inputs["position_ids"] = shortening.positions(config.positions == "renumbered", inputs.get("position_ids"))
        if inputs.get("labels") is not None:
            inputs["labels"] = shortening.labels(inputs["labels"])

        report = self._report_all_kept(real, mask)
        report.patches_kept = real.long().masked_scatter(real, computed.sum(-1).to(real.device))
        report.tokens_kept = real.long().masked_scatter(real, kept_cells.sum(-1).to(real.device))
        report.keep_mask, report.attention_mask = shortening.keep, shortening.attention_mask
        return inputs, report

    def _report_all_kept(self, real_crops: Tensor, attention_mask: Tensor) -> CompressionReport:
        grid = self._tower().grid
        patches = real_crops * (grid.shape[0] * grid.shape[1])
        tokens = patches // grid.cell_size
        keep = torch.ones_like(attention_mask, dtype=torch.bool)
        return CompressionReport(patches, patches, tokens, tokens, keep, attention_mask)

    def _prepare_call(
        self, compression: CompressionLike | None, inputs: dict[str, Any], generating: bool
    ) -> tuple[dict[str, Any], CompressionReport | None]:
        """The arguments for the stock `forward` or `generate`, and the report if the call has images."""
        pixel_values = inputs.get("pixel_values")
        if pixel_values is None:
            return inputs, None
        config = self.config.resolve_compression(compression)
        real = self._real_crops(pixel_values)
        if config.is_active and real.any():
            others = {name: value for name, value in inputs.items() if name != "pixel_values"}
            shortened, report = self._compress(pixel_values, config, others, drop_padding=generating)
            _check_cache(inputs.get("cache"), inputs["input_ids"] == self.config.image_token_id, report, generating)
            return shortened, report
        mask = inputs.get("attention_mask")
        if mask is None:
            tokens = inputs["inputs_embeds"] if inputs.get("input_ids") is None else inputs["input_ids"]
            mask = tokens.new_ones(tokens.shape[:2], dtype=torch.long)
        return inputs, self._report_all_kept(real, mask)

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
            values = (kwargs.get(name), getattr(generation_config, name, None), getattr(self.generation_config, name))
            return next((value for value in values if value is not None), None)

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
    kept_images = Shortening(report.keep_mask, report.keep_mask).apply(is_image & report.keep_mask)
    if not generating or kept_images[:, cached:].any():
        raise ValueError("Compressed images cannot be added to a filled cache. Pass the whole prompt and no cache.")
