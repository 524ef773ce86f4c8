import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import Dinov2Config, Dinov2Model

from inksift.modeling import attention
from inksift.modeling.compression.encoder import encode_crops
from inksift.modeling.compression.skipping import choose_stand_ins

from .dinov2_encoder import Dinov2Encoder

seeds = st.integers(0, 2**31)


@pytest.fixture(scope="module")
def encoder():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 32, "patch_size": 4}
    config = Dinov2Config(**sizes, initializer_range=0.3, attn_implementation="eager")
    return Dinov2Encoder(Dinov2Model(config).eval().requires_grad_(False), side=8)


def random_crops(seed, ink_shares):
    generator = torch.Generator().manual_seed(seed)
    ink = torch.rand(len(ink_shares), 64, generator=generator) < torch.tensor(ink_shares)[:, None]
    stand_ins = choose_stand_ins(ink, torch.rand(64, generator=generator), (8, 8))
    return torch.randn(len(ink), 3, 32, 32, generator=generator), stand_ins


def test_all_ink_equals_the_stock_encoder(encoder):
    pixels, stand_ins = random_crops(0, [1.0, 1.0])
    features, layers = encode_crops(encoder, pixels, stand_ins, observed_layers=[2])
    expected = encoder.model(pixels, output_attentions=True)
    torch.testing.assert_close(features, expected.last_hidden_state[:, 1:], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(layers[2].attention, expected.attentions[1][:, :, 0, 1:].mean(1))


@given(seeds, st.lists(st.floats(0, 1), min_size=1, max_size=3))
def test_packed_crops_equal_the_stock_encoder_on_copied_patches(encoder, seed, ink_shares):
    pixels, stand_ins = random_crops(seed, ink_shares)
    embedded = encoder.embed(pixels)
    hidden = torch.cat([embedded[:, :1], embedded[:, 1:].take_along_dim(stand_ins[..., None], dim=1)], dim=1)
    expected = encoder.final_norm(encoder.model.encoder(hidden).last_hidden_state)[:, 1:]
    torch.testing.assert_close(encode_crops(encoder, pixels, stand_ins)[0], expected, atol=1e-4, rtol=1e-4)


@given(seeds, st.floats(0, 1), st.integers(1, 12), st.integers(1, 12))
def test_only_paper_is_replaced_and_only_by_paper_nearby(seed, share, rows, columns):
    generator, index = torch.Generator().manual_seed(seed), torch.arange(rows * columns)
    ink, received = torch.rand(len(index), generator=generator) < share, torch.rand(len(index), generator=generator)
    stand_ins = choose_stand_ins(ink[None], received, (rows, columns))[0]
    replaced, sinks = stand_ins != index, received.topk(len(index) // 16).indices
    assert stand_ins[stand_ins].equal(stand_ins)
    assert not (replaced[ink].any() or replaced[sinks].any() or ink[stand_ins[replaced]].any())
    assert (stand_ins // columns // 4).equal(index // columns // 4)
    assert (stand_ins % columns // 4).equal(index % columns // 4)


@given(seeds)
def test_real_sized_crops_come_in_few_lengths(seed):
    generator = torch.Generator().manual_seed(seed)
    ink = torch.rand(4, 1024, generator=generator) < torch.rand(4, 1, generator=generator)
    received = torch.rand(1024, generator=generator)
    stand_ins = choose_stand_ins(ink, received, (32, 32))
    assert all(len(crop.unique()) % 32 == 0 for crop in stand_ins)
    assert stand_ins[:1].equal(choose_stand_ins(ink[:1], received, (32, 32)))


def test_attention_by_head_equals_fused_attention(monkeypatch):
    generator = torch.Generator().manual_seed(0)
    states = torch.randn(3, 2, 5, 8, generator=generator)
    bias = torch.tensor([[1, 2, 3, 1, 1], [4, 1, 1, 0, 0]]).log()[:, None, None]
    fused = attention.attend(*states, heads=2, bias=bias)
    monkeypatch.setattr(attention, "products_beat_fused", lambda *_: True)
    torch.testing.assert_close(attention.attend(*states, heads=2, bias=bias), fused)
