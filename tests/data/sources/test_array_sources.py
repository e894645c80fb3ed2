import numpy as np
import pytest
from image_files import get_label_names, get_shades, write_image
from official_layouts import write_cifar, write_clothing1m, write_fashion_mnist, write_webvision
from PIL import Image

from keras_lnl import InputError
from keras_lnl.data import as_dataset, get_native_size, load_source

PIXELS = np.random.default_rng(0).integers(256, size=(12, 32, 32, 3), dtype=np.uint8)
LABELS = np.arange(12) % 10


def test_digits():
    source = load_source("digits")
    assert (source.train.images.shape, len(source.test)) == ((1442, 8, 8, 1), 355)
    assert (source.train.images.dtype, source.train.images.max()) == (np.uint8, 255)
    assert np.ptp(np.bincount(source.test.labels)) <= 2
    assert load_source("digits", image_size=16).test.images.shape == (355, 16, 16, 1)


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
@pytest.mark.parametrize("layout", ["binary", "python"])
def test_cifar_layouts(tmp_path, name, layout):
    directory = write_cifar(tmp_path, name, layout, PIXELS, LABELS)
    for data_dir in (tmp_path, directory):
        source = load_source(name, data_dir=data_dir)
        assert np.array_equal(source.train.images, PIXELS[:10])
        assert get_label_names(source.train) == [f"class_{label}" for label in range(10)]
        assert np.array_equal(source.test.images, PIXELS[10:])
    test_file = next(directory.glob("test*"))
    test_file.write_bytes(test_file.read_bytes()[:-9])
    with pytest.raises(InputError, match=f"{test_file.name}.*Download it again"):
        load_source(name, data_dir=directory)


def test_fashion_mnist(tmp_path):
    with pytest.raises(InputError, match="holds no copy"):
        load_source("fashion_mnist", data_dir=tmp_path)
    write_fashion_mnist(tmp_path, PIXELS[:, :28, :28, 0], LABELS)
    data = load_source("fashion_mnist", data_dir=tmp_path).train
    assert np.array_equal(data.images, PIXELS[:, :28, :28, :1])
    assert get_label_names(data)[9] == "Ankle boot"


@pytest.fixture
def photos(tmp_path):
    """Each one's shade is its label."""
    return [(write_image(tmp_path / f"photos/{k}.png", k % 3), k % 3) for k in range(24)]


@pytest.mark.parametrize("image_directory", ["images", ""])
def test_clothing1m(tmp_path, photos, image_directory):
    write_clothing1m(tmp_path / "c", photos, noise_rate=1, image_directory=image_directory)
    source = load_source("clothing1m", data_dir=tmp_path / "c")
    assert (len(source.train), len(source.val), len(source.test)) == (18, 3, 3)
    assert get_shades(source.train) != source.train.labels.tolist()
    assert get_shades(source.val) == source.val.labels.tolist()
    assert get_shades(source.test) == source.test.labels.tolist()


def test_webvision(tmp_path, photos):
    write_webvision(tmp_path / "w", photos, noise_rate=0)
    source = load_source("webvision", data_dir=tmp_path / "w")
    for data, count in [(source.train, 18), (source.test, 3), (source.extra_tests["imagenet"], 3)]:
        assert (len(data), get_shades(data)) == (count, data.labels.tolist())


def load_npz(tmp_path, **arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    return load_source(tmp_path / "data.npz")


@pytest.mark.parametrize(
    "x",
    [
        PIXELS,
        PIXELS / 255,
        PIXELS.astype(np.float32),
        PIXELS.astype(np.int64),
        PIXELS.transpose(0, 3, 1, 2),
        np.concatenate([PIXELS, np.full_like(PIXELS[..., :1], 255)], axis=3),
    ],
)
def test_npz_pixels(tmp_path, x):
    images = load_npz(tmp_path, x_train=x, y_train=LABELS).train.images
    assert images.dtype == np.uint8
    assert np.array_equal(images, PIXELS)


def test_npz_gaps_and_a_dark_test_set(tmp_path):
    grey = PIXELS[:3, ..., 0].astype(float)
    source = load_npz(
        tmp_path, X_train=grey, y_train=[[10], [2], [5]], x_test=grey[:1] * 0 + 1, y_test=[10.0]
    )
    assert source.train.class_names == ("2", "5", "10")
    assert source.train.images.shape == (3, 32, 32, 1)
    assert (source.test.labels.tolist(), get_shades(source.test)) == ([2], [1])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": PIXELS}, "no x_train"),
        ({"x_train": PIXELS}, "only one of"),
        ({"x_train": PIXELS, "y_train": LABELS[:5]}, "12 images and 5 labels"),
        ({"x_train": PIXELS / 128 - 1, "y_train": LABELS}, "Pixels run from -1"),
        ({"x_train": PIXELS * np.nan, "y_train": LABELS}, "Pixels run from nan"),
        ({"x_train": PIXELS.reshape(12, -1), "y_train": LABELS}, r"shape \(12, 3072\)"),
        ({"x_train": PIXELS, "y_train": LABELS.astype(object)}, "never loaded"),
    ],
)
def test_invalid_npz(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        load_npz(tmp_path, **arrays)


@pytest.mark.parametrize(
    ("y", "labels", "names"),
    [
        ([3, 0, 3], [3, 0, 3], "0123"),
        ([[1.0], [0.0], [1.0]], [1, 0, 1], "01"),
        (np.eye(4)[[2, 0, 1]], [2, 0, 1], "0123"),
        (["b", "a", "b"], [1, 0, 1], "ab"),
        ([b"b", b"a", b"b"], [1, 0, 1], "ab"),
        ([1, -1, 1], [1, -1, 1], "01"),
        ([2, None, 0], [2, -1, 0], "012"),
        ([1, np.nan, 0], [1, -1, 0], "01"),
        (["b", np.nan, "a"], [1, -1, 0], "ab"),
        (["b", None, ""], [0, -1, -1], "b"),
        ([[0.3, 0.7], [0, 0], [np.nan, np.nan]], [1, -1, -1], "01"),
        ([[1, 1], [0, 0], [0, 1]], [[1, 1], [0, 0], [0, 1]], "01"),
    ],
)
def test_as_dataset(y, labels, names):
    x = np.array([[-0.5], [0.5], [900]])
    data = as_dataset(x, y)
    assert data.images is x
    assert (data.labels.tolist(), data.class_names) == (labels, tuple(names))
    assert as_dataset(data) is data


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "without labels"),
        ([0], "2 images and 1 labels"),
        ([0, -2], "row 1 is -2"),
        ([0, 0.5], "row 1 is 0.5"),
        ([None, None], "None of the 2 images has a label"),
        ([[1, 0], [1, 0.5]], "one class per row"),
        ([0, 10**9], "the limit is 25,000"),
    ],
)
def test_invalid_labels(y, message):
    with pytest.raises(InputError, match=message):
        as_dataset(np.zeros((2, 3)), y)


@pytest.mark.parametrize("shape", [(2, 9, 12), (2, 12, 9, 3), (2, 3, 9, 12)])
@pytest.mark.parametrize("name", ["x_train", "X_Training"])
def test_an_archives_native_size(tmp_path, name, shape):
    np.savez_compressed(tmp_path / "a.npz", **{name: np.ones(shape), f"y{name[1:]}": [0, 1]})
    assert get_native_size(tmp_path / "a.npz") == 9


def test_grey_test_images_become_rgb(tmp_path):
    grey = PIXELS[..., :1]
    np.savez(tmp_path / "a.npz", x_train=PIXELS, y_train=LABELS, x_test=grey, y_test=LABELS)
    assert np.array_equal(load_source(tmp_path / "a.npz").test.images, np.tile(grey, 3))


def test_files_get_the_shape_of_arrays_that_are_not_square(tmp_path):
    wide = PIXELS[:2, :12]
    np.savez(tmp_path / "wide.npz", x_train=wide, y_train=["a", "b"])
    for name, pixels in zip("ab", wide, strict=True):
        (tmp_path / "test" / name).mkdir(parents=True)
        Image.fromarray(pixels).save(tmp_path / "test" / name / "0.png")
    source = load_source(tmp_path / "wide.npz", test=tmp_path / "test")
    assert np.array_equal(source.test.images, wide)


def test_npz_rows_labelled_minus_one_are_unlabelled(tmp_path):
    with pytest.warns(UserWarning, match=r"2 image\(s\) with no label"):
        source = load_npz(
            tmp_path, x_train=PIXELS[:3], y_train=[0, -1, 1], x_test=PIXELS[:2], y_test=[-1, -1]
        )
    assert (source.train.labels.tolist(), source.train.class_names) == ([0, -1, 1], ("0", "1"))
    assert source.test is None
