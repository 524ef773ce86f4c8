import functools
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import inksift
from inksift.configuration.compression import ALL_METHODS
from inksift.modeling import attention
from inksift.pipeline.document_qa import InksiftPipeline

from .shared_cases import about
from .tiny_models import HOSTS, draw_page

QUESTIONS = ["Total?", "Who is <image> or </s>?"]


@pytest.fixture(autouse=True)
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(interval)


def assert_threads_give_serial_answers(build, count, calls):
    alone = build(cached_pages=0)
    expected, pipelines = [alone(**call) for call in calls], [build(cached_pages=2) for _ in range(count)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda index: pipelines[index % count](**calls[index]), range(len(calls))))
    assert found == about(expected)


@pytest.mark.parametrize("name", HOSTS)
@pytest.mark.parametrize(("count", "products"), [(1, False), (1, True), (3, False)])
def test_four_threads_give_the_serial_answers_under_every_method(model, processor, count, products, monkeypatch):
    monkeypatch.setattr(attention, "products_beat_fused", lambda *_: products)
    pages = [draw_page(seed=seed) for seed in range(2)]
    calls = [
        {"image": page, "question": question, "compression": method, "return_box": True}
        for page in pages
        for question in QUESTIONS
        for method in ALL_METHODS
    ]
    build = functools.partial(InksiftPipeline, model, processor=processor, device="cpu", max_new_tokens=2)
    assert_threads_give_serial_answers(build, count, calls)


@pytest.mark.parametrize("name", ["idefics3", "visfocus", "donut"])
def test_four_threads_read_pdfs(checkpoint, tmp_path):
    for seed in range(4):
        draw_page(seed=seed).save(tmp_path / f"{seed}.pdf", save_all=True, append_images=[draw_page(seed=9)])
    calls = [{"image": tmp_path / f"{seed}.pdf", "question": "Total?", "return_box": True} for seed in range(4)]
    build = functools.partial(inksift.pipeline, checkpoint, dtype="float32", max_new_tokens=2)
    assert_threads_give_serial_answers(build, 1, calls)
