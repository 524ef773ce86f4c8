import json
import math
import statistics

import pytest

from inksift.evaluation import score
from inksift.evaluation.accuracy import mean_and_error
from inksift.evaluation.data import read_questions
from inksift.evaluation.predictions import PredictionFile

from .original_docowl import ORACLE

LINE = '{"image": "page.png", "question": "Café?", "answers": ["x", 8.20]}'
ROW = {"settings": {}, "image_sha256": "0", "question": "Total?", "answer": "8", "compression": {}}


@pytest.mark.parametrize(
    ("prediction", "answers", "expected"),
    [("forz", ["fork"], 0.75), ("fozz", ["fork"], 0), (" A\n b", ["a b"], 1), ("82", ["x", "82"], 1), ("", ["a"], 0)],
)
def test_anls(prediction, answers, expected):
    assert score("anls", [prediction], [answers]) == expected


def test_docowl_anls_equals_the_authors_evaluator():
    cases = json.loads((ORACLE / "metrics.json").read_text())["anls"]["cases"]
    scores = [score("anls", [case["prediction"]], [case["answers"]], protocol="docowl") for case in cases]
    assert scores == pytest.approx([case["score"] for case in cases])


@pytest.mark.parametrize("arguments", [("bleu", ["a"], [["a"]]), ("anls", ["a"], []), ("anls", ["a"], [[]])])
def test_unscorable_input_is_refused(arguments):
    with pytest.raises(ValueError):
        score(*arguments)


def test_repeating_a_pages_questions_does_not_shrink_the_error():
    values = [0.0, 1.0, 1.0, 0.5]
    expected = statistics.fmean(values), statistics.stdev(values) / math.sqrt(4)
    assert mean_and_error(values, "abcd") == pytest.approx(expected)
    assert mean_and_error(values * 3, "abcd" * 3) == pytest.approx(expected)


@pytest.mark.parametrize("text", [LINE, f"\ufeff{LINE}\r\n", f"\n{LINE}\n\n"])
def test_question_files_as_people_save_them(page_file, text):
    page_file.with_name("questions.jsonl").write_bytes(text.encode())
    (question,) = read_questions(page_file.parent)
    assert (question.image, question.text, question.answers) == (page_file, "Café?", ("x", "8.20"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"{", "line 2: not a line of JSON"),
        (b"[]", "line 2: not a JSON object"),
        (LINE.encode("latin-1"), "line 2: not UTF-8"),
        (b'{"image": "page.png", "question": "a"}', 'line 2: "answers" is missing'),
        (b'{"image": "page.png", "question": "", "answers": ["a"]}', "line 2: the question is empty"),
        (b'{"image": "gone.png", "question": "a", "answers": ["a"]}', "gone.png: no such file"),
    ],
)
def test_bad_question_files_name_the_place(page_file, line, message):
    page_file.with_name("questions.jsonl").write_bytes(LINE.encode() + b"\n" + line)
    with pytest.raises((ValueError, OSError), match=message):
        read_questions(page_file.parent)


@pytest.mark.parametrize("kept_bytes", [3, 40])
def test_predictions_survive_a_row_cut_short(tmp_path, kept_bytes):
    path, later = tmp_path / "predictions.jsonl", ROW | {"question": "Date?"}
    PredictionFile(path).add(ROW)
    path.write_bytes(path.read_bytes() + path.read_bytes()[:kept_bytes])
    PredictionFile(path).add(later)
    assert [PredictionFile(path).get(row)["question"] for row in (ROW, later)] == ["Total?", "Date?"]


@pytest.mark.parametrize(
    ("content", "message"), [(LINE, "not a prediction"), (json.dumps({"inksift_predictions": 2} | ROW), "newer")]
)
def test_another_file_is_not_written_to(tmp_path, content, message):
    path = tmp_path / "other.jsonl"
    path.write_text(content)
    with pytest.raises(ValueError, match=message):
        PredictionFile(path)
    assert path.read_text() == content
