"""The mixin that runs compression inside the base model of a host: a model that reads crops."""

import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import Cache
from transformers.integrations.fsdp import is_fsdp_managed_module
from transformers.modeling_outputs import BaseModelOutputWithPast, MultimodalBaseModelOutputWithPast
from transformers.utils import can_return_tuple, torch_compilable_check
from transformers.utils.deprecation import deprecate_kwarg

from ..configuration.compression import CompressionConfig, CompressionLike
from .compression.crop_cache import CropStore
from .compression.encoder import VisionEncoder
from .compression.grid import PageLayout
from .compression.outputs import CompressionReport, EncodedImages
from .compression.page import EncodedPages, encode_pages
from .compression.sequence import separate_segments
from .compression.shortening import Tokens, decode_kept
from .compression.skipping import BlankCropCache
from .pretrained import CompressionSettingMixin
from .question_probe import EmbeddedPrompts, keep_for_questions

# The arguments that describe `pixel_values`, in one host or the other.
IMAGE_ARGUMENTS = ("pixel_values", "pixel_attention_mask", "image_layouts")


class Prompts(NamedTuple):
    """
    The prompts of a call, before their images are put in.

    Args:
        embeds: The embeddings, (batch, length, width).
        is_image: Where the image token stands, bool (batch, length).
        ids: The token ids, (batch, length), unless the caller gave embeddings.
    """

    embeds: Tensor
    is_image: Tensor
    ids: Tensor | None


class CompressionHostMixin(CompressionSettingMixin):
    """
    A mixin that gives the base model of a vision-language model a `forward` with compression.

    The decoder runs on the kept tokens only, but every argument and output counts the caller's tokens. List it first
    among the model's bases, and implement `vision_encoder`, `page_layouts` and `_crops`. In its methods, `images` is a
    dict of a call's `IMAGE_ARGUMENTS`, and `config` is the resolved compression.

    Args:
        config: The model's configuration.
        compression: A name or a [`CompressionConfig`] that replaces `config.compression`.
    """

    vision_model: Any
    connector: Any
    text_model: Any
    get_image_features: Any
    get_input_embeddings: Any
    training: bool
    # How many tokens the connector adds after a crop's cells. They are always kept.
    closing_tokens = 0
    # The disk cache of the vision encoder's output, which is set while training with a frozen encoder.
    crop_store: CropStore | None = None

    def __init__(self, config: Any, compression: CompressionLike | None = None) -> None:
        super().__init__(config, compression)
        self._blank_crops = BlankCropCache()

    def train(self, mode: bool = True) -> Any:
        """Set the training mode. Training is on sheets, so `focus` becomes `sift`, which is saved with the result."""
        if mode:
            self.config.compression = self.config.compression.on_sheets()
        return super().train(mode)  # type: ignore[misc]

    def vision_encoder(self) -> VisionEncoder:
        """Return the model's vision encoder, wrapped in the interface that compression uses."""
        raise NotImplementedError

    def _crops(self, images: dict[str, Any]) -> Tensor:
        """Return the crops in `images` without padding, (crops, channels, height, width)."""
        raise NotImplementedError

    def page_layouts(self, prompts: Prompts, images: dict[str, Any]) -> list[PageLayout]:
        """Return the layout of each image, in the order of their crops."""
        raise NotImplementedError

    def layer_kwargs(self, is_image: Tensor | None) -> dict[str, Any]:
        """Return the arguments that tell a decoder layer about `is_image`, bool (batch, length). Most need none."""
        return {}

    def tokens_per_crop(self) -> int:
        """Return the number of image tokens in an uncompressed crop, including its closing tokens."""
        return math.prod(self.vision_encoder().grid.cell_grid) + self.closing_tokens

    def embed_prompts(
        self, input_ids: Tensor | None, inputs_embeds: Tensor | None = None, mm_token_type_ids: Tensor | None = None
    ) -> Prompts:
        """Return the prompts of a call, from the arguments of `forward` with these names."""
        if (input_ids is None) == (inputs_embeds is None):
            raise ValueError("Pass exactly one of input_ids and inputs_embeds")
        embed, image_token = self.get_input_embeddings(), self.config.image_token_id
        if input_ids is not None:
            return Prompts(embed(input_ids), input_ids == image_token, input_ids)
        assert inputs_embeds is not None
        if mm_token_type_ids is not None:
            return Prompts(inputs_embeds, mm_token_type_ids.bool(), None)
        placeholder = embed(torch.full((), image_token, device=inputs_embeds.device))
        return Prompts(inputs_embeds, (inputs_embeds == placeholder).all(-1), None)

    def encode_pages(self, config: CompressionConfig, prompts: Prompts, images: dict[str, Any]) -> EncodedPages:
        """Run the vision encoder on all pages of a call together, and choose their cells without the question."""
        encoder = self.vision_encoder()
        crops = self._crops(images)
        layouts = self.page_layouts(prompts, images)
        _check_count(prompts.is_image, self.tokens_per_crop() * len(crops))
        laid_out = sum(layout.crops for layout in layouts)
        if laid_out != len(crops):
            raise ValueError(f"The pages are laid out as {laid_out} crops, but pixel_values has {len(crops)}")
        # Every process must run a sharded layer equally often, but blank crops and probes depend on the page.
        if config.skip_blank and is_fsdp_managed_module(encoder.layers[0]):
            raise ValueError(f"compression: {config.to_string()} skips blank paper, which does not work under FSDP")
        weight = next(encoder.layers[0].parameters())
        crops = crops.to(prompts.embeds.device if weight.is_meta else weight.device, prompts.embeds.dtype)
        store = self.crop_store
        # Activation checkpointing makes even a frozen encoder's embeddings require gradients, so turn those off.
        is_frozen = self.training and not any(each.requires_grad for each in self.vision_model.parameters())
        with torch.set_grad_enabled(torch.is_grad_enabled() and store is None and not is_frozen):
            return encode_pages(encoder, crops, layouts, config, self._blank_crops, self.training, store)

    def encode_images(
        self,
        config: CompressionConfig,
        prompts: Prompts,
        images: dict[str, Any],
        attention_mask: Tensor | None = None,
        is_answer: Tensor | None = None,
    ) -> EncodedImages:
        """
        Turn a call's images into tokens for the decoder, and choose which of them to keep.

        Args:
            config: The resolved compression.
            prompts: The prompts that the images belong in.
            images: The call's `pixel_values`, and the arguments that describe them.
            attention_mask: A mask that ends with that of the prompts, (batch, at least their length).
            is_answer: See `forward`.
        """
        is_stored = self.training and self.crop_store is not None
        if not (config.is_active or is_stored) or len(self._crops(images)) == 0:
            given = {name: value for name, value in images.items() if name != "image_layouts"}
            output = self.get_image_features(**given, return_dict=True)
            _check_count(prompts.is_image, sum(map(len, output.pooler_output)))
            return self._with_choice(EncodedImages(**output), prompts.is_image, torch.ones_like(prompts.is_image))

        pages = self.encode_pages(config, prompts, images)
        encoded = EncodedImages(
            last_hidden_state=pages.features,
            pooler_output=list(self.connector(pages.features)),
            renumbered=config.positions == "renumbered",
        )
        kept_tokens = torch.nn.functional.pad(pages.kept_cells, (0, self.closing_tokens), value=True)
        keep = (~prompts.is_image).masked_scatter(prompts.is_image, kept_tokens.to(prompts.is_image.device))
        if config.follows_question:
            if self.training and is_answer is None:
                raise ValueError('compression="question" can be trained only with labels, which mark the answer')
            embedded = EmbeddedPrompts(with_images(prompts.embeds, prompts.is_image, encoded), prompts.is_image, keep)
            is_real = torch.ones_like(keep) if attention_mask is None else attention_mask[:, -keep.shape[1] :].bool()
            keep = keep_for_questions(self, config, embedded, self.page_layouts(prompts, images), is_real, is_answer)
        encoded = self._with_choice(encoded, prompts.is_image, keep, pages.computed_patches)
        if config.selects_tokens and config.unit == "patch":
            encoded["compression"]["origins"] = pages.origins
        return encoded

    def _with_choice(
        self, encoded: EncodedImages, is_image: Tensor, keep: Tensor, computed_patches: Tensor | None = None
    ) -> EncodedImages:
        """Add the tokens to `keep`, bool (batch, length), to `encoded`, with their report."""
        counts = is_image.sum(-1)
        tokens = self.tokens_per_crop()
        crops = counts[:, None] // tokens
        is_crop = torch.arange(int(crops.max()), device=crops.device) < crops
        patches = is_crop * math.prod(self.vision_encoder().grid.shape)
        report = CompressionReport(patches, patches, is_crop * tokens, is_crop * tokens, keep)
        if computed_patches is not None:
            report.patches_kept = patches.masked_scatter(is_crop, computed_patches.sum(-1).to(patches.device))
            report.tokens_kept = patches.masked_scatter(is_crop, keep[is_image].view(-1, tokens).sum(-1))
        return EncodedImages(**encoded, kept=keep[is_image].split(counts.tolist()), compression=report)

    @can_return_tuple
    @deprecate_kwarg("past_key_values", "5.40.0", new_name="cache")
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
        inputs_embeds: Tensor | None = None,
        mm_encoder_outputs: dict[str, Any] | None = None,
        mm_token_type_ids: Tensor | None = None,
        use_cache: bool | None = None,
        compression: CompressionLike | None = None,
        segment_ids: Tensor | None = None,
        is_answer: Tensor | None = None,
        **kwargs: Any,
    ) -> MultimodalBaseModelOutputWithPast:
        """
        Put the images into the prompts, and run the decoder on the tokens that compression keeps.

        Arguments that are not listed are those of any vision-language model in Transformers.

        Args:
            mm_encoder_outputs: In place of `pixel_values`, an earlier call's `image_outputs` under the key `"image"`.
                The result of `get_image_features` will do too, and is not compressed.
            mm_token_type_ids: With `inputs_embeds`, 1 at image positions and 0 at text, (batch, length).
            compression: A name or a [`CompressionConfig`] for this call, in place of the config's setting.
            segment_ids: For rows that pack several texts after a page, 0 for the page and then each text's number.
            is_answer: The tokens that carry loss, bool (batch, length). The method `question` must not read them.
            **kwargs: `pixel_values` with the arguments that describe them, and further arguments for the decoder.

        Returns:
            An output for all the caller's tokens, in which a dropped one repeats the last kept one's hidden states.
            Its `image_outputs.compression` says which were kept, and its cache holds only those.
        """
        prompts = self.embed_prompts(input_ids, inputs_embeds, mm_token_type_ids)
        images = pop_images(kwargs)
        encoded = (mm_encoder_outputs or {}).get("image")
        if "pixel_values" in images:
            config = self.config.resolve_compression(compression)
            if encoded is not None:
                raise ValueError("Pass only one of pixel_values and mm_encoder_outputs")
            if segment_ids is not None and config.follows_question:
                raise ValueError('With compression="question" each question needs its own row: segment_ids is refused')
            encoded = self.encode_images(config, prompts, images, attention_mask, is_answer)

        # Without images, only embeddings can hold their tokens.
        is_image = None if inputs_embeds is None else prompts.is_image
        tokens = Tokens(prompts.embeds, is_image, attention_mask, position_ids, segment_ids)
        keep, renumber = None, False
        if encoded is not None:
            is_image = prompts.is_image
            if encoded.get("kept") is not None:
                is_image, keep = encoded.places(is_image)
                renumber = bool(encoded.renumbered)
            tokens = tokens._replace(embeds=with_images(prompts.embeds, is_image, encoded), is_image=is_image)

        use_cache = getattr(self.config, "use_cache", None) if use_cache is None else use_cache
        decode = functools.partial(self._decode, cache=cache, use_cache=use_cache, return_dict=True, **kwargs)
        output = decode_kept(decode, tokens, cache, keep, renumber)
        return MultimodalBaseModelOutputWithPast(**output, image_outputs=encoded)

    def _decode(self, tokens: Tokens, **kwargs: Any) -> BaseModelOutputWithPast:
        mask, positions = tokens.attention_mask, tokens.position_ids
        if tokens.segment_ids is not None:
            mask, positions = separate_segments(tokens.segment_ids, *tokens.mask_and_positions(), tokens.embeds.dtype)
        kwargs |= self.layer_kwargs(tokens.is_image)
        return self.text_model(inputs_embeds=tokens.embeds, attention_mask=mask, position_ids=positions, **kwargs)


def pop_images(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Remove the `IMAGE_ARGUMENTS` from a call's `kwargs`, and return those that are not `None`."""
    given = {name: kwargs.pop(name, None) for name in IMAGE_ARGUMENTS}
    return {name: value for name, value in given.items() if value is not None}


def with_images(embeds: Tensor, is_image: Tensor, encoded: Any) -> Tensor:
    """Put the tokens of the `encoded` images into `embeds`, (batch, length, width), at `is_image`, (batch, length)."""
    tokens = torch.cat(list(encoded.pooler_output)).to(embeds)
    _check_count(is_image, len(tokens))
    return embeds.masked_scatter(is_image[..., None].to(embeds.device), tokens)


def _check_count(is_image: Tensor, needed: int) -> None:
    torch_compilable_check(
        is_image.sum() == needed,
        lambda: f"Image features and image tokens do not match, tokens: {is_image.sum()}, features: {needed}",
    )
