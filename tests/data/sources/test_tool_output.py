"""Labels, votes and tags as pandas, Excel and Label Studio write them."""

import json

import numpy as np
import pandas as pd
import pytest
from image_files import get_label_names, write_images
from label_forms import get_tags, get_votes

from keras_lnl import InputError
from keras_lnl.data import apply_labels, load_source

PATHS = [f"{row}.png" for row in range(6)]
FLAGS = np.array(
    [[1, 0, 1, 0], [0, 1, 0, 1], [1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 0, 1], [0, 1, 1, 0]]
)


def load_columns(root, columns, **options):
    pd.DataFrame({"path": PATHS, **columns}).to_csv(write_images(root, PATHS) / "t.csv")
    return load_source(root / "t.csv", **options).train


def test_integers_with_missing_values_are_not_named_as_floats(tmp_path):
    columns = {"label": [0, 1, None, 10, 1, 0], "annotator": [1, 2, None, 10, 2, None]}
    train = load_columns(tmp_path, columns)
    assert train.class_names == ("0", "1", "10")
    assert train.votes.annotator_names == ("1", "2", "10")
    fractions = load_columns(tmp_path, {"label": [1, 1.5, None] * 2})
    assert fractions.class_names == ("1.0", "1.5")


def test_a_merged_cell_applies_to_each_of_its_rows(tmp_path):
    frame = pd.DataFrame({"label": list("aaabbb"), "path": PATHS, "note": "n"})
    frame.set_index(["label", "path"]).to_excel(write_images(tmp_path, PATHS) / "t.xlsx")
    assert get_label_names(load_source(tmp_path / "t.xlsx").train) == list("aaabbb")


def test_a_header_may_have_several_empty_cells(tmp_path):
    frame = pd.DataFrame(FLAGS, columns=list("abcd")).assign(Filenames=PATHS)
    frame.set_index([pd.RangeIndex(6)] * 2).to_csv(write_images(tmp_path, PATHS) / "t.csv")
    assert load_source(tmp_path / "t.csv").train.class_names == tuple("abcd")


def test_na_as_an_empty_vote_is_reported(tmp_path):
    columns = {"rater_1": ["a", "b", "NA"] * 2, "rater_2": ["a", "b", "NA"] * 2}
    with pytest.warns(UserWarning, match="'NA' as a class"):
        load_columns(tmp_path, columns)


@pytest.mark.parametrize("first_class", [0, 1])
@pytest.mark.parametrize("vote_count", [2, 3, 5])
def test_sparse_pivots_and_sparse_counts_are_told_apart(tmp_path, first_class, vote_count):
    rng, paths = np.random.default_rng(0), [f"{row}.png" for row in range(40)]
    rows = [
        (path, annotator, first_class + (row % 5 if rng.random() < 0.8 else rng.integers(5)))
        for row, path in enumerate(paths)
        for annotator in rng.choice(60, vote_count, replace=False)
    ]
    votes = pd.DataFrame(rows, columns=["path", "annotator", "label"])
    pivot = votes.pivot(index="path", columns="annotator", values="label")
    for frame in pivot, votes.groupby(["path", "label"]).size().unstack():
        frame.to_csv(write_images(tmp_path, paths) / "t.csv")
        train = load_source(tmp_path / "t.csv").train
        assert train.class_names == tuple(str(first_class + index) for index in range(5))
        assert train.votes.counts.sum() == len(votes)


def test_one_column_of_labels_may_have_missing_values(tmp_path):
    train, path = load_columns(tmp_path, {"label": [0, 1] * 3}), tmp_path / "new.csv"
    pd.DataFrame({"label": [None, 0, 1, None, 1, None]}).to_csv(path, index=False)
    with pytest.warns(UserWarning, match="3 image.*now unlabelled"):
        assert apply_labels(train, path).labels.tolist() == [-1, 0, 1, -1, 1, -1]
    path.write_text("label\n0\n\n1\n")
    with pytest.raises(InputError, match="2 labels for 6 images"):
        apply_labels(train, path)
    with pytest.raises(InputError, match="is compressed"):
        apply_labels(train, path.rename(tmp_path / "new.csv.gz"))


def test_columns_about_annotators_are_not_votes(tmp_path):
    columns = {f"rater_{n}": list("ababab") for n in (1, 2)}
    columns |= {f"rater_{n}_confidence": [1, 2, 3] * 2 for n in (1, 2)}
    train = load_columns(tmp_path, columns | {"rater_notes": ["dark", ""] * 3})
    assert (train.class_names, train.votes.annotator_names) == (("a", "b"), ("rater_1", "rater_2"))
    columns = {"species": list("ababab"), "user_id": [1, 2, 3] * 2, "user_name": list("xyzxyz")}
    with pytest.raises(InputError, match="any of the columns 'species'"):
        load_columns(tmp_path, columns)


@pytest.mark.parametrize(
    ("names", "multi_label"),
    [
        (["A1", "A2", "B1", "B2"], None),
        (["A1", "A2", "A3", "A4"], True),
        (["helmet", "size", "vest", "worker"], None),
        (["bottle", "class", "label", "target"], True),
    ],
)
def test_tags_may_have_the_names_of_other_columns(tmp_path, names, multi_label):
    train = load_columns(tmp_path, dict(zip(names, FLAGS.T, strict=True)), multi_label=multi_label)
    assert list(train.class_names) == names
    np.testing.assert_array_equal(train.labels, FLAGS)


def test_with_multi_label_the_advice_is_for_tags(tmp_path):
    with pytest.raises(InputError, match=r"tags could be in any.*only 0 and 1"):
        load_columns(tmp_path, dict(zip("abcd", 2 * FLAGS.T - 1, strict=True)), multi_label=True)


def test_indicator_vectors_are_not_read_as_votes(tmp_path):
    for multi_label in None, True:
        with pytest.raises(InputError, match="lists of 4 values, each 0 or 1"):
            load_columns(tmp_path, {"labels": FLAGS.tolist()}, multi_label=multi_label)
    votes = load_columns(tmp_path, {"labels": FLAGS[:, :3].tolist()}, multi_label=False).votes
    assert votes.counts.sum() == 18


def test_lists_of_annotators_must_match_those_of_labels(tmp_path):
    with pytest.raises(InputError, match=r"line 2: annotator lists 1 annotator\(s\) for 2 label"):
        load_columns(tmp_path, {"label": [["a", "b"]] * 6, "annotator": [["x"]] * 6})


def test_the_newest_vote_counts_in_label_studios_csv(tmp_path):
    columns = {"path": ["0.png"] * 3 + ["1.png"] * 3, "choice": list("bbaaaa")}
    columns |= {"annotation_id": [10, 9, 8, 3, 2, 1], "annotator": [1, 2, 1, 3, 2, 1]}
    with pytest.warns(UserWarning, match="Only the last one counts"):
        assert get_votes(load_columns(tmp_path, columns))[0] == [("1", "b"), ("2", "b")]


def test_a_task_without_annotations_is_not_an_image_without_tags(tmp_path):
    tags = [{"choices": ["a", "b"]}, "a", "b", None, None, "a"]
    rows = zip(PATHS, tags, [1, 1, 1, 1, None, 1], strict=True)
    records = [{"image": path, "choice": each, "annotator": user} for path, each, user in rows]
    (export := tmp_path / "export.json").write_text(json.dumps(records))
    train = load_columns(tmp_path, {"labels": ["a;b", "a", "b"] * 2})
    with pytest.warns(UserWarning, match=r"Leaving out 1 image.*4\.png"):
        exported = get_tags(load_source(export).train)
    assert exported == {0: ["a", "b"], 1: ["a"], 2: ["b"], 3: [], 5: ["a"]}
    with pytest.warns(UserWarning, match=r"no tags for 1 image\(s\), which lose theirs"):
        assert get_tags(apply_labels(train, export)) == exported | {4: ["a"]}
