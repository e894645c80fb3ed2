"""Measures how foreign each row looks, given how foreign the other rows are believed to be.

Distance alone misses a cluster of foreign images, and mixed labels alone would condemn the
boundary between two classes, so there is evidence of both kinds. Every measure is relative to the
rows that seem to belong, which makes it comparable between data sets and networks.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logit
from sklearn.preprocessing import normalize

from keras_lnl.data.dataset import UNLABELLED
from keras_lnl.estimators.neighbours import search_neighbours
from keras_lnl.estimators.noise_matrix import smooth_counts
from keras_lnl.utils.chunks import iterate_chunks, thin_rows

_NEIGHBOUR_COUNT, _SEARCH_CANDIDATES = 32, 1000
# A neighbour's weight decays with its rank. Small clusters show at the first scale only.
_RANK_SCALES = 2, 6, 20
_MAX_SAMPLE_ROWS, _MAX_AXES = 5000, 100
_SUB_CLUSTER_ACCURACY = 0.85


class OutOfClassEvidence:
    """Call it repeatedly with the latest probabilities: each call also refines the class means.

    Args:
        embeddings: Shape `(N, D)`. They are not centred, since their mean depends on the foreign
            rows and would bring these closer to the classes.
        labels: Class indices, each of which occurs, or `UNLABELLED`.
    """

    def __init__(self, embeddings: np.ndarray, labels: np.ndarray) -> None:
        self._unit, self._labels = normalize(embeddings), labels
        self._labelled = (labels != UNLABELLED).astype(np.float32)
        self._class_count = labels.max() + 1
        self._frequencies = np.bincount(labels[labels != UNLABELLED]) / self._labelled.sum()
        self._neighbours, cosines = search_neighbours(
            self._unit, _NEIGHBOUR_COUNT, include_self=False, candidate_count=_SEARCH_CANDIDATES
        )
        self._distances = _convert_cosines(cosines)
        self._averages = [self._build_average(scale) for scale in _RANK_SCALES]
        self._purities = [self._measure_purity(average) for average in self._averages]
        # The weight of each row in the mean of its label's class.
        votes = self._averages[1] @ self._encode_labels(self._labelled)
        support = votes[np.arange(len(labels)), labels] / (self._averages[1] @ self._labelled + 0.1)
        self._reliability = self._labelled * (support**2 + 1e-3)

    @property
    def purity(self) -> float:
        """How much more than by chance two neighbours in a typical class share their label."""
        return float(np.quantile(self._averages[1] @ self._purities[1], 0.7))

    @property
    def agreeing_count(self) -> float:
        """The number of rows whose label was their predicted class in the last call."""
        return float(self._reliability.sum())

    def __call__(self, foreign: np.ndarray) -> dict[str, np.ndarray]:
        """Values of shape `(N,)` or `()`, from each row's probability of being `foreign`."""
        belongs, labelled, near = 1 - foreign, self._labelled, self._averages[1]
        by_mean, by_vote, first, second, to_foreign = self._classify_rows(foreign)
        agreements = [predicted == self._labels for predicted in (by_mean, by_vote)]
        self._reliability = labelled * np.mean(agreements, axis=0, dtype=np.float32).clip(0.01)
        ratios = [self._compute_log_ratio(predicted, belongs) for predicted in (by_mean, by_vote)]
        ratio = (ratios[0] + ratios[1]) / 2
        information = max(-np.average(ratio, weights=belongs * labelled), 0) + 0.15
        ratio /= information

        typical = belongs * (self._reliability + 1 - labelled)
        sample = thin_rows(np.arange(len(foreign)), 1, _MAX_SAMPLE_ROWS)

        def compute_quantiles(values: np.ndarray, *levels: float) -> np.ndarray:
            weights = typical[sample]
            return np.quantile(values[sample], levels, method="inverted_cdf", weights=weights)

        def standardize(values: np.ndarray) -> np.ndarray:
            low, median, high = compute_quantiles(values, 0.16, 0.5, 0.84)
            return np.arcsinh(2 * (values - median) / (high - low + 1e-6))

        def average_ratio(average: csr_array) -> np.ndarray:
            return (average @ ratio) / (average @ labelled + 0.05)

        (radius,) = compute_quantiles(first, 0.5)
        class_radii = (np.bincount(by_mean, typical * first) + 3 * radius) / (
            np.bincount(by_mean, typical) + 3
        )
        others = np.where((typical > 0.4)[self._neighbours], self._distances, np.inf)
        to_members = np.partition(others, 2, axis=1)[:, :3]
        to_members = np.minimum(to_members, 1.03 * self._distances[:, -1:]).mean(axis=1)
        distance, member_distance = standardize(first), standardize(to_members)
        attraction, surrounding = 3 * (first - to_foreign) / radius, near @ foreign
        typical_purity = max(np.average(self._purities[1], weights=belongs), 0) + 0.03
        evidence = {
            "label_by_mean": ratios[0],
            "label_by_vote": ratios[1],
            "distance": distance,
            "distance_ratio": 4 * np.log(first / radius),
            "distance_in_class": standardize(first / class_radii[by_mean]),
            "member_distance": member_distance,
            "local_distance": 5 * np.log(to_members / (near @ to_members)),
            "isolation": standardize(self._distances[:, :3].mean(axis=1)),
            "margin": standardize(second - first),
            "attraction": attraction.clip(-3, 3),
            "neighbour_distance": near @ distance,
            "neighbour_class": near @ (by_mean == by_vote),
            # Whether rows that look equally foreign have random labels.
            "labels_by_distance": _average_by_rank(ratio, labelled, distance + member_distance),
            "labels_by_attraction": _average_by_rank(ratio, labelled, attraction),
            "labels_by_belief": _average_by_rank(ratio, labelled, surrounding + 1e-4 * distance),
        }
        for scale, average, purity in zip(
            _RANK_SCALES, self._averages, self._purities, strict=True
        ):
            evidence[f"labels_{scale}"] = average_ratio(average)
            evidence[f"purity_{scale}"] = near @ purity / typical_purity
            evidence[f"belief_{scale}"] = logit((average @ foreign).clip(0.005, 0.995)) / 3
        return evidence | {
            "information": np.log(information),
            "accuracy": np.average(agreements[0], weights=belongs * labelled),
            "class_count": np.log(min(self._class_count, 50)) / 2,
            "class_size": np.log(min(belongs.sum() / self._class_count, 300)) / 2 - 2,
            "labelled": labelled.mean(),
            "foreign": logit(foreign.mean().clip(0.003, 0.5)) / 2,
            "clustering": foreign @ surrounding / (foreign.sum() + 0.5),
            "certainty": foreign @ foreign / (foreign.sum() + 0.5),
        }

    def measure_shared_label(self, found: np.ndarray) -> np.ndarray:
        """The log Bayes factor that a row and its `found` neighbours are all of the row's class,
        against their labels being random. It is 0 for an unlabelled row.
        """
        labels, neighbours = self._labels, self._neighbours
        counted = (found & (labels != UNLABELLED))[neighbours]
        same = (counted & (labels[neighbours] == labels[:, None])).sum(axis=1)
        chance = np.minimum(self._frequencies[labels], _SUB_CLUSTER_ACCURACY)
        factor = same * np.log(_SUB_CLUSTER_ACCURACY / chance)
        factor += (counted.sum(axis=1) - same) * np.log((1 - _SUB_CLUSTER_ACCURACY) / (1 - chance))
        return factor * self._labelled

    def compare_residuals(self, found: np.ndarray) -> float:
        """The `found` rows' median squared distance from the span of the class means, relative to
        that of the other rows. Those that are measured are left out of the means.
        """
        others = thin_rows(np.flatnonzero(~found)[::2], 1, _MAX_SAMPLE_ROWS)
        weights = self._reliability * ~found
        weights[others] = 0
        sums = self._encode_labels(weights).T @ self._unit
        axes = np.linalg.svd(sums, full_matrices=False)[2][:_MAX_AXES].T
        first, second = (
            np.median(1 - np.square(self._unit[rows] @ axes).sum(axis=1))
            for rows in (thin_rows(np.flatnonzero(found), 1, _MAX_SAMPLE_ROWS), others)
        )
        return float(first / max(second, 1e-6))

    def _build_average(self, scale: float) -> csr_array:
        """The `(N, N)` matrix that averages a value over each row's neighbours."""
        row_count, count = self._neighbours.shape
        weights = np.exp(-np.arange(count, dtype=np.float32) / scale)
        starts = np.arange(row_count + 1) * count
        parts = np.tile(weights / weights.sum(), row_count), self._neighbours.flatten(), starts
        return csr_array(parts, (row_count, row_count))

    def _encode_labels(self, weights: np.ndarray) -> csr_array:
        cells = np.arange(len(weights)), self._labels.clip(0)
        return csr_array((weights.astype(np.float32), cells), (len(weights), self._class_count))

    def _measure_purity(self, average: csr_array) -> np.ndarray:
        """The fraction of each row's pairs of neighbours that share a label, above chance."""
        votes = average @ self._encode_labels(self._labelled)
        own_pairs = average.power(2) @ self._labelled
        pairs = np.square(average @ self._labelled) - own_pairs
        chance = pairs * (self._frequencies @ self._frequencies)
        return (votes.power(2).sum(axis=1) - own_pairs - chance) / (pairs + 0.02)

    def _classify_rows(self, foreign: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each row's class by the nearest mean and by its neighbours' labels, and its distances to
        the two nearest class means and to the foreign rows' mean. The means leave the row out.
        """
        members = self._encode_labels(self._reliability * (1 - foreign) ** 2)
        sums = np.vstack([members.T @ self._unit, foreign**2 @ self._unit])
        votes = self._averages[1] @ members
        classes, distances = np.empty((2, len(foreign)), int), np.empty((3, len(foreign)), "f")
        for rows in iterate_chunks(len(foreign), len(sums)):
            own = np.c_[members[rows].toarray(), foreign[rows] ** 2]
            products = self._unit[rows] @ sums.T
            squared_norms = np.vecdot(sums, sums) + own * (own - 2 * products)
            to_means = _convert_cosines((products - own) / np.sqrt(squared_norms.clip(0) + 1e-6))
            to_classes = to_means[:, :-1]
            # The distance breaks ties, as among unlabelled neighbours.
            counts = votes[rows].toarray() - 0.01 * to_classes
            classes[:, rows] = to_classes.argmin(axis=1), counts.argmax(axis=1)
            distances[:, rows] = *np.partition(to_classes, 1, axis=1)[:, :2].T, to_means[:, -1]
        return *classes, *distances

    def _compute_log_ratio(self, predicted: np.ndarray, belongs: np.ndarray) -> np.ndarray:
        """log P(label | out of class) - log P(label | predicted class), or 0 without a label."""
        count, labels = self._class_count, self._labels.clip(0)
        counts = np.bincount(predicted * count + labels, belongs * self._labelled, count**2)
        matrix = smooth_counts(counts.reshape(count, count))
        ratio = np.log(self._frequencies[labels] / (matrix[predicted, labels] + 1e-6))
        return ratio.clip(-4, 4) * self._labelled


def _convert_cosines(cosines: np.ndarray) -> np.ndarray:
    """The distances between unit vectors."""
    return np.sqrt(np.maximum(2 - 2 * cosines, 1e-8))


def _average_by_rank(values: np.ndarray, counts: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The mean of `values` over rows of similar rank, in a window that is narrow at high scores."""
    order, ranks = np.argsort(-scores), np.arange(len(scores))
    starts, stops = ranks // 2, np.minimum(ranks * 13 // 10 + 10, len(scores))
    totals, sizes = (np.r_[0, np.cumsum(each[order], dtype=float)] for each in (values, counts))
    means = np.empty(len(scores))
    means[order] = (totals[stops] - totals[starts]) / (sizes[stops] - sizes[starts] + 3)
    return means
