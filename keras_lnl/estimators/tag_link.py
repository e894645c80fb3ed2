"""Logistic regression for each tag, through the noise of its given values.

`P(given) = spurious + (1 - missing - spurious) sigmoid(terms @ weights)`. The plateaus of this
curve are the two noise rates. Each tag's parameters have a Gaussian prior whose mean and variance
are estimated from all tags, so a rare tag takes the pooled values and a frequent one its own.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from keras_lnl.utils.chunks import iterate_chunks

# The prior on the pooled logits of the missing rate and the spurious rate.
_RATE_MEANS, _RATE_DEVIATIONS = logit([0.1, 0.01]), np.array([2.0, 3.0])
_POOLED_WEIGHT_DEVIATION = 5.0
# The variances between tags start here, and their prior counts as this many tags.
_RATE_VARIANCE, _WEIGHT_VARIANCE, _PRIOR_TAG_COUNT = 0.25, 0.5, 3
_MAX_STEP, _TOLERANCE, _MAX_ITERATIONS = 1.0, 0.03, 25


@dataclass(frozen=True, eq=False)
class TagLink:
    """The fit of C tags.

    Attributes:
        parameters: The logits of the two rates, then a weight for each term: shape `(C, 2 + K)`.
        pooled_errors: The standard errors of the means of the fitted parameters over all tags.
        loss: The mean negative log-likelihood of a given value.
    """

    parameters: np.ndarray
    pooled_errors: np.ndarray
    loss: float


def fit_tag_link(
    terms: np.ndarray,
    given: np.ndarray,
    entry_weights: np.ndarray,
    start: np.ndarray,
    *,
    fit_rates: bool,
) -> TagLink:
    """Fisher scoring of all tags at once, on M sampled entries of each.

    Args:
        terms: Float32, shape `(C, K, M)`.
        given: Booleans, shape `(C, M)`.
        entry_weights: The number of entries that each one represents, shape `(C, M)`.
        start: Initial parameters, shape `(C, 2 + K)`.
        fit_rates: If False, the rates keep their initial values.
    """
    tag_count, term_count, _ = terms.shape
    free = slice(0 if fit_rates else 2, None)
    top_means = np.r_[_RATE_MEANS, np.zeros(term_count)][free]
    top_deviations = np.r_[_RATE_DEVIATIONS, np.full(term_count, _POOLED_WEIGHT_DEVIATION)][free]
    initial_variances = np.repeat([_RATE_VARIANCE, _WEIGHT_VARIANCE], [2, term_count])[free]
    parameters = start.astype(float)
    values = parameters[:, free]
    means, variances = values.mean(axis=0), initial_variances + values.var(axis=0)
    last_steps, damping = np.zeros_like(values), np.ones((tag_count, 1))
    for _ in range(_MAX_ITERATIONS):
        loss, gradient, information = _differentiate(terms, given, entry_weights, parameters)
        precision = np.diag(1 / variances)
        covariance = np.linalg.inv(information[:, free, free] + precision)
        steps = np.matvec(covariance, gradient[:, free] - (values - means) / variances)
        # The Schur complement moves the means with the tags; alternating would converge slowly.
        gains = covariance @ precision
        mean_covariance = np.linalg.inv(
            (precision - precision @ gains).sum(axis=0) + np.diag(top_deviations**-2)
        )
        mean_step = mean_covariance @ (
            (values + steps - means).sum(axis=0) / variances
            - (means - top_means) / top_deviations**2
        )
        mean_step /= max(np.abs(mean_step).max() / _MAX_STEP, 1)
        steps += gains @ mean_step
        # Outliers make the Fisher information too small, and the steps then oscillate.
        is_reversed = np.vecdot(steps, last_steps)[:, None] < 0
        damping = np.where(is_reversed, damping / 2, np.minimum(1.5 * damping, 1))
        steps *= damping / np.maximum(np.abs(steps).max(axis=1, keepdims=True) / _MAX_STEP, 1)
        values += steps
        means, last_steps = means + mean_step * damping.mean(), steps
        scatter = (np.square(values - means) + np.diagonal(covariance, 0, 1, 2)).sum(axis=0)
        variances = (scatter + _PRIOR_TAG_COUNT * initial_variances) / (
            tag_count + _PRIOR_TAG_COUNT
        )
        if np.sqrt(np.square(steps).max(axis=1).mean()) < _TOLERANCE:
            break
    # The error of the tags' own mean, which is smaller than that of the mean of their prior.
    mean_gains = gains.mean(axis=0)
    pooled = covariance.mean(axis=0) / tag_count + mean_gains @ mean_covariance @ mean_gains.T
    return TagLink(parameters, np.sqrt(np.diag(pooled)), loss)


def _differentiate(
    terms: np.ndarray, given: np.ndarray, entry_weights: np.ndarray, parameters: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """The loss, and each tag's gradient and Fisher information of the log-likelihood."""
    loss, gradients, informations = 0.0, [], []
    for tags in iterate_chunks(len(terms), terms[0].size):
        values = parameters[tags].astype(np.float32)
        missing, spurious = expit(values[:, :1]), expit(values[:, 1:2])
        logits = (values[:, None, 2:] @ terms[tags])[:, 0]
        present, absent = expit(logits), expit(-logits)
        positive = (1 - missing) * present + spurious * absent + 1e-12
        negative = missing * present + (1 - spurious) * absent + 1e-12
        jacobian = np.concatenate(
            [
                (-missing * (1 - missing) * present)[:, None],
                (spurious * (1 - spurious) * absent)[:, None],
                ((1 - missing - spurious) * present * absent)[:, None] * terms[tags],
            ],
            axis=1,
        )
        weights, signed = entry_weights[tags], np.where(given[tags], positive, -negative)
        loss -= float((weights * np.log(np.abs(signed))).sum(dtype=np.float64))
        gradients.append((jacobian @ (weights / signed)[..., None])[..., 0])
        informations.append(jacobian * (weights / (positive * negative))[:, None] @ jacobian.mT)
    return (
        loss / float(entry_weights.sum()),
        np.concatenate(gradients),
        np.concatenate(informations),
    )
