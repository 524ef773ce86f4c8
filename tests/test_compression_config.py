import pytest

from inksift import CompressionConfig, TokenCorrIdefics3Config


def test_spellings_agree():
    expected = CompressionConfig("tokencorr", keep_ratio=0.5, sampling="random", global_branch=False)
    assert CompressionConfig.parse("tokencorr, keep_ratio=0.5,sampling=random,global_branch=False") == expected
    assert CompressionConfig.parse(expected.to_dict()) == expected


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("quick", "method must be one of"),
        ("tokencorr,ratio=0.5", "no setting 'ratio'"),
        ("tokencorr,keep_ratio=0", "keep_ratio must be a number above 0"),
        ("tokencorr,keep_ratio=1.5", "at most 1"),
        ({"keep_ratio": float("nan")}, "keep_ratio"),
        ("none,keep_ratio=0.5", "keep_ratio applies to"),
        ("tokencorr,low_layer=0", "counted from 1"),
        ("tokencorr,merge_neighbors=-1", "0 or more"),
        ("tokencorr,skip_blank=maybe", "true or false"),
        ("tokencorr,global_branch=false,local_branch=false", "cannot both be off"),
        ("question,question_layers=0", "1 or more"),
        ("tokencorr,question_layers=4", "question_layers applies to"),
        (0.5, "must be a name"),
    ],
)
def test_bad_settings_name_the_cause(setting, message):
    with pytest.raises(ValueError, match=message):
        CompressionConfig.parse(setting)


def test_host_fills_only_what_is_unset():
    config = TokenCorrIdefics3Config(vision_config={"num_hidden_layers": 12})
    resolved = config.resolve_compression("tokencorr,similarity_threshold=0.9")
    assert (resolved.similarity_threshold, resolved.unit, resolved.deep_layer) == (0.9, "cell", 12)
    assert config.resolve_compression(resolved) == resolved
