"""The containers in which people pass votes and tags to `audit`."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import keras_lnl as lnl
from keras_lnl.auditing.inputs import make_tagged_dataset
from keras_lnl.data.label_encoding import flatten_labels
from keras_lnl.data.votes import make_votes

IDS, EMBEDDINGS = np.arange(3), np.eye(3)
VOTES = pd.DataFrame({"id": [0, 0, 2, 2], "annotator": [7, 8, 7, 8], "label": list("abbb")})


@pytest.mark.parametrize(
    "table",
    [
        VOTES.to_dict(),
        VOTES.to_dict("records"),
        VOTES.to_records(index=False),
        VOTES.set_index("id"),
        VOTES.set_index(["id", "annotator"]).label,
        pa.table(VOTES),
    ],
)
def test_each_form_of_table_gives_the_same_votes(table):
    votes, names = make_votes(table, IDS)
    assert (names, votes.annotator_names) == (("a", "b"), ("7", "8"))
    assert (votes.rows.tolist(), votes.labels.tolist()) == ([0, 0, 2, 2], [0, 1, 1, 1])


def test_anonymous_votes_may_have_counts():
    counts = VOTES[["id", "label"]].value_counts(sort=False).reset_index()
    assert make_votes(counts, IDS)[0].counts.tolist() == [1, 1, 2]
    with pytest.raises(lnl.InputError, match=r"whole number from 0, but is 0\.5 in row 1"):
        make_votes(counts.assign(count=[1, 0.5, 2]), IDS)


def test_a_misnamed_annotator_column_is_reported():
    with pytest.warns(UserWarning, match="anonymous.*'worker'"):
        make_votes(VOTES.rename(columns={"annotator": "worker"}), IDS)


def test_numbers_among_names():
    assert flatten_labels(np.array(["1", 1.0, -1, "a"], object)).tolist() == ["1", "1", None, "a"]


def test_a_mapping_names_its_tags():
    data = make_tagged_dataset(EMBEDDINGS, {"sea": [1, 0, 1], "sky": [0, 0, 1]}, *[None] * 4)
    assert (data.class_names, data.labels.tolist()) == (("sea", "sky"), [[1, 0], [0, 0], [1, 1]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": VOTES}, "pass it as `annotations=`"),
        ({"labels": [["a"], ["a", "b"], []]}, "MultiLabelBinarizer"),
        ({"labels": [[0], [0, 1], []], "multi_label": True}, "MultiLabelBinarizer"),
        ({"labels": np.ones((2, 3)), "multi_label": True}, "a row for each image"),
        ({"labels": pd.DataFrame([[1, pd.NA]] * 3), "multi_label": True}, r"row 0 is \[1, nan\]"),
        ({"annotations": VOTES.assign(label=[["a"], ["a", "b"]] * 2)}, "one number or name"),
        ({"annotations": {"id": 0, "label": "a"}}, "not sequences"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(lnl.InputError, match=message):
        lnl.audit(EMBEDDINGS, **arguments)
