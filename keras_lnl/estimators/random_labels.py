"""Finds a region of feature space in which labels do not depend on the image: images of no class.

A row's agreement is the rank of its label among its held-out scores, from -1 to 1. Its expectation
is 0 for a random label. For a hard image it is still well above 0, because the label is among the
first few classes, and label noise lowers it for every class alike.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

# With two classes, their boundary has random labels too.
_MIN_CLASS_COUNT = 3
# Where classes merely overlap, agreement falls gradually, and the rows below half of the typical
# agreement average more than this fraction of it.
_MAX_RELATIVE_AGREEMENT = 0.25
_MIN_STANDARD_ERRORS = 3
_REFINEMENT_COUNT = 3


def estimate_random_label_probability(
    scores: np.ndarray, labels: np.ndarray, regress: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """The probability that each of N rows lies in such a region. All 0 unless one is significant.

    Args:
        scores: Centred held-out scores of the labels, shape `(N, C)`.
        labels: From 0 to C - 1, or -1 for an unlabelled row.
        regress: Maps a target for each labelled row to a held-out prediction for all N rows.
    """
    labelled, nowhere = labels >= 0, np.zeros(len(labels), np.float32)
    if scores.shape[1] < _MIN_CLASS_COUNT:
        return nowhere
    agreement = compute_agreement(scores[labelled], labels[labelled])
    order = np.argsort(regress(agreement)[labelled])
    typical = agreement[order[len(order) // 2 :]].mean()
    # The most likely change point between an expectation of 0 and one of `typical`.
    count = np.cumsum(typical / 2 - agreement[order[: len(order) // 2]]).argmax() + 1
    region = np.isin(np.arange(len(order)), order[:count])
    # Membership is a far less noisy target than agreement, so it finds the region's boundary.
    for _ in range(_REFINEMENT_COUNT):
        if not _has_random_labels(agreement, region):
            return nowhere
        probability = _calibrate(regress(region.astype(np.float32)), labelled, region)
        region = probability[labelled] > 0.5
    return probability if _has_random_labels(agreement, region) else nowhere


def compute_agreement(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """1 where the label has the highest score, -1 where the lowest, and linear in its rank."""
    given = np.take_along_axis(scores, labels[:, None], axis=1)
    balance = np.count_nonzero(given > scores, axis=1) - np.count_nonzero(given < scores, axis=1)
    return (balance / (scores.shape[1] - 1)).astype(np.float32)


def _has_random_labels(agreement: np.ndarray, region: np.ndarray) -> bool:
    """Whether the agreement in `region` is near 0, and significantly under half of the rest's."""
    if not 0 < region.mean() <= 0.5:
        return False
    inside, typical = agreement[region].mean(), agreement[~region].mean()
    # A uniform rank has a variance of at least 1/3.
    error = np.sqrt(max(agreement[region].var(), 1 / 3) / region.sum())
    is_significant = max(inside, 0) + _MIN_STANDARD_ERRORS * error < typical / 2
    return bool(is_significant and inside < _MAX_RELATIVE_AGREEMENT * typical)


def _calibrate(scores: np.ndarray, labelled: np.ndarray, region: np.ndarray) -> np.ndarray:
    """The posterior of two Gaussians of equal variance, fitted to the labelled rows."""
    inside, outside = scores[labelled][region], scores[labelled][~region]
    variance = (inside.var() + outside.var()) / 2 + 1e-6
    slope, middle = (
        (inside.mean() - outside.mean()) / variance,
        (inside.mean() + outside.mean()) / 2,
    )
    return expit(slope * (scores - middle) + np.log(len(inside) / len(outside))).astype(np.float32)
