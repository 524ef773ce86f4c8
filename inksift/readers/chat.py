"""The readers of the decoder-only models that support token compression: SmolVLM and DocOwl."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..modeling.compression import page as encoding
from ..modeling.compression.outputs import CompressionReport, EncodedImages
from ..modeling.compression.sequence import NO_COLUMN, KeptTokens
from ..modeling.decoder_attention import matrix_products
from ..modeling.host import pop_images, with_images
from ..modeling.packed_linear import int8_products
from ..modeling.question_probe import EmbeddedPrompts, QuestionProbe
from ..modeling.shared_rows import PreallocatedCache
from ..processing.prompts import encode_endings, encode_page_prompt
from ..processing.sheets import processor_arguments
from ..sifting.sheet import Sheet
from .cached import CachedReader, EncodedQuestion, PageQuestions, QuestionResult
from .generative import OWN_FEEDING, PROCESSOR_LOCK
from .lru_cache import digest_of
from .page_cache import PrefilledPage, ProbedPage
from .reader import Cost, Reading, ReadingOptions, Request

# SmolVLM and DocOwl both cut an unsifted page into about this many crops.
_CROPS_OF_A_PAGE = 13


class ChatReader(CachedReader):
    """The reader of decoder-only models with token compression. A sheet's questions share its key-value cache."""

    is_calibrated = True
    is_ocr_free = True

    def read_batch(self, requests: Sequence[Request]) -> list[list[list[Reading]]]:
        """Prefill the sheets that are not cached yet, and answer their questions from the caches."""
        options, state = requests[0].options, self.state()
        unfit = (*OWN_FEEDING, "token_healing", "cache_implementation")
        self._refuse(options, unfit, "whose questions go on from the page's cache; call the model's generate()")
        longest = max(len(each.questions) for each in requests)
        found = [list[list[Reading]]() for _ in requests]
        # Under the `question` method each question has a cache of its own, so a page's questions take turns.
        step = 1 if options.compression.follows_question else max(longest, 1)
        with matrix_products(options.compression.is_active):
            pages = self._pages(requests, state)
            for start in range(0, longest, step):
                rows = {
                    at: self._row(page, replace(request, questions=part))
                    for at, (page, request) in enumerate(zip(pages, requests, strict=True))
                    if (part := request.questions[start : start + step])
                }
                for (at, row), answered in zip(rows.items(), self._answer(list(rows.values())), strict=True):
                    found[at] += [_readings(each, row.page.cost) for each in answered]
        return found

    def page_inputs(self, sheet: Sheet, options: ReadingOptions, **kwargs: Any) -> dict[str, Tensor]:
        """
        Return the model's inputs for the prompt up to the end of the page, on the model's device.

        Args:
            sheet: The sheet to encode.
            options: The call's settings, of which `processor_kwargs` is used.
            kwargs: Further arguments for the processor.
        """
        kwargs |= processor_arguments(self.processor, sheet, options.processor_kwargs)
        with PROCESSOR_LOCK:
            return self._on_device(encode_page_prompt(self.processor, sheet.image, **kwargs))

    def _image_tokens(self, sheet: Sheet) -> float:
        tiles = sheet.image.width * sheet.image.height / self.model.config.vision_config.image_size**2
        return (tiles + 1 if sheet.is_fitted else _CROPS_OF_A_PAGE) * self.model.host.tokens_per_crop()

    def _pages(self, requests: Sequence[Request], state: str) -> list[PrefilledPage | ProbedPage]:
        options = requests[0].options
        settings = digest_of((options.compression, options.processor_kwargs, options.autocast, state))
        keys = [(each.sheet.digest, settings) for each in requests]
        return self._kept_or_made(
            requests, keys, lambda some: self._prefill([requests[at].sheet for at in some], options)
        )

    def _prefill(self, sheets: Sequence[Sheet], options: ReadingOptions) -> list[Any]:
        """Prefill `sheets`. A CPU takes one at a time, since a batch would only cost it padding and memory."""
        if options.compression.follows_question:
            return [self._probed(self.page_inputs(sheet, options), options) for sheet in sheets]
        batches = [sheets] if encoding.packs_crops(self.device) else [[sheet] for sheet in sheets]
        return [page for batch in batches for page in self._prefilled(batch, options)]

    def _probed(self, inputs: dict[str, Tensor], options: ReadingOptions) -> ProbedPage:
        host, images = self.model.host, pop_images(dict(inputs))
        prompts = host.embed_prompts(inputs["input_ids"])
        encoded = host.encode_images(options.compression.before_question(), prompts, images)
        embeds = with_images(prompts.embeds, prompts.is_image, encoded)
        prompt = EmbeddedPrompts(embeds, prompts.is_image, encoded.compression.keep_mask)
        probe = QuestionProbe(host, options.compression, prompt, host.page_layouts(prompts, images))
        return ProbedPage(inputs["input_ids"], encoded, probe, _cost(encoded.compression, 0, []))

    def _for_question(self, page: ProbedPage, ending: Tensor) -> PrefilledPage:
        """Prefill `page` with only the image tokens that the question in `ending`, (1, length), selects."""
        keep = page.probe.choose(ending)
        cache = PreallocatedCache()
        kept = keep[page.probe.prompt.is_image]
        images = EncodedImages(**{**page.images, "kept": (kept,)})
        self.model(page.ids, mm_encoder_outputs={"image": images}, cache=cache, use_cache=True, logits_to_keep=1)
        ids = page.ids[keep][None]
        position = ids.shape[1] if images.renumbered else page.ids.shape[1]
        return PrefilledPage(ids, cache, replace(page.cost, tokens_kept=int(kept.sum())), position)

    def _prefilled(self, sheets: Sequence[Sheet], options: ReadingOptions) -> list[PrefilledPage]:
        """Prefill `sheets` as one batch, and give each page its own cache."""
        prompts = [self.page_inputs(sheet, options) for sheet in sheets]
        cache = PreallocatedCache()
        host = self.model.host
        pages = []
        # An excerpt has too few tokens for 8-bit products to repay their rounding.
        is_excerpt = any(sheet.text for sheet in sheets)
        with int8_products(bool(options.compression.int8) and not is_excerpt):
            output = self.model(
                **_padded(prompts), compression=options.compression, cache=cache, use_cache=True, logits_to_keep=1
            )
        report, record = output.compression, KeptTokens.of(cache)
        record = record or KeptTokens.everything(len(prompts), self.device)
        columns = record.columns_up_to(report.keep_mask.shape[1])
        for row, inputs in enumerate(prompts):
            length = inputs["input_ids"].shape[1]
            is_own = (columns[row] != NO_COLUMN) & (columns[row] < length)
            ids = inputs["input_ids"][:, columns[row, is_own]]
            own = cache if len(prompts) == 1 else cache.part(row, is_own.nonzero()[:, 0])
            (layout,) = host.page_layouts(host.embed_prompts(inputs["input_ids"]), inputs)
            position = length - int(record.closed_gaps[row])
            pages.append(PrefilledPage(ids, own, _cost(report, row, layout.tiles), position))
        return pages

    def _row(self, ready: PrefilledPage | ProbedPage, request: Request) -> PageQuestions:
        questions, options = request.questions, request.options
        prompts = options.prompts(map(request.sheet.prompt, questions), self.model.config.answer_instruction)
        with PROCESSOR_LOCK:
            endings = encode_endings(self.processor, prompts)
        scored = self._token_ids(questions) if options.score_questions else [[] for _ in questions]
        page = self._for_question(ready, ready.ids.new_tensor(endings)) if isinstance(ready, ProbedPage) else ready
        patterns = map(options.patterns.get, questions)
        return PageQuestions(
            page, [EncodedQuestion(*each) for each in zip(endings, patterns, scored, strict=True)], request
        )


class Idefics3Reader(ChatReader):
    """
    A `ChatReader` for SmolVLM and other Idefics3 models, with faster image preprocessing.

    After cropping, the stock image processor copies a page six times, in up to 64 bits a value. A lookup table gives
    the same values.
    """

    is_ocr_free = False

    def page_inputs(self, sheet: Sheet, options: ReadingOptions, **kwargs: Any) -> dict[str, Tensor]:
        """Normalize the pixels by table lookup, unless the call's processor arguments might change their values."""
        if kwargs or options.processor_kwargs.keys() - {"size", "do_resize", "sift", "print_size"}:
            return super().page_inputs(sheet, options, **kwargs)
        stock = functools.partial(
            super().page_inputs, sheet, options, do_rescale=False, do_normalize=False, do_pad=False
        )
        settings = repr((self.processor.image_processor, self.processor.chat_template, self.device, self.model.dtype))
        if sheet.global_view is None:
            inputs = stock()
        else:
            # The prompt depends only on the grid of crops.
            ids = self.cache.by_processor.get((settings, sheet.image.size), lambda: stock()["input_ids"])
            inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "pixel_values": self._crops(sheet)}
        crops, table = inputs["pixel_values"], self.cache.by_processor.get(settings, self._pixel_table)
        inputs["pixel_values"] = pixels = table.new_empty(crops.shape)
        for crop, levels in zip(pixels[0], crops[0], strict=True):
            torch.gather(table, 1, levels.flatten(1).long(), out=crop.flatten(1))
        return inputs

    def _crops(self, sheet: Sheet) -> Tensor:
        """Return the tiles of a fitted sheet, followed by its global view: uint8 (1, crops, 3, side, side)."""
        whole, view = (torch.from_numpy(np.array(each)).to(self.device) for each in (sheet.image, sheet.global_view))
        side = len(view)
        tiles = whole.unfold(0, side, side).unfold(1, side, side).flatten(0, 1)
        return torch.cat([tiles, view.permute(2, 0, 1)[None]])[None]

    def _pixel_table(self) -> Tensor:
        """Return the image processor's output for each 8-bit value of each channel: (3, 256)."""
        ramp = Image.fromarray(np.arange(256, dtype=np.uint8).reshape(16, 16)).convert("RGB")
        unscaled = {"do_resize": False, "do_image_splitting": False, "max_image_size": {"longest_edge": 16}}
        levels = self.processor.image_processor(ramp, **unscaled, return_tensors="pt")["pixel_values"]
        return levels.view(3, 256).to(self.device, self.model.dtype)


def _readings(result: QuestionResult, cost: Cost) -> list[Reading]:
    return [Reading(each.text, each.probability, sum(result.fit), cost, each.truncated) for each in result.answers]


def _cost(report: CompressionReport, row: int, tiles: list[int]) -> Cost:
    counts = {name: int(report[name][row].sum()) for name in ("patches", "patches_kept", "tokens", "tokens_kept")}
    return Cost(**counts, crop_shares=tuple((report["tokens_kept"] / report["tokens"])[row, tiles].tolist()))


def _padded(prompts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Join `prompts` into a batch. Right padding keeps every token's position, and Idefics3 skips all-zero crops."""
    if len(prompts) == 1:
        return prompts[0]
    batch = {name: pad_sequence([each[name][0] for each in prompts], batch_first=True) for name in prompts[0]}
    if prompts[0]["pixel_values"].ndim == 4:
        # DocOwl's crops have no dimension for the batch.
        batch["pixel_values"] = torch.cat([each["pixel_values"] for each in prompts])
    return batch
