"""What is known about each row's class apart from its image, as a likelihood over the classes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from keras_lnl.data.dataset import UNLABELLED
from keras_lnl.estimators.noise_matrix import compute_label_likelihood, smooth_counts

NO_DECISION = -1
# Half of a reviewer's errors keep the original label, and half choose any class.
_REVIEWER_ERROR_RATE = 0.1


@dataclass(frozen=True, eq=False)
class Annotations:
    """The labels of N rows in C classes.

    Attributes:
        labels: The labels before any review. Only these are draws from the noise matrix: a review
            removes the evident errors, so the remaining labels alone would look clean.
            `UNLABELLED`, for a row that has only a decision, is a constant likelihood.
        decisions: The class that a reviewer chose, or `NO_DECISION`.
        unchecked: True where the label is taken to be right because its class is too small.
        conflicts: `(N, C)`, 1 for each other label that a copy of the image has.
    """

    labels: np.ndarray
    decisions: np.ndarray
    unchecked: np.ndarray
    conflicts: csr_array

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, **{name: values[rows] for name, values in vars(self).items()})

    @property
    def class_count(self) -> int:
        return int(self.conflicts.shape[1])

    @property
    def current_labels(self) -> np.ndarray:
        """The labels after the review."""
        return np.where(self.decisions == NO_DECISION, self.labels, self.decisions)

    def compute_likelihood(self, matrix: np.ndarray) -> np.ndarray:
        """P(label, decision | each true class), shape `(N, C)`. It is linear in `matrix`."""
        likelihood = compute_label_likelihood(self.labels, matrix)
        likelihood[self.labels == UNLABELLED] = 1
        rows = np.flatnonzero(self.decisions != NO_DECISION)
        decisions = self.decisions[rows]
        error = _REVIEWER_ERROR_RATE / 2 * ((decisions == self.labels[rows]) + 1 / len(matrix))
        agreeing = likelihood[rows, decisions] * (1 - _REVIEWER_ERROR_RATE + error)
        likelihood[rows] *= error[:, None]
        likelihood[rows, decisions] = agreeing
        return likelihood

    def compute_posterior(self, probabilities: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """P(true class | image, annotations), from `probabilities` = P(true class | image)."""
        joint = np.maximum(probabilities, 1e-20) * self.compute_likelihood(matrix)
        rows = np.flatnonzero(np.diff(self.conflicts.indptr))
        if len(rows):
            evidence = self.conflicts[rows] @ np.log(matrix.T + 1e-12)
            joint[rows] *= np.exp(np.maximum(evidence - evidence.max(axis=1)[:, None], -15))
        joint[self.unchecked] = 0
        joint[self.unchecked, self.current_labels[self.unchecked]] = 1
        return joint / joint.sum(axis=1, keepdims=True)

    def estimate_matrix(self, posterior: np.ndarray) -> np.ndarray:
        """The noise matrix, from a distribution over each row's true class."""
        counts = count_by_label(posterior, self.labels)
        matrix = smooth_counts(counts)
        # A class that mostly has another's label is really a part of that class. Without counts
        # it gets the pooled noise, under which the next posterior returns those rows.
        absorbed = matrix.argmax(axis=1) != np.arange(len(matrix))
        if absorbed.any() and not absorbed.all():
            matrix = smooth_counts(counts * ~absorbed[:, None])
        return matrix


def count_by_label(posterior: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The expected number of rows of each `[true class, label]`."""
    row_count, class_count = posterior.shape
    rows = np.flatnonzero(labels != UNLABELLED)
    ones = np.ones(len(rows), np.float32)
    return (csr_array((ones, (labels[rows], rows)), (class_count, row_count)) @ posterior).T
