"""Converts the arguments of `model.fit` to a `Dataset`."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from keras_lnl.data.dataset import Dataset
from keras_lnl.data.images.storage import LazyImages, store_images
from keras_lnl.data.label_encoding import (
    UNLABELLED,
    check_class_count,
    convert_tag_matrix,
    encode_labels,
    find_classes,
    find_empty_rows,
    flatten_labels,
    is_tag_matrix,
)
from keras_lnl.errors import InputError


def as_dataset(
    x: Any, y: Any = None, sample_weight: Any = None, *, multi_label: bool | None = None
) -> Dataset:
    """Pairs inputs with labels and ids. The inputs' values are left as they are.

    Args:
        x: An array with a row per image, a `Dataset`, or a finite `tf.data.Dataset` or
            `keras.utils.PyDataset`, which is read once.
        y: With an array: class indices, class names, or a row of probabilities per image.
            -1, None, NaN or a row of zeros marks an image without a label.
        sample_weight: A weight per image.
        multi_label: Whether `y` is a 0/1 matrix of tags. By default it is if a row has several.
    """
    # An instance of either class implies that its library is imported already.
    tf, keras = sys.modules.get("tensorflow"), sys.modules.get("keras")
    is_tf_dataset = tf is not None and isinstance(x, tf.data.Dataset)
    is_py_dataset = keras is not None and isinstance(x, keras.utils.PyDataset)
    if y is not None and (is_tf_dataset or is_py_dataset or isinstance(x, Dataset)):
        raise InputError("A data set holds its own labels: leave `y` out.")
    if isinstance(x, Dataset):
        data = x
    elif is_py_dataset:
        data = _read_batches(x, is_infinite=x.num_batches is None, multi_label=multi_label)
    elif is_tf_dataset and type(x.element_spec) is tuple and len(x.element_spec) == 3:
        batches = x.batch(64) if x.element_spec[2].shape.rank == 0 else x
        is_infinite = x.cardinality() == sys.modules["tensorflow"].data.INFINITE_CARDINALITY
        data = _read_batches(
            batches.as_numpy_iterator(), is_infinite=is_infinite, multi_label=multi_label
        )
    elif is_tf_dataset:
        # Imported here because it imports TensorFlow.
        from keras_lnl.data.sources.tf_data import read_tf_dataset

        ids, images, y, names = read_tf_dataset(x)
        data = replace(_from_arrays(images, y, names, multi_label), ids=ids)
    else:
        data = _from_arrays(x, y, None, multi_label)
    return data if sample_weight is None else _with_weights(data, sample_weight, "sample_weight")


def apply_class_weight(data: Dataset, class_weight: Mapping[Any, float] | None) -> Dataset:
    """Weights each row by its given label. Keys are class indices or names; the default is 1."""
    if class_weight is None:
        return data
    if data.sample_weights is not None:
        raise InputError("Pass `sample_weight` or `class_weight`, not both.")
    if data.multi_label:
        raise InputError("`class_weight` needs one label per image. For tags, use `sample_weight`.")
    weights = np.ones(data.num_classes)
    for key, weight in class_weight.items():
        index = find_classes([key], data.class_names)[0] if isinstance(key, str) else int(key)
        if not 0 <= index < data.num_classes:
            raise InputError(f"`class_weight` has the key {key!r}, which is not a class.")
        weights[index] = weight
    return _with_weights(data, np.where(data.labelled, weights[data.labels], 1), "class_weight")


def split_validation_set(data: Dataset, fraction: float) -> tuple[Dataset, Dataset]:
    """A training set, and a validation set of random labelled rows, the same ones every time."""
    order = np.random.default_rng(0).permutation(np.flatnonzero(data.labelled))
    rows = np.sort(order[len(order) - max(1, int(len(order) * fraction)) :])
    return data.take(np.delete(np.arange(len(data)), rows)), data.take(rows)


def _with_weights(data: Dataset, values: Any, argument_name: str) -> Dataset:
    weights = np.asarray(values, "float32").reshape(-1)
    if len(weights) != len(data):
        raise InputError(f"`{argument_name}` has {len(weights):,} values for {len(data):,} images.")
    if not (np.isfinite(weights).all() and weights.min() >= 0):
        raise InputError(f"`{argument_name}` must be finite and at least 0.")
    return replace(data, sample_weights=weights)


def _read_batches(
    batches: Iterable[Any], *, is_infinite: bool, multi_label: bool | None
) -> Dataset:
    if is_infinite:
        raise InputError("This data set is infinite, but `fit` scores every label. Pass one epoch.")
    annotations: list[list[np.ndarray]] = []

    def read_images() -> Iterator[np.ndarray]:
        shapes = set()
        for batch in batches:
            if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
                raise InputError("Each batch must be (x, y) or (x, y, sample_weight).")
            images, *others = map(np.asarray, batch)
            shapes.add((images.shape[1:], images.dtype))
            if len(shapes) > 1:
                raise InputError("The batches differ in image shape or dtype.")
            annotations.append(others)
            yield images
        if not annotations:
            raise InputError("This data set is empty.")

    images = store_images(read_images())
    return as_dataset(
        images, *map(np.concatenate, zip(*annotations, strict=True)), multi_label=multi_label
    )


def _read_soft_labels(y: np.ndarray) -> np.ndarray | None:
    if y.ndim != 2 or y.shape[1] < 2 or y.dtype.kind not in "biuf":
        return None
    is_empty = find_empty_rows(y)
    probabilities = np.where(is_empty[:, None], 0, y).astype("float32")
    valid = (probabilities >= 0).all(axis=1) & np.isclose(probabilities.sum(axis=1), 1, atol=0.02)
    valid |= is_empty
    if not valid.all():
        raise InputError(
            "Labels of shape (N, C) must mark one class per row, or be probabilities that sum "
            f"to 1, but row {valid.argmin()} is {y[valid.argmin()].tolist()}."
        )
    return probabilities


def _from_arrays(
    x: Any, y: Any, names: tuple[str, ...] | None, multi_label: bool | None
) -> Dataset:
    if y is None:
        raise InputError(
            f"Got a {type(x).__name__} without labels. Pass arrays `x` and `y`, a tf.data.Dataset "
            "of (image, label), a keras.utils.PyDataset or a keras_lnl.data.Dataset."
        )
    try:
        images = x if isinstance(x, LazyImages) else np.asarray(x)
    except ValueError as error:
        raise InputError("The images differ in shape. Resize them to one size.") from error
    if images.dtype.kind in "OSUT" or not images.shape:
        raise InputError(f"`x` must be an array of numbers, but it holds {images.dtype}.")
    labels, soft_labels = _read_labels(y, multi_label)
    if len(labels) != len(images) or not len(labels):
        raise InputError(
            f"There are {len(images):,} images and {len(labels):,} labels. "
            "Give some images, with one label each."
        )
    if labels.dtype == object:
        labels, names = encode_labels(labels)
    else:
        matrix = labels if soft_labels is None else soft_labels
        count = matrix.shape[1] if matrix.ndim == 2 else int(labels.max()) + 1
        if names is None or count > len(names):
            check_class_count(count)
            names = tuple(map(str, range(count)))
    if (labels == UNLABELLED).all():
        raise InputError(f"None of the {len(labels):,} images has a label.")
    return Dataset(np.arange(len(labels)), images, labels, names, soft_labels=soft_labels)


def _read_labels(y: Any, multi_label: bool | None) -> tuple[np.ndarray, np.ndarray | None]:
    """The labels or tags, and the soft labels if there are any."""
    array = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
    if is_tag_matrix(array) if multi_label is None else multi_label:
        return convert_tag_matrix(array), None
    if (soft_labels := _read_soft_labels(array)) is not None:
        labels = np.where(soft_labels.any(axis=1), soft_labels.argmax(axis=1), UNLABELLED)
        return labels, soft_labels
    if array.dtype.kind not in "if":
        return flatten_labels(y), None
    # In a batch of the labels -1 and 1, `flatten_labels` would take -1 for a class.
    labels = flatten_labels(np.where(array == UNLABELLED, np.nan, array))
    if labels.dtype == object:
        row = np.nanargmin(array)
        raise InputError(
            f"Number the classes from 0, with -1 for no label: row {row} is {array.flat[row]}."
        )
    return labels, None
