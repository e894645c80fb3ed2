"""An `.npz` of `x_train` and `y_train`, and perhaps of `val` and `test` arrays."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from keras_lnl.data.dataset import Dataset
from keras_lnl.data.label_encoding import (
    convert_tag_matrix,
    encode_labels,
    flatten_labels,
    is_tag_matrix,
)
from keras_lnl.data.label_normalization import (
    find_unlabelled_markers,
    merge_spellings,
    warn_of_unlabelled,
)
from keras_lnl.data.split_names import SPLIT_NAMES
from keras_lnl.data.votes import build_votes
from keras_lnl.errors import InputError
from keras_lnl.utils.chunks import iterate_row_chunks

_CHANNELS = (1, 3, 4)
_READ_ERRORS = OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error


def read_npz(path: Path, multi_label: bool | None = None) -> dict[str, Dataset]:
    """The archive's splits, as uint8 images with one or three channels."""
    arrays = _read_arrays(path)
    splits: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    white_level = None
    if multi_label is None:
        multi_label = any(is_tag_matrix(array) for key, array in arrays.items() if key[0] == "y")
    for name, split in SPLIT_NAMES.items():
        x, y = arrays.pop(f"x_{name}", None), arrays.pop(f"y_{name}", None)
        if x is None and y is None:
            continue
        if x is None or y is None:
            raise InputError(f"{path} has only one of x_{name} and y_{name}. Save both or neither.")
        try:
            images = _move_channels_last(x)
            # One scale for every split, so that a dark test set is not brightened.
            white_level = white_level or (
                1 if images.dtype != np.uint8 and images.max() <= 1 else 255
            )
            labels = _read_labels(y, multi_label)
            if len(labels) != len(images):
                raise InputError(f"There are {len(images):,} images and {len(labels):,} labels.")
            splits[split] = _convert_to_uint8(images, white_level), labels
        except InputError as error:
            raise InputError(f"{path}, x_{name} and y_{name}: {error}") from error
    if not splits:
        raise InputError(
            f"{path} has no x_train and y_train. Write it with "
            "np.savez(path, x_train=images, y_train=labels)."
        )
    texts = {label for _, labels in splits.values() if labels.ndim == 1 for label in labels}
    markers = find_unlabelled_markers(texts)
    datasets = {
        split: _build_dataset(images, labels, markers, multi_label)
        for split, (images, labels) in splits.items()
    }
    empty = [split for split, data in datasets.items() if not data.count_labels().any()]
    warn_of_unlabelled(sum(len(datasets.pop(split)) for split in empty), [])
    return datasets


def _read_labels(y: np.ndarray, multi_label: bool) -> np.ndarray:
    """A matrix of tags or of vote counts, or else each image's label as text."""
    if y.ndim == 2 and y.shape[1] > 1:
        if multi_label:
            return convert_tag_matrix(y)
        if y.dtype.kind in "iu" and y.min() >= 0 and y.sum(axis=1).max() > 1:
            return y
    return np.array(["" if v is None else str(v) for v in flatten_labels(y).tolist()], object)


def _build_dataset(
    images: np.ndarray, labels: np.ndarray, markers: set[str], multi_label: bool
) -> Dataset:
    ids = np.arange(len(images))
    if labels.ndim == 1:
        class_names = merge_spellings(label for label in labels if label not in markers)
        return Dataset(ids, images, *encode_labels(map(class_names.get, labels)))
    names = tuple(map(str, range(labels.shape[1])))
    if multi_label:
        return Dataset(ids, images, labels, names)
    rows, classes = np.nonzero(labels)
    votes = build_votes(rows, classes, None, ids, labels[rows, classes].astype(np.int64))
    return Dataset(ids, images, votes.compute_majority(len(ids)), names, votes=votes)


def read_header_side(path: Path) -> int | None:
    """The training images' short side, from the header alone. None if it takes `read_npz`."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open("x_train.npy") as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        return min(_move_channels_last(np.broadcast_to(np.zeros((), dtype), shape)).shape[1:3])
    except (KeyError, *_READ_ERRORS):
        return None


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    requested = {f"{axis}_{name}" for axis in "xy" for name in SPLIT_NAMES}
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {k.lower(): np.asarray(archive[k]) for k in archive if k.lower() in requested}
    except _READ_ERRORS as error:
        raise InputError(
            f"Cannot read {path}: {error}. Write it with np.savez, from arrays of numbers or "
            "strings; arrays of Python objects are never loaded."
        ) from error


def _move_channels_last(x: np.ndarray) -> np.ndarray:
    images = x[..., None] if x.ndim == 3 else x
    if images.ndim == 4 and images.shape[3] not in _CHANNELS and images.shape[1] in _CHANNELS:
        images = images.transpose(0, 2, 3, 1)
    is_numeric = x.dtype.kind in "biuf"
    if images.ndim != 4 or images.shape[3] not in _CHANNELS or not is_numeric or not x.size:
        raise InputError(
            "Images must be numbers of shape (N, height, width) or (N, height, width, channels), "
            f"with 1, 3 or 4 channels, not {x.dtype} of shape {x.shape}."
        )
    return images


def _convert_to_uint8(images: np.ndarray, white_level: int) -> np.ndarray:
    low, high = images.min(), images.max()
    if not 0 <= low <= high <= white_level:
        raise InputError(
            f"Pixels run from {float(low):g} to {float(high):g}. Scale every split to 0..255 or "
            "to 0..1, without normalising: the model does that."
        )
    if images.dtype == np.uint8 and white_level == 255 and images.shape[3] != 4:
        return np.ascontiguousarray(images)
    result = np.empty((*images.shape[:3], min(images.shape[3], 3)), np.uint8)
    for chunk in iterate_row_chunks(len(images), 256):
        pixels = images[chunk].astype(np.float32) / white_level
        if pixels.shape[3] == 4:
            pixels = 1 - pixels[..., 3:] * (1 - pixels[..., :3])  # Over white, as files are.
        result[chunk] = np.round(pixels * 255)
    return result
