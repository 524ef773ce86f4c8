"""The order of imports, what importing does, and the private names of Transformers that inksift relies on."""

import ast
import copy
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

import inksift
from inksift import transformers_internals as internals
from inksift.pipeline.registration import PipelineRouter

ROOT = Path(inksift.__file__).parent
SOURCES = {path.relative_to(ROOT): ast.parse(path.read_text()) for path in ROOT.rglob("*.py")}
# Each may import only those before it.
LAYERS = """
    import_hook concurrency transformers_internals configuration documents sifting processing modeling
    conversion_scripts readers answering extraction pipeline tables jobs synthetic evaluation training
    explain serving cli __main__
""".split()  # noqa: SIM905


def test_imports_run_one_way():
    for path, tree in ((path, tree) for path, tree in SOURCES.items() if path != Path("__init__.py")):
        package, own = ".".join(["inksift", *path.parent.parts]), path.with_suffix("").parts[0]
        for node in (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom | ast.Import)):
            module = "." * node.level + (node.module or "") if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                name = f"{importlib.util.resolve_name(module, package)}.{alias.name}" if module else alias.name
                if name.startswith("inksift."):
                    assert LAYERS.index(name.split(".")[1]) <= LAYERS.index(own), f"{path} imports {name}"


def test_private_names_stay_in_their_folder():
    defined, used = {}, {}
    for path, tree in SOURCES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                defined.setdefault(node.name, set()).add(path.parts[0])
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                defined.setdefault(node.id, set()).add(path.parts[0])
            elif isinstance(node, ast.Attribute):
                is_own = isinstance(node.ctx, ast.Store) and getattr(node.value, "id", "") == "self"
                (defined if is_own else used).setdefault(node.attr, set()).add(path.parts[0])
            elif isinstance(node, ast.alias):
                used.setdefault(node.name, set()).add(path.parts[0])
    private = (name for name in used.keys() & defined.keys() if re.fullmatch(r"_[a-zA-Z]\w*", name))
    assert {name for name in private if used[name] - defined[name]} <= {"_fields", "_make"}  # A NamedTuple's.


def run_python(program, *arguments):
    return subprocess.run([sys.executable, *program, *map(str, arguments)], capture_output=True, text=True)


def test_sifting_needs_no_torch(page_file, tmp_path):
    program = "import sys, inksift; from inksift.cli.main import main; inksift.sift(sys.argv[2]); main(sys.argv[1:])"
    result = run_python(["-c", f"{program}; print('torch' in sys.modules)"], "sift", page_file, "-o", tmp_path)
    assert result.stdout.split() == [str(tmp_path / "page-1.png"), "False"], result.stderr


def test_ranking_does_not_start_jax(tmp_path):
    (tmp_path / "jax").mkdir()
    (tmp_path / "jax" / "__init__.py").write_text("raise SystemExit('started')")
    program = "import sys; sys.path.append(sys.argv[1]); from inksift.sifting import bm25; bm25.import_bm25s().BM25()"
    assert run_python(["-c", program], tmp_path).returncode == 0


def test_tables_and_what_workers_run_need_no_torch():
    modules = "documents.workers", "sifting.prepare", "processing.sheets", "extraction.drafts", "tables.field_labels"
    program = "".join(f"import inksift.{each}; " for each in modules)
    result = run_python(["-c", f"{program}import sys; print({{'torch', 'transformers'}} & sys.modules.keys())"])
    assert result.stdout == "set()\n", result.stderr


@pytest.mark.parametrize(
    "imports", ["inksift, transformers", "transformers, inksift", "inksift.configuration.docowl", "inksift, peft"]
)
def test_importing_registers_and_does_nothing_else(tmp_path, imports):
    (script := tmp_path / "inksift").write_text(
        "import gc, sys\n"
        f"import {imports}\n"
        "from transformers import AutoConfig\n"
        "hooks = [finder for finder in sys.meta_path if getattr(finder, '_library', '') in sys.modules]\n"
        "print(type(AutoConfig.for_model('visfocus')).__name__, gc.isenabled(), hooks)\n"
    )
    result = run_python([script], "--help")
    assert (result.returncode, result.stdout) == (0, "VisFocusConfig True []\n"), result.stderr


def test_private_names_of_other_libraries_stay_in_one_module():
    ours = {
        "_asdict",
        "_fields",
        "_replace",
        "_version",
        "_exit",
        "_int_mm",
        "_linear_pointwise",
        "_reorder_linear_weight",
        "_tower_cache",
        "_rels",
    }  # Python's, torch's and two folders.
    ours |= {"_col", "_ids", "_length", "_new_tokens", "_proj"}  # Ends of names.
    used = set()
    for path, tree in SOURCES.items():
        for node in ast.walk(tree) if path.stem != "transformers_internals" else ():
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                ours.add(node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                ours.add(node.id)
            elif isinstance(node, ast.Attribute):
                is_own = isinstance(node.ctx, ast.Store) and getattr(node.value, "id", "") == "self"
                (ours if is_own else used).add(node.attr)
            elif isinstance(node, ast.keyword | ast.Constant | ast.alias):
                used.add(str(getattr(node, "arg", None) or getattr(node, "name", None) or node.value))
    assert {name for name in used - ours if re.fullmatch(r"_[a-z]\w*", name)} == set()


def test_internals_build_and_describe_a_model():
    config = transformers.LlamaConfig(hidden_size=8, num_attention_heads=1, num_hidden_layers=1, vocab_size=9)
    config.dtype = torch.bfloat16
    model = internals.from_config(transformers.LlamaModel, config)
    assert model.dtype == torch.bfloat16 and internals.attention_implementation(model) == "sdpa"
    model.added = torch.nn.Linear(8, 8)
    internals.initialize_again(model)
    assert not model.added.bias.any()

    generation = transformers.GenerationConfig.from_model_config(config)
    before = copy.deepcopy(generation)
    internals.detach_from_model_config(generation)
    assert vars(generation).keys() == vars(before).keys() and vars(generation) != vars(before)


def test_internals_keep_training_on_one_gpu(tmp_path):
    arguments = transformers.TrainingArguments(tmp_path, use_cpu=True)
    assert arguments.n_gpu == 0
    internals.use_one_gpu(arguments)
    assert arguments.n_gpu == 1


def test_internals_load_an_adapter_on_its_base():
    release, load = Path(__file__).parent / "fixtures" / "release", transformers.AutoModelForImageTextToText
    assert internals.has_file(release / "adapter", "config.json") and not internals.has_file(release, "config.json")
    model_class = type(plain := load.from_pretrained(release / "idefics3"))
    tuned = model_class.from_pretrained(
        release / "idefics3", adapter_kwargs=internals.adapter_kwargs(release / "adapter")
    )
    assert internals.has_adapter(tuned) and not internals.has_adapter(plain)


@pytest.mark.parametrize("name", ["visfocus"])
def test_internals_sort_arguments_and_route_the_task(processor):
    options = internals.kwargs_by_modality(processor, padding=True, do_rescale=False)
    assert options["text_kwargs"]["padding"] and options["images_kwargs"]["do_rescale"] is False
    assert transformers.pipelines.check_task("document-question-answering")[1]["impl"] is PipelineRouter
    assert all(hasattr(transformers.Pipeline, name) for name in vars(PipelineRouter) if name.startswith("_load"))
