"""The processor of VisFocus."""

import textwrap
from typing import Any

from PIL import Image, ImageDraw, ImageFont
from transformers import BatchFeature, ProcessorMixin
from transformers.image_transforms import to_pil_image
from transformers.image_utils import make_flat_list_of_images

from ..configuration.auto_import import AutoImportMixin
from ..configuration.defaults import PRINT_SIZE
from ..documents.document import load_page
from ..transformers_internals import kwargs_by_modality
from .prompts import encode_literally, warn_of_unknown_characters
from .sheets import sift_images

_IGNORED_LABEL = -100
_LINE_CHARACTERS = 60
# The model takes a bare question, and knows no roles or earlier turns. An answer belongs to the decoder, so it is no
# part of this text, which is the encoder's.
CHAT_TEMPLATE = """\
{%- if messages | map(attribute='role') | list not in (['user'], ['user', 'assistant']) -%}
  {{ raise_exception('VisFocus takes one message, with the page and the question of the user') }}
{%- elif messages[0].content is string -%}{{ messages[0].content }}
{%- else -%}{{ messages[0].content | selectattr('type', 'eq', 'text') | map(attribute='text') | join(' ') }}
{%- endif -%}
"""


class VisFocusProcessor(AutoImportMixin, ProcessorMixin):
    """
    Prepares pages, questions and training answers for VisFocus.

    Args:
        image_processor: Resizes a page to the model's image size.
        tokenizer: The language model's tokenizer.
        prompt_tokenizer: The prompt encoder's tokenizer, if it differs from `tokenizer`.
        decoder_prompt: For Donut, the text before and the text after the question, with which its decoder starts.
        answer_end: For Donut, the tag that closes an answer.
        render_question: Whether the question is also drawn above the page.
        chat_template: The Jinja template for conversations. The default takes one user message, and gives its text.

    Example:

    ```python
    >>> from PIL import Image
    >>> from inksift import VisFocusProcessor

    >>> processor = VisFocusProcessor.from_pretrained("out/visfocus")
    >>> page = Image.open("invoice.png")
    >>> inputs = processor(images=page, text="What is the total due?", return_tensors="pt")
    >>> labelled = processor(images=page, text="What is the total due?", text_target="$86.20", return_tensors="pt")
    ```
    """

    auto_import = ("AutoProcessor", "VisFocusProcessor")

    def __init__(
        self,
        image_processor: Any,
        tokenizer: Any,
        prompt_tokenizer: Any = None,
        decoder_prompt: list[str] | None = None,
        answer_end: str = "",
        render_question: bool = False,
        chat_template: str | None = None,
        **kwargs: Any,
    ) -> None:
        self.decoder_prompt, self.answer_end, self.render_question = decoder_prompt, answer_end, render_question
        prompt_tokenizer = tokenizer if prompt_tokenizer is None else prompt_tokenizer
        super().__init__(image_processor, tokenizer, prompt_tokenizer, chat_template=chat_template or CHAT_TEMPLATE)

    def __call__(
        self,
        images: Any = None,
        text: str | list[str] | None = None,
        text_target: str | list[str] | None = None,
        render_question: bool | None = None,
        split_special_tokens: bool = True,
        *,
        sift: bool = False,
        print_size: int = PRINT_SIZE,
        **kwargs: Any,
    ) -> BatchFeature:
        """
        Prepare pages, questions and answers for the model. At least one of the three must be given.

        Args:
            images: A page for each question, or one for them all.
            text: The bare questions.
            text_target: The answers to train on. They become `labels`, with -100 for padding.
            render_question: Overrides the processor's setting for this call.
            split_special_tokens: Turn it off to let the texts hold control tokens, such as T5's `<extra_id_0>`.
            sift: Whether each page is replaced by its sheet, which fills the model's image size.
            print_size: The height that a sheet's smaller text needs, in pixels. To reach it, a long receipt is cut
                into pieces that are placed side by side.
            kwargs: `return_tensors`, the padding and truncation of the questions, and the image processor's settings.

        Returns:
            `pixel_values` for the images, `input_ids` and `attention_mask` for the questions, and `labels` for the
            answers. With a `decoder_prompt`, questions also give `decoder_input_ids` and, unless there are answers,
            `decoder_attention_mask`.
        """
        if images is None and text is None and text_target is None:
            raise ValueError("Pass images, text or text_target")
        if sift:
            images, kwargs = sift_images(self, images, print_size, kwargs)
        options = kwargs_by_modality(self, **kwargs)
        questions, answers = ([texts] if isinstance(texts, str) else texts for texts in (text, text_target))
        data: dict[str, Any] = {}
        if images is not None:
            pages = make_flat_list_of_images(self.image_processor.fetch_images(images))
            pages = [page if _is_rgb(page) else load_page(page) for page in pages]
            if questions is not None and len(pages) not in (1, len(questions)):
                raise ValueError(f"There are {len(pages)} images for {len(questions)} questions")
            if questions is not None and (self.render_question if render_question is None else render_question):
                pairs = zip(pages * (len(questions) // len(pages)), questions, strict=True)
                pages = [_add_question_header(to_pil_image(page), question) for page, question in pairs]
            data |= self.image_processor(pages, **options["images_kwargs"])
        if questions is not None:
            data |= self._encode_questions(questions, split_special_tokens, options["text_kwargs"])
        data |= self._encode_for_decoder(questions, answers, split_special_tokens)
        return BatchFeature(data, tensor_type=options["text_kwargs"].get("return_tensors"))

    def _encode_questions(self, questions: list[str], literal: bool, options: dict[str, Any]) -> dict[str, Any]:
        # T5's encoder reads these ids too, so they must have any tokens that were added to its own tokenizer.
        tokenizer = self.tokenizer if self.decoder_prompt is None else self.prompt_tokenizer
        room = (options.get("max_length") or tokenizer.model_max_length) - 1 if options.get("truncation") else None
        ids = [[*_encode(tokenizer, question, literal)[:room], tokenizer.eos_token_id] for question in questions]
        names = ("padding", "padding_side", "max_length", "pad_to_multiple_of")
        padding = {"padding": False} | {name: options[name] for name in names if name in options}
        return dict(tokenizer.pad({"input_ids": ids}, return_attention_mask=True, verbose=False, **padding))

    def _encode_for_decoder(
        self, questions: list[str] | None, answers: list[str] | None, literal: bool
    ) -> dict[str, list[list[int]]]:
        tokenizer, pad = self.tokenizer, self.tokenizer.pad_token_id
        prefixes = None
        if self.decoder_prompt is not None and questions is not None:
            prefixes = [_encode(tokenizer, question, literal, *self.decoder_prompt) for question in questions]
        if answers is None:
            if prefixes is None:
                return {}
            mask = [[1] * len(prefix) for prefix in prefixes]
            return {
                "decoder_input_ids": _pad(prefixes, pad, left=True),
                "decoder_attention_mask": _pad(mask, 0, left=True),
            }

        if questions is not None and len(answers) != len(questions):
            raise ValueError(f"There are {len(answers)} answers for {len(questions)} questions")
        warn_of_unknown_characters(tokenizer, answers, "these labels teach the model to write <unk> instead")
        targets = [
            [*_encode(tokenizer, text, literal, "", self.answer_end), tokenizer.eos_token_id] for text in answers
        ]
        if prefixes is None:
            return {"labels": _pad(targets, _IGNORED_LABEL)}
        pairs = list(zip(prefixes, targets, strict=True))
        return {
            "decoder_input_ids": _pad([prefix + target[:-1] for prefix, target in pairs], pad),
            "labels": _pad(
                [[_IGNORED_LABEL] * (len(prefix) - 1) + target for prefix, target in pairs], _IGNORED_LABEL
            ),
        }

    def post_process_image_text_to_text(
        self, generated_outputs: Any, skip_special_tokens: bool = True, **kwargs: Any
    ) -> list[str]:
        """
        Decode the output of `generate` to one answer for each sequence.

        Args:
            generated_outputs: The token ids, (sequences, length).
            skip_special_tokens: Whether to remove padding, end tokens and Donut's prompt, and to show what the
                vocabulary cannot spell as U+FFFD.
            kwargs: Passed to the tokenizer's `decode`.
        """
        tokenizer, answers = self.tokenizer, []
        if not skip_special_tokens:
            return tokenizer.decode(generated_outputs, **kwargs)
        hidden = {tokenizer.pad_token_id, tokenizer.eos_token_id, tokenizer.bos_token_id}
        for ids in generated_outputs:
            text = tokenizer.decode([token for token in map(int, ids) if token not in hidden], **kwargs)
            if self.decoder_prompt is not None:
                text = text.rpartition(self.decoder_prompt[1][self.decoder_prompt[1].rfind("<") :])[2]
            text = text.partition(self.answer_end)[0] if self.answer_end else text
            answers.append(text.replace(str(tokenizer.unk_token), "\N{REPLACEMENT CHARACTER}").strip())
        return answers


def _is_rgb(page: Any) -> bool:
    """Return whether `page` is RGB. Donut's image processor converts nothing, and others turn transparency black."""
    return page.mode == "RGB" if isinstance(page, Image.Image) else page.ndim == 3 and 3 in page.shape[::2]


def _encode(tokenizer: Any, text: str, literal: bool, before: str = "", after: str = "") -> list[int]:
    if literal:
        return encode_literally(tokenizer, text, before, after)
    return tokenizer.encode(before + text + after, add_special_tokens=False)


def _pad(rows: list[list[int]], value: int, left: bool = False) -> list[list[int]]:
    longest = max(map(len, rows))
    return [[value] * (longest - len(row)) + row if left else row + [value] * (longest - len(row)) for row in rows]


def _add_question_header(page: Image.Image, question: str) -> Image.Image:
    """Draw `question` above `page`. The font scales with the page's width, to stay legible after any resizing."""
    size = max(page.width // 36, 8)
    font, margin = ImageFont.load_default(size), size // 2
    lines = textwrap.wrap(question, _LINE_CHARACTERS)
    line_height = size * 5 // 4
    height = len(lines) * line_height + 2 * margin
    width = max([page.width, *(int(font.getlength(line)) + 2 * margin for line in lines)])
    result = Image.new("RGB", (width, height + page.height), "white")
    result.paste(page, (0, height))
    for index, line in enumerate(lines):
        ImageDraw.Draw(result).text((margin, margin + index * line_height), line, fill="black", font=font)
    return result
