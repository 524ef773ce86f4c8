"""How each family of vision-language models buys its pixels, and what else differs between them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..configuration.defaults import BRIEF_ANSWER, DEFAULT_CROPS
from ..sifting.layout import Crops
from ..sifting.sift import PAGE_SHARE

# A free grid grows in steps of this many tokens on a side, up to this many pixels.
_TOKENS_A_STEP = 8
_MOST_FREE_PIXELS = 2048**2

# From an image processor's setting by its name, and the page's size, to the pictures that it passes on as they are.
Sizing = Callable[[Callable[[str], Any], tuple[int, int]], Crops]


def usual_crops(setting: Callable[[str], Any], page: tuple[int, int]) -> Crops:
    """Idefics3's crops, one fixed size, or DocOwl's grids of it. Any other model gets what `inksift.sift` gives."""
    size = setting("crop_size") if setting("do_center_crop") else setting("size")
    if (crop := setting("max_image_size")) and size.get("longest_edge"):
        side = crop["longest_edge"]
        return Crops.squares(side, -(-size["longest_edge"] // side) if setting("do_image_splitting") else 1)
    if size and size.get("height"):
        grids = setting("grids") or [(1, 1)]
        return Crops((size["width"], size["height"]), tuple((rows, columns) for rows, columns in grids))
    return Crops.squares(*DEFAULT_CROPS)


def tiles_by_shape(setting: Callable[[str], Any], page: tuple[int, int]) -> Crops:
    """The processor picks its grid by the picture's shape, and would enlarge 3 x 3 to 4 x 4 if that is allowed."""
    size, least, most = setting("size"), setting("min_patches"), setting("max_patches")

    def is_kept(rows: int, columns: int) -> bool:
        repeats = math.gcd(rows, columns)
        return least <= rows * columns <= most and (repeats < 3 or rows * columns * (1 + 1 / repeats) ** 2 > most)

    grids = ((rows, columns) for rows in range(1, most + 1) for columns in range(1, most + 1))
    return Crops((size["width"], size["height"]), tuple(grid for grid in grids if is_kept(*grid)))


def listed_grids(setting: Callable[[str], Any], page: tuple[int, int]) -> Crops:
    side = setting("crop_size")["height"]
    return Crops((side, side), tuple((high // side, wide // side) for high, wide in setting("image_grid_pinpoints")))


def free_grid(setting: Callable[[str], Any], page: tuple[int, int]) -> Crops:
    """Such a model pays by the pixel, so a sheet is held to about what its page would cost."""
    token, least = setting("patch_size") * setting("merge_size"), setting("size")["shortest_edge"]
    most = min(setting("size")["longest_edge"], max(min(math.prod(page) / PAGE_SHARE, _MOST_FREE_PIXELS), 2 * least))
    side = token * max(min(_TOKENS_A_STEP, int(math.sqrt(most) / token / 4)), 1)
    counts = range(1, 2 * int(math.sqrt(most) / side) + 2)
    grids = [(rows, columns) for rows in counts for columns in counts if least <= rows * columns * side**2 <= most]
    return Crops((side, side), tuple(grids or [(1, 1)]))


@dataclass(frozen=True)
class Family:
    """
    Args:
        sizing: Which pictures its processor does not scale.
        shares_cache: Whether questions may share a page's cache. `tests/test_families.py` shows that for each.
        instruction: What follows a question to get a short answer.
    """

    sizing: Sizing = usual_crops
    shares_cache: bool = False
    instruction: str = "\nAnswer the question using a single word or phrase."


# By `model_type`.
FAMILIES = {
    "idefics3": Family(usual_crops, shares_cache=True, instruction=BRIEF_ANSWER),
    "smolvlm": Family(usual_crops, shares_cache=True, instruction=BRIEF_ANSWER),
    "internvl": Family(tiles_by_shape, shares_cache=True),
    "llava_next": Family(listed_grids, shares_cache=True),
    "qwen2_vl": Family(free_grid, shares_cache=True),
    "qwen2_5_vl": Family(free_grid, shares_cache=True),
    "qwen3_vl": Family(free_grid, shares_cache=True),
    "gemma3": Family(usual_crops, shares_cache=True),
}


def family_of(config: Any) -> Family:
    return FAMILIES.get(config.model_type, Family())


def instruction_of(config: Any) -> str:
    return getattr(config, "answer_instruction", family_of(config).instruction)
