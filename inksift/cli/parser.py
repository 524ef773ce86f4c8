"""The command line's arguments. This module imports nothing slow."""

import argparse
import contextlib
import importlib.metadata
import json
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import yaml

from ..configuration.compression import ALL_METHODS, CompressionConfig
from ..configuration.defaults import (
    CONCURRENCY,
    DEFAULT_MODEL,
    MAX_NEW_TOKENS,
    MAX_PAGES_READ,
    MAX_QUEUE,
    MAX_SERVED_PAGES,
    MAX_UPLOAD_MB,
    METRICS,
    PRINT_SIZE,
    SCHEMAS,
    STAGES,
    SWINV2_MODEL,
    SYNTHETIC_LAYOUTS,
    T5_MODELS,
    TIMED_PAGES,
    UNSURE_BELOW,
)

RECIPES = {path.stem: path for path in sorted(Path(__file__).parents[1].glob("training/recipes/*.yaml"))}
MAX_RECIPE_BYTES = 100_000
_COMPRESSION_HELP = f"{', '.join(ALL_METHODS)}; settings follow after commas, as in tokencorr,keep_ratio=0.5"
_DATA_HELP = "a CSV or JSON Lines file with image, question and answers, its folder, or a published benchmark"
_INSTRUCTION_HELP = "what follows each question, in place of the model's own; an empty one turns that off"

# The flags that mean nothing without another.
_NEEDS = {"base_url": ("api_key", "extra_body", "concurrency"), "schema": ("locale", "plain")}
_MANY: dict[str, Any] = {"nargs": "+", "action": "extend"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\n")


def parse_arguments(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    """
    Parse a command line, and exit with status 2 if it is invalid.

    Args:
        arguments: The command line without the program's name, by default from `sys.argv`.

    Returns:
        The options. For `train`, `training_flags` holds the flags that are left for `TrainingArguments`. For any other
        command, `arguments` holds the command line without its API key and the credentials in URLs.
    """
    parser, arguments = _build_parser(), list(sys.argv[1:] if arguments is None else arguments)
    options, rest = parser.parse_known_args(arguments)
    if options.command != "train":
        options = parser.parse_args(arguments, argparse.Namespace(arguments=_shown_arguments(arguments)))
        for needed, names in _NEEDS.items():
            if given := [name for name in names if getattr(options, name, None) and not getattr(options, needed)]:
                parser.error(f"--{given[0]} needs --{needed}".replace("_", "-"))
        return options
    if options.recipe is not None:
        try:
            # The user's flags come later, and so win. `HfArgumentParser` reads YAML too, but lets no flag override it.
            options, rest = parser.parse_known_args(["train", *_recipe_flags(options.recipe), *arguments[1:]])
        except (OSError, ValueError) as error:
            parser.error(" ".join(str(error).split()))
    options.training_flags = rest
    return options


def _recipe_flags(recipe: str) -> Iterator[str]:
    """Yield the command-line flags for `recipe`, which is a built-in recipe's name or the path of a YAML file."""
    if not (path := RECIPES.get(recipe, Path(recipe))).is_file():
        raise FileNotFoundError(f"{recipe}: no such file, and not one of the recipes {', '.join(RECIPES)}")
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise ValueError(f"{path}: is larger than the limit of {MAX_RECIPE_BYTES:,} bytes")
    try:
        settings = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{path}: not valid YAML: {error}") from error
    if not isinstance(settings, dict):
        raise ValueError(f"{path}: must have a line of `name: value` for each flag")
    for key, value in settings.items():
        if (name := str(key).replace("_", "-")) in ("lora", "lora-vision", "pack-questions", "tower-cache"):
            yield f"--{name}" if value else f"--no-{name}"
        else:
            # YAML reads the strategy `no` as false, and the boolean arguments take `no` too.
            yield from map(
                str, [f"--{name}", *(value if isinstance(value, list) else ["no" if value is False else value])]
            )


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="inksift", description="Fast document question answering.")
    parser.add_argument("--version", action="version", version=f"inksift {importlib.metadata.version('inksift')}")
    commands = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        # An abbreviation that works today would break when a later flag shares its start.
        command = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.", allow_abbrev=False)
        command.add_argument("--model", default=DEFAULT_MODEL, help="a folder or Hub id (default: %(default)s)")
        command.add_argument("--device", help="such as cpu or cuda:1 (default: the accelerator, if there is one)")
        command.add_argument("--dtype", choices=("float32", "bfloat16", "float16"), help="(default: the fastest)")
        _add_ocr(command)
        if name != "explain":
            _add_server(command, name)
        if name in ("batch", "extract", "serve", "eval", "bench"):
            _add_speed(command)
        return command

    ask = add_command("ask", "answer questions about a document")
    ask.add_argument("file", metavar="FILE", help="a PDF or an image, or its URL")
    ask.add_argument("questions", metavar="QUESTION", nargs="+")
    _add_reading(ask)
    _add_downscale(ask)
    ask.add_argument("--json", action="store_true", help="print a JSON object a line, with the score and the page")
    ask.add_argument("--box", action="store_true", help="print as --json does, with where each answer is printed")

    explain = add_command("explain", "draw where an answer was read, and what the methods make of its page")
    explain.add_argument("file", metavar="FILE", help="a PDF or an image, or its URL")
    explain.add_argument("question", metavar="QUESTION")
    explain.add_argument("-o", "--output", metavar="FILE", type=Path, required=True, help="a picture, such as out.png")
    _add_reading(explain)

    demo = add_command("demo", "serve a page for trying it in this machine's browser")
    demo.add_argument("--compression", metavar="C", type=_compression, help=_COMPRESSION_HELP)
    demo.add_argument("--port", type=_port, help="(default: the first free one from 7860)")

    _add_serving(add_command("serve", "answer and extract over HTTP; INKSIFT_API_KEY sets a key"))

    batch = add_command("batch", "answer the same questions about many files")
    _add_job(batch)
    batch.add_argument("-q", "--question", metavar="TEXT", action="append", default=[], help="may be repeated")
    batch.add_argument("--questions", metavar="FILE", type=Path, help="a text file with a question on each line")
    batch.add_argument("-o", "--output", metavar="FILE", type=Path, required=True, help=".jsonl or .csv; is resumed")
    _add_reading(batch)
    _add_downscale(batch)

    _add_extraction(add_command("extract", "turn a folder of receipts, invoices or forms into a table"))

    text = "check and correct the output of extract in this machine's browser"
    review = commands.add_parser("review", help=text, description=f"{text.capitalize()}.", allow_abbrev=False)
    review.add_argument("table", metavar="TABLE", type=Path, help="the .xlsx, .csv or .jsonl that extract wrote")
    review.add_argument("--port", type=_port, help="(default: the first free one from 7860)")
    review.add_argument("--password", help="that of its PDFs")
    review.add_argument("--schema", metavar="S", help="its own schema's file, if an earlier release made the table")

    _add_sifting(commands.add_parser("sift", help="save a document's sheets as pictures", allow_abbrev=False))

    _add_evaluation(add_command("eval", "score compressions and models side by side on labelled questions"))

    _add_benchmark(add_command("bench", "time a page's first question, or a folder, against the stock model"))
    _add_converters(commands.add_parser("convert", help="convert an original checkpoint", allow_abbrev=False))
    _add_training(commands.add_parser("train", help="train or fine-tune a model", allow_abbrev=False))
    _add_data_makers(commands.add_parser("data", help="make training data", allow_abbrev=False))
    return parser


def _add_reading(command: argparse.ArgumentParser) -> None:
    command.add_argument("--compression", metavar="C", type=_compression, help=_COMPRESSION_HELP)
    _add_pages(command)
    command.add_argument("--min-score", metavar="P", type=float, help="leave an answer empty if it scores less")
    text = f"the same for its confidence; {UNSURE_BELOW} declines most questions that a document does not answer"
    command.add_argument("--min-confidence", metavar="P", type=float, help=text)
    _add_search(command, "--max-pages")
    text = f"the longest answer (default: {MAX_NEW_TOKENS})"
    command.add_argument("--max-new-tokens", metavar="N", type=_positive, help=text)
    command.add_argument("--instruction", metavar="TEXT", help=_INSTRUCTION_HELP)


def _add_ocr(command: argparse.ArgumentParser) -> None:
    text = "let the text recogniser read scans (default: yes, except for DocOwl and VisFocus)"
    command.add_argument("--ocr", action=argparse.BooleanOptionalAction, help=text)


def _add_server(command: argparse.ArgumentParser, name: str) -> None:
    add = command.add_argument_group("a model behind a server").add_argument
    add("--base-url", metavar="URL", help="an OpenAI-compatible server that has the model")
    default = "OPENAI_API_KEY for OpenAI, or else " + ("none" if name == "serve" else "INKSIFT_API_KEY")
    add("--api-key", metavar="KEY", help=f"that server's key (default: {default})")
    add("--extra-body", metavar="JSON", type=_json_object, help="further fields of each request; null leaves one out")
    if name != "bench":
        add("--concurrency", metavar="N", type=_positive, help=f"the requests in flight (default: {CONCURRENCY})")


def _json_object(text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(parsed := json.loads(text), dict):
            return parsed
    raise argparse.ArgumentTypeError('must be a JSON object, such as {"top_k": 1}')


def _shown_arguments(arguments: Sequence[str]) -> list[str]:
    """Return `arguments` with the API key and the credentials in URLs removed, so that they can be recorded."""
    line = re.sub(r"(?<=\0--api-key[=\0])[^\0]*", "***", "\0".join(arguments))
    return re.sub(r"(?<=://)[^/\0]*@", "", line).split("\0")


def _add_speed(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--batch-size", metavar="N", type=_positive, help="the most pages that are read at once (default: what fits)")
    text = "the processes that prepare pages; with 0, a file that crashes ends the run (default: by the cores)"
    add("--workers", metavar="N", dest="num_workers", type=_count, help=text)


def _add_job(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("files", metavar="PATH", nargs="+", help="files, or folders to search, here or at fsspec URLs")
    add("--strict", action="store_true", help="end with status 1 if any file has an error or is skipped")
    add("--ray", metavar="ADDRESS", nargs="?", const="", help="run on this Ray cluster, or on a new local one")


def _add_serving(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--host", default="127.0.0.1", help="(default: %(default)s)")
    add("--port", type=_port, default=8000, help="0 takes any free one (default: %(default)s)")
    add("--compression", metavar="C", type=_compression, help=_COMPRESSION_HELP)
    add("--max-new-tokens", metavar="N", type=_positive, help=f"the longest answer (default: {MAX_NEW_TOKENS})")
    _add_search(command, "--max-pages")
    for flag, default, text in (
        ("--max-upload-mb", MAX_UPLOAD_MB, "a larger request gets 413"),
        ("--max-document-pages", MAX_SERVED_PAGES, "a longer document gets 422"),
        ("--max-queue", MAX_QUEUE, "with so many requests in hand, the next gets 429"),
    ):
        add(flag, metavar="N", type=_positive, default=default, help=f"{text} (default: %(default)s)")


def _add_extraction(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    _add_job(command)
    _add_schema(command, "what to extract", required=True)
    add("-o", "--output", metavar="FILE", type=Path, required=True, help=".xlsx, .csv or .jsonl; is resumed")
    add("--review", metavar="FILE", type=Path, help="also write a read-only page of the flagged and corrected values")
    add("--compression", metavar="C", type=_compression, help=_COMPRESSION_HELP)
    _add_pages(command)
    _add_search(command, "--max-pages")
    add("--max-new-tokens", metavar="N", type=_positive, help=f"the longest value (default: {MAX_NEW_TOKENS})")


def _add_schema(command: argparse.ArgumentParser, purpose: str, required: bool = False) -> None:
    text = f"{purpose}: {', '.join(SCHEMAS)}, a YAML file or a JSON Schema"
    command.add_argument("--schema", metavar="S", required=required, help=text)
    command.add_argument("--locale", help="such as en_GB or en_US, which says whether days come before months")


def _add_search(command: argparse.ArgumentParser, flag: str) -> None:
    text = f"the most pages to read for a question, or all (default: {MAX_PAGES_READ})"
    command.add_argument(flag, metavar="N", type=lambda text: text if text == "all" else _positive(text), help=text)
    command.add_argument("--reranker", metavar="MODEL", help="ranks pages by their text; an empty one turns that off")


def _add_pages(command: argparse.ArgumentParser) -> None:
    command.add_argument("--pages", help="such as 2 or 1-3,7,10- (default: all)")
    command.add_argument("--password", help="that of a PDF")
    text = "turn every page clockwise, or each one upright (default: auto, but 0 in sift)"
    command.add_argument(
        "--rotate",
        type=lambda text: int(text) if text.isdecimal() else text,
        choices=(0, 90, 180, 270, "auto"),
        help=text,
    )


def _add_downscale(command: argparse.ArgumentParser) -> None:
    text = "scale each page's longest edge to this, with no compression unless one is named"
    command.add_argument("--downscale", metavar="PIXELS", type=_positive, help=text)


def _add_sifting(command: argparse.ArgumentParser) -> None:
    command.description = (
        "Take the blank out of each page, and save what is left as a picture. No language model is loaded."
    )
    add = command.add_argument
    add("file", metavar="FILE", help="a PDF or an image, or its URL")
    text = "a folder, or a picture such as sheet.png; of several pages, each adds its number"
    add("-o", "--output", metavar="OUT", type=Path, required=True, help=text)
    add("-q", "--question", metavar="TEXT", help="save only the lines that this question needs")
    _add_ocr(command)
    text = "the height of the smaller print (default: %(default)s)"
    add("--print-size", metavar="PIXELS", type=_positive, default=PRINT_SIZE, help=text)
    _add_pages(command)


def _add_evaluation(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("data", metavar="DATA", nargs="+", type=Path, help=_DATA_HELP)
    _add_comparison(command, max_pages="all")
    _add_search(command, "--pages-read")
    _add_schema(command, "score fields, against a corrected table as DATA")
    add("--plain", action="store_true", help="with --schema, also score each field's question alone, unchecked")
    add("--orientation", action="store_true", help="only test turning DATA's pages upright, which needs no model")
    add("--compare", metavar="MODEL", help="further models, such as a stock Donut or Pix2Struct", default=[], **_MANY)
    add("--metric", choices=METRICS, help="(default: the benchmark's, or else anls)")
    add("--protocol", choices=("benchmark", "docowl"), help="whose rules (default: docowl for DocDownstream alone)")
    add("--max-new-tokens", metavar="N", type=_positive, help=f"the longest answer (default: {MAX_NEW_TOKENS})")
    add("--instruction", metavar="TEXT", help=_INSTRUCTION_HELP)
    text = "where answers are saved as they come, and reused from (default: %(default)s)"
    add("--predictions", metavar="FILE", type=Path, default=Path("predictions.jsonl"), help=text)
    add("--report", metavar="DIR", type=Path, help="also write JSON, Markdown and plots there")
    add("--submission", metavar="FILE", type=Path, help="also write the answers as DocVQA's server takes them")

    add = command.add_argument_group("with any of these, DATA is an id or a folder for datasets").add_argument
    add("--columns", metavar="ROLE=NAME", type=_assignment, help="image, question, answers, choices or id", **_MANY)
    add("--split", help="(default: test)")
    add("--subset", help="the name of one of its configurations")


def _add_benchmark(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("data", metavar="DATA", nargs="*", type=Path, help=f"{_DATA_HELP} (default: a drawn page)")
    add("--throughput", action="store_true", help="take DATA for files and folders, and time them from files to rows")
    text = "with --throughput, what each file is asked (default: %(default)s)"
    add("-q", "--question", metavar="TEXT", default="What is the date?", help=text)
    _add_comparison(command, max_pages=f"{TIMED_PAGES}, but all with --throughput")
    add("--repeats", metavar="N", type=_positive, default=1, help="runs of each page (default: 1)")
    add(
        "--max-new-tokens",
        metavar="N",
        type=_positive,
        default=MAX_NEW_TOKENS,
        help="the longest answer (default: %(default)s)",
    )
    text = "also time a program that answers requests on its standard input; may be repeated"
    add("--runtime", metavar="NAME=COMMAND", type=_assignment, action="append", default=[], help=text)
    add("--no-warm-up", dest="warm_up", action="store_false", help="skip the untimed run, for very slow models")


def _add_training(command: argparse.ArgumentParser) -> None:
    command.description = "Train or fine-tune a model. Any of Transformers' TrainingArguments may follow as flags."

    def add(flag: str, text: str, **kwargs: Any) -> None:
        # Accept both hyphens and underscores, as the flags of `TrainingArguments` do.
        command.add_argument(*dict.fromkeys([f"--{flag}", f"--{flag.replace('-', '_')}"]), help=text, **kwargs)

    files: dict[str, Any] = {"metavar": "FILE", "nargs": "+", "type": Path}
    switch = argparse.BooleanOptionalAction
    add("model", "a folder or Hub id (default: %(default)s)", default=DEFAULT_MODEL)
    add("data", "files of questions, messages or words, or their folder", required=True, **files)
    add("images", "the folder that image paths are relative to", metavar="DIR", type=Path)
    add("split", "stream this split of the data, which is an id, a folder or a file for datasets")
    add("subset", "stream this configuration of the data")
    add("columns", "stream the data, with its own names for columns", metavar="ROLE=NAME", type=_assignment, **_MANY)
    _add_schema(command, "take the data for corrected tables of these fields")
    add("eval-data", "rows to score at the end, and as --eval-strategy says", default=[], **files)
    add("output-dir", "a new or empty folder", metavar="DIR", type=Path, required=True)
    add("resume", "go on from the last whole checkpoint in DIR", action="store_true")
    add("recipe", f"a YAML file of defaults for these flags, or one of {', '.join(RECIPES)}")
    add("compression", _COMPRESSION_HELP, metavar="C", type=_compression)
    add("instruction", _INSTRUCTION_HELP, metavar="TEXT")
    add("max-length", "the most tokens in a row, or for VisFocus in a target", metavar="N", type=_positive)
    add("lora", "train an adapter (default: yes, except for VisFocus)", action=switch)
    add("lora-rank", "(default: 16)", metavar="N", type=_positive, default=16)
    add("lora-alpha", "(default: twice the rank)", metavar="N", type=_positive)
    add("lora-dropout", "(default: 0.05)", metavar="P", type=float, default=0.05)
    add("lora-vision", "adapt SmolVLM's vision encoder and connector too", action=switch, default=False)
    add("pack-questions", "put a page's questions in one row, each masked from the others", action=switch)
    add("teacher-weight", "the base model's share of each target (default: 0)", metavar="W", type=float, default=0.0)
    add("tower-cache", "keep the frozen vision encoder's output in DIR while training", action=switch, default=True)
    add("stage", "VisFocus: learn to read, masked prompts, or questions (default: qa)", choices=STAGES, default="qa")
    add("vilma-stages", "VisFocus: the Swin stages that get ViLMA layers", metavar="N", nargs="*", type=_positive)
    add("prompt-dropout", "VisFocus: (default: 0.5 in lmpm, else 0)", metavar="P", type=float)
    add("prompt-encoder", "VisFocus: the T5 for new ViLMA layers (default: a copy of the model's own)", metavar="M")


def _add_data_makers(command: argparse.ArgumentParser) -> None:
    kinds = command.add_subparsers(dest="kind", required=True)
    pdf = kinds.add_parser("pdf", help="pages with words and boxes, from text layers", allow_abbrev=False)
    pdf.add_argument("files", metavar="FILE", nargs="+", type=Path)
    pdf.add_argument("--password")
    pdf.add_argument("--longest-edge", metavar="PIXELS", type=_positive, default=1536, help="(default: 1536)")

    documents = kinds.add_parser("documents", help="made-up business documents with questions", allow_abbrev=False)
    documents.add_argument("--fonts", metavar="DIR", nargs="+", type=Path, default=[], help="folders of further fonts")
    drawn = kinds.add_parser("synthetic", help="clean pages with a small vocabulary", allow_abbrev=False)
    for maker in (documents, drawn):
        maker.add_argument("--pages", metavar="N", type=_positive, default=1000, help="(default: 1000)")
        maker.add_argument("--seed", metavar="N", type=int, default=0, help="(default: 0)")
    drawn.add_argument(
        "--image-size", metavar=("H", "W"), nargs=2, type=_positive, default=(768, 576), help="(default: 768 576)"
    )
    drawn.add_argument("--font-size", metavar="PIXELS", type=_positive, default=20, help="(default: 20)")
    drawn.add_argument("--layouts", nargs="+", choices=SYNTHETIC_LAYOUTS, default=SYNTHETIC_LAYOUTS)
    drawn.add_argument("--no-jitter", dest="jitter", action="store_false", help="start every page at the same point")
    for maker in (pdf, documents, drawn):
        maker.add_argument("--output-dir", metavar="DIR", type=Path, required=True, help="a new or empty folder")


def _add_converters(command: argparse.ArgumentParser) -> None:
    kinds = command.add_subparsers(dest="kind", required=True)

    def add_converter(name: str, summary: str, source: str | None = None) -> argparse.ArgumentParser:
        converter = kinds.add_parser(name, help=summary, description=f"Convert {summary}.", allow_abbrev=False)
        optional: dict[str, Any] = {"nargs": "?", "default": source} if source else {}
        text = f"a folder or Hub id (default: {source})" if source else "a folder or Hub id"
        converter.add_argument("source", metavar="SOURCE", help=text, **optional)
        converter.add_argument("output", metavar="OUTPUT", type=Path, help="a new or empty folder")
        converter.add_argument("--push-to-hub", metavar="REPO", help="also upload the result to this repository")
        converter.add_argument("--private", action="store_true", help="upload only to a private repository")
        return converter

    add_converter("docowl", "mPLUG-DocOwl 1.5, as its authors released it").add_argument(
        "--global-image",
        action=argparse.BooleanOptionalAction,
        help="whether the model also sees the whole page (default: yes, unless SOURCE is named stage1)",
    )
    add_converter("idefics3", "a stock SmolVLM, SmolVLM2 or Idefics3 checkpoint")
    add_converter("lora", "an adapter to a whole model, by merging it into its base")
    add_converter("visfocus", "a checkpoint trained with the official VisFocus code")

    new = add_converter("swin-t5", "a pretrained SwinV2 and T5 to an untrained VisFocus", source=SWINV2_MODEL)
    new.add_argument("--size", choices=T5_MODELS, default="small", help="which T5 to use (default: %(default)s)")
    new.add_argument("--t5", metavar="M", help="the folder or Hub id of a T5, in place of --size")
    new.add_argument("--image-size", metavar=("H", "W"), nargs=2, type=_positive, help="(default: 1536 768)")

    add_converter("donut", "a trained Donut to a VisFocus that starts with its answers").add_argument(
        "--t5", metavar="M", default=T5_MODELS["small"], help="the prompt encoder's source (default: %(default)s)"
    )


def _add_comparison(command: argparse.ArgumentParser, max_pages: str) -> None:
    add = command.add_argument
    add("--compression", metavar="C", type=_compression, default=[], help=_COMPRESSION_HELP, **_MANY)
    text = "try each compression with every combination of these values"
    add("--sweep", metavar="SETTING=A,B", type=_assignment, default=[], help=text, **_MANY)
    add("--images", metavar="DIR", type=Path, help="where DATA's pages are, if not beside it")
    text = "also compare no compression, with the page's longest edge scaled to this"
    add("--downscale", metavar="PIXELS", type=_positive, default=[], help=text, **_MANY)
    add(
        "--downscale-int8", metavar="PIXELS", type=_positive, default=[], help="the same, with 8-bit products", **_MANY
    )
    text = f"use this many pages of each DATA, evenly spaced (default: {max_pages})"
    add("--max-pages", metavar="N", type=_positive, help=text)


def _compression(text: str) -> str:
    try:
        CompressionConfig.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error).removeprefix("compression: ")) from error
    return text


def _assignment(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"must be a name, = and a value, got {text!r}")
    return name, value


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"must be a number up to 65535, got {text!r}")
    return int(text)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a whole number, 0 or more, got {text!r}")
    return int(text)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a whole number, 1 or more, got {text!r}")
    return int(text)
