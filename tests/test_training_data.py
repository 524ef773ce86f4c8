import ctypes
import json
from pathlib import Path

import datasets
import numpy as np
import pikepdf
import pypdfium2
import pytest
import torch
import yaml
from hypothesis import given, strategies
from PIL import Image
from safetensors.torch import load_file
from transformers import HfArgumentParser, TrainingArguments

from inksift.cli.main import main
from inksift.cli.parser import RECIPES, parse_arguments
from inksift.configuration.defaults import SYNTHETIC_LAYOUTS
from inksift.synthetic.documents import draw_documents
from inksift.synthetic.simple import draw_pages
from inksift.training import ExampleStream, read_examples
from inksift.training.data import Example, Turn, raster_text

GOOD = {"image": "page.png", "question": "Total?", "answers": ["8"]}


def test_file_as_people_save_it_reads_as_a_clean_one(page_file):
    clean, saved = page_file.with_name("clean.jsonl"), page_file.with_name("saved.jsonl")
    clean.write_text(f"{json.dumps(GOOD)}\n" * 2)
    saved.write_bytes(f"{json.dumps(GOOD)}\r\n\r\n{json.dumps(GOOD | {'answers': 8})}".encode("utf-8-sig"))
    assert read_examples(saved) == read_examples(clean)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (json.dumps(GOOD | {"image": "gone.png"}), "gone.png: no such file"),
        (json.dumps(GOOD | {"image": "rows.jsonl"}), "not a readable image"),
        (json.dumps({"image": "page.png", "question": "Total?"}), '"answers" is missing'),
        (json.dumps({"image": ["page.png"], "messages": [{"role": "user", "content": "Hi"}]}), "end with an answer"),
        ('{"image": ', "not a line of JSON"),
    ],
)
def test_bad_row_is_named_by_file_and_line(page_file, line, message):
    file = page_file.with_name("rows.jsonl")
    file.write_text(f"{json.dumps(GOOD)}\n\n{line}\n")
    with pytest.raises(ValueError, match=f"rows.jsonl, line 3: .*{message}"):
        read_examples(file)


def test_published_json_is_read_as_eval_reads_it(page_file):
    entry = {"questionId": 1, "question": "Total?", "image": "page.png", "answers": ["8"]}
    (file := page_file.with_name("train_v1.0.json")).write_text(json.dumps({"data": [entry]}))
    assert read_examples(file) == [Example(page_file, (Turn("Total?", ("8",)),))]
    file.write_text(json.dumps({"data": [entry | {"answers": []}]}))
    with pytest.raises(ValueError, match="without answers"):
        read_examples(file)


def test_stream_reads_embedded_pages_lists_of_questions_and_choices(page_file, tmp_path):
    def turns(rows, **columns):
        table = datasets.Dataset.from_list(rows).cast_column("scan", datasets.Image())
        table.to_parquet(folder := tmp_path / str(len(columns)) / "train.parquet")
        examples = list(ExampleStream(str(folder.parent), columns={"image": "scan"} | columns))
        assert {each.image for each in examples} == {page_file.read_bytes()}
        return [turn for each in examples for turn in each.turns]

    scan = {"scan": {"bytes": page_file.read_bytes(), "path": None}}
    listed = turns([scan | {"questions": ["A?", "B?"], "answers": ["1", "2"]}], question="questions")
    assert listed == [Turn("A?", ("1",)), Turn("B?", ("2",))]
    choice = scan | {"question": "A?", "options": ["x", "y"], "answer": "1"}
    assert turns([choice], choices="options", answers="answer") == [Turn("A? 1 x 2 y", ("2",))]


def test_stream_decodes_nothing_ahead_and_has_a_new_order_in_each_epoch(tmp_path):
    rows = [json.dumps(GOOD | {"image": "gone.png", "question": f"{number}?"}) for number in range(20)]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(rows))
    stream = ExampleStream(str(file))
    first, again = list(stream), list(stream)
    stream.set_epoch(1)
    assert first == again != list(stream) and set(first) == set(stream) and first[0].image == tmp_path / "gone.png"
    (table := tmp_path / "rows.csv").write_text("image,question,answers\npage.png,Total?,86.20\n")
    with pytest.raises(ValueError, match=r"rows\.csv: .*86\.2"):
        ExampleStream(str(table))


@pytest.mark.parametrize(("name", "stage"), [("visfocus", "ltr"), ("docowl", "qa")])
def test_streamed_run_that_is_resumed_ends_as_an_unbroken_one(checkpoint, page_file, tmp_path, stage, capsys):
    rows = [GOOD | {"answers": [str(n)], "words": [str(n)], "boxes": [[0, 0, 9, 9]]} for n in range(3)]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def train(folder, *flags):
        flags = "--stage", stage, "--lr-scheduler-type", "constant", "--output-dir", tmp_path / folder, *flags
        return main(["train", *map(str, ["--model", checkpoint, "--data", file, "--split", "train", *flags])])

    assert train("none") == 1 and "--max-steps" in capsys.readouterr().err
    assert train("whole", "--max-steps", 5) == train("parts", "--max-steps", 2) == 0
    assert train("parts", "--max-steps", 5, "--resume") == 0
    weights = (load_file(next((tmp_path / each).glob("*model.safetensors"))) for each in ("whole", "parts"))
    torch.testing.assert_close(*weights)


@given(strategies.integers(0, 10**6), strategies.sampled_from([(84, 132), (300, 200), (400, 500)]))
def test_synthetic_page_shows_its_words_and_answers(seed, size):
    page, again = (next(draw_pages(1, seed, size, 12, SYNTHETIC_LAYOUTS)) for _ in range(2))
    assert page == again and page.questions
    text = raster_text(page.words)
    assert text == " ".join(word for word, _ in page.words)
    assert all(label.answer in text for label in page.questions.values())
    for _, box in page.words:
        assert box[2] <= size[1] and box[3] <= size[0] and np.asarray(page.image.crop(box)).min() < 180


def test_drawn_documents_print_each_answer_in_its_box():
    pages = list(draw_documents(20, seed=0))
    assert pages[0].image.tobytes() == next(draw_documents(1, seed=0)).image.tobytes()
    for page in pages:
        assert any(not label.answer for label in page.questions.values())
        for answer, box in (label for label in page.questions.values() if label.box):
            middles = ((word, (x0 + x1) / 2, (y0 + y1) / 2) for word, (x0, y0, x1, y1) in page.words)
            inside = " ".join(word for word, x, y in middles if box[0] < x < box[2] and box[1] < y < box[3])
            assert answer in inside and np.ptp(np.asarray(page.image.crop(box))) > 50
        printed = " ".join(word for word, _ in page.words)
        assert all(cell in printed for row in page.line_items for cell in row.values())
    assert sum(bool(page.line_items) for page in pages) == 10


def save_pdf(path, rotation, text="Total due 86.20"):
    document, raw = pypdfium2.PdfDocument.new(), pypdfium2.raw
    document.new_page(300, 200)
    page = document.new_page(300, 200)
    line = raw.FPDFPageObj_NewTextObj(document, b"Helvetica", 20)
    buffer = ctypes.create_string_buffer((text + "\0").encode("utf-16-le"))
    raw.FPDFText_SetText(line, ctypes.cast(buffer, ctypes.POINTER(ctypes.c_ushort)))
    raw.FPDFPageObj_Transform(line, 1, 0, 0, 1, 30, 150)
    raw.FPDFPage_InsertObject(page, line)
    page.gen_content()
    page.set_rotation(rotation)
    document.save(path)


@pytest.mark.parametrize("rotation", [0, 90])
def test_pdf_boxes_cover_the_ink_of_their_words(tmp_path, rotation):
    save_pdf(tmp_path / "in.pdf", rotation)
    assert main(["data", "pdf", str(tmp_path / "in.pdf"), "--output-dir", str(tmp_path / "out")]) == 0
    row = json.loads((tmp_path / "out" / "ocr.jsonl").read_text())
    assert row["words"] == ["Total", "due", "86.20"]
    ink = np.array(Image.open(tmp_path / "out" / row["image"]).convert("L")) < 128
    for left, top, right, bottom in row["boxes"]:
        assert ink[top:bottom, left:right].any()
        ink[top - 1 : bottom + 1, left - 1 : right + 1] = False
    assert not ink.any()
    assert len(read_examples(tmp_path / "out", "ltr")) == 1


@pytest.mark.parametrize(
    ("file", "message"), [("scan.pdf", "no text layer"), ("page.png", "not a readable PDF"), ("x", "no such")]
)
def test_bad_pdf_is_named_and_nothing_is_written(page_file, tmp_path, capsys, file, message):
    Image.open(page_file).save(tmp_path / "scan.pdf")
    assert main(["data", "pdf", str(tmp_path / file), "--output-dir", str(tmp_path / "out")]) == 1
    error = capsys.readouterr().err
    assert file in error and message in error
    assert sorted(path.name for path in tmp_path.iterdir()) == ["page.png", "scan.pdf"]


@pytest.mark.parametrize("recipe", RECIPES)
def test_recipes_name_only_real_arguments(recipe):
    options = parse_arguments(["train", "--data", "in", "--output-dir", "out", "--recipe", recipe])
    arguments, unknown = HfArgumentParser(TrainingArguments).parse_known_args(options.training_flags)
    assert arguments.learning_rate == yaml.safe_load(RECIPES[recipe].read_text())["learning_rate"] and not unknown


def test_pages_without_jitter_start_at_one_point():
    pages = draw_pages(5, 0, (96, 96), 11, ["form"], jitter=False)
    assert {page.words[0][1][:2] for page in pages} == {(2, 2)}


def test_cut_jpeg_is_found_before_training(page_file):
    Image.open(page_file).save(cut := page_file.with_name("cut.jpg"))
    cut.write_bytes(cut.read_bytes()[:-300])
    (file := page_file.with_name("rows.jsonl")).write_text(json.dumps(GOOD | {"image": "cut.jpg"}))
    with pytest.raises(ValueError, match=r"line 1: .*cut\.jpg: .*truncated"):
        read_examples(file)


def test_pdf_words_keep_characters_beyond_16_bits_in_the_working_folder(tmp_path, monkeypatch):
    save_pdf(tmp_path / "in.pdf", 0, "Ax")
    with pikepdf.open(tmp_path / "in.pdf", allow_overwriting_input=True) as document:
        ((_, font),) = document.pages[1].Resources.Font.items()
        font.ToUnicode = document.make_stream(b"1 beginbfchar <41> <D842DFB7> endbfchar")
        document.save()
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")
    assert main(["data", "pdf", "../in.pdf", "--output-dir", "."]) == 0
    assert json.loads(Path("ocr.jsonl").read_text())["words"] == ["\U00020bb7x"]
    assert sorted(path.name for path in Path().iterdir()) == ["images", "ocr.jsonl"]
