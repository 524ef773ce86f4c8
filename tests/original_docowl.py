"""Random checkpoints in DocOwl's original format. `python -m tests.original_docowl FOLDER` writes the real size."""

import argparse
import json
import math
import shutil
from pathlib import Path

import torch

ORACLE = Path(__file__).parent / "fixtures" / "docowl"
RELEASED = {"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32, "vocab_size": 32000}
RELEASED_ENCODER = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24}


def shapes(config):
    text = RELEASED | config
    visual = config.get("visual_config", {})
    encoder = RELEASED_ENCODER | {"image_size": 448, "patch_size": 14} | visual.get("visual_model", {})
    cell = int(visual.get("visual_hreducer", {}).get("conv_shape", "1x4")[2:])
    width, hidden, patch = encoder["hidden_size"], text["hidden_size"], encoder["patch_size"]
    result = {
        "model.vision_model.embeddings.cls_token": (1, 1, width),
        "model.vision_model.embeddings.position_embedding": (1, (encoder["image_size"] // patch) ** 2 + 1, width),
        "model.vision_model.embeddings.patch_embed.weight": (width, 3, patch, patch),
        "model.vision2text.vit_eos": (1, 1, hidden),
        "model.embed_tokens.weight": (text["vocab_size"], hidden),
        "model.norm.weight": (hidden,),
        "lm_head.weight": (text["vocab_size"], hidden),
    }

    def add_biased(name, *shape):
        result.update({f"model.{name}.weight": shape, f"model.{name}.bias": shape[:1]})

    for name in ("vision_model.embeddings.pre_layernorm", "vision_model.post_layernorm", "vision2text.ln_q"):
        add_biased(name, width)
    add_biased("vision2text.reducer_before.0", cell * width, width, 1, cell)
    add_biased("vision2text.reducer", width, width, 1, cell)
    add_biased("vision2text.visual_fc", hidden, width)
    for index in range(encoder["num_hidden_layers"]):
        layer = f"vision_model.encoder.layers.{index}"
        add_biased(f"{layer}.input_layernorm", width)
        add_biased(f"{layer}.post_attention_layernorm", width)
        add_biased(f"{layer}.self_attn.query_key_value", 3 * width, width)
        add_biased(f"{layer}.self_attn.dense", width, width)
        add_biased(f"{layer}.mlp.fc1", encoder["intermediate_size"], width)
        add_biased(f"{layer}.mlp.fc2", width, encoder["intermediate_size"])
    for index in range(text["num_hidden_layers"]):
        layer = {f"self_attn.{name}_proj": (hidden, hidden) for name in "qo"}
        layer |= {f"mlp.{name}_proj": (text["intermediate_size"], hidden) for name in ("gate", "up")}
        layer["mlp.down_proj"] = (hidden, text["intermediate_size"])
        for branch in ("multiway.0", "multiway.1"):
            layer |= {f"self_attn.{name}_proj.{branch}": (hidden, hidden) for name in "kv"}
            layer |= {f"{name}_layernorm.{branch}": (hidden,) for name in ("input", "post_attention")}
        result |= {f"model.layers.{index}.{name}.weight": shape for name, shape in layer.items()}
    return result


def save_original(folder, config, dtype=torch.float32):
    """A key that `config` leaves out has the released models' value."""
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps({"model_type": "mplug_docowl"} | config))
    for name in ("tokenizer.model", "tokenizer_config.json"):
        shutil.copy(ORACLE / "checkpoint" / name, folder)
    generator, weights = torch.Generator().manual_seed(0), {}
    for key, shape in shapes(config).items():
        scale = 0.1 if len(shape) == 1 else math.prod(shape[1:]) ** -0.5
        mean = 1.0 if "norm" in key and key.endswith("weight") else 0.0
        weights[key] = torch.normal(mean, scale, shape, generator=generator).to(dtype)
    torch.save(weights, folder / "pytorch_model.bin")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument(
        "--divide-depth", type=int, choices=(1, 2, 4, 8), default=1, help="of encoder and decoder alike"
    )
    parser.add_argument("--dtype", choices=("bfloat16", "float32"), default="bfloat16")
    options = parser.parse_args()
    text, vision = (
        {"num_hidden_layers": each["num_hidden_layers"] // options.divide_depth}
        for each in (RELEASED, RELEASED_ENCODER)
    )
    save_original(options.folder, text | {"visual_config": {"visual_model": vision}}, getattr(torch, options.dtype))
