"""Every way to a model shows it the same sheet."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoConfig

import inksift
from inksift.cli.main import main
from inksift.explain.panels import explain
from inksift.training import ChatCollator

from .tiny_models import HOSTS, MODELS, chat, draw_page, encode


@pytest.fixture
def page():
    """Its print is all in the lower right corner."""
    page = Image.new("RGB", (600, 800), "white")
    page.paste(draw_page().crop((0, 0, 128, 80)), (430, 660))
    return page


@pytest.fixture
def qa(checkpoint):
    return inksift.pipeline(checkpoint, dtype="float32", max_new_tokens=3, cached_pages=0)


def pixels_seen(qa, *args, **kwargs):
    seen = []
    with qa.model.register_forward_pre_hook(lambda *call: seen.append(call[2].get("pixel_values")), with_kwargs=True):
        qa(*args, **kwargs)
    return seen[0]


def process(processor, page, **kwargs):
    text = processor.apply_chat_template(chat("Total?")) if processor.chat_template else "Total?"
    return processor(images=page, text=text, return_tensors="pt", **kwargs)


@pytest.mark.parametrize("name", MODELS)
def test_every_processor_sifts_for_plain_generate(model, processor, page):
    plain, sifted = process(processor, page), process(processor, page, sift=True)
    assert sifted["pixel_values"].diff().abs().mean() > 2 * plain["pixel_values"].diff().abs().mean()
    assert len(model.generate(**sifted, max_new_tokens=2)) == 1
    for spelling in ([page], [[page]], np.asarray(page), torch.from_numpy(np.array(page)).permute(2, 0, 1)):
        assert process(processor, spelling, sift=True)["pixel_values"].equal(sifted["pixel_values"])
    assert process(processor, page, sift=False)["pixel_values"].equal(plain["pixel_values"])


@pytest.mark.parametrize("name", HOSTS)
def test_a_chat_template_sifts_too(processor, page):
    content = [{"type": "image", "image": page}, {"type": "text", "text": "Total?"}]
    settings = {"tokenize": True, "return_dict": True, "return_tensors": "pt", "processor_kwargs": {"sift": True}}
    inputs = processor.apply_chat_template([{"role": "user", "content": content}], **settings)
    assert inputs["pixel_values"].equal(process(processor, page, sift=True)["pixel_values"])


@pytest.mark.parametrize(
    ("name", "compression"),
    [
        *((host, each) for host in HOSTS for each in ("sift", "tokencorr,sift=true,print_size=5")),
        ("idefics3", "fast"),
    ],
)
def test_pipeline_training_and_explain_see_the_same_pixels(checkpoint, compression, page, monkeypatch):
    qa = inksift.pipeline(checkpoint, compression=compression, dtype="float32", max_new_tokens=3)
    asked, setting = pixels_seen(qa, page, "Total?"), qa.model.config.resolve_compression()
    assert not asked.equal(encode(qa.processor, [page], ["Total?"])["pixel_values"])
    batch = ChatCollator(qa.model.config, qa.processor)([{"image": page, "question": "Total?", "answers": ["8"]}])
    assert batch["pixel_values"].equal(asked)
    if setting.sift:
        assert process(qa.processor, page, sift=True, print_size=setting.print_size)["pixel_values"].equal(asked)

    drawn, layouts = [], qa.model.host.page_layouts
    monkeypatch.setattr(qa.model.host, "page_layouts", lambda *given: drawn.append(given[1]) or layouts(*given))
    explain(qa, page, "Total?")
    assert drawn and all(inputs["pixel_values"].equal(asked) for inputs in drawn)


@pytest.mark.parametrize("name", MODELS)
def test_a_blank_page_gets_no_answer(qa):
    (best,) = qa(Image.new("RGB", (300, 400), "ivory"), "Total?", return_box=True)
    assert (best["answer"], best["score"], best["page"], best["box"]) == ("", 0, None, None)


@pytest.mark.parametrize("name", ["visfocus"])
def test_visfocus_says_where_sifting_is_asked_for(checkpoint):
    with pytest.raises(ValueError, match="sift=True to its processor"):
        inksift.pipeline(checkpoint, compression="sift")


@pytest.mark.parametrize("name", ["idefics3"])
@pytest.mark.parametrize(
    ("saved", "sift", "print_size"),
    [
        ({"method": "skip-blank"}, False, 0),
        ({"method": "fast"}, True, 9),
        ({"method": "fast", "sift": False}, True, 9),
        ({"method": "fast", "print_size": 0}, False, 0),
        ({"method": "fast", "sift": None, "print_size": 12}, True, 12),
        ({"method": "tokencorr", "print_size": 28}, True, 18),
        ({"method": "fast", "sift": False, "global_view": True}, False, 0),
    ],
)
def test_a_checkpoint_that_scaled_its_pages_now_sifts_them(checkpoint, tmp_path, saved, sift, print_size):
    config = json.loads((checkpoint / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"compression": saved}))
    AutoConfig.from_pretrained(tmp_path).save_pretrained(tmp_path / "again")
    for folder in (tmp_path, tmp_path / "again"):
        setting = AutoConfig.from_pretrained(folder).resolve_compression()
        assert (setting.method, setting.sift, setting.print_size) == (saved["method"], sift, print_size)


def test_sift_command_writes_the_sheets_of_inked_pages(tmp_path, page, capsys):
    scan, blank = tmp_path / "scan.tiff", Image.new("RGB", page.size, "white")
    page.save(scan, save_all=True, append_images=[blank, draw_page()])
    for output, flags, names in [
        ("folder", [], ["folder/scan-1.png", "folder/scan-3.png"]),
        ("many.png", [], ["many-1.png", "many-3.png"]),
        ("one.png", ["--pages", "1"], ["one.png"]),
    ]:
        assert main(["sift", str(scan), "-o", str(tmp_path / output), *flags]) == 0
        assert capsys.readouterr().out.splitlines() == [str(tmp_path / name) for name in names]
        assert Image.open(tmp_path / names[0]).tobytes() == inksift.sift(page).image.tobytes()


@pytest.mark.parametrize(
    ("source", "output", "cause"),
    [
        ("page.png", "page.png", "page.png: the sheet would replace"),
        ("page.png", "out.pdf", "out.pdf: must be a folder"),
        ("blank.png", "out.png", "blank.png: is blank"),
        ("missing.png", "out.png", "missing.png: no such file"),
    ],
)
def test_sift_command_refuses(tmp_path, page_file, capsys, source, output, cause):
    Image.new("L", (90, 90), 255).save(tmp_path / "blank.png")
    before = shutil.copy(page_file, tmp_path / "copy.png")
    assert main(["sift", str(tmp_path / source), "-o", str(tmp_path / output)]) == 1
    assert cause in capsys.readouterr().err and page_file.read_bytes() == before.read_bytes()


def test_downscale_is_plain_in_ask_and_recorded_in_batch(run, page_file, tmp_path):
    counts = json.loads(run("ask", page_file, "Total?", "--downscale", 128, "--json")[1])["compression"]
    assert counts["tokens"] == counts["tokens_kept"] == (2 * 2 + 1) * 16
    batch = "batch", page_file, "-q", "Total?", "-o", tmp_path / "out.jsonl"
    assert run(*batch, "--downscale", 128)[0] == 0 and "downscale=128" in (tmp_path / "out.jsonl").read_text()
    assert run(*batch)[0] == 1
    assert "only Idefics3" in run("ask", page_file, "Total?", "--downscale", 128, model="docowl")[2]
