"""Checks the arguments of `audit`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from keras_lnl.data.dataset import Dataset
from keras_lnl.data.label_encoding import (
    UNLABELLED,
    check_class_count,
    convert_label_array,
    convert_tag_matrix,
    encode_labels,
    flatten_labels,
    is_tag_matrix,
    map_labels,
)
from keras_lnl.data.votes import make_votes
from keras_lnl.errors import InputError

# The fit takes time cubic in the width. The widest common embeddings have 4,096 values.
MAX_WIDTH = 8192


def make_dataset(
    embeddings: Any,
    labels: Any,
    ids: Any,
    class_names: Sequence[str] | None,
    confirmed: Any,
    original_labels: Any,
) -> Dataset:
    embeddings = convert_embeddings(embeddings)
    rows = len(embeddings)
    if labels is None:
        raise InputError("Give `labels`, or the votes of several annotators as `annotations`.")
    if issparse(labels) or is_tag_matrix(convert_label_array(labels)):
        raise InputError(
            "`labels` is a matrix of tags. Pass `multi_label=True` for several tags an image, or "
            "give one label for each."
        )
    if {"id", "label"} <= set(map(str, getattr(labels, "columns", ()))):
        raise InputError(
            "`labels` is a table. Pass its column `label`, or pass it as `annotations=`."
        )
    labels = flatten_labels(labels)
    original = None if original_labels is None else flatten_labels(original_labels)
    _check_shapes((rows,), labels=labels, original_labels=original)
    both = labels if original is None else np.concatenate([labels, original])
    indices, names = _encode_with_names(both, class_names)
    confirmed = _convert_confirmed(confirmed, (rows,), original)
    return Dataset(
        _convert_ids(ids, rows),
        embeddings,
        indices[:rows],
        names,
        confirmed=None if confirmed is None else confirmed & (indices[:rows] != UNLABELLED),
        original_labels=None if original is None else indices[rows:],
    )


def make_voted_dataset(
    embeddings: Any,
    annotations: Any,
    decisions: Any,
    ids: Any,
    class_names: Sequence[str] | None,
    confirmed: Any,
) -> Dataset:
    """The labels are the majority of `annotations`, or `decisions` where `confirmed`."""
    if (decisions is None) != (confirmed is None):
        raise InputError(
            "`annotations` replaces `labels`. To add a review, give both `labels` and `confirmed`."
        )
    embeddings = convert_embeddings(embeddings)
    ids = _convert_ids(ids, len(embeddings))
    votes, names = make_votes(annotations, ids, _convert_class_names(class_names))
    majority = votes.compute_majority(len(ids))
    data = Dataset(ids, embeddings, majority, names, votes=votes)
    if decisions is None:
        return data
    review = make_dataset(embeddings, decisions, ids, class_names, confirmed, None)
    assert review.confirmed is not None
    decided = np.where(review.confirmed, review.labels, UNLABELLED)
    decided = map_labels(decided, review.class_names, names, what="`labels`")
    labels = np.where(review.confirmed, decided, majority)
    return replace(data, labels=labels, confirmed=review.confirmed, original_labels=majority)


def make_tagged_dataset(
    embeddings: Any,
    tags: Any,
    ids: Any,
    tag_names: Sequence[str] | None,
    confirmed: Any,
    original_tags: Any,
) -> Dataset:
    """The columns of a data frame or a mapping name the tags, unless `tag_names` does."""
    if isinstance(tags, Mapping):
        import pandas as pd

        tags = pd.DataFrame({name: pd.Series(column) for name, column in tags.items()})
    embeddings, matrix = convert_embeddings(embeddings), convert_tag_matrix(tags)
    if len(matrix) != len(embeddings):
        raise InputError(
            f"There are {len(embeddings):,} embeddings, but `labels` has shape {matrix.shape}. "
            "Give it a row for each image and a column for each tag."
        )
    shape = matrix.shape
    original = None if original_tags is None else convert_tag_matrix(original_tags)
    _check_shapes(shape, original_labels=original)
    default_names = getattr(tags, "columns", range(shape[1]))
    names = _convert_class_names(default_names if tag_names is None else tag_names)
    if names is None or len(names) != shape[1]:
        raise InputError(f"`class_names` must name each of the {shape[1]:,} columns of `labels`.")
    return Dataset(
        _convert_ids(ids, len(embeddings)),
        embeddings,
        matrix,
        names,
        confirmed=_convert_confirmed(confirmed, shape, original),
        original_labels=original,
    )


def _check_shapes(shape: tuple[int, ...], **arguments: np.ndarray | None) -> None:
    for name, values in arguments.items():
        if values is not None and values.shape != shape:
            raise InputError(
                f"There are {shape[0]:,} embeddings, but `{name}` has shape {values.shape}. "
                f"Give it the shape {shape}."
            )


def _convert_ids(ids: Any, row_count: int) -> np.ndarray:
    array = np.arange(row_count) if ids is None else np.asarray(ids)
    _check_shapes((row_count,), ids=array)
    return array


def _convert_confirmed(
    confirmed: Any, shape: tuple[int, ...], original_labels: np.ndarray | None
) -> np.ndarray | None:
    if confirmed is None:
        if original_labels is not None:
            raise InputError(
                "`original_labels` needs `confirmed`, to say which rows were reviewed."
            )
        return None
    array = np.asarray(confirmed)
    _check_shapes(shape, confirmed=array)
    if not np.isin(array, (0, 1)).all():
        raise InputError("`confirmed` must hold True or False for each row.")
    return array == 1


def _convert_class_names(class_names: Iterable[object] | None) -> tuple[str, ...] | None:
    if class_names is None:
        return None
    names = tuple(map(str, class_names))
    check_class_count(len(names))
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"`class_names` has {repeated!r} twice. Name each class once.")
    return names


def _encode_with_names(
    labels: np.ndarray, class_names: Sequence[str] | None
) -> tuple[np.ndarray, tuple[str, ...]]:
    names = _convert_class_names(class_names)
    if names is None:
        return encode_labels(labels)
    if labels.dtype == object:
        return map_labels(*encode_labels(labels), names, what="`labels`"), names
    outside = (labels < UNLABELLED) | (labels >= len(names))
    if outside.any():
        raise InputError(
            f"With {len(names)} class names, labels must be from 0 to {len(names) - 1}, but row "
            f"{outside.argmax()} is {labels[outside.argmax()]}."
        )
    return labels, names


def convert_embeddings(embeddings: Any) -> np.ndarray:
    try:
        array = np.asarray(embeddings, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"`embeddings` must be an (N, D) array of numbers: {error}") from error
    if array.ndim != 2 or not array.size:
        raise InputError(f"`embeddings` must have shape (N, D), but has shape {array.shape}.")
    if array.shape[1] > MAX_WIDTH:
        raise InputError(
            f"The embeddings have {array.shape[1]:,} values each, and the limit is {MAX_WIDTH:,}. "
            "Pool them, or reduce them with PCA."
        )
    finite = np.isfinite(array).all(axis=1)
    if not finite.all():
        raise InputError(f"Embedding {finite.argmin()} holds NaN or infinity. Fix or remove it.")
    return array
