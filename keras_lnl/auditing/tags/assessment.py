"""From the posterior of tags to their `TagQuality`, with the uncertainty of the noise rates."""

import numpy as np

from keras_lnl.auditing.label_quality import MAX_CONCLUSIVE_ERROR
from keras_lnl.auditing.tags.tag_quality import TagQuality
from keras_lnl.data.dataset import Dataset
from keras_lnl.data.label_encoding import format_first_values
from keras_lnl.estimators.tag_noise import MIN_TAG_COUNT, TagNoise

_Z_90 = 1.645
# A rate is a plateau of the link. Ambiguous scores never reach it, so the estimate extrapolates.
# This, times the cube of the ambiguity, is about the bias measured on weak features.
_EXTRAPOLATION_ERROR = 0.5


def assess_tags(data: Dataset, present_probability: np.ndarray, noise: TagNoise) -> TagQuality:
    """The quality of the tags of `data`, given their `(N, C)` posterior."""
    wrong_rate = float(np.abs(present_probability - data.labels).mean(dtype=np.float64))
    names = np.array(data.class_names, object)
    if noise.checked.any():
        present_rate = float(present_probability.mean(dtype=np.float64))
        missing_margin, spurious_margin = _compute_margins(noise, present_rate)
        margin = present_rate * missing_margin + (1 - present_rate) * spurious_margin
        # With the given values fixed, a higher rate also implies more entries that it applies to.
        margin /= max(1 - (noise.missing_rates + noise.spurious_rates)[noise.checked].mean(), 0.1)
        interval = max(wrong_rate - margin, 0.0), min(wrong_rate + margin, 1.0)
        conclusive = max(missing_margin, spurious_margin) <= MAX_CONCLUSIVE_ERROR
        warnings = [] if conclusive else [_describe_uncertainty(noise, missing_margin)]
        warnings += _describe_weak_tags(noise, names)
    else:
        interval, conclusive = (0.0, 0.5), False
        warnings = [
            "The audit is inconclusive, and flags nothing: no tag is both predictable from the "
            f"images and given to at least {MIN_TAG_COUNT} of them. More images, or a better "
            "frozen pretrained network, may help."
        ]
    return TagQuality(
        ids=data.ids,
        class_names=data.class_names,
        given=data.labels,
        present_probability=present_probability,
        missing_rates=noise.missing_rates,
        spurious_rates=noise.spurious_rates,
        noise_rate_interval=interval,
        conclusive=conclusive,
        warnings=tuple(warnings),
        confirmed=data.confirmed,
    )


def _compute_margins(noise: TagNoise, present_rate: float) -> tuple[float, float]:
    """Half of the 90% intervals of the mean missing rate and the mean spurious rate."""
    rates = np.array([noise.missing_rates, noise.spurious_rates])[:, noise.checked].mean(axis=1)
    # The low plateau has more entries, so a bias of the same number of entries is a smaller rate.
    bias = _EXTRAPOLATION_ERROR * noise.ambiguity**3 * np.array([1, present_rate])
    missing, spurious = np.hypot(_Z_90 * noise.errors * rates * (1 - rates), bias)
    return float(missing), float(spurious)


def _describe_uncertainty(noise: TagNoise, margin: float) -> str:
    rate = noise.missing_rates[noise.checked].mean()
    return (
        f"The audit is inconclusive: from {max(rate - margin, 0):.0%} to "
        f"{min(rate + margin, 1):.0%} of the tags that apply may be missing. In this data a hard "
        "image and a wrong tag look alike, so review from the top of the ranking. More images, or "
        "a better frozen pretrained network, would narrow the range."
    )


def _describe_weak_tags(noise: TagNoise, names: np.ndarray) -> list[str]:
    messages = []
    if rare := names[~noise.checked].tolist():
        messages.append(
            f"Tags that under {MIN_TAG_COUNT} images have, or lack, not counting copies, keep "
            f"their values unchecked: {format_first_values(rare)}."
        )
    if unpredictable := names[noise.checked & ~noise.predictable].tolist():
        messages.append(
            f"{len(unpredictable):,} tag(s) cannot be predicted from the images, so their flags "
            f"rest on the other tags' noise rates: {format_first_values(unpredictable)}."
        )
    return messages
