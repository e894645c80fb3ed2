"""How often each tag is missing and spurious, as told by held-out scores."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from keras_lnl.estimators.tag_sample import EntrySample

# A tag is checked if this many images have it and lack it.
MIN_TAG_COUNT = 10
# As z statistics. Below the pooled one, no tag is checked.
_MIN_TAG_SKILL, _MIN_POOLED_SKILL = 2.0, 4.0
_UNCHECKED_RATE_LOGIT = -40.0


@dataclass(frozen=True, eq=False)
class TagNoise:
    """The noise of C tags.

    Attributes:
        logits: Of each tag's missing and spurious rates, shape `(C, 2)`.
        errors: The standard errors of the means of those two columns.
        ambiguity: Of the probability that the scores put on present tags, the fraction that falls
            on absent ones. It is 0 for perfect scores and near 1 for useless ones.
        checked: False for a tag that keeps its given values. Its rates are 0.
        predictable: True for a tag whose given values the scores predict better than chance.
    """

    logits: np.ndarray
    errors: np.ndarray
    ambiguity: float
    checked: np.ndarray
    predictable: np.ndarray

    @property
    def missing_rates(self) -> np.ndarray:
        return expit(self.logits[:, 0]) * self.checked

    @property
    def spurious_rates(self) -> np.ndarray:
        return expit(self.logits[:, 1]) * self.checked


def estimate_tag_noise(
    standard_scores: np.ndarray,
    given: np.ndarray,
    sample: EntrySample,
    terms: list[np.ndarray],
    start: np.ndarray,
) -> TagNoise:
    """Fits the link from `(N, C)` scores of mean 0 and variance 1 to the boolean `given`.

    Args:
        terms: The constant term and the scores, at the entries of `sample`.
        start: The link's initial parameters.
    """
    counts = given.sum(axis=0)
    checked = np.minimum(counts, len(given) - counts) >= MIN_TAG_COUNT
    # The z statistic of the correlation between a tag's scores and its given values.
    skill = standard_scores.sum(axis=0, where=given) / np.sqrt(
        counts * (1 - counts / len(given)) + 1
    )
    predictable = skill >= _MIN_TAG_SKILL
    logits = np.full((len(counts), 2), _UNCHECKED_RATE_LOGIT)
    if skill[checked].sum() <= _MIN_POOLED_SKILL * np.sqrt(checked.sum()):
        return TagNoise(logits, np.full(2, np.inf), 1.0, checked & False, predictable)
    link = sample.fit_link(terms, start, checked)
    logits[checked] = link.parameters[:, :2]
    present = expit(link.parameters[:, 2:3] + link.parameters[:, 3:] * terms[1][checked])
    ambiguity = np.average(1 - present, weights=present * sample.weights[checked])
    return TagNoise(logits, link.pooled_errors[:2], float(ambiguity), checked, predictable)
