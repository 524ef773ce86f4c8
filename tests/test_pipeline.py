import shutil

import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

import inksift
from inksift.configuration.defaults import TASK
from inksift.modeling.hardware import choose_device, choose_dtype
from inksift.pipeline.document_qa import InksiftPipeline
from inksift.processing.prompts import encode_endings

from .tiny_models import HOSTS, MODELS, draw_page, encode


@pytest.fixture(scope="session", params=MODELS)
def qa(checkpoints, request):
    return transformers.pipeline(TASK, model=str(checkpoints(request.param)), dtype=torch.float32, max_new_tokens=4)


def test_call_forms_agree(qa, page_file, file_server):
    assert isinstance(qa, InksiftPipeline)
    expected = qa(image=str(page_file), question="Total?")
    assert len(expected) == 1 and expected[0]["page"] == 1 and 0 < expected[0]["score"] <= 1
    request = {"image": page_file, "question": "Total?"}
    assert qa(page_file, "Total?") == expected
    assert qa(draw_page(), "Total?", word_boxes=[], lang="eng") == expected
    assert qa(f"{file_server}/page.png", "Total?") == expected
    assert qa(request) == expected
    assert qa([request, request], batch_size=2) == [expected, expected]
    assert list(qa(request for _ in range(2))) == [expected, expected]
    assert qa([]) == []


@pytest.mark.parametrize("compression", ["none", "skip-blank", "question", "tokencorr,keep_ratio=0.5"])
@pytest.mark.parametrize("qa", HOSTS, indirect=True)
def test_questions_that_share_a_page_get_the_answers_of_plain_generate(qa, compression):
    page, questions = draw_page(), ["Total?", "Who signed?"]
    results = qa([{"image": page, "question": question} for question in questions], compression=compression)
    for question, (best,) in zip(questions, results, strict=True):
        inputs = encode(qa.processor, [page], [question + qa.model.config.answer_instruction])
        output = qa.model.generate(
            **inputs, compression=compression, max_new_tokens=4, output_logits=True, return_dict_in_generate=True
        )
        text = qa.processor.decode(output.sequences[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        assert best["answer"] == text.strip().removesuffix(".")
        assert best["score"] == pytest.approx(torch.cat(output.logits).softmax(-1).amax(-1).prod().item(), rel=1e-3)
        assert best["compression"]["tokens_kept"] == output.compression.tokens_kept.sum()


def test_top_k_ranks_distinct_beams(qa):
    answers = qa(draw_page(), "Total?", top_k=3, num_beams=4)
    scores = [answer["score"] for answer in answers]
    assert 1 < len(answers) == len({answer["answer"] for answer in answers}) <= 3
    assert scores == sorted(scores, reverse=True)


@pytest.mark.parametrize("qa", HOSTS, indirect=True)
def test_special_tokens_in_a_question_stay_text(qa):
    def special_ids(question):
        ids = encode_endings(qa.processor, [question])[0]
        return [token for token in ids if token in qa.tokenizer.all_special_ids]

    question = f"What is {qa.processor.image_token} or {qa.tokenizer.eos_token} or {{{{ 1 }}}}?"
    assert special_ids(question) == special_ids("Total?")
    assert len(qa(draw_page(), question)) == 1


@pytest.mark.parametrize("size", [(1, 1), (1093, 5), (2, 900)])
def test_pages_of_odd_shapes_are_answered(qa, size):
    assert isinstance(qa(Image.new("RGB", size, "white"), "Total?")[0]["answer"], str)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"question": " "}, "the question is empty"),
        ({"question": None}, "give an image and a question"),
        ({"question": "a" * 2001}, "the limit is 2,000"),
        ({"image": 7}, "image must be a path"),
        ({"image": "missing.png"}, "missing.png: no such file"),
        ({"top_k": 0}, "top_k must be"),
        ({"compression": "quick"}, "method must be one of"),
    ],
)
def test_bad_calls_name_the_cause(qa, arguments, message):
    with pytest.raises((ValueError, OSError), match=message):
        qa(**{"image": draw_page(), "question": "Total?", **arguments})


@pytest.mark.parametrize("name", HOSTS)
def test_compression_can_be_set_when_the_pipeline_is_built(checkpoint):
    settings = {"model": str(checkpoint), "compression": "tokencorr,keep_ratio=0.2", "max_new_tokens": 1}
    for qa in (transformers.pipeline(TASK, **settings), inksift.pipeline(**settings)):
        built, called = (qa(draw_page(), "Total?", **call)[0]["compression"] for call in ({}, {"compression": "none"}))
        assert built["patches_kept"] == built["patches"]
        assert built["tokens_kept"] < called["tokens_kept"] == called["tokens"]


@pytest.mark.parametrize("name", MODELS)
def test_incomplete_checkpoint_is_refused(checkpoint, tmp_path):
    weights = shutil.copytree(checkpoint, tmp_path / "cut") / "model.safetensors"
    tensors = load_file(checkpoint / weights.name)
    del tensors[missing := max(tensors)]
    save_file(tensors, weights)
    with pytest.raises(ValueError, match=f"incomplete; it lacks {missing}"):
        inksift.pipeline(weights.parent)


def layoutlm():
    config = transformers.LayoutLMConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, vocab_size=400)
    return transformers.LayoutLMForQuestionAnswering(config)


def donut():
    encoder = transformers.DonutSwinConfig(embed_dim=8, depths=[1], num_heads=[1])
    decoder = transformers.MBartConfig(d_model=16, decoder_layers=1, decoder_ffn_dim=8, vocab_size=400)
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(encoder, decoder)
    return transformers.VisionEncoderDecoderModel(config)


@pytest.mark.parametrize("build", [layoutlm, donut])
def test_other_models_keep_the_stock_pipeline(checkpoints, build):
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoints("stock_idefics3"))
    images = transformers.DonutImageProcessorPil()
    qa = transformers.pipeline(TASK, model=build(), tokenizer=tokenizer, image_processor=images)
    assert type(qa) is transformers.DocumentQuestionAnsweringPipeline


def test_another_kind_of_model_is_refused(tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="a bert model"):
        inksift.pipeline(tmp_path)


@pytest.mark.parametrize(("features", "dtype"), [({"avx512_bf16": True}, torch.bfloat16), ({}, torch.float32)])
def test_bfloat16_is_chosen_only_where_the_processor_has_it(monkeypatch, features, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert choose_dtype(torch.device("cpu")) == dtype


def test_a_dtype_that_the_processor_emulates_gets_a_warning(checkpoints, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    with pytest.warns(UserWarning, match="emulates torch.bfloat16"):
        transformers.pipeline(TASK, model=str(checkpoints("docowl")), dtype=torch.bfloat16)


@pytest.mark.parametrize("device", ["toaster", "cuda:99"])
def test_missing_device_is_named(device):
    with pytest.raises(ValueError, match=device):
        choose_device(device)
