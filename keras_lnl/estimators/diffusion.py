"""Averages values along the graph of nearest neighbours."""

import numpy as np
from scipy.sparse import csr_array
from sklearn.preprocessing import normalize

from keras_lnl.estimators.neighbours import find_nearest_neighbours

_NEIGHBOUR_COUNT, _SEARCH_CANDIDATES = 7, 1000


def build_transition_matrix(features: np.ndarray) -> csr_array:
    """One step of a random walk between rows that are neighbours in either direction, `(N, N)`."""
    row_count = len(features)
    count = min(_NEIGHBOUR_COUNT, row_count - 1)
    neighbours = find_nearest_neighbours(
        features, count, include_self=False, candidate_count=_SEARCH_CANDIDATES
    )
    edges = np.arange(row_count).repeat(count), neighbours.ravel()
    graph = csr_array((np.ones(neighbours.size, np.float32), edges), (row_count, row_count))
    return normalize(graph + graph.T, "l1")


def diffuse(values: np.ndarray, transitions: csr_array, step_count: int) -> np.ndarray:
    """Each row's expected value after a walk of `step_count` steps."""
    for _ in range(step_count):
        values = transitions @ values
    return values
