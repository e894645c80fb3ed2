"""Rows without a label."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.datasets import load_digits

import keras_lnl as lnl
from keras_lnl.data.noise import add_symmetric_noise

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")


@pytest.fixture(scope="module")
def digits():
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    return x[order], y[order], add_symmetric_noise(y[order], 10, 0.2, np.random.default_rng(0))


@pytest.mark.parametrize(("labelled_count", "max_ratio"), [(30, 0.9), (70, 0.8), (250, 1)])
def test_unlabelled_rows_lower_the_error_and_leave_the_labels_audit_unchanged(
    digits, labelled_count, max_ratio
):
    x, y, noisy = digits
    labels = np.where(np.arange(1200) < labelled_count, noisy[:1200], np.nan)
    names = [str(index) for index in range(10)]
    alone = lnl.audit(x[:labelled_count], noisy[:labelled_count], class_names=names)
    result = lnl.audit(x[:1200], labels, class_names=names)
    errors = [
        np.mean(each.predict(x[1200:]).argmax(axis=1) != y[1200:]) for each in (alone, result)
    ]
    assert errors[1] < max_ratio * errors[0]
    np.testing.assert_array_equal(
        result.label_quality.clean_probability[:labelled_count],
        alone.label_quality.clean_probability,
    )
    assert result.estimated_noise_rate == alone.estimated_noise_rate


def test_equal_label_counts_do_not_impose_equal_class_sizes(digits):
    x, y, _ = digits
    labelled = np.concatenate([np.flatnonzero(y == label)[:4] for label in range(10)])
    is_kept = np.random.default_rng(0).random(len(y)) < 0.1 ** (y / 9)
    others = np.setdiff1d(np.flatnonzero(is_kept), labelled)
    result = lnl.audit(x[np.r_[labelled, others]], [*y[labelled], *[None] * len(others)])
    alone = lnl.audit(x[labelled], y[labelled]).predict(x[others]).argmax(axis=1)
    assert np.mean(result.label_quality.suggested[40:] != y[others]) < np.mean(alone != y[others])


def test_the_table_suggests_the_missing_labels_and_the_head_agrees(digits):
    x, y, _ = digits
    labels = [f"digit {label}" if row < 100 else None for row, label in enumerate(y[:500])]
    result = lnl.audit(x[:500], labels)
    table = result.label_issues()[100:]
    assert (table.given == "").all() and table.clean_probability.isna().all()
    assert not table.flagged.any()
    assert np.mean(table.suggested == [f"digit {label}" for label in y[table.id]]) > 0.85
    probabilities = softmax(result.head().predict_on_batch(x[:50]), axis=1)
    np.testing.assert_allclose(probabilities, result.predict(x[:50]), atol=1e-4)


def test_labels_that_a_review_adds_do_not_dilute_the_noise(digits):
    x, y, noisy = (each[:1000] for each in digits)
    confirmed = np.arange(1000) >= 300
    labels, original = np.where(confirmed, y, noisy), np.where(confirmed, -1, noisy)
    quality = lnl.audit(x, labels, confirmed=confirmed, original_labels=original).label_quality
    assert quality.estimated_noise_rate == pytest.approx(np.mean(labels != y), abs=0.005)
    assert np.mean(quality.flagged != (labels != y)) < 0.005


@pytest.mark.parametrize("seed", range(12))
def test_any_small_input_gives_suggestions(seed):
    rng = np.random.default_rng(seed)
    row_count, width = rng.choice([3, 100]), rng.choice([1, 3, 100])
    x = rng.integers(rng.choice([1, 2, 100]), size=(row_count, width)) * rng.choice([1e-6, 1e6])
    labels = np.where(rng.random(row_count) < rng.random(), rng.integers(3, size=row_count), -1)
    labels[:3] = 0, 2, -1
    confirmed = rng.random(row_count) < rng.choice([0, 0.5, 1])
    result = lnl.audit(
        x, labels, confirmed=confirmed, original_labels=np.where(confirmed, -1, labels)
    )
    quality = result.label_quality
    assert (quality.suggested >= 0).all() and np.isfinite(quality.suggested_probability).all()
    assert np.isfinite(result.estimated_noise_rate)
    np.testing.assert_allclose(result.predict(x).sum(axis=1), 1, atol=1e-5)


def test_no_labels_are_refused():
    with pytest.raises(lnl.InputError, match="No image has a label"):
        lnl.audit(np.eye(3), [None] * 3)


def test_a_tag_matrix_needs_multi_label():
    rng = np.random.default_rng(0)
    tags = pd.DataFrame(rng.random((120, 2)) < 0.5, columns=["sea", "sky"])
    x = 5 * tags.to_numpy() + rng.normal(size=(120, 2))
    with pytest.raises(lnl.InputError, match="multi_label=True"):
        lnl.audit(x, tags)
    with pytest.raises(lnl.InputError, match="each of the 2 columns"):
        lnl.audit(x, tags, multi_label=True, class_names=["sea"])
    result = lnl.audit(x, tags, multi_label=True)
    assert result.class_names == ("sea", "sky")
    assert np.mean((result.predict(x) > 0.5) == tags.to_numpy()) > 0.95
