import datetime
from decimal import Decimal

import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageDraw
from transformers import AutoModel

import inksift
from inksift.configuration.defaults import TASK
from inksift.modeling.compression.encoder import encode_crops
from inksift.modeling.compression.grid import PageLayout
from inksift.modeling.compression.page import encode_pages
from inksift.modeling.compression.selection import gumbel_noise
from inksift.modeling.compression.skipping import BlankCropCache
from inksift.processing.prompts import encode_endings
from inksift.synthetic.samples import SAMPLE_ANSWERS, draw_invoice, draw_receipt

from . import literal_tokencorr as literal
from .dinov2_encoder import Dinov2Encoder
from .drawn_pages import DrawnPage

pytestmark = pytest.mark.real_weights
PAPER = inksift.CompressionConfig(
    similarity_threshold=0.7, similarity_limit=50, low_layer=8, deep_layer=12, unit="patch", drop_blank_cells=False
)


@pytest.fixture(scope="module")
def smolvlm():
    return inksift.pipeline("HuggingFaceTB/SmolVLM-256M-Instruct")


@pytest.fixture(scope="module")
def dinov2():
    model = AutoModel.from_pretrained("facebook/dinov2-small", attn_implementation="eager")
    return Dinov2Encoder(model.requires_grad_(False), side=16)


def crops_with_lines(encoder, counts):
    crops = []
    for count in counts:
        crop = Image.new("RGB", (224, 224), "white")
        for line in range(count):
            text = "".join(np.random.default_rng(line).choice(list("abcdefgh 0123456789 "), 20))
            ImageDraw.Draw(crop).text((4, 4 + 27 * line), text, fill="black", font_size=20)
        crops.append((np.array(crop) / 255 - encoder.image_mean) / encoder.image_std)
    return torch.from_numpy(np.stack(crops)).float().permute(0, 3, 1, 2)


@pytest.mark.parametrize("compression", ["focus", "sift", "skip-blank", "question,keep_ratio=0.1"])
def test_smolvlm_reads_an_invoice(smolvlm, compression):
    page = draw_invoice()
    requests = [{"image": page, "question": question} for question in SAMPLE_ANSWERS]
    results = smolvlm(requests, return_box=True, compression=compression)
    places = [(360, 337), (1075, 921)]
    for (best,), expected, (x, y) in zip(results, SAMPLE_ANSWERS.values(), places, strict=True):
        if best["answer"].startswith("The "):
            # From the whole page this model may answer in a sentence, which the page does not print.
            assert best["box"] is None and compression not in ("focus", "sift")
        else:
            x0, y0, x1, y1 = best["box"]
            assert x0 <= x <= x1 and y0 <= y <= y1 and (x1 - x0) * (y1 - y0) < page.width * page.height / 20
        assert expected.removeprefix("$") in best["answer"]
        assert best["compression"]["patches_kept"] < 13 * 1024 / 2  # Stock computes 13 crops.


def test_transformers_own_pipeline_sifts_for_a_stock_model(smolvlm):
    qa, page = transformers.pipeline(TASK, model=smolvlm.model.name_or_path, dtype="float32"), draw_invoice()
    ((best,), (own,)) = qa(page, "What is the invoice number?"), smolvlm(page, "What is the invoice number?")
    assert "20417" in best["answer"] and best["compression"]["tokens"] == own["compression"]["tokens"]


def test_smolvlm_keeps_the_cents_of_a_total_on_a_page_of_four_lines(smolvlm):
    page = DrawnPage((1240, 1754))
    for row, line in enumerate(["Example Stationery Ltd", "Invoice 20417", "3 March 2025", "Total: 86.20"]):
        page.line(110, 120 + 60 * row, 32, words=line)
    for compression in ("focus", "sift"):
        assert smolvlm(page.image, "What is the total?", compression=compression)[0]["answer"] == "86.20"


def test_smolvlm_reads_the_foot_of_a_till_roll(smolvlm):
    roll = DrawnPage((400, 6800))
    for row in range(160):
        roll.line(20, 40 + 40 * row, 22, words=f"Item {row + 1}").line(300, 40 + 40 * row, 22, words=f"{row % 9}.50")
    roll.line(20, 6560, 30, words="TOTAL").line(250, 6560, 30, words="714.93")
    assert "714.93" in smolvlm(roll.image, "What is the TOTAL?")[0]["answer"]


def test_smolvlm_extracts_a_receipt(smolvlm):
    record = smolvlm.extract(draw_receipt(), schema="receipt")
    values = {name: record["fields"][name]["value"] for name in ("date", "total")}
    assert values == {"date": datetime.date(2025, 3, 21), "total": Decimal("8.80")}
    assert record["fields"]["total"]["source"] == "ocr" and "date" not in record["review"]


def test_smolvlm_takes_special_tokens_in_a_question_as_text(smolvlm):
    added = smolvlm.tokenizer.get_added_vocab()
    plain, hostile = encode_endings(smolvlm.processor, ["a", " ".join(added)])
    assert [token for token in hostile if token in added.values()] == [t for t in plain if t in added.values()]


def test_dinov2_statistics_equal_the_stock_models(dinov2):
    pixels = crops_with_lines(dinov2, [3])
    expected = dinov2.model(pixels, output_attentions=True)
    features, layers = encode_crops(dinov2, pixels, torch.arange(256)[None], (8, 12))
    torch.testing.assert_close(features, expected.last_hidden_state[:, 1:], atol=2e-3, rtol=1e-3)
    for number, layer in layers.items():
        cls_row = expected.attentions[number - 1][:, :, 0, 1:].mean(1)
        torch.testing.assert_close(layer.attention, cls_row, atol=1e-5, rtol=1e-3)


def test_dinov2_keeps_what_the_literal_algorithm_keeps(dinov2):
    pixels = crops_with_lines(dinov2, [4])
    page = encode_pages(dinov2, pixels, [PageLayout(1, 1, None)], PAPER, BlankCropCache())
    features, layers = encode_crops(dinov2, pixels, torch.arange(256)[None], (8, 12))
    arrays = (tensor[0].numpy() for tensor in (features, *layers[8], *layers[12], gumbel_noise([0], 256, 0)))
    expected = literal.compress(*arrays, PAPER, cell_size=4)
    assert 4 < len(expected) < 256
    assert page.features[0, page.kept_cells[0].repeat_interleave(4)].numpy() == pytest.approx(expected, abs=1e-3)


def test_dinov2_skips_paper_and_keeps_the_features_of_ink(dinov2):
    pixels = crops_with_lines(dinov2, [3, 0])
    config = inksift.CompressionConfig("skip-blank", low_layer=8)
    page = encode_pages(dinov2, pixels, [PageLayout(2, 1, None)], config, BlankCropCache())
    expected = dinov2.model(pixels).last_hidden_state[:, 1:]
    assert page.computed_patches[0].float().mean() < 0.6 and not page.computed_patches[1].any()
    assert torch.cosine_similarity(page.features[0, :80], expected[0, :80], dim=-1).mean() > 0.95
    torch.testing.assert_close(page.features[1], expected[1], atol=2e-3, rtol=1e-3)
