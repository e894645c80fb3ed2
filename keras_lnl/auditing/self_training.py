"""Improves a classifier of few labels with the rows that have none.

An unlabelled row's likelihood is constant, so its posterior is the classifier's held-out
prediction. Expectation-maximisation on those moves the classes towards the clusters of the
embeddings. Clusters only approximate the classes, so their weight falls as the labels grow in
number.
"""

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import brentq
from scipy.special import lambertw, softmax
from sklearn.preprocessing import normalize

from keras_lnl.auditing.calibration import Link
from keras_lnl.auditing.hypothesis import BlendedClassifier, Classifier
from keras_lnl.auditing.kernel_em import MAX_CLASSES, MIN_LANDMARKS, KernelClassifier
from keras_lnl.auditing.memory import MAX_SAMPLE_ROWS
from keras_lnl.estimators.kernel_features import KernelFeatures, get_landmark_count
from keras_lnl.estimators.neighbours import find_nearest_neighbours
from keras_lnl.estimators.ridge import LeaveOneOutRidge

# With this many labels a class, the labels and the clusters predict about equally well.
_EQUAL_WEIGHT_LABELS = 70
_MIN_WEIGHT = 0.05
_MIN_ROWS, _MIN_ROWS_PER_CLASS = 50, 8
_ROUNDS = 3
# The mean logit of the most probable class, above the row's mean, in the targets.
_TARGET_MARGIN = 12
_MAX_LEVERAGE = 0.12
_MAX_COMPONENTS, _NEIGHBOUR_COUNT, _SEARCH_CANDIDATES, _ROUGHNESS_RIDGE = 400, 10, 1000, 0.3
# With this many labels a class, their counts and the predictions estimate the sizes equally well.
_SIZE_PRIOR_LABELS = 30
_BALANCING_STEPS = 10


def get_cluster_weight(labelled_count: int, unlabelled_count: int, class_count: int) -> float:
    """The weight of self-training against the given classifier, or 0 if it is not worthwhile."""
    weight = 1 / (1 + (labelled_count / class_count / _EQUAL_WEIGHT_LABELS) ** 2)
    weight *= min(unlabelled_count / labelled_count, 1)
    has_rows = labelled_count + unlabelled_count >= _MIN_ROWS + _MIN_ROWS_PER_CLASS * class_count
    is_feasible = has_rows and class_count <= MAX_CLASSES and labelled_count <= MAX_SAMPLE_ROWS
    return weight if is_feasible and weight >= _MIN_WEIGHT else 0.0


def self_train(
    classifier: Classifier,
    embeddings: np.ndarray,
    labels: np.ndarray,
    posterior: np.ndarray,
    weight: float,
    rng: np.random.Generator,
) -> BlendedClassifier:
    """Blends `classifier` with one that is fitted to every row, which gets `weight`.

    Args:
        embeddings: The L labelled rows, then the others.
        labels: The given labels as float32 one-hot rows, shape `(L, C)`.
        posterior: The true classes of those rows, shape `(L, C)`.
    """
    labelled_count, class_count = posterior.shape
    landmark_count = get_landmark_count(class_count, MIN_LANDMARKS)
    features = KernelFeatures.fit(embeddings, landmark_count, rng)
    ridge = LeaveOneOutRidge(features(embeddings))
    logits = classifier.compute_logits(embeddings)
    # From the labels, since the posterior would repeat the errors of `classifier`.
    smooth = _predict_smoothly(ridge.get_principal_components(_MAX_COMPONENTS), labels)
    scores = logits / _measure_margin(logits) + smooth / _measure_margin(smooth)
    sizes = _estimate_class_sizes(_sharpen_scores(scores), labels.sum(axis=0))

    level = min(max(1, int((ridge.mean_leverages > _MAX_LEVERAGE).sum())), len(ridge.penalties) - 1)
    for _ in range(_ROUNDS):
        targets = _balance_classes(_sharpen_scores(scores), sizes)
        targets[:labelled_count] = posterior
        fit = ridge.fit(targets, range(level, level + 1))
        link = Link.from_scores(fit.held_out, targets, None)
        scores = link.compute_logits(fit.held_out)

    weights = (1 - weight) / _measure_margin(logits), weight / _measure_margin(scores)
    # Self-training inflates its own confidence, so that of the given classifier is retained.
    confidence = softmax(logits[labelled_count:], axis=1).max(axis=1).mean()
    gain = _match_confidence(
        (weights[0] * logits + weights[1] * scores)[labelled_count:], confidence
    )
    parts = classifier, KernelClassifier(features, fit.weights, fit.bias, link)
    return BlendedClassifier(parts, (gain * weights[0], gain * weights[1]))


def _measure_margin(scores: np.ndarray) -> float:
    """The mean excess of a row's largest score over its mean."""
    return max(float(scores.max(axis=1).mean() - scores.mean()), 1e-3)


def _sharpen_scores(scores: np.ndarray) -> np.ndarray:
    return softmax(_TARGET_MARGIN / _measure_margin(scores) * scores, axis=1)


def _predict_smoothly(components: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A regression of the labelled rows that prefers axes on which neighbours agree.

    The axes are those of locality-preserving projections (He and Niyogi, 2003), each divided by
    its roughness: the mean squared difference between neighbours, relative to its variance.
    """
    neighbours = find_nearest_neighbours(
        components, _NEIGHBOUR_COUNT, include_self=False, candidate_count=_SEARCH_CANDIDATES
    )
    width = components.shape[1]
    scatter = np.zeros((width, width))
    for column in neighbours.T:
        differences = components - components[column]
        scatter += differences.T @ differences
    scatter += (_ROUGHNESS_RIDGE * scatter.trace() / width + 1e-12) * np.eye(width)
    variances = components.var(axis=0, dtype=np.float64)
    roughness, axes = eigh(scatter, np.diag(variances + 1e-6 * variances.max() + 1e-12))
    projected = normalize(components @ (axes / roughness).astype(np.float32))
    fit = LeaveOneOutRidge(projected[: len(labels)].copy()).fit(labels)
    return projected @ fit.weights + fit.bias


def _estimate_class_sizes(probabilities: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Few labels predict erratic sizes, so those are shrunk towards the labels' `counts`.

    Counts that vary less than in a random sample are a quota for each class, and are ignored.
    Counts that vary more are retained to that extent (James-Stein).
    """
    mean = max(float(counts.mean()), 1.001)
    # The variance of a Poisson count that is at least 1, since other classes are not seen.
    sampling_variance = mean * (1 + lambertw(-mean * np.exp(-mean)).real)
    dispersion = counts.var(ddof=1) / sampling_variance
    smoothed = counts + (mean - counts) / max(dispersion, 1) + 0.5
    shrinkage = min(dispersion, 1) ** 2 * _SIZE_PRIOR_LABELS / (_SIZE_PRIOR_LABELS + mean)
    sizes = smoothed**shrinkage * (probabilities.mean(axis=0) + 1e-6) ** (1 - shrinkage)
    return (sizes / sizes.sum()).astype(np.float32)


def _balance_classes(probabilities: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Sinkhorn steps towards column means of `sizes`. Otherwise large classes absorb small ones."""
    for _ in range(_BALANCING_STEPS):
        probabilities = probabilities * (sizes / (probabilities.mean(axis=0) + 1e-9))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities


def _match_confidence(scores: np.ndarray, confidence: float) -> float:
    """The factor from `scores` to logits whose mean largest probability is `confidence`."""

    def compute_excess(gain: float) -> float:
        return float(softmax(gain * scores, axis=1).max(axis=1).mean() - confidence)

    low, high = 0.01, 30.0
    if compute_excess(low) >= 0:
        return low
    return high if compute_excess(high) <= 0 else brentq(compute_excess, low, high, xtol=0.01)
