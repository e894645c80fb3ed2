"""Kernel regression of noisy labels, which `KernelSplit` uses."""

import numpy as np
import pytest

from keras_lnl.estimators.label_regression import (
    estimate_noise_matrix_from_anchor_points,
    fit_inverse_temperature,
    regress_labels,
)
from keras_lnl.estimators.noise_matrix import compute_label_posterior

UNIFORM = 0.4 * np.eye(4) + 0.15
PAIRS = np.array([[0.6, 0.4, 0, 0], [0, 1, 0, 0], [0, 0, 0.6, 0.4], [0, 0, 0.4, 0.6]])


def draw_labels(rng, probabilities):
    return (rng.random((len(probabilities), 1)) > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)


def regress_clusters(clusters, classes, matrix, rng):
    features = 6 * np.eye(8)[clusters] + rng.normal(size=(len(clusters), 8))
    labels = draw_labels(rng, matrix[classes])
    trusted = np.zeros(len(labels), bool)
    return labels, *regress_labels(features.astype("float32"), labels, trusted, rng)[:2]


@pytest.mark.parametrize("matrix", [np.eye(4), UNIFORM, PAIRS])
@pytest.mark.parametrize("seed", range(3))
def test_regression_finds_the_classes_and_the_noise(matrix, seed):
    rng = np.random.default_rng(seed)
    classes = rng.integers(4, size=4000)
    _, probabilities, estimate = regress_clusters(classes, classes, matrix, rng)
    assert np.mean(probabilities.argmax(axis=1) == classes) > 0.97
    np.testing.assert_allclose(estimate, matrix, atol=0.1)


def test_a_mixed_cluster_keeps_its_class_proportions():
    rng = np.random.default_rng(0)
    clusters = rng.integers(5, size=10_000)
    classes = np.where(clusters == 4, rng.random(10_000) < 0.3, clusters)
    _, probabilities, _ = regress_clusters(clusters, classes, UNIFORM, rng)
    np.testing.assert_allclose(
        probabilities[clusters == 4].mean(axis=0), [0.7, 0.3, 0, 0], atol=0.2
    )


@pytest.mark.parametrize("matrix", [np.eye(4), 0.8 * np.eye(4) + 0.05])
@pytest.mark.parametrize("seed", range(3))
def test_a_rare_class_keeps_its_rows(matrix, seed):
    rng = np.random.default_rng(seed)
    classes = np.repeat(range(4), [3000, 800, 170, 30])
    labels, probabilities, estimate = regress_clusters(classes, classes, matrix, rng)
    predicted = compute_label_posterior(probabilities, labels, estimate).argmax(axis=1)
    assert np.mean(predicted[classes == 3] == 3) > 0.8
    assert np.mean(predicted == classes) > 0.97


def test_only_the_most_confident_untrusted_rows_count_as_noise():
    margins = np.linspace(1, 2, 4000)
    logits = np.eye(2)[np.arange(4000) % 2] * margins[:, None]
    labels = np.where(margins < 1.7, 1 - logits.argmax(axis=1), logits.argmax(axis=1))
    none_trusted = np.zeros(4000, bool)
    np.testing.assert_allclose(
        estimate_noise_matrix_from_anchor_points(logits, labels, none_trusted), np.eye(2), atol=0.01
    )
    assert estimate_noise_matrix_from_anchor_points(logits, labels, margins >= 1.7)[0, 1] > 0.99


def test_the_inverse_temperature_matches_the_fraction_of_correct_labels():
    # sigmoid(scale) = 0.9 at scale = log 9.
    likelihood = np.eye(2)[[0] * 9 + [1]]
    assert fit_inverse_temperature(np.tile([1.0, 0], (10, 1)), likelihood) == pytest.approx(
        2.197, rel=0.05
    )
