"""Sets images of no class aside before an audit, and adds them to its result."""

from dataclasses import replace

import numpy as np

from keras_lnl.auditing.confidence_gate import GatedClassifier
from keras_lnl.auditing.dataset_audit import (
    MIN_ROWS_FOR_THREADS,
    audit_dataset,
    find_groups,
    get_review,
)
from keras_lnl.auditing.out_of_class import estimate_out_of_class
from keras_lnl.auditing.result import Audit
from keras_lnl.auditing.sub_clusters import find_sub_clusters
from keras_lnl.data.dataset import UNLABELLED, Dataset
from keras_lnl.estimators.duplicates import average_groups, renumber_groups
from keras_lnl.estimators.noise_matrix import MIN_CLASS_SIZE
from keras_lnl.utils.threads import limit_to_one_thread


def audit_with_out_of_class(data: Dataset, seed: int) -> Audit:
    """Finds the images of no class, audits the rest, and gates the classifier's confidence."""
    embeddings, groups = np.asarray(data.images), find_groups(data)
    labels = np.full(groups.max() + 1, UNLABELLED)
    labels[groups[data.labelled]] = data.labels[data.labelled]
    with limit_to_one_thread(when=len(data) < MIN_ROWS_FOR_THREADS):
        probability = estimate_out_of_class(average_groups(embeddings, groups), labels)
        if probability is None:
            result = audit_dataset(data, groups, seed)
        else:
            result = audit_with_known_out_of_class(data, groups, probability[groups], seed)

        quality, distinct = result.label_quality, np.unique(groups, return_index=True)[1]
        is_foreign = quality.out_of_class[distinct]
        # A class that has votes but is no row's consensus has no column.
        has_column = np.isin(quality.suggested[distinct], result._class_indices)
        rows = distinct[has_column & ~is_foreign], distinct[is_foreign]
        columns = np.searchsorted(result._class_indices, quality.suggested)
        gated = GatedClassifier.fit(result._classifier, embeddings, columns, *rows)
        # A wrong label is reported as such, and a reviewer has seen a confirmed image.
        is_candidate = data.labelled & ~quality.flagged & ~get_review(data)[0]
        clusters = find_sub_clusters(embeddings, np.where(is_candidate, data.labels, -1))
    return replace(
        result,
        label_quality=replace(quality, sub_clusters=clusters),
        _classifier=gated or result._classifier,
    )


def audit_with_known_out_of_class(
    data: Dataset, groups: np.ndarray, probability: np.ndarray, seed: int
) -> Audit:
    """Audits the rows whose out-of-class `probability` is at most 0.5, and flags the others."""
    probability = np.where(_get_exempt_mask(data, groups), 0, probability).astype(np.float32)
    inside = probability <= 0.5
    if len(np.unique(data.labels[inside & data.labelled])) < 2:
        return audit_dataset(data, groups, seed)
    kept = data if inside.all() else data.take(np.flatnonzero(inside))
    result = audit_dataset(kept, renumber_groups(groups[inside]), seed)

    outside = np.flatnonzero(~inside)
    predicted = np.empty((0, data.num_classes), np.float32)
    if len(outside):
        predicted = result.predict(data.images[outside])
    predictions = np.empty(len(data), result.held_out_predictions.dtype)
    predictions[inside], predictions[outside] = result.held_out_predictions, predicted.argmax(1)
    labelled, rows = data.labelled[outside], np.arange(len(outside))
    suggested = np.where(labelled, data.labels[outside], predictions[outside])
    suggested_probability = (1 - probability[outside]) * predicted[rows, suggested]
    losses = -np.log(predicted[rows, suggested] + 1e-20)
    predicted[rows[labelled], suggested[labelled]] = -1
    quality = result.label_quality.expand(
        data,
        inside,
        alternatives=predicted.argmax(axis=1),
        clean_probability=np.where(labelled, suggested_probability, np.nan),
        losses=np.where(labelled, losses, np.nan),
        suggested_probability=suggested_probability,
    )

    # For the lower bound, twice the expected number of those set aside belong after all.
    counts = np.array(quality.noise_rate_interval) * kept.labelled.sum()
    counts += (2 * probability[outside][labelled] - 1).sum(), labelled.sum()
    low, high = (counts / data.labelled.sum()).tolist()
    quality = replace(
        quality, noise_rate_interval=(low, high), out_of_class_probability=probability
    )
    return replace(result, label_quality=quality, held_out_predictions=predictions)


def _get_exempt_mask(data: Dataset, groups: np.ndarray) -> np.ndarray:
    """Confirmed rows and their copies, and the rows of classes that are too small to check."""
    rows = np.flatnonzero(data.labelled)
    distinct = rows[np.unique(groups[rows], return_index=True)[1]]
    sizes = np.bincount(data.labels[distinct], minlength=data.num_classes)
    is_rare = data.labelled & (sizes[data.labels] < MIN_CLASS_SIZE)
    return is_rare | (np.bincount(groups, get_review(data)[0]) > 0)[groups]
