"""Seeded random data sets, written in every layout and read back."""

from dataclasses import replace

import numpy as np
import pytest
from export_layouts import LAYOUTS, SPLITS
from image_files import get_label_names, get_shades
from random_samples import generate_samples

from keras_lnl.data import apply_labels, load_evaluation_set, load_source
from keras_lnl.data.dataset import drop_unlabelled

pytestmark = pytest.mark.filterwarnings("ignore:Leaving out")


def get_labels_by_shade(dataset):
    labelled = dataset and drop_unlabelled(dataset)
    return labelled and sorted(zip(get_shades(labelled), get_label_names(labelled), strict=True))


def list_files(root):
    return {path: path.stat().st_mtime_ns for path in root.rglob("*")}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_round_trip(tmp_path, layout, seed):
    samples = generate_samples(f"{layout}{seed}")
    expected = {
        split: [(k, s.label) for k, s in enumerate(samples) if s.split == split and s.label] or None
        for split in SPLITS
    }
    root = tmp_path / "export"
    root.mkdir()
    LAYOUTS[layout](root, samples)
    files = list_files(root)

    source = load_source(root)
    assert {split: get_labels_by_shade(getattr(source, split)) for split in SPLITS} == expected
    train = source.train
    assert sorted(get_shades(train)) == [k for k, s in enumerate(samples) if s.split == "train"]
    assert sorted(train.class_names) == sorted({sample.label for sample in samples} - {None})

    evaluated = load_evaluation_set(root, class_names=train.class_names, size=(4, 4))
    assert get_labels_by_shade(evaluated) == (
        expected["test"] or expected["val"] or expected["train"]
    )

    classes = sorted(train.class_names)
    next_class = dict(zip(classes, classes[1:] + classes[:1], strict=True))
    misfiled = [sample._replace(label=next_class.get(sample.label)) for sample in samples]
    LAYOUTS["class_directories"](tmp_path / "plain", misfiled)
    plain = load_source(tmp_path / "plain", val=root)
    assert get_labels_by_shade(plain.val) == (
        expected["val"] or expected["test"] or expected["train"]
    )
    for dataset in (train, plain.train):
        corrupted = replace(dataset, labels=np.minimum(dataset.labels, 0))
        assert get_labels_by_shade(apply_labels(corrupted, root)) == expected["train"]
    assert list_files(root) == files
