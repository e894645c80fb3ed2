import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

import keras_lnl as lnl
from keras_lnl.data.noise import add_asymmetric_noise, add_symmetric_noise


@pytest.fixture(scope="module")
def digits():
    x, y = load_digits(return_X_y=True)
    train, test = np.split(np.random.default_rng(1).permutation(len(y)), [1400])
    return x[train], y[train], x[test], y[test]


def make_blobs(sizes, width=16, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    centres = 2 * rng.normal(size=(len(sizes), width))
    return centres[labels] + rng.normal(size=(len(labels), width)), labels


def corrupt_labels(labels, rate):
    return add_symmetric_noise(labels, labels.max() + 1, rate, np.random.default_rng(0))


def test_clean_labels_are_not_flagged_and_lose_nothing_to_plain_training(digits):
    x, y, x_test, y_test = digits
    result = lnl.audit(x, y)
    plain = LogisticRegression(max_iter=500).fit(x / 16, y).score(x_test / 16, y_test)
    assert result.label_quality.flagged.mean() < 0.005
    assert result.estimated_noise_rate < 0.01
    assert (result.predict(x_test).argmax(axis=1) == y_test).mean() >= plain


@pytest.mark.parametrize(("rate", "accuracy"), [(0.2, 0.97), (0.5, 0.96), (0.8, 0.85)])
def test_symmetric_noise_is_measured_found_and_survived(digits, rate, accuracy):
    x, y, x_test, y_test = digits
    noisy = corrupt_labels(y, rate)
    result = lnl.audit(x, noisy)
    assert result.estimated_noise_rate == pytest.approx((noisy != y).mean(), abs=0.02)
    assert f1_score(noisy != y, result.label_quality.flagged) > 0.96
    assert (result.predict(x_test).argmax(axis=1) == y_test).mean() > accuracy


def test_the_noise_matrix_shows_which_class_is_mistaken_for_which(digits):
    x, y, *_ = digits
    noisy = add_asymmetric_noise(y, {7: 1, 5: 6, 6: 5}, 0.3, np.random.default_rng(0))
    counts = np.eye(10)[y].T @ np.eye(10)[noisy]
    expected = counts / counts.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(lnl.audit(x, noisy).noise_matrix, expected, atol=0.05)


@pytest.mark.filterwarnings("ignore:The audit is inconclusive")
def test_random_labels_are_not_learnt_from_their_own_rows(digits):
    x, y, *_ = digits
    result = lnl.audit(x, np.random.default_rng(0).permutation(y))
    assert result.estimated_noise_rate > 0.7
    assert not result.audit_conclusive


@pytest.mark.parametrize(
    ("sizes", "rate"),
    [([500, 500, 8], 0), ([1000, 300, 100, 40], 0.3), ([12] * 100, 0.3), ([15, 15, 15], 0.2)],
    ids=["rare", "imbalanced", "many classes", "tiny"],
)
def test_awkward_class_sizes(sizes, rate):
    x, y = make_blobs(sizes)
    result = lnl.audit(x, corrupt_labels(y, rate))
    assert (result.label_quality.suggested == y).mean() > 0.96
    assert (result.label_quality.suggested[y == y.max()] == y.max()).mean() > 0.8


def test_a_class_too_small_to_check_keeps_its_labels():
    x, y = make_blobs([50, 50])
    y[:2] = 2
    with pytest.warns(UserWarning, match="under 5 images.*'2'"):
        label_quality = lnl.audit(x, y).label_quality
    assert not label_quality.flagged.any()
    assert label_quality.confirmed is None


@pytest.mark.parametrize(("width", "blur"), [(2, 2), (64, 10)])
def test_classes_that_overlap_are_not_taken_for_noise(width, blur):
    x, y = make_blobs([500, 500, 500], width)
    with pytest.warns(UserWarning, match="inconclusive"):
        result = lnl.audit(x + blur * np.random.default_rng(1).normal(size=x.shape), y)
    assert result.label_quality.flagged.mean() < 0.03


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(30))
def test_any_small_input_gives_probabilities(seed):
    rng = np.random.default_rng(seed)
    rows, width = rng.choice([2, 3, 12, 60]), rng.choice([1, 3, 100])
    x = rng.integers(rng.choice([1, 2, 100]), size=(rows, width)) * rng.choice([1e-6, 1, 1e6])
    result = lnl.audit(x, np.r_[0, 1, rng.integers(rng.choice([2, 7]), size=rows - 2)])
    clean = result.label_quality.clean_probability
    assert ((clean >= 0) & (clean <= 1)).all()
    low, high = result.noise_rate_interval
    assert 0 <= low <= result.estimated_noise_rate <= high <= 1
    np.testing.assert_allclose(result.predict(x).sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(result.noise_matrix.sum(axis=1), 1, atol=1e-5)


def test_names_ids_and_confirmed_rows():
    x, y = make_blobs([40, 40])
    names = np.array(["dog", "cat"])[y]
    names[[3, 4, 50]] = "cat", "cat", "dog"
    ids = [f"{row}.jpg" for row in range(80)]
    result = lnl.audit(x, names, ids=ids, confirmed=np.arange(80) == 4)
    table = result.label_issues().set_index("id")
    assert result.class_names == ("cat", "dog")
    assert table[table.flagged].suggested.to_dict() == {"3.jpg": "dog", "50.jpg": "cat"}
    assert table.clean_probability.is_monotonic_increasing
    assert table.clean_probability["4.jpg"] == 1
    assert result.history[-1]["trusted_share"] == pytest.approx(78 / 80)


@pytest.mark.parametrize(("row_count", "phase"), [(40, "class-means"), (600, "em")])
def test_a_class_without_labels_is_never_predicted_and_the_head_agrees(digits, row_count, phase):
    x, y = digits[0][:row_count], digits[1][:row_count] % 3
    result = lnl.audit(x, np.array([0, 1, 3])[corrupt_labels(y, 0.1)], class_names=list("abcd"))
    assert result.history[-1]["phase"] == phase
    probabilities = result.predict(3 * x)
    assert probabilities[:, 2].max() == 0
    assert np.mean(result.predict(x).argmax(axis=1) == np.array([0, 1, 3])[y]) > 0.75
    logits = np.exp(result.head().predict_on_batch(3 * x))
    np.testing.assert_allclose(logits / logits.sum(axis=1, keepdims=True), probabilities, atol=1e-4)


def test_a_seed_repeats_and_the_input_is_untouched(digits):
    x, y = digits[0].astype(np.float32), corrupt_labels(digits[1], 0.3)
    x.flags.writeable = y.flags.writeable = False
    first, second = (lnl.audit(x, y, seed=3).label_quality.clean_probability for _ in range(2))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"embeddings": np.zeros((4, 2, 2))}, r"shape \(N, D\)"),
        ({"embeddings": [[1], [2, 3], [4], [5]]}, "array of numbers"),
        ({"embeddings": [[1], [2], [np.nan], [4]]}, "Embedding 2 holds NaN"),
        ({"embeddings": np.zeros((4, 9000))}, "limit is 8,192"),
        ({"labels": [0, 1, 0]}, "4 embeddings, but `labels`"),
        ({"labels": ["a"] * 4}, "Every label is 'a'"),
        ({"labels": [0, 1, 2, 0], "class_names": ["a", "b"]}, "row 2 is 2"),
        ({"labels": list("abca"), "class_names": ["a", "b"]}, "'c'"),
        ({"class_names": ["a", "a"]}, "'a' twice"),
        ({"ids": [1, 2]}, "`ids` has shape"),
        ({"original_labels": [0, 1, 0, 0]}, "needs `confirmed`"),
        ({"confirmed": [0, 1, 2, 3]}, "True or False"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(lnl.InputError, match=message):
        lnl.audit(**{"embeddings": np.eye(4), "labels": [0, 1, 0, 1]} | change)


def test_predict_refuses_another_width():
    with pytest.raises(lnl.InputError, match=r"width 3.*width 16"):
        lnl.audit(*make_blobs([10, 10])).predict(np.ones((2, 3)))


def test_auditing_does_not_import_keras():
    code = (
        "import sys, keras_lnl; keras_lnl.audit([[0], [9]] * 5, [0, 1] * 5).label_issues();"
        "sys.exit('keras' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
