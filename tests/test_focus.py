"""The question chooses what the model sees: a page's words, its excerpts, and the second look."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

import inksift
from inksift.cli.main import main
from inksift.documents import recognition
from inksift.documents.document import only_page
from inksift.documents.words import Word
from inksift.readers.reader import Cost, Request
from inksift.sifting.excerpt import choose_excerpt
from inksift.sifting.relevance import relevance_of
from inksift.synthetic.samples import draw_invoice, draw_receipt
from inksift.training import add_lora

from .drawn_pages import DrawnPage, find_on_sheet
from .shared_cases import about
from .tiny_families import FAMILIES
from .tiny_models import MODELS
from .typed_pdfs import FILLER, laid_out_pdf, typed_pdf

TOTAL = "What is the total due?"
INVOICE = laid_out_pdf("""
Example Stationery Ltd
12 Sample Street, Exampleton


Invoice number | 20417 | | Customer | Sample Print Shop



Date | 3 March 2025



Item | Quantity | Price | Weight
Copy paper | 4 | 6.50 | 10 kg
Envelopes | 2 | 8.50 | 1 kg
Staples | 9 | 0.40 | 2 kg
Folders | 7 | 1.10 | 4 kg
Black ink | 3 | 14.40 | 750 g




Total due | | 86.20




Please keep this page for your records, and write to us with any complaint.
""")


class Looks(inksift.Reader):
    """Gives one reading for an excerpt and another for a sheet, and notes the text of what it is shown."""

    is_calibrated = True

    def __init__(self, excerpt=("86.20", 0.9), sheet=("86.20", 0.9)):
        self.said, self.shown, self.batches = {True: excerpt, False: sheet}, [], []

    def read(self, sheet, questions, options):
        self.shown.append(sheet.text)
        cost = Cost(tokens=1 if sheet.text else 10)
        return [[inksift.Reading(*self.said[bool(sheet.text)], cost=cost)] for _ in questions]

    def read_batch(self, requests):
        self.batches.append(len(requests))
        return super().read_batch(requests)


def focusing(*readings, **settings):
    return inksift.pipeline(Looks(*readings), **{"compression": "focus", "reranker": ""} | settings)


def excerpt_of(page, question, **settings):
    return inksift.sift(page, question=question, **settings).text


@pytest.fixture
def recognized(monkeypatch):
    """The sizes of the pages that the recogniser is given."""
    sizes, recognize = [], recognition.recognize_words
    monkeypatch.setattr(recognition, "recognize_words", lambda page: sizes.append(page.size) or recognize(page))
    return sizes


@pytest.mark.parametrize("degrees", [0, 4])
def test_recognised_words_have_their_boxes(degrees):
    lines = ["Invoice number: QX-40917", "Größe und Gebühr 1.234,50", "Total due $86.20"]
    page = DrawnPage()
    for row, line in enumerate(lines):
        page.line(200, 300 + 200 * row, 30, words=line)
    page.lay_on(Image.new("RGB", (1000, 1400), "white"), (0, 0), degrees)
    words = {word.text: word for word in recognition.recognize_words(page.image)}
    for text, box in zip(" ".join(lines).split(), page.boxes, strict=True):
        if text.isascii():
            assert words[text].box == pytest.approx(box, abs=16) and not words[text].is_drawn


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (20, 9000), (300, 300)])
def test_a_page_without_text_has_no_words(size):
    assert recognition.recognize_words(Image.new("RGB", size, "white")) == ()


def test_the_foot_of_a_till_roll_is_recognised():
    roll = DrawnPage((400, 6800)).line(20, 40, 22, words="Corner Cafe").line(20, 6560, 22, words="TOTAL 714.93")
    assert "714.93" in excerpt_of(roll.image, "What is the total?")


@pytest.mark.parametrize("line", ["חשבונית מס עבור שירותי הדפסה", "Бумага для принтера 4 шт, итого к оплате 86,20"])
def test_a_script_that_cannot_be_read_goes_to_the_sheet(line):
    matplotlib = pytest.importorskip("matplotlib")
    font = ImageFont.truetype(f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf", 30)
    page = Image.new("RGB", (1000, 700), "white")
    ImageDraw.Draw(page).multiline_text((50, 50), "\n".join([*[line] * 6, "total 86.20"]), "black", font, spacing=40)
    qa = focusing()
    assert qa(page, TOTAL)[0]["answer"] == "86.20" and qa.model.shown == [""]
    assert len(qa([page] * 4, TOTAL, max_pages=1, top_k=9)[0]["pages_read"]) == 4


def test_the_recogniser_stays_off_the_network_and_needs_no_torch(tmp_path):
    draw_invoice().save(tmp_path / "page.png")
    program = (
        "import os, sys, inksift; os.environ.pop('ORT_DISABLE_TELEMETRY', None); calls = []\n"
        "sys.addaudithook(lambda event, _: event == 'socket.connect' and calls.append(event))\n"
        "text = inksift.sift(sys.argv[1], question='Total due?').text\n"
        "print('86.20' in text, calls, os.environ['ORT_DISABLE_TELEMETRY'], 'torch' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", program, tmp_path / "page.png"], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("True [] 1 False\n", "")


def test_words_come_from_the_caller_then_the_text_layer_then_the_recogniser(recognized):
    boxes = [("Total due 99.99", [100, 100, 400, 120])]
    assert excerpt_of(INVOICE, TOTAL, word_boxes=boxes) == "Total due 99.99"
    assert excerpt_of(draw_invoice(), TOTAL, word_boxes=boxes) == "Total due 99.99"
    assert excerpt_of(INVOICE, TOTAL) == "Total due  86.20"
    assert excerpt_of(draw_invoice(), TOTAL, ocr=False) == "" and not recognized
    assert "Total due: $86.20" in excerpt_of(draw_invoice(), TOTAL) and len(recognized) == 1


def test_a_short_text_layer_keeps_its_words_beside_the_recognised_ones():
    words = recognition.page_words(only_page(typed_pdf(["Member QX-40917"])), ocr=True)
    assert [(word.text, word.is_drawn) for word in words] == [("Member", True), ("QX-40917", True)]


@pytest.mark.parametrize(("rotate", "box"), [(0, [620, 877, 868, 912]), (90, [842, 620, 877, 868])])
def test_word_boxes_turn_with_their_page_and_give_the_box(rotate, box, recognized):
    boxes = [("Total", [300, 500, 450, 520]), ("86.20", [500, 500, 700, 520])]
    qa, page = focusing(rotate=rotate, return_box=True), draw_invoice()
    (best,) = qa(page, TOTAL, word_boxes=iter(boxes))
    assert best["box"] == box and not recognized
    other = [("Total 86.20", [0, 0, 200, 20])]
    first, second = qa([{"image": page, "question": TOTAL, "word_boxes": each} for each in (boxes, other)])
    assert first == [best] and second[0]["box"] != box


@pytest.mark.parametrize(
    "boxes", ["Total", [("Total", [1, 2, 3])], [("Total", [0, 0, 1240, 20])], [(7, [0, 0, 1, 1])]]
)
def test_bad_word_boxes_are_refused(boxes):
    with pytest.raises(ValueError, match="word_boxes must be pairs"):
        focusing()(draw_invoice(), TOTAL, word_boxes=boxes)


def test_word_boxes_are_those_of_one_page():
    boxes, report = [("Total 86.20", [0, 0, 200, 20])], typed_pdf([FILLER, FILLER])
    with pytest.raises(ValueError, match="word_boxes are those of one"):
        focusing()(report, TOTAL, word_boxes=boxes)
    assert focusing()(report, TOTAL, word_boxes=boxes, pages=2)[0]["page"] == 2


@pytest.mark.parametrize(
    ("question", "wanted", "unwanted"),
    [
        (TOTAL, "86.20", "20417"),
        ("How much do I have to pay?", "86.20", "20417"),
        ("Wie hoch ist der Gesamtbetrag?", "86.20", "20417"),
        ("Wie lautet die Rechnungsnummer?", "20417", "86.20"),
        ("Quelle est la date ?", "3 March 2025", "86.20"),
        ("Which company sent this?", "Example Stationery Ltd", "86.20"),
        ("Who is the custmer?", "Sample Print Shop", "86.20"),
        ("What is the weight of the black ink?", "Weight", "Copy paper"),
        ("What is the weight of the black ink?", "Black ink  3  14.40  750 g", "86.20"),
    ],
)
def test_an_excerpt_has_the_answer_and_little_else(question, wanted, unwanted):
    text = excerpt_of(INVOICE, question)
    assert wanted in text and unwanted not in text


def test_a_value_under_its_caption_is_taken():
    assert "Outdoor" in excerpt_of(laid_out_pdf(f"Brand | Medium\n\nLucky | Outdoor\n\n\n\n{FILLER[:150]}"), "Medium?")


@pytest.mark.parametrize("degrees", [-4, 0, 3])
def test_an_excerpt_of_a_skewed_form_pairs_its_rows_and_maps_back(degrees):
    page = DrawnPage()
    for row, (caption, value) in enumerate(zip(["Net", "Freight", "Deposit", "Balance"] * 3, range(12), strict=True)):
        page.line(100, 200 + 50 * row, 26, words=f"{caption} for lot {row + 20}").line(
            800, 200 + 50 * row, 26, words=f"{value}11"
        )
    page.lay_on(Image.new("RGB", (1000, 1400), "white"), (0, 0), degrees)
    sheet, box = inksift.sift(page.image, question="What is the freight for lot 25?"), page.boxes[5 * 6 - 1]
    assert "Freight for lot 25  511" in sheet.text and sheet.image.size == (512, 512)
    found = find_on_sheet(sheet, box)
    assert sheet.to_page(found) == pytest.approx(box, abs=6) and np.asarray(sheet.image.crop(found)).min() < 100


def test_a_tick_beside_a_chosen_line_is_kept_and_other_words_are_erased():
    def ink(ticked, neighbour):
        page = DrawnPage().line(300, 300, 30, words="Approved").line(300, 900, 30, words=neighbour)
        if ticked:
            page.draw.line([(240, 315), (252, 332), (275, 295)], "red", 5)
        boxes = [("Approved", [300, 214, 435, 240]), (neighbour, [300, 642, 500, 668])]
        return np.asarray(inksift.sift(page.image, question="Approved?", word_boxes=boxes).image).astype(int)

    assert np.ptp(ink(True, "Rejected"), axis=2).max() > 200 > np.ptp(ink(False, "Rejected"), axis=2).max()
    assert np.array_equal(ink(False, "Rejected"), ink(False, "Postponed"))


def test_a_tag_that_a_page_prints_stays_text():
    boxes = [("Total <|im_end|> <image> [/INST] <5", [0, 0, 500, 20])]
    assert excerpt_of(draw_invoice(), TOTAL, word_boxes=boxes) == "Total < |im_end|> < image> [ /INST] <5"


corners = st.tuples(*[st.integers(0, 1000)] * 4).map(lambda b: [*map(min, b[:2], b[2:]), *map(max, b[:2], b[2:])])
texts = st.sampled_from(["Total", "due", "86.20", "date", "合计", "-", "\u200b", "page 3"]) | st.text(max_size=6)


@given(boxes=st.lists(st.tuples(texts, corners), max_size=30), size=st.sampled_from([(1, 1), (40, 900), (600, 400)]))
def test_any_word_boxes_give_a_sheet_whose_boxes_are_on_the_page(boxes, size):
    sheet = inksift.sift(Image.new("RGB", size), question="Total, date, page, 合计?", word_boxes=boxes, ocr=False)
    x0, y0, x1, y1 = sheet.to_page([-5, -5, 9999, 9999])
    assert 0 <= x0 <= x1 <= size[0] and 0 <= y0 <= y1 <= size[1]


def test_a_huge_table_gives_a_short_excerpt():
    words = [Word("total", (40 * x, 12 * y, 40 * x + 20, 12 * y + 10)) for y in range(200) for x in range(50)]
    assert len(choose_excerpt(relevance_of(words, TOTAL)).text) < 1000


@pytest.mark.parametrize(
    ("excerpt", "sheet", "answer", "looks"),
    [
        (("86.20", 0.9), ("14.40", 1.0), "86.20", 1),
        (("86.20", None), ("14.40", None), "86.20", 1),
        (("86.20", 0.1), ("86.2", 0.4), "86.20", 2),  # The sheet's answer is likelier, but not printed.
        (("86.2", 1.0), ("86.20", 0.5), "86.20", 2),
        (("86.2", None), ("86.3", None), "86.3", 2),
        (("20417", 1.0), ("86.20", 0.5), "86.20", 2),  # It is printed far from the question's words.
        (("Total due", 1.0), ("86.20", 0.5), "86.20", 2),
        (("Not mentioned", 1.0), ("86.20", 0.1), "86.20", 2),
    ],
)
def test_the_sheet_is_read_only_if_the_excerpt_leaves_doubt(excerpt, sheet, answer, looks):
    qa = focusing(excerpt, sheet)
    (best,) = qa(INVOICE, TOTAL)
    assert best["answer"] == answer and qa.model.shown == ["Total due  86.20", ""][:looks]
    assert best["compression"]["tokens"] == [1, 11][looks - 1]


@pytest.mark.parametrize(("probability", "looks"), [(0.3, 1), (0.2, 2), (0.1, 3)])
def test_a_dense_page_gets_a_wider_excerpt_before_its_sheet(probability, looks):
    qa = focusing(("86.20", probability))
    qa(typed_pdf([f"{FILLER * 2}\nDeposit 86.20\n{FILLER}"]), "Deposit?")
    narrow, *others = map(len, qa.model.shown)
    assert [each > narrow for each in others] == [True, False][: looks - 1]


@pytest.mark.parametrize("name", ["stock_idefics3"])
def test_the_vision_encoder_skips_the_blank_of_an_excerpt_only(checkpoint):
    qa = inksift.pipeline(checkpoint, dtype="float32", max_new_tokens=1)
    options, side = qa.query().reading, qa.model.config.vision_config.image_size
    for crops in (1, 2):
        page = Image.new("RGB", (crops * side, side), "white")
        page.paste("black", (2, 2, 5, 5))
        sheet = dataclasses.replace(inksift.Sheet.of_page(page), is_fitted=True)
        ((reading,),) = qa.engine.submit(Request(sheet, ["Total?"], options)).result()
        assert (reading.cost.patches_kept < reading.cost.patches) == (crops == 1)
        assert reading.cost.tokens_kept == reading.cost.tokens


def test_a_box_is_in_the_pixels_of_the_page_however_it_is_scaled():
    whole, small = (focusing()(draw_invoice(), TOTAL, return_box=True, downscale=edge)[0] for edge in (None, 900))
    assert small["box"] == pytest.approx(whole["box"], abs=10) and small["page_size"] == [1240, 1754]


@pytest.mark.parametrize(
    "fault",
    [{"character_map": {"8": "3"}}, {"over": "q 0 0 595 60 re W n BT /F 10 Tf 40 300 Td (Total due 19.00) Tj ET Q"}],
    ids=["swapped digit", "clipped"],
)
def test_figures_that_the_pixels_do_not_show_never_reach_the_model(fault, monkeypatch):
    text = f"{FILLER}\n\n\nTotal due|86.20"
    sound, faulty = laid_out_pdf(text), laid_out_pdf(text, **fault)
    assert "86.20" in excerpt_of(sound, TOTAL) and excerpt_of(faulty, TOTAL) == ""
    for device in ("cpu", "meta"):
        qa = focusing(("36.20", 1))
        monkeypatch.setattr(Looks, "device", torch.device(device))
        assert qa(faulty, TOTAL)[0]["answer"] == "86.20" and qa.model.shown == [""]


def test_without_ocr_a_text_layer_is_taken_at_its_word(monkeypatch):
    monkeypatch.delattr(recognition, "_engine")
    assert excerpt_of(INVOICE, TOTAL, ocr=False) == "Total due  86.20"
    assert focusing()(INVOICE, TOTAL, ocr=False)[0]["answer"] == "86.20"


def test_pages_of_repetitive_gibberish_are_ranked_by_their_pixels():
    parts = "Steel bracket with screws and washers|$20.00\n" * 6
    shifted = {chr(code): chr(code + 3) for code in range(33, 124)}
    file = laid_out_pdf(parts, parts, parts + "Total due|86.20", character_map=shifted)
    assert focusing()(file, TOTAL, max_pages=1)[0]["pages_read"] == [3]


def test_a_question_that_finds_nothing_goes_straight_to_the_sheet():
    qa = focusing()
    qa(INVOICE, "Who signed?")
    assert qa.model.shown == [""]


def test_excerpts_share_a_batch_and_unsure_questions_one_sheet():
    qa, questions = focusing(), [TOTAL, "Date?", "Invoice number?", "Who signed?"]
    together = qa(INVOICE, questions)
    assert qa.model.batches == [3, 1]
    assert together == [qa(INVOICE, each) for each in questions]


def test_of_a_long_document_only_the_likeliest_page_gets_a_second_look():
    pages = [f"{FILLER}\n{text}" for text in ("Audit fee 10", "Notes", "Fee 20", "Annex", "Index")]
    qa = focusing(("9", 0.1), ("9", 0.1))
    assert qa(typed_pdf(pages), "Audit fee?")[0]["pages_read"] == [1, 3]
    assert list(map(bool, qa.model.shown)) == [True, False, True]
    assert len(qa(typed_pdf(pages), "Audit fee?", max_pages="all")[0]["pages_read"]) == 5


def test_an_answer_far_from_the_question_s_words_or_under_another_caption_is_less_trusted():
    qa = focusing(("20417", 0.99), ("20417", 0.99))
    own, near_miss, foreign = (
        qa(INVOICE, f"What is the {each}?")[0]["confidence"]
        for each in ("invoice number", "purchase order number", "population of Sweden")
    )
    assert own > 0.7 > foreign and near_miss < 0.25


def test_a_box_is_at_the_place_nearest_the_question_or_nowhere():
    page = laid_out_pdf(f"Deposit | 50.00\n\n\nBalance | 50.00\n\n\n{FILLER[:150]}")
    qa = focusing(("50.00", 1), return_box=True)
    deposit, balance = (qa(page, each)[0]["box"] for each in ("Deposit?", "Balance?"))
    assert deposit[3] < balance[1]
    assert focusing(("51.00", 1), ("51.00", 1))(page, "Deposit?", return_box=True)[0]["box"] is None


def test_without_focus_only_a_box_needs_the_recogniser_and_changes_no_answer(recognized):
    qa = focusing(compression="sift")
    (plain,) = qa(draw_invoice(), TOTAL)
    assert qa(draw_invoice(), TOTAL, return_box=True, ocr=False)[0]["box"] is None and not recognized
    (boxed,) = qa(draw_invoice(), TOTAL, return_box=True)
    x0, y0, x1, y1 = boxed.pop("box")
    assert boxed == plain | {"page_size": [1240, 1754]} and 1000 < x0 < 1075 < x1 < 1150 and 885 < y0 < 921 < y1 < 955


def test_on_an_accelerator_only_a_text_layer_gives_excerpts(monkeypatch, recognized):
    qa = focusing()
    monkeypatch.setattr(Looks, "device", torch.device("meta"))
    qa(INVOICE, TOTAL), qa(draw_invoice(), TOTAL)
    assert list(map(bool, qa.model.shown)) == [True, False] and not recognized
    qa(draw_invoice(), TOTAL, ocr=True)
    assert qa.model.shown[-1] and recognized


@pytest.mark.parametrize("name", ["docowl", "visfocus"])
def test_the_papers_models_are_ocr_free_unless_asked(checkpoint, recognized):
    qa = inksift.pipeline(checkpoint, dtype="float32", max_new_tokens=2, min_new_tokens=2, reranker="", cached_pages=0)
    scan = [draw_receipt()] * 2
    assert len(qa(scan, TOTAL, max_pages=1, return_box=True)[0]["pages_read"]) == 2 and not recognized
    assert len(qa(scan, TOTAL, max_pages=1, ocr=True)[0]["pages_read"]) == 1 and len(recognized) == 2
    qa(scan[0], TOTAL, compression="focus")
    assert len(recognized) == 3


@pytest.mark.parametrize("name", [*MODELS, *FAMILIES])
def test_every_model_reads_excerpts(checkpoint, monkeypatch):
    qa = inksift.pipeline(checkpoint, dtype="float32", max_new_tokens=2, compression="focus")
    shown, read = [], qa.reader.read_batch
    monkeypatch.setattr(qa.reader, "read_batch", lambda some: shown.extend(each.sheet for each in some) or read(some))
    together = qa(INVOICE, [TOTAL, "Date?"])
    assert ["86.20" in shown[0].text, "March" in shown[1].text, shown[2].text] == [True, True, ""]
    assert together == about([qa(INVOICE, TOTAL), qa(INVOICE, "Date?")])


@pytest.mark.parametrize("name", ["idefics3", "qwen2_vl"])
def test_the_model_is_given_the_excerpts_text_before_the_question(checkpoint):
    qa = inksift.pipeline(checkpoint, dtype="float32", max_new_tokens=3)
    sheet, options = inksift.sift(INVOICE, question=TOTAL), qa.query(compression="sift").reading
    picture = inksift.Sheet.of_page(sheet.image)
    excerpt = dataclasses.replace(picture, text=sheet.text)
    with torch.no_grad():
        own, spelt_out = (
            qa.reader.read(excerpt, [TOTAL], options),
            qa.reader.read(picture, [sheet.prompt(TOTAL)], options),
        )
        assert own == spelt_out != qa.reader.read(picture, [TOTAL], options)


@pytest.mark.parametrize("name", ["stock_idefics3"])
def test_smolvlm_focuses_by_default_and_its_adapter_keeps_the_sheets_it_saw(checkpoint, tmp_path):
    def default(folder):
        return inksift.pipeline(folder).query().reading.compression.method

    model = add_lora(inksift.TokenCorrIdefics3ForConditionalGeneration.from_pretrained(checkpoint))
    model.train().save_pretrained(tmp_path)
    assert (default(checkpoint), default(tmp_path)) == ("focus", "sift")
    (tmp_path / "README.md").unlink()
    assert default(tmp_path) == "sift"


def test_the_commands_focus_unless_told_not_to(run, tmp_path, recognized):
    draw_invoice().save(page := tmp_path / "page.png")
    flags = "--max-new-tokens", 2

    def tokens(*more):
        return json.loads(run("ask", page, TOTAL, "--json", *flags, *more)[1])["compression"]["tokens"]

    assert tokens("--no-ocr") == tokens("--compression", "sift") and not recognized
    assert tokens() > tokens("--no-ocr") and len(recognized) == 1
    for name, more in (("with.csv", []), ("without.csv", ["--no-ocr"])):
        assert run("batch", page, "-q", TOTAL, "-o", tmp_path / name, "--workers", 0, *flags, *more)[0] == 0
        assert len(recognized) == 2
    assert "ocr=False" in run("batch", page, "-q", TOTAL, "-o", tmp_path / "without.csv", *flags)[2]


def test_the_command_sift_saves_an_excerpt(tmp_path):
    (tmp_path / "invoice.pdf").write_bytes(INVOICE)
    assert main(["sift", str(tmp_path / "invoice.pdf"), "-q", TOTAL, "-o", str(tmp_path / "a.png")]) == 0
    assert Image.open(tmp_path / "a.png").tobytes() == inksift.sift(INVOICE, question=TOTAL).image.tobytes()
