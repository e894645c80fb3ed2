"""The likelihood of several votes for a row: a product of per-annotator confusion columns.

Annotator a votes at random with probability `s_a`, and otherwise by a pooled noise matrix. That
mixture is the mean of a Dirichlet prior on each row of the annotator's own confusion matrix:

    P(label j | class c, a) = (n_a[c, j] + w_a prior_a[c, j]) / (n_a[c] + w_a)

This is Dawid and Skene's model (1979) with shrinkage. Each vote is left out of its annotator's
expected counts n, and only the cells that some vote needs are stored.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.sparse import csr_array
from scipy.special import softmax

from keras_lnl.auditing.candidates import Candidates
from keras_lnl.data.votes import ANONYMOUS, Votes
from keras_lnl.estimators.noise_matrix import smooth_counts
from keras_lnl.utils.chunks import thin_rows

_MIN_ROUNDS, _MAX_ROUNDS, _TOLERANCE = 4, 12, 3e-4
_INITIAL_VOTE_LOG_ODDS = 3
# The choices for w, in votes. The last leaves the prior unchanged.
_PRIOR_WEIGHTS = np.array([3, 15, 75, 400, 1e7], np.float32)
# In nats: the evidence that an annotator needs for another w than suits them all.
_MIN_OWN_GAIN = 4
# The weight, in votes, of the mean s as a prior for each annotator's.
_RANDOM_RATE_PRIOR_VOTES = 2
_MIN_RANDOM_RATE = 0.002
_MIN_CELL_PROBABILITY = 0.02
# A Gaussian prior, which decides where no row has several votes.
_TYPICAL_CORRELATION, _CORRELATION_DEVIATION = 0.25, 0.25
# The next vote on an ambiguous image is less certain than its true class.
_CORRELATION_FRACTION = 0.8
_CALIBRATION_VOTES = 20_000


@dataclass(frozen=True, eq=False)
class VoteFit:
    """Each row's true class before and after its votes, and the noise matrix of an average vote."""

    prior: Candidates
    posterior: Candidates
    matrix: np.ndarray


class VoteModel:
    """Fits the annotators by expectation-maximisation.

    Args:
        prior: P(class | image) of each row.
        is_informative: True for the rows whose votes can be checked, against an image or each
            other. Only these estimate the annotators.
    """

    def __init__(self, votes: Votes, prior: Candidates, is_informative: np.ndarray) -> None:
        self._votes, self._prior, class_count = votes, prior, prior.class_count
        self._is_anonymous = votes.annotators == ANONYMOUS
        self._annotators = votes.annotators + 1  # Anonymous votes share the index 0.
        self._weights = (votes.counts * is_informative[votes.rows]).astype(np.float32)
        self._sum_rows = csr_array(
            (votes.counts.astype(np.float32), (votes.rows, np.arange(len(votes)))),
            (len(prior.classes), len(votes)),
        )
        classes = prior.classes[votes.rows].astype(np.int64)
        self._is_right = classes == votes.labels[:, None]
        self._pooled_cells = classes * class_count + votes.labels[:, None]
        self._own_rows = _compress_keys(self._annotators[:, None] * class_count + classes)
        self._own_cells = _compress_keys(self._own_rows * class_count + votes.labels[:, None])
        frequencies = np.bincount(votes.labels, votes.counts, class_count) + 1
        self._frequencies = (frequencies / frequencies.sum()).astype(np.float32)

    def fit(self) -> VoteFit:
        with np.errstate(divide="ignore"):  # A confirmed row allows one class.
            log_prior = np.log(self._prior.probabilities)
        log_likelihood = _INITIAL_VOTE_LOG_ODDS * (self._sum_rows @ self._is_right)
        posterior = softmax(log_prior + log_likelihood, axis=1)
        mass = self._compute_mass(posterior)
        matrix = self._estimate_matrix(mass)
        random_rates = self._estimate_rates((mass * ~self._is_right).sum(axis=1))
        for index in range(_MAX_ROUNDS):
            attentive, random = self._compute_mixture(matrix, random_rates)
            random_mass = mass * random / (attentive + random)
            matrix = self._estimate_matrix(mass - random_mass)
            random_rates = self._estimate_rates(random_mass.sum(axis=1))
            attentive, random = self._compute_mixture(matrix, random_rates)
            likelihood = self._add_own_counts(attentive + random, mass)
            log_likelihood = self._sum_rows @ np.log(likelihood)
            previous, posterior = posterior, softmax(log_prior + log_likelihood, axis=1)
            mass = self._compute_mass(posterior)
            change = np.abs(posterior - previous).sum() / len(posterior)
            if change < _TOLERANCE and index + 1 >= _MIN_ROUNDS:
                break
        posterior = self._calibrate(log_prior + log_likelihood, likelihood)
        return VoteFit(
            self._prior, replace(self._prior, probabilities=posterior), self._estimate_matrix(mass)
        )

    def _calibrate(self, logits: np.ndarray, likelihood: np.ndarray) -> np.ndarray:
        """The posterior, given that people and the classifier err on the same images.

        With a correlation r between the image and n votes, their evidence is divided by the design
        effect `1 + r n`. The estimate of r best predicts each vote from the rest of its row.
        """
        votes, vote_counts = self._votes, self._sum_rows.sum(axis=1)[:, None]
        entries = np.flatnonzero(vote_counts[votes.rows, 0] > 1)
        entries = thin_rows(entries, logits.shape[1], _CALIBRATION_VOTES)
        rows, likelihood = votes.rows[entries], likelihood[entries]
        held_out, other_counts = logits[rows] - np.log(likelihood), vote_counts[rows] - 1

        def compute_loss(correlation: float) -> float:
            posterior = softmax(held_out / (1 + correlation * other_counts), axis=1)
            penalty = ((correlation - _TYPICAL_CORRELATION) / _CORRELATION_DEVIATION) ** 2 / 2
            return penalty - votes.counts[entries] @ np.log(np.vecdot(posterior, likelihood))

        correlation = minimize_scalar(compute_loss, bounds=(0, 1), options={"xatol": 0.01}).x
        return softmax(
            logits / (1 + _CORRELATION_FRACTION * float(correlation) * vote_counts), axis=1
        )

    def _compute_mass(self, posterior: np.ndarray) -> np.ndarray:
        """Each vote's contribution to the expected counts, shape `(V, K)`."""
        return posterior[self._votes.rows] * self._weights[:, None]

    def _estimate_matrix(self, mass: np.ndarray) -> np.ndarray:
        class_count = self._prior.class_count
        counts = np.bincount(self._pooled_cells.ravel(), mass.ravel(), class_count**2)
        return smooth_counts(counts.reshape(class_count, class_count)).astype(np.float32)

    def _estimate_rates(self, events: np.ndarray) -> np.ndarray:
        """For each vote, the rate of `events` among its annotator's other votes."""
        mean = (events.sum() + 0.1) / (self._weights.sum() + 1)
        others = _sum_others(self._annotators, events) + _RANDOM_RATE_PRIOR_VOTES * mean
        rates = others / (_sum_others(self._annotators, self._weights) + _RANDOM_RATE_PRIOR_VOTES)
        return np.clip(rates, _MIN_RANDOM_RATE, 1 - _MIN_RANDOM_RATE)

    def _compute_mixture(
        self, matrix: np.ndarray, random_rates: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The probability of each vote by the pooled matrix, `(V, K)`, and at random, `(V, 1)`."""
        attentive = matrix.take(self._pooled_cells) * (1 - random_rates[:, None])
        return attentive, (random_rates * self._frequencies[self._votes.labels])[:, None]

    def _add_own_counts(self, prior: np.ndarray, mass: np.ndarray) -> np.ndarray:
        """The likelihood, with each annotator's w chosen by how well it predicts their votes."""
        counts, totals = _sum_others(self._own_cells, mass), _sum_others(self._own_rows, mass)
        cells = np.flatnonzero(mass > _MIN_CELL_PROBABILITY)
        annotators = self._annotators[cells // mass.shape[1]]
        cell_mass, count, total, mean = (each.take(cells) for each in (mass, counts, totals, prior))
        scores = np.empty((self._annotators.max() + 1, len(_PRIOR_WEIGHTS)))
        for column, weight in enumerate(_PRIOR_WEIGHTS):
            terms = cell_mass * np.log((count + weight * mean) / (total + weight))
            scores[:, column] = np.bincount(annotators, terms, len(scores))
        scores[:, scores[1:].sum(axis=0).argmax()] += _MIN_OWN_GAIN
        weights = _PRIOR_WEIGHTS[scores.argmax(axis=1)][self._annotators, None]
        # A row's anonymous votes would confirm each other, and they define the pooled matrix.
        weights[self._is_anonymous] = _PRIOR_WEIGHTS[-1]
        return (counts + weights * prior) / (totals + weights)


def _compress_keys(keys: np.ndarray) -> np.ndarray:
    """Equal keys as equal indices that are below the number of keys."""
    return keys if keys.max() < keys.size else np.unique(keys, return_inverse=True)[1]


def _sum_others(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each value, the sum of the other values that have its key."""
    sums = np.bincount(keys.ravel(), values.ravel()).astype(np.float32)
    return np.maximum(sums.take(keys) - values, 0)
