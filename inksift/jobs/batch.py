"""`inksift batch`: the same questions of many files."""

from collections.abc import Iterator
from pathlib import Path

from ..pipeline.document_qa import InksiftPipeline
from .result_files import Row

SUFFIXES = {".pdf", ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".heic", ".heif", ".avif", ".bmp", ".gif"}


def list_files(paths: list[Path]) -> list[Path]:
    """Files as given, and the documents in folders and their subfolders, except hidden ones. Each comes once."""
    files: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"{path}: no such file or folder")
        if not (found := sorted(_documents_in(path)) if path.is_dir() else [path]):
            raise ValueError(f"{path}: has no PDFs or images")
        for file in found:
            files.setdefault(file.resolve(), file)
    return list(files.values())


def _documents_in(folder: Path) -> Iterator[Path]:
    for path in folder.rglob("*"):
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.suffix.lower() in SUFFIXES and not is_hidden and not path.is_dir():
            yield path


def answer_file(qa: InksiftPipeline, file: Path, questions: list[str]) -> list[Row]:
    """A row for each question, with its answer, or with the error if the file cannot be read."""
    try:
        results = qa([{"image": file, "question": question} for question in questions])
        outcomes = [best for best, *_ in results]
    except (OSError, ValueError) as error:
        outcomes = [{"error": str(error)}] * len(questions)
    return [{"file": str(file), "question": text} | each for text, each in zip(questions, outcomes, strict=True)]
