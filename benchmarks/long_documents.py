"""
Times questions about a long PDF, with its text and as a scan: `long_documents.py PDF QUESTION...`.

The PDF's pages are repeated to the length that is wanted. Each case runs in a process of its own, on Linux.
"""

import argparse
import io
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pypdfium2
from tabulate import tabulate


def lengthened(source, count, path, as_scan=False):
    original, result = pypdfium2.PdfDocument(source), pypdfium2.PdfDocument.new()
    if as_scan:
        first, *others = (page.render(scale=150 / 72, grayscale=True).to_pil() for page in original)
        first.save(scan := io.BytesIO(), "PDF", save_all=True, append_images=others, resolution=150)
        original = pypdfium2.PdfDocument(scan.getvalue())
    result.import_pages(original, [index % len(original) for index in range(count)])
    result.save(path)
    return path


def timed(path, calls):
    import inksift
    from inksift.synthetic.samples import draw_receipt

    qa, seconds, read = inksift.pipeline(), [], []
    qa(draw_receipt(), "Who?", max_new_tokens=1)
    for question, pages in calls:
        start = time.perf_counter()
        read.append(len(qa(path, question, pages=pages)[0]["pages_read"]))
        seconds.append(time.perf_counter() - start)
    # `getrusage` would give the parent's peak.
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1e6
    return [" ".join(f"{each:.1f}" for each in seconds), f"{statistics.mean(seconds):.1f}", sum(read), f"{peak:.2f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pdf", type=Path)
    parser.add_argument("questions", nargs="+")
    options, rows = parser.parse_args(), []
    asked = [(question, None) for question in options.questions]
    with tempfile.TemporaryDirectory() as folder:
        text = lengthened(options.pdf, 100, Path(folder, "text.pdf"))
        cases = {
            "Single pages": (text, [(options.questions[0], number) for number in range(5, 70, 15)]),
            "100 pages with text": (text, asked),
            "1,000 pages with text": (lengthened(options.pdf, 1000, Path(folder, "long.pdf")), asked[:1]),
            "100 scanned pages": (lengthened(options.pdf, 100, Path(folder, "scan.pdf"), as_scan=True), asked),
        }
        for name, case in cases.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                rows.append([name, *process.submit(timed, *case).result()])
    print(tabulate(rows, ["Case", "Seconds", "Mean", "Pages read", "Peak GB"], "github"))
