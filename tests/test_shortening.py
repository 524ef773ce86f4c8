import torch

from inksift.modeling.compression.sequence import SequencePruner

KEEP = torch.tensor([[1, 0, 0, 1, 1], [1, 1, 0, 1, 1]]).bool()
TOKENS = torch.tensor([[10, 11, 12, 13, 14], [20, 21, 22, 23, 24]])
shortening = SequencePruner(KEEP, torch.ones_like(TOKENS))


def test_rows_keep_their_order_and_are_padded_on_the_left():
    assert (shortening.apply(TOKENS) * shortening.attention_mask).tolist() == [[0, 10, 13, 14], [20, 21, 23, 24]]


def test_original_positions_keep_their_gaps_and_end_where_renumbered_ones_do():
    assert shortening.positions(renumber=True).tolist() == [[0, 0, 1, 2], [0, 1, 2, 3]]
    assert shortening.positions(renumber=False).tolist() == [[0, -2, 1, 2], [-1, 0, 2, 3]]


def test_padding_neither_carries_a_label_nor_predicts_one():
    assert shortening.labels(TOKENS).tolist() == [[-100, -100, 13, 14], [-100, 21, 23, 24]]
