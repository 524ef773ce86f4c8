"""`inksift data`."""

import math
import sys
from argparse import Namespace
from collections.abc import Iterator

from ..processing.images import MAX_PIXELS
from ..training.page_set import LabelledPage, write_page_set
from ..training.pdf_pages import read_pdf_pages
from ..training.synthetic import draw_pages


def run(options: Namespace) -> None:
    pages: Iterator[LabelledPage]
    if options.kind == "pdf":
        size = (options.longest_edge, options.longest_edge)
        pages = (page for file in options.files for page in read_pdf_pages(file, size[0], options.password))
    else:
        size = tuple(options.image_size)
        pages = draw_pages(options.pages, options.seed, size, options.font_size, options.layouts, options.jitter)
    if math.prod(size) > MAX_PIXELS:
        raise ValueError(f"pages of {size[0]} x {size[1]} would be over the limit of {MAX_PIXELS:,} pixels")
    print(f"Wrote {write_page_set(pages, options.output_dir)} pages to {options.output_dir}", file=sys.stderr)
