"""`inksift demo`: a page in the browser, served to this machine only."""

import os
from argparse import Namespace
from typing import Any

from ..documents.files import MAX_DOWNLOAD_BYTES
from ..explain.panels import explain
from ..pipeline import pipeline
from ..pipeline.document_qa import InksiftPipeline
from ..readers.chat import ChatReader
from ..readers.visfocus import VisFocusReader


def run(options: Namespace) -> None:
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    try:
        import gradio
    except ImportError as error:
        raise ValueError('the demo needs Gradio: pip install "inksift[demo]"') from error
    qa = pipeline(options.model, compression=options.compression, device=options.device, dtype=options.dtype)
    # Gradio's own themes fetch their fonts from Google.
    theme = gradio.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"])
    address = {"server_name": "127.0.0.1", "server_port": options.port, "share": False, "ssr_mode": False}
    _build_page(gradio, qa).launch(**address, theme=theme, max_file_size=MAX_DOWNLOAD_BYTES, footer_links=[])


def _where(score: float | None, page: int | None) -> str:
    return f"Score {score:.2f}, page {page}" if page else "Every page is blank."


def _build_page(gradio: Any, qa: InksiftPipeline) -> Any:
    # Results and errors go in text boxes, since Gradio's other components would render them as HTML.
    def answer(file: str | None, question: str, pages: str, password: str, methods: bool) -> tuple[str, str, Any]:
        if file is None:
            return "", "Choose a PDF or an image first.", None
        try:
            chosen = {"pages": pages or None, "password": password or None}
            if not isinstance(qa.reader, ChatReader | VisFocusReader):
                result, *_ = qa(file, question or "", **chosen)
                return result["answer"], _where(result["score"], result["page"]), None
            best, picture = explain(qa, file, question or "", methods, **chosen)
        except (OSError, ValueError) as error:
            return "", str(error).replace(file, os.path.basename(file)), None
        return best.text, _where(best.score, best.page), picture

    hourly = (3600, 3600)
    with gradio.Blocks(title="inksift", analytics_enabled=False, delete_cache=hourly) as page, gradio.Row():
        with gradio.Column():
            gradio.Markdown("# inksift\nAsk a scan or a PDF a question, and see where the answer was read.")
            inputs = [gradio.File(label="Document", height=160), gradio.Textbox(label="Question", max_lines=1)]
            with gradio.Accordion("Options", open=False):
                inputs += [
                    gradio.Textbox(label="Pages", placeholder="All, or such as 1-3,7"),
                    gradio.Textbox(label="Password", type="password"),
                    gradio.Checkbox(label="Also draw the papers' pictures, which is slower"),
                ]
            button = gradio.Button("Ask", variant="primary")
            outputs = [gradio.Textbox(label=label, interactive=False) for label in ("Answer", "Details")]
        outputs.append(gradio.Image(show_label=False, format="png", interactive=False, buttons=["download"]))
        gradio.on([button.click, inputs[1].submit], answer, inputs, outputs, api_name="ask")
    return page
