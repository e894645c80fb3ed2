"""Audits with the features of a network that was trained on the very labels in question.

Leaving a row out of the audit's fit does not remove its label from features that have memorised
it. So the result is checked against an audit of the inputs themselves, which saw no label.
"""

from dataclasses import replace

import numpy as np

from keras_lnl.auditing.dataset_audit import audit_dataset, find_groups
from keras_lnl.auditing.label_quality import MAX_CONCLUSIVE_ERROR, LabelQuality
from keras_lnl.auditing.result import Audit
from keras_lnl.auditing.screening import audit_with_known_out_of_class
from keras_lnl.auditing.unlabelled import add_unlabelled_rows
from keras_lnl.data.dataset import UNLABELLED, Dataset, Images, drop_unlabelled
from keras_lnl.estimators.duplicates import merge_groups
from keras_lnl.estimators.pixel_descriptors import find_pixel_groups, pool_images
from keras_lnl.utils.chunks import iterate_chunks

_THUMBNAIL_VALUES = 200
_MAX_WIDTH = 1024
# With fewer flags than these, they do not show how often the inputs' audit is right.
_MIN_FLAGGED_FRACTION, _MIN_FLAGGED_COUNT = 0.05, 30
_MIN_STANDARD_ERRORS = 3
# Weak inputs overstate the noise rate by up to about this much. More suggests memorised labels.
_MAX_REFERENCE_EXCESS = 1 / 3


def audit_trained_features(
    data: Dataset,
    features: np.ndarray,
    seed: int,
    *,
    out_of_class_probability: np.ndarray | None = None,
) -> LabelQuality:
    """`features` has shape `(N, D)`, for the N images of `data`.

    Args:
        out_of_class_probability: Shape `(N,)`. The rows above 0.5 are set aside and flagged.
    """
    labelled, embedded = drop_unlabelled(data), replace(data, images=_limit_width(features))
    original = labelled.labels if labelled.original_labels is None else labelled.original_labels
    original = np.where(original == UNLABELLED, labelled.labels, original)
    pixel_groups = find_pixel_groups(labelled.images, original)

    def audit_vectors(vectors: Dataset) -> Audit:
        groups = merge_groups(find_groups(vectors), pixel_groups)
        if out_of_class_probability is None:
            return audit_dataset(vectors, groups, seed)
        probability = out_of_class_probability[data.labelled]
        return audit_with_known_out_of_class(vectors, groups, probability, seed)

    trained = audit_vectors(drop_unlabelled(embedded))
    thumbnails = _limit_width(_make_thumbnails(labelled.images))
    quality = _check_memorisation(
        trained.label_quality, audit_vectors(replace(labelled, images=thumbnails))
    )
    if data.labelled.all():
        return quality
    # Whichever audit judges the labels, the network's features suggest the missing ones.
    quality = add_unlabelled_rows(
        replace(trained, label_quality=quality), embedded, seed
    ).label_quality
    if out_of_class_probability is None or quality.out_of_class_probability is None:
        return quality
    probability = np.where(
        data.labelled, quality.out_of_class_probability, out_of_class_probability
    )
    return replace(quality, out_of_class_probability=probability)


def _check_memorisation(quality: LabelQuality, reference: Audit) -> LabelQuality:
    """The audit of the network's features, that of the inputs, or their mean."""
    estimate = quality.estimated_noise_rate
    low, high = reference.noise_rate_interval
    if reference.audit_conclusive:
        is_consistent = quality.conclusive and low <= estimate <= high
        return quality if is_consistent else reference.label_quality
    if quality.noise_rate_interval[1] < low:
        return reference.label_quality

    # Memorising only lowers the estimate, so the lower bound stands.
    hidden_rate = _estimate_hidden_noise(quality, reference)
    bounds = (
        quality.noise_rate_interval[0],
        max(quality.noise_rate_interval[1], estimate + hidden_rate),
    )
    if hidden_rate > MAX_CONCLUSIVE_ERROR:
        # Features that fit every label rank nothing, and the reference alone finds too much.
        quality = _average_estimates(quality, reference.label_quality)
    estimate = quality.estimated_noise_rate
    return replace(
        quality, noise_rate_interval=(min(bounds[0], estimate), min(max(bounds[1], estimate), 1.0))
    )


def _estimate_hidden_noise(quality: LabelQuality, reference: Audit) -> float:
    """An upper estimate of the fraction of rows whose wrong label the network has memorised.

    The reference agrees with a right label as often as with a right correction, and with a
    memorised label only by chance. So lower agreement on the unflagged rows counts the latter.
    That comparison can only clear the network. Otherwise the reference's upper bound applies.
    """
    flagged, estimate = quality.flagged, quality.estimated_noise_rate
    bound = reference.noise_rate_interval[1] - estimate
    has_flags = flagged.sum() >= max(_MIN_FLAGGED_COUNT, _MIN_FLAGGED_FRACTION * len(flagged))
    is_plausible = reference.estimated_noise_rate - estimate < _MAX_REFERENCE_EXCESS
    if not (has_flags and is_plausible) or flagged.all():
        return bound
    agrees = reference.held_out_predictions == quality.suggested
    corrected, kept = agrees[flagged], agrees[~flagged]
    error = np.sqrt(corrected.var() / len(corrected) + kept.var() / len(kept))
    skill = corrected.mean() - 1 / len(quality.class_names)
    if skill <= _MIN_STANDARD_ERRORS * error:
        return bound
    hidden_rate = max(corrected.mean() - kept.mean() + error, 0) / skill * (1 - estimate)
    return float(hidden_rate if hidden_rate <= MAX_CONCLUSIVE_ERROR else max(hidden_rate, bound))


def _average_estimates(first: LabelQuality, second: LabelQuality) -> LabelQuality:
    first_is_lower = first.clean_probability < second.clean_probability
    clean = (first.clean_probability + second.clean_probability) / 2
    confidence = np.where(
        first_is_lower,
        np.asarray(first.suggested_probability),
        np.asarray(second.suggested_probability),
    )
    return replace(
        first,
        alternatives=np.where(first_is_lower, first.alternatives, second.alternatives),
        clean_probability=clean,
        suggested_probability=np.where(clean < 0.5, np.minimum(confidence, 1 - clean), clean),
        counts=(first.counts + second.counts) / 2,
    )


def _make_thumbnails(images: Images) -> np.ndarray:
    if len(images.shape) != 4:
        return np.asarray(images[:], np.float32).reshape(len(images), -1)
    side = max(int(np.sqrt(_THUMBNAIL_VALUES / images.shape[3])), 1)
    height, width = (min(size, side) for size in images.shape[1:3])
    chunks = iterate_chunks(len(images), int(np.prod(images.shape[1:])))
    thumbnails = np.concatenate([pool_images(images[rows], height, width) for rows in chunks])
    return thumbnails.reshape(len(images), -1)


def _limit_width(vectors: np.ndarray) -> np.ndarray:
    """A random projection of wide vectors, since an audit's time is cubic in the width."""
    if vectors.shape[1] <= _MAX_WIDTH:
        return vectors
    shape = vectors.shape[1], _MAX_WIDTH
    return vectors @ np.random.default_rng(0).standard_normal(shape, np.float32)
