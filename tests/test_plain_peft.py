"""The papers' models with PEFT, `Trainer` and the stock pipeline, and none of inksift's helpers."""

import peft
import pytest
import torch
import transformers

import inksift
from inksift.training.data import as_example

from .tiny_models import draw_page

SETTING = "tokencorr,keep_ratio=0.25"


@pytest.mark.parametrize("name", ["docowl", "idefics3", "visfocus"])
def test_lora_adapts_the_language_model_by_default(model):
    adapted = [name for name, _ in peft.get_peft_model(model, peft.LoraConfig()).named_parameters() if "lora_" in name]
    assert adapted and all("text_model" in each or "language_model" in each for each in adapted)


@pytest.mark.parametrize("name", ["docowl", "idefics3"])
def test_compression_outlasts_saving_an_adapter(checkpoint, tmp_path):
    auto = transformers.AutoModelForImageTextToText
    model = auto.from_pretrained(checkpoint, compression=SETTING)
    model.add_model_tags("own")
    trainer = transformers.Trainer(
        peft.get_peft_model(model, peft.LoraConfig()), transformers.TrainingArguments(tmp_path)
    )
    trainer.save_model()
    assert "- own" in (tmp_path / "README.md").read_text()
    for load in (
        auto.from_pretrained,
        type(model).from_pretrained,
        lambda *given, **kw: inksift.pipeline(*given, **kw).model,
    ):
        assert load(tmp_path).config.compression == inksift.CompressionConfig.parse(SETTING)
        assert load(tmp_path, compression="none").config.compression.method == "none"


def test_a_row_may_name_its_answer_in_the_singular():
    row = {"image": draw_page(), "question": "Total?"}
    assert (
        as_example(row | {"answer": "8"}).turns == as_example(row | {"answers": ["8"]}).turns == (("Total?", ("8",)),)
    )


@pytest.mark.parametrize("name", ["visfocus", "new_donut"])
def test_visfocus_takes_messages_in_the_stock_pipeline(checkpoint, model, processor):
    content = [{"type": "image", "image": draw_page()}, {"type": "text", "text": "Total?"}]
    pipe = transformers.pipeline("image-text-to-text", model=str(checkpoint), dtype=torch.float32)
    (found,) = pipe(text=[{"role": "user", "content": content}], max_new_tokens=4)
    output = model.generate(**processor(draw_page(), "Total?", return_tensors="pt"), max_new_tokens=4)
    assert [found["generated_text"][-1]["content"]] == processor.post_process_image_text_to_text(output)
