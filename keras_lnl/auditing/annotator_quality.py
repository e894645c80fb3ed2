"""How reliable each annotator is, and which classes they confuse."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class AnnotatorQuality:
    """An estimate for each of A annotators, in the order of `Votes.annotator_names`.

    Attributes:
        label_counts: The number of votes of each annotator.
        estimated_accuracy: The expected fraction of those votes that are right; NaN if none
            was audited.
        confusion_counts: Sparse, `(A, C * C)`. Column `i * C + j` is the expected number of images
            of class i that the annotator labelled j, for i other than j.
    """

    names: tuple[str, ...]
    label_counts: np.ndarray
    estimated_accuracy: np.ndarray
    confusion_counts: csr_array

    def get_confusions(self, index: int, limit: int = 5) -> list[tuple[int, int, float]]:
        """An annotator's most frequent errors, as `(true class, label, expected count)`."""
        matrix = self.confusion_counts
        cells = slice(*matrix.indptr[index : index + 2])
        columns, counts = matrix.indices[cells], matrix.data[cells]
        classes, labels = np.divmod(columns, math.isqrt(matrix.shape[1]))
        return [
            (int(classes[cell]), int(labels[cell]), float(counts[cell]))
            for cell in np.argsort(-counts, kind="stable")[:limit]
        ]

    def to_table(self) -> "pd.DataFrame":
        """The columns of annotators.csv, least accurate first."""
        import pandas as pd

        columns = {
            "annotator": pd.Series(self.names, dtype=object),
            "label_count": self.label_counts,
            "estimated_accuracy": self.estimated_accuracy,
        }
        table = pd.DataFrame(columns)
        return table.sort_values("estimated_accuracy", kind="stable", ignore_index=True)
