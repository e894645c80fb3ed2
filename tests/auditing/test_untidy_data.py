"""Reviews, copies, small sets, overlap and imbalance neither hide wrong labels nor invent them."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import f1_score

import keras_lnl as lnl
from keras_lnl.auditing.memory import estimate_audit_bytes
from keras_lnl.report.class_statistics import compute_class_statistics

pytestmark = pytest.mark.filterwarnings("ignore:The audit is inconclusive")


def make_embeddings(sizes, noise_rate, seed=0, width=256, separation=0.35):
    """Like a pretrained network's: wide, and mostly unrelated to the class."""
    rng = np.random.default_rng(seed)
    classes = np.repeat(np.arange(len(sizes)), sizes)
    centres = separation * rng.normal(size=(len(sizes), width))
    x = centres[classes] + rng.normal(size=(len(classes), width))
    wrong = rng.permutation(len(x)) < noise_rate * len(x)
    labels = (classes + wrong * rng.integers(1, len(sizes), len(x))) % len(sizes)
    return x.astype("float32"), classes, labels


@pytest.mark.parametrize("knows_originals", [True, False])
@pytest.mark.parametrize("fraction", [0.2, 0.5, 0.8])
def test_a_partial_review_with_errors_keeps_the_other_flags(fraction, knows_originals):
    x, classes, original = make_embeddings([100] * 5, 0.2, separation=0.25)
    first = lnl.audit(x, original).label_quality
    reviewed = first.ranking[: int(fraction * first.flagged.sum())]
    labels, confirmed = original.copy(), np.isin(np.arange(len(x)), reviewed)
    labels[reviewed] = classes[reviewed]
    labels[reviewed[::10]] = original[reviewed[::10]]
    second = lnl.audit(
        x, labels, confirmed=confirmed, original_labels=original if knows_originals else None
    ).label_quality
    remaining = (original != classes) & ~confirmed
    assert second.flagged[remaining].sum() >= 0.9 * first.flagged[remaining].sum() > 10
    assert not second.flagged[confirmed].any()


def test_confirming_right_labels_invents_no_noise():
    x, classes, _ = make_embeddings([100] * 5, 0, separation=0.25)
    result = lnl.audit(x, classes, confirmed=np.arange(500) % 2, original_labels=classes)
    assert result.estimated_noise_rate < 0.01


@pytest.mark.parametrize(("version_count", "jitter"), [(2, 0), (2, 0.3), (3, 0.3)])
def test_copies_do_not_support_each_others_labels(version_count, jitter):
    x, classes, labels = make_embeddings([50] * 5, 0.2)
    rows = np.tile(np.arange(len(x)), version_count)
    copies = x[rows] + jitter * np.random.default_rng(1).normal(size=x[rows].shape)
    result = lnl.audit(copies, labels[rows])
    assert f1_score((labels != classes)[rows], result.label_quality.flagged) > 0.95
    assert result.audit_conclusive


def test_identical_images_in_two_classes_are_not_both_right():
    x, classes, _ = make_embeddings([50] * 3, 0)
    between = (x[classes == 0].mean(axis=0) + x[classes == 1].mean(axis=0)) / 2
    between = between + np.random.default_rng(1).normal(size=x.shape[1])
    quality = lnl.audit(np.r_[x, [between] * 2], np.r_[classes, 0, 1]).label_quality
    assert quality.clean_probability[-2:].sum() <= 1 + 1e-6


@pytest.mark.parametrize(("sizes", "rate"), [([10] * 5, 0.2), ([10] * 2, 0.3), ([50] * 2, 0.3)])
def test_small_sets(sizes, rate):
    scores, false_flags = [], []
    for seed in range(5):
        x, classes, labels = make_embeddings(sizes, rate, seed, separation=0.5)
        scores.append(f1_score(labels != classes, lnl.audit(x, labels).label_quality.flagged))
        false_flags.append(lnl.audit(x, classes).label_quality.flagged.mean())
    assert np.mean(scores) > 0.9
    assert np.mean(false_flags) < 0.02


@pytest.mark.parametrize("width", [2, 64])
def test_overlapping_classes_give_no_confident_alarm(width):
    labels, estimates = np.arange(1000) % 2, []
    for seed in range(5):
        x = np.random.default_rng(seed).normal(size=(1000, width))
        x[:, 0] += labels
        with pytest.warns(UserWarning, match="inconclusive"):
            result = lnl.audit(x, labels)
        assert result.noise_rate_interval[0] == 0
        estimates.append(result.estimated_noise_rate)
    assert np.mean(estimates) < 0.1


@pytest.mark.parametrize("seed", range(5))
def test_a_large_class_is_not_split_to_fill_a_rare_one(seed):
    x, classes, labels = make_embeddings([600, 12], 0.2, seed, width=32, separation=1)
    result = lnl.audit(x, labels)
    flagged, (low, high) = result.label_quality.flagged, result.noise_rate_interval
    assert (flagged & (labels == classes)).sum() < 15
    assert low <= 0.2 <= high


def test_the_matrix_the_class_table_and_the_labels_agree():
    x, classes, labels = make_embeddings([200, 200, 12], 0, separation=0.5)
    labels[:400:4] ^= 1
    quality = lnl.audit(x, labels).label_quality
    np.testing.assert_allclose(quality.noise_matrix[2], [0, 0, 1], atol=0.02)
    counts = np.bincount(quality.suggested)[:, None] * quality.noise_matrix
    for statistics in compute_class_statistics(quality):
        column = counts[:, statistics.index]
        wrong_fraction = 1 - column[statistics.index] / column.sum()
        assert statistics.wrong_fraction == pytest.approx(wrong_fraction, abs=0.01)
    np.testing.assert_array_equal(quality.suggested, classes)


def test_many_small_classes_are_as_accurate_as_their_means():
    x, classes, _ = make_embeddings([12] * 300, 0, width=128, separation=0.6)
    train = np.arange(len(x)) % 12 < 10
    means = x[train].reshape(300, 10, -1).mean(axis=1)
    nearest = (x[~train] @ means.T - np.square(means).sum(axis=1) / 2).argmax(axis=1)
    predicted = lnl.audit(x[train], classes[train]).predict(x[~train]).argmax(axis=1)
    assert np.mean(predicted == classes[~train]) >= np.mean(nearest == classes[~train]) - 0.01


def test_an_audit_that_cannot_fit_is_refused_with_its_estimate(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=16e9))
    with pytest.raises(lnl.InputError, match=r"24,000 classes needs about 5\d\.\d GB.* 16.0 GB"):
        lnl.audit(np.zeros((48_000, 4)), np.arange(48_000) // 2)
    assert estimate_audit_bytes(500_000, 1000, 768) < 12e9
