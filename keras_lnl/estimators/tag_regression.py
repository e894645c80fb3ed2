"""Learns a kernel classifier for every tag and the tags' noise together, from fixed features.

Each round of expectation-maximisation regresses the tags' posterior on the features, leaving each
row out, and infers the posterior again from those scores. All tags share one factorisation.
"""

import time
from dataclasses import dataclass

import numpy as np

from keras_lnl.estimators.kernel_features import KernelFeatures, get_landmark_count
from keras_lnl.estimators.ridge import LeaveOneOutRidge
from keras_lnl.estimators.tag_posterior import TagCalibration, TagLabels, TagPosterior, infer_tags
from keras_lnl.utils.chunks import iterate_chunks, thin_rows

_LANDMARKS, _ROUNDS, _MAX_SAMPLE_ROWS = 500, 3, 10_000
# Cleaner targets need a smaller penalty. But the smaller it is, the more a row's own tags reach
# its held-out scores through its neighbours' posteriors.
_MAX_LEVEL_DECREASE = 2
# The posterior is partly the last round's prediction. This, times the sum of a tag's rates,
# amplifies the part due to the labels.
_OVER_RELAXATION = 2.0


@dataclass(frozen=True, eq=False)
class TagClassifier:
    """Embeddings to a logit for each tag: kernel features, ridge scores, calibration."""

    features: KernelFeatures
    weights: np.ndarray
    bias: np.ndarray
    calibration: TagCalibration

    def compute_logits(self, embeddings: np.ndarray) -> np.ndarray:
        scores = self.features.project(embeddings, self.weights) + self.bias
        return self.calibration.compute_logits(scores)


def regress_tags(
    embeddings: np.ndarray,
    labels: TagLabels,
    rng: np.random.Generator,
    *,
    rounds: int = _ROUNDS,
    min_landmarks: int = _LANDMARKS,
) -> tuple[TagPosterior, TagClassifier, list[dict[str, float | str]]]:
    """The posterior, the classifier and a row of history for each round.

    Args:
        embeddings: Float32, shape `(N, D)`.
    """
    started, (row_count, tag_count) = time.perf_counter(), labels.given.shape
    features = KernelFeatures.fit(embeddings, get_landmark_count(tag_count, min_landmarks), rng)
    ridge = LeaveOneOutRidge(features(embeddings))
    sample = thin_rows(np.arange(row_count), tag_count, _MAX_SAMPLE_ROWS)
    targets, levels, noise = labels.given.astype(np.float32), None, None
    history: list[dict[str, float | str]] = []
    for index in range(rounds):
        fit = ridge.fit(targets, levels, sample)
        levels = levels or range(max(fit.level - _MAX_LEVEL_DECREASE, 0), fit.level + 1)
        for rows in iterate_chunks(row_count, tag_count):
            targets[rows] = fit.predict_held_out(rows)
        posterior = infer_tags(targets, labels, noise)
        # Only the first scores are free of their own row's tags, so later rounds keep their rates.
        noise, now = posterior.noise, time.perf_counter()
        trusted = float(np.mean((posterior.present_probability > 0.5) == labels.given))
        timing = {"epoch": index, "seconds": now - started}
        history.append({**timing, "phase": "em", "loss": posterior.loss, "trusted_share": trusted})
        started = now
        if index < rounds - 1:
            targets = _compute_targets(posterior)
            del posterior
    return posterior, TagClassifier(features, fit.weights, fit.bias, posterior.calibration), history


def _compute_targets(posterior: TagPosterior) -> np.ndarray:
    noise = np.float32(posterior.noise.missing_rates + posterior.noise.spurious_rates)
    targets = posterior.present_probability - posterior.prior_probability
    targets *= _OVER_RELAXATION * noise
    targets += posterior.present_probability
    return targets
