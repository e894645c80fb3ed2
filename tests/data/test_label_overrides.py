import csv
import os
import random
from dataclasses import replace

import numpy as np
import pytest
from image_files import get_label_names, get_shades, write_images
from label_forms import get_votes

from keras_lnl import InputError
from keras_lnl.data import Dataset, apply_labels, as_text, from_text, load_source, write_table


def make_dataset(names, **fields):
    ids = np.array([f"{name}/a.png" for name in names], object)
    return Dataset(ids, np.zeros(len(names)), np.arange(len(names)), tuple(names), **fields)


def apply_label_text(tmp_path, data, text):
    (tmp_path / "labels.csv").write_text(text, encoding="utf-8")
    return apply_labels(data, tmp_path / "labels.csv")


def test_any_text_survives_the_round_trip(tmp_path):
    rng = random.Random(0)
    letters = "'\"=+-@,;|\t\r\n 07a猫\\"
    names = {"".join(rng.choices(letters, k=rng.randint(1, 5))) for _ in range(500)}
    names = ["=1+1", "NA", "007", "猫", "label", *sorted(filter(str.strip, names - {"007", "猫"}))]
    assert [from_text(as_text(name)) for name in names] == names
    data, path = make_dataset(names), tmp_path / "labels.csv"
    write_table(path, {"id": data.ids, "given": names, "suggested": names[::-1]})
    assert get_label_names(apply_labels(data, path)) == names[::-1]
    with path.open(encoding="utf-8", newline="") as file:
        assert not any(
            cell.startswith(tuple("=+@\t\r")) for row in csv.reader(file) for cell in row
        )


def test_a_review_lists_some_rows(tmp_path):
    data = make_dataset(["cat", "dog", "007"], skipped=("bad.png",))
    text = "id,label,confirmed\ndog\\a.png,7,1\nbad.png,cat,1\ncat/a.png,Dog,0\n"
    result = apply_label_text(tmp_path, data, text)
    assert get_label_names(result) == ["dog", "007", "007"]
    assert result.confirmed.tolist() == [False, True, False]
    assert result.true_labels is None
    assert data.labels.tolist() == [0, 1, 2]


def test_ids_are_found_under_any_header(tmp_path):
    files = make_dataset(["a", "b"])
    assert get_label_names(
        apply_label_text(tmp_path, files, "Bild,label\nb/a.png,a\na/a.png,b\n")
    ) == [
        "b",
        "a",
    ]
    with pytest.raises(InputError, match=r"no training image has the id '2\.png'"):
        apply_label_text(tmp_path, files, "name,label\n2.png,a\n1.png,b\n")
    rows = replace(files, ids=np.arange(2))
    sorted_by_pandas = ",label\n1,a\n0,b\n"
    assert get_label_names(apply_label_text(tmp_path, rows, sorted_by_pandas)) == ["b", "a"]
    assert get_label_names(apply_label_text(tmp_path, rows, "note,label\n1,a\n1,b\n")) == ["a", "b"]


def test_numbers_are_indices_unless_they_are_names(tmp_path):
    assert get_label_names(
        apply_label_text(tmp_path, make_dataset(["b", "a"]), "label\n1\n0\n")
    ) == ["a", "b"]
    assert get_label_names(
        apply_label_text(tmp_path, make_dataset(["1", "2"]), "label\n1\n1.0\n")
    ) == ["1", "1"]


def test_a_chosen_column_is_required_except_in_our_own_tables(tmp_path):
    data, path = make_dataset(["a", "b"]), tmp_path / "labels.csv"
    path.write_text("id,given,suggested,flagged\na/a.png,a,b,1\n")
    assert get_label_names(apply_labels(data, path, label_column="species")) == ["b", "b"]
    assert get_label_names(apply_labels(data, path, label_column="given")) == ["a", "b"]
    path.write_text("id,label\na/a.png,b\n")
    with pytest.raises(InputError, match="'species'"):
        apply_labels(data, path, label_column="species")


def test_labels_written_by_numpy(tmp_path):
    np.savetxt(tmp_path / "y.csv", [1, 0], header="label")
    assert apply_labels(make_dataset(["a", "b"]), tmp_path / "y.csv").labels.tolist() == [1, 0]


def test_nfc_and_nfd_names_match(tmp_path):
    composed, decomposed = "caf\xe9", "cafe\u0301"
    write_images(tmp_path, [f"{decomposed}/a.png", "cat/1.png"])
    text = f"path,label\ncat/1.png,cat\n{composed}/a.png,{decomposed}\n"
    (tmp_path / "list.csv").write_text(text, encoding="utf-8")
    data = load_source(tmp_path / "list.csv").train
    result = apply_label_text(tmp_path, data, f"id,label\ncat/1.png,{composed}\n")
    assert get_label_names(result) == [decomposed, decomposed]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label\ncat\n", "1 labels for 2 images"),
        ("label\ncat\n2\n", "line 3: '2' is not a class"),
        ("id,label\nfox/a.png,cat\n", "line 2: no training image has the id 'fox/a.png'"),
        ("id,label\ncat/a.png,cat\ncat/a.png,dog\n", "line 3: .* line 2"),
        ("id,label,confirmed\ncat/a.png,cat,maybe\n", "line 2: confirmed is 'maybe'"),
        ("id,label\na,dog\n", "could be 'cat/a.png', 'dog/a.png'"),
        ("cat\ndog\n", "no header row with 'label'"),
    ],
)
def test_mismatched_labels_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        apply_label_text(tmp_path, make_dataset(["cat", "dog"]), text)


@pytest.mark.parametrize(
    "text",
    [
        "name,label\ny,a\nx,b\n",
        "label,task,name\na,7,b/y\nb,8,a/x\n",
        "path,label\n/home/me/photos/b/y.png,a\n/home/me/photos/a/x.png,b\n",
        "file,a,b\ny.png,1,0\nx.png,0,1\n",
        "y.png a\nx.png b\n",
        "id,note,label,confirmed,issue\nb/y.png,,a,0,\na/x.png,blurred,b,0,wrong_label\n",
        "file,label,split\ny.png,a,train\nx.png,b,train\nx.png,a,test\nz.png,a,test\n",
        "file,label\ny.png,a\nx.png,b\nheld_out.png,a\nunlabelled.png,\n",
    ],
)
def test_ids_are_joined_in_any_spelling(tmp_path, text):
    files = replace(make_dataset(["a", "b"]), ids=np.array(["a/x.png", "b/y.png"], object))
    (tmp_path / "labels.csv").write_text(text)
    result = apply_labels(files, tmp_path / "labels.csv", held_out_ids=["test/held_out.png"])
    assert get_label_names(result) == ["b", "a"]


@pytest.mark.parametrize("has_files", [True, False])
@pytest.mark.parametrize("text", ["key,label\nq7,a\nq3,b\n", "label,n\na,1041\nb,1007\n"])
def test_row_order_is_not_guessed_beside_possible_ids(tmp_path, text, has_files):
    data = make_dataset(["a", "b"])
    with pytest.raises(InputError, match="could be ids"):
        apply_label_text(tmp_path, data if has_files else replace(data, ids=np.arange(2)), text)


def test_names_that_are_not_utf8_survive_the_round_trip(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    root = write_images(tmp_path / "data", [f"{name}/{name}.jpg", f"tea/{name}.jpg"])
    data, path = load_source(root).train, tmp_path / "labels.csv"
    write_table(path, {"id": data.ids, "suggested": get_label_names(data)[::-1]})
    assert "caf\\udce9/caf\\udce9.jpg" in path.read_text(encoding="utf-8")
    assert get_label_names(apply_labels(data, path)) == ["tea", name]
    listed = load_source(path, data_dir=root).train
    assert (get_shades(listed), get_label_names(listed)) == ([0, 1], ["tea", name])


def test_original_labels_are_kept_only_for_a_review(tmp_path):
    data = make_dataset(["a", "b", "c"])
    review = "id,label,confirmed\na/a.png,b,1\nb/a.png,b,0\n"
    assert apply_label_text(tmp_path, data, review).original_labels.tolist() == [0, 1, 2]
    assert apply_label_text(tmp_path, data, review + "c/a.png,a,0\n").original_labels is None
    assert apply_label_text(tmp_path, data, "id,label\na/a.png,a\n").original_labels is None


def test_binary_labels_and_confirmed_are_not_one_hot_columns(tmp_path):
    (tmp_path / "review.csv").write_text("id,label,confirmed\n0/a.png,1,0\n1/a.png,0,1\n")
    result = apply_labels(make_dataset(["0", "1"]), tmp_path / "review.csv", label_column="label")
    assert (result.labels.tolist(), result.confirmed.tolist()) == ([1, 0], [False, True])


@pytest.mark.parametrize(
    "text",
    [
        "id,label,confirmed,exclude\na/a.png,a,0,0\nb/a.png,b,1,1\nc/a.png,a,1,0\nd/a.png,d,0,0\n",
        "id,given,suggested,flagged,exclude\nb/a.png,b,b,1,1\nc/a.png,c,a,1,0\n",
        "id,label,exclude\nb/a.png,,1\nc/a.png,a,\n",
    ],
)
def test_excluded_images_are_left_out(tmp_path, text):
    result = apply_label_text(tmp_path, make_dataset(["a", "b", "c", "d"]), text)
    assert result.ids.tolist() == ["a/a.png", "c/a.png", "d/a.png"]
    assert get_label_names(result) == ["a", "a", "d"]
    assert result.excluded == {"b/a.png": "b"}


def test_exclusions_must_leave_two_classes(tmp_path):
    with pytest.raises(InputError, match="excludes 1 of 2 images"):
        apply_label_text(tmp_path, make_dataset(["a", "b"]), "id,label,exclude\nb/a.png,b,1\n")


@pytest.mark.parametrize("deleted", ["a/3.png,a,1", "a/2.png,a,1", "c/2.png,c,0", "b/4.png,b,1"])
def test_a_row_for_a_deleted_file_does_not_match_another_file(tmp_path, deleted):
    names = ["a/1.png", "b/2.png", "b/sub/4.png"]
    data = load_source(write_images(tmp_path / "photos", names)).train
    with pytest.warns(UserWarning, match="1 row.*not in the source"):
        result = apply_label_text(tmp_path, data, f"id,label,exclude\nb/sub/4.png,a,0\n{deleted}\n")
    assert get_label_names(result) == ["a", "b", "a"]


def test_an_empty_label_removes_one_whatever_the_other_rows_hold(tmp_path):
    data, header = make_dataset(["a", "b", "c"]), "id,label,confirmed\nc/a.png,,0\n"
    with pytest.warns(UserWarning, match="1 image.*now unlabelled"):
        result = apply_label_text(tmp_path, data, header + "a/a.png,a,0\nb/a.png,b,0\n")
    assert get_label_names(result) == ["a", "b", None]
    with pytest.warns(UserWarning, match="1 image.*now unlabelled"):
        corrected = apply_label_text(tmp_path, data, header + "a/a.png,b,0\nb/a.png,a,0\n")
    assert get_label_names(corrected) == ["b", "a", None]
    labelled = apply_label_text(tmp_path, result, "id,label,confirmed\nc/a.png,a,1\n")
    assert (labelled.labels.tolist(), labelled.original_labels.tolist()) == ([0, 1, 0], [0, 1, -1])


def test_a_review_keeps_votes_and_another_change_replaces_them(tmp_path):
    data = replace(make_dataset(["a", "b", "c"]), images=np.arange(3).reshape(3, 1, 1, 1))
    rows = [f"{name}/a.png,{who},{name}\n" for name in "ab" for who in "xy"]
    voted = apply_label_text(tmp_path, data, "id,annotator,label\n" + "".join(rows))
    expected = {0: [("x", "a"), ("y", "a")], 1: [("x", "b"), ("y", "b")], 2: [("", "c")]}
    assert get_votes(voted) == expected
    in_row_order = apply_label_text(tmp_path, data, "label,worker\nc,x\nb,y\na,x\n")
    assert get_votes(in_row_order) == {0: [("x", "c")], 1: [("y", "b")], 2: [("x", "a")]}
    result = apply_label_text(tmp_path, voted, "id,label,confirmed\na/a.png,c,1\nb/a.png,a,0\n")
    assert get_label_names(result) == ["c", "a", "c"]
    assert get_votes(result) == expected | {1: [("", "a")]}


def test_pairs_of_an_image_and_a_tag(tmp_path):
    classes = make_dataset(["a", "b", "c"])
    data = replace(classes, labels=np.array([[1, 1, 0], [0, 1, 0], [0, 0, 1]], "uint8"))
    header = "id,tag,label,confirmed,exclude\n"
    text = header + "a/a.png,a,0,1,0\na/a.png,c,1,1,0\nb/a.png,b,1,0,0\nc/a.png,,,1,1\n"
    result = apply_label_text(tmp_path, data, text)
    assert result.labels.tolist() == [[0, 1, 1], [0, 1, 0]]
    assert np.argwhere(result.confirmed).tolist() == [[0, 0], [0, 2]]
    assert (result.original_labels.tolist(), result.excluded) == (
        data.labels[:2].tolist(),
        {"c/a.png": "c"},
    )
    result = apply_label_text(tmp_path, data, "id,tag,given,suggested,flagged\nb/a.png,a,0,1,1\n")
    assert (result.labels[1].tolist(), result.confirmed) == ([1, 1, 0], None)
    for dataset, row, message in [
        (data, "a/a.png,z,0,1,0", "line 2: 'z' is not a class"),
        (data, "a/a.png,a,2,1,0", "line 2: label is '2'"),
        (classes, "a/a.png,a,1,1,0", "a row for each image and tag"),
    ]:
        with pytest.raises(InputError, match=message):
            apply_label_text(tmp_path, dataset, header + row)
