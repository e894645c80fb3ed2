"""Images with their ids and labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from keras_lnl.data.label_encoding import UNLABELLED, find_classes, map_labels
from keras_lnl.data.votes import Votes

# In `true_labels`, an image of no class.
OUT_OF_CLASS = -2


class Images(Protocol):
    """A stack of equal-sized images: a NumPy array, or anything that is read like one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any, /) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Dataset:
    """N images and their labels. Row i of every field describes the same image.

    Attributes:
        ids: Each image's path relative to its source, or its row number.
        images: Shape `(N, height, width, channels)`. Sources give uint8, with one or three
            channels; from Python, whatever the network takes.
        labels: The given labels, as indices into `class_names`. Some may be wrong, and in a
            training set some may be `UNLABELLED`. With `votes`, their majority. With several tags
            for an image, an `(N, C)` uint8 matrix of 0 and 1; `true_labels`, `confirmed` and
            `original_labels` then have that shape too.
        class_names: The C names of the classes or tags.
        true_labels: Known only after adding noise. They feed diagnostics, never training.
            `OUT_OF_CLASS` marks the images that open-set noise planted.
        confirmed: True where a person has checked the label, which is then always trusted.
        skipped: The ids of unreadable or unlabelled images that were left out.
        sample_weights: Shape `(N,)`, from `sample_weight` or `class_weight`.
        soft_labels: Shape `(N, C)`, if the labels came as one-hot rows or probabilities.
        original_labels: The labels before the review that confirmed some of them, if known.
        excluded: The class name of each image that a table of labels excluded, by its id.
        root: The directory that `ids` are relative to, if the images are files.
        votes: The labels that several annotators gave.
    """

    ids: np.ndarray
    images: Images
    labels: np.ndarray
    class_names: tuple[str, ...]
    true_labels: np.ndarray | None = None
    confirmed: np.ndarray | None = None
    skipped: tuple[str, ...] = ()
    sample_weights: np.ndarray | None = None
    soft_labels: np.ndarray | None = None
    original_labels: np.ndarray | None = None
    excluded: Mapping[str, str] = field(default_factory=dict)
    root: Path | None = None
    votes: Votes | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def multi_label(self) -> bool:
        return self.labels.ndim == 2

    @property
    def labelled(self) -> np.ndarray:
        """True for each row that has a label. A row of tags has one even if it is all zeros."""
        return np.ones(len(self), bool) if self.multi_label else self.labels != UNLABELLED

    def count_labels(self) -> np.ndarray:
        """The number of images with each class or tag."""
        if self.multi_label:
            return self.labels.sum(axis=0, dtype=np.int64)
        return np.bincount(self.labels[self.labelled], minlength=self.num_classes)

    def get_path(self, row: int) -> Path | None:
        """The absolute path of a row's image, or None if the images are not files."""
        return self.root and (self.root / self.ids[row]).absolute()

    def take(self, rows: np.ndarray) -> Self:
        """The data set of these rows alone. Images that are on disk stay there."""
        arrays = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        if "images" not in arrays:
            images = self.images
            arrays["images"] = images.take(rows) if hasattr(images, "take") else images[rows]
        votes = None if self.votes is None else self.votes.take(np.arange(len(self))[rows])
        return replace(self, **arrays, votes=votes)


@dataclass(frozen=True, eq=False)
class Source:
    """A training set and the sets that it is scored on, all with the same class names.

    Attributes:
        extra_tests: Further test sets by name, such as WebVision's ImageNet validation set.
    """

    train: Dataset
    val: Dataset | None = None
    test: Dataset | None = None
    extra_tests: dict[str, Dataset] = field(default_factory=dict)


def with_classes(data: Dataset, class_names: Sequence[str], *, what: str) -> Dataset:
    """The same data, with its labels as indices into `class_names`, or its tags in that order."""
    columns = find_classes(data.class_names, class_names)

    def map_indices(labels: np.ndarray) -> np.ndarray:
        return map_labels(labels, data.class_names, class_names, what=what)

    def map_columns(matrix: np.ndarray) -> np.ndarray:
        mapped = np.zeros((len(data), len(class_names)), matrix.dtype)
        mapped[:, columns[columns >= 0]] = matrix[:, columns >= 0]
        return mapped

    changes: dict[str, Any] = {"class_names": tuple(class_names), "true_labels": None}
    if data.multi_label:
        map_indices(np.flatnonzero(data.count_labels()))  # Raises for an unknown tag.
        matrices = ["labels", "confirmed", "original_labels"]
    else:
        changes["labels"], matrices = map_indices(data.labels), ["soft_labels"]
    changes |= {k: map_columns(v) for k in matrices if (v := getattr(data, k)) is not None}
    if data.votes is not None:
        changes["votes"] = replace(data.votes, labels=map_indices(data.votes.labels))
    return replace(data, **changes)


def drop_unlabelled(data: Dataset) -> Dataset:
    """The rows that have a label, which are all that a model can be scored on."""
    return data if data.labelled.all() else data.take(np.flatnonzero(data.labelled))
