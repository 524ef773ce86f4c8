"""The decoder's faster layers on a CPU give what the plain ones give."""

import copy

import peft
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForImageTextToText, AutoProcessor

import inksift
from inksift.modeling import int8, packed_linear
from inksift.modeling.packed_linear import PackedLinear, RotatedInt8Linear
from inksift.pipeline.document_qa import InksiftPipeline

from .shared_cases import about
from .tiny_models import draw_page

pytestmark = pytest.mark.skipif(not int8.suits_int8(torch.nn.Linear(1, 1)), reason="needs an x86 CPU with AVX2")


@pytest.fixture(scope="module")
def in_16_bits(checkpoints, tmp_path_factory):
    """A checkpoint that is stored as released ones are."""
    folder, source = tmp_path_factory.mktemp("narrow"), checkpoints("wide_docowl")
    AutoModelForImageTextToText.from_pretrained(source, dtype="bfloat16").save_pretrained(folder)
    AutoProcessor.from_pretrained(source).save_pretrained(folder)
    return folder


def load(folder, **kwargs):
    return inksift.pipeline(folder, dtype="float32", max_new_tokens=4, cached_pages=0, **kwargs)


def ask(qa, **kwargs):
    return qa(draw_page(), "Total?", **kwargs)[0]


def test_packed_weights_change_no_answer_and_come_back_whole(in_16_bits, tmp_path):
    plain, packed = load(in_16_bits, pack_weights=False), load(in_16_bits)
    assert packed.model.lm_head.weight.dtype == torch.bfloat16 and packed.model.dtype == torch.float32
    assert ask(packed) == about(ask(plain)) == ask(copy.deepcopy(packed))
    assert ask(packed, num_beams=2) == about(ask(plain, num_beams=2))
    packed.save_pretrained(tmp_path)
    assert ask(load(tmp_path)) == ask(packed)
    weights = plain.model.state_dict()
    torch.testing.assert_close(packed.model.train().state_dict(), weights, rtol=0, atol=0)


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx512_bf16"), reason="needs a CPU with bfloat16")
@torch.no_grad()
@pytest.mark.parametrize("bias", [False, True])
def test_reordered_weights_give_the_same_products(bias):
    plain, hidden = torch.nn.Linear(64, 32, bias=bias).bfloat16(), torch.randn(2, 64, 3).bfloat16().mT
    packed = PackedLinear(plain, plain.weight, reorders=True)
    for _ in range(2):
        torch.testing.assert_close(packed(hidden), plain(hidden), atol=0.02, rtol=0.02)
        plain.weight.mul_(2)


def test_weights_that_need_32_bits_keep_them(checkpoints):
    assert {each.dtype for each in load(checkpoints("idefics3")).model.parameters()} == {torch.float32}


@pytest.mark.parametrize("use_dora", [False, True])
def test_an_adapter_over_packed_weights_gives_its_own_answers(in_16_bits, tmp_path, use_dora):
    model = AutoModelForImageTextToText.from_pretrained(in_16_bits, dtype="float32")
    config = peft.LoraConfig(target_modules=r".*text_model.*\.v_proj", use_dora=use_dora, init_lora_weights=False)
    (tuned := peft.get_peft_model(model, config).eval()).save_pretrained(tmp_path)
    own = InksiftPipeline(tuned, processor=AutoProcessor.from_pretrained(in_16_bits), device="cpu", max_new_tokens=4)
    assert ask(load(tmp_path)) == about(ask(own)) != ask(load(in_16_bits))


@torch.no_grad()
@pytest.mark.parametrize("change", [lambda weight: weight.mul_(2), lambda weight: weight.data.mul_(2)])
def test_no_copy_outlives_its_weights(change):
    plain, hidden = torch.nn.Linear(64, 32, bias=False), torch.randn(3, 64)
    packed = PackedLinear(plain, plain.weight.bfloat16())
    for layer, run in ((packed, packed), (plain, lambda hidden: int8.in_int8(plain)(hidden))):
        before = run(hidden)
        change(layer.weight)
        torch.testing.assert_close(run(hidden), 2 * before)


@torch.no_grad()
@given(seed=st.integers(0, 2**31))
def test_rotating_spares_small_channels_the_rounding_of_a_large_one(seed):
    torch.manual_seed(seed)
    plain, hidden = torch.nn.Linear(128, 48), torch.randn(8, 128)
    hidden[:, 5], plain.weight[:, 5] = 200, 0
    rounded = RotatedInt8Linear(PackedLinear(plain, plain.weight)), int8.Int8Linear(plain)
    rotated, straight = ((layer(hidden) - plain(hidden)).norm() for layer in rounded)
    assert rotated < straight


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_with_vnni_only_the_prefill_of_a_page_is_rounded(in_16_bits, monkeypatch, dtype):
    monkeypatch.setattr(packed_linear, "_int8_pays", lambda: True)
    qa, rows, multiply = inksift.pipeline(in_16_bits, dtype=dtype, max_new_tokens=1), set(), RotatedInt8Linear.__call__
    monkeypatch.setattr(
        RotatedInt8Linear, "__call__", lambda own, hidden: rows.add(len(hidden)) or multiply(own, hidden)
    )
    exact = ask(qa, compression="sift,int8=false")
    assert not rows
    assert ask(qa, compression="sift,int8=true")["score"] == pytest.approx(exact["score"], rel=0.2) and rows
    rows.clear()
    qa(draw_page(), "Who?", compression="sift,int8=true")
    assert not rows
