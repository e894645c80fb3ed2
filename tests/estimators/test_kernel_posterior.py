"""What unlabelled rows add to the kernel regression."""

import numpy as np
from sklearn.datasets import load_digits

from keras_lnl.estimators.diffusion import build_transition_matrix, diffuse
from keras_lnl.estimators.kernel_posterior import align_class_frequencies, infer_classes


def test_diffusion_averages_within_a_cluster_only():
    features = np.eye(2).repeat(20, axis=0) + 0.01 * np.random.default_rng(0).normal(size=(40, 2))
    values = np.r_[np.arange(20) % 2, np.full(20, 5)].astype("float32")
    diffused = diffuse(values, build_transition_matrix(features), 100)
    np.testing.assert_allclose(diffused[:20], 0.5, atol=0.1)
    np.testing.assert_allclose(diffused[20:], 5, rtol=1e-4)


def test_unlabelled_rows_improve_the_classes_of_one_another(monkeypatch):
    features, classes = load_digits(return_X_y=True)
    labels = np.where(np.arange(len(classes)) < 50, classes, -1)

    def compute_error():
        arguments = np.zeros(len(labels), bool), np.arange(len(labels)), np.random.default_rng(0)
        posterior = infer_classes(features.astype("float32"), labels, *arguments, class_count=10)[0]
        return np.mean(posterior.argmax(axis=1) != classes)

    error = compute_error()
    monkeypatch.setattr("keras_lnl.estimators.label_regression._MAX_DIFFUSION_STEPS", 0)
    assert error < 0.8 * compute_error()


def test_alignment_follows_only_a_significant_imbalance():
    probabilities = np.tile([0.7, 0.3], (10_000, 1))

    def align(*counts):
        return align_class_frequencies(probabilities, np.eye(2).repeat(counts, axis=0)).mean(axis=0)

    np.testing.assert_allclose(align(6, 4), [0.5, 0.5], atol=0.01)
    # Chi-squared is 64, so the counts move 1 / 64 of the way to 50.
    np.testing.assert_allclose(align(10, 90), [0.10625, 0.89375], atol=0.001)
