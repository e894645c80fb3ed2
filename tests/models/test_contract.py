"""The contract of every method, on whichever backend KERAS_BACKEND names."""

import csv
import json

import keras
import numpy as np
import pytest

import keras_lnl as lnl
from keras_lnl.config import registry, resolution
from keras_lnl.runs.training import TrainingPipeline

pytestmark = [pytest.mark.contract, pytest.mark.filterwarnings("ignore:The audit is inconclusive")]
EPOCHS = 6
# Whatever a method needs to reach each of its phases within those few epochs.
SHORT_PHASES = {"operations": 1, "pretrain_epochs": 1, "scan_epochs": 1}
TAG_METHODS = "ce", "kernel-teacher", "dividemix", "confidentmix"


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    keras.utils.set_random_seed(0)
    network = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            keras.layers.Flatten(),
            keras.layers.BatchNormalization(),
            keras.layers.Dense(32, activation="relu"),
            keras.layers.Dense(10),
        ]
    )
    path = tmp_path_factory.mktemp("backbone") / "tiny.keras"
    network.save(path)
    return path


@pytest.fixture(scope="module")
def tagged_digits(tmp_path_factory):
    """Each digit has its own tag and that of the digit three higher."""
    source, arrays = lnl.data.load_source("digits"), {}
    for name, data in ("train", source.train), ("test", source.test):
        tags = np.eye(10, dtype="uint8")[[data.labels, (data.labels + 3) % 10]].sum(axis=0)
        arrays |= {f"x_{name}": data.images, f"y_{name}": tags}
    path = tmp_path_factory.mktemp("tags") / "digits.npz"
    np.savez(path, **arrays)
    return path


@pytest.mark.parametrize(
    ("method", "multi_label"),
    [(name, False) for name in registry.METHODS] + [(name, True) for name in TAG_METHODS],
)
def test_method_trains_resumes_saves_and_serves(
    method, multi_label, backbone, tagged_digits, tmp_path, monkeypatch
):
    known = resolution.resolve_config({"source": "digits", "method": method}).settings()
    settings = {key: value for key, value in SHORT_PHASES.items() if known.get(key)}
    settings |= {"method": method, "noise": "sym:0.3", "epochs": EPOCHS, "max_rows": 384}
    settings |= {
        "backbone": str(backbone),
        "batch_size": 32,
        "warmup_epochs": 1,
        "source": "digits",
    }
    if multi_label:
        settings |= {"source": str(tagged_digits), "noise": "tags:0.3,0.02", "check_images": False}
    pipelines, checkpoints = [], []
    run, save = TrainingPipeline.run, np.savez

    def record_pipeline(self, *args):
        pipelines.append((self, [network.get_weights() for network in self.model.networks]))
        return run(self, *args)

    def record_checkpoint(path, **arrays):
        save(path, **arrays)
        checkpoints.append(path.read_bytes())

    monkeypatch.setattr(TrainingPipeline, "run", record_pipeline)
    monkeypatch.setattr("keras_lnl.runs.checkpoint.ACCELERATOR_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(np, "savez", record_checkpoint)
    monkeypatch.setattr("keras_lnl.runs.results.write_report", lambda path, **_: path.touch())
    directory = lnl.runs.fit(out=tmp_path / "run", **settings)
    pipeline, first_weights = pipelines[0]
    model, test = pipeline.model, pipeline.source.test

    with directory.history.open() as file:
        history = list(csv.DictReader(file))
    assert len(history) == EPOCHS
    assert history[-1]["phase"] != "warm-up"
    assert np.isfinite([float(row["loss"]) for row in history]).all()
    for network, before in zip(model.networks, first_weights, strict=True):
        assert not np.allclose(network.get_weights()[-2], before[-2])
    summary = json.loads(directory.summary.read_text())
    if multi_label:
        assert summary["test_mean_average_precision"] > 0.5  # By chance, 0.2.
    else:
        assert summary["test_accuracy"] > 0.3
    entry_count = 384 * (10 if multi_label else 1)
    assert len(directory.labels.read_text().splitlines()) == 1 + entry_count

    probabilities = model.predict(test)
    rgb = np.repeat(test.images, 3, axis=-1).astype("float32")
    np.testing.assert_allclose(
        directory.load_model().predict_on_batch(rgb), probabilities, atol=1e-4
    )
    model.save(tmp_path / "whole.keras")
    loaded = keras.saving.load_model(tmp_path / "whole.keras")
    np.testing.assert_allclose(loaded.predict(test), probabilities, atol=1e-6)

    # Corrupt all the state, then resume from two epochs before the end. Reusing the model avoids a
    # second compilation; test_fit_command.py resumes in a new process.
    final_weights = model.get_weights()
    for variable in model.variables + model.optimizer.variables:
        variable.assign(np.ones(variable.shape, variable.dtype))
    directory.state.write_bytes(checkpoints[-3])
    pipeline.splits = registry.build_splits(method, pipeline.config.component_config)
    run(pipeline, directory)
    for resumed, uninterrupted in zip(model.get_weights(), final_weights, strict=True):
        np.testing.assert_array_equal(resumed, uninterrupted)
