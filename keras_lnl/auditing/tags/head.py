"""A fitted classifier of tags, in standard Keras layers."""

import keras
from keras import KerasTensor, layers, ops

from keras_lnl.auditing.head_layers import apply_dense, apply_directions, apply_kernel_features
from keras_lnl.estimators.tag_regression import TagClassifier


def build_tag_head(classifier: TagClassifier) -> keras.Model:
    """A model from embeddings to a logit for each tag. Only the ridge weights are trainable."""
    features, calibration = classifier.features, classifier.calibration
    embeddings = keras.Input(features.directions.centre.shape, name="embeddings")
    mapped = apply_kernel_features(apply_directions(embeddings, features.directions), features)
    scores = apply_dense(mapped, classifier.weights, classifier.bias, trainable=True)

    def calibrate(stage: int) -> KerasTensor:
        slopes, biases = calibration.slopes[stage], calibration.biases[stage]
        return layers.Rescaling(slopes.tolist(), biases.tolist(), dtype="float32")(scores)

    probabilities = ops.sigmoid(calibrate(0))
    others = ops.sum(probabilities, axis=1, keepdims=True) - probabilities
    context = layers.Rescaling(calibration.context.tolist(), dtype="float32")(others)
    return keras.Model(embeddings, calibrate(1) + context, name="head")
