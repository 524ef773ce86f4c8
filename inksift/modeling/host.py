"""The mixin that runs compression inside `forward()` and `generate()` of a host: a model that reads crops."""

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
from .compression.page import EncodedPages, encode_pages
from .compression.sequence import SequencePruner, separate_segments
from .compression.skipping import BlankCropCache
from .pretrained import COMPRESSION_TAG, AdapterFolderMixin, generation_setting
from .question_probe import EmbeddedPrompts, QuestionProbe, keep_for_questions

# The arguments that compression replaces with `inputs_embeds`.
_CONSUMED = ("input_ids", "pixel_values", "pixel_attention_mask", "image_layouts")


@dataclass
class CompressionReport(ModelOutput):
    """
    A record of how much of its images a call kept.

    The four counts are (batch, crops), in the order of `pixel_values`. A row with fewer crops is padded with 0.

    Args:
        patches: The number of patches in each crop.
        patches_kept: The number of patches that the vision encoder computed.
        tokens: The number of image tokens in each crop before compression.
        tokens_kept: The number of image tokens that the decoder saw.
        keep_mask: The input tokens that the logits and the cache cover, bool (batch, input length).
        attention_mask: The mask of the shortened, left-padded rows, (batch, kept length).
        origins: The original index of the patch at each position, (crops of all rows, patches). It is set only if
            single patches were selected and packed into cells.
    """

    patches: Tensor | None = None
    patches_kept: Tensor | None = None
    tokens: Tensor | None = None
    tokens_kept: Tensor | None = None
    keep_mask: Tensor | None = None
    attention_mask: Tensor | None = None
    origins: Tensor | None = None

    def of_row(self, row: int, length: int) -> "CompressionReport":
        """Return the report of one `row` of a right-padded batch, as if its `length` tokens had run alone."""
        crops = (self["patches"] > 0).sum(-1).tolist()
        counts = (self[name][row, None, : crops[row]] for name in ("patches", "patches_kept", "tokens", "tokens_kept"))
        keep = self["keep_mask"][row, None, :length]
        origins = None if self.origins is None else self.origins.split(crops)[row]
        return CompressionReport(*counts, keep, keep[keep][None].long(), origins)


class CompressionHostMixin(AdapterFolderMixin):
    """
    A mixin that adds compression to a vision-language model that reads crops.

    List it first among the model's bases, and implement `vision_encoder`, `page_layouts`, `_crops` and `_connect`. In
    its methods, `inputs` is a dict of a call's arguments, and `config` is the resolved compression.

    Args:
        config: The model's configuration.
        compression: A name or a [`CompressionConfig`] that replaces `config.compression`.
    """

    config: Any
    model: Any
    generation_config: GenerationConfig
    training: bool
    get_input_embeddings: Any
    # How many tokens the connector adds after a crop's cells. They are always kept.
    _closing_tokens = 0
    # The disk cache of the vision encoder's output, which is set while training with a frozen encoder.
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

    def train(self, mode: bool = True) -> Any:
        """Set the training mode. Training is on sheets, so `focus` becomes `sift`, which is saved with the result."""
        if mode:
            self.config.compression = self.config.compression.on_sheets()
        return super().train(mode)  # type: ignore[misc]

    def vision_encoder(self) -> VisionEncoder:
        """Return the model's vision encoder, wrapped in the interface that compression uses."""
        raise NotImplementedError

    def _crops(self, inputs: dict[str, Any]) -> Tensor:
        """Return the crops in `inputs` without padding, (crops, channels, height, width)."""
        raise NotImplementedError

    def page_layouts(self, inputs: dict[str, Any]) -> list[PageLayout]:
        """Return the layout of each image in `inputs`, in the order of their crops."""
        raise NotImplementedError

    def _connect(self, features: Tensor) -> Tensor:
        """Run the connector: (crops, patches, width) to (crops, cells + closing tokens, decoder width)."""
        raise NotImplementedError

    def layer_kwargs(self, is_image: Tensor) -> dict[str, Any]:
        """Return the arguments that tell a decoder layer about `is_image`, bool (batch, length). Most need none."""
        return {}

    def _encode_pages(self, config: CompressionConfig, inputs: dict[str, Any], like: Tensor) -> EncodedPages:
        """
        Encode all pages of a call together.

        The crops are cast to the dtype of `like`. They also go to its device if the encoder's weights are offloaded.
        """
        encoder, crops, layouts = self.vision_encoder(), self._crops(inputs), self.page_layouts(inputs)
        found, needed = int((inputs["input_ids"] == self.config.image_token_id).sum()), self.tokens_per_crop()
        if found != needed * len(crops):
            raise ValueError(f"The prompts have {found} image tokens, but their crops need {needed * len(crops)}")
        if (laid_out := sum(layout.crops for layout in layouts)) != len(crops):
            raise ValueError(f"The pages are laid out as {laid_out} crops, but pixel_values has {len(crops)}")
        weight = next(encoder.layers[0].parameters())
        crops = crops.to(like.device if weight.is_meta else weight.device, like.dtype)
        store = self.crop_store if self.training else CropMemory.in_use.get()
        # Activation checkpointing makes even a frozen encoder's embeddings require gradients, so turn those off.
        is_frozen = self.training and not any(each.requires_grad for each in self.model.vision_model.parameters())
        with torch.set_grad_enabled(torch.is_grad_enabled() and store is None and not is_frozen):
            return encode_pages(encoder, crops, layouts, config, self._blank_crops, self.training, store)

    def embed_prompts(self, config: CompressionConfig, inputs: dict[str, Any]) -> tuple[EmbeddedPrompts, EncodedPages]:
        """
        Embed the prompts in `inputs` with their images' tokens in place, without removing any token yet.

        Returns:
            The prompts, with a mask of the tokens that `config` keeps before any question narrows them, and the
            encoded pages.
        """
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
        """Turn `inputs` into the arguments of a shorter call on embeddings, and report what was kept."""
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
        """
        Prepare the single prompt in `inputs` for the `question` method.

        Returns:
            A probe that chooses cells for any question about the page, and a report of the cells that it chooses from.
        """
        (prompt, page), ids = self.embed_prompts(config, inputs), inputs["input_ids"]
        report = self._report(config, ids, page, SequencePruner(prompt.keep, torch.ones_like(ids)))
        return QuestionProbe(self, config, prompt, self.page_layouts(inputs)), report

    def _report(
        self, config: CompressionConfig, input_ids: Tensor, pages: EncodedPages, pruner: SequencePruner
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

    def tokens_per_crop(self) -> int:
        """Return the number of image tokens in an uncompressed crop, including its closing tokens."""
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
        """
        Apply the compression, if any, to the arguments of a call.

        Returns:
            The arguments for the underlying `forward` or `generate`, and a report if the call has ids and images.
        """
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
        Compress the images once, and run the stock `generate` on the shortened prompts.

        Args:
            inputs: The prompts' ids, (batch, length), unless they are passed as `input_ids`.
            generation_config: The generation settings, as in the stock method.
            compression: A name or a [`CompressionConfig`] for this call, in place of the config's setting.
            **kwargs: The processor's outputs, and any other argument of the stock method.

        Returns:
            What the stock method returns. Sequences start with the caller's whole `input_ids`, while the cache holds
            only the kept tokens. With `return_dict_in_generate=True`, the output's `compression` is a
            [`CompressionReport`].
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
            # If the embeddings and the ids differ in length, the stock method subtracts the embeddings' length from
            # these limits. Adding it first keeps their meaning.
            if (length := kwargs["inputs_embeds"].shape[1]) != input_ids.shape[1]:
                for limit in ("max", "min"):
                    if setting(f"{limit}_length") and setting(f"{limit}_new_tokens") is None:
                        kwargs[f"{limit}_length"] = setting(f"{limit}_length") + length

        output = super().generate(None, generation_config, *args, compression=config, **kwargs)  # type: ignore[misc]
        if report is not None and isinstance(output, ModelOutput):
            output["compression"] = report
        return output


def _check_cache(cache: Cache | None, is_image: Tensor, report: CompressionReport, generating: bool) -> None:
    """Refuse to add new images to a filled cache, since positions are fixed when a prompt is compressed."""
    if cache is None or (cached := int(cache.get_seq_length())) == 0:
        return
    assert report.keep_mask is not None
    kept_images = SequencePruner(report.keep_mask, report.keep_mask).apply(is_image & report.keep_mask)
    if not generating or kept_images[:, cached:].any():
        raise ValueError("Compressed images cannot be added to a filled cache. Pass the whole prompt and no cache.")
