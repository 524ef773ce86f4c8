"""VisFocus (https://huggingface.co/papers/2407.12594)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from transformers import Cache, GenerationConfig, GenerationMixin, PreTrainedModel, T5EncoderModel
from transformers.modeling_outputs import BaseModelOutput, Seq2SeqLMOutput
from transformers.utils import ModelOutput, can_return_tuple
from transformers.utils.deprecation import deprecate_kwarg

from ...configuration.compression import CompressionLike
from ...configuration.visfocus import VisFocusConfig
from ...transformers_internals import from_config
from ..pretrained import AdapterFolderMixin, generation_setting
from .backbones import BACKBONES, SwinT5
from .swin import vilma_grid
from .vilma import PromptEmbeddings

_ENCODER_INPUTS = ("input_ids", "pixel_values", "attention_mask", "page_features", "output_vilma_attentions")
_RECORDING_FLAGS = ("output_attentions", "output_hidden_states")


@dataclass
class VisFocusEncoderOutput(BaseModelOutput):
    """
    The output of [`VisFocusForConditionalGeneration.encode`], whose `last_hidden_state` the decoder attends to.

    Args:
        attention_mask: The mask of `last_hidden_state`, (batch, length), if that includes a prompt.
        visual_features: The vision encoder's output, (batch, tokens, width).
        vilma_attentions: See [`VisFocusOutput`].
    """

    attention_mask: Tensor | None = None
    visual_features: Tensor | None = None
    vilma_attentions: tuple[Tensor, ...] | None = None


@dataclass
class VisFocusOutput(Seq2SeqLMOutput):
    """
    The output of a sequence-to-sequence language model, with the attention of the ViLMA layers.

    Args:
        vilma_attentions: With `output_vilma_attentions=True`, the attention from the page to the prompt in each of
            `config.vilma_stages`, (batch, heads, rows, columns, prompt length).
    """

    vilma_attentions: tuple[Tensor, ...] | None = None


class VisFocusEncoder(torch.nn.Module):
    """A view of `model` whose `forward` is its `encode`, which is what `generate` expects of an encoder."""

    main_input_name = "input_ids"

    def __init__(self, model: "VisFocusForConditionalGeneration") -> None:
        super().__init__()
        self.encode = model.encode

    def forward(self, **kwargs: Any) -> VisFocusEncoderOutput:
        """Run `encode` on those of a call's arguments that it takes."""
        names = (*_ENCODER_INPUTS, *_RECORDING_FLAGS)
        return self.encode(**{name: kwargs[name] for name in names if name in kwargs})


class VisFocusForConditionalGeneration(AdapterFolderMixin, PreTrainedModel, GenerationMixin):
    """
    VisFocus, an encoder-decoder whose vision encoder attends to the question through ViLMA layers.

    Its authors published no weights. Make a checkpoint with `inksift convert donut`, `swin-t5` or `visfocus`.

    Args:
        config: The model's configuration.
        compression: Only `none` is accepted, since VisFocus has no crops to compress.

    Example:

    ```python
    >>> from PIL import Image
    >>> from inksift import VisFocusForConditionalGeneration, VisFocusProcessor

    >>> processor = VisFocusProcessor.from_pretrained("out/visfocus")
    >>> model = VisFocusForConditionalGeneration.from_pretrained("out/visfocus")
    >>> inputs = processor(images=Image.open("invoice.png"), text="What is the total due?", return_tensors="pt")
    >>> print(processor.post_process_image_text_to_text(model.generate(**inputs, max_new_tokens=16)))
    ```
    """

    config: VisFocusConfig
    input_modalities = ("image", "text")
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _no_split_modules = ("ViLMA",)

    def __init__(self, config: VisFocusConfig, compression: CompressionLike | None = None) -> None:
        config.resolve_compression(compression)
        super().__init__(config)
        self.backbone = BACKBONES[config.vision_config.model_type](config)
        self.vision_model = self.backbone.vision_model(config)
        self.prompt_encoder = from_config(T5EncoderModel, config.prompt_config) if config.vilma_stages else None
        self.projector = self.backbone.build_projector()
        self.language_model = from_config(self.backbone.language_model, config.text_config)
        self.loss_type = "ForCausalLM"
        self.post_init()
        self._freeze()

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        """Load the model, and freeze its prompt encoder and, if the config says so, ViLMA's queries in merges."""
        loaded = super().from_pretrained(*args, **kwargs)
        # Loading makes every weight trainable again.
        (loaded[0] if isinstance(loaded, tuple) else loaded)._freeze()
        return loaded

    def _freeze(self) -> None:
        if self.prompt_encoder is not None:
            self.prompt_encoder.requires_grad_(False).eval()
        for stage, layer in self.vision_model.vilma.items():
            if self.config.freeze_merge_queries and int(stage) <= len(self.vision_model.merges):
                layer.q_proj.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        """Set the training mode of everything except the frozen prompt encoder, which stays in eval mode."""
        super().train(mode)
        if self.prompt_encoder is not None:
            self.prompt_encoder.eval()
        return self

    def get_input_embeddings(self) -> torch.nn.Module:
        """Return the language model's token embeddings, which are separate from the prompt encoder's."""
        return self.language_model.get_input_embeddings()

    def set_input_embeddings(self, value: torch.nn.Module) -> None:
        """Replace the language model's token embeddings with `value`."""
        self.language_model.set_input_embeddings(value)

    def get_output_embeddings(self) -> torch.nn.Module:
        """Return the language model's head."""
        return self.language_model.get_output_embeddings()

    def set_output_embeddings(self, value: torch.nn.Module) -> None:
        """Replace the language model's head with `value`."""
        self.language_model.set_output_embeddings(value)

    def get_encoder(self, modality: str | None = None) -> torch.nn.Module:
        """Return the vision encoder for the `modality` `"image"`, and by default all that runs before the decoder."""
        return VisFocusEncoder(self) if modality is None else super().get_encoder(modality)

    def resize_token_embeddings(self, *args: Any, **kwargs: Any) -> torch.nn.Embedding:
        """Resize the embeddings as usual, and the frozen prompt encoder's too if it reads the same ids."""
        embeddings = super().resize_token_embeddings(*args, **kwargs)
        if self.prompt_encoder is not None and isinstance(self.backbone, SwinT5):
            self.prompt_encoder.resize_token_embeddings(embeddings.num_embeddings)
            self._freeze()
        return embeddings

    def set_image_size(self, size: Sequence[int]) -> None:
        """
        Adapt the model to pages of `size`, (height, width), by resampling ViLMA's position embeddings.

        Give the image processor the same size.
        """
        self.config.check_image_size(size)
        self.config.vision_config.image_size = list(size)
        for stage, layer in self.vision_model.vilma.items():
            layer.resize_positions(vilma_grid(self.config, int(stage)))

    def get_page_features(self, pixel_values: Tensor) -> Tensor:
        """
        Run the part of the vision encoder that no question affects, so that several calls can share it.

        Args:
            pixel_values: The pages, (batch, channels, height, width), at `config.image_size`.

        Returns:
            A grid of tokens, (batch, rows, columns, width), to pass as `page_features`.
        """
        expected = (self.config.vision_config.num_channels, *self.config.image_size)
        if pixel_values.shape[1:] != expected:
            raise ValueError(
                f"pixel_values has the image size {tuple(pixel_values.shape[1:])}, but the model needs {expected}. "
                "Use its processor, or call set_image_size."
            )
        return self.vision_model.encode_page(pixel_values.to(self.dtype))

    def encode(
        self,
        input_ids: Tensor | None = None,
        pixel_values: Tensor | None = None,
        attention_mask: Tensor | None = None,
        page_features: Tensor | None = None,
        output_vilma_attentions: bool = False,
        **kwargs: Any,
    ) -> VisFocusEncoderOutput:
        """
        Run everything before the decoder: the prompt encoder, the vision encoder, the projector and any text encoder.

        The arguments are described in `forward`. Pass the result to `forward` or `generate` as `encoder_outputs`.
        """
        if page_features is None:
            if pixel_values is None:
                raise ValueError("VisFocus needs pixel_values or page_features")
            page_features = self.get_page_features(pixel_values)
        prompt = guide = None
        if input_ids is not None:
            if len(page_features) not in (1, len(input_ids)):
                raise ValueError(f"There are {len(page_features)} images for {len(input_ids)} prompts")
            prompt = input_ids, torch.ones_like(input_ids) if attention_mask is None else attention_mask
        if self.prompt_encoder is not None:
            if prompt is None:
                raise ValueError("The ViLMA layers need a prompt: pass input_ids")
            with torch.no_grad():
                guide = PromptEmbeddings(
                    self.prompt_encoder(*prompt, return_dict=True).last_hidden_state, prompt[1].bool()
                )

        features, attentions = self.vision_model(page_features, guide)
        features = features if input_ids is None else features.expand(len(input_ids), -1, -1)
        dropped = self.training and self.config.prompt_dropout > 0 and torch.rand(()) < self.config.prompt_dropout
        prompt = prompt if self.config.prompt_in_encoder and not dropped else None
        output, mask = self.backbone.encode(self.language_model, self.projector(features), prompt, **kwargs)
        return VisFocusEncoderOutput(
            last_hidden_state=output.last_hidden_state,
            hidden_states=output.hidden_states,
            attentions=output.attentions,
            attention_mask=mask,
            visual_features=features,
            vilma_attentions=attentions if output_vilma_attentions else None,
        )

    def prepare_decoder_input_ids_from_labels(self, labels: Tensor) -> Tensor:
        """Shift `labels`, (batch, length), one step right after the start token, and replace -100 with padding."""
        shifted = torch.nn.functional.pad(labels[:, :-1], (1, 0), value=self.config.decoder_start_token_id)
        return shifted.masked_fill(shifted < 0, self.config.pad_token_id)

    @can_return_tuple
    @deprecate_kwarg("past_key_values", "5.40.0", new_name="cache")
    def forward(
        self,
        input_ids: Tensor | None = None,
        pixel_values: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        decoder_position_ids: Tensor | None = None,
        page_features: Tensor | None = None,
        encoder_outputs: VisFocusEncoderOutput | None = None,
        cache: Cache | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        output_vilma_attentions: bool = False,
        compression: CompressionLike | None = None,
        **kwargs: Any,
    ) -> VisFocusOutput:
        """
        Encode the pages under their prompts, and run the decoder.

        Arguments that are not listed are those of any encoder-decoder model in Transformers.

        Args:
            input_ids: The prompts, (batch, length), padded on either side.
            pixel_values: The pages, (batch, channels, height, width). A single page is shared by all the prompts.
            page_features: The result of `get_page_features`, in place of `pixel_values`.
            encoder_outputs: The result of `encode`, in place of all the above.
            labels: The token to predict at each of the decoder's positions, or -100, (batch, answer length).
            output_vilma_attentions: Whether to return the attention from each part of the page to the prompt.
            compression: Only `none` is accepted.

        Returns:
            A [`VisFocusOutput`] with the logits, (batch, answer length, vocabulary), and the loss if there are labels.
        """
        if compression is not None:
            self.config.resolve_compression(compression)
        flags = {name: kwargs[name] for name in _RECORDING_FLAGS if name in kwargs}
        memory = encoder_outputs or self.encode(
            input_ids, pixel_values, attention_mask, page_features, output_vilma_attentions, **flags
        )
        if decoder_input_ids is None:
            if labels is None:
                raise ValueError(
                    "VisFocus is an encoder-decoder, so it needs decoder_input_ids or labels. For "
                    "label_smoothing_factor, list the VisFocusCollator among the trainer's callbacks."
                )
            decoder_input_ids = self.prepare_decoder_input_ids_from_labels(labels)
        self._room_after(decoder_input_ids.shape[1] - 1)  # Raises if there is none.
        if decoder_position_ids is None and decoder_attention_mask is not None and decoder_attention_mask.ndim == 2:
            decoder_position_ids = _positions(decoder_attention_mask)[:, -decoder_input_ids.shape[1] :]

        decoder_inputs = decoder_input_ids, decoder_attention_mask, decoder_position_ids
        output, hidden_states, attentions = self.backbone.decode(
            self.language_model, memory, *decoder_inputs, cache=cache, use_cache=use_cache, return_dict=True, **flags
        )
        loss = None
        if labels is not None:
            vocabulary = output.logits.shape[-1]
            loss = self.loss_function(output.logits, labels, vocabulary, shift_labels=labels.contiguous(), **kwargs)
        return VisFocusOutput(
            loss=loss,
            logits=output.logits,
            cache=output.cache,
            decoder_hidden_states=hidden_states,
            decoder_attentions=attentions,
            cross_attentions=output.cross_attentions,
            encoder_last_hidden_state=memory.last_hidden_state,
            encoder_hidden_states=memory.hidden_states,
            encoder_attentions=memory.attentions,
            vilma_attentions=memory.vilma_attentions,
        )

    def _room_after(self, length: int) -> int | None:
        """
        Return how many more tokens the decoder's position embeddings allow after `length`, and raise if none.

        The result is `None` for a decoder without such a limit.
        """
        limit = self.backbone.max_answer_positions
        if limit is not None and length >= limit:
            raise ValueError(f"the question and answer need over {length} tokens; this model's limit is {limit}")
        return None if limit is None else limit - length

    @torch.no_grad()
    def generate(
        self, inputs: Tensor | None = None, generation_config: GenerationConfig | None = None, **kwargs: Any
    ) -> Any:
        """
        Run `encode` once for all beams, and then the stock `generate`.

        For Donut's decoder, `max_new_tokens` is capped at the number of positions that are left.

        Args:
            inputs: The `pixel_values` if it is floating point, and otherwise the `input_ids`.
            generation_config: The generation settings, as in the stock method.
            **kwargs: The processor's outputs, other arguments of `forward`, and any argument of the stock method.

        Returns:
            What the stock method returns. With `output_vilma_attentions=True` and `return_dict_in_generate=True`, the
            output also has `vilma_attentions`.
        """
        self.config.resolve_compression(kwargs.pop("compression", None))
        configs = generation_config, self.generation_config
        given = {name: kwargs.pop(name) for name in _ENCODER_INPUTS if name in kwargs}
        if inputs is not None:
            given["pixel_values" if inputs.is_floating_point() else "input_ids"] = inputs
        flags = {name: generation_setting(name, kwargs, *configs) for name in _RECORDING_FLAGS}
        memory = kwargs.pop("encoder_outputs", None) or self.encode(**given, **flags)

        prefix = kwargs.get("decoder_input_ids")
        if prefix is not None:
            # Otherwise a start token would go before a prefix that opens with padding or with a task token.
            kwargs["decoder_start_token_id"] = prefix[:, 0].tolist()
        room = self._room_after(1 if prefix is None else prefix.shape[1])
        if room is not None and (generation_setting("max_new_tokens", kwargs, *configs) or 0) > room:
            kwargs["max_new_tokens"] = room

        if kwargs.get("assistant_model") is not None:
            # An assistant runs its own encoder on them.
            kwargs |= given
        # Beam search expands the fields in place, so it gets a copy that leaves the caller's output unchanged.
        expandable = VisFocusEncoderOutput(**{key: memory[key] for key in memory if key != "visual_features"})
        output = super().generate(generation_config=generation_config, encoder_outputs=expandable, **kwargs)
        if isinstance(output, ModelOutput) and memory.vilma_attentions is not None:
            output["vilma_attentions"] = memory.vilma_attentions
        return output

    def prepare_inputs_for_generation(self, input_ids: Tensor, **kwargs: Any) -> dict[str, Any]:
        """Prepare a step's inputs as usual, with positions that leave out the padding before a decoder's prompt."""
        if kwargs.get("decoder_attention_mask") is not None:
            kwargs["decoder_position_ids"] = _positions(kwargs["decoder_attention_mask"])
        return super().prepare_inputs_for_generation(input_ids, **kwargs)


def _positions(mask: Tensor) -> Tensor:
    return (mask.long().cumsum(-1) - 1).clamp(min=0)
