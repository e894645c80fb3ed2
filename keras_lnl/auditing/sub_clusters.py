"""Finds the part of a class that is as unlike the rest as the other classes are.

Foreign images that all have one label look like this, and so does a class of two kinds of thing.
The labels cannot tell which, so the rows are only reported.
"""

import numpy as np
from sklearn.preprocessing import normalize

from keras_lnl.utils.chunks import thin_rows

_MIN_SIZE, _MIN_FRACTION, _MIN_CLASS_SIZE, _MIN_WIDTH = 5, 0.02, 20, 128
_MAX_SAMPLE_ROWS, _ROUNDS = 2000, 4
# Each search starts from this fraction of the class: the rows that are least like its mean.
_SEED_FRACTIONS = 0.3, 0.04
# On a scale from the other classes' similarity to the main part (0) to that of its own rows (1).
_MAX_RESEMBLANCE = 0.15


def find_sub_clusters(embeddings: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """An index for the rows of each distinct cluster, else -1. Negative labels are left out."""
    clusters = np.full(len(labels), -1)
    rows = np.flatnonzero(labels >= 0)
    sample = thin_rows(rows, 1, _MAX_SAMPLE_ROWS)
    if embeddings.shape[1] < _MIN_WIDTH or len(np.unique(labels[sample])) < 2:
        return clusters
    reference, count = normalize(embeddings[sample]), 0
    rows = rows[np.argsort(labels[rows], kind="stable")]
    for members in np.split(rows, np.flatnonzero(np.diff(labels[rows])) + 1):
        if len(members) < _MIN_CLASS_SIZE:
            continue
        is_other = labels[sample] != labels[members[0]]
        others = is_other.astype(np.float32) @ reference / is_other.sum()
        unit = normalize(embeddings[members])
        for fraction in _SEED_FRACTIONS:
            if (mask := _split_class(unit, others, fraction)) is not None:
                clusters[members[mask]], count = count, count + 1
                break
    return clusters


def _split_class(unit: np.ndarray, others: np.ndarray, fraction: float) -> np.ndarray | None:
    """The mask of the smaller of two k-means clusters, if it is distinct.

    Args:
        others: The mean unit embedding of the other classes.
    """
    similarity = unit @ unit.mean(axis=0)
    mask = similarity <= np.quantile(similarity, max(fraction, 2 / len(unit)))
    for _ in range(_ROUNDS):
        if mask.sum() < 2 or (~mask).sum() < 2:
            return None
        # Row 0 is the main part. Each mean leaves the row out, or a few rows would keep themselves.
        own = np.array([~mask, mask], np.float32)
        sums = own @ unit
        products = sums @ unit.T
        norms = np.sqrt(np.vecdot(sums, sums)[:, None] + own * (1 - 2 * products) + 1e-6)
        cosines = (products - own) / norms
        mask = cosines[1] > cosines[0]
    main = int(mask.mean() > 0.5)
    mask = mask != main
    if mask.sum() < max(_MIN_SIZE, _MIN_FRACTION * len(unit)):
        return None
    baseline = others @ sums[main] / np.linalg.norm(sums[main])
    inner, outer = cosines[main, ~mask].mean() - baseline, cosines[main, mask].mean() - baseline
    return mask if inner > 0 and outer < _MAX_RESEMBLANCE * inner else None
