"""Tiny random checkpoints, and pages for them. A model joins the shared suites by an entry in `MODELS`."""

import random
import string

import tokenizers
import torch
import transformers
from PIL import Image, ImageDraw

from inksift import VisFocusProcessor
from inksift.cli.main import main

from .original_docowl import ORACLE, save_original

HOSTS = ["idefics3", "docowl"]
MODELS = [*HOSTS, "visfocus", "donut"]
VISFOCUS_ORACLE = ORACLE.with_name("visfocus")

_SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
ORIGINAL_DOCOWL = {
    **_SIZES,
    "num_hidden_layers": 2,
    "vocab_size": 512,
    "visual_config": {"visual_model": {**_SIZES, "num_hidden_layers": 4, "image_size": 48, "patch_size": 4}},
}

_IDEFICS3_TEMPLATE = (
    "<|im_start|>{% for message in messages %}{{ message['role'] | capitalize }}:"
    "{% for part in message['content'] %}{{ part['text'] if part['type'] == 'text' else '<image>' }}{% endfor %}"
    "<end_of_utterance>\n{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)


def save_stock_idefics3(folder):
    """Crops of 64 pixels, 16 x 16 patches and 4 x 4 cells; a page is up to 3 x 3 of them."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    tags = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    backend.add_special_tokens(["<global-img>", *tags])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<|im_start|>", eos_token="<end_of_utterance>", pad_token="<|im_end|>"
    )
    images = transformers.Idefics3ImageProcessorPil(size={"longest_edge": 192}, max_image_size={"longest_edge": 64})
    processor = transformers.Idefics3Processor(images, tokenizer, image_seq_len=16, chat_template=_IDEFICS3_TEMPLATE)
    sizes = {**_SIZES, "initializer_range": 0.2}
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    config = transformers.Idefics3Config(
        vision_config={**sizes, "num_hidden_layers": 4, "image_size": 64, "patch_size": 4},
        text_config={**sizes, **ids, "model_type": "llama", "num_hidden_layers": 2, "vocab_size": len(tokenizer)},
        scale_factor=4,
        image_token_id=processor.image_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    torch.manual_seed(0)
    transformers.Idefics3ForConditionalGeneration(config).save_pretrained(folder)
    processor.save_pretrained(folder)


def save_stock_smolvlm(folder):
    """SmolVLM2's files differ from those of Idefics3 only in their names for the classes."""
    save_stock_idefics3(folder)
    for path in folder.glob("*config.json"):
        path.write_text(path.read_text().replace("Idefics3", "SmolVLM").replace("idefics3", "smolvlm"))


def save_idefics3(folder):
    save_stock_idefics3(folder.with_name("stock"))
    assert main(["convert", "idefics3", str(folder.with_name("stock")), str(folder)]) == 0


def save_docowl(folder, config=ORIGINAL_DOCOWL):
    """Crops of 48 pixels, 12 x 12 patches and 12 x 3 cells."""
    save_original(folder.with_name("original"), config)
    assert main(["convert", "docowl", str(folder.with_name("original")), str(folder)]) == 0


def save_wide_docowl(folder):
    """bitsandbytes quantises blocks of 64 weights."""
    sizes = {"hidden_size": 64, "intermediate_size": 128}
    encoder = ORIGINAL_DOCOWL["visual_config"]["visual_model"] | sizes
    save_docowl(folder, ORIGINAL_DOCOWL | sizes | {"visual_config": {"visual_model": encoder}})


def save_oracle_docowl(folder):
    assert main(["convert", "docowl", str(ORACLE / "checkpoint"), str(folder)]) == 0


def save_visfocus(folder):
    assert main(["convert", "visfocus", str(VISFOCUS_ORACLE), str(folder)]) == 0


def save_stock_t5(folder):
    tokenizer = transformers.T5Tokenizer.from_pretrained(VISFOCUS_ORACLE / "checkpoint-1")
    sizes = {"d_model": 24, "d_kv": 8, "d_ff": 32, "num_heads": 2, "num_layers": 1, "num_decoder_layers": 2}
    torch.manual_seed(0)
    config = transformers.T5Config(**sizes, vocab_size=len(tokenizer) + 6)
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def save_stock_swinv2(folder):
    torch.manual_seed(0)
    config = transformers.Swinv2Config(
        image_size=64, embed_dim=8, depths=[2, 2, 2], num_heads=[1, 2, 4], window_size=4
    )
    transformers.Swinv2ForImageClassification(config).save_pretrained(folder)


def save_stock_donut(folder):
    """The page's 100 x 72 pixels give odd grids, and the decoder is narrower than the encoder."""
    characters = "\N{LOWER ONE EIGHTH BLOCK}" + string.ascii_letters + string.digits + string.punctuation
    vocabulary = [(piece, -1.0) for piece in ("<s>", "<pad>", "</s>", "<unk>", *characters, "<mask>")]
    tokenizer = transformers.XLMRobertaTokenizer(vocab=vocabulary)
    tokenizer.add_tokens(["<s_docvqa>", "<s_question>", "</s_question>", "<s_answer>", "</s_answer>"])
    encoder = transformers.DonutSwinConfig(
        image_size=[100, 72], embed_dim=8, depths=[2, 2, 2], num_heads=[1, 2, 4], window_size=4, initializer_range=0.3
    )
    sizes = {"d_model": 24, "decoder_layers": 2, "decoder_attention_heads": 2, "decoder_ffn_dim": 32}
    decoder = transformers.MBartConfig(**sizes, vocab_size=len(tokenizer), max_position_embeddings=96, init_std=0.3)
    torch.manual_seed(0)
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(encoder, decoder)
    transformers.VisionEncoderDecoderModel(config).save_pretrained(folder)
    images = transformers.DonutImageProcessorPil(size={"height": 100, "width": 72})
    transformers.DonutProcessor(images, tokenizer).save_pretrained(folder)


def save_stock_pix2struct(folder):
    tokenizer = transformers.T5Tokenizer.from_pretrained(VISFOCUS_ORACLE / "checkpoint-1")
    sizes = {"hidden_size": 16, "d_kv": 8, "d_ff": 16}
    config = transformers.Pix2StructConfig(
        text_config=sizes | {"num_layers": 1, "num_heads": 2, "vocab_size": len(tokenizer)},
        vision_config=sizes | {"num_hidden_layers": 1, "num_attention_heads": 2},
        is_vqa=True,
    )
    torch.manual_seed(0)
    transformers.Pix2StructForConditionalGeneration(config).save_pretrained(folder)
    images = transformers.Pix2StructImageProcessorPil(max_patches=32, is_vqa=True)
    transformers.Pix2StructProcessor(images, tokenizer).save_pretrained(folder)


def save_new_donut(folder):
    stock, t5 = folder.with_name("stock"), folder.with_name("t5")
    save_stock_donut(stock)
    save_stock_t5(t5)
    assert main(["convert", "donut", str(stock), str(folder), "--t5", str(t5)]) == 0


def save_donut(folder):
    """As if fine-tuned: the ViLMA layers are no longer the identity."""
    save_new_donut(folder)
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, disable_mmap=True)
    for layer in model.vision_model.vilma.values():
        torch.nn.init.ones_(layer.norm.weight)
    model.save_pretrained(folder)


def draw_page(size=(128, 192), seed=0, paper="white", ink="black"):
    """A few words near the top, and bare paper below."""
    page, rng = Image.new("RGB", size, paper), random.Random(seed)
    for _ in range(4):
        corner = rng.randrange(size[0] * 2 // 3), rng.randrange(size[1] // 3)
        ImageDraw.Draw(page).text(corner, str(rng.randrange(10**5)), fill=ink)
    return page


def chat(question, images=1):
    return [{"role": "user", "content": [*[{"type": "image"}] * images, {"type": "text", "text": question}]}]


def encode(processor, pages, questions):
    """One prompt for each page. A page of `None` makes a text-only prompt."""
    if isinstance(processor, VisFocusProcessor):
        return processor(images=pages, text=questions, padding=True, return_tensors="pt")
    images = [[] if page is None else [page] for page in pages]
    prompts = [
        processor.apply_chat_template(chat(question, len(shown)), add_generation_prompt=True)
        for shown, question in zip(images, questions, strict=True)
    ]
    return processor(images=images if any(images) else None, text=prompts, padding=True, return_tensors="pt")
