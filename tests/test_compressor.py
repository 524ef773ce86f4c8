import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from inksift import CompressionConfig
from inksift.modeling.compression.compressor import compress_crops, gather_evidence, redundant_patches
from inksift.modeling.compression.encoder import LayerStatistics
from inksift.modeling.compression.grid import PatchGrid
from inksift.modeling.compression.selection import Evidence, gumbel_noise, highest, select

from . import literal_tokencorr as literal

seeds = st.integers(0, 2**31)
GRID = PatchGrid((4, 8), (1, 4))


def random_layer(generator, crops=2, patches=32):
    """Keys in a few clusters, and attention with a heavy tail."""
    centres = torch.randn(4, 6, generator=generator)
    keys = centres[torch.randint(4, (crops, patches), generator=generator)]
    keys = keys + 0.4 * torch.randn(keys.shape, generator=generator)
    return LayerStatistics(keys, (2 * torch.randn(crops, patches, generator=generator)).softmax(-1))


def evidence(seed, shape=(16, 16), density=0.25):
    generator, units = torch.Generator().manual_seed(seed), shape[0] * shape[1]
    low, deep = (random_layer(generator, 1, units).attention for _ in range(2))
    return Evidence(shape, low, deep, torch.arange(10_000)[None] >= density * 10_000, gumbel_noise([0], units, seed))


@given(seeds, st.floats(0.1, 0.95), st.integers(0, 20))
def test_density_equals_algorithm_1(seed, threshold, limit):
    keys = random_layer(torch.Generator().manual_seed(seed)).keys
    expected = [literal.density(crop.numpy(), threshold, limit) for crop in keys]
    assert (~redundant_patches(keys, threshold, limit)).float().mean(-1).tolist() == pytest.approx(expected)


@given(
    seed=seeds,
    branches=st.sampled_from([(True, True), (True, False), (False, True)]),
    keep_ratio=st.none() | st.sampled_from([0.1, 0.5, 1.0]),
    limit=st.integers(0, 14),
    neighbors=st.integers(0, 5),
    normalize=st.booleans(),
)
def test_compressor_equals_algorithm_2(seed, branches, keep_ratio, limit, neighbors, normalize):
    generator = torch.Generator().manual_seed(seed)
    low, deep, features = random_layer(generator), random_layer(generator), torch.randn(2, 32, 5, generator=generator)
    config = CompressionConfig(
        keep_ratio=keep_ratio,
        similarity_threshold=0.7,
        similarity_limit=limit,
        global_branch=branches[0],
        local_branch=branches[1],
        unit="patch",
        merge_neighbors=neighbors,
        normalize_merge=normalize,
        seed=seed,
    )
    packed, cells, _ = compress_crops(features, deep, gather_evidence(low, deep, GRID, config, [0, 1]), GRID, config)
    for crop in range(2):
        arrays = (tensor[crop].numpy() for tensor in (features, *low, *deep, gumbel_noise([0, 1], 32, seed)))
        expected = literal.compress(*arrays, config, cell_size=4)
        assert packed[crop, cells[crop].repeat_interleave(4)].numpy() == pytest.approx(expected, abs=1e-5)


def test_draws_follow_the_law_of_sampling_without_replacement():
    weights, crops = [0.6, 0.3, 0.1], 20_000
    priority = torch.tensor(weights).log() + gumbel_noise(list(range(crops)), 3, seed=0)
    frequencies = highest(priority, torch.full((crops,), 2)).float().mean(0)
    expected = [own + sum(other * own / (1 - other) for other in weights if other != own) for own in weights]
    assert frequencies.tolist() == pytest.approx(expected, abs=0.012)


@given(seeds)
def test_prumerge_keeps_the_outliers_and_plus_adds_a_sample(seed):
    crop = evidence(seed)
    plain, plus = (select(crop, CompressionConfig(method), 1)[0] for method in ("prumerge", "prumerge+"))
    assert set(plain.nonzero()[:, 0].tolist()) == literal.outliers(crop.deep_attention[0].numpy())
    assert plus[plain].all()
    assert plain.sum() < plus.sum() <= 2 * plain.sum()


@given(seeds, st.sampled_from(["guided", "random", "uniform"]), st.floats(0, 1), st.floats(0, 1))
def test_denser_crops_keep_a_superset(seed, sampling, first, second):
    config = CompressionConfig(sampling=sampling, global_branch=False)
    few, many = (select(evidence(seed, density=density), config, 1) for density in sorted([first, second]))
    assert many[few].all()
    assert many.sum() == pytest.approx(max(1, 256 * max(first, second)), abs=0.51)


@pytest.mark.parametrize("ratio", [0.125, 0.25, 0.5])
def test_uniform_sampling_covers_the_grid_evenly(ratio):
    config = CompressionConfig(sampling="uniform", global_branch=False, keep_ratio=ratio)
    keep = select(evidence(0, (32, 32)), config, 1).view(32, 32).float()
    for shares in (keep.mean(0), keep.mean(1), keep.view(4, 8, 4, 8).mean((1, 3))):
        assert (shares - ratio).abs().max() < 0.1


def test_selection_by_cell_leaves_patches_in_place():
    generator = torch.Generator().manual_seed(0)
    low, features = random_layer(generator, 1), torch.randn(1, 32, 5, generator=generator)
    deep = LayerStatistics(low.keys, torch.full((1, 32), 0.01).index_fill(1, torch.tensor(13), 0.69))
    config = CompressionConfig.parse("prumerge,unit=cell,merge_neighbors=0,similarity_threshold=1,similarity_limit=1")
    result, cells, _ = compress_crops(features, deep, gather_evidence(low, deep, GRID, config, [0]), GRID, config)
    assert result.equal(features)
    assert cells[0].nonzero().tolist() == [[3]]
