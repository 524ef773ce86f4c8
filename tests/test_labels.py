"""Tables of labels, for training and evaluation alike."""

import csv
import json
from pathlib import Path

import datasets
import pytest

from inksift.documents.document import load_page
from inksift.evaluation.data import read_questions
from inksift.evaluation.layouts.columns import read_columns
from inksift.training import read_examples

from .tiny_models import draw_page

LABELS = ["86.20", "00123", "N/A", "Café 5 €", "1,234.50"]
CLEAN = "image,question,answers\n" + "".join(f'page.png,Total?,"{label}"\n' for label in LABELS)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace(",T", ";T")
        .replace("?,", "?;")
        .replace("image,question,answers", "Image;QUESTION; Answer")
        .encode("cp1252"),
        f"Labels, May\n\n{CLEAN},,\n".replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.rstrip().replace("\n", "\r").encode("utf-16"),
    ],
    ids=["clean", "semicolons", "title", "utf-16"],
)
def test_labels_stay_as_they_were_typed(page_file, content):
    (table := page_file.with_name("labels.csv")).write_bytes(content)
    assert [question.answers[0] for question in read_questions(table)] == LABELS
    assert [example.turns[0].answers[0] for example in read_examples(table)] == LABELS


def test_folder_for_the_datasets_library_keeps_its_labels_too(page_file, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    (folder := tmp_path / "set/test").mkdir(parents=True)
    page_file.rename(folder / "page.png")
    (folder / "metadata.csv").write_text("file_name,query,label\npage.png,Total?,86.20\npage.png,Number?,00123\n")
    data = read_columns(str(folder.parent), {"question": "query", "answers": "label"}, "test", None, None, tmp_path)
    assert [question.answers for question in data.questions] == [("86.20",), ("00123",)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("page.png,Total?,1,234.50", "more cells"),
        ('page.png,"Total?,8', "quotation mark"),
        ("page.png,Total?", "missing"),
    ],
)
def test_row_that_could_be_misread_is_named(page_file, row, message):
    (table := page_file.with_name("labels.csv")).write_text(f"image,question,answers\n{row}\npage.png,Date?,May\n")
    with pytest.raises(ValueError, match=f"labels.csv.* line 2: .*{message}"):
        read_questions(table)


def test_corrected_batch_output_trains_and_scores_on_its_pages(run, tmp_path, monkeypatch):
    pages = [draw_page(seed=seed) for seed in range(2)]
    (tmp_path / "scans").mkdir()
    monkeypatch.chdir(tmp_path / "scans")
    pages[0].save("a.tiff", save_all=True, append_images=pages[1:])
    Path("broken.pdf").write_text("Dear reader")
    assert (
        run("batch", ".", "-q", "Total?", "-q", "Date?", "-q", "Tip?", "-o", "../out.csv", "--max-new-tokens", 2)[0]
        == 0
    )
    monkeypatch.chdir(tmp_path)
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    for row, (answer, page) in zip(rows[1:], [("'=8", 2), ("May", 1), ("", "")], strict=False):
        row[2], row[4] = answer, page
    with open("out.csv", "w", newline="") as file:
        csv.writer(file, delimiter=";").writerows(rows)

    examples = [(load_page(each.image).tobytes(), each.turns[0].answers) for each in read_examples("out.csv")]
    assert examples == [(pages[at].tobytes(), (answer,)) for at, answer in ((1, "=8"), (0, "May"), (0, ""))]
    assert run("eval", "out.csv", "--max-new-tokens", 2)[0] == 0
    assert [json.loads(line)["page"] for line in Path("predictions.jsonl").read_text().splitlines()] == [2, 1, 1]
