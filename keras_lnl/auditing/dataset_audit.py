"""The steps of an audit, on a `Dataset` of float32 embeddings in two or more classes."""

from dataclasses import replace

import numpy as np

from keras_lnl.auditing.annotations import NO_DECISION
from keras_lnl.auditing.grouping import annotate_groups, impute_original_labels
from keras_lnl.auditing.label_model import fit_label_model
from keras_lnl.auditing.label_quality import LabelQuality
from keras_lnl.auditing.memory import check_audit_memory
from keras_lnl.auditing.result import Audit
from keras_lnl.auditing.unlabelled import add_unlabelled_rows
from keras_lnl.auditing.vote_audit import VoteAudit
from keras_lnl.data.dataset import UNLABELLED, Dataset, drop_unlabelled
from keras_lnl.data.label_encoding import format_first_values
from keras_lnl.estimators.duplicates import average_groups, find_duplicate_groups, renumber_groups
from keras_lnl.estimators.noise_matrix import MIN_CLASS_SIZE
from keras_lnl.utils.threads import limit_to_one_thread

MIN_ROWS_FOR_THREADS = 5000
_CLEARED_PROBABILITY = 0.9


def find_groups(data: Dataset) -> np.ndarray:
    """The groups of copies among the embeddings. As the first step, it also checks the memory."""
    check_audit_memory(len(data), data.num_classes, data.images.shape[1], len(data.votes or ()))

    def find_labelled_groups(labelled: Dataset) -> np.ndarray:
        _, original, imputed = get_review(labelled)
        original = np.where(original == UNLABELLED, labelled.labels, original)
        return find_duplicate_groups(np.asarray(labelled.images), original, imputed)

    # Only equal labels make a loose link harmless, so each unlabelled row is its own group.
    groups = len(data) + np.arange(len(data))
    with limit_to_one_thread(when=len(data) < MIN_ROWS_FOR_THREADS):
        groups[data.labelled] = find_labelled_groups(drop_unlabelled(data))
    return renumber_groups(groups)


def get_review(data: Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which rows are confirmed, the labels before that, and where those labels are unknown."""
    confirmed = np.zeros(len(data), bool) if data.confirmed is None else data.confirmed
    if data.original_labels is None:
        return confirmed, data.labels, confirmed
    return confirmed, np.where(confirmed, data.original_labels, data.labels), confirmed & False


def audit_dataset(data: Dataset, groups: np.ndarray, seed: int) -> Audit:
    """Audits every row as a member of some class. Rows of one group are copies."""
    with limit_to_one_thread(when=len(data) < MIN_ROWS_FOR_THREADS):
        if data.labelled.all():
            return _audit_labelled(data, groups, seed)
        result = audit_dataset(drop_unlabelled(data), renumber_groups(groups[data.labelled]), seed)
        return add_unlabelled_rows(result, data, seed)


def _audit_labelled(data: Dataset, groups: np.ndarray, seed: int) -> Audit:
    embeddings, rng = np.asarray(data.images), np.random.default_rng(seed)
    vote_audit = None if data.votes is None else VoteAudit(data)
    single = data if vote_audit is None else vote_audit.make_consensus_dataset()
    confirmed, earlier_labels, imputed = get_review(single)
    # The model covers only the classes that occur.
    present = np.setdiff1d([single.labels, earlier_labels], UNLABELLED)
    labels = np.searchsorted(present, single.labels)
    original = np.where(
        earlier_labels == UNLABELLED, UNLABELLED, present.searchsorted(earlier_labels)
    )

    if imputed.any():
        original = impute_original_labels(embeddings, labels, confirmed, groups, rng)
    annotations = annotate_groups(groups, labels, original, confirmed, len(present))
    means, has_votes = average_groups(embeddings, groups), data.votes is not None
    model = fit_label_model(
        replace(data, labels=labels), groups, means, annotations, rng, keep_logits=has_votes
    )

    counts = np.zeros((data.num_classes, data.num_classes))
    counts[np.ix_(present, present)] = model.label_quality.counts
    rare = present[np.unique(annotations.current_labels[annotations.unchecked])]
    note = (
        f"Classes with under {MIN_CLASS_SIZE} images, not counting copies, keep their labels "
        f"unchecked: {format_first_values(data.class_names[index] for index in rare)}."
    )
    label_quality = replace(
        model.label_quality,
        given=data.labels,
        alternatives=present[model.label_quality.alternatives],
        counts=counts,
        notes=(note,) if len(rare) else (),
    )
    if vote_audit is not None and model.logits is not None:
        unchecked = annotations.unchecked[groups]
        label_quality = vote_audit.assess_labels(label_quality, model.logits, present, unchecked)
    elif confirmed.any() and not imputed.any() and len(np.setdiff1d(original, UNLABELLED)) > 1:
        before_review = replace(data, labels=earlier_labels, confirmed=None)
        earlier = audit_dataset(before_review, groups, seed)
        undecided = annotations.decisions[groups] == NO_DECISION
        label_quality = _keep_borderline_flags(label_quality, earlier.label_quality, undecided)
    return Audit(
        label_quality, model.history, present[model.predictions], model.classifier, present
    )


def _keep_borderline_flags(
    current: LabelQuality, earlier: LabelQuality, undecided: np.ndarray
) -> LabelQuality:
    """A suspect that nobody has looked at stays one, unless the review has clearly cleared it."""
    borderline = ~current.flagged & (current.clean_probability < _CLEARED_PROBABILITY)
    kept = undecided & earlier.flagged & borderline
    moved = current.clean_probability[kept] - earlier.clean_probability[kept]
    counts, given = current.counts.copy(), current.given[kept]
    np.add.at(counts, (given, given), -moved)
    np.add.at(counts, (earlier.alternatives[kept], given), moved)
    low, high = current.noise_rate_interval
    return replace(
        current,
        alternatives=np.where(kept, earlier.alternatives, current.alternatives),
        clean_probability=np.where(kept, earlier.clean_probability, current.clean_probability),
        suggested_probability=np.where(
            kept,
            np.asarray(earlier.suggested_probability),
            np.asarray(current.suggested_probability),
        ),
        counts=counts,
        noise_rate_interval=(low, min(high + float(moved.sum()) / len(kept), 1.0)),
    )
