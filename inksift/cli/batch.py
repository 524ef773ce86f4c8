"""`inksift batch`: this process's share of the files."""

import sys
from argparse import Namespace

import torch
from accelerate.utils import get_int_from_env
from tqdm import tqdm

from ..pipeline.answers import ranking_settings
from ..pipeline.batch import answer_file, list_files, read_question_list
from ..pipeline.factory import pipeline
from ..pipeline.hardware import choose_device
from ..pipeline.requests import document_settings
from ..pipeline.result_file import ResultFile
from ..processing.prompts import check_question
from .ask import reading

# What a resumed run must repeat, so that its rows can be compared. The password is never written down.
_RECORDED = ("model", "compression", "pages", "rotate", "min_score", "downscale")


def run(options: Namespace) -> None:
    questions = options.question + (read_question_list(options.questions) if options.questions else [])
    if not questions:
        raise ValueError("give --question or --questions")
    for question in questions:
        check_question(question)
    settings = document_settings(vars(options)) | ranking_settings(options.min_score, None)
    # The launchers set these. The processes share only the output, so none waits for another.
    rank, local_rank, processes = (
        get_int_from_env([name, f"OMPI_COMM_WORLD_{mpi_name}"], default)
        for name, mpi_name, default in (
            ("RANK", "RANK", 0),
            ("LOCAL_RANK", "LOCAL_RANK", 0),
            ("WORLD_SIZE", "SIZE", 1),
        )
    )
    files = list_files(options.files)[rank::processes]
    recorded = " ".join(f"{name}={value}" for name in _RECORDED if (value := getattr(options, name)) is not None)
    results = ResultFile(options.output, recorded)

    missing = {file: [text for text in dict.fromkeys(questions) if not results.has(file, text)] for file in files}
    pending, failed = [file for file in files if missing[file]], 0
    if pending:
        device = choose_device(options.device)
        if device.type != "cpu" and device.index is None:
            device = torch.device(device.type, local_rank % torch.accelerator.device_count())
        qa = pipeline(options.model, device=device, dtype=options.dtype, cached_pages=0, **reading(options))
        for file in tqdm(
            pending, initial=len(files) - len(pending), total=len(files), unit="file", position=local_rank
        ):
            results.add(rows := answer_file(qa, file, missing[file], **settings))
            failed += "error" in rows[0]
    summary = f"{len(pending) - failed} answered, {failed} unreadable, {len(files) - len(pending)} done before"
    print(f"Wrote {options.output}. Files: {summary}", file=sys.stderr)
