"""DINOv2-small embeddings of two multi-label data sets, computed once and kept."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from keras_lnl.backbones.pretrained import DEFAULT_BACKBONE
from keras_lnl.data.images.decoding import read_image

MOSAIC_COUNT = 3000


def load_scenes(directory: Path, embeddings: Path) -> tuple[np.ndarray, np.ndarray]:
    """Embeddings and the 0/1 matrix of five tags, for the 2,000 scenes of Zhou and Zhang."""
    table = pd.read_csv(directory / "tag-columns.csv", index_col=0)

    def read_images() -> np.ndarray:
        return np.stack(
            [read_image(directory / "images" / name, (140, 140)) for name in table.index]
        )

    return embed_once(embeddings / "scenes.npy", read_images, 140), table.to_numpy(np.uint8)


def load_mosaics(directory: Path, embeddings: Path) -> tuple[np.ndarray, np.ndarray]:
    """The same for mosaics of four CIFAR-100 images, tagged with their superclasses, of 20."""
    records = np.fromfile(directory / "train.bin", np.uint8, 4 * MOSAIC_COUNT * 3074)
    records = records.reshape(MOSAIC_COUNT, 4, 3074)
    tags = np.eye(20, dtype=np.uint8)[records[:, :, 0]].max(axis=1)
    tiles = records[:, :, 2:].reshape(-1, 2, 2, 3, 32, 32)
    images = tiles.transpose(0, 1, 4, 2, 5, 3).reshape(-1, 64, 64, 3)
    return embed_once(embeddings / "mosaics.npy", lambda: images, 112), tags


def embed_once(path: Path, get_images: Callable[[], np.ndarray], size: int) -> np.ndarray:
    if not path.exists():
        from keras_lnl.runs.frozen import FrozenBackbone

        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, FrozenBackbone(DEFAULT_BACKBONE, image_size=size).embed(get_images()))
    return np.load(path)
