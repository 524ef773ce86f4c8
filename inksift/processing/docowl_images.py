"""DocOwl's shape-adaptive cropping."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from PIL import Image
from transformers import BatchFeature
from transformers.image_processing_backends import PilBackend
from transformers.image_transforms import to_pil_image
from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD, SizeDict
from transformers.processing_utils import ImagesKwargs

# (rows, columns), in the order that breaks ties.
GRIDS = [
    [1, 1], [1, 2], [2, 1], [1, 3], [3, 1], [2, 2], [1, 4], [4, 1], [1, 5], [5, 1], [1, 6], [6, 1],
    [2, 3], [3, 2], [1, 7], [7, 1], [4, 2], [2, 4], [1, 8], [8, 1], [3, 3], [1, 9], [9, 1],
]  # fmt: skip


def choose_grid(page: tuple[int, int], crop: tuple[int, int], grids: Sequence[Sequence[int]]) -> tuple[int, int]:
    """
    Choose the grid of crops that best fits a page: by aspect ratio first, and then by size.

    The float32 arithmetic and the truncated height are the original's. Without them, pages near the boundary between
    two grids would get a different one.

    Args:
        page: The page's (height, width).
        crop: One crop's (height, width).
        grids: The (rows, columns) to choose from. A tie goes to the earlier.

    Returns:
        The chosen (rows, columns).
    """
    heights, widths = (np.array(grids) * crop).T

    def overlap(height: Any, width: Any) -> np.ndarray:
        shared = np.minimum(heights, height) * np.minimum(widths, width)
        union = heights * widths + height * width - shared
        return shared.astype(np.float32) / (union.astype(np.float32) + np.float32(1e-5))

    scaled_heights = (np.float32(page[0] / page[1]) * widths.astype(np.float32)).astype(np.int64)
    rows, columns = grids[int(np.argmax(np.float32(100) * overlap(scaled_heights, widths) + overlap(*page)))]
    return rows, columns


class DocOwlImagesKwargs(ImagesKwargs, total=False):  # type: ignore[call-arg]
    """
    The arguments that DocOwl's image processor takes besides the usual ones.

    Args:
        grids: The (rows, columns) of crops that a page may be cut into.
        add_global_image: Whether a small view of the whole page goes before its crops. The stage1 model has none.
    """

    grids: list[list[int]]
    add_global_image: bool


class TokenCorrDocOwlImageProcessor(PilBackend):
    """
    Cuts each page into the grid of crops that best fits its shape, as mPLUG-DocOwl 1.5 does.

    It returns `pixel_values`, the crops of all images in sequence, (crops, 3, height, width), and `image_layouts`,
    (images, 3), which has each image's rows, its columns, and 1 if a global view comes first. `size` is the size of
    one crop. See `DocOwlImagesKwargs` for `grids` and `add_global_image`.

    Example:

    ```python
    >>> from PIL import Image
    >>> from inksift import TokenCorrDocOwlImageProcessor

    >>> inputs = TokenCorrDocOwlImageProcessor()(Image.new("RGB", (896, 448)), return_tensors="pt")
    >>> inputs["pixel_values"].shape  # the global view and two crops
    torch.Size([3, 3, 448, 448])
    >>> inputs["image_layouts"]
    tensor([[1, 2, 1]])
    ```
    """

    valid_kwargs = DocOwlImagesKwargs
    model_input_names: ClassVar[list[str]] = ["pixel_values", "image_layouts"]

    size: ClassVar[dict[str, int]] = {"height": 448, "width": 448}
    grids = GRIDS
    add_global_image = True
    resample = Image.Resampling.BICUBIC
    image_mean = OPENAI_CLIP_MEAN
    image_std = OPENAI_CLIP_STD
    do_convert_rgb = do_rescale = do_normalize = True

    def convert_to_rgb(self, image: Any, **kwargs: Any) -> np.ndarray:
        """Convert `image` to RGB, discarding a PIL image's alpha channel."""
        # The original drops transparency, where Transformers would blend it with white.
        return super().convert_to_rgb(image.convert("RGB") if isinstance(image, Image.Image) else image, **kwargs)

    def _preprocess(
        self,
        images: list[np.ndarray],
        size: SizeDict,
        grids: list[list[int]],
        add_global_image: bool,
        resample: Image.Resampling,
        **kwargs: Any,
    ) -> BatchFeature:
        crops: list[np.ndarray] = []
        layouts = []
        for image in images:
            page = to_pil_image(image, input_data_format="channels_first")
            rows, columns = choose_grid((page.height, page.width), (size.height, size.width), grids)
            if add_global_image:
                crops.extend(_cut(page, 1, 1, size, resample))
            crops.extend(_cut(page, rows, columns, size, resample))
            layouts.append([rows, columns, int(add_global_image)])
        if kwargs["do_rescale"]:
            crops = [self.rescale(crop, kwargs["rescale_factor"]) for crop in crops]
        if kwargs["do_normalize"]:
            crops = [self.normalize(crop, kwargs["image_mean"], kwargs["image_std"]) for crop in crops]
        data = {"pixel_values": np.stack(crops), "image_layouts": np.array(layouts)}
        return BatchFeature(data, tensor_type=kwargs["return_tensors"])


def _cut(page: Image.Image, rows: int, columns: int, size: SizeDict, resample: Image.Resampling) -> np.ndarray:
    """Stretch `page` over the grid, and cut it into crops: uint8 (rows * columns, channels, height, width)."""
    # Width first, then height, as Pillow did for the original. Newer versions swap the order for some pages.
    page = page.resize((columns * size.width, page.height), resample)
    page = page.resize((page.width, rows * size.height), resample)
    crops = np.asarray(page).reshape(rows, size.height, columns, size.width, -1).transpose(0, 2, 4, 1, 3)
    return crops.reshape(rows * columns, -1, size.height, size.width)
