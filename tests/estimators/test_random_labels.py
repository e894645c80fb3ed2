"""The out-of-class state of `KernelSplit`."""

import numpy as np
import pytest
from epoch_factory import make_epoch

from keras_lnl.callbacks import KernelSplit
from keras_lnl.estimators.kernel_posterior import infer_classes
from keras_lnl.estimators.random_labels import compute_agreement

ROW_COUNT = 2000


def make_clusters(rng, class_count, separation, noise_rate, foreign_count=0):
    """The first `foreign_count` rows form a further cluster, with random labels."""
    clusters = rng.integers(class_count, size=ROW_COUNT)
    clusters[:foreign_count] = class_count
    is_random = (rng.random(ROW_COUNT) < noise_rate) | (clusters == class_count)
    labels = np.where(is_random, rng.integers(class_count, size=ROW_COUNT), clusters)
    features = separation * np.eye(12)[clusters] + rng.normal(size=(ROW_COUNT, 12))
    return features.astype("float32"), labels


def test_agreement_is_linear_in_the_rank_of_the_label():
    scores = np.tile([0.5, 0.3, 0.1, 0.1, 0.0], (5, 1))
    np.testing.assert_array_equal(
        compute_agreement(scores, np.arange(5)), [1, 0.5, -0.25, -0.25, -1]
    )


@pytest.mark.parametrize("seed", range(2))
def test_a_foreign_cluster_is_untrusted_and_has_a_uniform_posterior(seed):
    features, labels = make_clusters(np.random.default_rng(seed), 5, 6, 0.3, foreign_count=400)
    labels[1::7] = -1
    epoch = make_epoch(labels, features=[features], num_classes=5, number=20)
    epoch.confirmed[0] = True
    split = KernelSplit().divide(epoch)

    assert split.trusted[0, 0] and split.posterior[0, 0, labels[0]] == 1
    assert split.trusted[0, 1:400].mean() < 0.02
    is_uniform = np.ptp(split.posterior[0], axis=1) < 0.1
    assert is_uniform[1:400].mean() > 0.95
    assert is_uniform[400:].mean() < 0.01
    np.testing.assert_allclose(split.posterior.sum(axis=-1), 1, atol=1e-5)


@pytest.mark.parametrize("class_count", [2, 3, 10])
@pytest.mark.parametrize(("separation", "noise_rate"), [(1, 0), (2, 0.2), (6, 0.9), (0, 0)])
def test_overlap_and_label_noise_are_not_out_of_class(class_count, separation, noise_rate):
    rng = np.random.default_rng(0)
    features, labels = make_clusters(rng, class_count, separation, noise_rate)
    arguments = features, labels, np.zeros(ROW_COUNT, bool), np.arange(ROW_COUNT), rng
    assert not infer_classes(*arguments, class_count=class_count)[1].any()
