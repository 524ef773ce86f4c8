import json
import math
import random
import statistics

import pytest

from inksift.evaluation.data import read_questions
from inksift.evaluation.prediction_file import PredictionFile
from inksift.evaluation.uncertainty import estimate

LINE = '{"image": "page.png", "question": "Café?", "answers": ["x", 8.20]}'
ROW = {"settings": {}, "image_sha256": "0", "question": "Total?", "answer": "8", "compression": {}}


def test_intervals_resample_pages_and_pair_the_differences():
    generator = random.Random(0)
    tallies = [(generator.random(), 1) for _ in range(100)]
    value, error, (low, high) = estimate(tallies * 3, [*range(100)] * 3)
    assert (value - low, high - value) == pytest.approx((1.96 * error,) * 2, rel=0.15)
    better = estimate([(earned + 0.1, 1) for earned, _ in tallies], range(100), baseline=tallies)
    assert (better.value, better.error, *better.interval) == pytest.approx((0.1, 0, 0.1, 0.1))
    assert estimate([(2, 4), (0, 1)], "aa") == (0.4, None, None)


def test_repeating_a_pages_questions_does_not_shrink_the_error():
    values = [0.0, 1.0, 1.0, 0.5]
    expected = statistics.fmean(values), statistics.stdev(values) / math.sqrt(4)
    assert estimate([(each, 1) for each in values], "abcd")[:2] == pytest.approx(expected)
    assert estimate([(each, 1) for each in values * 3], "abcd" * 3)[:2] == pytest.approx(expected)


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
    PredictionFile(path).add([ROW])
    path.write_bytes(path.read_bytes() + path.read_bytes()[:kept_bytes])
    PredictionFile(path).add([later])
    assert [PredictionFile(path)[row]["question"] for row in (ROW, later)] == ["Total?", "Date?"]


@pytest.mark.parametrize(
    ("content", "message"), [(LINE, "not a prediction"), (json.dumps({"inksift_predictions": 2} | ROW), "newer")]
)
def test_another_file_is_not_written_to(tmp_path, content, message):
    path = tmp_path / "other.jsonl"
    path.write_text(content)
    with pytest.raises((ValueError, OSError), match=message):
        PredictionFile(path)
    assert path.read_text() == content
