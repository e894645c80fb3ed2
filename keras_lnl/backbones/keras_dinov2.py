"""DINOv2 for inference, in Keras's own layers. It builds faster than keras-hub is imported."""

import keras
import numpy as np
from keras import layers

from keras_lnl.backbones.dinov2_weights import NORM_EPSILON, Dinov2Weights
from keras_lnl.backbones.pretrained import pool_tokens, resize_to_rgb
from keras_lnl.utils.types import Tensor


def build_dinov2_embedder(weights: Dinov2Weights, input_shape: tuple[int, ...]) -> keras.Model:
    """Computes what `load_pretrained` does. Its weights are folded, so it is not for training."""
    images = keras.Input(input_shape, name="images")
    grid_size, patch_size = weights.grid_size, weights.patch_size
    x = resize_to_rgb(images, grid_size * patch_size)
    x = layers.Reshape((grid_size, patch_size, grid_size, 3 * patch_size))(x)
    x = layers.Reshape((grid_size**2, 3 * patch_size**2))(layers.Permute((1, 3, 2, 4))(x))
    kernel, bias = weights.compute_patch_embedding()
    embedding = layers.EinsumDense(
        "btp,pd->btd", bias.shape, bias_axes="td", kernel_initializer="zeros"
    )
    x = _apply_with_weights(embedding, [kernel, bias], layers.ZeroPadding1D((1, 0))(x))
    for block in weights.blocks:
        x = _apply_block(weights, block, x)
    tokens = _apply_norm(weights, "layernorm", x)
    return keras.Model(images, pool_tokens(tokens, grid_size**2), name="embedder")


def _apply_block(weights: Dinov2Weights, block: str, x: Tensor) -> Tensor:
    attention = layers.MultiHeadAttention(
        weights.head_count, weights.width // weights.head_count, kernel_initializer="zeros"
    )
    values = [
        value
        for name in ("query", "key", "value")
        for value in weights.get_affine(f"{block}.attention.attention.{name}")
    ]
    values += weights.compute_scaled_affine(
        f"{block}.attention.output.dense", f"{block}.layer_scale1"
    )
    normalized = _apply_norm(weights, f"{block}.norm1", x)
    x = layers.Add()([x, _apply_with_weights(attention, values, normalized, normalized)])
    hidden = _apply_norm(weights, f"{block}.norm2", x)
    for activation, (kernel, bias) in (
        ("gelu", weights.get_affine(f"{block}.mlp.fc1")),
        (None, weights.compute_scaled_affine(f"{block}.mlp.fc2", f"{block}.layer_scale2")),
    ):
        dense = layers.Dense(len(bias), activation, kernel_initializer="zeros")
        hidden = _apply_with_weights(dense, [kernel, bias], hidden)
    return layers.Add()([x, hidden])


def _apply_norm(weights: Dinov2Weights, name: str, x: Tensor) -> Tensor:
    norm = layers.LayerNormalization(epsilon=NORM_EPSILON)
    return _apply_with_weights(norm, list(weights.get_affine(name)), x)


def _apply_with_weights(layer: keras.Layer, values: list[np.ndarray], *inputs: Tensor) -> Tensor:
    outputs = layer(*inputs)
    for variable, value in zip(layer.weights, values, strict=True):
        variable.assign(value.reshape(variable.shape))
    return outputs
