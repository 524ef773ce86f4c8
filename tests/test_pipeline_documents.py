from unittest.mock import ANY

import peft
import pytest
import torch
from PIL import Image

import inksift
from inksift.answering.selection import Answer, best_answers
from inksift.processing.prompts import encode_page_prompt
from inksift.readers import lru_cache as recent
from inksift.readers.chat import ChatReader
from inksift.readers.reader import Cost

from .shared_cases import about
from .tiny_models import HOSTS, MODELS, draw_page

BLANK = Image.new("RGB", (128, 192), "white")
PAGES = [draw_page(seed=1), BLANK, draw_page(seed=2), draw_page(seed=3)]


@pytest.fixture
def qa(checkpoint):
    return inksift.pipeline(checkpoint, dtype="float32", max_new_tokens=3, cached_pages=2)


@pytest.fixture
def scan(tmp_path):
    PAGES[0].save(tmp_path / "scan.tiff", save_all=True, append_images=PAGES[1:])
    return tmp_path / "scan.tiff"


@pytest.fixture
def prefills(qa, monkeypatch):
    calls, prefill = [], ChatReader._prefill
    monkeypatch.setattr(ChatReader, "_prefill", lambda *arguments: calls.append(arguments) or prefill(*arguments))
    return calls


@torch.no_grad()
def question_log_probability(qa, page, question):
    """From one pass over the page and the question, with no cache. VisFocus does not model questions."""
    if qa.model.config.is_encoder_decoder:
        return 0.0
    inputs = encode_page_prompt(qa.processor, page, sift=qa.model.config.resolve_compression().sift)
    ids = torch.tensor([qa.processor.tokenizer.encode(question, add_special_tokens=False)])
    inputs["input_ids"] = torch.cat([inputs["input_ids"], ids], dim=1)
    inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
    logits = qa.model(**inputs).logits[0, -ids.shape[1] : -1]
    return float(logits.log_softmax(-1).gather(1, ids[:, 1:].T).sum())


@pytest.mark.parametrize("name", MODELS)
def test_document_ranks_the_answers_of_its_printed_pages(qa, scan):
    alone = [qa(PAGES[number - 1], "Total?")[0] | {"page": number} for number in (1, 3, 4)]
    fits = torch.tensor([question_log_probability(qa, PAGES[answer["page"] - 1], "Total?") for answer in alone])
    weighed = [
        each | {"score": each["score"] * w} for each, w in zip(alone, (fits - fits.max()).exp().tolist(), strict=True)
    ]
    ranked = sorted(weighed, key=lambda answer: (not answer["answer"], -answer["score"]))
    likeliest = [(1, 3, 4)[at] for at in fits.argsort(descending=True, stable=True)]
    shared = {"confidence": ANY, "pages_read": likeliest}
    ranked = [answer | shared | {"score": pytest.approx(answer["score"], rel=1e-3)} for answer in ranked]
    assert qa(scan, "Total?", top_k=9, max_pages="all") == ranked
    assert qa(scan, "Total?", max_pages="all") == ranked[:1]
    requests = [{"image": scan, "question": "Total?", "pages": pages} for pages in (3, "4-", None)]
    assert qa(requests, pages="1-2") == about([[alone[at] | {"pages_read": [alone[at]["page"]]}] for at in (1, 2, 0)])


@pytest.mark.parametrize("name", ["idefics3"])
def test_no_answer_in_place_of_a_guess(qa, tmp_path):
    (guess,) = qa(PAGES[0], "Total?")
    nothing = [guess | {"answer": "", "page": None}]
    assert qa(PAGES[0], "Total?", min_score=guess["score"]) == [guess]
    assert qa(PAGES[0], "Total?", min_score=guess["score"] * 1.01) == nothing
    assert qa(PAGES[0], "Total?", handle_impossible_answer=True) == nothing

    BLANK.save(tmp_path / "blank.pdf", save_all=True, append_images=[BLANK])
    (best,) = qa(tmp_path / "blank.pdf", "Total?")
    assert (best["answer"], best["score"], best["page"]) == ("", 0, None)


def test_a_page_with_nothing_to_say_loses():
    answers = [Answer("", 0.9, 1, Cost()), Answer("8", 0.4, 2, Cost())]
    assert best_answers(answers, top_k=2) == answers[::-1]


@pytest.mark.parametrize("name", ["idefics3"])
def test_rotate_turns_pages_clockwise(qa):
    assert qa(PAGES[0].rotate(90, expand=True), "Total?", rotate=90) == qa(PAGES[0], "Total?")


@pytest.mark.parametrize("name", ["idefics3"])
def test_bad_settings_are_named(qa):
    for setting, value in {"pages": "x", "rotate": 45, "min_score": 50, "password": 1234}.items():
        with pytest.raises(ValueError, match=f"{setting} must be"):
            qa(PAGES[0], "Total?", **{setting: value})


@pytest.mark.parametrize("name", HOSTS)
def test_later_calls_reuse_a_page_and_answer_as_if_alone(qa, checkpoint, prefills):
    fresh = inksift.pipeline(checkpoint, dtype="float32", max_new_tokens=3, cached_pages=0)
    for question, beams in (("Total?", 2), ("Who signed?", 1), ("Total?", 1)):
        assert qa(PAGES[0].copy(), question, num_beams=beams) == fresh(PAGES[0], question, num_beams=beams)
    assert sum(reader.model is qa.model for reader, *_ in prefills) == 1


@pytest.mark.parametrize("name", ["idefics3"])
def test_cache_drops_the_page_that_was_used_longest_ago(qa, prefills, monkeypatch):
    def prefilled(*indices):
        prefills.clear()
        for index in indices:
            qa(PAGES[index], "Total?", compression="none")
        return [PAGES.index(sheet.image) for _, (sheet,), _ in prefills]

    assert prefilled(0, 2, 0, 3, 0, 2) == [0, 2, 3, 2]
    monkeypatch.setattr(recent, "MAX_BYTES_PER_PAGE", 1)
    assert prefilled(3, 3, 2) == [3, 2]


@pytest.mark.parametrize("name", ["idefics3"])
def test_cache_misses_when_anything_changes(qa, prefills):
    page = PAGES[0].copy()

    def misses(**settings):
        prefills.clear()
        qa(page, "Total?", **settings)
        return bool(prefills)

    assert misses() and not misses()
    assert misses(compression="none") and misses(processor_kwargs={"do_image_splitting": False}) and misses()
    page.paste("black", (0, 0, 9, 9))
    assert misses()
    with torch.no_grad():
        qa.model.model.connector.modality_projection.proj.weight.mul_(2)
    assert misses()
    qa.model.add_adapter(peft.LoraConfig(target_modules=["v_proj"]))
    assert misses()
    qa.model.disable_adapters()
    assert misses() and not misses()
