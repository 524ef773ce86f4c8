"""The two backbones of VisFocus: the paper's SwinV2 with T5, and Donut's Swin with mBART."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DonutSwinModel, MBartForCausalLM, Swinv2Model, T5ForConditionalGeneration, initialization
from transformers.modeling_outputs import BaseModelOutput

from ...configuration.visfocus import VisFocusConfig
from ...transformers_internals import initialize_again
from .swin import PromptGuidedSwin
from .swinv2_block import Swinv2Block, WindowAttention


class VisFocusSwinv2(PromptGuidedSwin, Swinv2Model):
    """The paper's vision encoder: SwinV2 with ViLMA layers, and with `Swinv2Block` in place of the stock blocks."""

    layernorm: nn.LayerNorm

    def __init__(self, config: VisFocusConfig) -> None:
        if config.vision_config.attention_probs_dropout_prob:
            raise ValueError("VisFocus's SwinV2 has no attention dropout: set attention_probs_dropout_prob to 0")
        super().__init__(config)
        window = config.vision_config.window_size
        for stage in self.encoder.layers:
            blocks = enumerate(stage.blocks)
            stage.blocks = nn.ModuleList(Swinv2Block(block, window, shifted=index % 2 == 1) for index, block in blocks)
        initialize_again(self)

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, WindowAttention):
            initialization.constant_(module.logit_scale, math.log(10))

    def vilma_alpha(self, config: VisFocusConfig, is_last: bool) -> float:
        """Return `config.vilma_alpha` for the last stage, and one half for the others."""
        return config.vilma_alpha if is_last else 0.5

    def reduce(self, merge: Any, cells: Tensor) -> Tensor:
        """Project the cells and then normalise them, which is SwinV2's order."""
        return merge.norm(merge.reduction(cells))

    def finish(self, hidden: Tensor) -> Tensor:
        """Apply SwinV2's final norm."""
        return self.layernorm(hidden)


class VisFocusDonutSwin(PromptGuidedSwin, DonutSwinModel):
    """Donut's Swin encoder with ViLMA layers."""

    def __init__(self, config: VisFocusConfig) -> None:
        super().__init__(config)
        initialize_again(self)

    def vilma_alpha(self, config: VisFocusConfig, is_last: bool) -> None:
        """
        Return `None`, which makes ViLMA a plain residual.

        No norm follows Donut's last stage, so a weighted mix could not start as the identity.
        """

    def reduce(self, merge: Any, cells: Tensor) -> Tensor:
        """Normalise the cells and then project them, which is the original Swin's order."""
        return merge.reduction(merge.norm(cells))


class SwinT5:
    """
    The paper's backbone, which joins SwinV2 to T5.

    T5's encoder reads the prompt, the visual tokens and the task tokens, in that order.
    """

    vision_model = VisFocusSwinv2
    language_model = T5ForConditionalGeneration

    def __init__(self, config: VisFocusConfig) -> None:
        self.config = config
        self.max_answer_positions: int | None = None

    def build_projector(self) -> nn.Module:
        """Build the two-layer MLP that maps visual tokens to T5's width."""
        width, dropout = self.config.text_config.d_model, self.config.projector_dropout
        return nn.Sequential(
            nn.Linear(self.config.vision_config.hidden_size, width),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(width, width, bias=False),
            nn.Dropout(dropout),
        )

    def encode(
        self, model: Any, visual: Tensor, prompt: tuple[Tensor, Tensor] | None, **kwargs: Any
    ) -> tuple[BaseModelOutput, Tensor | None]:
        """
        Run T5's encoder, to get the states that the decoder attends to.

        Args:
            model: The language model.
            visual: The projected visual tokens, (batch, tokens, width).
            prompt: The prompts' ids and attention mask, each (batch, length), or `None` to leave them out.
            **kwargs: Further arguments for the encoder.

        Returns:
            The encoder's output, and its attention mask if there is a prompt.
        """
        embed = model.get_input_embeddings()
        task_ids = torch.tensor(self.config.task_token_ids, dtype=torch.long, device=visual.device)
        embeds = torch.cat([visual, embed(task_ids.expand(len(visual), -1)).to(visual)], dim=1)
        if prompt is None:
            return model.encoder(inputs_embeds=embeds, **kwargs), None
        # Padding is moved to the left. Between the prompt and the image, it would change T5's relative distances.
        ids, mask = (values.gather(1, prompt[1].argsort(dim=1, stable=True)) for values in prompt)
        mask = nn.functional.pad(mask, (0, embeds.shape[1]), value=1)
        embeds = torch.cat([embed(ids).to(embeds), embeds], dim=1)
        return model.encoder(inputs_embeds=embeds, attention_mask=mask, **kwargs), mask

    def decode(
        self, model: Any, memory: Any, ids: Tensor, mask: Tensor | None, positions: Tensor | None, **kwargs: Any
    ) -> tuple[Any, Any, Any]:
        """
        Run the decoder and the head.

        Args:
            model: The language model.
            memory: The `VisFocusEncoderOutput` to attend to.
            ids: The decoder's input ids, (batch, length).
            mask: The decoder's attention mask.
            positions: The positions of `ids`. T5 ignores them, since its positions are relative.
            **kwargs: Further arguments for the language model, such as `cache`.

        Returns:
            The language model's output, followed by the decoder's hidden states and attentions from that output.
        """
        output = model(
            encoder_outputs=BaseModelOutput(memory.last_hidden_state),
            attention_mask=memory.attention_mask,
            decoder_input_ids=ids,
            decoder_attention_mask=mask,
            **kwargs,
        )
        return output, output.decoder_hidden_states, output.decoder_attentions


class Donut:
    """
    Donut's backbone, which joins its Swin to an mBART decoder. It has the same interface as `SwinT5`.

    The decoder attends to the visual tokens directly, and reads the question as the start of its own text.
    """

    vision_model = VisFocusDonutSwin
    language_model = MBartForCausalLM

    def __init__(self, config: VisFocusConfig) -> None:
        self.config = config
        self.max_answer_positions: int | None = config.text_config.max_position_embeddings

    def build_projector(self) -> nn.Module:
        """Build a linear map from the encoder's width to the decoder's, or the identity if they are equal."""
        widths = self.config.vision_config.hidden_size, self.config.text_config.hidden_size
        return nn.Identity() if widths[0] == widths[1] else nn.Linear(*widths)

    def encode(
        self, model: Any, visual: Tensor, prompt: tuple[Tensor, Tensor] | None, **kwargs: Any
    ) -> tuple[BaseModelOutput, None]:
        """Return the visual tokens unchanged and without a mask, since Donut has no text encoder."""
        return BaseModelOutput(visual), None

    def decode(
        self, model: Any, memory: Any, ids: Tensor, mask: Tensor | None, positions: Tensor | None, **kwargs: Any
    ) -> tuple[Any, Any, Any]:
        """Run mBART as `SwinT5.decode` runs T5, but with `ids` at the given `positions`, (batch, length)."""
        decoder, cache = model.model.decoder, kwargs.get("cache")
        assumed = torch.arange(ids.shape[1], device=ids.device) + (0 if cache is None else cache.get_seq_length())
        embeds = decoder.embed_tokens(ids)
        if positions is not None:
            # mBART accepts no position ids and counts left padding too. So the difference between the wanted position
            # embeddings and its own is added to the inputs.
            wanted, counted = (decoder.embed_positions(None, position_ids=each)[0] for each in (positions, assumed))
            embeds = embeds + (wanted - counted)
        output = model(
            inputs_embeds=embeds, attention_mask=mask, encoder_hidden_states=memory.last_hidden_state, **kwargs
        )
        return output, output.hidden_states, output.attentions


BACKBONES: dict[str, type[SwinT5] | type[Donut]] = {"swinv2": SwinT5, "donut-swin": Donut}
