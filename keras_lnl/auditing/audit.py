"""Which labels look wrong, given an embedding of each image."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, overload

from keras_lnl.auditing.inputs import (
    convert_embeddings,
    make_dataset,
    make_tagged_dataset,
    make_voted_dataset,
)
from keras_lnl.auditing.result import Audit
from keras_lnl.auditing.screening import audit_with_out_of_class
from keras_lnl.auditing.tags.result import TagAudit
from keras_lnl.auditing.tags.tag_audit import audit_tags
from keras_lnl.data.dataset import Dataset
from keras_lnl.errors import InputError


@overload
def audit(
    embeddings: Any, labels: Any, *, multi_label: Literal[True], **options: Any
) -> TagAudit: ...


@overload
def audit(
    embeddings: Any, labels: Any = None, *, multi_label: Literal[False] = False, **options: Any
) -> Audit: ...


def audit(  # type: ignore[misc]  # The overloads abbreviate the options.
    embeddings: Any,
    labels: Any = None,
    *,
    annotations: Any = None,
    multi_label: bool = False,
    ids: Any = None,
    class_names: Sequence[str] | None = None,
    confirmed: Any = None,
    original_labels: Any = None,
    seed: int = 0,
) -> Audit | TagAudit:
    """Finds the wrong labels, without being told how many there are or of what kind.

    Args:
        embeddings: A vector for each image from any pretrained network, shape `(N, D)`.
        labels: N integers or names. With `class_names`, integers are indices into it. None, NaN
            or -1 is an image without a label, which gets a suggested one.
        annotations: Instead of `labels`, a table of votes with the columns id, annotator and label.
            Without the annotator column, the votes are anonymous.
        multi_label: Whether `labels` is an `(N, C)` matrix of 0 and 1, with a column for each tag.
            `confirmed` and `original_labels` then have that shape too.
        ids: What to call each row in the label table. By default its index.
        class_names: The classes in order. By default those that occur, sorted.
        confirmed: N booleans, true where a person has checked the label. With `annotations`,
            `labels` holds those rows' classes.
        original_labels: The N labels before that review. Without them, confirmed rows are assumed
            to have been suspects.
        seed: Chooses the kernel's landmarks.
    """
    if annotations is not None:
        if multi_label or original_labels is not None:
            name = "multi_label" if multi_label else "original_labels"
            raise InputError(f"`{name}` cannot be combined with `annotations`.")
        data = make_voted_dataset(embeddings, annotations, labels, ids, class_names, confirmed)
        return audit_embeddings(data, seed)
    arguments = embeddings, labels, ids, class_names, confirmed, original_labels
    if multi_label:
        return audit_tags(make_tagged_dataset(*arguments), seed)
    return audit_embeddings(make_dataset(*arguments), seed)


def audit_embeddings(data: Dataset, seed: int) -> Audit:
    """`audit`, for a single-label data set whose `images` are embeddings."""
    labels = data.labels[data.labelled]
    if not len(labels):
        raise InputError("No image has a label. Label some images of at least two classes.")
    if (labels == labels[0]).all():
        raise InputError(
            f"Every label is {data.class_names[labels[0]]!r}. Give at least two classes."
        )
    data = replace(data, images=convert_embeddings(data.images[:]))
    result = audit_with_out_of_class(data, seed)
    for message in result.warnings:
        warnings.warn(message, stacklevel=3)
    return result
