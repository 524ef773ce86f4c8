import json
from concurrent.futures import CancelledError

import numpy as np
import pytest
from PIL import Image

import inksift
from inksift.answering import index
from inksift.answering.printed import find_printed
from inksift.answering.references import named_pages
from inksift.documents.document import DocumentOptions, only_page, open_document
from inksift.documents.orientation import upright_turn
from inksift.documents.words import Word
from inksift.evaluation.trust import auroc, calibration_error
from inksift.synthetic.samples import draw_invoice

from .tiny_models import draw_page
from .typed_pdfs import FILLER, typed_pdf

TOPICS = ["warranty", "payment", "delivery", "insurance", "arbitration", "termination", "copyright", "audit"]
TEXTS = [f"{FILLER}\nThis clause is about {topic}." for topic in TOPICS]
REPORT, BLANK = typed_pdf(TEXTS), Image.new("RGB", (128, 192), "white")


class Says(inksift.Reader):
    def __init__(self, text="8"):
        self.text, self.asked = text, []

    def read(self, sheet, questions, options):
        self.asked.append(list(questions))
        return [[inksift.Reading(self.text)] for _ in questions]


def saying(text="8", **settings):
    return inksift.pipeline(Says(text), **{"reranker": "", "compression": "none"} | settings)


@pytest.fixture
def qa(checkpoint):
    return inksift.pipeline(checkpoint, dtype="float32", max_new_tokens=3, reranker="")


def test_only_the_likeliest_pages_are_read():
    qa = saying()
    (best,) = qa(REPORT, "Who arbitrates?")
    assert (best["page"], best["pages_read"], len(qa.model.asked)) == (5, [5, 1, 2], 3)
    assert qa(REPORT, "Who arbitrates?", max_pages=1)[0]["pages_read"] == [5]
    assert qa(REPORT, "Who arbitrates?", max_pages="all")[0]["pages_read"] == [*range(1, 9)]
    assert qa(REPORT, "Who audits?", pages="2-6", max_pages=1)[0]["pages_read"] == [2]
    assert qa(REPORT, "Who audits, by page 3?", max_pages=2)[0]["pages_read"] == [3, 8]


def test_questions_share_pages_and_an_index(monkeypatch):
    qa, built, build = saying(max_pages=2), [], index.PageIndex.of
    monkeypatch.setattr(index.PageIndex, "of", lambda *arguments: built.append(1) or build(*arguments))
    together = qa(REPORT, questions := ["Audit?", "Payment?"])
    assert sorted(map(len, qa.model.asked)) == [1, 1, 2]
    assert together == [qa(bytes(bytearray(REPORT)), each) for each in questions] and len(built) == 1
    assert qa(typed_pdf(TEXTS[::-1]), "Audit?")[0]["page"] == 1 and len(built) == 2


def scanned(text):
    return only_page(typed_pdf([text])).image.reduce(3)


def test_scans_are_ranked_by_their_words_which_are_recognised_once():
    mixed, qa, steps = typed_pdf([BLANK, *TEXTS[:2], *map(scanned, TEXTS[2:4])]), saying(max_pages=1), []
    for question, page in (("Delivery?", 4), ("Payment?", 3), ("Insurance?", 5), ("Tip?", 2)):
        assert qa(mixed, question, progress=steps.append)[0]["pages_read"] == [page]
    assert [step.page for step in steps if step.stage == "recognizing"] == [1, 4, 5]


def test_without_the_recogniser_every_scanned_page_is_read():
    mixed = typed_pdf([*TEXTS[:4], draw_page(), BLANK, draw_page(seed=1)])
    assert sorted(saying()(mixed, "Delivery?", max_pages=1, ocr=False)[0]["pages_read"]) == [3, 5, 7]


def test_a_missing_reranker_is_a_warning(tmp_path):
    with pytest.warns(match="ranked by their words alone"):
        assert saying(reranker=str(tmp_path / "no" / "model"))(REPORT, "Audit?")[0]["page"] == 8


@pytest.mark.real_weights
def test_the_reranker_prefers_meaning_to_shared_words():
    pages = [*TEXTS, f"{FILLER}\nThe staff numbered 4,200 employees at the end of the year."]
    qa = inksift.pipeline(Says(), max_pages=1, compression="none")
    assert qa(typed_pdf(pages), "How many people work for the company?")[0]["pages_read"] == [9]


@pytest.mark.parametrize(("probability", "pages"), [(0.999, 1), (0.01, 3)])
def test_reading_stops_only_at_a_sure_answer(probability, pages):
    class Calibrated(inksift.Reader):
        is_calibrated = True

        def read(self, sheet, questions, options):
            return [[inksift.Reading("Audit", probability)] for _ in questions]

    qa = inksift.pipeline(Calibrated(), reranker="")
    read = qa(REPORT, "Audit?")[0]["pages_read"]
    assert len(read) == pages and read[0] == 8
    assert len(qa(REPORT, "Audit?", max_pages="all", pages="1-4")[0]["pages_read"]) == 4


@pytest.mark.parametrize("name", ["idefics3"])
def test_min_confidence_withholds_an_answer_and_ask_warns(qa, run, page_file):
    (guess,) = qa(page_file, "Total?")
    assert qa(page_file, "Total?", min_confidence=guess["confidence"]) == [guess]
    assert qa(page_file, "Total?", min_confidence=guess["confidence"] * 1.01) == [guess | {"answer": "", "page": None}]
    assert qa(page_file, "Total?", handle_impossible_answer=True, min_score=0) == [guess]
    status, out, error = run("ask", page_file, "Total?", "--max-new-tokens", 3, "--max-pages", "all")
    assert status == 0 and out.strip() and "unsure of the answer to 'Total?'" in error


def test_progress_is_told_and_can_cancel():
    qa, steps = saying(), []
    (best,) = qa(REPORT, "Audit?", progress=steps.append)
    reading = [f"Reading page {page} ({at} of 3)" for at, page in enumerate(best["pages_read"], start=1)]
    assert [str(step) for step in steps[-4:]] == ["Indexing page 8 (8 of 8)", *reading]
    with pytest.raises(CancelledError):
        qa(REPORT, "Audit?", progress=lambda step: step.done < 1)
    assert len(qa.model.asked) == 4


@pytest.mark.parametrize(
    "setting",
    [{"max_pages": 0}, {"max_pages": "3"}, {"min_confidence": 2}, {"progress": 1}, {"rotate": "up"}, {"ocr": "no"}],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must be"):
        saying()(REPORT, "Audit?", **setting)


@pytest.mark.parametrize(
    ("question", "pages"),
    [
        ("What is on page 3?", [5, 3]),
        ("Slides two and 4?", [4, 2, 6]),
        ("The title on the second page?", [2]),
        ("Who is on the cover?", [1]),
        ("Who signed the last page?", [8]),
        ("What does the policy cover on page 99?", []),
    ],
)
def test_a_question_can_name_printed_or_counted_pages(question, pages):
    texts = {number: f"{FILLER} {number - 2}" if number > 2 else "Title" for number in range(1, 9)}
    assert named_pages(question, texts, count=8) == pages


@pytest.mark.parametrize(
    ("answer", "line", "spelt"),
    [
        ("CX-40917", "Member QX-40917, paid", "QX-40917"),
        ("86.20", "Total $86.20", "86.20"),
        ("acme widgets", "To ACME WIDGETS.", "acme widgets"),
        ("4471", "No.4471", "4471"),
        ("20", "Total 86.20", None),
        ("8620", "Total 86.20", None),
        ("14.50", "Total 14.60", None),
        ("QX-40917", "QX-40918 or QX-40919", None),
    ],
)
def test_only_a_near_and_single_match_changes_an_answer(answer, line, spelt):
    found = find_printed(answer, [Word(text, (0, 0, 1, 1)) for text in line.split()])
    assert (found and found.text) == spelt


@pytest.mark.parametrize("rotate", [0, 90, 180, 270])
def test_the_text_layer_gives_spelling_and_box(rotate):
    file = typed_pdf(["Member\nQX-40917"])
    (best,) = saying("CX-40917")(file, "Number?", return_box=True, rotate=rotate)
    with open_document(file, DocumentOptions(rotate=rotate)) as document:
        page = document.page(1).image
    ink = np.asarray(page.convert("L")) < 128
    inside = np.asarray(page.crop(best["box"]).convert("L")) < 128
    assert best["answer"] == "QX-40917" and 0.45 < inside.sum() / ink.sum() < 0.65 and inside.mean() > 0.1


def test_a_scanner_s_text_layer_corrects_nothing():
    assert saying("CX-40917")(typed_pdf(["Member\nQX-40917"], invisible=True), "Number?")[0]["answer"] == "CX-40917"


@pytest.mark.parametrize("turn", [0, 90, 180, 270])
def test_pages_are_turned_upright_by_default(turn):
    class Compares(inksift.Reader):
        def read(self, sheet, questions, options):
            return [[inksift.Reading(str(sheet.image.tobytes() == draw_invoice().tobytes()))]]

    qa, page = inksift.pipeline(Compares(), compression="none"), draw_invoice().rotate(turn, expand=True)
    (best,) = qa(page, "Upright?", return_box=True)
    assert (best["answer"], best.get("rotation", 0)) == ("True", turn)
    assert qa(page, "Upright?", rotate=0)[0]["answer"] == str(turn == 0)


def test_pages_without_letters_are_never_turned():
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(100, 80), dtype=np.uint8)).resize((800, 900))
    assert [upright_turn(page) for page in (BLANK, noise, Image.new("RGB", (1, 9000)), draw_page())] == [0] * 4


def test_measures_of_confidence():
    outcomes = np.array([True, True, False, False])
    assert auroc(np.array([0.9, 0.5, 0.5, 0.1]), outcomes) == 0.875
    assert calibration_error(np.array([0.9, 0.9, 0.9, 0.1]), outcomes) == pytest.approx((0.7 + 0.1) / 4)


def test_eval_reports_finding_apart_from_answering(run, tmp_path):
    (tmp_path / "report.pdf").write_bytes(REPORT)
    labels = [("Audit?", ["x"], [8]), ("Payment?", ["x"], [3]), ("Tip?", [], [])]
    rows = [{"image": "report.pdf", "question": q, "answers": a, "evidence_pages": pages} for q, a, pages in labels]
    (tmp_path / "questions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = ["--predictions", tmp_path / "p.jsonl", "--reranker", "", "--max-new-tokens", 2, "--pages-read", 1]
    status, out, error = run("eval", tmp_path, *flags, "--report", tmp_path / "out")
    assert status == 0, error
    (figures,) = json.loads((tmp_path / "out/report.json").read_text())["trust"][str(tmp_path)].values()
    assert "2 questions on 1 documents" in out and (tmp_path / "out/reliability.png").exists()
    assert figures["One-page evidence was read"] == {"value": 0.5, "error": None, "count": 2}
    assert figures["Unanswerable questions declined"]["count"] == 1
    assert run("eval", tmp_path, "--orientation")[1].count("1.00 (8)") == 2
