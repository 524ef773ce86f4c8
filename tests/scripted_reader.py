"""A reader whose answers are written down, for the colour of the page's corner."""

import re
import threading

import torch
from PIL import Image, ImageDraw

import inksift

from .commands import wait_for


def marked_page(number):
    """A scan with ink but no words, so that only the model can read it."""
    page = Image.new("RGB", (120, 160), "white")
    ImageDraw.Draw(page).polygon([(20, 120), (60, 30), (100, 120)], outline="black", width=3)
    page.paste((number, 0, 0), (0, 0, 8, 8))
    return page


class Scripted(inksift.Reader):
    """Each script maps some words of a question to a text, or a text and its probability. The first match counts."""

    def __init__(self, *scripts):
        self.scripts, self.asked = scripts, []

    def sheet(self, page, options):
        return inksift.Sheet.of_page(page)

    def read(self, sheet, questions, options):
        script = self.scripts[min(sheet.image.getpixel((0, 0))[0], len(self.scripts) - 1)]
        self.asked += questions
        said = (next((text for words, text in script.items() if words in each), "") for each in questions)
        return [[inksift.Reading(*((each, 0.95) if isinstance(each, str) else each))] for each in said]


class Attentive(Scripted):
    """Beyond its script, it answers with what an excerpt has after the words of the question."""

    sheet = inksift.Reader.sheet

    def __init__(self, script=()):
        super().__init__(dict(script))

    def read(self, sheet, questions, options):
        def printed(question):
            caption = re.sub(r"^What is the (date after )?|\?$", "", question)
            found = re.search(rf"{re.escape(caption)}[.:° ]*\s(\S.*?)(  |$)", sheet.text, re.MULTILINE)
            return [inksift.Reading(found[1] if found else "", 0.95)]

        scripted = super().read(sheet, questions, options)
        is_scripted = (any(words in question for words in self.scripts[0]) for question in questions)
        return [
            own if is_own else printed(each)
            for each, own, is_own in zip(questions, scripted, is_scripted, strict=True)
        ]


class Gated(Scripted):
    """Each page is read only when the test lets it be."""

    def __init__(self, *scripts):
        super().__init__(*scripts)
        self.started, self.gate = threading.Semaphore(0), threading.Semaphore(0)

    def read(self, sheet, questions, options):
        self.started.release()
        assert self.gate.acquire(timeout=60)
        return super().read(sheet, questions, options)


class Batching(inksift.Reader):
    """
    Repeats each question, and notes the `sizes` of its batches. It has memory for `fits` pages. Its first batch lasts
    until `waits_for` further requests are waiting in its `engine`.
    """

    def __init__(self, fits=99, waits_for=0):
        self.fits, self.waits_for, self.sizes, self.engine = fits, waits_for, [], None

    def read(self, sheet, questions, options):
        return [[inksift.Reading(question)] for question in questions]

    def read_batch(self, requests):
        self.sizes.append(len(requests))
        if self.waits_for and len(self.sizes) == 1:
            wait_for(lambda: len(self.engine._waiting) >= self.waits_for)
        if len(requests) > self.fits:
            raise torch.OutOfMemoryError
        return super().read_batch(requests)
