"""Batches across pages and documents give what single calls give."""

import copy
import itertools
import threading
from concurrent.futures import CancelledError
from dataclasses import replace

import pytest
import torch
import transformers
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image

import inksift
from inksift.concurrency import in_order
from inksift.configuration.compression import CompressionConfig
from inksift.extraction.extract import Extractor
from inksift.extraction.schema import load_schema
from inksift.modeling import shared_rows
from inksift.modeling.compression import page as page_module
from inksift.readers import cached
from inksift.readers.engine import Engine
from inksift.readers.reader import ReadingOptions, Request

from .scripted_reader import Batching, Scripted, marked_page
from .tiny_families import FAMILIES
from .tiny_models import HOSTS, draw_page

OPTIONS = ReadingOptions(CompressionConfig("none"), batch_size=4, limits_memory=True)
SIZES = [(128, 192), (200, 60), (64, 64), (190, 190)]
QUESTIONS = ["Total?", "Who signed it?", "?", "When?"]


def numbered(count, options=OPTIONS):
    return [Request(inksift.Sheet.of_page(marked_page(0)), [str(number)], options) for number in range(count)]


def assert_same(found, expected):
    for (one,), (other,) in zip(found, expected, strict=True):
        assert (one.text, one.cost, one.truncated) == (other.text, other.cost, other.truncated)
        assert one.probability == pytest.approx(other.probability, rel=1e-3)
        assert one.question_fit == pytest.approx(other.question_fit, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "compression", "on_accelerator"),
    [
        *((name, None, False) for name in ["visfocus", "donut", *FAMILIES]),
        *itertools.product(HOSTS, ["sift,int8=false", "question"], [False]),
        *itertools.product(HOSTS, ["none", "skip-blank", "tokencorr,keep_ratio=0.4,unit=patch"], [True]),
    ],
)
def test_a_batch_equals_single_calls_around_a_request_that_fails(checkpoint, compression, on_accelerator, monkeypatch):
    qa = inksift.pipeline(checkpoint, dtype="float32", compression=compression, cached_pages=0, max_new_tokens=4)
    # Ending on every fourth token makes the answers end at different steps.
    qa.model.generation_config.eos_token_id = list(range(3, 250, 4))
    options = replace(qa.query(batch_size=8).reading, score_questions=True)
    monkeypatch.setattr(page_module, "packs_crops", lambda _: on_accelerator)
    asked = st.tuples(st.sampled_from(SIZES), st.lists(st.sampled_from(QUESTIONS), min_size=1, max_size=3))

    @settings(max_examples=2, phases=[Phase.generate])
    @given(st.lists(asked, min_size=4, max_size=5, unique_by=repr))
    def check(documents):
        pages = [(draw_page(size, seed), questions) for seed, (size, questions) in enumerate(documents)]
        requests = [Request(qa.reader.sheet(page, options), questions, options) for page, questions in pages]
        alone = [
            [qa.engine.submit(Request(each.sheet, [text], options)).result()[0] for text in each.questions]
            for each in requests
        ]
        bad = Request(requests[0].sheet, [None], options)
        # The engine would hide a fault of batching by trying smaller batches.
        whole = qa.engine.call(lambda: qa.reader.read_batch(requests), options).result()
        futures = qa.engine.submit_all([*requests[:2], bad, *requests[2:]])
        assert isinstance(futures.pop(2).exception(), TypeError)
        for found, future, expected in zip(whole, futures, alone, strict=True):
            assert_same(found, expected)
            assert_same(future.result(), expected)

    check()


@pytest.mark.parametrize("name", [*HOSTS, "visfocus", "gemma3", "paligemma"])
def test_four_pages_take_the_decoders_steps_together(checkpoint):
    qa = inksift.pipeline(checkpoint, dtype="float32", max_new_tokens=3, min_new_tokens=3, compression="none")
    options, rows = qa.query(batch_size=4).reading, []
    qa.model.get_output_embeddings().register_forward_hook(lambda _, __, logits: rows.append(len(logits)))
    requests = [Request(qa.reader.sheet(draw_page(seed=seed), options), ["Total?"], options) for seed in range(4)]
    assert all(future.result() for future in qa.engine.submit_all(requests))
    assert rows.count(4) == 3


@pytest.mark.parametrize("name", HOSTS)
def test_a_pages_questions_share_one_row_and_leave_its_cache_in_place(checkpoint, monkeypatch):
    qa, shapes = inksift.pipeline(checkpoint, dtype="float32", max_new_tokens=3, min_new_tokens=3, instruction=""), []
    monkeypatch.setattr(shared_rows, "ROOM", 500)
    alone = [qa(draw_page(), question) for question in QUESTIONS]
    (page,) = qa._page_cache.pages._kept.values()
    address, keys = page.cache.layers[0].keys.data_ptr(), page.cache.layers[0].keys.clone()
    qa.model.get_decoder().register_forward_hook(lambda _, __, out: shapes.append(out.last_hidden_state.shape[:2]))
    for in_a_row in (32, 3):
        monkeypatch.setattr(cached, "QUESTIONS_IN_A_ROW", in_a_row)
        assert qa(draw_page(), QUESTIONS) == [
            [each | {"score": pytest.approx(each["score"], rel=1e-3)}] for (each,) in alone
        ]
    assert shapes[1:3] == [(1, 4), (1, 4)] and {rows for rows, _ in shapes} == {1}
    assert page.cache.layers[0].keys.data_ptr() == address and page.cache.layers[0].keys.equal(keys)


@pytest.mark.parametrize("name", ["idefics3", "qwen2_vl", "gemma3"])
@pytest.mark.parametrize(
    "setting",
    [
        {"repetition_penalty": 3.0, "no_repeat_ngram_size": 2},
        {"min_new_tokens": 4, "eos_token_id": [*range(200)]},
        {"logits_processor": [transformers.SuppressTokensLogitsProcessor(range(0, 256, 2))]},
        {"stopping_criteria": [lambda ids, scores, **_: ids[:, -1] % 3 == 0]},
    ],
)
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_shared_rows_give_what_the_stock_loop_gives(checkpoint, setting, attention, monkeypatch):
    qa = inksift.pipeline(checkpoint, dtype="float32", max_new_tokens=6, attn_implementation=attention, **setting)
    with monkeypatch.context() as patch:
        patch.setattr(cached, "shares_rows", lambda _: False)
        stock = qa(draw_page(), QUESTIONS)
    assert qa(draw_page(), QUESTIONS) == [
        [each | {"score": pytest.approx(each["score"], rel=1e-3)}] for (each,) in stock
    ]


def test_running_out_of_memory_halves_the_batch():
    engine = Engine(reader := Batching(fits=2))
    futures = engine.submit_all(numbered(14, ReadingOptions(OPTIONS.compression, batch_size=8)))
    assert [future.result()[0][0].text for future in futures] == [str(number) for number in range(14)]
    assert reader.sizes == [8, 4, 2, 2, 4, 2, 2, 2, 2, 2]
    reader.fits = 0
    assert isinstance(engine.submit(*numbered(1)).exception(), torch.OutOfMemoryError)


@pytest.mark.parametrize("message", ["DefaultCPUAllocator: can't allocate memory", "MPS backend out of memory"])
def test_one_oversized_page_does_not_shrink_later_batches_for_good(message):
    class Oversized(Batching):
        def read_batch(self, requests):
            if any(each.questions == ["0"] for each in requests) and len(requests) > fits_alone:
                raise RuntimeError(message)
            return super().read_batch(requests)

    options, fits_alone = ReadingOptions(OPTIONS.compression, batch_size=4), False
    engine = Engine(reader := Oversized())
    assert [each.exception() is None for each in engine.submit_all(numbered(8, options))] == [False, *[True] * 7]
    assert reader.sizes[-1] == 4
    fits_alone = True
    assert all(each.result() for each in engine.submit_all(numbered(4, options) + numbered(2, options)[1:] * 80))
    assert reader.sizes[4:8] == [1, 2, 1, 1] and max(reader.sizes[-5:]) == 4


def test_a_batch_takes_what_waits_and_suits_it():
    engine, other = Engine(reader := Batching()), ReadingOptions(OPTIONS.compression, generate_kwargs={"num_beams": 2})
    engine.submit(*numbered(1)).result()
    reader.memory_share = lambda _: 0.3
    gate = threading.Event()
    engine.call(gate.wait, OPTIONS)
    futures = [engine.submit(each) for each in [*numbered(2), *numbered(1, other), *numbered(4)]]
    assert futures.pop().cancel()
    gate.set()
    assert all(future.result() for future in futures) and reader.sizes == [1, 3, 1, 2]


def test_a_reader_with_only_read_gets_each_request_once_and_from_one_thread():
    class Picky(Scripted):
        def read(self, sheet, questions, options):
            threads.add(threading.get_ident())
            readings = super().read(sheet, questions, options)
            return readings if questions != ["2"] else 1 / 0

    threads, reader = set(), Picky({})
    futures = Engine(reader).submit_all(numbered(4, ReadingOptions(OPTIONS.compression, batch_size=4)))
    assert [type(each.exception()) for each in futures].index(ZeroDivisionError) == 2
    assert reader.asked == ["0", "1", "2", "3"] and len(threads) == 1


def test_a_documents_pages_share_batches_unless_the_first_may_make_the_others_needless():
    qa, pages = inksift.pipeline(reader := Batching()), [marked_page(number) for number in range(6)]
    assert qa(pages, "8", max_pages="all")[0]["pages_read"] == [1, 2, 3, 4, 5, 6] and reader.sizes == [4, 2]
    assert qa(pages[:3], "8") and reader.sizes[2:] == [1, 1, 1]


def test_a_list_fills_batches_and_keeps_its_order():
    qa = inksift.pipeline(reader := Batching(waits_for=4))
    reader.engine = qa.engine
    results = qa([{"image": marked_page(number), "question": str(number)} for number in range(12)], batch_size=4)
    assert [best["answer"] for (best,) in results] == [str(number) for number in range(12)]
    assert max(reader.sizes) == 4 and sum(reader.sizes) == 12


@pytest.mark.parametrize("kind", ["file", "picture", "tiff"])
def test_a_stream_that_is_read_ahead_may_reuse_its_file_or_picture(tmp_path, kind):
    def stream():
        picture, path = marked_page(0), tmp_path / f"page.{'tiff' if kind == 'tiff' else 'png'}"
        for number in range(6):
            picture.paste(marked_page(number))
            picture.save(path)
            yield {"image": {"file": path, "picture": picture}.get(kind) or Image.open(path), "question": "?"}
        yield {"image": tmp_path / "missing.png", "question": "?"}

    qa = inksift.pipeline(Scripted(*({"?": str(number)} for number in range(6))))
    results = qa(stream(), batch_size=4, num_workers=0)
    assert [next(results)[0]["answer"] for _ in range(6)] == list("012345")
    with pytest.raises(FileNotFoundError, match=r"missing\.png"):
        next(results)


def test_a_generator_is_drawn_only_as_far_as_it_may_be():
    def stream():
        for number in itertools.count():
            drawn.append(number)
            yield {"image": marked_page(0), "question": "8"}

    for arguments, most in (({}, 3), ({"batch_size": 4}, 3 + 8)):
        drawn = []
        assert len(list(itertools.islice(inksift.pipeline(Batching())(stream(), **arguments), 3))) == 3
        assert 3 <= len(drawn) <= most


def test_an_error_in_drawing_comes_after_the_earlier_results():
    results = in_order(str, (1 // number for number in (1, 1, 0)), concurrency=4)
    assert [next(results), next(results)] == ["1", "1"]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_callback_cancels_a_whole_list():
    requests = [{"image": marked_page(number), "question": "8"} for number in range(20)]
    with pytest.raises(CancelledError):
        inksift.pipeline(reader := Batching())(requests, progress=lambda _: False)
    assert not reader.sizes


@pytest.mark.parametrize("name", ["idefics3"])
def test_extraction_prefills_each_page_once_however_many_are_in_hand(checkpoint, monkeypatch):
    qa, seen = inksift.pipeline(checkpoint, dtype="float32", cached_pages=0, max_new_tokens=3), []
    prefill = qa.reader._prefill
    monkeypatch.setattr(qa.reader, "_prefill", lambda sheets, options: seen.extend(sheets) or prefill(sheets, options))
    extractor = Extractor(load_schema({"name": "text", "place": "text"}))
    pages = [draw_page(seed=seed) for seed in range(10)]
    records = list(
        qa.map_documents(lambda query, page: qa.read_records(extractor, replace(query, source=page))[0].record, pages)
    )
    assert len(records) == len(seen) == 10 and all(record["name"].box for record in records if record["name"].page)


@pytest.mark.parametrize("name", ["idefics3"])
def test_the_callers_autocast_reaches_the_model_and_a_copy_has_its_own_engine(checkpoint):
    qa, dtypes = inksift.pipeline(checkpoint, dtype="float32", max_new_tokens=1, compression="none"), set()
    expected = qa(draw_page(), "Total?")
    assert (twin := copy.deepcopy(qa))(draw_page(), "Total?") == expected and twin.engine is not qa.engine
    qa.model.lm_head.register_forward_hook(lambda _, __, output: dtypes.add(output.dtype))
    with torch.autocast("cpu", torch.bfloat16):
        qa([{"image": draw_page(seed=seed), "question": "Total?"} for seed in range(2)])
    assert dtypes == {torch.bfloat16}


@pytest.mark.parametrize("name", ["idefics3", "gemma3"])
@pytest.mark.parametrize("count", [1, 3])
def test_tokens_drafted_from_an_excerpt_save_steps_and_change_no_answer(checkpoint, count, monkeypatch):
    # With only two letters to write, some drafts are right and others wrong.
    qa, steps = inksift.pipeline(checkpoint, dtype="float32"), []
    letters = qa.processor.tokenizer.encode("ab", add_special_tokens=False)
    others = [token for token in range(len(qa.processor.tokenizer)) if token not in letters]
    options = qa.query(max_new_tokens=16, suppress_tokens=others, do_sample=False).reading
    sheet = replace(qa.reader.sheet(draw_page(), options), text="aaaaaaaabbbbbbbbabababab")
    qa.model.get_decoder().register_forward_hook(lambda *_: steps.append(1))

    def read():
        steps.clear()
        return qa.engine.submit(Request(sheet, QUESTIONS[:count], options)).result(), len(steps)

    read()
    drafted, few = read()
    monkeypatch.setattr(cached, "DRAFTED_TOKENS", 0)
    plain, many = read()
    assert_same(drafted, plain)
    assert few < many or count > 1
