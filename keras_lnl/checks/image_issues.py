"""Runs the checks on the images of every split, and warns of what they find."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from keras_lnl.auditing.label_quality import LabelQuality
from keras_lnl.auditing.tags.tag_quality import TagQuality
from keras_lnl.checks.classes import find_indistinct_pairs, find_small_classes
from keras_lnl.checks.copies import find_copies
from keras_lnl.checks.image_quality import find_quality_issues
from keras_lnl.checks.measurements import measure_images
from keras_lnl.data.dataset import Dataset
from keras_lnl.data.label_encoding import format_first_values
from keras_lnl.estimators.duplicates import renumber_groups
from keras_lnl.utils.threads import limit_to_one_thread

_MAX_LISTED_PAIRS = 5
_MIN_ROWS_FOR_THREADS = 10_000


@dataclass(frozen=True, eq=False)
class ImageIssues:
    """The results for the N images of one split.

    Attributes:
        duplicate_groups: Numbered alike in all splits, or -1. A training image has one only if it
            has a copy in the training set.
        training_copies: For a held-out image, the row of a training copy; otherwise -1.
        conflicts: True where a copy in the same split has another label.
    """

    duplicate_groups: np.ndarray
    training_copies: np.ndarray
    conflicts: np.ndarray
    quality_issues: np.ndarray

    def annotate_labels(
        self, label_quality: LabelQuality | TagQuality
    ) -> LabelQuality | TagQuality:
        groups, issues = self.duplicate_groups, self.quality_issues
        return replace(label_quality, duplicate_groups=groups, quality_issues=issues)


def check_images(
    sets: Mapping[str, Dataset], embeddings: np.ndarray | None
) -> dict[str, ImageIssues]:
    """The issues of each set. They are for reporting only, since they depend on held-out images.

    Args:
        sets: By split name, with "train" first.
        embeddings: From a pretrained network, for the rows of all sets in order.
    """
    train = sets["train"]
    labels = np.concatenate([data.labels for data in sets.values()])
    # As indices from 0, for each set of tags and for the absence of a label too.
    keys = np.packbits(labels, axis=1) if train.multi_label else labels
    labels = np.unique(keys, axis=0, return_inverse=True)[1]
    is_held_out = np.arange(len(labels)) >= len(train)
    with limit_to_one_thread(when=len(labels) < _MIN_ROWS_FOR_THREADS):
        measurements = measure_images(data.images for data in sets.values())
        groups = find_copies(measurements, embeddings, is_held_out)
    quality_issues = find_quality_issues(measurements.quality, labels * (not train.multi_label))

    first_rows = np.unique(groups, return_index=True)[1][groups]
    training_copies = np.where(is_held_out & (first_rows < len(train)), first_rows, -1)
    training_sizes = np.bincount(groups, ~is_held_out)[groups]
    has_copy = np.where(is_held_out, np.bincount(groups)[groups], training_sizes) > 1
    numbers = np.full(len(groups), -1)
    numbers[has_copy] = renumber_groups(groups[has_copy])
    issues, rows = {}, slice(0)
    for name, data in sets.items():
        rows = slice(rows.stop, rows.stop + len(data))
        conflicts = _find_conflicts(groups[rows], labels[rows], data.labelled)
        issues[name] = ImageIssues(
            numbers[rows], training_copies[rows], conflicts, quality_issues[rows]
        )
        if leak_count := (training_copies[rows] >= 0).sum():
            warnings.warn(
                f"{leak_count:,} of {len(data):,} {name} images have a duplicate in the training "
                f"set, which can inflate the {name} accuracy. held_out_labels.csv lists them, and "
                "`keras-lnl clean` removes the training copies.",
                stacklevel=1,
            )
    distinct = np.unique(first_rows[: len(train)])
    if not train.multi_label:
        distinct = distinct[train.labelled[distinct]]
        _warn_of_classes(train, distinct, None if embeddings is None else embeddings[distinct])
    return issues


def _find_conflicts(groups: np.ndarray, labels: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    distinct_groups = np.unique([groups[labelled], labels[labelled]], axis=1)[0]
    return np.bincount(distinct_groups, minlength=groups.max() + 1)[groups] > 1


def _warn_of_classes(train: Dataset, rows: np.ndarray, embeddings: np.ndarray | None) -> None:
    """`rows` has one image of each group of copies, and `embeddings` are theirs."""
    labels, names = train.labels[rows], train.class_names
    if small := [names[index] for index in find_small_classes(labels)]:
        warnings.warn(
            "These classes have far fewer distinct images than the others, so their results are "
            f"less reliable: {format_first_values(small)}.",
            stacklevel=1,
        )
    if embeddings is not None and (pairs := find_indistinct_pairs(embeddings, labels)):
        listed = "; ".join(f"{names[a]!r} and {names[b]!r}" for a, b in pairs[:_MAX_LISTED_PAIRS])
        warnings.warn(
            f"{len(pairs):,} pair(s) of classes look like one class: {listed}. They may be two "
            "names for one thing, or their labels may often be swapped.",
            stacklevel=1,
        )
