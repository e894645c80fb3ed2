"""The probability that each tag applies, from held-out scores and the given tags.

An entry is a pair of an image and a tag, and its true value is a hidden binary state. Three links
are fitted to the given values, each with more terms than the last:

1. The entry's own score. Only this link estimates the noise rates: with the other given tags as
   terms, a limit on the number of tags per image would be mistaken for missing tags.
2. The other tags' probabilities too. This is the classifier for new images.
3. The other tags' given values too. This is the prior against which a given value is judged.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from keras_lnl.estimators.tag_context import (
    compute_sole_tag_probability,
    estimate_couplings,
    sum_other_tags,
)
from keras_lnl.estimators.tag_noise import TagNoise, estimate_tag_noise
from keras_lnl.estimators.tag_sample import EntrySample


@dataclass(frozen=True, eq=False)
class TagLabels:
    """What is known about each entry. All arrays have shape `(N, C)`.

    Attributes:
        given: The current values, 0 or 1.
        confirmed: True where `given` is known to be right.
        original: The values before the review, from which the noise is estimated.
        conflicts: True where copies of the image were given both values.
    """

    given: np.ndarray
    confirmed: np.ndarray | None = None
    original: np.ndarray | None = None
    conflicts: np.ndarray | None = None

    @cached_property
    def observed(self) -> np.ndarray:
        return (self.given if self.original is None else self.original).astype(bool)

    def compute_posterior(self, logits: np.ndarray, rate_logits: np.ndarray) -> np.ndarray:
        """Bayes' rule, for `(C, 2)` logits of the missing and spurious rates."""
        missing, spurious = expit(rate_logits.T)
        positive, negative = np.log(
            [(1 - missing) / spurious, missing / (1 - spurious)], dtype="f4"
        )
        evidence = np.where(self.observed, positive, negative)
        if self.conflicts is not None:
            np.copyto(evidence, positive + negative, where=self.conflicts)
        posterior = expit(np.add(evidence, logits, out=evidence), out=evidence)
        if self.confirmed is not None:
            np.copyto(posterior, self.given, where=self.confirmed)
        return posterior


@dataclass(frozen=True, eq=False)
class TagCalibration:
    """From scores to logits: `scores * slopes[1] + biases[1] + context * sum_other_tags(p)`.

    Here `p = sigmoid(scores * slopes[0] + biases[0])`, and every vector has a value for each tag.
    """

    slopes: np.ndarray
    biases: np.ndarray
    context: np.ndarray

    def compute_logits(self, scores: np.ndarray) -> np.ndarray:
        others = sum_other_tags(expit(scores * self.slopes[0] + self.biases[0]))
        return scores * self.slopes[1] + self.biases[1] + self.context * others


@dataclass(frozen=True, eq=False)
class TagPosterior:
    """The result of `infer_tags`.

    Attributes:
        prior_logits: The log-odds of each entry without its own given value, shape `(N, C)`.
        present_probability: The probability with it.
        loss: The mean negative log-likelihood of a given value.
    """

    prior_logits: np.ndarray
    present_probability: np.ndarray
    noise: TagNoise
    calibration: TagCalibration
    loss: float

    @property
    def prior_probability(self) -> np.ndarray:
        return expit(self.prior_logits)


def infer_tags(
    scores: np.ndarray, labels: TagLabels, noise: TagNoise | None = None
) -> TagPosterior:
    """Calibrates any real `(N, C)` scores that did not see their own row's tags.

    Args:
        noise: By default it is estimated.
    """
    scores = np.nan_to_num(scores.astype(np.float32, copy=False), posinf=0, neginf=0)
    centre = scores.mean(axis=0, dtype=np.float64).astype(np.float32)
    scores -= centre
    scale = np.sqrt(np.einsum("nc,nc->c", scores, scores) / len(scores)) + np.float32(1e-6)
    scores /= scale
    sample = EntrySample(scores, labels.observed)
    terms = [np.ones_like(sample.weights), sample.take(scores)]
    frequency = (labels.observed.sum(axis=0) + 0.5) / (len(scores) + 1)
    start = np.stack(np.broadcast_arrays(-1, logit(frequency / 5), logit(frequency) - 1, 2), axis=1)
    noise = noise or estimate_tag_noise(scores, labels.observed, sample, terms, start)
    rate_logits = start[:, :2] = noise.logits

    parameters = sample.fit_link(terms, start).parameters
    bias, slope = parameters[:, 2:].T.astype(np.float32)
    # The (N, C) arrays are updated in place, since they set the peak memory of an audit.
    logits = scores * slope + bias
    residuals = labels.compute_posterior(logits, rate_logits)
    sole = compute_sole_tag_probability(residuals)
    sole -= sole.mean(axis=0)
    probabilities = expit(logits, out=logits)
    residuals -= probabilities

    others = sum_other_tags(probabilities)
    del logits, probabilities
    mean_others = others.mean(axis=0, dtype=np.float64).astype(np.float32)
    others -= mean_others
    terms.append(sample.take(others))
    parameters = sample.fit_link(terms, parameters).parameters
    # The calibration applies to the scores as they were passed, before standardisation.
    biases, slopes = np.array([[bias, parameters[:, 2]], [slope, parameters[:, 3]]])
    biases -= slopes * centre / scale
    biases[1] -= parameters[:, 4] * mean_others
    calibration = TagCalibration(
        *(each.astype(np.float32) for each in (slopes / scale, biases, parameters[:, 4]))
    )

    context = [sole, sum_other_tags(residuals), residuals @ estimate_couplings(residuals)]
    link = sample.fit_link([*terms, *map(sample.take, context)], parameters)
    logits, weights = residuals, link.parameters[:, 2:].T.astype(np.float32)
    logits[:] = weights[0]
    for term, weight in zip([scores, others, *context], weights[1:], strict=True):
        logits += np.multiply(term, weight, out=term)
    posterior = labels.compute_posterior(logits, rate_logits)
    posterior[:, ~noise.checked] = labels.given[:, ~noise.checked]
    return TagPosterior(logits, posterior, noise, calibration, link.loss)
