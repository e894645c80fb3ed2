"""Decides which training images are relabelled and which are removed."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_lnl.data.images.decoding import UnreadableImageError, read_image
from keras_lnl.data.images.file_index import DiskFiles, ImageFileIndex
from keras_lnl.data.label_encoding import UNLABELLED
from keras_lnl.data.label_overrides import LabelOverrides


@dataclass(frozen=True, eq=False)
class Findings:
    """A run's results for each of the N training images that its source has now.

    Attributes:
        audited: False for an image that the run did not have. It keeps its label.
        given: The labels that the run started from, which include those of its `--labels`.
            For tags, this and `suggested` have shape `(N, C)`.
        clean_probability: For tags, the lowest of an image. 0 without a label.
        exclusion_reasons: Why the run suggests leaving an image out, or "".
        excluded_earlier: True where the run's own `--labels` excluded the image.
        groups: The duplicate group, or -1.
        leaks: The id of a copy in a held-out set, or "".
    """

    audited: np.ndarray
    given: np.ndarray
    suggested: np.ndarray
    clean_probability: np.ndarray
    exclusion_reasons: np.ndarray
    excluded_earlier: np.ndarray
    groups: np.ndarray
    leaks: np.ndarray


@dataclass(frozen=True, eq=False)
class Corrections:
    """The outcome for each of the N images of one split, whose source is `index`.

    Attributes:
        is_suggested: In the shape of `labels`. True where the run chose it, and not a person.
        resolved: True where the label is to replace the image's votes.
        reasons: Why an image is removed.
        duplicate_of: The id of the copy on account of which an image is removed, or "".
    """

    index: ImageFileIndex
    labels: np.ndarray
    is_suggested: np.ndarray
    resolved: np.ndarray
    removed: np.ndarray
    reasons: np.ndarray
    duplicate_of: np.ndarray

    @classmethod
    def from_review(cls, index: ImageFileIndex, review: LabelOverrides) -> Self:
        labels, count = review.labels.copy(), len(index.ids)
        if not index.multi_label:  # A label is replaced, but never removed.
            labels = np.where(labels == UNLABELLED, index.labels, labels)
        return cls(
            index,
            labels,
            is_suggested=np.zeros(labels.shape, bool),
            resolved=_reduce_rows(review.decided | (labels != index.labels)),
            removed=review.excluded.copy(),
            reasons=np.full(count, "review", object),
            duplicate_of=np.full(count, "", object),
        )

    @cached_property
    def changed(self) -> np.ndarray:
        """True for each image whose label or tags differ from the source's."""
        return _reduce_rows(self.labels != self.index.labels)

    def remove_rows(self, mask: np.ndarray, reason: Any, duplicate_of: Any = "") -> None:
        """A row that is already removed keeps its reason. Values are scalars or have shape (N,)."""
        mask = mask & ~self.removed
        self.removed[mask] = True
        np.copyto(self.reasons, reason, where=mask)
        np.copyto(self.duplicate_of, duplicate_of, where=mask)


def decide_corrections(
    train: ImageFileIndex, findings: Findings, review: LabelOverrides, *, suggestions: bool
) -> Corrections:
    """Applies the review, then the suggestions, then removes leaks and extra exact copies."""
    corrections = Corrections.from_review(train, review)
    is_reviewed = _reduce_rows(review.decided)
    if suggestions:
        applies = ~review.decided & (findings.suggested != review.labels)
        corrections.labels[applies] = findings.suggested[applies]
        corrections.is_suggested[applies] = True
        corrections.resolved[findings.audited] = True
    corrections.remove_rows(findings.excluded_earlier & ~is_reviewed, "review")
    reasons = findings.exclusion_reasons
    corrections.remove_rows(suggestions & ~is_reviewed & (reasons != ""), reasons)
    corrections.remove_rows(findings.leaks != "", "leak", findings.leaks)
    if isinstance(files := train.files, DiskFiles):
        exists = [Path(files.root, path).is_file() for path in files.paths]
        corrections.remove_rows(np.logical_not(exists), "unreadable")

    # The run has decoded the other images, and has put every exact copy in a group.
    rows = np.flatnonzero(~corrections.removed & ((findings.groups >= 0) | ~findings.audited))
    digests = _compute_pixel_digests(train, rows.tolist())
    unreadable = np.zeros(len(train.ids), bool)
    unreadable[[row for row in rows if row not in digests]] = True
    corrections.remove_rows(unreadable, "unreadable")
    kept_rows: dict[bytes, int] = {}
    kept_ids = np.full(len(train.ids), "", object)
    for row in sorted(digests, key=lambda i: (~is_reviewed[i], -findings.clean_probability[i])):
        if (kept := kept_rows.setdefault(digests[row], row)) != row:
            kept_ids[row] = str(train.ids[kept])
    corrections.remove_rows(kept_ids != "", "exact_copy", kept_ids)
    return corrections


def _reduce_rows(mask: np.ndarray) -> np.ndarray:
    """For a mask in the shape of the labels, whether any entry of each image is True."""
    return mask.reshape(len(mask), -1).any(axis=1)


def _compute_pixel_digests(train: ImageFileIndex, rows: list[int]) -> dict[int, bytes]:
    """A digest of each readable image, at its full size."""
    digests = {}
    for row, file in zip(rows, train.files.open_files(rows), strict=True):
        try:
            pixels = read_image(file)
        except UnreadableImageError:
            continue
        digests[row] = hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).digest()
    return digests
