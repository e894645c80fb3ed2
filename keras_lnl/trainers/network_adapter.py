"""Converts between images and logits, and what a user's network takes and returns."""

import keras
from keras import ops

from keras_lnl.backbones import model_utils
from keras_lnl.utils.types import Tensor


def apply_preprocessor(network: keras.Model, images: Tensor) -> Tensor:
    preprocessor = model_utils.get_preprocessor(network)
    # The preprocessor itself runs only in TensorFlow; its converter runs on every backend.
    converter = getattr(preprocessor, "image_converter", preprocessor)
    return images if converter is None else converter(images)


def convert_to_logits(network: keras.Model, outputs: Tensor) -> Tensor:
    """Float32 logits, shape `(batch, classes)`. A single output is the second of two classes."""
    outputs = _cast_to_float32(outputs)
    if outputs.shape[-1] == 1:
        if not _ends_in_sigmoid(network):
            return ops.concatenate([ops.zeros_like(outputs), outputs], axis=-1)
        probabilities = ops.concatenate([1 - outputs, outputs], axis=-1)
        return ops.log(ops.maximum(probabilities, keras.config.epsilon()))
    return ops.log(ops.maximum(outputs, 1e-30)) if model_utils.ends_in_softmax(network) else outputs


def convert_sigmoid_to_logits(network: keras.Model, outputs: Tensor) -> Tensor:
    """Each output's own float32 log-odds, even from a network that ends in a sigmoid."""
    outputs = _cast_to_float32(outputs)
    if not _ends_in_sigmoid(network):
        return outputs
    epsilon = keras.config.epsilon()
    return ops.log(outputs + epsilon) - ops.log(ops.maximum(1 - outputs, epsilon))


def _ends_in_sigmoid(network: keras.Model) -> bool:
    activation = getattr(model_utils.get_all_layers(network)[-1], "activation", None)
    return activation is keras.activations.sigmoid


def _cast_to_float32(outputs: Tensor) -> Tensor:
    is_float32 = keras.backend.standardize_dtype(outputs.dtype) == "float32"
    return outputs if is_float32 else ops.cast(outputs, "float32")
