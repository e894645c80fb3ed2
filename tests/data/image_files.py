"""Tiny image files whose colour tells which one they are."""

import numpy as np
from PIL import Image


def write_image(path, shade=0, size=(12, 8)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, (shade,) * 3).save(path, "PNG")
    return path


def write_images(root, names):
    """The k-th file has shade k."""
    for shade, name in enumerate(names):
        write_image(root / name, shade)
    return root


def get_shades(dataset):
    return dataset.images[np.arange(len(dataset))][:, 0, 0, 0].tolist()


def get_label_names(dataset):
    return [None if label < 0 else dataset.class_names[label] for label in dataset.labels]
