"""One explanation of the labels: a classifier and a noise matrix."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from keras_lnl.auditing.annotations import NO_DECISION, Annotations
from keras_lnl.auditing.near_misses import NearMissModel
from keras_lnl.estimators.kernel_features import Directions
from keras_lnl.estimators.ridge import Rows

type History = list[dict[str, float | str]]


class Classifier(Protocol):
    """Embeddings to logits."""

    @property
    def directions(self) -> Directions: ...

    def compute_logits(self, embeddings: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class BlendedClassifier:
    """The weighted sum of the logits of several classifiers."""

    parts: tuple[Classifier, ...]
    weights: tuple[float, ...]

    @property
    def directions(self) -> Directions:
        return self.parts[0].directions

    def compute_logits(self, embeddings: np.ndarray) -> np.ndarray:
        pairs = zip(self.parts, self.weights, strict=True)
        return np.sum([weight * part.compute_logits(embeddings) for part, weight in pairs], axis=0)


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """A fitted model of the labels.

    Attributes:
        compute_held_out_logits: `(rows, C)` logits of fitted rows, each as if it had been left out.
        matrix: The noise matrix, averaged over the images.
        history: A row for each round of the fit.
        sharpening: Multiplies the logits when they are weighed against a label.
    """

    classifier: Classifier
    compute_held_out_logits: Callable[[Rows], np.ndarray]
    matrix: np.ndarray
    history: History
    sharpening: float = 1.0
    near_misses: NearMissModel | None = None

    def compute_posterior(self, logits: np.ndarray, annotations: Annotations) -> np.ndarray:
        noise = self.near_misses or NearMissModel(self.matrix)
        weights = noise.compute_class_weights(logits, self.sharpening)
        return annotations.compute_posterior(weights, noise.matrix)


class HistoryRecorder:
    """Times and scores the rounds of a fit on a sample of its rows."""

    def __init__(self, annotations: Annotations) -> None:
        self.annotations = annotations
        self.rows: History = []
        self._started = time.perf_counter()

    def record(self, phase: str, probabilities: np.ndarray, matrix: np.ndarray) -> None:
        """`loss` is the held-out negative log-likelihood of the annotations."""
        annotations, now = self.annotations, time.perf_counter()
        joint = np.maximum(probabilities, 1e-20) * annotations.compute_likelihood(matrix)
        likelihood = joint.sum(axis=1)
        clean = joint[np.arange(len(joint)), annotations.labels] / likelihood
        clean[annotations.unchecked | (annotations.decisions != NO_DECISION)] = 1
        loss = float(-np.log(likelihood).mean())
        timing = {"epoch": len(self.rows), "seconds": now - self._started}
        self.rows.append(
            {**timing, "phase": phase, "loss": loss, "trusted_share": float((clean >= 0.5).mean())}
        )
        self._started = now
