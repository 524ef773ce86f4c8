import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inksift.configuration.defaults import METRICS
from inksift.evaluation import score
from inksift.evaluation.metrics import tally, vqa
from inksift.evaluation.metrics.cider import tokenize

from .original_docowl import ORACLE

AUTHORS = json.loads((ORACLE / "metrics.json").read_text())


@pytest.mark.parametrize("metric", METRICS)
def test_docowl_protocol_equals_the_authors_evaluator(metric):
    cases = AUTHORS[metric]["cases"]
    predictions, answers = ([case[key] for case in cases] for key in ("prediction", "answers"))
    scores = [most and earned / most for earned, most in tally(metric, predictions, answers, "docowl")]
    assert scores == pytest.approx([case["score"] for case in cases], abs=1e-8)
    assert score(metric, predictions, answers, "docowl") == pytest.approx(AUTHORS[metric]["corpus_score"], abs=1e-8)


def test_tables_and_tokens_equal_the_originals():
    assert AUTHORS["vqa_accuracy"]["word_rewrites"] == vqa.REWRITES
    for case in AUTHORS["cider"]["cases"]:
        tokenized = [" ".join(tokenize(text)) for text in (case["prediction"], *case["answers"])]
        assert tokenized == [case["prediction_tokenized"], *case["answers_tokenized"]]


@pytest.mark.parametrize(
    ("metric", "prediction", "answers", "own", "docowl"),
    [
        ("anls", " A\n b", ["a b"], 1, 1),
        ("anls", "fork  fork", ["fork fork"], 1, 0.9),
        ("anls", "fozz", ["fork"], 0, 0),
        ("relaxed_accuracy", "Yes", ["yes."], 0, 1),
        ("relaxed_accuracy", "104", ["x", "100"], 1, 1),
        ("exact_match", "No.", ["No."], 1, 0),
        ("wtq", "bell|Fork", ["fork", "bell"], 1, 0),
        ("wtq", ["2.0", "1"], ["1", "2"], 1, 1),
        ("due_f1", "None", ["none"], 1, 0),
        ("due_f1", {"town": ["a", "b"], "code": ""}, {"town": ["A"]}, 2 / 3, 1 / 2),
        ("vqa_accuracy", "two", ["2"], 1, 1),
    ],
)
def test_where_the_protocols_part(metric, prediction, answers, own, docowl):
    assert score(metric, [prediction], [answers]) == pytest.approx(own)
    assert score(metric, [prediction], [answers], protocol="docowl") == pytest.approx(docowl)


texts = st.text("ab1-. %'\"[]()x\n", max_size=12)


@pytest.mark.parametrize("metric", METRICS)
@given(st.lists(st.tuples(texts, st.lists(texts, min_size=1, max_size=5)), min_size=1, max_size=4))
def test_scores_stay_in_range_in_any_order(metric, cases):
    value = score(metric, *zip(*cases, strict=True))
    assert 0 <= value <= (10 if metric == "cider" else 1) + 1e-9
    assert score(metric, *zip(*cases[::-1], strict=True)) == pytest.approx(value)


@pytest.mark.parametrize(
    "arguments",
    [
        ("bleu", ["a"], [["a"]]),
        ("anls", ["a"], []),
        ("anls", ["a"], [[]]),
        ("anls", ["a"], [["a"]], "other"),
        ("due_f1", ["a"], [{"town": ["a"]}]),
    ],
)
def test_unscorable_input_is_refused(arguments):
    with pytest.raises(ValueError):
        score(*arguments)
