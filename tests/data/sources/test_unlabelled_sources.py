"""Which images without a label join the training set."""

import pytest
from export_layouts import write_file
from image_files import write_images

from keras_lnl.data import load_source

CLASSES = ["cat/1.png", "dog/2.png"]
SPLITS = [f"{split}/{name}" for split in ("train", "test") for name in CLASSES]
FLAT = ["images/1.png", "images/2.png"]
TABLE = "id,label\n1,cat\n2,dog\n"


def list_unlabelled(source, **options):
    loaded = load_source(source, **options)
    assert loaded.test is None or loaded.test.labelled.all()
    return loaded.train.ids[~loaded.train.labelled].tolist()


@pytest.mark.parametrize(
    ("labelled", "table", "image", "policies"),
    [
        *((CLASSES, "", f"{name}/9.png", "auto all") for name in ("_unlabeled", "No label", "-1")),
        (CLASSES, "", "9.png", "auto all"),
        ([f"labelled/{name}" for name in CLASSES], "", "unlabelled/9.png", "auto all"),
        ([f"photos/{name}" for name in CLASSES], "", "9.png", "all"),
        (SPLITS, "", "unlabeled/deep/9.png", "auto all"),
        (SPLITS, "", "train/9.png", "auto all"),
        (SPLITS, "", "test/9.png", ""),
        (SPLITS, "", "test/unlabelled/9.png", ""),
        (SPLITS, "", "predict/9.png", ""),
        (FLAT, f"{TABLE}9,\n", "images/9.png", "auto all"),
        (FLAT, TABLE, "images/9.png", "all"),
        (FLAT, TABLE, "unlabelled/9.png", "auto all"),
        (FLAT, TABLE, "test/9.png", ""),
        (FLAT, f"{TABLE}test/9.png,\n", "test/9.png", ""),
        (FLAT, "id,label,split\n1,cat,train\n2,dog,train\n9,,\n", "images/9.png", "auto all"),
        (FLAT, "id,label,split\n1,cat,train\n2,dog,train\n9,,private\n", "images/9.png", ""),
    ],
)
def test_each_policy(tmp_path, labelled, table, image, policies):
    write_images(tmp_path, [*labelled, image])
    if table:
        write_file(tmp_path / "labels.csv", table)
    for policy in "auto", "all", "none":
        assert list_unlabelled(tmp_path, unlabelled=policy) == [image] * (policy in policies)


def test_unlisted_images_are_counted_with_the_way_to_add_them(tmp_path):
    write_file(write_images(tmp_path, [*FLAT, "images/9.png"]) / "labels.csv", TABLE)
    with pytest.warns(UserWarning, match=r"1 image\(s\) with no label.*unlabelled=all"):
        load_source(tmp_path)
    assert list_unlabelled(tmp_path / "labels.csv", unlabelled="all") == ["images/9.png"]


def test_images_of_a_held_out_list_or_table_stay_out(tmp_path):
    write_images(tmp_path / "a", [*FLAT, "images/8.png", "images/9.png"])
    write_file(tmp_path / "a/labels.csv", f"{TABLE}8,\n9,\n")
    write_file(tmp_path / "a/answers.tsv", "id\tlabel\n9\tcat\n")
    unlabelled = list_unlabelled(tmp_path / "a/labels.csv", test=tmp_path / "a/answers.tsv")
    assert unlabelled == ["images/8.png"]
    write_images(tmp_path / "b", [*FLAT, "images/8.png", "images/9.png"])
    write_file(tmp_path / "b/train.csv", TABLE)
    write_file(tmp_path / "b/test.csv", "path\nimages/9.png\n")
    assert list_unlabelled(tmp_path / "b", unlabelled="all") == ["images/8.png"]


@pytest.mark.parametrize("separator", ", ")
def test_a_list_may_begin_with_many_unlabelled_images(tmp_path, separator):
    names = [f"{row}.png" for row in range(62)]
    rows = zip(names, [""] * 60 + ["cat", "dog"], strict=True)
    write_file(write_images(tmp_path, names) / "t.txt", "\n".join(map(separator.join, rows)))
    assert list_unlabelled(tmp_path / "t.txt") == names[:60]
