"""Which tags look missing or spurious, given an embedding of each image."""

import warnings

import numpy as np
import psutil
from scipy.special import logit

from keras_lnl.auditing.dataset_audit import MIN_ROWS_FOR_THREADS
from keras_lnl.auditing.inputs import convert_embeddings
from keras_lnl.auditing.tags.assessment import assess_tags
from keras_lnl.auditing.tags.result import TagAudit
from keras_lnl.auditing.tags.tag_quality import TagQuality
from keras_lnl.data.dataset import Dataset
from keras_lnl.errors import InputError
from keras_lnl.estimators.duplicates import average_groups, find_duplicate_groups
from keras_lnl.estimators.tag_posterior import TagLabels, infer_tags
from keras_lnl.estimators.tag_regression import regress_tags
from keras_lnl.utils.threads import limit_to_one_thread


def audit_tags(data: Dataset, seed: int) -> TagAudit:
    """`audit`, for a multi-label data set whose `images` are embeddings."""
    if not data.labels.any():
        raise InputError("No image has a tag. Give each image the tags that apply to it.")
    embeddings = convert_embeddings(data.images[:])
    _check_memory(len(data), data.num_classes, embeddings.shape[1])
    labels = _get_tag_labels(data)
    with limit_to_one_thread(when=len(data) < MIN_ROWS_FOR_THREADS):
        tag_sets = np.unique(np.packbits(labels.observed, axis=1), axis=0, return_inverse=True)[1]
        groups = find_duplicate_groups(embeddings, tag_sets)
        if not groups.any():
            raise InputError("There is only one distinct image. Give at least two.")
        posterior, classifier, history = regress_tags(
            average_groups(embeddings, groups),
            _merge_copies(labels, groups),
            np.random.default_rng(seed),
        )
    present_probability = posterior.present_probability[groups]
    is_kept = ~posterior.noise.checked | (False if data.confirmed is None else data.confirmed)
    np.copyto(present_probability, data.labels, where=is_kept)
    result = TagAudit(assess_tags(data, present_probability, posterior.noise), history, classifier)
    for message in result.warnings:
        warnings.warn(message, stacklevel=3)
    return result


def audit_held_out_tags(data: Dataset, probabilities: np.ndarray) -> TagQuality:
    """Audits tags with the `(N, C)` predictions of a model that never saw them."""
    posterior = infer_tags(logit(np.clip(probabilities, 1e-6, 1 - 1e-6)), _get_tag_labels(data))
    return assess_tags(data, posterior.present_probability, posterior.noise)


def _check_memory(row_count: int, tag_count: int, width: int) -> None:
    # Per row: the features, and nine values for each tag. Per tag: its sample and its couplings.
    required = 4 * row_count * (2 * width + 2000 + 9 * tag_count)
    required += tag_count * (250_000 + 60 * tag_count)
    if required > (available := psutil.virtual_memory().available):
        raise InputError(
            f"{row_count:,} images with {tag_count:,} tags need about {required / 1e9:,.1f} GB of "
            f"memory, but {available / 1e9:,.1f} GB are available. Audit fewer tags at a time."
        )


def _get_tag_labels(data: Dataset) -> TagLabels:
    if data.confirmed is None or data.original_labels is None:
        return TagLabels(data.labels, data.confirmed)
    original = np.where(data.confirmed, data.original_labels, data.labels)
    return TagLabels(data.labels, data.confirmed, original)


def _merge_copies(labels: TagLabels, groups: np.ndarray) -> TagLabels:
    """A row for each group, in which a value counts once, however many copies have it."""
    if groups.max() + 1 == len(groups):
        return labels
    fractions = average_groups(labels.observed.astype(np.float32), groups)
    # A tie takes the first copy's value. To favour either would bias the rates.
    first_rows = np.unique(groups, return_index=True)[1]
    majority = np.where(np.isclose(fractions, 0.5), labels.observed[first_rows], fractions > 0.5)
    conflicts = (fractions > 0) & ~np.isclose(fractions, 1, atol=1e-4)
    if labels.confirmed is None:
        return TagLabels(majority, conflicts=conflicts)
    decisions = average_groups(labels.confirmed * (labels.given - np.float32(0.5)), groups)
    given = np.where(decisions != 0, decisions > 0, majority)
    return TagLabels(given, decisions != 0, majority, conflicts)
