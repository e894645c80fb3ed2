"""CIFAR-10N and CIFAR-100N: crowd labels for the CIFAR training images (Wei et al. 2022)."""

import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_lnl.data.dataset import Dataset
from keras_lnl.data.sources.local_benchmarks import find_file
from keras_lnl.data.sources.restricted_unpickler import read_pickled_dict
from keras_lnl.data.votes import build_votes
from keras_lnl.errors import InputError, make_unknown_choice_error

LABEL_SETS = {
    "worst": "worse_label",
    "aggre": "aggre_label",
    "random1": "random_label1",
    "random2": "random_label2",
    "random3": "random_label3",
    "noisy100": "noisy_label",
}
HUMAN_NOISES = (*LABEL_SETS, "votes")
_DOWNLOAD_URL = "https://github.com/UCSC-REAL/cifar-10-100n"


def apply_human_labels(
    dataset: Dataset, label_set: str, source: str, data_dir: str | Path | None
) -> Dataset:
    """Finds the CIFAR-N file in or beside `data_dir`, and takes labels or votes from it."""
    class_count = 100 if label_set == "noisy100" else 10
    if dataset.num_classes != class_count:
        raise InputError(
            f"human:{label_set} holds labels for cifar{class_count}, not for {source}."
        )
    names = [f"CIFAR-{class_count}_human.pt", f"CIFAR-{class_count}_human_ordered.npy"]
    directory = Path(data_dir or ".").expanduser().resolve()
    in_parent = filter(Path.is_file, (directory.parent / name for name in names))
    path = find_file(directory, names) or next(in_parent, None)
    if path is None:
        raise InputError(
            f"human:{label_set} needs {names[0]}, which is not in {directory}. "
            f"Download it from {_DOWNLOAD_URL} and put it there."
        )
    if label_set != "votes":
        return replace(dataset, labels=read_label_set(path, label_set, dataset), votes=None)
    # The file does not say who gave each of an image's three labels.
    labels = np.concatenate([read_label_set(path, f"random{n}", dataset) for n in (1, 2, 3)])
    votes = build_votes(np.tile(np.arange(len(dataset)), 3), labels, None, dataset.ids)
    return replace(dataset, labels=votes.compute_majority(len(dataset)), votes=votes)


def read_label_set(path: Path, name: str, dataset: Dataset) -> np.ndarray:
    """One set of labels from a CIFAR-N file whose clean labels are those of `dataset`."""
    # CIFAR-100_human_ordered.npy spells this one key differently from the other official files.
    sets = {
        key.replace("noise_label", "noisy_label"): value
        for key, value in _read_label_sets(path).items()
    }
    key = LABEL_SETS.get(name, name).replace("noise_label", "noisy_label")
    if key not in sets:
        raise make_unknown_choice_error(f"set of labels in {path.name}", name, sets)
    clean, labels = np.ravel(sets.get("clean_label", [])), np.ravel(sets[key]).astype(np.int64)
    matches = np.array_equal(clean, dataset.labels)
    if not matches and path.suffix == ".npy":
        order = _read_order(path, dataset.num_classes, len(clean))
        clean, labels = clean[order], labels[order]
        matches = np.array_equal(clean, dataset.labels)
    in_range = np.isin(labels, np.arange(dataset.num_classes)).all()
    if not matches or len(labels) != len(clean) or not in_range:
        raise InputError(
            f"The labels in {path} do not match these {len(dataset):,} images. "
            "They match only the whole CIFAR training set, in its official order."
        )
    return labels


def _read_label_sets(path: Path) -> dict[str, np.ndarray]:
    try:
        if path.suffix == ".npy":
            with path.open("rb") as file:
                np.lib.format.read_magic(file)
                np.lib.format.read_array_header_1_0(file)
                return read_pickled_dict(file, path)
        with zipfile.ZipFile(path) as archive:
            directory = archive.namelist()[0].partition("/")[0]
            with archive.open(f"{directory}/data.pkl") as member:
                return read_pickled_dict(member, path)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot read {path} ({error}). Download it from {_DOWNLOAD_URL}."
        ) from error


def _read_order(path: Path, class_count: int, count: int) -> np.ndarray:
    """The `_ordered` files follow TFDS's shuffle, which their `image_order` file undoes."""
    name = f"image_order_c{class_count}.npy"
    for order_file in filter(Path.is_file, [path.parent / name, path.parent.parent / name]):
        order = np.load(order_file, allow_pickle=False).ravel()
        if len(order) == count:
            return np.argsort(order)
    raise InputError(
        f"{path.name} is in another order than the images. Put {name} beside it, "
        f"or use CIFAR-{class_count}_human.pt. Both are at {_DOWNLOAD_URL}."
    )
