"""`inksift sift`: a document's sheets as pictures, for any other tool."""

from argparse import Namespace
from pathlib import Path

from PIL import Image

from ..documents.document import DocumentOptions, open_document
from ..sifting.sift import inked_pages, sheet_of


def run(options: Namespace) -> None:
    """Run `inksift sift`: save the sheet of each page that is not blank, and print the path of each picture."""
    output, written = options.output, 0
    kind = Image.registered_extensions().get(output.suffix.lower())
    if (kind or output.suffix.lower() == ".pdf") and kind not in ("PNG", "JPEG", "WEBP") and not output.is_dir():
        raise ValueError(f"{output}: must be a folder, or a picture whose name ends in .png, .jpg or .webp")
    with open_document(
        options.file, DocumentOptions(options.pages, options.password, options.rotate or 0)
    ) as document:
        for page in inked_pages(document):
            if kind is None or output.is_dir():
                path = output / f"{Path(options.file).stem[:100]}-{page.number}.png"
            else:
                path = output if len(document.numbers) == 1 else output.with_stem(f"{output.stem}-{page.number}")
            if path.exists() and Path(options.file).exists() and path.samefile(options.file):
                raise ValueError(f"{path}: the sheet would replace the document")
            path.parent.mkdir(parents=True, exist_ok=True)
            sheet_of(page, options.print_size, options.question, options.ocr is not False).image.save(path, quality=95)
            print(path)
            written += 1
    if not written:
        raise ValueError(f"{options.file}: is blank, so it has no sheet")
