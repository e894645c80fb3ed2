import numpy as np
import pytest

from keras_lnl.estimators import neighbours
from keras_lnl.estimators.neighbours import find_nearest_neighbours


def test_the_search_in_a_large_set_finds_nearly_all_true_neighbours(monkeypatch):
    rng = np.random.default_rng(0)
    features = (
        rng.normal(size=(10, 8))[rng.integers(10, size=3000)] + rng.normal(size=(3000, 8)) / 2
    )
    exact = neighbours.find_nearest_neighbours(features, 10, include_self=False)
    monkeypatch.setattr(neighbours, "CANDIDATES", 600)
    monkeypatch.setattr(neighbours, "_ROWS_PER_CELL", 50)
    found = neighbours.find_nearest_neighbours(features, 10, include_self=False)
    assert (found != np.arange(3000)[:, None]).all()
    assert (found[:, :, None] == exact[:, None, :]).any(axis=2).mean() > 0.95


@pytest.mark.parametrize("include_self", [False, True])
def test_neighbours_agree_with_sorting_all_cosines(include_self):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 6)) * rng.uniform(0.1, 10, (60, 1))
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    expected = np.argsort(-unit @ unit.T, axis=1)[:, 1 - include_self :][:, :5]
    np.testing.assert_array_equal(
        find_nearest_neighbours(x, 5, include_self=include_self), expected
    )


def test_neighbours_with_duplicates_zeros_and_too_few_rows():
    x = np.array([[1, 0], [2, 0], [0, 0], [0.2, 1]])
    assert find_nearest_neighbours(x, 3, include_self=True)[:2].tolist() == [[0, 1, 3], [1, 0, 3]]
    assert find_nearest_neighbours(x, 1, include_self=True).tolist() == [[0], [1], [2], [3]]
    with pytest.raises(ValueError, match="from 1 to 3"):
        find_nearest_neighbours(x, 4, include_self=False)


def test_rows_without_clusters_are_spread_over_the_cells():
    unit = np.random.default_rng(0).normal(0.05, 0.06, size=(10_000, 256)).astype("float32")
    groups = [group for group, _ in neighbours._iterate_neighbourhoods(unit, 500)]
    assert sorted(np.concatenate(groups)) == list(range(10_000))
    assert max(map(len, groups)) < 1000
