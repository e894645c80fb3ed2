"""Which rows of a data set a method trains on, and with which labels."""

import warnings
from dataclasses import replace

import numpy as np

from keras_lnl.auditing.consensus import estimate_consensus
from keras_lnl.data.dataset import Dataset, drop_unlabelled
from keras_lnl.errors import InputError
from keras_lnl.estimators.sampling import draw_balanced_sample
from keras_lnl.trainers.method import Method


def apply_consensus(data: Dataset) -> Dataset:
    """The data with the posterior of its votes as soft labels, in place of their majority."""
    if data.votes is None:
        return data
    posterior = estimate_consensus(data) * data.labelled[:, None]
    labels = np.where(data.labelled, posterior.argmax(axis=1), data.labels)
    return replace(data, labels=labels, soft_labels=posterior)


def select_training_rows(data: Dataset, model: Method) -> np.ndarray:
    """The indices of the rows of positive weight, less the unlabelled if `model` is supervised."""
    if not data.labelled.any():
        raise InputError("No training image has a label. Label some images of each class.")
    included = np.ones(len(data), bool) if data.sample_weights is None else data.sample_weights > 0
    if not (included & data.labelled).any():
        raise InputError("`sample_weight` or `class_weight` is 0 for every training image.")
    unlabelled_count = np.count_nonzero(included & ~data.labelled)
    if unlabelled_count and not model.uses_unlabelled_rows:
        warnings.warn(
            f"{type(model).__name__} trains on labelled images only, so it leaves out the "
            f"{unlabelled_count:,} without a label. They still get a suggested label. To train "
            "on them, use a semi-supervised method such as kernel-teacher or confidentmix.",
            stacklevel=4,
        )
        included &= data.labelled
    return np.flatnonzero(included)


def require_labelled_rows(data: Dataset, description: str) -> Dataset:
    """The labelled rows of `data`, which `description` names in the error if there are none."""
    if not data.labelled.any():
        raise InputError(f"{description} has no labelled image.")
    return drop_unlabelled(data)


def sample_rows(data: Dataset, rows: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """At most `size` labelled `rows`, balanced by class, and at most `size` unlabelled ones."""
    if data.multi_label:  # Tags do not partition the rows into classes.
        return np.sort(rng.permutation(rows)[:size])
    is_labelled = data.labelled[rows]
    labelled, unlabelled = rows[is_labelled], rows[~is_labelled]
    sample = labelled[draw_balanced_sample(data.labels[labelled], size, data.num_classes, rng)]
    return np.union1d(sample, rng.permutation(unlabelled)[:size])
