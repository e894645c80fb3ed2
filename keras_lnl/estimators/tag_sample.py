"""Bounds the work of fitting the tags' links, whatever the number of images."""

import numpy as np

from keras_lnl.estimators.tag_link import TagLink, fit_tag_link
from keras_lnl.utils.chunks import iterate_chunks

# Per tag, the links see a sample of this many entries, or more if the total allows.
_MIN_SAMPLE_SIZE, _SAMPLED_ENTRIES = 3000, 200_000


class EntrySample:
    """For each tag, a weighted sample of the rows that favours given and high-scoring entries.

    It is priority sampling (Duffield et al., 2007), under which weighted sums are unbiased.
    """

    def __init__(self, standard_scores: np.ndarray, given: np.ndarray) -> None:
        row_count, tag_count = given.shape
        size = min(max(_MIN_SAMPLE_SIZE, _SAMPLED_ENTRIES // tag_count), row_count)
        self.rows = np.tile(np.arange(size), (tag_count, 1))
        self.weights = np.ones(self.rows.shape, np.float32)
        draws = 1 - np.random.default_rng(0).random(row_count, np.float32)
        for tags in iterate_chunks(tag_count, row_count) if size < row_count else ():
            is_given = np.ascontiguousarray(given[:, tags].T)
            scores = np.ascontiguousarray(standard_scores[:, tags].T)
            bonus = np.float32(row_count / (is_given.sum(axis=1, keepdims=True) + 1))
            importance = np.maximum(bonus * is_given, np.clip(scores**4, 1, bonus + 1))
            priorities = importance / draws
            order = np.argpartition(-priorities, size, axis=1)
            cutoff = np.take_along_axis(priorities, order[:, size, None], axis=1)
            self.rows[tags] = order[:, :size]
            self.weights[tags] = np.maximum(
                cutoff / np.take_along_axis(importance, self.rows[tags], axis=1), 1
            )
        self.given = self.take(given)

    def take(self, values: np.ndarray) -> np.ndarray:
        """The sampled entries of `(N, C)` values, with shape `(C, M)`."""
        return np.take_along_axis(values.T, self.rows, axis=1)

    def fit_link(
        self, terms: list[np.ndarray], start: np.ndarray, noisy_tags: np.ndarray | None = None
    ) -> TagLink:
        """Fits `noisy_tags` with their rates, or else all tags without. New terms start at 0."""
        tags = slice(None) if noisy_tags is None else noisy_tags
        start = np.pad(start, [(0, 0), (0, 2 + len(terms) - start.shape[1])])
        arrays = np.stack(terms, axis=1), self.given, self.weights, start
        return fit_tag_link(*(each[tags] for each in arrays), fit_rates=noisy_tags is not None)
