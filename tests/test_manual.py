"""The manual's snippets and notebooks run, its site builds, and the wheel has all that the commands need."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import inksift
import inksift.training
from inksift.cli.main import main
from inksift.cli.parser import parse_arguments
from inksift.configuration.defaults import DEFAULT_MODEL
from inksift.extraction.schema import schema_from_text
from inksift.synthetic.samples import draw_invoice

from .made_up_invoices import ubl_xml
from .typed_pdfs import typed_pdf

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A folder with the name of a model on the Hub takes its place.
MODELS = {
    DEFAULT_MODEL: "stock_idefics3",
    "HuggingFaceTB/SmolVLM-256M-Instruct": "stock_idefics3",
    "google-t5/t5-small": "stock_t5",
    "out/docowl": "docowl",
    "out/visfocus": "visfocus",
}
NOT_AT_HAND = {"--base-url", "--ray", "out/tuned"}


def snippets(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = "".join(snippets(page, "bash")).replace("\\\n", " ").splitlines()
    return [shlex.split(line.partition(" > ")[0], comments=True)[1:] for line in lines if line.startswith("inksift ")]


@pytest.fixture
def desk(checkpoints, tmp_path, monkeypatch):
    """A working folder with the files and the models that the manual names, all of them tiny."""
    monkeypatch.chdir(tmp_path)
    for name, tiny in MODELS.items():
        shutil.copytree(checkpoints(tiny), name)
    draw_invoice().reduce(4).save("invoice.png")
    for name in ("invoice.pdf", "report.pdf"):
        Path(name).write_bytes(typed_pdf(["Total due $86.20"] * (3 if name == "report.pdf" else 1)))
    for name in ("scans", "receipts"):
        Path(name).mkdir()
        Path(name, "one.xml").write_bytes(ubl_xml())
        shutil.copy("invoice.pdf", name)
    shutil.copy("invoice.pdf", "more.pdf")


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page, "python")], ids=lambda page: page.stem)
def test_a_page_s_python_runs_from_top_to_bottom(page, desk):
    names = {"__name__": __name__}
    for snippet in snippets(page, "python"):
        exec(compile(snippet, str(page), "exec"), names)
    # That would miss a snippet whose fence is indented or misspelt.
    assert len(snippets(page, "python")) == len(re.findall(r"(?i)``` *py", page.read_text(encoding="utf-8")))


@pytest.mark.parametrize("notebook", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_from_top_to_bottom(notebook, desk, capsys):
    names = {}
    for cell in json.loads(notebook.read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec(compile("".join(cell["source"]).replace("STEPS = ", "STEPS = 2 or "), str(notebook), "exec"), names)
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.stem)
def test_a_page_s_commands_run_or_at_least_parse(page, desk):
    for command in commands(page):
        parse_arguments(command)
        # The others serve until they are stopped, or need large data, a cluster or the Hub.
        if command[0] in ("ask", "batch", "explain", "extract") and not NOT_AT_HAND & set(command):
            assert main([*command, "--max-new-tokens", "2"]) == 0


def test_the_manual_s_schema_loads():
    (text,) = snippets(ROOT / "docs" / "extraction.md", "yaml")
    assert {"total", "customer_number"} < schema_from_text(text.encode(), "the manual").fields.keys()


def test_the_site_builds_strictly_and_has_every_public_name(tmp_path):
    built = subprocess.run(
        [sys.executable, "-m", "mkdocs", "build", "-d", tmp_path], cwd=ROOT, capture_output=True, text=True
    )
    assert built.returncode == 0, built.stderr
    documented = set(re.findall(r'<h3 id="inksift[\w.]*\.(\w+)"', (tmp_path / "api.html").read_text(encoding="utf-8")))
    assert {*inksift.__all__, *inksift.training.__all__, "score"} - documented == {"evaluation"}


def test_the_wheel_has_every_file_and_runs_on_its_own(tmp_path, desk):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "inksift", source / "inksift", ignore=shutil.ignore_patterns("__pycache__"))
    files = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "setup.cfg", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    with zipfile.ZipFile(*source.glob("dist/*.whl")) as wheel:
        assert files - set(wheel.namelist()) == set()
        wheel.extractall(site)
    program = "import sys, inksift.cli.main as cli; assert sys.argv.pop(1) in cli.__file__; sys.exit(cli.main())"
    command = [site, "extract", tmp_path / "scans/one.xml", "--schema", "invoice", "-o", tmp_path / "out.csv"]
    subprocess.run([sys.executable, "-c", program, *command], cwd=site, check=True)
    assert "471102" in Path("out.csv").read_text()
