import pytest
import torch
from transformers import AutoProcessor, Idefics3ForConditionalGeneration

from inksift import TokenCorrIdefics3ForConditionalGeneration, TokenCorrIdefics3Processor
from inksift.modeling.compression.grid import PageLayout

from .shared_cases import page_layouts
from .tiny_models import chat, draw_page, encode


@pytest.fixture
def stock(checkpoints):
    return checkpoints("stock_idefics3")


def test_stock_checkpoint_loads_as_it_is(stock):
    model, info = TokenCorrIdefics3ForConditionalGeneration.from_pretrained(stock, output_loading_info=True)
    assert not any(info.values())
    assert model.config.compression.method == "focus"


@pytest.mark.parametrize("beams", [1, 3])
def test_none_gives_the_stock_models_tokens(stock, beams):
    pages = [draw_page(), draw_page((200, 60), seed=1)]
    inputs = encode(TokenCorrIdefics3Processor.from_pretrained(stock), pages, ["Total?", "Who signed?"])
    settings = {"max_new_tokens": 8, "num_beams": beams, "return_dict_in_generate": True, "output_logits": True}
    expected = Idefics3ForConditionalGeneration.from_pretrained(stock).generate(**inputs, **settings)
    model = TokenCorrIdefics3ForConditionalGeneration.from_pretrained(stock, compression="none")
    actual = model.generate(**inputs, **settings)
    assert actual.sequences.equal(expected.sequences)
    torch.testing.assert_close(actual.logits, expected.logits)


def test_layouts_are_read_from_the_stock_processors_prompt(stock):
    processor = AutoProcessor.from_pretrained(stock)
    pages = [draw_page((128, 192)), draw_page((192, 64)), draw_page((64, 192))]
    prompt = processor.apply_chat_template(chat("Total?", images=3))
    model = TokenCorrIdefics3ForConditionalGeneration.from_pretrained(stock)

    def layouts(**options):
        return page_layouts(model, processor(images=pages, text=prompt, return_tensors="pt", **options))

    assert layouts() == [PageLayout(3, 2, 6), PageLayout(1, 3, 3), PageLayout(3, 1, 3)]
    assert [layout.tiles for layout in layouts(do_image_splitting=False)] == [[], [], []]


def test_saved_checkpoint_gets_our_processor(checkpoints):
    assert type(AutoProcessor.from_pretrained(checkpoints("idefics3"))) is TokenCorrIdefics3Processor
