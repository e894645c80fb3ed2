"""A distribution over a few classes a row, so that votes cost the same at any class count."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from keras_lnl.utils.chunks import iterate_chunks

MAX_CANDIDATES = 10
_MIN_PROBABILITY = 1e-12


@dataclass(frozen=True, eq=False)
class Candidates:
    """K distinct classes for each of N rows.

    With more than K classes, the last candidate is drawn from the remaining ones and carries the
    probability of them all. Expected counts are then unbiased, which truncation would not give.

    Attributes:
        classes: Shape `(N, K)`.
        probabilities: Float32, shape `(N, K)`. Each row sums to 1.
    """

    classes: np.ndarray
    probabilities: np.ndarray
    class_count: int

    @classmethod
    def select(cls, get_probabilities: Callable[[slice], np.ndarray], required: csr_array) -> Self:
        """The classes with the largest counts in `required`, `(N, C)`, then the most probable."""
        row_count, class_count = required.shape
        width, rng = min(class_count, MAX_CANDIDATES), np.random.default_rng(0)
        classes = np.tile(np.arange(width, dtype=np.int32), (row_count, 1))
        selected = np.empty((row_count, width), np.float32)
        for rows in iterate_chunks(row_count, class_count):
            probabilities = np.maximum(get_probabilities(rows), _MIN_PROBABILITY)
            if width == class_count:
                selected[rows] = probabilities
                continue
            scores = probabilities + required[rows].toarray()
            best = np.argpartition(scores, 1 - width, axis=1)[:, 1 - width :]
            classes[rows, :-1] = best
            selected[rows, :-1] = np.take_along_axis(probabilities, best, axis=1)
            np.put_along_axis(probabilities, best, 0, axis=1)
            cumulative = probabilities.cumsum(axis=1, dtype=np.float64)
            draws = rng.random((len(best), 1)) * cumulative[:, -1:]
            classes[rows, -1] = (cumulative > draws).argmax(axis=1)
            selected[rows, -1] = cumulative[:, -1]
        return cls(classes, selected / selected.sum(axis=1, keepdims=True), class_count)

    @property
    def individual_probabilities(self) -> np.ndarray:
        """`probabilities`, without the column that stands for the remaining classes."""
        is_complete = self.classes.shape[1] == self.class_count
        return self.probabilities if is_complete else self.probabilities[:, :-1]

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, classes=self.classes[rows], probabilities=self.probabilities[rows])

    def get_probability(self, labels: np.ndarray) -> np.ndarray:
        """The probability of one class for each row."""
        return (self.probabilities * (self.classes == labels[:, None])).sum(axis=1)

    def find_most_probable(self) -> np.ndarray:
        columns = self.individual_probabilities.argmax(axis=1)
        return self.classes[np.arange(len(columns)), columns].astype(np.int64)

    def to_dense(self) -> np.ndarray:
        """Shape `(N, C)`. The remaining classes share their probability equally."""
        individual = self.individual_probabilities
        width = individual.shape[1]
        remainder = self.probabilities[:, -1:] / max(self.class_count - width, 1)
        dense = np.repeat(remainder, self.class_count, axis=1)
        np.put_along_axis(dense, self.classes[:, :width], individual, axis=1)
        return dense
