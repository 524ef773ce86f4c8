import json

import datasets
import pytest

from inksift.evaluation.layouts import read_sets
from inksift.evaluation.layouts.columns import read_columns
from inksift.evaluation.layouts.docdownstream import METRICS
from inksift.evaluation.uncertainty import estimate

from .tiny_models import draw_page


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def save_page(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    draw_page().save(path)


def scored(data, *predictions):
    return estimate(data.tally(list(predictions)), [question.image for question in data.questions]).value


def label(key, *values, **more):
    return {"key": key, "values": [{"value": value, **more} for value in values]}


# For each set, its questions about one document, and that document's labels in another order.
DUE = {
    "DocVQA": (["Who?", "How much?"], [label("How much?", "x", value_variants=["$8", "8"]), label("Who?", "Ann")]),
    "InfographicsVQA": (["Who?"], [label("Who?", "Ann", value_variants=["Ann"])]),
    "WikiTableQuestions": (["Which?", "How many?"], [label("How many?", "2"), label("Which?", "a", "b")]),
    "DeepForm": (
        ["What is the value for the flight_to?", "What is the value for the advertiser?"],
        [label("advertiser", "Acme"), label("gross_amount", "8")],
    ),
    "KleisterCharity": (["What is the value for the charity_name?"], [label("charity_name", "Aid")]),
}


@pytest.fixture
def docdownstream(tmp_path):
    save_page(tmp_path / "imgs/page.png")
    for name in METRICS:
        questions, labels = DUE.get(name, (["Is it?"], None))
        answer = {"role": "assistant", "content": "" if name == "TextVQA" else "Yes."}
        chats = ([{"role": "user", "content": f"<|image|>{text}"}, answer] for text in questions)
        write_lines(
            tmp_path / f"test/{name}_test.jsonl", [{"image": ["./imgs/page.png"], "messages": c} for c in chats]
        )
        if labels:
            truths = (json.dumps({"gt_parses": [{"question": text}]}) for text in questions)
            rows = [{"file_name": "pages/one.pdf_0.png", "ground_truth": truth} for truth in truths]
            write_lines(tmp_path / f"meta/{name}/test/metadata.jsonl", rows)
            write_lines(tmp_path / f"meta/{name}/test/document.jsonl", [{"name": "one", "annotations": labels}])
    return tmp_path


def test_docdownstream_has_ten_sets_with_their_own_labels(docdownstream):
    sets = dict(zip(METRICS, read_sets(docdownstream), strict=True))
    assert {name: each.metric for name, each in sets.items()} == METRICS
    assert [(each.text, each.answers) for each in sets["DocVQA"].questions] == [
        ("Who?", ("Ann",)),
        ("How much?", ("$8", "8")),
    ]
    assert scored(sets["WikiTableQuestions"], "a|b", "2.0") == 0.5
    assert scored(sets["DeepForm"], "None", "ACME") == pytest.approx(2 / 3)
    assert scored(sets["TabFact"], "Yes") == 1
    assert [name for name, each in sets.items() if not each.is_labelled] == ["TextVQA"]
    assert read_sets(docdownstream / "test/DeepForm_test.jsonl") == [sets["DeepForm"]]


@pytest.mark.parametrize(
    ("file", "rows", "message"),
    [
        ("meta/DocVQA/test/metadata.jsonl", [], "metadata.jsonl: has 0 lines for 2 questions"),
        ("meta/DocVQA/test/document.jsonl", [], "document.jsonl: has 0 documents"),
        ("meta/DocVQA/test/document.jsonl", [{"annotations": []}], "one has 0 labels for 2 questions"),
        ("meta/DocVQA/test/document.jsonl", [{"annotations": [label("a")]}], 'line 1: "a" has no value'),
        ("test/TabFact_test.jsonl", [{"image": [], "messages": []}], "line 1: a test line needs"),
    ],
)
def test_labels_that_do_not_fit_are_refused(docdownstream, file, rows, message):
    write_lines(docdownstream / file, rows)
    with pytest.raises(ValueError, match=message):
        read_sets(docdownstream)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("page", [{"image": "documents/a.png"}, {"image_local_name": "a.png"}])
def test_docvqa_and_infographicvqa(tmp_path, page, encoding):
    save_page(tmp_path / "pages/a.png")
    entries = [
        page | {"questionId": 7, "question": "Café?", "answers": ["8"]},
        page | {"questionId": 9, "question": "?"},
    ]
    (tmp_path / "val.json").write_text(json.dumps({"data": entries}, indent=2, ensure_ascii=False), encoding)
    (data,) = read_sets(tmp_path / "val.json", images=tmp_path / "pages")
    assert [(each.id, each.text, each.answers) for each in data.questions] == [("7", "Café?", ("8",)), ("9", "?", ())]


def test_chartqa_is_the_mean_of_its_two_parts(tmp_path):
    save_page(tmp_path / "test/png/a.png")
    for part, count in (("augmented", 3), ("human", 1)):
        write_lines(tmp_path / f"test/test_{part}.json", [[{"imgname": "a.png", "query": "?", "label": 100}] * count])
    assert scored(*read_sets(tmp_path), "0", "0", "0", "104") == pytest.approx(0.5)
    assert scored(*read_sets(tmp_path / "test/test_human.json"), "104") == 1


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("name", ["questions.json", "DocVQA_test.jsonl"])
def test_a_question_file_may_have_any_name(page_file, name, count):
    write_lines(page_file.with_name(name), [{"image": "page.png", "question": "?", "answers": ["8"]}] * count)
    write_lines(page_file.with_name("ocr.jsonl"), [{"image": "page.png", "words": ["a whole line", "8"]}])
    (data,) = read_sets(page_file.with_name(name))
    assert (len(data.questions), data.metric, data.protocol, data.words) == (count, "anls", None, {page_file: 4})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"data": [', "bad.json: not JSON"),
        ('{"data": []}', "bad.json: has no questions"),
        ('{"data": [{"question": "?"}]}', 'bad.json, entry 1: "image" is missing'),
        ('[{"imgname": "a.png", "query": "?", "label": "1"}, 5]', 'bad.json, entry 2: "query" is missing'),
    ],
)
def test_bad_json_names_the_place(tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_sets(tmp_path / "bad.json")


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Reads two rows about one page, by way of a Parquet file."""
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")

    def load(values, **columns):
        rows = datasets.Dataset.from_list([{"image": draw_page()} | values] * 2)
        rows.to_parquet(tmp_path / "set/test.parquet")
        return read_columns(str(tmp_path / "set"), columns, "test", None, None, tmp_path)

    return load


def test_ocr_vqa_has_a_list_of_questions_in_a_row(load):
    data = load({"questions": ["Title?", "Author?"], "answers": ["Ink", "Ann"]}, question="questions")
    assert [(each.text, each.answers) for each in data.questions] == [("Title?", ("Ink",)), ("Author?", ("Ann",))] * 2
    assert data.metric == "exact_match" and len({each.image for each in data.questions}) == 1


def test_ai2d_asks_for_the_number_of_a_choice(load):
    data = load({"question": "Which?", "options": ["sun", "moon"], "answer": "1"}, answers="answer", choices="options")
    assert (data.questions[0].text, data.questions[0].answers) == ("Which? 1 sun 2 moon", ("2",))
    assert scored(data, "2", "moon") == 0.5


@pytest.mark.parametrize(
    ("columns", "message"),
    [({}, "has no column 'answers'"), ({"page": "a"}, "the roles are"), ({"answers": "a", "choices": "b"}, "entry 1")],
)
def test_wrong_columns_are_named(load, columns, message):
    with pytest.raises(ValueError, match=message):
        load({"question": "Which?", "a": "sun", "b": ["sun"]}, **columns)
