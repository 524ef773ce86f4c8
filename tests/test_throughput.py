"""`inksift bench --throughput`, on models too small for their times to mean anything."""

import pytest
import torch

import inksift
from inksift.evaluation.timing.stock_model import StockModel

from .commands import table_rows
from .tiny_models import draw_page


def test_throughput_times_stock_and_ours_on_every_page(run, tmp_path):
    draw_page().save(tmp_path / "a.pdf", save_all=True, append_images=[draw_page(seed=1)])
    draw_page((200, 60)).save(tmp_path / "b.png")
    status, output, _ = run(
        "bench", "--throughput", tmp_path, "--batch-size", 1, "--max-new-tokens", 2, "--no-warm-up"
    )
    assert status == 0 and "pages: 3" in output
    assert [*table_rows(output)][2:] == ["stock, batches of 1", "focus"] and "1.00x" in output
    assert "need --throughput" in run("bench", "--workers", 2)[2]


@pytest.mark.parametrize("name", ["stock_idefics3", "docowl", "visfocus", "qwen2_vl"])
def test_the_stock_model_answers_in_a_batch_as_the_pipeline_does_without_compression(checkpoint):
    pages, stock = [draw_page(), draw_page((200, 60))], StockModel(str(checkpoint), torch.device("cpu"), torch.float32)
    qa = inksift.pipeline(checkpoint, dtype="float32", compression="none", max_new_tokens=3)
    found = stock.answer(stock.encode(pages, "Total?"), max_new_tokens=3)
    assert [text.strip().removesuffix(".") for text in found] == [qa(page, "Total?")[0]["answer"] for page in pages]
