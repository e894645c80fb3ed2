"""The parts of a fitted classifier that every head has, in standard Keras layers."""

import numpy as np
from keras import KerasTensor, layers, ops

from keras_lnl.estimators.kernel_features import (
    BIAS_FEATURE,
    KERNEL_GAMMA,
    Directions,
    KernelFeatures,
)


def apply_directions(embeddings: KerasTensor, directions: Directions) -> KerasTensor:
    scale = 1 / directions.radius
    offset = (-scale * directions.centre).tolist()
    centred = layers.Rescaling(scale, offset, dtype="float32")(embeddings)
    lifted = ops.pad(centred, [(0, 0), (0, 1)], constant_values=BIAS_FEATURE)
    return layers.UnitNormalization(dtype="float32")(lifted)


def apply_kernel_features(directions: KerasTensor, features: KernelFeatures) -> KerasTensor:
    mapped = apply_kernel(directions, features.landmarks, features.whitening)
    return ops.concatenate([directions, mapped], axis=1)


def apply_kernel(unit: KerasTensor, landmarks: np.ndarray, whitening: np.ndarray) -> KerasTensor:
    kernel = apply_dense(unit, KERNEL_GAMMA * landmarks.T, -KERNEL_GAMMA, "exponential")
    return apply_dense(kernel, whitening, 0)


def apply_dense(
    x: KerasTensor,
    kernel: np.ndarray,
    bias: np.ndarray | float,
    activation: str | None = None,
    *,
    trainable: bool = False,
) -> KerasTensor:
    layer = layers.Dense(kernel.shape[1], activation, trainable=trainable, dtype="float32")
    outputs = layer(x)
    layer.set_weights([kernel, np.zeros(kernel.shape[1]) + bias])
    return outputs
