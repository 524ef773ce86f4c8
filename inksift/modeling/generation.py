"""The mixin that lets the stock `generate` run a host whose base model drops tokens."""

from typing import Any

import torch
from torch import Tensor
from transformers import Cache, GenerationConfig
from transformers.masking_utils import create_masks_for_generate
from transformers.utils import ModelOutput
from transformers.utils.deprecation import deprecate_kwarg
from transformers.utils.generic import is_flash_attention_requested

from ..configuration.compression import CompressionLike
from ..transformers_internals import CacheLengthMixin
from .compression.outputs import EncodedImages
from .compression.sequence import KeptTokens, tokens_seen
from .host import CompressionHostMixin, pop_images
from .pretrained import CompressionSettingMixin, generation_setting

# With these, `generate` drafts tokens and checks them in one pass.
DRAFTING = ("assistant_model", "assistant_early_exit", "prompt_lookup_num_tokens")


class CompressedGenerationMixin(CompressionSettingMixin, CacheLengthMixin):
    """A mixin for a language-modelling head on a [`CompressionHostMixin`]. List it first among the model's bases."""

    model: Any
    generation_config: GenerationConfig

    @property
    def host(self) -> CompressionHostMixin:
        """The base model. Unlike `model` and `base_model`, this name also reaches it through a `PeftModel`."""
        return self.model

    @deprecate_kwarg("past_key_values", "6.0.0", new_name="cache")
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
        Encode and compress the images once, for all beams and steps, and run the stock `generate`.

        Args:
            inputs: The prompts' ids, (batch, length), unless they are passed as `input_ids`.
            generation_config: The generation settings, as in the stock method.
            compression: A name or a [`CompressionConfig`] for this call, in place of the config's setting.
            **kwargs: The processor's outputs, and any other argument of the stock method.

        Returns:
            What the stock method returns. With `return_dict_in_generate=True`, the output's `compression` is a
            [`CompressionReport`]. Its cache holds only the kept tokens, and can be passed back with `sequences`.
        """
        if inputs is not None:
            kwargs["input_ids"] = inputs
        config = self.config.resolve_compression(compression)
        seen = tokens_seen(kwargs.get("cache"))
        images = pop_images(kwargs)
        if "pixel_values" in images:
            if kwargs.get("mm_encoder_outputs"):
                raise ValueError("Pass only one of pixel_values and mm_encoder_outputs")
            prompts = self.host.embed_prompts(*_unread(kwargs, seen))
            # A later turn may pass the pixels of images that are in the cache already.
            if prompts.is_image.any() or not seen:
                mask = kwargs.get("attention_mask")
                kwargs["mm_encoder_outputs"] = {"image": self.host.encode_images(config, prompts, images, mask)}

        encoded = _compressed_images(kwargs)
        is_shortened = seen > 0 and KeptTokens.of(kwargs["cache"]) is not None
        if is_shortened and config.follows_question:
            raise ValueError("cache has the cells of another question. Pass the whole prompt and no cache.")
        for name in DRAFTING if seen else ():
            if generation_setting(name, kwargs, generation_config, self.generation_config):
                raise ValueError(f"{name} cannot go on from a filled cache. Pass the whole prompt and no cache.")
        is_chunked = generation_setting("prefill_chunk_size", kwargs, generation_config, self.generation_config)
        if is_chunked and (is_shortened or (encoded is not None and config.is_active)):
            raise ValueError('prefill_chunk_size works only with compression="none"')

        if encoded is not None:
            # Beams repeat its tokens in place, so they get a copy.
            kwargs["mm_encoder_outputs"] = {"image": EncodedImages(**encoded)}
        output = super().generate(None, generation_config, *args, **kwargs)  # type: ignore[misc]
        if encoded is not None and isinstance(output, ModelOutput):
            output["compression"] = encoded.compression
        return output

    def prepare_inputs_for_generation(
        self,
        input_ids: Tensor,
        next_sequence_length: int | None = None,
        cache: Cache | None = None,
        inputs_embeds: Tensor | None = None,
        is_first_iteration: bool = False,
        **kwargs: Any,
    ) -> dict[str, Any]:
        """Prepare a step's inputs as usual, but do not feed again the tokens that were dropped from `cache`."""
        if is_first_iteration and next_sequence_length is not None and cache is not None:
            next_sequence_length -= tokens_seen(cache) - int(cache.get_seq_length())
        return super().prepare_inputs_for_generation(  # type: ignore[misc]
            input_ids,
            next_sequence_length=next_sequence_length,
            cache=cache,
            inputs_embeds=inputs_embeds,
            is_first_iteration=is_first_iteration,
            **kwargs,
        )

    def create_masks_for_generate(
        self, attention_mask: Tensor | None, cache: Cache, is_first_iteration: bool, **kwargs: Any
    ) -> Any:
        """Build a step's mask for the slots of a static cache, or leave that to `forward` where it is not compiled."""
        if is_first_iteration or is_flash_attention_requested(self.config):
            return attention_mask
        kept = KeptTokens.of(cache)
        if kept is not None:
            rows, length = kwargs["inputs_embeds"].shape[:2]
            if attention_mask is None:
                attention_mask = kept.columns.new_ones(rows, tokens_seen(cache) + length)
            attention_mask = kept.for_rows(rows).shorten_mask(attention_mask)
        return create_masks_for_generate(attention_mask=attention_mask, cache=cache, **kwargs)

    def cache_length(self, length: int, model_kwargs: dict[str, Any]) -> int:
        """Return the slots that a new static cache needs for sequences of `length` tokens, given the call's inputs."""
        encoded = _compressed_images(model_kwargs)
        if encoded is None or encoded.kept is None:
            return length
        # No row is longer than this after compression, even if it had no padding.
        return length - min(int((~row).sum()) for row in encoded.kept)


def _compressed_images(kwargs: dict[str, Any]) -> EncodedImages | None:
    encoded = (kwargs.get("mm_encoder_outputs") or {}).get("image")
    return encoded if isinstance(encoded, EncodedImages) else None


def _unread(kwargs: dict[str, Any], seen: int) -> list[Tensor | None]:
    """Return the arguments of `embed_prompts` for the tokens of a call that follow the `seen` ones in its cache."""
    ids, embeds, mask = (kwargs.get(name) for name in ("input_ids", "inputs_embeds", "attention_mask"))
    prompts = ids if embeds is None else embeds
    if prompts is None:
        raise ValueError("pixel_values need a prompt: pass input_ids")
    # As in the stock method, a mask that is longer than the prompts says that they have only the new tokens.
    count = (prompts if mask is None else mask).shape[1] - seen
    given = ids if embeds is None else None, embeds, kwargs.get("mm_token_type_ids")
    return [None if each is None else each[:, -count:] for each in given]
