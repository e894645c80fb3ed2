import subprocess
import sys
import threading

import numpy as np
import pytest
from image_files import get_label_names, get_shades, write_image, write_images
from PIL import Image

from keras_lnl import InputError
from keras_lnl.data import (
    get_native_size,
    get_source_kind,
    list_images,
    load_evaluation_set,
    load_source,
    prefetch,
)
from keras_lnl.data.images import storage


def test_class_directories(tmp_path):
    names = ["cat/a.PNG", "cat/deep/b.jpg", "cat/no_extension", "train/c.png"]
    write_images(tmp_path, [*names, ".git/d.png", "cat/._a.png", "__MACOSX/e.png"])
    (tmp_path / "empty").mkdir()
    (tmp_path / "cat/notes.txt").write_text("not an image")
    (tmp_path / "cat/loop").symlink_to(tmp_path / "cat")
    data = load_source(tmp_path).train
    assert data.ids.tolist() == names
    assert get_label_names(data) == ["cat", "cat", "cat", "train"]
    assert get_shades(data) == [0, 1, 2, 3]
    assert data.images.shape == (4, 8, 8, 3)
    assert get_native_size(tmp_path) == 8


def test_splits_share_the_training_classes(tmp_path):
    names = ["Train/10/a.png", "Train/2/b.png", "valid/10/c.png", "test/2/d.png"]
    source = load_source(write_images(tmp_path, names), image_size=5)
    assert source.train.class_names == source.val.class_names == ("2", "10")
    assert (source.val.labels.tolist(), source.test.labels.tolist()) == ([1], [0])
    assert source.test.images.shape == (1, 5, 5, 3)
    scored = load_evaluation_set(tmp_path, class_names=["10", "2"], size=(3, 3))
    assert (scored.ids.tolist(), scored.labels.tolist()) == (["test/2/d.png"], [1])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["cat/a.png"], "one class only, 'cat'"),
        (["a.png"], "no class directories"),
        (["train/a/1.png", "train/b/1.png", "test/fox/1.png"], "training does not: 'fox'"),
        (["train/steam/1.png", "car/1.png"], "a split or a class"),
        (["val/a/1.png", "test/a/1.png"], "no training set"),
    ],
)
def test_invalid_directories_are_named(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        load_source(write_images(tmp_path, names))


def test_unknown_source_lists_the_choices():
    with pytest.raises(InputError, match=r"Did you mean 'cifar10'.*tfds:NAME"):
        get_source_kind("cifar1O")


def test_invalid_files_are_listed_together(tmp_path):
    write_images(tmp_path, ["train/a/1.png", "train/b/1.png", "test/a/1.png"])
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    cut = tmp_path / "train/a/cut.jpg"
    Image.fromarray(noise).save(cut)
    cut.write_bytes(cut.read_bytes()[:1500])
    (tmp_path / "train/a/empty.jpg").touch()
    (tmp_path / "test/a/page.jpg").write_text("<html>")
    with pytest.raises(InputError, match=r"(?s)3 image.*cut.*truncated.*empty.*page.*not an image"):
        load_source(tmp_path)
    data = load_source(tmp_path, skip_unreadable=True).train
    assert (get_shades(data), get_label_names(data)) == ([0, 1], ["a", "b"])
    assert data.skipped == ("train/a/cut.jpg", "train/a/empty.jpg")


@pytest.mark.parametrize("disk_fraction", [0.5, 0], ids=["temporary file", "no disk space"])
def test_large_sets_stay_out_of_memory(tmp_path, monkeypatch, disk_fraction):
    monkeypatch.setattr(storage, "MEMORY_LIMIT", 1000)
    monkeypatch.setattr(storage, "DISK_FRACTION", disk_fraction)
    root = write_images(tmp_path / "data", [f"{k // 50}/{k:03}.png" for k in range(100)])
    for k in range(70):
        (root / f"0/020_{k}.png").touch()
    data = load_source(root, skip_unreadable=True, cache_dir=tmp_path / "cache").train
    assert get_shades(data) == list(range(100))
    part = data.take(np.array([90, 3, 50]))
    assert isinstance(part.images, storage.LazyImages)
    assert (get_shades(part), part.images[1:].shape, part.images[0].shape) == (
        [90, 3, 50],
        (2, 8, 8, 3),
        (8, 8, 3),
    )
    batches = np.random.default_rng(0).integers(100, size=(40, 8))
    read = prefetch(data.images.__getitem__, batches, workers=4)
    assert np.array_equal([batch[:, 0, 0, 0] for batch in read], batches)
    assert not any((tmp_path / "cache").iterdir())


def test_prefetch_is_bounded_and_raises_in_order():
    items = iter(range(3, -100, -1))
    results = prefetch(lambda item: (6 // item, threading.current_thread()), items)
    value, thread = next(results)
    assert (value, next(items)) == (2, 0)
    assert thread is not threading.current_thread()
    results = prefetch(lambda item: 6 // item, [2, 0, 3])
    assert next(results) == 3
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_list_images(tmp_path):
    write_images(tmp_path, ["x/a/1.png", "y/a/1.png"])
    assert list_images([tmp_path / "x"]) == (["a/1.png"], [str(tmp_path / "x/a/1.png")])
    ids, _ = list_images([tmp_path / "x", tmp_path / "y", tmp_path / "y/a/1.png"])
    assert ids == [f"{tmp_path.as_posix()}/{name}/a/1.png" for name in "xy"]
    with pytest.raises(InputError, match="no file or directory"):
        list_images([tmp_path / "z"])


def test_a_test_directory_takes_the_shape_of_training_arrays(tmp_path):
    write_image(tmp_path / "7/a.png", 99, size=(30, 20))
    test = load_source("digits", test=tmp_path).test
    assert (test.images.shape, get_shades(test), test.labels.tolist()) == ((1, 8, 8, 1), [99], [7])


def test_import_loads_no_heavy_library():
    heavy = {"keras", "tensorflow", "pandas", "pyarrow", "python_calamine", "pi_heif"}
    code = f"import sys, keras_lnl.data; print({heavy} & {{*sys.modules}})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
