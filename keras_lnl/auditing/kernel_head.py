"""A fitted classifier, in standard Keras layers."""

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from keras_lnl.auditing.class_means import ClassMeansClassifier
from keras_lnl.auditing.confidence_gate import MIN_GATE, GatedClassifier
from keras_lnl.auditing.head_layers import (
    apply_dense,
    apply_directions,
    apply_kernel,
    apply_kernel_features,
)
from keras_lnl.auditing.hypothesis import BlendedClassifier, Classifier
from keras_lnl.auditing.kernel_em import KernelClassifier


def build_head(classifier: Classifier, class_indices: np.ndarray, class_count: int) -> keras.Model:
    """A model from embeddings to logits, with the classifier's classes at `class_indices`.

    Each classifier has one trainable layer: the rest is scaling, which gradient steps would upset.
    """
    embeddings = keras.Input(classifier.directions.centre.shape, name="embeddings")
    logits = _apply_classifier(embeddings, classifier)
    if len(class_indices) < class_count:
        selection = np.eye(class_count, dtype=np.float32)[class_indices]
        logits = apply_dense(logits, selection, -1e4 * (1 - selection.sum(axis=0)))
    return keras.Model(embeddings, logits, name="head")


def _apply_classifier(embeddings: KerasTensor, classifier: Classifier) -> KerasTensor:
    if isinstance(classifier, GatedClassifier):
        return _apply_gate(embeddings, classifier)
    if isinstance(classifier, BlendedClassifier):
        pairs = zip(classifier.parts, classifier.weights, strict=True)
        scaled = [weight * _apply_classifier(embeddings, part) for part, weight in pairs]
        return layers.Add(dtype="float32")(scaled)
    directions = apply_directions(embeddings, classifier.directions)
    if isinstance(classifier, KernelClassifier):
        return _apply_kernel_classifier(directions, classifier)
    assert isinstance(classifier, ClassMeansClassifier)
    return apply_dense(directions, classifier.weights, classifier.bias, trainable=True)


def _apply_kernel_classifier(directions: KerasTensor, classifier: KernelClassifier) -> KerasTensor:
    link, mapped = classifier.link, apply_kernel_features(directions, classifier.features)
    scores = apply_dense(mapped, classifier.weights, classifier.bias, trainable=True)
    linear = apply_dense(
        scores, link.weights[0] * link.discriminant, link.weights[0] * link.offset + link.bias
    )
    stretched = layers.Rescaling(link.scale.tolist(), dtype="float32")(scores)
    # log squareplus(x) is odd. Taken at |x|, it does not cancel to log 0 far below zero.
    bent = ops.sign(stretched) * ops.log(ops.squareplus(ops.abs(stretched)))
    return linear + float(link.weights[1]) * bent


def _apply_gate(embeddings: KerasTensor, gated: GatedClassifier) -> KerasTensor:
    probabilities = ops.softmax(_apply_classifier(embeddings, gated.classifier))
    unit = layers.UnitNormalization(dtype="float32")(embeddings)
    mapped = apply_kernel(unit, gated.landmarks, gated.whitening)
    familiarity = ops.sum(ops.square(mapped), axis=1, keepdims=True)
    biases = apply_dense(probabilities, gated.class_biases[:, None], 0)
    gate = ops.sigmoid(gated.gain * familiarity + biases)
    gate *= apply_dense(unit, gated.member_weights[:, None], gated.member_bias, "sigmoid")
    gate = ops.maximum(gate, MIN_GATE)
    return ops.log(gate * probabilities + (1 - gate) / len(gated.class_biases) + 1e-30)
