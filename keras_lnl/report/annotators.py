"""The votes on each image, and the figures for each annotator, as the page's scripts read them."""

from typing import Any

import numpy as np

from keras_lnl.auditing.label_quality import LabelQuality
from keras_lnl.data.votes import Votes

MAX_CONFUSIONS = 3


class VoteIndex:
    """The votes by row."""

    def __init__(self, votes: Votes, row_count: int) -> None:
        self._offsets = np.searchsorted(votes.rows, np.arange(row_count + 1))
        self._columns = votes.labels, votes.annotators, votes.counts

    def get_votes(self, row: int) -> list[tuple[int, ...]]:
        """`(label, annotator, count)` for each of a row's votes."""
        entries = slice(*self._offsets[row : row + 2])
        return list(zip(*(each[entries].tolist() for each in self._columns), strict=True))

    def build_table(self) -> dict[str, Any]:
        """All votes by column. `lengths` is the number of entries for each row."""
        columns = [each.tolist() for each in self._columns]
        return {"lengths": np.diff(self._offsets).tolist(), "columns": columns}


def list_annotators(quality: LabelQuality) -> list[dict[str, Any]]:
    """The annotators who have votes. `disputedCount` counts those against the consensus."""
    votes, annotators = quality.votes, quality.annotator_quality
    if votes is None or annotators is None:
        return []
    is_disputed = votes.labels != quality.suggested[votes.rows]
    is_disputed &= (votes.annotators >= 0) & ~quality.out_of_class[votes.rows]
    disputed_counts = np.bincount(votes.annotators[is_disputed], minlength=len(annotators.names))
    return [
        {
            "index": index,
            "voteCount": int(annotators.label_counts[index]),
            "accuracy": round(float(annotators.estimated_accuracy[index]), 4),
            "disputedCount": int(disputed_counts[index]),
            "confusions": [
                (actual, label, round(count))
                for actual, label, count in annotators.get_confusions(index, MAX_CONFUSIONS)
                if round(count)
            ],
        }
        for index in np.flatnonzero(annotators.label_counts).tolist()
    ]
