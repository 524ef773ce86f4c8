"""DocOwl needs about 20 GB of the accelerator's memory."""

import pytest

from inksift.modeling.compression import page as page_module
from inksift.modeling.hardware import choose_device

from . import real_sizes

pytestmark = pytest.mark.skipif(choose_device().type == "cpu", reason="needs an accelerator")


@pytest.fixture(scope="module", params=real_sizes.COMPRESSIONS)
def built(request):
    return request.param, *real_sizes.build(request.param, choose_device())


def first_logits(model, inputs, compression):
    """(batch, vocabulary)"""
    details = {"return_dict_in_generate": True, "output_logits": True}
    return model.generate(**inputs, compression=compression, max_new_tokens=2, **details).logits[0].float()


def assert_near(found, expected):
    """16-bit kernels differ with the shape of the batch."""
    assert (found - expected).norm() < 0.1 * expected.norm()


def test_a_page_in_a_batch_gets_the_logits_that_it_gets_alone(built):
    name, model, processor = built
    alone, together = (real_sizes.invoices(model, processor, count) for count in (1, 2))
    for compression in real_sizes.COMPRESSIONS[name][:2]:
        assert_near(first_logits(model, together, compression)[:1], first_logits(model, alone, compression))


def test_packed_crops_equal_single_ones(built, monkeypatch):
    name, model, processor = built
    if name == "visfocus":
        pytest.skip("has no crops")
    inputs = real_sizes.invoices(model, processor, 2)
    packed = first_logits(model, inputs, "skip-blank")
    assert_near(
        first_logits(model, inputs, "tokencorr,keep_ratio=1,merge_neighbors=0"), first_logits(model, inputs, "none")
    )
    monkeypatch.setattr(page_module, "packs_crops", lambda _: False)
    assert_near(packed, first_logits(model, inputs, "skip-blank"))


def test_a_selection_is_repeatable(built):
    name, model, processor = built
    inputs, compression = real_sizes.invoices(model, processor, 2), real_sizes.COMPRESSIONS[name][-1]
    assert_near(first_logits(model, inputs, compression), first_logits(model, inputs, compression))
