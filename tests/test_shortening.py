import torch
from hypothesis import given
from hypothesis import strategies as st

from inksift.modeling.compression.sequence import NO_COLUMN, KeptTokens, SequencePruner

KEEP = torch.tensor([[1, 0, 0, 1, 1], [1, 1, 0, 1, 1]]).bool()
TOKENS = torch.tensor([[10, 11, 12, 13, 14], [20, 21, 22, 23, 24]])
pruner = SequencePruner(KEEP)


def test_rows_keep_their_order_and_are_padded_on_the_left():
    assert (pruner.apply(TOKENS) * (pruner.columns != NO_COLUMN)).tolist() == [[0, 10, 13, 14], [20, 21, 23, 24]]


def test_dropped_token_gets_the_value_of_the_last_kept_one():
    assert pruner.restore(pruner.apply(TOKENS)).tolist() == [[10, 10, 10, 13, 14], [20, 21, 21, 23, 24]]


@given(st.integers(0, 999), st.integers(1, 3))
def test_record_lists_the_columns_of_all_calls(seed, calls):
    generator, record = torch.Generator().manual_seed(seed), KeptTokens.everything(2, torch.device("cpu"))
    expected = []
    for start in range(0, 9 * calls, 9):
        keep = torch.rand(2, 9, generator=generator) < 0.7
        keep[0, 1] = False
        record = record.followed_by(start, keep, torch.zeros(2, 1))
        own = SequencePruner(keep).columns
        expected.append(own.where(own == NO_COLUMN, own + start))
    assert record.columns_up_to(9 * calls).equal(torch.cat(expected, dim=1))
