"""What every host of compression must do, on tiny checkpoints in float32."""

import copy

import pytest
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText

from inksift import CompressionConfig

from .shared_cases import COMPRESSIONS, DETAILED, HALF, PAGES, QUESTIONS, assert_close, page_layouts
from .tiny_models import HOSTS, encode

pytestmark = pytest.mark.parametrize("name", HOSTS)


def test_cache_holds_only_kept_tokens(model, inputs):
    output = model.generate(**inputs, compression=HALF, **DETAILED)
    report, length = output.compression, inputs["input_ids"].shape[1]
    dropped = (report.tokens - report.tokens_kept).sum()
    assert dropped > 0
    assert report.keep_mask.sum() == length - dropped
    assert output.cache.get_seq_length() == length - dropped + 4
    assert output.sequences[:, :length].equal(inputs["input_ids"])


def test_report_counts_each_crop(model, processor):
    report = model(**encode(processor, PAGES, QUESTIONS), compression="skip-blank,drop_blank_cells=true").compression
    crops = (report.patches > 0).sum(-1).tolist()
    assert crops[0] > crops[1] > crops[2] == 0
    assert (report.patches_kept <= report.patches).all()
    assert report.patches_kept[0].min() == 0
    assert report.tokens_kept[0].min() == 1 + model.host.closing_tokens
    assert (report.patches_kept[0] == report.patches[0]).any()


def test_cells_above_and_below_ink_are_kept_but_not_computed(model, processor):
    page = Image.new("RGB", (192, 192), "white")
    page.paste("black", (0, 90, 192, 93))
    inputs = encode(processor, [page], ["Total?"])
    narrow, wide = (
        model(**inputs, compression=f"skip-blank,drop_blank_cells=true,ink_margin={margin}").compression
        for margin in (0, 4)
    )
    assert wide.patches_kept.equal(narrow.patches_kept)
    assert wide.tokens_kept.sum() > narrow.tokens_kept.sum()


def test_global_view_is_never_compressed(model, inputs):
    report = model(**inputs, compression="tokencorr,keep_ratio=0.1,global_branch=false").compression
    assert (report.tokens_kept == report.tokens).sum() == 1


def test_global_view_can_be_left_out(model, inputs):
    report = model(**inputs, compression="none,global_view=false").compression
    (layout,) = page_layouts(model, inputs)
    assert report.patches_kept[0, layout.global_index] == 0
    assert report.tokens_kept[0, layout.global_index] == model.host.closing_tokens
    assert (report.tokens_kept == report.tokens)[0, layout.tiles].all()


@pytest.mark.parametrize("unit", ["patch", "cell"])
def test_keeping_everything_changes_nothing(model, inputs, unit):
    everything = CompressionConfig(keep_ratio=1, merge_neighbors=0, unit=unit)
    logits = model(**inputs, compression=everything).logits
    # Packed patches fill a square cell in another order than the page's.
    if unit == "cell" or model.host.vision_encoder().grid.cell_shape[0] == 1:
        assert_close(logits, model(**inputs, compression="none").logits)
    assert logits.shape[1] == inputs["input_ids"].shape[1]


def test_skipping_changes_nothing_when_every_patch_is_ink(model, processor):
    noise = torch.randint(2, (48, 32), generator=torch.Generator().manual_seed(0)).mul(255).byte()
    inputs = encode(processor, [Image.fromarray(noise.numpy()).convert("RGB")], ["Total?"])
    output = model(**inputs, compression="skip-blank,ink_margin=4")
    assert output.compression.patches_kept.equal(output.compression.patches)
    assert_close(output.logits, model(**inputs, compression="none").logits)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_blank_page_is_answered(model, processor, compression):
    output = model(**encode(processor, [Image.new("RGB", (90, 130), "white")], ["Total?"]), compression=compression)
    assert output.logits.isfinite().all()
    assert output.compression.tokens_kept.min() >= 1 or compression == "question"


def test_draws_follow_the_seed_and_not_the_global_generator(model, inputs):
    def kept(seed):
        return model(**inputs, compression=f"tokencorr,keep_ratio=0.3,unit=cell,seed={seed}").compression.keep_mask

    first, state = kept(0), torch.get_rng_state()
    assert torch.get_rng_state().equal(state)
    torch.rand(5)
    assert kept(0).equal(first)
    assert not kept(1).equal(first)
    model.train()
    assert not kept(0).equal(kept(0))


@pytest.mark.parametrize("positions", ["original", "renumbered"])
def test_generation_continues_from_its_cache(model, inputs, positions):
    compression = CompressionConfig(keep_ratio=0.5, unit="cell", positions=positions)
    whole = model.generate(**inputs, compression=compression, **DETAILED)
    start = model.generate(**inputs, compression=compression, **DETAILED | {"max_new_tokens": 2, "min_new_tokens": 2})
    inputs = {**inputs, "input_ids": start.sequences, "attention_mask": torch.ones_like(start.sequences)}
    rest = model.generate(**inputs, cache=start.cache, compression=compression, **DETAILED)
    assert_close(rest.logits[:3], whole.logits[2:])


def test_max_length_counts_the_callers_tokens(model, inputs):
    length = inputs["input_ids"].shape[1] + 3
    model.generation_config.max_new_tokens = None
    assert model.generate(**inputs, compression=HALF, max_length=length, min_length=length).shape[1] == length


def test_compression_is_saved_with_the_model(checkpoint, inputs, tmp_path):
    model = AutoModelForImageTextToText.from_pretrained(checkpoint, dtype=torch.float32, compression=HALF)
    model.save_pretrained(tmp_path)
    loaded = AutoModelForImageTextToText.from_pretrained(tmp_path)
    assert loaded.config.compression == HALF
    assert_close(loaded(**inputs).logits, model(**inputs).logits)


@torch.no_grad()
def test_blank_crop_follows_changed_weights(model, inputs):
    before = model(**inputs, compression="skip-blank").logits
    for weight in model.host.vision_encoder().layers[0].parameters():
        weight.mul_(1.5)
    after = model(**inputs, compression="skip-blank").logits
    assert not torch.allclose(after, before, atol=1e-3)
    assert after.equal(copy.deepcopy(model)(**inputs, compression="skip-blank").logits)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"compression": "fastest"}, "method must be one of"),
        ({"compression": "tokencorr,low_layer=99"}, "the vision encoder has"),
        ({"compression": "question,question_layers=3"}, "the decoder has 2"),
        ({"compression": HALF, "prefill_chunk_size": 8}, "prefill_chunk_size"),
        ({"compression": HALF, "input_ids": torch.tensor([[5, 6]]), "attention_mask": None}, "image tokens"),
    ],
)
def test_bad_calls_name_the_cause(model, inputs, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.generate(**{**inputs, **arguments}, max_new_tokens=1)
