import warnings
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit

from keras_lnl.auditing.tags.tag_audit import audit_held_out_tags, audit_tags
from keras_lnl.data import Dataset
from keras_lnl.errors import InputError
from keras_lnl.utils.accuracy import compute_mean_average_precision


def make_tagged(row_count=600, missing=0.3, spurious=0.05, tag_count=4, seed=0):
    rng = np.random.default_rng(seed)
    true = (rng.random((row_count, tag_count)) < 0.3).astype(np.uint8)
    embeddings = rng.normal(size=(row_count, 32)).astype(np.float32)
    embeddings[:, :tag_count] += 4 * true
    given = true ^ (rng.random(true.shape) < np.where(true, missing, spurious))
    names = tuple(f"tag{index}" for index in range(tag_count))
    return Dataset(np.arange(row_count), embeddings, given, names, true_labels=true)


@pytest.fixture(scope="module")
def data():
    return make_tagged()


@pytest.fixture(scope="module")
def result(data):
    return audit_tags(data, 0)


def test_missing_and_spurious_tags_are_flagged(data, result):
    quality, wrong = result.label_quality, data.labels != data.true_labels
    assert 2 * (quality.flagged & wrong).sum() / (quality.flagged.sum() + wrong.sum()) > 0.85
    assert result.tag_rates()["missing_rate"].mean() == pytest.approx(0.3, abs=0.05)
    assert result.tag_rates()["spurious_rate"].mean() == pytest.approx(0.05, abs=0.02)
    low, high = result.noise_rate_interval
    assert low < wrong.mean() < high < low + 0.06
    assert result.audit_conclusive
    assert not result.warnings


def test_clean_tags_are_not_flagged():
    assert audit_tags(make_tagged(missing=0, spurious=0), 0).label_quality.flagged.mean() < 0.003


def test_head_agrees_with_predict_on_new_images(result):
    test = make_tagged(seed=1)
    probabilities = result.predict(test.images)
    assert compute_mean_average_precision(probabilities, test.true_labels) > 0.97
    logits = result.head().predict_on_batch(test.images)
    np.testing.assert_allclose(expit(logits), probabilities, atol=1e-3)
    with pytest.raises(InputError, match="width 5"):
        result.predict(test.images[:, :5])


def test_held_out_tags_are_audited_with_the_predictions(result):
    test = make_tagged(seed=1, missing=0.2, spurious=0)
    quality = audit_held_out_tags(test, result.predict(test.images))
    assert quality.missing_rates.mean() == pytest.approx(0.2, abs=0.06)
    assert (quality.suggested == test.true_labels).mean() > 0.98


def test_copies_do_not_confirm_their_own_wrong_tags(data, result):
    rows = np.tile(np.arange(len(data)), 3)
    copies = data.take(rows)
    copies.images[:] += np.random.default_rng(0).normal(0, 0.02, copies.images.shape)
    flagged = audit_tags(copies, 0).label_quality.flagged
    assert (flagged == result.label_quality.flagged[rows]).mean() > 0.99


def test_a_review_is_kept_and_does_not_hide_the_remaining_errors(data, result):
    flagged = result.label_quality.flagged
    confirmed = flagged & (np.arange(len(data)) < 400)[:, None]
    labels = np.where(confirmed, data.true_labels, data.labels)
    # The reviewer also confirms a value that the image contradicts.
    labels[-1, 0], confirmed[-1, 0] = 1 - data.true_labels[-1, 0], True
    reviewed = replace(data, labels=labels, confirmed=confirmed, original_labels=data.labels)
    quality = audit_tags(reviewed, 0).label_quality
    assert (quality.clean_probability[confirmed] == 1).all()
    assert quality.flagged[flagged & ~confirmed].mean() > 0.9


def test_rare_and_unpredictable_tags_are_named(data):
    extra = np.zeros((len(data), 4), np.uint8)
    extra[0, 0], extra[:, 2], extra[::3, 3] = 1, 1, 1
    names = (*data.class_names, "once", "never", "always", "favourite")
    with pytest.warns(UserWarning, match="unchecked|cannot be predicted"):
        result = audit_tags(replace(data, labels=np.c_[data.labels, extra], class_names=names), 0)
    assert "'once', 'never', 'always'" in result.warnings[0]
    assert "'favourite'" in result.warnings[1]
    assert not result.label_quality.flagged[:, 4:7].any()
    np.testing.assert_allclose(result.predict(data.images)[:, 4:7].mean(0), [0, 0, 1], atol=0.02)


def test_weak_features_make_the_audit_inconclusive(data):
    noise = np.random.default_rng(1).normal(0, 4, data.images.shape)
    with pytest.warns(UserWarning, match="inconclusive: from"):
        assert not audit_tags(replace(data, images=data.images + noise), 0).audit_conclusive


@pytest.mark.parametrize(("row_count", "tag_count"), [(2, 3), (7, 1), (30, 32)])
def test_tiny_sets_give_probabilities_and_no_numerical_warning(row_count, tag_count):
    data = make_tagged(row_count, tag_count=tag_count)
    data.labels[0, 0] = 1
    with warnings.catch_warnings(action="error"):
        warnings.simplefilter("ignore", UserWarning)
        result = audit_tags(data, 0)
    assert np.isfinite(result.predict(data.images)).all()
    assert len(result.label_issues()) == row_count * tag_count
    assert not result.audit_conclusive


def test_one_image_or_no_tag_is_rejected(data):
    with pytest.raises(InputError, match="only one distinct image"):
        audit_tags(data.take(np.flatnonzero(data.labels[:, 0])[:1]), 0)
    with pytest.raises(InputError, match="No image has a tag"):
        audit_tags(replace(data, labels=0 * data.labels), 0)


def test_an_audit_that_exceeds_the_memory_is_rejected(data, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**6))
    with pytest.raises(InputError, match="600 images with 4 tags need about"):
        audit_tags(data, 0)
