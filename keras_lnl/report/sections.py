"""The gallery's sections, and the selection of the rows that it has room for."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

MAX_SUSPECTS = 1000


@dataclass(frozen=True, eq=False)
class Section:
    """The rows with one kind of issue. A row can be in several sections.

    Attributes:
        rows: In the order of display.
        candidates: Those of `rows` that may be selected, highest priority first.
        is_suspect: Whether "All suspects" lists them too.
    """

    rows: np.ndarray
    candidates: np.ndarray
    is_suspect: bool = True

    @classmethod
    def from_mask(cls, mask: np.ndarray, ranking: np.ndarray, strata: np.ndarray) -> Self:
        """Priority is round-robin over `strata`, so that one class does not use up the limit."""
        rows = ranking[mask[ranking]]
        return cls(rows, interleave_rows(rows, strata))


def choose_rows(
    sections: dict[str, Section], ranking: np.ndarray, limit: int = MAX_SUSPECTS
) -> np.ndarray:
    """Up to `limit` rows in the order of `ranking`, round-robin over the sections.

    "uncertain" gets only what the other sections leave.
    """
    priority = np.full(len(ranking), np.inf)
    for name, section in sections.items():
        rows, offset = section.candidates, limit if name == "uncertain" else 0
        priority[rows] = np.minimum(priority[rows], offset + np.arange(len(rows)))
    candidates = ranking[np.isfinite(priority[ranking])]
    return candidates[np.sort(np.argsort(priority[candidates], kind="stable")[:limit])]


def interleave_rows(rows: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """`rows` in round-robin order over their values of `keys`, which are indexed by row."""
    return rows[np.argsort(count_earlier(*(each[rows] for each in keys)), kind="stable")]


def gather_rows(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """`rows` group by group, with the groups in order of their first row."""
    return rows[np.argsort(pd.factorize(groups[rows])[0], kind="stable")]


def count_earlier(*keys: np.ndarray) -> np.ndarray:
    """For each index, the number of earlier indices with the same keys."""
    table = pd.DataFrame(dict(enumerate(keys)))
    return table.groupby(list(table)).cumcount().to_numpy()


def get_rows_by_group(groups: np.ndarray) -> dict[str, list[int]]:
    """The row indices by group index. Negative `groups` are omitted."""
    rows = np.flatnonzero(groups >= 0)
    indices = pd.Series(rows).groupby(groups[rows]).indices
    return {str(group): rows[each].tolist() for group, each in indices.items()}
