"""All that a split or a method may know when it plans an epoch. True labels are not part of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import log_softmax, softmax

from keras_lnl.estimators.sampling import make_shuffled_batches


@dataclass(frozen=True, eq=False)
class Split:
    """Which of an epoch's N rows to trust, according to each of K networks.

    For C tags, the first two arrays have shape `(K, N, C)`, and `posterior` `(K, N, C, 2)`.

    Attributes:
        clean_probability: Shape `(K, N)`.
        trusted: Booleans, shape `(K, N)`.
        labels: Shape `(N,)`, from a split that relabels rows before it selects them.
        posterior: P(true class | image, label), shape `(K, N, C)`, from a split that has one.
    """

    clean_probability: np.ndarray
    trusted: np.ndarray
    labels: np.ndarray | None = None
    posterior: np.ndarray | None = None

    @classmethod
    def from_tags(cls, present_probability: np.ndarray, given: np.ndarray) -> Self:
        """The split for P(tag present | image, given tags), which has shape `(K, N, C)`."""
        posterior = np.stack([1 - present_probability, present_probability], axis=-1)
        clean = np.where(given, present_probability, 1 - present_probability)
        return cls(clean, clean > 0.5, posterior=posterior)


@dataclass(eq=False)
class Epoch:
    """One epoch, over N rows, for K networks and C classes. Rows count from 0 to N - 1.

    For tags, `labels` and `confirmed` have shape `(N, C)`, logits and probabilities
    `(K, N, C, 2)`, and losses `(K, N, C)`.

    Attributes:
        number: Counts from 0.
        progress: How much of the run is over, from 0 to 1.
        rows: The N rows' indices in the training set. `sample_size` and a weight of 0 omit some.
        labels: The given labels. -1 marks an unlabelled row, which only a method or split with
            `uses_unlabelled_rows` gets.
        confirmed: True where a person has checked the label.
        rng: Seeded from the model's seed and `number`, so a resumed run draws the same.
        memory: Arrays to keep from epoch to epoch. Checkpoints save them.
        score: Runs every network over the N rows; returns logits and, if asked, features.
        split: Set by the split callback, before the method plans.
        sample_weights: Positive weights, shape `(N,)`, if `fit` was given any.
        soft_labels: Shape `(N, C)`, if `fit` was given probabilities; `labels` is their argmax.
    """

    number: int
    progress: float
    warming_up: bool
    rows: np.ndarray
    labels: np.ndarray
    confirmed: np.ndarray
    num_classes: int
    batch_size: int
    rng: np.random.Generator
    memory: dict[str, np.ndarray]
    score: Callable[[bool], list[np.ndarray]]
    split: Split | None = None
    sample_weights: np.ndarray | None = None
    soft_labels: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def multi_label(self) -> bool:
        return self.labels.ndim == 2

    @property
    def labelled(self) -> np.ndarray:
        """True for each row that has a label."""
        return np.ones(len(self), bool) if self.multi_label else self.labels >= 0

    def take(self, mask: np.ndarray) -> Self:
        """The epoch of the rows in `mask`. It shares this one's scores, `rng` and `memory`."""

        def score(with_features: bool) -> list[np.ndarray]:
            features = [self.features[:, mask]] if with_features else []
            return [self.logits[:, mask], *features]

        names = "rows", "labels", "confirmed", "sample_weights", "soft_labels"
        arrays = {name: each[mask] for name in names if (each := getattr(self, name)) is not None}
        return replace(self, score=score, split=None, **arrays)

    @cached_property
    def logits(self) -> np.ndarray:
        """Shape `(K, N, C)`, in inference mode and without augmentation."""
        return self.score(False)[0]

    @cached_property
    def features(self) -> np.ndarray:
        """Each last dense layer's input, `(K, N, D)`. Read it before `logits`, to score once."""
        self.logits, features = self.score(True)
        return features

    @property
    def probabilities(self) -> np.ndarray:
        """Shape `(K, N, C)`."""
        return softmax(self.logits, axis=-1)

    @property
    def losses(self) -> np.ndarray:
        """Cross-entropy against the given labels, shape `(K, N)`. NaN where there is none."""
        given = *np.indices(self.labels.shape, sparse=True), self.labels
        losses = np.stack([-log_softmax(logits, axis=-1)[given] for logits in self.logits])
        return np.where(self.labels >= 0, losses, np.nan)

    @property
    def class_frequencies(self) -> np.ndarray:
        """How often each label is given, shape `(C,)`."""
        if self.multi_label:
            return self.labels.mean(axis=0)
        labels = self.labels[self.labelled]
        return np.bincount(labels, minlength=self.num_classes) / len(labels)

    @property
    def effective_labels(self) -> np.ndarray:
        """The labels that the split scored: the given ones, unless it relabels."""
        relabelled = None if self.split is None else self.split.labels
        return self.labels if relabelled is None else relabelled

    @property
    def trusted_share(self) -> float:
        """The fraction of the given labels that the split trusts; 1 without a split."""
        return 1.0 if self.split is None else float(self.split.trusted[:, self.labelled].mean())

    def get_class_prior(self, uniform: bool) -> np.ndarray:
        """A uniform distribution, or the weighted frequencies of the given labels; shape `(C,)`.

        For tags it is always the mean of the split's posterior, shape `(C, 2)`: the given
        frequencies are too low where tags are missing.
        """
        if self.multi_label:
            assert self.split is not None and self.split.posterior is not None
            return np.average(self.split.posterior.mean(axis=0), 0, self.sample_weights)
        if uniform:
            return np.full(self.num_classes, 1 / self.num_classes)
        known = self.take(self.labelled)
        totals = np.bincount(known.labels, known.sample_weights, minlength=self.num_classes)
        return totals / totals.sum()

    def get_targets(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """`labels` as one-hot vectors, or a row's soft label where it has not been relabelled."""
        targets = np.equal.outer(labels, np.arange(self.num_classes)).astype("float32")
        if self.soft_labels is None:
            return targets
        soft_labels = self.soft_labels[rows]
        return np.where((soft_labels.argmax(axis=-1) == labels)[..., None], soft_labels, targets)

    def batches(
        self,
        among: np.ndarray | None = None,
        *,
        steps: int | None = None,
        size: int | None = None,
        weighted: bool = True,
    ) -> np.ndarray:
        """Shuffled row indices, shape `(steps, size)`.

        Args:
            among: A mask of the rows to draw from, or their indices; by default all.
            steps: By default, enough for one pass.
            size: By default, `batch_size`.
            weighted: Draw rows in proportion to `sample_weights`, so that any loss honours them.
        """
        rows = np.arange(len(self))
        rows = rows if among is None else rows[among]
        if weighted and self.sample_weights is not None and np.ptp(self.sample_weights[rows]):
            rows = self.rng.permutation(rows)
            # Systematic resampling: each row's count is within 1 of its expected count.
            bounds = np.cumsum(self.sample_weights[rows], dtype="float64")
            points = (np.arange(len(rows)) + self.rng.random()) * bounds[-1] / len(rows)
            rows = rows[np.searchsorted(bounds[:-1], points)]
        return make_shuffled_batches(rows, size or self.batch_size, self.rng, steps=steps)
