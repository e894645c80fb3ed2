"""From the labels of rows to the annotations of groups of copies, which count once."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from keras_lnl.auditing.annotations import NO_DECISION, Annotations
from keras_lnl.auditing.class_means import predict_nearest_mean
from keras_lnl.data.dataset import UNLABELLED
from keras_lnl.estimators.noise_matrix import MIN_CLASS_SIZE

# Imputed labels are never so noisy that the right label loses its clear lead.
_MAX_IMPUTED_RANDOM_FRACTION = 0.6
# Of the imputed errors, this fraction follows those that remain in the class. The rest are uniform.
_PATTERN_FRACTION = 0.75


def annotate_groups(
    groups: np.ndarray,
    labels: np.ndarray,
    original_labels: np.ndarray,
    confirmed: np.ndarray,
    class_count: int,
) -> Annotations:
    """A row for each group, with the most frequent of its labels and of its review decisions."""
    shape = groups.max() + 1, class_count

    def count_votes(values: np.ndarray, weights: np.ndarray) -> csr_array:
        rows = values != UNLABELLED
        votes = csr_array((weights[rows].astype(np.float32), (groups[rows], values[rows])), shape)
        votes.eliminate_zeros()
        return votes

    decisions = _find_row_maxima(count_votes(labels, confirmed))
    votes = count_votes(original_labels, np.ones(len(groups)))
    majority = _find_row_maxima(votes)
    conflicts = count_votes(original_labels, original_labels != majority[groups]).sign()
    annotations = Annotations(majority, decisions, np.zeros(shape[0], bool), conflicts)
    current = annotations.current_labels
    return replace(annotations, unchecked=np.bincount(current)[current] < MIN_CLASS_SIZE)


def _find_row_maxima(votes: csr_array) -> np.ndarray:
    """The column of each row's maximum, or `NO_DECISION`. SciPy's `argmax` loops in Python."""
    rows, columns = votes.nonzero()
    order = np.lexsort((-votes.data, rows))
    nonempty = np.diff(votes.indptr) > 0
    maxima = np.full(len(nonempty), NO_DECISION)
    maxima[nonempty] = columns[order[votes.indptr[:-1][nonempty]]]
    return maxima


def impute_original_labels(
    embeddings: np.ndarray,
    labels: np.ndarray,
    confirmed: np.ndarray,
    groups: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Plausible labels from before a review, for when the real ones are lost.

    Reviews go through suspects, so confirmed rows are taken to have been wrong. They get the label
    of an unreviewed copy if there is one, or else a label drawn like the errors that remain.
    """
    class_count, unreviewed = labels.max() + 1, ~confirmed
    if confirmed.all() or not confirmed.any():
        return labels
    predicted = predict_nearest_mean(embeddings, labels)
    disagreeing = unreviewed & (predicted != labels)
    total_rate = min(
        (disagreeing | confirmed).mean(), _MAX_IMPUTED_RANDOM_FRACTION * (1 - 1 / class_count)
    )
    total_rate = max(total_rate, disagreeing.sum() / unreviewed.sum())
    wrong_fraction = (total_rate - disagreeing.mean()) / confirmed.mean()

    donors = np.flatnonzero(disagreeing)
    donors = donors[np.argsort(predicted[donors], kind="stable")]
    starts, stops = (np.searchsorted(predicted[donors], labels, side) for side in ("left", "right"))
    draws = rng.random((3, len(labels)))
    wrong = (labels + rng.integers(1, class_count, len(labels))) % class_count
    follows = (stops > starts) & (draws[0] < _PATTERN_FRACTION)
    wrong[follows] = labels[donors[(starts + draws[1] * (stops - starts)).astype(int)[follows]]]
    imputed = np.where(confirmed & (draws[2] < wrong_fraction), wrong, labels)

    by_group = np.empty(groups.max() + 1, labels.dtype)
    by_group[groups] = imputed
    by_group[groups[unreviewed]] = labels[unreviewed]
    return np.where(confirmed, by_group[groups], labels)
