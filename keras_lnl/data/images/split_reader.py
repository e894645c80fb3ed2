"""One split of a source (its training, validation or test set) before its pixels are read."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from keras_lnl.data.dataset import Dataset
from keras_lnl.data.images.decoding import Size, resize_images

MAX_DEFAULT_SIZE = 224
SIZE_SAMPLE = 200


@dataclass(frozen=True)
class LoadOptions:
    """How to read pixels. `size` is the `(height, width)` that every image gets."""

    size: Size
    skip_unreadable: bool = False
    cache_dir: str | Path | None = None


class SplitReader(Protocol):
    @property
    def class_names(self) -> tuple[str, ...]: ...

    @property
    def multi_label(self) -> bool: ...

    def get_default_size(self) -> Size:
        """The images' own size if they share one, else a square that suits them."""

    def load(self, options: LoadOptions) -> Dataset: ...


@dataclass(frozen=True)
class ArraySplitReader:
    """Images that are decoded already."""

    data: Dataset

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.data.class_names

    @property
    def multi_label(self) -> bool:
        return self.data.multi_label

    def get_default_size(self) -> Size:
        height, width = self.data.images.shape[1:3]
        return height, width

    def load(self, options: LoadOptions) -> Dataset:
        shape = (*options.size, self.data.images.shape[3])
        return replace(self.data, images=resize_images(self.data.images, shape))


def choose_square_size(short_sides: list[int]) -> Size:
    """The one size for images of mixed sizes."""
    side = min(int(np.median(short_sides or [MAX_DEFAULT_SIZE])), MAX_DEFAULT_SIZE)
    return side, side
