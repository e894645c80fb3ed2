"""What the votes and the images together say about the majority labels and the annotators."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.sparse import csr_array
from scipy.special import log_softmax, softmax

from keras_lnl.auditing.annotator_quality import AnnotatorQuality
from keras_lnl.auditing.candidates import Candidates
from keras_lnl.auditing.consensus import fit_votes
from keras_lnl.auditing.label_quality import LabelQuality
from keras_lnl.data.dataset import UNLABELLED, Dataset
from keras_lnl.data.votes import ANONYMOUS, Votes
from keras_lnl.estimators.ridge import Rows
from keras_lnl.utils.chunks import iterate_chunks, thin_rows

# Of the consensus's expected errors, the fraction that the noise rate may miscount.
_AMBIGUITY_MARGIN = 0.5
_NORMAL_QUANTILE = 1.645
_CALIBRATION_ROWS, _IMAGE_WEIGHT_DEVIATION = 10_000, 0.5
# The logits are sharpened on purpose, which an estimate above this must not undo.
_MIN_FULL_IMAGE_WEIGHT = 0.75
# One vote cannot overturn most rows. This fraction of their expected error orders them.
_TIE_BREAK_WEIGHT = 0.05
_MIN_CONFUSION_PROBABILITY = 0.01


class VoteAudit:
    """The steps before and after the classifier is fitted, for a data set that has `votes`."""

    def __init__(self, data: Dataset) -> None:
        assert data.votes is not None
        self._data, self._votes = data, data.votes
        self._vote_counts = np.bincount(data.votes.rows, data.votes.counts, len(data))
        self._votes_only = fit_votes(replace(data, confirmed=None)).posterior

    def make_consensus_dataset(self) -> Dataset:
        """One label for each row from the votes alone, to which the classifier is fitted."""
        data = self._data
        consensus = np.where(self._vote_counts, self._votes_only.find_most_probable(), UNLABELLED)
        labels = (
            consensus
            if data.confirmed is None
            else np.where(data.confirmed, data.labels, consensus)
        )
        if (labels == labels[0]).all():
            labels, consensus = data.labels, np.where(self._vote_counts, data.labels, UNLABELLED)
        return replace(data, labels=labels, original_labels=consensus, votes=None)

    def assess_labels(
        self, quality: LabelQuality, logits: np.ndarray, classes: np.ndarray, unchecked: np.ndarray
    ) -> LabelQuality:
        """The quality of the majority, from the votes and the held-out `logits` of `classes`.

        Args:
            quality: Of the labels of `make_consensus_dataset`.
            unchecked: True for the rows of classes that are too small for their logits to count.
        """
        data, class_count = self._data, self._data.num_classes
        sizes = data.count_labels() + 1
        log_frequencies = np.log(sizes / sizes.sum(), dtype=np.float32)

        def get_prior(rows: Rows, weight: float) -> np.ndarray:
            # A class that is no row's consensus has no logit, and only its frequency.
            log_prior = np.tile(log_frequencies, (len(unchecked[rows]), 1))
            log_prior[:, classes] += weight * (
                log_softmax(logits[rows], axis=1) - log_prior[:, classes]
            )
            log_prior[unchecked[rows]] = 0
            return softmax(log_prior, axis=1)

        weight = self._estimate_image_weight(get_prior, 1 / sizes)
        fit = fit_votes(data, lambda rows: get_prior(rows, weight))
        posterior = fit.posterior
        clean, consensus = posterior.get_probability(data.labels), posterior.find_most_probable()
        others = np.where(posterior.classes == data.labels[:, None], -1, posterior.probabilities)
        runner_up = replace(posterior, probabilities=others).find_most_probable()
        confidence = posterior.get_probability(consensus)
        cells = posterior.classes.astype(np.int64) * class_count + data.labels[:, None]
        counts = np.bincount(cells.ravel(), posterior.probabilities.ravel(), class_count**2)
        has_names = bool(self._votes.annotator_names)
        return replace(
            quality,
            given=data.labels,
            alternatives=np.where(clean < 0.5, consensus, runner_up),
            clean_probability=clean,
            losses=-np.log(fit.prior.get_probability(data.labels) + 1e-20),
            counts=counts.reshape(class_count, class_count),
            noise_rate_interval=self._estimate_interval(quality, clean, confidence),
            suggested_probability=confidence,
            votes=self._votes,
            annotator_quality=assess_annotators(self._votes, posterior) if has_names else None,
            vote_priority=compute_vote_priority(posterior, fit.matrix),
        )

    def _estimate_image_weight(
        self, get_prior: Callable[[Rows, float], np.ndarray], inverse_sizes: np.ndarray
    ) -> float:
        """The exponent on the classifier's evidence that best predicts the votes.

        From one label a row, a weak classifier cannot be told from a sure one under heavy noise.
        """
        has_several = self._vote_counts > 1

        def estimate_weight(mask: np.ndarray) -> float:
            rows = thin_rows(np.flatnonzero(mask), len(inverse_sizes), _CALIBRATION_ROWS)
            likelihood = self._votes_only.take(rows).to_dense()
            likelihood[has_several[rows]] *= inverse_sizes  # The others had a uniform prior.

            def compute_loss(weight: float) -> float:
                penalty = ((weight - 1) / _IMAGE_WEIGHT_DEVIATION) ** 2 / 2
                evidence = np.vecdot(get_prior(rows, weight), likelihood)
                return penalty - np.log(evidence + 1e-30).sum()

            return float(minimize_scalar(compute_loss, bounds=(0, 1), options={"xatol": 0.01}).x)

        # Each estimate can be too low: extra votes go to the rows that the classifier disputes,
        # and a few of them leave the noise of the single votes unknown.
        weight = max(estimate_weight(has_several), estimate_weight(self._vote_counts > 0))
        return min(weight / _MIN_FULL_IMAGE_WEIGHT, 1.0)

    def _estimate_interval(
        self, quality: LabelQuality, clean: np.ndarray, confidence: np.ndarray
    ) -> tuple[float, float]:
        """Only the image checks a single vote, so such rows keep the uncertainty of `quality`."""
        single_fraction = np.mean(self._vote_counts == 1)
        offsets = np.subtract(quality.noise_rate_interval, quality.estimated_noise_rate)
        margin = _AMBIGUITY_MARGIN * np.mean(1 - confidence)
        margin += _NORMAL_QUANTILE * np.sqrt(clean @ (1 - clean) + 1) / len(clean)
        offsets = single_fraction * offsets + (1 - single_fraction) * np.array([-margin, margin])
        low, high = np.clip(1 - clean.mean(dtype=np.float64) + offsets, 0, 1).tolist()
        return low, high


def assess_annotators(votes: Votes, posterior: Candidates) -> AnnotatorQuality:
    named, class_count = votes.select(votes.annotators != ANONYMOUS), posterior.class_count
    annotator_count = len(votes.annotator_names)
    classes, probabilities = posterior.classes[named.rows], posterior.probabilities[named.rows]
    is_right = classes == named.labels[:, None]
    label_counts = np.bincount(named.annotators, minlength=annotator_count)
    right_counts = np.bincount(
        named.annotators, np.vecdot(probabilities, is_right), annotator_count
    )
    accuracy = np.where(label_counts, right_counts / np.maximum(label_counts, 1), np.nan)

    is_error = ~is_right & (probabilities > _MIN_CONFUSION_PROBABILITY)
    entries, columns = is_error[:, : posterior.individual_probabilities.shape[1]].nonzero()
    cells = classes[entries, columns].astype(np.int64) * class_count + named.labels[entries]
    confusion_counts = csr_array(
        (probabilities[entries, columns], (named.annotators[entries], cells)),
        (annotator_count, class_count**2),
    )
    return AnnotatorQuality(votes.annotator_names, label_counts, accuracy, confusion_counts)


def compute_vote_priority(posterior: Candidates, matrix: np.ndarray) -> np.ndarray:
    """The expected fall in each row's probability of error from one more vote drawn by `matrix`.

    That is `sum_j max_c q_c matrix[c, j] - max_c q_c`, for the posterior q.
    """
    probabilities, matrix = posterior.individual_probabilities, matrix.astype(np.float32)
    row_count, width = probabilities.shape
    priority = _TIE_BREAK_WEIGHT * (1 - probabilities.max(axis=1))
    for rows in iterate_chunks(row_count, width**2):
        classes, chunk = posterior.classes[rows, :width], probabilities[rows]
        joint = chunk[:, :, None] * matrix[classes[:, :, None], classes[:, None]]
        unchanged = joint[np.arange(len(chunk)), chunk.argmax(axis=1)]
        priority[rows] += (joint.max(axis=1) - unchanged).sum(axis=1)
    return priority
