from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode
from transformers.integrations.sdpa_attention import sdpa_attention_forward

import inksift
from inksift.modeling import attention, decoder_attention, int8
from inksift.modeling.compression import page as page_module
from inksift.pipeline.document_qa import InksiftPipeline
from inksift.processing.prompts import encode_page_prompt
from inksift.sifting.sheet import Sheet

from .tiny_models import HOSTS, draw_page, encode

needs_int8 = pytest.mark.skipif(not int8.suits_int8(torch.nn.Linear(1, 1)), reason="needs an x86 CPU with AVX2")


@pytest.fixture
def qa(checkpoint):
    return inksift.pipeline(checkpoint, dtype="float32", max_new_tokens=4, cached_pages=0)


@needs_int8
@pytest.mark.parametrize("has_vnni", [False, True])
@given(seed=st.integers(0, 2**31), dtype=st.sampled_from([torch.float32, torch.bfloat16]))
def test_int8_layer_is_near_the_plain_one_at_any_magnitude(has_vnni, seed, dtype):
    torch.manual_seed(seed)
    layer = torch.nn.Linear(64, 48, dtype=dtype).requires_grad_(False)
    hidden = (torch.randn(5, 64) * torch.tensor([0, 1e-3, 1, 30, 1e4])[:, None]).to(dtype)
    # Without the instructions, torch's loop gives the same numbers.
    with mock.patch.object(int8, "has_vnni", lambda: has_vnni):
        expected, found = layer(hidden).float(), int8.Int8Linear(layer)(hidden).float()
    assert ((found - expected).norm(dim=-1) < 0.03 * expected.norm(dim=-1)).all()


@needs_int8
@torch.no_grad()
def test_int8_sums_of_the_largest_products_do_not_saturate():
    layer = torch.nn.Linear(256, 32, bias=False)
    layer.weight.fill_(1)
    torch.testing.assert_close(int8.Int8Linear(layer)(torch.ones(8, 256)), torch.full((8, 32), 256.0))


@needs_int8
@pytest.mark.parametrize("name", HOSTS)
def test_int8_serves_only_plain_layers_without_gradients(model, inputs):
    def difference():
        exact, rounded = (model(**inputs, compression=f"skip-blank,int8={on}").logits for on in (False, True))
        return (exact - rounded).norm() / exact.norm()

    assert difference() == 0
    with torch.no_grad():
        assert 0 < difference() < 0.1
        model.add_adapter(LoraConfig(target_modules=["fc1"], init_lora_weights=False))
        assert difference() == 0


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("has_int8", [False, True])
@pytest.mark.parametrize("name", ["wide_docowl"])
def test_a_torch_without_the_private_operators_still_answers(checkpoint, dtype, has_int8, monkeypatch):
    for namespace in ("quantized", "mkldnn", *(() if has_int8 else ["onednn"])):
        monkeypatch.setattr(torch.ops, namespace, object())
    if not has_int8:
        monkeypatch.delattr(torch, "_int_mm")
    monkeypatch.setattr(int8, "_has_int8_operators", int8._has_int8_operators.__wrapped__)
    qa = inksift.pipeline(checkpoint, dtype=dtype, compression="skip-blank,int8=true", max_new_tokens=3)
    assert 0 < qa(draw_page(), "Total?")[0]["score"] < 1


@pytest.mark.parametrize("name", HOSTS)
def test_decoder_products_equal_fused_attention(qa, monkeypatch):
    requests = [{"image": page, "question": text} for page in [draw_page()] for text in ("Total?", "Who signed it?")]
    fused = qa(requests, batch_size=2, return_box=True)
    monkeypatch.setattr(attention, "products_beat_fused", lambda *_: True)
    monkeypatch.setattr(decoder_attention, "QUERY_BLOCK", 7)
    qa = InksiftPipeline(qa.model, processor=qa.processor, device="cpu", **qa._defaults)
    with mock.patch.object(decoder_attention, "sdpa_attention_forward", wraps=sdpa_attention_forward) as stock:
        for (expected,), (found,) in zip(fused, qa(requests, batch_size=2, return_box=True), strict=True):
            assert found == expected | {"score": pytest.approx(expected["score"], rel=1e-3)}
        assert not stock.called
        qa(requests, compression="none")
        assert stock.called


@pytest.mark.parametrize("name", HOSTS)
def test_questions_in_a_batch_get_their_own_answers(qa):
    page, questions = draw_page(), ["Total?", "Who signed it?", "Total?", "A?", "When?"]
    requests = [{"image": page, "question": question} for question in questions]
    # Ending on every fourth token makes the rows end at different steps.
    qa.model.generation_config.eos_token_id = list(range(0, 256, 4))
    for question, (together,) in zip(questions, qa(requests), strict=True):
        (alone,) = qa(page, question)
        assert together == alone | {"score": pytest.approx(alone["score"], rel=1e-3)}


@pytest.mark.parametrize("name", ["idefics3"])
def test_table_of_levels_gives_the_stock_pixels(qa):
    page = Image.fromarray(np.random.default_rng(0).integers(0, 256, (150, 90, 3), dtype=np.uint8))
    qa.processor.image_processor.image_mean = (0.1, 0.5, 0.7)
    stock, ours = (
        encode_page_prompt(qa.processor, page),
        qa.reader.page_inputs(Sheet.of_page(page), qa.query().reading),
    )
    assert all(ours[key].equal(stock[key]) for key in ("input_ids", "pixel_values"))


@pytest.mark.parametrize("name", ["idefics3"])
def test_fast_reads_fewer_crops(qa):
    page = Image.new("RGB", (384, 384), "white")
    page.paste(draw_page().crop((0, 0, 128, 80)), (250, 290))
    (plain,), (fast,) = (qa(page, "Total?", compression=each) for each in ("skip-blank", "fast"))
    assert fast["compression"]["patches"] <= plain["compression"]["patches"] / 2
    for size in [(9, 9), (1093, 5), (4, 2900)]:
        page = Image.new("RGB", size, "white")
        page.paste("black", (0, 0, size[0] // 40 + 1, size[1] // 40 + 1))
        assert qa(page, "Total?", compression="fast")[0]["page"] == 1


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.append(function.overloadpacket.__name__)
        return function(*args, **kwargs or {})

    def count(self, *names):
        return sum(name in names for name in self.names)


@pytest.mark.parametrize("compression", ["skip-blank", "tokencorr,skip_blank=true"])
@pytest.mark.parametrize("name", HOSTS)
@torch.no_grad()
def test_an_accelerator_gets_all_crops_of_a_batch_at_once(model, processor, compression, monkeypatch):
    def run(*sizes):
        inputs = encode(processor, [draw_page(size, seed) for seed, size in enumerate(sizes)], ["Total?"] * len(sizes))
        with Operations() as operations:
            return model(**inputs, compression=compression).logits[:, -1], operations

    few, many = [(190, 60), (60, 190)], [(190, 190), (128, 192)]
    one_by_one, _ = run(*many)
    monkeypatch.setattr(page_module, "packs_crops", lambda _: True)
    (_, small), (packed, large) = run(*few), run(*many)
    torch.testing.assert_close(packed, one_by_one, atol=1e-4, rtol=1e-4)
    for kind in (("addmm",), ("nonzero", "_local_scalar_dense", "equal")):
        assert 0 < large.count(*kind) <= small.count(*kind)
