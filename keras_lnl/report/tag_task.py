"""The report's view of an audit in which an image has several tags."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from keras_lnl.auditing.tags.tag_quality import TagQuality
from keras_lnl.report.task import Task


@dataclass(frozen=True)
class TagStatistics:
    """One tag. The counts are of images: with the tag, and flagged to gain it or to lose it."""

    index: int
    image_count: int
    missing_count: int
    spurious_count: int
    missing_rate: float
    spurious_rate: float


class TagTask(Task):
    """A label is a set of tags, as `encode_tags` writes it."""

    name = "tag"

    def __init__(self, quality: TagQuality) -> None:
        super().__init__(quality)
        self.quality = quality
        self._present, self._flags = quality.given.astype(bool), quality.flagged
        self.flagged = self._flags.any(axis=1)
        self.clean_probability = quality.clean_probability.min(axis=1)
        self.strata = quality.clean_probability.argmin(axis=1)
        self.given = encode_tags(self._present)
        self.likely = encode_tags(self._present ^ self._flags)
        toggled = self._present.copy()
        toggled[np.arange(len(toggled)), self.strata] ^= True
        self.alternatives = encode_tags(toggled)
        confirmed = quality.confirmed
        self.confirmed = self._fill(None if confirmed is None else encode_tags(confirmed), "")

    def find_flags(self) -> dict[str, np.ndarray]:
        return {
            "missing_tag": (self._flags & ~self._present).any(axis=1),
            "spurious_tag": (self._flags & self._present).any(axis=1),
        }

    def get_evidence(self, row: int) -> dict[str, Any]:
        tags = np.union1d(np.flatnonzero(self._flags[row]), self.strata[row]).tolist()
        clean_probability = self.quality.clean_probability[row]
        return {"errorProbabilities": {t: round(1 - float(clean_probability[t]), 4) for t in tags}}

    def build_context(self) -> dict[str, Any]:
        spurious_counts = (self._flags & self._present).sum(axis=0)
        columns = (
            self._present.sum(axis=0),
            self._flags.sum(axis=0) - spurious_counts,
            spurious_counts,
            self.quality.missing_rates,
            self.quality.spurious_rates,
        )
        tags = [
            TagStatistics(index, *(column.item(index) for column in columns))
            for index in range(len(self.class_names))
        ]
        tags.sort(key=lambda tag: (-tag.missing_count - tag.spurious_count, -tag.missing_rate))
        return {"tags": tags, "histogram": None}


def encode_tags(matrix: np.ndarray) -> np.ndarray:
    """The indices of each row's nonzero columns as a string, such as "" or "3,17"."""
    rows, tags = np.nonzero(matrix)
    names = np.array([str(tag) for tag in range(matrix.shape[1])], object)[tags].tolist()
    offsets = np.searchsorted(rows, np.arange(len(matrix) + 1)).tolist()
    return np.array([",".join(names[start:end]) for start, end in pairwise(offsets)], object)
