"""Each row's true class or tags, from its own label and a kernel regression of the others'."""

import numpy as np
from sklearn.preprocessing import normalize

from keras_lnl.estimators.duplicates import average_groups
from keras_lnl.estimators.label_regression import LANDMARKS, regress_labels
from keras_lnl.estimators.noise_matrix import compute_label_posterior, get_rare_class_mask
from keras_lnl.estimators.tag_posterior import TagLabels
from keras_lnl.estimators.tag_regression import regress_tags
from keras_lnl.utils.threads import limit_to_one_thread

MIN_ROWS_FOR_THREADS = 30_000
_ALIGNMENT_ITERATIONS = 10
# A label sharpens its row's posterior. Without one, the network would learn the teacher's doubt.
_UNLABELLED_EXPONENT = 2


def infer_classes(
    features: np.ndarray,
    given: np.ndarray,
    confirmed: np.ndarray,
    groups: np.ndarray,
    rng: np.random.Generator,
    *,
    class_count: int,
    image_weight: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """P(true class | image, label, some class), shape `(N, C)`, and P(no class), shape `(N,)`.

    Args:
        features: Float32, shape `(N, D)`.
        given: The labels, with -1 for an unlabelled row.
        groups: From 0, in order of first appearance. A group's rows are copies with one label.
        image_weight: The exponent of the regression's probabilities, against a row's label.
    """
    labels = given[np.unique(groups, return_index=True)[1]]
    labelled = labels >= 0
    present, labels[labelled] = np.unique(labels[labelled], return_inverse=True)
    posterior = np.zeros((len(given), class_count), "float32")
    verified = np.bincount(groups, confirmed) > 0
    verified[labelled] |= get_rare_class_mask(labels[labelled])
    if len(present) < 2 or verified.all():
        posterior[np.arange(len(given)), np.where(given < 0, present[0], given)] = 1
        return posterior, np.zeros(len(given), "float32")
    with limit_to_one_thread(when=len(given) < MIN_ROWS_FOR_THREADS):
        means = average_groups(features, groups)
        probabilities, matrix, out_of_class = regress_labels(means, labels, verified, rng)
    probabilities[labelled] = compute_label_posterior(
        probabilities[labelled] ** image_weight, labels[labelled], matrix, verified[labelled]
    )
    inside = out_of_class <= 0.5
    if (unlabelled := inside & ~labelled).any():
        probabilities[unlabelled] = align_class_frequencies(
            probabilities[unlabelled] ** _UNLABELLED_EXPONENT, probabilities[inside & labelled]
        )
    posterior[:, present] = probabilities[groups]
    return posterior, out_of_class[groups]


def align_class_frequencies(probabilities: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Reweights the classes of `probabilities` towards their frequencies in `labelled`.

    A network that learns its own predictions otherwise lets one class absorb another. The
    frequencies are shrunk towards equal by James and Stein's rule, since the labels are few.
    """
    counts = labelled.sum(axis=0, dtype=np.float64)
    chi_squared = np.square(counts - counts.mean()).sum() / counts.mean()
    shrinkage = (len(counts) - 1) / max(chi_squared, len(counts) - 1)
    counts += shrinkage * (counts.mean() - counts)
    # The labelled rows count too, so that a few unlabelled rows are not forced into every class.
    targets = counts * (1 + len(probabilities) / len(labelled))
    aligned = normalize(probabilities, "l1")
    for _ in range(_ALIGNMENT_ITERATIONS):
        aligned = normalize(aligned * targets / (aligned.sum(axis=0) + counts + 1e-12), "l1")
    return aligned


def infer_tags_by_kernel(
    features: np.ndarray,
    given: np.ndarray,
    confirmed: np.ndarray,
    groups: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """P(tag present | image, given tags), shape `(N, C)`. Arguments as for `infer_classes`."""
    first_rows = np.unique(groups, return_index=True)[1]
    labels = TagLabels(given[first_rows], average_groups(confirmed, groups) > 0)
    with limit_to_one_thread(when=len(given) < MIN_ROWS_FOR_THREADS):
        means = average_groups(features, groups)
        # Further rounds would fit the regression to its own predictions.
        posterior = regress_tags(means, labels, rng, rounds=1, min_landmarks=LANDMARKS)[0]
    return posterior.present_probability[groups]
