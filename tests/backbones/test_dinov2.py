import json
import shutil

import keras
import numpy as np
import pytest
from safetensors.numpy import save_file

import keras_lnl as lnl
from keras_lnl import saving
from keras_lnl.backbones import dinov2_weights, frozen_backbone
from keras_lnl.backbones.dinov2_weights import Dinov2Weights
from keras_lnl.backbones.frozen_backbone import FrozenBackbone
from keras_lnl.backbones.keras_dinov2 import build_dinov2_embedder
from keras_lnl.backbones.onnx_dinov2 import OnnxDinov2
from keras_lnl.backbones.onnx_graph import INPUT_NAME, OnnxGraph, quantize_kernel
from keras_lnl.backbones.pretrained import DEFAULT_BACKBONE, load_pretrained
from keras_lnl.backbones.pretrained_metadata import load_metadata
from keras_lnl.backbones.token_merging import Tokens, merge_tokens
from keras_lnl.data import load_source
from keras_lnl.export.model_export import export_model

WIDTH = 16
CONFIG = {
    "model_type": "dinov2",
    "hidden_size": WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "mlp_ratio": 2,
    "patch_size": 4,
    "image_size": 32,
    "layerscale_value": 1.0,
    "use_swiglu_ffn": False,
    "hidden_dropout_prob": 0.0,
    "drop_path_rate": 0.0,
}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """A tiny DINOv2 with random weights, in the format of transformers."""
    kernels = {"embeddings.patch_embeddings.projection": (WIDTH, 3, 4, 4), "layernorm": (WIDTH,)}
    shapes = {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.mask_token": (1, WIDTH),
        "embeddings.position_embeddings": (1, 65, WIDTH),
    }
    for block in "encoder.layer.0", "encoder.layer.1":
        for name in "attention.query", "attention.key", "attention.value", "output.dense":
            kernels[f"{block}.attention.{name}"] = WIDTH, WIDTH
        kernels[f"{block}.mlp.fc1"] = 2 * WIDTH, WIDTH
        kernels[f"{block}.mlp.fc2"] = WIDTH, 2 * WIDTH
        for index in 1, 2:
            kernels[f"{block}.norm{index}"] = shapes[f"{block}.layer_scale{index}.lambda1"] = (
                WIDTH,
            )
    for name, shape in kernels.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng, directory = np.random.default_rng(0), tmp_path_factory.mktemp("checkpoint")
    weights = {name: rng.normal(0, 0.5, shape).astype("f4") for name, shape in shapes.items()}
    save_file(weights, directory / "model.safetensors")
    (directory / "config.json").write_text(json.dumps(CONFIG))
    scaling = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    (directory / "preprocessor_config.json").write_text(json.dumps(scaling))
    return str(directory)


@pytest.fixture
def make_backbone(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(dinov2_weights, "_SUPPORTED_CONFIG", CONFIG)
    monkeypatch.setattr(frozen_backbone, "has_accelerator", lambda: False)
    return lambda name=checkpoint, **options: FrozenBackbone(
        str(name), image_size=16, cache_dir=tmp_path, **options
    )


def load_weights(name, size=16):
    return Dinov2Weights(load_metadata(name), size)


def make_random_images(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype="u1")


def compute_cosines(a, b):
    return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def run_graph(graph, output, x):
    return graph.create_session(output).run(None, {INPUT_NAME: np.float32(x)})[0]


@pytest.mark.contract
@pytest.mark.parametrize("shape", [(16, 16, 3), (9, 23, 1)])
def test_the_float32_graph_and_the_plain_model_match_keras_hub(checkpoint, shape):
    images = make_random_images(3, *shape)
    expected = load_pretrained(checkpoint, 16, input_shape=shape).predict_on_batch(images * 1.0)
    actual = OnnxDinov2(load_weights(checkpoint), approximate=False).embed(images)
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    plain = build_dinov2_embedder(load_weights(checkpoint), shape)
    np.testing.assert_allclose(plain.predict_on_batch(images * 1.0), expected, atol=1e-3)


@pytest.mark.parametrize("format", ["keras", "onnx", "tflite"])
def test_the_plain_model_is_standard_keras_and_converts(make_backbone, tmp_path, format):
    pytest.importorskip({"keras": "keras", "onnx": "tf2onnx", "tflite": "ai_edge_litert"}[format])
    head = keras.Sequential([keras.Input((2 * WIDTH,)), keras.layers.Dense(3)])
    classifier = make_backbone().classifier(head, (9, 9, 3))
    assert saving.is_standard(classifier) and "keras_hub" not in classifier.to_json()
    # The export compares the converted model's outputs with the original's.
    export_model(classifier, format, tmp_path / f"model.{format}")
    assert (tmp_path / f"model.{format}").stat().st_size > 0


def test_quantized_pairs_cannot_saturate_int16():
    kernel = np.random.default_rng(0).standard_t(3, (64, 500)).astype("f4")
    kernel[:, 0] = 0
    weights, scales = quantize_kernel(kernel)
    assert (np.abs(weights * scales - kernel) <= scales * 0.501).all()
    for sign in 1, -1:
        worst_products = 255 * np.maximum(sign * weights.astype(int), 0)
        assert 255 * 120 < (worst_products[::2] + worst_products[1::2]).max() < 2**15


def test_an_int8_product_of_extreme_values_is_accurate():
    graph = OnnxGraph((1, 64), quantize=True)
    output = graph.apply_dense(INPUT_NAME, np.ones((64, 2), "f4"), np.array([0.0, 1.0]))
    np.testing.assert_allclose(run_graph(graph, output, np.ones((1, 64))), [[64, 65]], rtol=0.01)


def test_an_outlier_in_one_row_does_not_coarsen_the_other_rows():
    graph = OnnxGraph((2, 2), quantize=True)
    output = graph.apply_gelu_dense(INPUT_NAME, 2, np.eye(2, dtype="f4"), np.array([0.0, 1.0]))
    actual = run_graph(graph, output, [[1000, 0], [-0.75, 1]])
    np.testing.assert_allclose(actual, [[1000, 1], [-0.17, 1.841]], atol=0.005)


@pytest.mark.parametrize(
    ("attention", "expected"),
    [
        # Rows 1 and 4 are the closest pair. The last column is the size.
        ([1, 1, 1, 1, 1], [[1, 0, 1], [0, 8, 1], [2, 8, 1], [8, 0.25, 4]]),
        # The class token attends only to that pair, so the other one is merged.
        ([0, 99, 0, 0, 99], [[1, 0, 1], [8, 0, 3], [1, 8, 2], [8, 1, 1]]),
    ],
)
def test_the_cheapest_pair_is_merged_into_its_weighted_mean(attention, expected):
    graph = OnnxGraph((5, 2), quantize=False)
    tokens = Tokens(INPUT_NAME, graph.apply("Identity", np.c_[[1.0, 3, 1, 1, 1]]), 5)
    attention = graph.apply("Identity", np.c_[attention] / sum(attention))
    merged = merge_tokens(graph, tokens, INPUT_NAME, attention, merge_count=1)
    output = graph.apply("Concat", merged.values, merged.sizes, axis=1)
    actual = run_graph(graph, output, [[1, 0], [8, 0], [0, 8], [2, 8], [8, 1]])
    np.testing.assert_allclose(actual, expected)


def test_an_embedding_does_not_depend_on_the_other_images(checkpoint):
    images = make_random_images(6, 16, 16, 3)
    images[0] //= 50
    network = OnnxDinov2(load_weights(checkpoint), approximate=True)
    np.testing.assert_array_equal(network.embed(images[:1])[0], network.embed(images)[0])


def test_engines_do_not_share_cached_embeddings(make_backbone):
    images = make_random_images(4, 8, 8, 3)
    approximate, exact = make_backbone().embed(images), make_backbone(exact=True).embed(images)
    assert np.abs(approximate - exact).max() > 1e-3
    assert compute_cosines(approximate, exact).min() > 0.99
    np.testing.assert_array_equal(make_backbone().embed(images), approximate)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("has_accelerator", lambda: True),
        ("find_spec", lambda _: None),
        ("is_dinov2_small", lambda _: False),
    ],
)
def test_keras_embeds_on_a_gpu_without_onnx_or_another_network(
    make_backbone, monkeypatch, name, value
):
    assert make_backbone().engine == "onnx-int8"
    monkeypatch.setattr(frozen_backbone, name, value)
    assert make_backbone().engine == "keras"


def test_only_close_predictions_are_recomputed_in_float32(make_backbone, checkpoint):
    images = make_random_images(3, 8, 8, 3)
    probabilities = np.array([[0.9, 0.05, 0.05], [0.3, 0.1, 0.6], [0.1, 0.8, 0.1]])
    refined = make_backbone().refine_predictions(images, probabilities, lambda x: x[:, :3])
    exact = OnnxDinov2(load_weights(checkpoint), approximate=False).embed(images)
    np.testing.assert_array_equal(refined, [probabilities[0], exact[1, :3], probabilities[2]])


def test_truncated_weights_are_rejected(make_backbone, checkpoint, tmp_path):
    weights = shutil.copytree(checkpoint, tmp_path / "copy") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(lnl.InputError, match=r"Cannot read.*safetensors.*Download it again"):
        make_backbone(weights.parent).embed(make_random_images(1, 8, 8, 3))


def test_int8_with_merged_tokens_is_close_to_float32_on_photos(real_data, tmp_path):
    for kind in "daisy", "tulips":
        (tmp_path / kind).mkdir()
        for path in sorted((real_data / "flowers" / kind).iterdir())[::100][:6]:
            shutil.copy(path, tmp_path / kind)
    images, weights = load_source(tmp_path).train.images[:], load_weights(DEFAULT_BACKBONE, 140)
    approximate, exact = (
        OnnxDinov2(weights, approximate=each).embed(images) for each in (True, False)
    )
    assert compute_cosines(approximate, exact).mean() > 0.985
