"""DocDownstream-1.0: the ten test sets of DocOwl 1.5, read as its authors' evaluator does."""

import itertools
import json
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from ...documents.questions import check_question
from ...tables.json_lines import list_at, read_json_lines, text_at
from ..data import MAX_FILE_BYTES, Question, QuestionSet

SUFFIX = "_test.jsonl"
METRICS = {
    "DocVQA": "anls",
    "InfographicsVQA": "anls",
    "DeepForm": "due_f1",
    "KleisterCharity": "due_f1",
    "WikiTableQuestions": "wtq",
    "TabFact": "exact_match",
    "ChartQA": "relaxed_accuracy",
    "TextVQA": "vqa_accuracy",
    "TextCaps": "cider",
    "VisualMRC": "cider",
}
# Sets with these metrics take their labels from the DUE benchmark's files, and not from the test file.
DUE_METRICS = ("anls", "due_f1", "wtq")
FIELDS = {
    "DeepForm": ("advertiser", "flight_from", "flight_to", "gross_amount", "contract_num"),
    "KleisterCharity": (
        "address__post_town",
        "address__postcode",
        "address__street_line",
        "charity_name",
        "charity_number",
        "income_annually_in_british_pounds",
        "report_date",
        "spending_annually_in_british_pounds",
    ),
}

Annotations = list[tuple[str, list[dict[str, Any]]]]


def find_test_files(folder: Path) -> list[Path]:
    """Return the test files that exist in `folder`, which is the root of DocDownstream."""
    return [file for name in METRICS if (file := folder / "test" / f"{name}{SUFFIX}").exists()]


def is_test_file(path: Path) -> bool:
    """
    Return whether `path` is one of DocDownstream's test files.

    The rows are checked for `messages` too, since an ordinary file of questions may have the same name.
    """
    if path.name not in [f"{name}{SUFFIX}" for name in METRICS]:
        return False
    return any(read_json_lines(path, lambda row: "messages" in row and "question" not in row, MAX_FILE_BYTES))


def read(path: Path, images: Path | None) -> QuestionSet:
    """
    Read the test file `path` as a set with its benchmark's metric and the protocol `docowl`.

    Image paths are relative to `images`, or else to the root of DocDownstream. The sets of the DUE benchmark take
    their labels from the folder `meta` in that root.
    """
    name, root = path.name.removesuffix(SUFFIX), path.absolute().parent.parent
    questions = read_json_lines(path, lambda row: _parse(row, images or root), MAX_FILE_BYTES)
    if METRICS[name] in DUE_METRICS:
        questions = _with_due_labels(questions, name, root / "meta" / name / "test")
    return QuestionSet(str(path), questions, METRICS[name], "docowl")


def _parse(row: dict[str, Any], folder: Path) -> Question:
    texts, pages = [text_at(message, "content") for message in list_at(row, "messages")], list_at(row, "image")
    if len(texts) not in (1, 2) or not pages or not isinstance(pages[0], str):
        raise ValueError("a test line needs an image, one question and its answer")
    check_question(question := texts[0].replace("<|image|>", ""))
    return Question(folder / pages[0], question, tuple(answer for answer in texts[1:] if answer))


def _with_due_labels(questions: list[Question], name: str, folder: Path) -> list[Question]:
    """Label `questions` from DUE's gold files, matching documents by position and their questions by sorted key."""
    asked = read_json_lines(folder / "metadata.jsonl", lambda row: _document_and_key(row, name), MAX_FILE_BYTES)
    if len(asked) != len(questions):
        raise ValueError(f"{folder / 'metadata.jsonl'}: has {len(asked)} lines for {len(questions)} questions")
    gold = read_json_lines(gold_file := folder / "document.jsonl", _annotations, MAX_FILE_BYTES)
    documents = [list(run) for _, run in itertools.groupby(range(len(asked)), lambda index: asked[index][0])]
    if len(documents) != len(gold):
        raise ValueError(f"{gold_file}: has {len(gold)} documents, but the questions are about {len(documents)}")

    labelled = list(questions)
    for indices, annotations in zip(documents, gold, strict=True):
        indices.sort(key=lambda index: asked[index][1])
        if name in FIELDS:
            remaining: dict[str, list[dict[str, Any]]] = {}
            for key, values in annotations:
                remaining.setdefault(key, []).extend(values)
            for index in indices:
                own = {asked[index][1]: remaining.pop(asked[index][1], [])}
                # A field that no question asks for still counts against recall.
                labelled[index] = replace(questions[index], fields=own | remaining if index == indices[-1] else own)
        elif len(indices) != len(annotations):
            document = asked[indices[0]][0]
            raise ValueError(f"{gold_file}: {document} has {len(annotations)} labels for {len(indices)} questions")
        else:
            for index, (_, values) in zip(indices, sorted(annotations, key=lambda each: each[0]), strict=True):
                variants = METRICS[name] == "anls" and values[0].get("value_variants")
                labelled[index] = replace(questions[index], answers=tuple(variants or (v["value"] for v in values)))
    return labelled


def _document_and_key(row: dict[str, Any], name: str) -> tuple[str, str]:
    document = PurePosixPath(text_at(row, "file_name")).name.partition(".pdf")[0]
    parses = list_at(json.loads(text_at(row, "ground_truth")), "gt_parses")
    question = text_at(parses[0] if parses else None, "question")
    if name not in FIELDS:
        return document, question
    if not (named := [field for field in FIELDS[name] if field in question]):
        raise ValueError(f"the question names none of the fields of {name}")
    return document, named[0]


def _annotations(row: dict[str, Any]) -> Annotations:
    annotations = [(text_at(each, "key"), list_at(each, "values")) for each in list_at(row, "annotations")]
    for key, values in annotations:
        if not [text_at(value, "value") for value in values]:
            raise ValueError(f'"{key}" has no value')
    return annotations
