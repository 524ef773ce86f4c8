import json
import shutil
from pathlib import PurePosixPath

import pytest
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load_file, save_file
from sentencepiece import SentencePieceProcessor
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor, ProcessorMixin
from transformers.convert_slow_tokenizer import SentencePieceExtractor

import inksift
from inksift.cli.main import main
from inksift.conversion_scripts import checkpoint

from .original_docowl import save_original
from .tiny_models import ORIGINAL_DOCOWL, draw_page, encode

NORM = "model.norm.weight"


@pytest.fixture
def source(tmp_path):
    save_original(tmp_path / "DocOwl1.5-Omni", ORIGINAL_DOCOWL)
    return tmp_path / "DocOwl1.5-Omni"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out"


def convert(*arguments, kind="docowl"):
    return main(["convert", kind, *map(str, arguments)])


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def edit_weights(source, edit):
    weights = torch.load(source / "pytorch_model.bin", weights_only=True)
    edit(weights)
    torch.save(weights, source / "pytorch_model.bin")


def edit_config(source, **changes):
    (source / "config.json").write_text(json.dumps(json.loads((source / "config.json").read_text()) | changes))


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def store_as(source, name, shards):
    weights = torch.load(source / "pytorch_model.bin", weights_only=True)
    (source / "pytorch_model.bin").unlink()
    save = save_file if name.endswith("safetensors") else torch.save
    files = {key: f"{index % shards}-{name}" if shards > 1 else name for index, key in enumerate(weights)}
    for file in set(files.values()):
        save({key: tensor for key, tensor in weights.items() if files[key] == file}, source / file)
    if shards > 1:
        (source / f"{name}.index.json").write_text(json.dumps({"weight_map": files}))


@pytest.mark.parametrize(
    "change",
    [
        lambda source: store_as(source, "pytorch_model.bin", 3),
        lambda source: store_as(source, "model.safetensors", 1),
        lambda source: store_as(source, "model.safetensors", 2),
        lambda source: (source / "pytorch_model.bin.index.json").write_text('{"weight_map": {"a": "gone.pt"}}'),
        lambda source: (source / "config.json").write_text("\ufeff" + (source / "config.json").read_text()),
    ],
    ids=["bin shards", "safetensors", "safetensors shards", "stale index", "byte-order mark"],
)
def test_every_layout_gives_the_same_weights(source, output, checkpoints, change):
    change(source)
    before = snapshot(source)
    assert convert(source, output) == 0
    assert snapshot(source) == before
    torch.testing.assert_close(*(load_file(path / "model.safetensors") for path in (output, checkpoints("docowl"))))


def test_output_is_sharded_and_keeps_the_dtype(tmp_path, output, monkeypatch):
    save_original(tmp_path / "half", ORIGINAL_DOCOWL, torch.float16)
    monkeypatch.setattr(checkpoint, "SHARD_SIZE", "50KB")
    assert convert(tmp_path / "half", output) == 0
    assert len(list(output.glob("model-*.safetensors"))) > 1
    assert AutoModelForImageTextToText.from_pretrained(output).dtype == torch.float16


def test_spaces_are_tokenised_as_sentencepiece_does(tmp_path, output):
    save_original(tmp_path / "other", ORIGINAL_DOCOWL)
    path = tmp_path / "other" / "tokenizer.model"
    proto = SentencePieceExtractor(str(path)).proto
    # As in LLaMA's vocabulary, runs of spaces have the first ids and the lowest score.
    spaces = next(each for each in proto.pieces if each.piece == "▁▁")
    spaces.piece, spaces.score = proto.pieces[259].piece, proto.pieces[259].score
    proto.pieces[259].piece, proto.pieces[259].score = "▁▁", -1e9
    path.write_bytes(proto.SerializeToString())
    assert convert(tmp_path / "other", output) == 0
    ours, original = AutoProcessor.from_pretrained(output).tokenizer, SentencePieceProcessor(str(path))
    for text in (" What is the total?", "the  total", "   the     date ", "  "):
        assert ours.encode(f"<|image|>{text}", add_special_tokens=False)[1:] == original.encode(text)


def test_settings_are_read_from_the_source(tmp_path, output):
    encoder = ORIGINAL_DOCOWL["visual_config"]["visual_model"] | {"layer_norm_eps": 1e-3, "hidden_act": "relu"}
    settings = {
        "rms_norm_eps": 1e-4,
        "rope_theta": 500.0,
        "rope_scaling": {"type": "linear", "factor": 2.0},
        "tie_word_embeddings": True,
        "visual_config": {"visual_model": encoder, "visual_hreducer": {"conv_shape": "1x2"}},
    }
    save_original(tmp_path / "other", ORIGINAL_DOCOWL | settings)
    (tmp_path / "other" / "tokenizer_config.json").write_text('{"legacy": false}')
    assert convert(tmp_path / "other", output) == 0
    model, processor = AutoModelForImageTextToText.from_pretrained(output), AutoProcessor.from_pretrained(output)
    text, vision = model.config.text_config, model.config.vision_config
    assert (text.rms_norm_eps, text.rope_parameters["rope_theta"], text.rope_parameters["factor"]) == (1e-4, 500, 2)
    assert (vision.layer_norm_eps, vision.hidden_act, processor.space_after_eos) == (1e-3, "quick_gelu", False)
    assert model.lm_head.weight is model.get_input_embeddings().weight
    assert model(**encode(processor, [draw_page()], ["Total?"])).compression.tokens[0, 0] == 12 * 12 // 2 + 1


@pytest.mark.parametrize(
    ("name", "flags", "crops"),
    [("DocOwl1.5-stage1", [], 6), ("DocOwl1.5-stage1", ["--global-image"], 7), ("mine", ["--no-global-image"], 6)],
)
def test_stage1_has_no_global_image(source, output, name, flags, crops):
    assert convert(source.rename(source.with_name(name)), output, *flags) == 0
    answer = inksift.pipeline(output, max_new_tokens=1)(draw_page(), "Total?")[0]
    assert answer["compression"]["patches"] == crops * 12 * 12


def test_card_has_the_sources_licence_and_no_local_path(source, output):
    (source / "README.md").write_text("---\nlicense: llama2\n---\nText")
    (source / "LICENSE").write_text("Terms")
    assert convert(source, output) == 0
    assert ModelCard.load(output / "README.md").data.license == "llama2"
    assert (output / "LICENSE").read_text() == "Terms"
    assert not any(str(source.parent).encode() in content for content in snapshot(output).values())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda source: truncate(source / "pytorch_model.bin"), "pytorch_model.bin: is truncated"),
        (lambda source: truncate(source / "tokenizer.model"), "tokenizer.model: is damaged"),
        (lambda source: truncate(source / "config.json"), "config.json: not valid JSON"),
        (lambda source: (source / "tokenizer.model").unlink(), "tokenizer.model was not found"),
        (lambda source: (source / "pytorch_model.bin").unlink(), "has none of model.safetensors"),
        (lambda source: edit_weights(source, lambda weights: weights.pop(NORM)), f"lack {NORM}"),
        (lambda source: edit_weights(source, lambda weights: weights.update(extra=torch.ones(1))), "key extra"),
        (lambda source: edit_weights(source, lambda weights: weights.update({NORM: torch.ones(3)})), f"{NORM} is"),
        (lambda source: edit_weights(source, lambda weights: weights.update(a=PurePosixPath())), "more than tensors"),
        (lambda source: edit_config(source, model_type="llava"), "model_type 'llava'"),
        (lambda source: edit_config(source, hidden_size="wide"), "config.json: "),
        (lambda source: edit_config(source, visual_config={"visual_hreducer": {"conv_shape": "2x2"}}), "conv_shape"),
        (
            lambda source: (store_as(source, "model.safetensors", 2), truncate(source / "1-model.safetensors")),
            "1-model.safetensors: is truncated",
        ),
    ],
)
def test_bad_sources_are_named_and_leave_nothing(source, output, capsys, damage, message):
    damage(source)
    before = snapshot(source.parent)
    assert convert(source, output) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert snapshot(source.parent) == before


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError("No space left on device")])
def test_interrupted_run_leaves_nothing(source, output, monkeypatch, failure):
    def fail(*_):
        raise failure

    monkeypatch.setattr(ProcessorMixin, "save_pretrained", fail)
    assert convert(source, output) != 0
    assert list(source.parent.iterdir()) == [source]


def test_nothing_is_overwritten(source, output, capsys):
    output.mkdir()
    (output / "notes.txt").write_text("mine")
    before = snapshot(source.parent)
    assert [convert(source, target) for target in (output, source, source / "inside")] == [1, 1, 1]
    assert "already exists" in capsys.readouterr().err
    assert snapshot(source.parent) == before


def test_unconverted_checkpoint_points_to_the_converter(source):
    with pytest.raises(ValueError, match="inksift convert docowl"):
        inksift.pipeline(source)


def test_idefics3_keeps_its_weights(checkpoints, output):
    stock = checkpoints("stock_idefics3")
    assert convert(stock, output, kind="idefics3") == 0
    assert type(AutoConfig.from_pretrained(output)) is inksift.TokenCorrIdefics3Config
    torch.testing.assert_close(*(load_file(folder / "model.safetensors") for folder in (output, stock)))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (truncate, "model.safetensors: is truncated"),
        (lambda path: save_file(dict([*load_file(path).items()][1:]), path), "the weights lack"),
    ],
)
def test_bad_idefics3_is_named(checkpoints, tmp_path, output, capsys, damage, message):
    damage(shutil.copytree(checkpoints("stock_idefics3"), tmp_path / "stock") / "model.safetensors")
    assert convert(tmp_path / "stock", output, kind="idefics3") == 1
    assert message in capsys.readouterr().err and not output.exists()
