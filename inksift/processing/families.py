"""The image sizes that each family of vision-language models takes, and what else differs between the families."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..configuration.defaults import BRIEF_ANSWER, DEFAULT_CROPS
from ..sifting.layout import Crops
from ..sifting.sift import PAGE_SHARE

# For a model with dynamic resolution, a sheet grows in steps of this many tokens on a side, up to this many pixels.
_TOKENS_A_STEP = 8
_MOST_FREE_PIXELS = 2048**2
_MOST_TILES_A_SIDE = 16

# Given a getter for an image processor's settings and a page's size, returns the image sizes that it does not rescale.
Sizing = Callable[[Callable[[str], Any], tuple[int, int]], Crops]


def usual_crops(setting: Callable[[str], Any], page: tuple[int, int]) -> Crops:
    """
    Return the image sizes of a processor with Idefics3's crops, one fixed size, or DocOwl's grids of that size.

    Args:
        setting: Returns an image processor's setting by its name. If there is no size, the result is the crops that
            `inksift.sift` uses.
        page: The page's (width, height), which only other `Sizing` functions need.
    """
    size = setting("crop_size") if setting("do_center_crop") else setting("size")
    crop = setting("max_image_size")
    if crop and size.get("longest_edge"):
        side = crop["longest_edge"]
        return Crops.squares(side, -(-size["longest_edge"] // side) if setting("do_image_splitting") else 1)
    if size and size.get("height"):
        grids = setting("grids") or [(1, 1)]
        return Crops((size["width"], size["height"]), tuple((rows, columns) for rows, columns in grids))
    return Crops.squares(*DEFAULT_CROPS)


def _tiles_by_shape(setting: Callable[[str], Any], page: tuple[int, int]) -> Crops:
    """
    Return the grids of a processor that picks one by aspect ratio, except those it would enlarge: 3 x 3 to 4 x 4.
    """
    if not setting("crop_to_patches"):
        return usual_crops(setting, page)
    size = setting("size")
    least = setting("min_patches")
    most = setting("max_patches")

    def is_kept(rows: int, columns: int) -> bool:
        repeats = math.gcd(rows, columns)
        return least <= rows * columns <= most and (repeats < 3 or rows * columns * (1 + 1 / repeats) ** 2 > most)

    grids = itertools.product(range(1, min(most, _MOST_TILES_A_SIDE) + 1), repeat=2)
    return Crops(
        (size["width"], size["height"]), tuple((rows, columns) for rows, columns in grids if is_kept(rows, columns))
    )


def _tiles_by_size(setting: Callable[[str], Any], page: tuple[int, int]) -> Crops:
    """Return the grids of a processor that picks the smallest one that holds the image."""
    side = setting("size")["height"]
    most = setting("max_image_tiles")
    return Crops((side, side), tuple(grid for grid in Crops.squares(side, most).grids if math.prod(grid) <= most))


def _listed_grids(setting: Callable[[str], Any], page: tuple[int, int]) -> Crops:
    """Return the grids of a processor that lists its sizes in `image_grid_pinpoints`."""
    side = (setting("crop_size") or setting("size"))["height"]
    return Crops((side, side), tuple((high // side, wide // side) for high, wide in setting("image_grid_pinpoints")))


def _free_grid(setting: Callable[[str], Any], page: tuple[int, int]) -> Crops:
    """Return grids for dynamic resolution. Cost grows with the pixels, so a sheet is held to about its page's cost."""
    token = setting("patch_size") * setting("merge_size")
    least = setting("size")["shortest_edge"]
    most = min(setting("size")["longest_edge"], max(min(math.prod(page) / PAGE_SHARE, _MOST_FREE_PIXELS), 2 * least))
    side = token * max(min(_TOKENS_A_STEP, int(math.sqrt(most) / token / 4)), 1)
    counts = range(1, 2 * int(math.sqrt(most) / side) + 2)
    grids = [(rows, columns) for rows in counts for columns in counts if least <= rows * columns * side**2 <= most]
    return Crops((side, side), tuple(grids or [(1, 1)]))


# By the name of the image processor, which many models share.
_FIXED = ("Siglip", "CLIP", "Llava", "Gemma3", "Blip", "ViT", "Donut")
SIZINGS: dict[str, Sizing] = {
    **dict.fromkeys(("Idefics3", "SmolVLM", "TokenCorrDocOwl", *_FIXED), usual_crops),
    **dict.fromkeys(("GotOcr2", "GraniteDocling"), _tiles_by_shape),
    **dict.fromkeys(("LlavaNext", "LlavaOnevision"), _listed_grids),
    "Mllama": _tiles_by_size,
    "Qwen2VL": _free_grid,
}


def sizing_of(image_processor: Any) -> Sizing | None:
    """
    Return the `Sizing` for the class of `image_processor`, or `None` if its geometry is unknown.

    Its `size` setting alone cannot tell, since that may be the size of one tile.
    """
    names = (kind.__name__.partition("ImageProcessor")[0] for kind in type(image_processor).__mro__)
    sizing = next((SIZINGS[name] for name in names if name in SIZINGS), None)
    return None if getattr(image_processor, "do_pan_and_scan", False) else sizing


@dataclass(frozen=True)
class Family:
    """
    How to ask questions of one family of stock models.

    Args:
        shares_cache: Whether questions may share a page's key-value cache. `tests/test_families.py` checks this for
            each family that sets it.
        instruction: The text that is appended to a question to get a short answer.
    """

    shares_cache: bool = False
    instruction: str = "\nAnswer the question using a single word or phrase."


# By `model_type`.
FAMILIES = {
    **dict.fromkeys(("idefics3", "smolvlm"), Family(shares_cache=True, instruction=BRIEF_ANSWER)),
    **dict.fromkeys(("internvl", "llava_next", "gemma3"), Family(shares_cache=True)),
    **dict.fromkeys(("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_5", "qwen3_5_moe"), Family(shares_cache=True)),
}


def family_of(config: Any) -> Family:
    """Return the family of the model with this `config`, or the defaults for an unknown one."""
    return FAMILIES.get(config.model_type, Family())


def instruction_of(config: Any) -> str:
    """Return the text to append to a question: the `answer_instruction` of `config`, or else its family's."""
    return getattr(config, "answer_instruction", family_of(config).instruction)
