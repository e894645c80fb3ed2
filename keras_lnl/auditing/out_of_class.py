"""Estimates the probability that each image belongs to no class.

Beliefs and evidence are updated in turn, as in expectation-maximisation. A network with one hidden
layer weighs the evidence; `benchmarks/out_of_class_training.py` fits it to simulated data sets.
"""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy.special import expit, logit

from keras_lnl.auditing.out_of_class_evidence import OutOfClassEvidence
from keras_lnl.data.dataset import UNLABELLED

WEIGHTS_PATH = Path(__file__).with_name("out_of_class_weights.toml")
ROUNDS = 4
# The final log-odds move with the number of labels that agree with their class, and are unchanged
# at this one. With few, the beliefs can confirm themselves; with many, the network is too cautious.
_NEUTRAL_AGREEING_COUNT, _OFFSET_SLOPE, _OFFSET_RANGE = 150, 2.5, (-2.5, 1.0)
# The prior log-odds that unusual images are a part of one class, rather than of none.
_SUB_CLUSTER_LOG_ODDS = -4
# Rows between overlapping classes have mixed labels too, but lie in the span of the class means.
_MIN_RESIDUAL_RATIO, _SINGLE_ROW_MARGIN = 1.08, 0.2
_MIN_LABELS, _MIN_LABELS_PER_CLASS = 100, 10
# In few dimensions every direction is close to some class.
_MIN_WIDTH = 128
# Unless neighbours in a typical class agree this much more than chance, random labels do not show.
_MIN_PURITY = 0.025


@dataclass(frozen=True, eq=False)
class EvidenceNetwork:
    """`hidden_weights` has a vector for each name in the evidence."""

    hidden_weights: dict[str, list[float]]
    hidden_bias: list[float]
    output_weights: list[float]
    output_bias: float

    def __call__(self, evidence: dict[str, np.ndarray]) -> np.ndarray:
        weights = np.array([self.hidden_weights[name] for name in evidence], np.float32)
        hidden = stack_evidence(evidence) @ weights + np.array(self.hidden_bias, np.float32)
        logits = hidden.clip(0) @ np.array(self.output_weights, np.float32) + self.output_bias
        return expit(logits).clip(1e-5, 1 - 1e-5)


def estimate_out_of_class(embeddings: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """The probability that each row is of no class, or None if the data cannot tell."""
    evidence = prepare_evidence(embeddings, labels)
    if evidence is None:
        return None
    probability = np.zeros(len(labels), np.float32)
    for _ in range(ROUNDS):
        probability = _load_network()(evidence(probability))
    offset = _OFFSET_SLOPE * np.log(evidence.agreeing_count / _NEUTRAL_AGREEING_COUNT)
    probability = expit(logit(probability) + np.clip(offset, *_OFFSET_RANGE))
    sub_cluster_log_odds = _SUB_CLUSTER_LOG_ODDS + evidence.measure_shared_label(probability > 0.5)
    probability *= expit(-sub_cluster_log_odds)
    if count := (found := probability > 0.5).sum():
        min_ratio = _MIN_RESIDUAL_RATIO + _SINGLE_ROW_MARGIN / count
        if count == len(found) or evidence.compare_residuals(found) < min_ratio:
            return probability / 2
    return probability


def prepare_evidence(embeddings: np.ndarray, labels: np.ndarray) -> OutOfClassEvidence | None:
    """`labels` are any class indices, or `UNLABELLED`. None if the data cannot tell."""
    labelled = labels != UNLABELLED
    classes, indices = np.unique(labels[labelled], return_inverse=True)
    has_labels = len(indices) >= max(_MIN_LABELS, _MIN_LABELS_PER_CLASS * len(classes))
    if not has_labels or len(classes) < 2 or embeddings.shape[1] < _MIN_WIDTH:
        return None
    labels = labels.astype(int)
    labels[labelled] = indices
    evidence = OutOfClassEvidence(embeddings, labels)
    return evidence if evidence.purity >= _MIN_PURITY else None


def stack_evidence(evidence: dict[str, np.ndarray]) -> np.ndarray:
    """Shape `(N, len(evidence))`, within the range that the network was fitted on."""
    return np.array(np.broadcast_arrays(*evidence.values()), np.float32).T.clip(-5, 5)


@cache
def _load_network() -> EvidenceNetwork:
    return EvidenceNetwork(**tomllib.loads(WEIGHTS_PATH.read_text()))
