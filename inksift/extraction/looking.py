"""Further looks at a page that has been read: where a value stands, what it says up close, and whether it is there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ..answering.evidence import strongest_box
from ..answering.pages import Pages
from ..answering.printed import find_printed
from ..answering.weighing import Answer
from ..readers.reader import Reading, ReadingOptions
from ..sifting.prepare import PreparedPage
from .choosing import Vote
from .values import PATTERNS

# Up close, print is this many pixels high, and the band round a value is at least this share of the page's height.
CLOSE_PRINT_SIZE, LEAST_BAND = 14, 1 / 12


@dataclass(frozen=True)
class Looker:
    document: Pages
    options: ReadingOptions

    def page(self, number: int) -> PreparedPage:
        return self.document.page(number, self.options)

    def ask(self, number: int, patterns: Mapping[str, str | None], **settings: int) -> list[Reading]:
        """The best reading for each question, which is a key of `patterns`. A blank page says nothing."""
        options = replace(self.options.with_defaults(**settings), patterns=held(patterns))
        if not patterns or (sheet := self.page(number).sheet) is None:
            return [Reading("") for _ in patterns]
        return [best for best, *_ in self.document.read(sheet, tuple(patterns), options)]

    def locate(self, vote: Vote) -> tuple[int, ...] | None:
        answer = vote.answer
        assert answer.page is not None
        page = self.page(answer.page)
        if (printed := find_printed(answer.text, page.words)) and len(printed.boxes) == 1:
            return printed.boxes[0]
        sheet, box, locate = page.sheet, None, self.document.reader.locate
        assert sheet is not None
        attention = self.document.run(self.options, locate, sheet, vote.question, answer.text, self.options)
        if attention is not None:
            is_cut = not sheet.is_whole_page
            box = strongest_box(sheet.map_to_page(attention, fill=0) if is_cut else attention, page.size, is_cut)
        return printed.nearest(box) if printed else box

    def closer(
        self, answer: Answer, box: Sequence[int], questions: Sequence[str], pattern: str | None
    ) -> list[Answer]:
        """The answers from a band across the page, which keeps a value's caption beside it."""
        assert answer.page is not None
        height = self.page(answer.page).size[1]
        middle, reach = (box[1] + box[3]) / 2, max(box[3] - box[1], LEAST_BAND * height) * 0.75
        compression = self.options.compression
        compression = replace(compression, print_size=CLOSE_PRINT_SIZE) if compression.sift else compression
        patterns = held(dict.fromkeys(questions, pattern))
        # A band is read once, and must not take the place of a page that will be asked again.
        options = replace(self.options, compression=compression, patterns=patterns, own_pages=None)
        page, found = self.document.page(answer.page, options, (middle - reach, middle + reach)), []
        for best, *_ in self.document.read(page.sheet, questions, options) if page.sheet else ():
            printed = find_printed(best.text, page.words)
            text, is_printed = (
                printed.text if printed else best.text,
                None if answer.is_printed is None else bool(printed),
            )
            found.append(replace(answer, text=text, score=best.probability, box=tuple(box), is_printed=is_printed))
        return found

    def has_caption(self, number: int, caption: str) -> bool:
        """Asked for what is not there, a small model invents it. Asked whether it is there, it mostly knows."""
        if find_printed(caption, self.page(number).words):
            return True
        (reading,) = self.ask(number, {f'Is the word "{caption}" printed here? Yes or no?': PATTERNS["yes_no"]})
        return not reading.text.lower().startswith("no")


def held(patterns: Mapping[str, str | None]) -> dict[str, str]:
    return {question: pattern for question, pattern in patterns.items() if pattern}
