"""Which reading a directory gets, and when it is refused as ambiguous."""

import json

import pytest
from export_layouts import write_csv, write_file, write_lines
from image_files import get_label_names, get_shades, write_images

from keras_lnl import InputError
from keras_lnl.data import load_evaluation_set, load_source

PETS = ["cat/1.png", "cat/2.png", "dog/3.png", "dog/4.png"]


def get_rows(dataset):
    return dataset and list(zip(dataset.ids.tolist(), get_label_names(dataset), strict=True))


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        (["Rose", "Rose/deep", "rose", "iris"], ["Rose", "Rose", "iris", "Rose"]),
        (["rose", "rose ", "iris"], ["iris", "rose", "rose"]),
        (["1", "1.0", "01", "2"], ["1", "1", "1", "2"]),
        (["cafe\u0301", "caf\xe9", "caf\xe9/deep", "tea"], ["caf\xe9"] * 3 + ["tea"]),
        (["Co", "CO"], ["CO", "Co"]),
        (["-1", "1"], ["-1", "1"]),
        ([".22", ".ipynb_checkpoints", ".thumbnails", "9mm"], [".22", "9mm"]),
        (["valid", "invalid"], ["invalid", "valid"]),
        (["bullet_train/old", "test_tube/old"], ["bullet_train", "test_tube"]),
        (["cat/bing", "cat/flickr", "dog/bing", "dog/flickr"], ["cat", "cat", "dog", "dog"]),
        (["wrapper/data/cat", "wrapper/data/dog"], ["cat", "dog"]),
        (["train/train/cat", "train/train/dog", "unlabeled"], [None, "cat", "dog"]),
    ],
)
def test_class_names_of_directories(tmp_path, directories, expected):
    write_images(tmp_path, [f"{directory}/a.png" for directory in directories])
    assert get_label_names(load_source(tmp_path).train) == expected


def test_dangling_class_link_is_an_error(tmp_path):
    write_images(tmp_path, PETS)
    (tmp_path / "notes.txt").symlink_to("absent")
    assert len(load_source(tmp_path).train) == 4
    (tmp_path / "002.Gull").symlink_to("unmounted/dogs")
    with pytest.raises(InputError, match="Gull is a link to unmounted/dogs"):
        load_source(tmp_path)


def test_flat_splits_never_become_classes_by_default(tmp_path):
    write_images(tmp_path, ["train/1.png", "valid/2.png", "test/3.png"])
    with pytest.raises(InputError, match=r"no table of labels.*--layout directories"):
        load_source(tmp_path)
    assert load_source(tmp_path, layout="directories").train.num_classes == 3


@pytest.mark.parametrize("directory", ["test", "test/images", "test/test", "test/unknown"])
def test_unlabelled_test_directory_is_left_out(tmp_path, directory):
    write_images(tmp_path, [*(f"train/{name}" for name in PETS), f"{directory}/9.png"])
    write_csv(tmp_path / "sample_submission.csv", [("id", "label"), ("9", "cat")])
    assert load_source(tmp_path).test is None


def test_table_labels_the_test_directory_beside_the_classes(tmp_path):
    write_images(tmp_path, [*PETS, "test/1.png", "test/2.png"])
    write_csv(tmp_path / "test.csv", [("file", "label"), ("1.png", "dog"), ("2.png", "cat")])
    source = load_source(tmp_path)
    assert source.train.ids.tolist() == PETS
    assert get_rows(source.test) == [("test/1.png", "dog"), ("test/2.png", "cat")]


def test_conflicting_layouts_are_both_named(tmp_path, capsys):
    write_images(tmp_path, PETS)
    write_csv(
        tmp_path / "labels.csv",
        [("path", "label"), *zip(PETS, ["dog", "cat", "dog", "dog"], strict=True)],
    )
    with pytest.raises(InputError, match=r"class directories.*labels.csv.*1 image.*--layout table"):
        load_source(tmp_path)
    assert get_label_names(load_source(tmp_path, layout="table").train)[0] == "dog"
    assert "images from column 'path', labels from column 'label'" in capsys.readouterr().err
    assert get_label_names(load_source(tmp_path, layout="directories").train)[0] == "cat"
    assert f"Class directories in {tmp_path}." in capsys.readouterr().err
    assert (
        get_label_names(load_source(tmp_path, labels_file=tmp_path / "labels.csv").train)[0]
        == "cat"
    )


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("list.csv", [("path", "label"), *((name, name[:3]) for name in PETS[::-1])]),
        ("list.csv", [("path", "label"), *((name, int("cat" in name)) for name in PETS[::-1])]),
        ("people.csv", [("file", "author"), *zip(PETS, "abab", strict=True)]),
        ("sizes.csv", [("file", "width", "height"), *((name, 4, 3) for name in PETS)]),
        ("reviewed-labels.csv", [("id", "label", "confirmed"), (PETS[0], "dog", 1)]),
        ("run/labels.csv", [("id", "given", "suggested", "flagged"), (PETS[0], "cat", "dog", 1)]),
        ("classes.csv", [("id", "name"), (1, "cat"), (2, "dog")]),
        ("cat/1.txt", [("cat/1.png", "a caption")]),
    ],
)
def test_other_tables_do_not_change_class_directories(tmp_path, name, rows):
    write_csv(write_images(tmp_path, PETS) / name, rows)
    assert get_rows(load_source(tmp_path).train) == [(name, name[:3]) for name in PETS]


def test_tables_must_agree_with_each_other(tmp_path):
    write_images(tmp_path, ["1.png", "2.png"])
    write_csv(tmp_path / "labels.csv", [("path", "label"), ("1.png", "cat"), ("2.png", "dog")])
    write_file(tmp_path / "labels.json", json.dumps({"1.png": "cat"}))
    assert get_label_names(load_source(tmp_path).train) == ["cat", "dog"]
    write_file(tmp_path / "labels.json", json.dumps({"1.png": "dog"}))
    with pytest.raises(InputError, match=r"labels.json.*labels.csv.*Pass the one table"):
        load_source(tmp_path)


def test_numbered_files_are_found_in_their_own_split(tmp_path):
    write_images(tmp_path, ["train/1.png", "train/2.png", "test/1.png", "test/2.png", "test/3.png"])
    write_csv(tmp_path / "trainLabels.csv", [("id", "label"), (2, "dog"), (1, "cat"), (3, "cat")])
    write_csv(tmp_path / "test.csv", [("id", "label"), (1, "dog")])
    source = load_source(tmp_path, skip_unreadable=True)
    assert (get_shades(source.train), get_shades(source.test), source.train.skipped) == (
        [1, 0],
        [2],
        ("3",),
    )


def test_same_names_in_two_directories_need_data_dir(tmp_path):
    write_images(tmp_path, ["images/a.png", "images/b.png", "masks/a.png", "masks/b.png"])
    write_csv(tmp_path / "labels.csv", [("id", "label"), ("a", "cat"), ("b", "dog")])
    with pytest.raises(InputError, match=r"'images/a.png', 'masks/a.png'.*--data-dir"):
        load_source(tmp_path)
    assert get_shades(load_source(tmp_path, data_dir=tmp_path / "masks").train) == [2, 3]


def test_malformed_split_table_is_an_error(tmp_path):
    write_images(tmp_path, ["1.png", "2.png", "3.png"])
    write_lines(tmp_path / "train.csv", ["path,label", "1.png,cat", "2.png,dog"])
    write_lines(tmp_path / "test.csv", ["path,label", '3.png,"cat'])
    with pytest.raises(InputError, match=r"test.csv, line 2"):
        load_source(tmp_path)


@pytest.mark.parametrize("names", [["dog", "cat"], ["0 dog", "1 cat"]])
def test_class_list_names_the_indices(tmp_path, names):
    write_images(tmp_path, ["a.png", "b.png"])
    write_lines(tmp_path / "classes.txt", names)
    write_lines(tmp_path / "labels.txt", ["a.png 0", "b.png 1"])
    for source in (tmp_path, tmp_path / "labels.txt"):
        assert get_label_names(load_source(source).train) == ["dog", "cat"]


def test_splits_inside_the_class_directories(tmp_path):
    write_images(
        tmp_path, ["cat/test/1.png", "cat/train/2.png", "dog/test/3.png", "dog/train/4.png"]
    )
    source = load_source(tmp_path)
    assert (get_shades(source.train), get_shades(source.test)) == ([1, 3], [0, 2])
    assert len(load_source(tmp_path, layout="directories").train) == 4


def test_directories_with_the_same_subdirectories_are_ambiguous(tmp_path):
    write_images(
        tmp_path, [f"{part}/{name}" for part in ("learn", "check") for name in [*PETS, "fox/5.png"]]
    )
    with pytest.raises(InputError, match=r"'check', 'learn' or their subdirectories 'cat', 'dog'"):
        load_source(tmp_path)
    assert load_source(tmp_path, layout="directories").train.class_names == ("check", "learn")


@pytest.mark.parametrize("lines", [["dog/4", "cat/1"], ["dog/4.png 0", "cat/1.png 1"]])
def test_lists_divide_the_class_directories(tmp_path, lines):
    write_images(tmp_path / "images", PETS)
    write_lines(tmp_path / "meta/test.txt", lines)
    source = load_source(tmp_path)
    assert get_rows(source.train) == [("images/cat/2.png", "cat"), ("images/dog/3.png", "dog")]
    assert sorted(get_rows(source.test)) == [
        ("images/cat/1.png", "cat"),
        ("images/dog/4.png", "dog"),
    ]


def test_other_files_of_a_competition_are_not_labels(tmp_path):
    write_images(
        tmp_path, ["train/0.png", "train/1.png", "train/2.png", "test/3.png", "test/4.png"]
    )
    write_lines(tmp_path / "train.csv", ["id,site,label", "0,north,5", "1,north,6", "2,south,5"])
    write_lines(tmp_path / "test.csv", ["id,site", "3,north", "4,north"])
    write_file(tmp_path / "names.json", json.dumps({"0": "healthy", "1": "rust"}))
    source = load_source(tmp_path)
    assert (get_label_names(source.train), source.test) == (["5", "6", "5"], None)


def test_shards_do_not_become_classes_beside_an_ambiguous_table(tmp_path):
    write_images(tmp_path, ["scans_part_1/a.png", "scans_part_2/b.png", "scans_part_2/c.png"])
    write_lines(tmp_path / "metadata.csv", ["image_id,dx,sex", "a,nv,m", "b,mel,m", "c,nv,f"])
    with pytest.raises(InputError, match=r"'dx', 'sex'.*--label-column"):
        load_source(tmp_path)
    assert get_label_names(load_source(tmp_path, label_column="dx").train) == ["nv", "mel", "nv"]


def test_single_class_with_subdirectories_is_evaluated_as_that_class(tmp_path):
    write_images(tmp_path, ["cat/2025/a.png", "cat/2026/b.png"])
    dataset = load_evaluation_set(tmp_path, class_names=["dog", "cat"], size=(2, 2))
    assert dataset.labels.tolist() == [1, 1]
