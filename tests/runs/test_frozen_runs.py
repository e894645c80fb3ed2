"""Whole frozen runs on tags, votes and unlabelled images."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from keras_lnl_cli.main import main
from PIL import Image

from keras_lnl.backbones.frozen_backbone import FrozenBackbone
from keras_lnl.backbones.pretrained import DEFAULT_BACKBONE
from keras_lnl.data import from_text, read_image
from keras_lnl.runs.export import export
from keras_lnl.runs.predict import predict

NAMES = ["=sum", "NA", "猫"]
TRAIN_COUNT, TEST_COUNT = 240, 60


class PoolingBackbone(FrozenBackbone):
    """Replaces the pretrained network, which needs a download, by average pooling."""

    engine = "keras"

    def __init__(self, *args, **kwargs):
        pass

    def embed(self, images):
        return self._get_embedder(images.shape[1:]).predict_on_batch(images[:].astype("float32"))

    def network(self, head, input_shape):
        images = keras.Input(input_shape)
        return keras.Model(images, head(self._get_embedder(input_shape)(images)))

    def _get_embedder(self, shape):
        layers = [keras.layers.AveragePooling2D(4), keras.layers.Flatten()]
        return keras.Sequential([keras.Input(shape), *layers])


def invoke(*arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("keras_lnl.runs.frozen.FrozenBackbone", PoolingBackbone)
        patch.setattr("keras_lnl.config.resolution.get_default_image_size", lambda *_: 16)
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def fit_frozen(source, out, *options, command="fit"):
    output = invoke(command, source, "--out", out, "--backbone", DEFAULT_BACKBONE, *options)
    return output, json.loads((out / "summary.json").read_text("utf-8"))


def read_csv(path):
    return pd.read_csv(path, keep_default_na=False, dtype=str).map(from_text)


def write_images(directory, bright_channels):
    """Random blocks, in which each row's channels of `(N, 3)` are brighter."""
    blocks = np.random.default_rng(0).normal(90, 30, (len(bright_channels), 4, 4, 3))
    pixels = (blocks + 45 * bright_channels[:, None, None]).clip(0, 255).astype(np.uint8)
    paths = [f"{row}.png" for row in range(len(pixels))]
    for path, each in zip(paths, pixels.repeat(4, 1).repeat(4, 2), strict=True):
        Image.fromarray(each).save(directory / path)
    return np.array(paths)


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    """A directory with train.csv, in which 30% of the tags are missing, test.csv and a run."""
    directory, rng = tmp_path_factory.mktemp("tagged"), np.random.default_rng(1)
    true = rng.random((TRAIN_COUNT + TEST_COUNT, 3)) < 0.45
    true = pd.DataFrame(
        true.astype(int), pd.Index(write_images(directory, true), name="path"), NAMES
    )
    (true[:TRAIN_COUNT] * (rng.random((TRAIN_COUNT, 3)) > 0.3)).to_csv(directory / "train.csv")
    true[TRAIN_COUNT:].to_csv(directory / "test.csv")
    output, summary = fit_frozen(
        directory / "train.csv", directory / "run", "--test", directory / "test.csv"
    )
    return directory, true, output, summary


def test_a_multi_label_run_finds_missing_tags(tagged):
    directory, true, output, summary = tagged
    table = read_csv(directory / "run/labels.csv")
    suggested = table.pivot(index="id", columns="tag", values="suggested").astype(int)
    assert (suggested == true.loc[suggested.index, suggested.columns]).mean(axis=None) > 0.97
    assert summary["issue_counts"]["missing_tag"] == (table["issue"] == "missing_tag").sum() > 60
    assert summary["estimated_missing_rate"] == pytest.approx(0.3, abs=0.06)
    assert summary["test_mean_average_precision"] > 0.97
    assert "Test mean average precision: " in output
    assert "of the tags that apply are missing" in output
    assert list(read_csv(directory / "run/tag_rates.csv")["tag"]) == summary["class_names"]
    assert len(read_csv(directory / "run/held_out_labels.csv")) == 3 * TEST_COUNT


def test_evaluate_agrees_with_the_summary(tagged):
    directory, _, _, summary = tagged
    metrics = json.loads(invoke("evaluate", directory / "run", directory / "test.csv", "--json"))
    expected = summary["test_mean_average_precision"]
    assert metrics["mean_average_precision"] == pytest.approx(expected, abs=1e-4)
    assert min(row["f1"] for row in metrics["per_class"]) > 0.9


def test_each_export_of_tags_agrees_with_predict(tagged, tmp_path):
    pytest.importorskip("tf2onnx")
    pytest.importorskip("ai_edge_litert")
    directory, true, _, summary = tagged
    paths = [directory / name for name in true.index[-20:]]
    table = predict(directory / "run", paths, min_confidence=0)
    table = table.pivot(index="id", columns="label", values="confidence")
    expected = table.loc[list(map(str, paths)), summary["class_names"]].to_numpy()
    assert expected.sum(axis=1).max() > 1.5
    np.savez(tmp_path / "batches.npz", np.stack([read_image(path) for path in paths]))
    formats = ["savedmodel", "keras", "onnx", "tflite"]
    for format in formats:
        export(directory / "run", format, tmp_path / f"model.{format}")
    script = Path(__file__).parents[1] / "export/run_exports.py"
    results = json.loads(subprocess.check_output([sys.executable, script, tmp_path]))
    for format in formats:
        np.testing.assert_allclose(results[format]["probabilities"][0], expected, atol=1e-3)
    assert zipfile.ZipFile(tmp_path / "model.tflite").read("multi_label.json") == b"true"
    assert json.loads(zipfile.ZipFile(tmp_path / "model.keras").read("metadata.json"))[
        "multi_label"
    ]


def test_fine_tuning_keeps_one_probability_for_each_tag(tagged, tmp_path, skip_report):
    directory = tagged[0]
    options = "--test", directory / "test.csv", "--set", "finetune_epochs=1"
    _, summary = fit_frozen(directory / "train.csv", tmp_path / "run", *options)
    assert summary["test_mean_average_precision"] > 0.97
    assert len(predict(tmp_path / "run", directory)) > 1.2 * (TRAIN_COUNT + TEST_COUNT)


def test_a_run_on_votes_names_the_least_reliable_annotator(tmp_path, skip_report):
    rng = np.random.default_rng(0)
    true = np.arange(TRAIN_COUNT) % 3
    paths, tables = write_images(tmp_path, np.eye(3)[true]), []
    for annotator, error_rate in {"ann": 0.05, "bob": 0.1, "=eve": 0.6}.items():
        labels = (true + (rng.random(len(true)) < error_rate)) % 3
        columns = {"path": paths, "label": np.array(NAMES)[labels], "annotator": annotator}
        tables.append(pd.DataFrame(columns))
    pd.concat(tables).to_csv(tmp_path / "votes.csv", index=False)
    output, summary = fit_frozen(tmp_path / "votes.csv", tmp_path / "run", command="audit")
    annotators = read_csv(tmp_path / "run/annotators.csv")
    assert list(annotators["annotator"]) == ["=eve", "bob", "ann"]
    assert float(annotators["estimated_accuracy"][0]) == pytest.approx(0.4, abs=0.08)
    assert summary["num_votes"] == 3 * TRAIN_COUNT
    assert "Least reliable of 3 annotators, by accuracy: =eve (" in output


def test_unlabelled_images_get_suggestions_and_are_fine_tuned_on(tmp_path, skip_report):
    true = np.arange(TRAIN_COUNT) % 3
    paths, labels = write_images(tmp_path, np.eye(3)[true]), np.array(["a", "b", "c"])[true]
    table = pd.DataFrame({"path": paths, "label": np.where(np.arange(len(true)) < 100, "", labels)})
    table.to_csv(tmp_path / "labels.csv", index=False)
    options = "--set", "finetune_epochs=1"
    output, summary = fit_frozen(tmp_path / "labels.csv", tmp_path / "run", *options)
    rows = read_csv(tmp_path / "run/labels.csv").set_index("id").loc[paths[:100]]
    assert set(rows["given"]) == {""}
    assert (rows["suggested"] == labels[:100]).mean() > 0.95
    assert summary["issue_counts"]["unlabelled"] == 100
    assert "of 140 labels flagged" in output


def test_a_method_without_support_for_tags_is_rejected_before_the_run_starts(tagged, tmp_path):
    arguments = [str(tagged[0] / "train.csv"), "--method", "fine", "--out", str(tmp_path / "run")]
    result = CliRunner().invoke(main, ["fit", *arguments])
    assert "the method fine does not support" in result.output
    assert not (tmp_path / "run").exists()
