import json
import shutil
from unittest.mock import Mock

import huggingface_hub.constants
import keras
import keras_hub
import numpy as np
import pytest
from PIL import Image

import keras_lnl as lnl
from keras_lnl.backbones import frozen_backbone
from keras_lnl.backbones.frozen_backbone import FrozenBackbone
from keras_lnl.backbones.pretrained import (
    DEFAULT_BACKBONE,
    get_default_image_size,
    is_pretrained,
    load_pretrained,
)
from keras_lnl.backbones.pretrained_metadata import load_metadata
from keras_lnl.data import load_source
from keras_lnl.export.model_export import export_model

SCALE, OFFSET = [0.01, 0.02, 0.03], [-1.0, -2.0, -3.0]


def save_tiny_preset(directory):
    keras.utils.set_random_seed(0)
    backbone = keras_hub.models.DINOV2Backbone(
        4, 1, 8, 2, 16, image_shape=(16, 16, 3), position_embedding_shape=(32, 32)
    )
    backbone.save_to_preset(str(directory))
    keras_hub.layers.DINOV2ImageConverter(scale=SCALE, offset=OFFSET).save_to_preset(str(directory))
    return str(directory)


@pytest.fixture(scope="module")
def preset(tmp_path_factory):
    return save_tiny_preset(tmp_path_factory.mktemp("preset"))


@pytest.fixture
def backbone(preset, tmp_path):
    return FrozenBackbone(preset, image_size=16, cache_dir=tmp_path)


@pytest.fixture
def batch_sizes(monkeypatch):
    """Replaces the network with a stub, and records the image count of each call."""
    sizes = []

    def compute(_, images, engine):
        sizes.append(len(images))
        if (images == 255).all(axis=(1, 2, 3)).any():
            raise KeyboardInterrupt
        return images.reshape(len(images), -1)[:, :5].astype(np.float32)

    monkeypatch.setattr(FrozenBackbone, "_compute_embeddings", compute)
    return sizes


def make_random_images(count, *shape):
    return np.random.default_rng(0).integers(256, size=(count, *(shape or (6, 6, 3))), dtype="u1")


def test_grey_images_are_resized_like_pillow_and_scaled_as_the_preset_says(preset):
    images = make_random_images(2, 7, 10, 1).astype(np.float32)
    resized = [
        Image.fromarray(x[..., 0]).resize((16, 16), Image.Resampling.BICUBIC) for x in images
    ]
    plain = keras_hub.models.Backbone.from_preset(preset)
    tokens = plain.predict_on_batch({"images": np.array(resized)[..., None] * SCALE + OFFSET})
    embeddings = load_pretrained(preset, 16, input_shape=(7, 10, 1)).predict_on_batch(images)
    expected = np.hstack([tokens[:, 0], tokens[:, 1:].mean(axis=1)])
    np.testing.assert_allclose(embeddings, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "arguments", "prefix_length"),
    [
        ("DINOV2", (4, 1, 8, 2, 16, 1.0, 3), 4),  # A class token and three registers.
        ("DeiT", ((16, 16, 3), 4, 1, 2, 8, 16), 2),  # A class token and a distillation token.
        ("SwinTransformer", ((16, 16, 3), 8, (1, 1), (2, 2), 2), 0),
    ],
)
def test_only_patch_tokens_are_averaged(family, arguments, prefix_length, tmp_path):
    shapes = {"image_shape": (16, 16, 3), "position_embedding_shape": (16, 16)}
    backbone_class = getattr(keras_hub.models, f"{family}Backbone")
    network = backbone_class(*arguments, **(shapes if family == "DINOV2" else {}))
    network.save_to_preset(str(tmp_path))
    keras_hub.layers.ImageConverter(scale=1 / 255).save_to_preset(str(tmp_path))
    images = make_random_images(2, 16, 16, 3).astype(np.float32)
    tokens = network.predict_on_batch(keras.tree.pack_sequence_as(network.input, [images / 255]))
    expected = tokens[:, prefix_length:].mean(axis=1)
    if prefix_length:
        expected = np.hstack([tokens[:, 0], expected])
    actual = load_pretrained(str(tmp_path), 16).predict_on_batch(images)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore:The classes are hard")
def test_the_classifier_matches_the_audit_and_is_unchanged_by_fine_tuning(backbone, tmp_path):
    images, labels = make_random_images(40), np.arange(40) % 2
    images[labels == 1] //= 3
    embeddings = backbone.embed(images)
    result = lnl.audit(embeddings, labels)
    head = result.head()
    classifier, network = backbone.classifier(head), backbone.network(head)
    pixels = images.astype(np.float32)
    before = network.predict_on_batch(pixels)
    np.testing.assert_allclose(before, head.predict_on_batch(embeddings), atol=1e-2)

    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    network.compile(keras.optimizers.Adam(0.01), loss)
    network.train_on_batch(pixels, 1 - labels)
    after = network.predict_on_batch(pixels)
    assert np.abs(after - before).max() > 0.1
    network.save(tmp_path / "tuned.keras")
    loaded = keras.saving.load_model(tmp_path / "tuned.keras", compile=False)
    np.testing.assert_allclose(loaded.predict_on_batch(pixels), after, atol=1e-4)
    expected = result.predict(embeddings)
    np.testing.assert_allclose(classifier.predict_on_batch(pixels), expected, atol=1e-3)


@pytest.mark.filterwarnings("ignore:The classes are hard")
@pytest.mark.parametrize("format", ["onnx", "tflite"])
def test_backbone_and_head_convert_for_other_runtimes(backbone, tmp_path, format):
    pytest.importorskip({"onnx": "tf2onnx", "tflite": "ai_edge_litert"}[format])
    result = lnl.audit(backbone.embed(make_random_images(20, 6, 6, 1)), np.arange(20) % 2)
    # The export compares the converted model's outputs with the original's.
    export_model(backbone.classifier(result.head()), format, tmp_path / "model")
    assert (tmp_path / "model").stat().st_size > 0


def test_only_new_images_are_embedded_whatever_their_order(backbone, batch_sizes):
    images = make_random_images(12)
    backbone.embed(images[:10])
    mixed = images[[11, 3, 11, 10, 0]]
    np.testing.assert_array_equal(backbone.embed(mixed), mixed.reshape(5, -1)[:, :5])
    backbone.embed(images)
    assert batch_sizes == [10, 2]


def test_an_interruption_keeps_the_finished_chunks(backbone, batch_sizes, monkeypatch):
    monkeypatch.setattr(frozen_backbone, "_CHUNK_SIZE", 4)
    images = make_random_images(10)
    images[9] = 255
    with pytest.raises(KeyboardInterrupt):
        backbone.embed(images)
    backbone.embed(images[:9])
    assert batch_sizes == [4, 4, 2, 1]


def test_the_cache_key_has_the_weights_and_the_size_but_not_the_path(preset, tmp_path, batch_sizes):
    def embed(name, size, count):
        FrozenBackbone(str(name), image_size=size, cache_dir=tmp_path).embed(
            make_random_images(count)
        )

    moved = shutil.copytree(preset, tmp_path / "moved")
    embed(preset, 16, 4)
    embed(moved, 16, 4)
    embed(moved, 20, 3)
    embed(save_tiny_preset(moved), 16, 2)
    assert batch_sizes == [4, 3, 2]


def test_a_corrupt_cache_and_invalid_images_are_rejected(backbone, batch_sizes, tmp_path):
    with pytest.raises(lnl.InputError, match="must be uint8"):
        backbone.embed(make_random_images(2) / 255)
    backbone.embed(make_random_images(2))
    next(tmp_path.glob("*.sqlite")).write_bytes(b"not a database" * 100)
    with pytest.raises(lnl.InputError, match=r"\.sqlite.*Delete it"):
        backbone.embed(make_random_images(2))


def test_preset_names_are_recognized(preset):
    assert all(map(is_pretrained, [preset, "hf://a/b", "resnet_50_imagenet"]))
    assert not is_pretrained("resnet_50_imagnet")
    with pytest.raises(lnl.InputError, match="Unknown backbone 'resnet_50_imagnet'"):
        load_pretrained("resnet_50_imagnet", 32)


def test_a_keras_hub_preset_is_fetched_by_its_handle(preset, monkeypatch):
    handles = []
    monkeypatch.setattr("kagglehub.model_download", lambda name: handles.append(name) or preset)
    assert str(load_metadata("dinov2_small").directory) == preset
    assert handles[0].startswith("keras/dinov2/keras/dinov2_small")


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("hf://owner/private", "huggingface_hub.snapshot_download"),
        ("resnet_50_imagenet", "kagglehub.model_download"),
    ],
)
def test_a_failed_download_shows_the_message_of_the_library(name, function, monkeypatch):
    monkeypatch.setattr(function, Mock(side_effect=OSError("403 Forbidden.\nAccept the licence.")))
    with pytest.raises(lnl.InputError, match=r"OSError: 403 Forbidden\.\nAccept the licence\."):
        load_metadata(name)


def test_without_a_network_the_error_says_what_to_do(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(lnl.InputError, match=r"--backbone DIRECTORY.*--backbone small"):
        load_pretrained("hf://owner/model", 32)


@pytest.mark.parametrize(
    ("config", "sizes"),
    [
        ({"model_type": "dinov2", "patch_size": 14, "image_size": 518}, [112, 140, 168]),
        ({"model_type": "vit", "patch_size": 16, "image_size": 384}, [384, 384, 384]),
        ({"architecture": "resnet18"}, [112, 144, 168]),
    ],
)
def test_default_sizes_and_scaling_are_read_from_the_preset(tmp_path, config, sizes):
    with pytest.raises(lnl.InputError, match=r"no config\.json"):
        load_metadata(str(tmp_path))
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(lnl.InputError, match="how to scale pixels"):
        load_metadata(str(tmp_path))
    (tmp_path / "preprocessor_config.json").write_text('{"image_mean": 0.5, "image_std": 0.25}')
    found = load_metadata(str(tmp_path))
    np.testing.assert_allclose(255 * found.scale + found.offset, [2, 2, 2])
    assert [get_default_image_size(str(tmp_path), size) for size in (28, 144, 4000)] == sizes
    with pytest.raises(lnl.InputError, match="keras-hub cannot load"):
        load_pretrained(str(tmp_path), 32)


@pytest.mark.parametrize("name", [DEFAULT_BACKBONE, "hf://timm/resnet18.a1_in1k"])
def test_real_networks_classify_flowers(real_data, tmp_path, name):
    for kind in "daisy", "sunflowers", "tulips":
        (tmp_path / "flowers" / kind).mkdir(parents=True)
        for path in sorted((real_data / "flowers" / kind).iterdir())[::20][:30]:
            shutil.copy(path, tmp_path / "flowers" / kind)
    data = load_source(tmp_path / "flowers").train
    embeddings = FrozenBackbone(name, image_size=112, cache_dir=tmp_path).embed(data.images)
    predicted = lnl.audit(embeddings[::2], data.labels[::2]).predict(embeddings[1::2])
    assert (predicted.argmax(axis=1) == data.labels[1::2]).mean() > 0.8


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("settings", "last_phase"),
    [
        ({}, "class-means"),
        ({"finetune_epochs": 1}, "fine-tuning"),
        ({"method": "dividemix", "epochs": 6}, "semi-supervised"),
    ],
)
def test_a_frozen_run_saves_the_model_that_it_scored(settings, last_phase, preset, tmp_path):
    images, labels = make_random_images(80), np.arange(80) % 2
    images[labels == 1] //= 3
    data = {"x_train": images[:60], "y_train": labels[:60]}
    np.savez(tmp_path / "data.npz", **data, x_test=images[60:], y_test=labels[60:])
    options = {"backbone": preset, "embedding_size": 16, "out": tmp_path / "run", **settings}
    run = lnl.runs.fit(tmp_path / "data.npz", **options)
    assert last_phase in run.history.read_text()
    predicted = run.load_model().predict_on_batch(images[60:].astype("float32")).argmax(axis=1)
    assert np.mean(predicted == labels[60:]) == run.read_summary()["test_accuracy"] > 0.7
    before = run.labels.read_text()
    assert lnl.runs.fit(out=run.path, resume=True).labels.read_text() == before
