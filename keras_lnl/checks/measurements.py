"""One pass over the decoded pixels, which gathers what the checks need."""

import hashlib
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from keras_lnl.checks.image_quality import measure_quality
from keras_lnl.data.dataset import Images
from keras_lnl.estimators.pixel_descriptors import describe_images, pool_images
from keras_lnl.utils.chunks import iterate_chunks
from keras_lnl.utils.prefetching import CPU_COUNT, prefetch

_THUMBNAIL_SIDE, _MAX_WORKERS = 32, 8


class Measurements(NamedTuple):
    """Each field has a row for each image.

    Attributes:
        digests: Equal where the decoded pixels are.
        thumbnails: Square, grey and uint8.
        quality: The result of `measure_quality`.
    """

    digests: np.ndarray
    thumbnails: np.ndarray
    descriptors: np.ndarray
    quality: np.ndarray


def measure_images(stacks: Iterable[Images]) -> Measurements:
    """Measures uint8 stacks of one image shape, as if they were concatenated."""
    batches = (
        images[rows]
        for images in stacks
        for rows in iterate_chunks(len(images), math.prod(images.shape[1:]))
    )
    chunks = prefetch(_measure_batch, batches, workers=min(CPU_COUNT, _MAX_WORKERS))
    return Measurements(*map(np.concatenate, zip(*chunks, strict=True)))


def _measure_batch(images: np.ndarray) -> Measurements:
    side = min(_THUMBNAIL_SIDE, *images.shape[1:3])
    small = images if images.shape[1:3] == (side, side) else pool_images(images, side, side)
    grey = small @ np.full(images.shape[3], 1 / images.shape[3], np.float32)
    return Measurements(
        np.array([hashlib.sha256(image.tobytes()).digest() for image in images], "S16"),
        grey.round().astype(np.uint8),
        describe_images(small),
        measure_quality(images),
    )
