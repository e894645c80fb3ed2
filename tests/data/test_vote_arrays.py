import numpy as np
import pandas as pd
import pytest

from keras_lnl.data import UNLABELLED, Dataset
from keras_lnl.data.dataset import with_classes
from keras_lnl.data.label_encoding import encode_labels, flatten_labels
from keras_lnl.data.votes import build_votes, make_votes
from keras_lnl.errors import InputError

IDS = np.array(["a", "b", "c"])


def list_votes(votes, class_names):
    annotators = [*votes.annotator_names, None]
    entries = zip(votes.rows.tolist(), votes.annotators, votes.labels, strict=True)
    return [(row, annotators[annotator], class_names[label]) for row, annotator, label in entries]


def test_make_votes_sorts_and_skips_missing_labels():
    rows = [("c", 10, "dog"), ("a", 2, "cat"), ("a", None, "cat"), ("b", 3, None), ("a", 10, "dog")]
    votes, names = make_votes(pd.DataFrame(rows, columns=["id", "annotator", "label"]), IDS)
    assert votes.annotator_names == ("2", "10")
    expected = [(0, "2", "cat"), (0, None, "cat"), (0, "10", "dog"), (2, "10", "dog")]
    assert list_votes(votes, names) == expected
    assert votes.compute_majority(3).tolist() == [0, UNLABELLED, 1]


def test_an_annotators_last_vote_counts():
    table = {"id": ["b"] * 4, "annotator": ["x", "x", None, None], "label": [0, 1, 0, 0]}
    with pytest.warns(UserWarning, match=r"1 vote\(s\).*'x' for 'b'"):
        votes, names = make_votes(table, IDS, ["cat", "dog"])
    assert list_votes(votes, names) == [(1, "x", "dog"), (1, None, "cat"), (1, None, "cat")]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"image": [0], "label": [0]}, "but has 'image', 'label'"),
        (np.zeros((3, 3)), "no named columns"),
        ({"id": ["z"], "label": [0]}, "'z', which no image has"),
        ({"id": ["a"], "label": [None]}, "has no labels"),
        ({"id": ["a"], "label": [2]}, "classes that training does not: '2'"),
    ],
)
def test_invalid_votes(table, message):
    with pytest.raises(InputError, match=message):
        make_votes(table, IDS, ["cat", "dog"])


def test_ties_favour_no_class():
    rows, labels = np.divmod(np.arange(9000), 3)
    majority = build_votes(rows, labels, None, []).compute_majority(3000)
    assert np.abs(np.bincount(majority) - 1000).max() < 100


def test_take_and_with_classes_keep_votes_with_their_images():
    rng = np.random.default_rng(0)
    rows, labels = rng.integers(40, size=60), rng.integers(3, size=60)
    votes = build_votes(rows, labels, range(60), [])
    data = Dataset(np.arange(40), np.zeros(40), votes.compute_majority(40), (*"abc",), votes=votes)
    for selection in (rng.integers(40, size=50), rng.random(40) < 0.5):
        part = with_classes(data.take(selection), "cab", what="")
        assert part.labelled.tolist() == np.isin(part.ids, rows).tolist()
        assert list_votes(part.votes, "cab") == [
            (row, str(entry), "abc"[labels[entry]])
            for row, key in enumerate(part.ids)
            for entry in np.flatnonzero(rows == key)
        ]


@pytest.mark.parametrize(
    ("y", "labels", "names"),
    [
        ([7, None, 3, np.nan, -1], [1, -1, 0, -1, -1], ("3", "7")),
        (pd.array(["b", None, "a"], "string"), [1, -1, 0], ("a", "b")),
        ([-1, 1, None], [0, 1, -1], ("-1", "1")),
        ([-2, -1, 0], [0, 1, 2], ("-2", "-1", "0")),
    ],
)
def test_missing_labels_and_negative_classes(y, labels, names):
    indices, class_names = encode_labels(flatten_labels(y))
    assert (indices.tolist(), class_names) == (labels, names)
