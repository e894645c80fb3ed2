"""Images of no class are set aside, given a low confidence, or shown as a sub-cluster."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import f1_score
from test_untidy_data import make_embeddings

import keras_lnl as lnl
from keras_lnl.auditing.out_of_class import estimate_out_of_class
from keras_lnl.auditing.out_of_class_evidence import _average_by_rank

pytestmark = pytest.mark.filterwarnings("ignore:The audit is inconclusive")


@pytest.mark.parametrize("foreign_count", [0, 100])
def test_a_cluster_of_foreign_images_is_set_aside(foreign_count):
    x, classes, labels = make_embeddings([100] * 5, 0.2, separation=0.5)
    rng = np.random.default_rng(1)
    foreign = 0.5 * rng.normal(size=x.shape[1]) + rng.normal(size=(foreign_count, x.shape[1]))
    result = lnl.audit(np.r_[x, foreign], np.r_[labels, rng.integers(5, size=foreign_count)])
    issues = result.label_issues().sort_values("id")
    real, others = issues[:500], issues[500:]
    assert not real.exclude.any()
    assert f1_score(labels != classes, real.issue == "wrong_label") > 0.97
    assert (others.issue == "out_of_class").sum() >= 0.9 * foreign_count
    assert (issues.exclude == (issues.flagged & (issues.suggested == issues.given))).all()
    low, high = result.noise_rate_interval
    assert low <= (100 + foreign_count) / len(issues) <= high


def test_a_confirmed_image_is_never_out_of_class():
    x, _, labels = make_embeddings([100] * 6, 0, separation=0.5)
    labels[500:] = np.arange(100) % 5
    quality = lnl.audit(x, labels, confirmed=np.arange(600) >= 590).label_quality
    assert quality.out_of_class[500:590].mean() > 0.9
    assert not quality.flagged[590:].any()


def test_isolated_images_are_found_among_few_wrong_labels():
    x, _, labels = make_embeddings([150] * 4, 0.1, separation=1)
    x[:12] = 1.4 * np.random.default_rng(1).normal(size=(12, x.shape[1]))
    labels[:12] = np.arange(12) % 4
    assert np.flatnonzero(estimate_out_of_class(x, labels) > 0.5).tolist() == list(range(12))


def test_unlabelled_foreign_images_are_found_with_the_labelled_ones():
    x, _, labels = make_embeddings([150] * 6, 0, separation=0.6)
    labels[750:] = np.arange(150) % 5
    labels[::3] = -1
    found = estimate_out_of_class(x, labels) > 0.5
    assert found[750::3].mean() > 0.9
    assert not found[:750].any()


@pytest.mark.parametrize("separation", [0, 0.1, 0.15, 0.2])
def test_overlapping_classes_are_not_foreign(separation):
    x, _, labels = make_embeddings([200] * 4, 0.2, separation=separation)
    probability = estimate_out_of_class(x, labels)
    assert probability is None or (probability > 0.5).mean() < 0.01


def test_a_rank_window_averages_the_labelled_rows_near_each_score():
    scores, values = -np.arange(40.0), np.arange(40) < 10
    means = _average_by_rank(values, np.ones(40), scores)
    # Rank 0 averages ranks 0 to 9, and rank 10 ranks 5 to 22, each with three prior rows of 0.
    assert means[[0, 10, 39]] == pytest.approx([10 / 13, 5 / 21, 0])


@pytest.mark.parametrize("trains_with_foreign", [False, True])
def test_the_classifier_and_its_head_are_near_uniform_on_foreign_images(trains_with_foreign):
    x, classes, _ = make_embeddings([240] * 6, 0, separation=0.7)
    labels = np.where(classes < 5, classes, np.arange(len(x)) // 2 % 5)
    train = (np.arange(len(x)) % 2 == 0) & (trains_with_foreign | (classes < 5))
    result = lnl.audit(x[train], labels[train])
    new, is_real = x[1::2], classes[1::2] < 5
    probabilities = result.predict(new)
    assert (probabilities.argmax(axis=1) == classes[1::2])[is_real].all()
    assert (probabilities[is_real].max(axis=1) > 0.7).mean() > 0.9
    assert probabilities[~is_real].max() < 0.25
    logits = result.head().predict(new, batch_size=len(new), verbose=0)
    np.testing.assert_allclose(softmax(logits, axis=1), probabilities, atol=2e-3)


def test_a_rare_class_keeps_its_confidence():
    x, classes, _ = make_embeddings([1000, 1000, 24], 0, separation=0.7)
    probabilities = lnl.audit(x[::2], classes[::2]).predict(x[2001::2])
    assert (probabilities[:, 2] > 0.7).mean() > 0.8


@pytest.mark.parametrize("foreign_count", [0, 8, 60])
def test_foreign_images_with_one_label_are_a_sub_cluster(foreign_count):
    x, classes, _ = make_embeddings([100] * 4 + [foreign_count], 0, separation=0.7)
    issues = lnl.audit(x, classes % 4).label_issues().sort_values("id")
    assert issues.sub_cluster.notna().tolist() == (classes == 4).tolist()
    assert not issues.exclude.any()
