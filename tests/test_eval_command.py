import functools
import json

import pytest
import transformers
from PIL import ImageFont
from transformers.models.pix2struct import image_processing_pil_pix2struct as pix2struct

import inksift
from inksift.evaluation.variants import load_pipeline

from .commands import table_rows
from .tiny_models import draw_page


@pytest.fixture
def evaluate(run, data, monkeypatch):
    monkeypatch.chdir(data)
    return functools.partial(run, "eval", "--max-new-tokens", 3)


def saved_rows(data):
    return [json.loads(line) for line in (data / "predictions.jsonl").read_text().splitlines()]


def test_a_sweep_gives_the_pipeline_s_answers(evaluate, data, checkpoints):
    sweep = ("--sweep", "low_layer=1,2", "keep_ratio=0.25,0.5")
    assert evaluate(".", "--max-pages", 1, "--compression", "tokencorr", *sweep)[0] == 0
    rows, qa = saved_rows(data), inksift.pipeline(checkpoints("stock_idefics3"), dtype="float32", max_new_tokens=3)
    assert len(rows) == 4 and rows[1]["variant"] == "tokencorr,low_layer=1,keep_ratio=0.5"
    for row in rows:
        assert qa(row["image"], row["question"], compression=row["variant"])[0].items() <= row.items()


def test_report_has_conditions_intervals_and_plots(evaluate, data):
    words = ({"image": f"{page}.png", "words": ["word"] * (page + 1)} for page in range(2))
    (data / "ocr.jsonl").write_text("\n".join(map(json.dumps, words)))
    arguments = (".", "--compression", "none", "skip-blank", "--report", "out")
    assert evaluate(*arguments)[0] == 0
    report, text = json.loads((data / "out/report.json").read_text()), (data / "out/report.md").read_text()
    skipping = report["sets"][0]["variants"]["skip-blank"]
    assert report["versions"]["transformers"] == transformers.__version__ and report["hardware"]["threads"] > 0
    assert report["settings"]["skip-blank"]["compression"]["skip_blank"] and "--report out" in report["command"]
    assert len(skipping["difference"]["interval"]) == 2 and skipping["by_words"][0]["at_least"] == 1
    assert len(skipping["crop_shares"]) == 12 and min(skipping["crop_shares"]) < 1 and skipping["seconds"] > 0
    assert len(plots := list(data.glob("out/*.png"))) == 4 and all(f"({plot.name})" in text for plot in plots)


def test_rows_of_the_first_release_are_reused(evaluate, data):
    evaluate(".", "--compression", "skip-blank")
    rows = [{key: row[key] for key in row if key not in ("seconds", "crop_shares")} for row in saved_rows(data)]
    assert not rows[0]["settings"]["compression"].keys() & {"int8", "print_size"}
    (data / "predictions.jsonl").write_text("\n".join(json.dumps(row | {"answer": "8"}) for row in rows))
    status, table, _ = evaluate(".", "--compression", "skip-blank", "--report", "out")
    assert status == 0 and table_rows(table)["skip-blank"][0] == "100.0 ± 0.0"


def test_an_unlabelled_test_set_gives_a_submission(evaluate, data):
    entries = [{"questionId": 7.0 + page, "question": "Total?", "image": f"{page}.png"} for page in range(2)]
    (data / "test.json").write_text(json.dumps({"data": entries}))
    for _ in range(2):
        status, _, log = evaluate("test.json", "--submission", "out.json")
        assert status == 0 and "no score" in log
    expected = [{"questionId": 7 + page, "answer": row["answer"]} for page, row in enumerate(saved_rows(data))]
    assert json.loads((data / "out.json").read_text()) == expected
    assert "test.json: exists" in evaluate("test.json", "--submission", "test.json")[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--sweep", "seed=1,2"], "needs --compression"),
        (["--compression", "tokencorr", "--sweep", "sead=1"], "no setting 'sead'"),
        (["--submission", "out.json"], "have ids"),
        (["--report", "."], "report.md: exists"),
    ],
)
def test_bad_requests_are_refused_before_any_answer(evaluate, data, arguments, message):
    (data / "report.md").write_text("mine")
    status, _, error = evaluate(".", *arguments)
    assert status == 1 and message in error and not (data / "predictions.jsonl").exists()


@pytest.fixture
def local_font(monkeypatch):
    """Pix2Struct would download one."""
    draw, font = pix2struct.render_text, ImageFont.load_default().font_bytes
    monkeypatch.setattr(pix2struct, "render_text", lambda text, **_: draw(text, font_bytes=font))


def test_one_table_holds_the_peers(evaluate, checkpoints, local_font):
    peers = [str(checkpoints(name)) for name in ("stock_donut", "stock_pix2struct")]
    status, table, _ = evaluate(".", "--compare", *peers, "--metric", "exact_match")
    rows = table_rows(table)
    assert status == 0 and rows["Variant"][0] == "Exact match"
    assert all(rows[peer][1] and rows[peer][2:] == ["", ""] for peer in peers)


def test_pix2struct_answers_as_its_model_card_shows(checkpoints, local_font):
    qa = load_pipeline(str(checkpoints("stock_pix2struct")), "cpu", "float32")
    inputs = qa.processor(images=draw_page(), text="Total?", return_tensors="pt")
    expected = qa.processor.decode(qa.model.generate(**inputs, max_new_tokens=6)[0], skip_special_tokens=True)
    assert qa(draw_page(), "Total?", max_new_tokens=6)[0]["answer"] == expected.strip() != ""


def test_stock_donut_answers_as_its_conversion(checkpoints):
    stock, ours = (load_pipeline(str(checkpoints(name)), "cpu", "float32") for name in ("stock_donut", "new_donut"))
    (expected,), (found,) = (qa(draw_page(), "Total </s_question>?", max_new_tokens=6) for qa in (ours, stock))
    assert found["answer"] == expected["answer"] != "" and found["score"] == pytest.approx(expected["score"], rel=1e-3)
