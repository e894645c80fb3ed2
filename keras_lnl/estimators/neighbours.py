"""Nearest neighbours by cosine similarity."""

from collections.abc import Iterator

import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.preprocessing import normalize
from sklearn.utils import gen_batches

from keras_lnl.utils.chunks import iterate_chunks

# Past twice this many rows, each row is compared with only about this many, which lie near it.
CANDIDATES = 6000
_ROWS_PER_CELL = 250
# Fitting the cells to every row would take time quadratic in the row count.
_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CELL = 110_000, 40


def find_nearest_neighbours(
    features: np.ndarray, k: int, *, include_self: bool, candidate_count: int | None = None
) -> np.ndarray:
    """The row numbers from `search_neighbours`, for features of any length."""
    unit = normalize(np.asarray(features, np.float32))
    return search_neighbours(unit, k, include_self=include_self, candidate_count=candidate_count)[0]


def search_neighbours(
    unit: np.ndarray, k: int, *, include_self: bool, candidate_count: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's `k` most similar rows, the most similar first, in memory linear in N.

    The search is exact in a small set, and approximate in a large one.

    Args:
        unit: Float32 rows of length 1, shape `(N, D)`.
        k: At most N, or N - 1 without the row itself.
        include_self: Whether each row comes first in its own list, even if it has duplicates.
        candidate_count: Overrides `CANDIDATES`. Fewer are faster, and miss more distant neighbours.

    Returns:
        Row numbers and cosines, each of shape `(N, k)`.
    """
    rows, others = len(unit), k - include_self
    if k < 1 or others >= rows:
        raise ValueError(f"`k` must be from 1 to {rows - 1 + include_self}, but is {k}.")
    nearest, cosines = (np.empty((rows, others + 1), dtype) for dtype in (np.int32, np.float32))
    for group, candidates in _iterate_neighbourhoods(
        unit, max(candidate_count or CANDIDATES, 4 * k)
    ):
        opposites = -unit[candidates].T
        for block in gen_batches(len(group), _ROWS_PER_CELL):
            queries = group[block]
            distances = unit[queries] @ opposites
            distances[range(len(queries)), np.searchsorted(candidates, queries)] = -np.inf
            # Twice as quick as scikit-learn's search, whose heaps suit a smaller k.
            found = np.argpartition(distances, others, axis=1)[:, : others + 1]
            distances = np.take_along_axis(distances, found, axis=1)
            order = distances.argsort(axis=1, kind="stable")
            cosines[queries] = np.minimum(-np.take_along_axis(distances, order, axis=1), 1)
            nearest[queries] = candidates[np.take_along_axis(found, order, axis=1)]
    return nearest[:, -k:], cosines[:, -k:]


def _iterate_neighbourhoods(unit: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Groups of rows, each with the sorted rows of the nearest k-means cells: `size` or more."""
    if len(unit) <= 2 * size:
        yield np.arange(len(unit)), np.arange(len(unit))
        return
    count = len(unit) // _ROWS_PER_CELL
    kmeans = MiniBatchKMeans(
        count, init="random", n_init=1, max_iter=3, compute_labels=False, random_state=0
    )
    sample = unit[:: max(len(unit) // max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CELL * count), 1)]
    # By direction from the mean: by distance, a centre near the mean would attract most rows.
    mean = unit.mean(axis=0)
    centres = normalize(kmeans.fit(sample).cluster_centers_ - mean)
    chunks = iterate_chunks(len(unit), count)
    cells = np.concatenate([((unit[rows] - mean) @ centres.T).argmax(axis=1) for rows in chunks])
    sizes = np.bincount(cells, minlength=count)
    members = np.split(np.argsort(cells, kind="stable"), np.cumsum(sizes)[:-1])
    for cell in np.flatnonzero(sizes):
        order = np.argsort(centres @ -centres[cell])
        enough = order[: np.searchsorted(np.cumsum(sizes[order]), size) + 1]
        yield members[cell], np.sort(np.concatenate([members[each] for each in {cell, *enough}]))
