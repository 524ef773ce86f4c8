"""The reader of the decoder-only models, whose questions share a sheet's cache."""

import copy
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from ..configuration.compression import CompressionConfig
from ..modeling.decoder_attention import matrix_products, run_layers
from ..modeling.host import CompressionReport
from ..processing.prompts import encode_endings, encode_page_prompt
from ..processing.sheets import processor_arguments
from ..sifting.sheet import Sheet
from .generative import OWN_FEEDING, PROCESSOR_LOCK, GenerativeReader, attention_map
from .page_cache import PrefilledPage, ProbedPage
from .reader import Cost, Glance, Reading, ReadingOptions


class ChatReader(GenerativeReader):
    def read(self, sheet: Sheet, questions: Sequence[str], options: ReadingOptions) -> list[list[Reading]]:
        unfit = (*OWN_FEEDING, "cache_implementation", "token_healing")
        self._refuse(options, unfit, "whose questions go on from the page's cache; call the model's generate()")
        distinct = list(dict.fromkeys(questions))
        # Other generation arguments may count the padding in a batch, or follow a single sequence.
        is_plain = options.generate_kwargs.keys() <= {"max_new_tokens"} and self._beams(options) == 1
        step = options.batch_size if is_plain and not options.compression.follows_question else 1
        # A batch runs as long as its longest answer, and those with a pattern are short.
        kinds = ([each for each in distinct if (each in options.patterns) == is_held] for is_held in (True, False))
        batches = [kind[start : start + step] for kind in kinds for start in range(0, len(kind), step)]
        found: dict[str, list[Reading]] = {}
        with matrix_products(options.compression.is_active):
            page = self._page(sheet, options)
            for batch in batches:
                is_needed_again = batch is not batches[-1] or self.cache.pages.capacity > 0
                found |= zip(batch, self._read_batch(page, batch, options, is_needed_again), strict=True)
        return [found[question] for question in questions]

    def read_together(self, sheets: Sequence[Sheet], question: str, options: ReadingOptions) -> list[Reading]:
        kwargs = processor_arguments(self.processor, sheets[0], options.processor_kwargs)
        with PROCESSOR_LOCK:
            inputs = self._on_device(encode_page_prompt(self.processor, *(each.image for each in sheets), **kwargs))
        # The `question` method chooses among one page's cells, and a map of attention covers one page.
        if options.compression.follows_question:
            raise ValueError('together is not supported with compression="question"')
        with matrix_products(options.compression.is_active):
            page = self._prefilled(inputs, options)
            return next(self._read_batch(page, [question], replace(options, locate=False), is_needed_again=False))

    def locate(self, sheet: Sheet, question: str, answer: str, options: ReadingOptions) -> np.ndarray:
        with matrix_products(options.compression.is_active):
            ready = self._page(sheet, options)
            (ending,), (ids,) = self._endings([question], options), self._token_ids([f" {answer}"])
            page = ready.prefill(ending) if isinstance(ready, ProbedPage) else ready
            return self._attention(page, ending, ending.new_tensor(ids))

    def can_glance(self) -> bool:
        return True

    def glance(self, page: Image.Image, options: ReadingOptions) -> Glance:
        whole = replace(options, compression=self._keeping_all(options), processor_kwargs={})
        prompt, _ = self.model._embed(whole.compression, self.page_inputs(self._smallest_sheet(page), whole))
        return EmbeddedGlance(self, prompt.embeds.to("cpu", torch.bfloat16), prompt.is_image)

    def _keeping_all(self, options: ReadingOptions) -> CompressionConfig:
        """For a single crop, which has no tokens to spare."""
        is_whole = not (
            options.compression.skip_blank
            or options.compression.selects_tokens
            or options.compression.follows_question
        )
        return options.compression if is_whole else self.resolve_compression("none")

    def page_inputs(self, sheet: Sheet, options: ReadingOptions, **kwargs: Any) -> dict[str, Tensor]:
        """The model's inputs up to the end of the page."""
        kwargs |= processor_arguments(self.processor, sheet, options.processor_kwargs)
        with PROCESSOR_LOCK:
            return self._on_device(encode_page_prompt(self.processor, sheet.image, **kwargs))

    def _page(self, sheet: Sheet, options: ReadingOptions) -> PrefilledPage | ProbedPage:
        state = options.compression, options.processor_kwargs, sheet.is_fitted, self.state()
        return self.cache.pages.get(sheet.image, state, lambda: self._prefill(sheet, options))

    def _endings(self, questions: Sequence[str], options: ReadingOptions) -> list[Tensor]:
        """What completes the prompt for each question: (1, length)."""
        with PROCESSOR_LOCK:
            texts = options.prompts(questions, self.model.config.answer_instruction)
            return [torch.tensor([ids], device=self.device) for ids in encode_endings(self.processor, texts)]

    def _prefill(self, sheet: Sheet, options: ReadingOptions) -> PrefilledPage | ProbedPage:
        inputs, compression = self.page_inputs(sheet, options), options.compression
        if compression.follows_question:
            probe, report = self.model._probe(compression, inputs)
            return ProbedPage(inputs["input_ids"], probe, _cost(report, []), self.model._token_map(inputs, report))
        return self._prefilled(inputs, options)

    def _prefilled(self, inputs: dict[str, Tensor], options: ReadingOptions) -> PrefilledPage:
        output = self.model(**inputs, compression=options.compression, use_cache=True, logits_to_keep=1)
        report, (layout, *others) = output.compression, self.model._page_layouts(inputs)
        ids = inputs["input_ids"][report.keep_mask][None]
        if others:
            return PrefilledPage(ids, output.cache, _cost(report, []), ids.new_empty(0, 0))
        return PrefilledPage(ids, output.cache, _cost(report, layout.tiles), self.model._token_map(inputs, report))

    def _read_batch(
        self, ready: PrefilledPage | ProbedPage, questions: list[str], options: ReadingOptions, is_needed_again: bool
    ) -> Iterator[list[Reading]]:
        endings = self._endings(questions, options)
        page = ready.prefill(endings[0]) if isinstance(ready, ProbedPage) else ready
        fits: list[list[float]] = [[] for _ in questions]
        if options.ground or options.score_questions:
            fits = self._log_probabilities(page.cache, self._token_ids(questions))
        # Generating extends the cache, so the original serves only when nothing needs it afterwards.
        cache = copy.deepcopy(page.cache) if options.locate or (page is ready and is_needed_again) else page.cache
        cache.batch_repeat_interleave(max(self._beams(options), self._sequences(options)) * len(questions))
        generated = self._generate(options, questions, **_prompts(page, endings), cache=cache)
        gains = self._gains(questions, fits, options) if options.ground else [None] * len(questions)
        for answers, ending, fit, gain in zip(generated, endings, fits, gains, strict=True):
            look = functools.partial(self._attention, page, ending)
            yield [
                Reading(text, p, look(ids) if options.locate else None, sum(fit), page.cost, cut, gain)
                for text, p, ids, cut in answers
            ]

    def _gains(self, questions: list[str], fits: list[list[float]], options: ReadingOptions) -> list[float | None]:
        """Of questions whose tokens have the log-probabilities `fits`. The question mark tells nothing of a page."""
        whole = replace(options, compression=self._keeping_all(options), processor_kwargs={})

        def prefill() -> PrefilledPage:
            sheet = self._smallest_sheet(Image.new("RGB", (512, 512), "white"))
            return self._prefilled(self.page_inputs(sheet, whole), whole)

        def on_blank() -> list[list[float]]:
            blank = self.cache.blanks.get(None, state, prefill)
            return self._log_probabilities(blank.cache, self._token_ids(questions))

        state = whole.compression, options.compression.is_active, self.state()
        blanks = self.cache.blank_fits.get(None, (state, questions), on_blank)
        return [
            (sum(fit[:-1]) - sum(blank[:-1])) / max(len(fit) - 1, 1) for fit, blank in zip(fits, blanks, strict=True)
        ]

    def _beams(self, options: ReadingOptions) -> int:
        return self._setting("num_beams", options) or 1

    def _attention(self, page: PrefilledPage, ending: Tensor, tokens: Tensor) -> np.ndarray:
        """Where the decoder looked to write `tokens`, (new,), after `ending`, (1, length): (rows, columns)."""
        embeds = self.model.get_input_embeddings()(torch.cat([ending, tokens[None, :-1]], dim=1))
        layers = run_layers(self.model.get_decoder(), embeds, copy.deepcopy(page.cache), recorded=slice(None))
        return attention_map([layer[:, -len(tokens) :] for layer in layers], page.token_map)

    def _decode(self, tokens: Tensor) -> list[str]:
        return [text.removesuffix(".").rstrip() for text in super()._decode(tokens)]


@dataclass(frozen=True)
class EmbeddedGlance:
    """A prompt's `embeds`, (1, length, width), which take a fortieth of the room of its cache."""

    reader: ChatReader
    embeds: Tensor
    is_image: Tensor

    @property
    def size(self) -> int:
        return self.embeds.nbytes

    def fit(self, questions: Sequence[str]) -> list[list[float]]:
        model, cache = self.reader.model, DynamicCache()
        embeds = self.embeds.to(self.reader.device, model.dtype)
        run_layers(model.get_decoder(), embeds, cache, **model._layer_kwargs(self.is_image))
        return self.reader._log_probabilities(cache, self.reader._token_ids(questions))


class Idefics3Reader(ChatReader):
    """The stock steps after cropping copy a page six times, in up to 64 bits. A table gives the same values."""

    def page_inputs(self, sheet: Sheet, options: ReadingOptions, **kwargs: Any) -> dict[str, Tensor]:
        if options.processor_kwargs.keys() - {"size", "do_resize", "sift", "print_size"}:
            return super().page_inputs(sheet, options)
        inputs = super().page_inputs(sheet, options, do_rescale=False, do_normalize=False, do_pad=False)
        crops, table = inputs["pixel_values"], self._pixel_table().to(self.device, self.model.dtype)
        inputs["pixel_values"] = pixels = table.new_empty(crops.shape)
        for crop, levels in zip(pixels[0], crops[0], strict=True):
            torch.gather(table, 1, levels.flatten(1).long(), out=crop.flatten(1))
        return inputs

    def _pixel_table(self) -> Tensor:
        """What the image processor makes of each level of each channel: (3, 256)."""
        ramp = Image.fromarray(np.arange(256, dtype=np.uint8).reshape(16, 16)).convert("RGB")
        unscaled = {"do_resize": False, "do_image_splitting": False, "max_image_size": {"longest_edge": 16}}
        return self.processor.image_processor(ramp, **unscaled, return_tensors="pt")["pixel_values"].view(3, 256)


def _cost(report: CompressionReport, tiles: list[int]) -> Cost:
    counts = {name: int(report[name].sum()) for name in ("patches", "patches_kept", "tokens", "tokens_kept")}
    return Cost(**counts, crop_shares=tuple((report["tokens_kept"] / report["tokens"])[0, tiles].tolist()))


def _prompts(page: PrefilledPage, endings: list[Tensor]) -> dict[str, Any]:
    """A row for each of `endings`, (1, length). The padding comes after the page, whose cache all rows share."""
    ids = pad_sequence([ending[0] for ending in endings], batch_first=True, padding_value=-1, padding_side="left")
    ids = torch.cat([page.ids.expand(len(ids), -1), ids], dim=1)
    # A token that the prompt has anyway changes no repetition penalty.
    return {"input_ids": ids.where(ids >= 0, ids[:, -1:]), "attention_mask": (ids >= 0).long()}
