"""Replaces a data set's labels, votes or tags with those in a file or an exported directory."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_lnl.data.dataset import Dataset
from keras_lnl.data.label_encoding import (
    UNLABELLED,
    format_labels,
)
from keras_lnl.data.label_overrides import LabelOverrides, read_overrides
from keras_lnl.data.source_options import make_options
from keras_lnl.data.sources.cifar_n import LABEL_SETS, read_label_set
from keras_lnl.data.votes import Votes, convert_to_votes, replace_votes
from keras_lnl.errors import InputError

_MAX_UNCONFIRMED_CHANGES = 0.01


def apply_labels(
    dataset: Dataset,
    path: str | Path,
    *,
    held_out_ids: Iterable[object] = (),
    **source_options: Any,
) -> Dataset:
    """Takes labels from a table or a directory, joined on its ids if it has any, else in row order.

    Images that it does not list keep their label. A `confirmed` column marks labels that a
    person has checked, and an `exclude` column images to leave out. A run's `labels.csv` gives its
    `suggested` labels.

    Args:
        held_out_ids: Validation and test images, whose rows are ignored.
        source_options: For `make_options`. For a CIFAR-N file, `label_column` is the set of labels.
    """
    path, options = Path(path).expanduser(), make_options(**source_options)
    if path.suffix.lower() in (".pt", ".npy"):
        if len(options.label_columns) != 1:
            raise InputError(f"With {path}, set --label-column to one of {', '.join(LABEL_SETS)}.")
        labels = read_label_set(path, options.label_columns[0], dataset)
        return replace(dataset, labels=labels, votes=None)
    overrides = read_overrides(dataset, path, options, held_out_ids)
    labels, confirmed, excluded = overrides.labels, overrides.confirmed, overrides.excluded
    if dataset.confirmed is not None:
        confirmed |= dataset.confirmed & (labels == dataset.labels)
    confirmed[excluded] = False
    changed = (labels != dataset.labels) & ~confirmed
    changed[excluded] = False
    # A file that changes many unconfirmed labels is not a review of this data set's labels.
    limit = _MAX_UNCONFIRMED_CHANGES * np.sum(~confirmed[~excluded])
    is_review = confirmed.any() and changed.sum() <= limit
    before = dataset.labels if dataset.original_labels is None else dataset.original_labels
    dataset = replace(
        dataset,
        labels=labels,
        confirmed=confirmed if confirmed.any() else None,
        original_labels=np.where(confirmed, before, labels) if is_review else None,
        votes=_update_votes(dataset, overrides, changed),
    )
    return _remove_excluded_rows(dataset, excluded, path)


def _update_votes(dataset: Dataset, overrides: LabelOverrides, changed: np.ndarray) -> Votes | None:
    """A label that changed without a review replaces its image's votes with an anonymous one."""
    if dataset.votes is None and overrides.votes is None:
        return None
    votes = convert_to_votes(dataset.labels) if dataset.votes is None else dataset.votes
    new_votes = overrides.votes
    if new_votes is None:
        new_votes = convert_to_votes(np.where(changed, overrides.labels, UNLABELLED))
    return replace_votes(votes, np.union1d(np.flatnonzero(changed), new_votes.rows), new_votes)


def _remove_excluded_rows(dataset: Dataset, excluded: np.ndarray, path: Path) -> Dataset:
    kept = dataset.take(np.flatnonzero(~excluded)) if excluded.any() else dataset
    if np.count_nonzero(kept.count_labels()) < 2 and (excluded.any() or not kept.labelled.all()):
        raise InputError(
            f"{path} excludes {excluded.sum():,} of {len(dataset):,} images and leaves "
            f"{np.sum(~kept.labelled):,} without a label, so fewer than two classes remain. "
            "Give the images to keep a label, and set `exclude` to 0."
        )
    labels = format_labels(dataset.labels[excluded], dataset.class_names)
    names = dict(zip(map(str, dataset.ids[excluded]), labels, strict=True))
    return replace(kept, excluded={**dataset.excluded, **names})
