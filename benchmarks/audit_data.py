"""The DINOv2-small embeddings that the audit benchmarks share, computed once and kept."""

import argparse
import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from keras_lnl.backbones.pretrained import DEFAULT_BACKBONE
from keras_lnl.data import Dataset, load_source

VERSIONED_ROWS = 600


@dataclass(frozen=True)
class Task:
    """Data sets whose `images` are embeddings.

    Attributes:
        versions: Embeddings of two augmented copies of the first training rows, `(2, rows, D)`.
    """

    train: Dataset
    test: Dataset
    versions: np.ndarray | None = None


def make_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    for name in "cifar10", "fashion-mnist", "flowers", "birds", "human", "embeddings":
        parser.add_argument(f"--{name}", type=Path, required=True)
    return parser


def load_task(name: str, options: argparse.Namespace) -> Task:
    """`name` is flowers, birds, cifar10 or fashion_mnist."""
    location, size = getattr(options, name), 140 if name in ("flowers", "birds") else 112
    if name == "flowers":
        data = load_source(location, image_size=size).train
        indices = np.split(np.random.default_rng(0).permutation(len(data)), [len(data) * 4 // 5])
        train, test = map(data.take, indices)
    elif name == "birds":
        source = load_source(location, image_size=size)
        train, test = source.train, source.test
    else:
        source = load_source(name, data_dir=location)
        train_count, test_count = (20_000, 4_000) if name == "cifar10" else (8_000, 2_000)
        train = source.train.take(np.arange(train_count))
        test = source.test.take(np.arange(test_count))

    def embed(suffix, get_images):
        return load_embeddings(options.embeddings / f"{name}-{suffix}.npy", get_images, size)

    versions = None
    if name in ("flowers", "birds"):
        versions = embed("versions", lambda: augment_images(train.images[:VERSIONED_ROWS]))
        versions = versions.reshape(2, VERSIONED_ROWS, -1)
    return Task(
        replace(train, images=embed("train", lambda: train.images)),
        replace(test, images=embed("test", lambda: test.images)),
        versions,
    )


def load_embeddings(path: Path, get_images: Callable[[], np.ndarray], size: int) -> np.ndarray:
    """Reads `path`, after embedding the images into it if it does not exist."""
    if not path.exists():
        from keras_lnl.runs.frozen import FrozenBackbone

        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, FrozenBackbone(DEFAULT_BACKBONE, image_size=size).embed(get_images()))
    return np.load(path)


def augment_images(images: np.ndarray) -> np.ndarray:
    """Two copies of each image: mirrored, cropped, rotated, recoloured and recompressed."""
    rng = np.random.default_rng(0)
    copies = []
    for pixels in [*images, *images]:
        image = Image.fromarray(pixels)
        size = image.size
        if rng.random() < 0.5:
            image = ImageOps.mirror(image)
        if rng.random() < 0.5:
            left, top, right, bottom = rng.uniform(0, 0.1, 4) * size[0]
            image = image.resize(size, box=(left, top, size[0] - right, size[1] - bottom))
        if rng.random() < 0.5:
            image = image.rotate(rng.uniform(-15, 15), Image.Resampling.BILINEAR)
        image = ImageEnhance.Brightness(image).enhance(rng.uniform(0.75, 1.25))
        image = ImageEnhance.Color(image).enhance(rng.uniform(0.75, 1.25))
        image.save(file := io.BytesIO(), "jpeg", quality=int(rng.integers(70, 96)))
        copies.append(np.asarray(Image.open(file)))
    return np.stack(copies)
