"""Class probabilities and the noise matrix, from the given labels of similar rows alone.

Unlike `kernel_em`, nothing here is fitted to its own predictions. So a cluster of 70% shirts and
30% coats is called just that, and a network that learns from it goes on telling them apart.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from keras_lnl.estimators.diffusion import build_transition_matrix, diffuse
from keras_lnl.estimators.kernel_features import KernelFeatures, get_landmark_count
from keras_lnl.estimators.noise_matrix import compute_label_likelihood, smooth_counts
from keras_lnl.estimators.random_labels import estimate_random_label_probability
from keras_lnl.estimators.ridge import LeaveOneOutRidge
from keras_lnl.estimators.sampling import select_top_confidence_per_class

LANDMARKS = 128
# This most confident fraction of each predicted class is taken to be predicted rightly.
_ANCHOR_FRACTION = 0.25
# Keeps the inverse of a nearly singular noise matrix in bounds.
_INVERSE_RIDGE = 0.02
_CALIBRATION_ROWS = 20_000
# Diffusion blurs the boundaries between touching classes, so it takes one step for this many
# labels per class, more for fewer, and none for more.
_LABELS_PER_CLASS_FOR_ONE_STEP = 60
_MAX_DIFFUSION_STEPS = 16


def regress_labels(
    features: np.ndarray, labels: np.ndarray, verified_mask: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Predicts each row with its own label left out.

    Args:
        features: Float32, shape `(N, D)`.
        labels: From 0 to C - 1, each of which occurs; -1 for an unlabelled row.
        verified_mask: True where the label is known to be right.

    Returns:
        P(true class | features), the noise matrix, and P(no class | features). The first two
        are conditional on the image's being of some class.
    """
    classes, labelled = labels.max() + 1, labels >= 0
    regress = _build_regression(features, labelled, classes, rng)
    label_scores = regress(compute_label_likelihood(labels[labelled], np.eye(classes)))
    label_scores -= label_scores.mean(axis=0)
    out_of_class = estimate_random_label_probability(
        label_scores, labels, lambda targets: regress(targets[:, None])[:, 0]
    )
    out_of_class[verified_mask] = 0
    rows = labelled & (out_of_class <= 0.5)
    labels, verified_mask = labels[rows], verified_mask[rows]
    matrix = estimate_noise_matrix_from_anchor_points(
        _convert_to_logits(label_scores)[rows], labels, verified_mask
    )
    logits = _convert_to_logits(label_scores @ _invert_noise(matrix))
    matrix = estimate_noise_matrix_from_anchor_points(logits[rows], labels, verified_mask)
    stride = -(-len(labels) // _CALIBRATION_ROWS)
    likelihood = compute_label_likelihood(labels[::stride], matrix, verified_mask[::stride])
    scale = fit_inverse_temperature(logits[rows][::stride], likelihood)
    return softmax(scale * logits, axis=1), matrix, out_of_class


def _build_regression(
    features: np.ndarray, labelled: np.ndarray, class_count: int, rng: np.random.Generator
) -> Callable[[np.ndarray], np.ndarray]:
    """A function from the labelled rows' targets to a held-out prediction for every row."""
    kernel = KernelFeatures.fit(features, get_landmark_count(class_count, LANDMARKS), rng)
    mapped = kernel(features)
    if labelled.all():
        ridge = LeaveOneOutRidge(mapped)
        return lambda targets: ridge.fit(targets).held_out
    # The fewer the labels, the farther each is pooled along the clusters of the unlabelled rows.
    label_budget = min(len(features) // 2, _LABELS_PER_CLASS_FOR_ONE_STEP * class_count)
    if step_count := min(label_budget // labelled.sum(), _MAX_DIFFUSION_STEPS):
        transitions = build_transition_matrix(kernel.directions(features))
        mapped = diffuse(mapped, transitions, step_count)
    ridge = LeaveOneOutRidge(mapped[labelled])

    def regress(targets: np.ndarray) -> np.ndarray:
        fit = ridge.fit(targets)
        predictions = mapped @ fit.weights + fit.bias
        predictions[labelled] = fit.held_out
        return predictions

    return regress


def estimate_noise_matrix_from_anchor_points(
    logits: np.ndarray, labels: np.ndarray, verified_mask: np.ndarray
) -> np.ndarray:
    """How the rows that lead by the widest margin are labelled. It needs no calibration."""
    classes = logits.shape[1]
    predicted, labels, logits = (
        logits.argmax(axis=1)[~verified_mask],
        labels[~verified_mask],
        logits[~verified_mask],
    )
    second, first = np.partition(logits, -2, axis=1)[:, -2:].T
    anchors = select_top_confidence_per_class(predicted, first - second, _ANCHOR_FRACTION)
    counts = np.bincount(predicted[anchors] * classes + labels[anchors], minlength=classes**2)
    return smooth_counts(counts.reshape(classes, classes))


def fit_inverse_temperature(logits: np.ndarray, likelihood: np.ndarray) -> float:
    """The factor on `logits` that best explains labels of this `compute_label_likelihood`."""

    def compute_negative_log_likelihood(log_scale: float) -> float:
        probabilities = softmax(float(np.exp(log_scale)) * logits, axis=1)
        return -np.log((probabilities * likelihood).sum(axis=1) + 1e-30).mean()

    return float(
        np.exp(
            minimize_scalar(
                compute_negative_log_likelihood, bounds=(-1.5, 2.5), options={"xatol": 0.05}
            ).x
        )
    )


def _invert_noise(matrix: np.ndarray) -> np.ndarray:
    """Turns centred scores of labels, `classes @ matrix`, back into scores of classes."""
    centred = matrix - matrix.mean(axis=0)
    gram = centred.T @ centred
    ridge = _INVERSE_RIDGE * np.trace(gram) / len(gram) + 1e-12
    return np.linalg.solve(gram + ridge * np.eye(len(gram)), centred.T).astype(np.float32)


def _convert_to_logits(scores: np.ndarray) -> np.ndarray:
    """Centred least-squares scores, spread as one-hot labels are, through a smooth logarithm."""
    fraction = 1 / scores.shape[1]
    spread = np.sqrt(fraction * (1 - fraction)) / (scores.std() + 1e-12)
    return np.arcsinh(5 * (float(spread) * scores + fraction))
