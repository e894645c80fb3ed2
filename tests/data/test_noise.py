import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from image_files import get_shades, write_images

from keras_lnl import InputError
from keras_lnl.data import OUT_OF_CLASS, add_noise, as_dataset, parse_noise
from keras_lnl.data.noise import CIFAR100_SUPERCLASSES, parse_noises


def make_clean_dataset(classes, count=20_000):
    images = np.random.default_rng(0).integers(256, size=(count, 2, 2, 1), dtype=np.uint8)
    return as_dataset(images, np.arange(count) % classes)


def get_transitions(data):
    wrong = data.labels != data.true_labels
    return set(zip(data.true_labels[wrong].tolist(), data.labels[wrong].tolist(), strict=True))


@pytest.mark.parametrize(
    ("spec", "source", "classes", "changed_fraction"),
    [
        ("sym:0.9", "cifar10", 10, 0.81),
        ("sym:0.9", "cifar100", 100, 0.891),
        ("sym-exclusive:0.5", "photos", 3, 0.5),
        ("asym:0.4", "cifar10", 10, 0.2),
        ("asym:0.4", "digits", 10, 0.2),
        ("asym:0.4", "fashion_mnist", 10, 0.2),
        ("asym:0.4", "cifar100", 100, 0.4),
        ("asym-blocks:0.4", "cifar100", 100, 0.4),
        ("asym-uniform:0.4", "cifar100", 100, 0.32),
        ("pair:0.45", "photos", 10, 0.45),
        ("instance:0.4", "photos", 10, 0.4),
    ],
)
def test_changed_fraction_and_seeding(spec, source, classes, changed_fraction):
    data = make_clean_dataset(classes)
    first, again, other = (add_noise(data, spec, source=source, seed=s) for s in (1, 1, 2))
    assert (first.labels != data.labels).mean() == pytest.approx(changed_fraction, abs=0.012)
    assert np.array_equal(first.true_labels, np.arange(len(data)) % classes)
    assert np.array_equal(first.labels, again.labels)
    assert not np.array_equal(first.labels, other.labels)


def test_exclusive_noise_changes_an_exact_count():
    noisy = add_noise(make_clean_dataset(4, 100), "sym-exclusive:0.29", source="x", seed=0)
    assert (noisy.labels != noisy.true_labels).sum() == 29


def test_transitions_of_each_noise_model():
    def list_transitions(spec, source, classes):
        return get_transitions(add_noise(make_clean_dataset(classes), spec, source=source, seed=0))

    assert list_transitions("asym:0.4", "tfds:cifar10", 10) == {
        (9, 1),
        (2, 0),
        (4, 7),
        (3, 5),
        (5, 3),
    }
    assert list_transitions("pair:0.4", "x", 3) == {(0, 1), (1, 2), (2, 0)}
    assert list_transitions("asym:0.4", "cifar100", 100) > {
        (4, 30),
        (30, 55),
        (55, 72),
        (72, 95),
        (95, 4),
    }
    assert list_transitions("asym-blocks:0.4", "cifar100", 100) > {(0, 1), (4, 0), (9, 5)}
    assert {
        new for old, new in list_transitions("asym-uniform:1", "cifar100", 100) if old == 4
    } == {*(30, 55, 72, 95)}
    assert sorted(CIFAR100_SUPERCLASSES.ravel()) == list(range(100))


def test_instance_noise_follows_the_pixels():
    images = np.random.default_rng(0).integers(256, size=(8, 32, 32, 3), dtype=np.uint8)
    data = as_dataset(images[np.arange(801) % 8], [0] * 800 + [9])
    noisy = add_noise(data, "instance:0.9", source="x", seed=0).labels[:800].reshape(100, 8)
    counts = np.array([np.bincount(column, minlength=10)[1:] for column in noisy.T])
    assert counts.max(axis=1).sum() > 0.8 * counts.sum()
    assert len(set(counts.argmax(axis=1))) > 1


@pytest.mark.parametrize("spec", ["sym", "sym:90", "sym:-0.1", "sym:nan", "pair:half"])
def test_invalid_rates(spec):
    with pytest.raises(InputError, match=f"'{spec}' needs a rate from 0 to 1"):
        parse_noise(spec)


@pytest.mark.parametrize(("spec", "choice"), [("sim:0.2", "instance"), ("human:best", "aggre")])
def test_unknown_names_list_the_choices(spec, choice):
    with pytest.raises(InputError, match=choice):
        parse_noise(spec)


def test_asym_needs_known_classes():
    with pytest.raises(InputError, match=r"pair:0\.4"):
        add_noise(make_clean_dataset(5), "asym:0.4", source="flowers", seed=0)


def write_pt(directory, content):
    with zipfile.ZipFile(directory / "CIFAR-10_human.pt", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(content, protocol=2))


def read_worst_labels(data, directory):
    return add_noise(data, "human:worst", source="cifar10", seed=0, data_dir=directory).labels


def test_human_labels_are_checked_against_the_clean_ones(tmp_path):
    data = make_clean_dataset(10, 30)
    with pytest.raises(InputError, match=r"needs CIFAR-10_human\.pt"):
        read_worst_labels(data, tmp_path)
    write_pt(tmp_path, {"clean_label": data.labels, "worse_label": 9 - data.labels})
    assert np.array_equal(read_worst_labels(data, tmp_path), 9 - data.labels)
    with pytest.raises(InputError, match="do not match"):
        read_worst_labels(data.take(np.arange(30)[::-1]), tmp_path)


def test_ordered_npy_is_put_back_in_order(tmp_path):
    data, rng = make_clean_dataset(10, 30), np.random.default_rng(0)
    noisy, order = rng.integers(10, size=30), rng.permutation(30)
    content = {"clean_label": data.labels[order], "worse_label": noisy[order]}
    np.save(tmp_path / "CIFAR-10_human_ordered.npy", content)
    with pytest.raises(InputError, match="image_order_c10"):
        read_worst_labels(data, tmp_path)
    np.save(tmp_path / "image_order_c10.npy", order)
    assert np.array_equal(read_worst_labels(data, tmp_path), noisy)


def test_a_pickle_is_not_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    write_pt(tmp_path, {"worse_label": Touch()})
    with pytest.raises(InputError, match="asks to run"):
        read_worst_labels(make_clean_dataset(10, 30), tmp_path)
    assert not (tmp_path / "ran").exists()


def test_real_cifar10n(real_data, tmp_path):
    table = np.genfromtxt(real_data / "cifar10/train-labels.csv", int, delimiter=",", names=True)
    shutil.copy(real_data / "cifar10/CIFAR-10_human.pt", tmp_path)
    labels = read_worst_labels(as_dataset(np.zeros(50_000), table["clean"]), tmp_path)
    assert np.array_equal(labels, table["worst"])
    assert f"{(labels != table['clean']).mean():.2%}" == "40.21%"
    data = as_dataset(np.zeros(50_000), table["clean"])
    votes = add_noise(data, "human:votes", source="cifar10", seed=0, data_dir=tmp_path).votes
    expected = np.stack([table[f"random{n}"] for n in (1, 2, 3)], axis=1)
    assert np.array_equal(votes.labels.reshape(-1, 3), expected)


def test_joined_noises_have_one_spelling():
    noises = parse_noises("OPEN:.20 + sym:1e+0+tags:.3")
    assert list(map(str, noises)) == ["sym:1", "tags:0.3,0", "open:0.2"]


@pytest.mark.parametrize("kind", ["directory", "npz"])
def test_open_noise_plants_distinct_images_under_random_labels(tmp_path, kind):
    data = as_dataset(np.full((500, 2, 2, 1), 255, "uint8"), np.arange(500) % 5)
    source = tmp_path / "a.npz"
    np.savez(source, x_train=np.arange(120, dtype="uint8").reshape(-1, 1, 1), y_train=[0] * 120)
    if kind == "directory":
        source = write_images(tmp_path, [f"{shade}.png" for shade in range(120)])
    noisy = add_noise(data, "open:0.2+pair:1", source="a", seed=0, open_source=source)
    shades, planted = np.array(get_shades(noisy)), noisy.true_labels == OUT_OF_CLASS
    assert planted.tolist() == (shades < 255).tolist() and len(set(shades[planted])) == 100
    assert np.array_equal(noisy.labels[~planted], (data.labels[~planted] + 1) % 5)
    assert np.bincount((noisy.labels - data.labels)[planted] % 5).min() >= 10
    assert data.images.min() == 255
    with pytest.raises(InputError, match=r"needs 250 images.*has 120"):
        add_noise(data, "open:0.5", source="a", seed=0, open_source=source)


def test_tag_noise_has_two_rates():
    tags = np.random.default_rng(1).random((10_000, 5)) < 0.3
    noisy = add_noise(as_dataset(np.zeros(10_000), tags), "tags:0.3,0.05", source="a", seed=0)
    assert np.array_equal(noisy.true_labels, tags)
    assert noisy.labels[tags].mean() == pytest.approx(0.7, abs=0.015)
    assert noisy.labels[~tags].mean() == pytest.approx(0.05, abs=0.005)


def test_unlabelled_rows_stay_so():
    noisy = add_noise(as_dataset(np.zeros(3), [0, -1, 1]), "pair:1", source="a", seed=0)
    assert (noisy.labels.tolist(), noisy.true_labels.tolist()) == ([1, -1, 0], [0, -1, 1])


@pytest.mark.parametrize(
    ("spec", "labels", "message"),
    [
        ("open:0.2", [0, 1], "--set open_source=SOURCE"),
        ("sym:0.2+sym:0.1", [0, 1], "one kind twice"),
        ("tags:0.2", [0, 1], "needs multi-label data"),
        ("tags:0.2,2", [[1, 1], [0, 1]], "as in tags:0.3,0.05"),
        ("sym:0.2", [[1, 1], [0, 1]], "For tags, use tags:"),
    ],
)
def test_noise_that_does_not_apply_is_refused(spec, labels, message):
    with pytest.raises(InputError, match=message):
        add_noise(as_dataset(np.zeros(2), labels), spec, source="a", seed=0)
