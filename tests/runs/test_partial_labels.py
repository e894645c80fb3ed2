"""A from-scratch run on data with unlabelled images and images of no class."""

import keras
import numpy as np
import pandas as pd
import pytest

import keras_lnl as lnl


@pytest.mark.contract
@pytest.mark.filterwarnings("ignore:The audit is inconclusive")
def test_kernel_teacher_reports_foreign_images_and_suggests_missing_labels(tmp_path):
    digits, rng = lnl.data.load_source("digits").train, np.random.default_rng(0)
    images, labels = digits.images[:].copy(), digits.labels.copy()
    is_foreign, is_unlabelled = rng.random((2, len(digits))) < [[0.2], [0.3]]
    foreign = rng.integers(256, size=(is_foreign.sum() + 100, 8, 8, 1), dtype="uint8")
    images[is_foreign], labels[is_foreign] = foreign[100:], rng.integers(10, size=is_foreign.sum())
    np.savez(tmp_path / "data.npz", x_train=images, y_train=np.where(is_unlabelled, -1, labels))
    keras.utils.set_random_seed(0)
    layers = (
        keras.layers.Flatten(),
        keras.layers.BatchNormalization(),
        keras.layers.Dense(64, "relu"),
    )
    network = keras.Sequential([keras.Input((8, 8, 1)), *layers, keras.layers.Dense(10)])
    network.save(tmp_path / "network.keras")

    directory = lnl.runs.fit(
        tmp_path / "data.npz",
        out=tmp_path / "run",
        preset="fast",
        backbone=str(tmp_path / "network.keras"),
        epochs=12,
        batch_size=64,
        strong_augment="none",
        check_images=False,
    )

    table = pd.read_csv(directory.labels).sort_values("id")
    np.testing.assert_array_equal(table["given"].isna(), is_unlabelled)
    found = (table["issue"] == "out_of_class").to_numpy()
    assert found[is_foreign].mean() > 0.9
    assert found[~is_foreign].mean() < 0.01
    assert np.mean((table["suggested"] == labels)[is_unlabelled & ~is_foreign]) > 0.9
    unseen = np.repeat(foreign[:100], 3, axis=-1).astype("float32")
    assert np.mean(directory.load_model().predict_on_batch(unseen).max(axis=1) > 0.7) < 0.05
