"""Several votes for an image."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.stats import spearmanr

import keras_lnl as lnl
from keras_lnl.auditing.candidates import Candidates
from keras_lnl.auditing.consensus import estimate_consensus
from keras_lnl.auditing.inputs import make_voted_dataset
from keras_lnl.auditing.trained_features import audit_trained_features
from keras_lnl.auditing.vote_audit import compute_vote_priority
from keras_lnl.data.votes import build_votes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
RANDOM_RATES = np.linspace(0.02, 0.9, 12)


def make_embeddings(row_count=600, class_count=4, spread=0.8, seed=0):
    rng = np.random.default_rng(seed)
    classes = rng.integers(class_count, size=row_count)
    centres = spread * rng.normal(size=(class_count, 16))
    return centres[classes] + rng.normal(size=(row_count, 16)), classes


def draw_votes(classes, vote_count=3, seed=1):
    rng = np.random.default_rng(seed)
    rows = np.arange(len(classes)).repeat(vote_count)
    annotators = rng.random((len(classes), len(RANDOM_RATES))).argsort()[:, :vote_count].ravel()
    is_random = rng.random(len(rows)) < RANDOM_RATES[annotators]
    labels = np.where(is_random, rng.integers(classes.max() + 1, size=len(rows)), classes[rows])
    return pd.DataFrame({"id": rows, "annotator": annotators, "label": labels})


def make_data(x, table):
    return make_voted_dataset(x, table, None, None, None, None)


@pytest.mark.parametrize("class_count", [4, 25])
def test_annotators_and_images_each_improve_on_the_majority(class_count):
    x, y = make_embeddings(1000, class_count)
    table = draw_votes(y)
    result = lnl.audit(x, annotations=table)
    quality, votes_only = result.label_quality, estimate_consensus(make_data(x, table))
    np.testing.assert_allclose(votes_only.sum(axis=1), 1, atol=1e-5)
    majority_error, error = np.mean(quality.given != y), np.mean(quality.suggested != y)
    assert 2 * error < np.mean(votes_only.argmax(axis=1) != y) < 0.8 * majority_error
    assert 1 - quality.suggested_probability.mean() == pytest.approx(error, abs=0.015)
    low, high = result.noise_rate_interval
    assert low < majority_error < high and result.audit_conclusive

    annotators = result.annotators().set_index("annotator").loc[[str(each) for each in range(12)]]
    observed = (table.label == y[table.id]).groupby(table.annotator)
    np.testing.assert_array_equal(annotators.label_count, observed.size())
    np.testing.assert_allclose(annotators.estimated_accuracy, observed.mean(), atol=0.04)


def test_a_systematic_confusion_is_reported_and_corrected():
    x, y = make_embeddings()
    table = draw_votes(y)
    table.loc[(table.annotator == 0) & (y[table.id] == 1), "label"] = 3
    posterior = estimate_consensus(make_data(x, table))
    affected = table.id[(table.annotator == 0) & (y[table.id] == 1)]
    assert np.mean(posterior.argmax(axis=1)[affected] == 1) > 0.6
    quality = lnl.audit(x, annotations=table).label_quality.annotator_quality
    assert quality.get_confusions(0, 1) == [(1, 3, pytest.approx(len(affected), rel=0.15))]


def test_ids_help_with_one_vote_for_each_image():
    x, y = make_embeddings(1500, spread=0.5)
    table = draw_votes(y, 1)
    named = lnl.audit(x, annotations=table)
    plain = lnl.audit(x, table.label).label_quality
    assert np.mean(named.label_quality.suggested != y) < np.mean(plain.suggested != y)
    assert (
        spearmanr(named.label_quality.annotator_quality.estimated_accuracy, RANDOM_RATES)[0] < -0.9
    )


def test_uninformative_images_do_not_overrule_the_votes():
    x, y = make_embeddings(1500, spread=0)
    table = draw_votes(y)
    votes_only = estimate_consensus(make_data(x, table)).argmax(axis=1)
    suggested = lnl.audit(x, annotations=table).label_quality.suggested
    assert np.mean(suggested != y) < np.mean(votes_only != y) + 0.01


def test_advised_votes_remove_more_errors_than_random_ones():
    x, y = make_embeddings(2000, spread=0.5)
    table = draw_votes(y, 2).query("annotator < 6")
    first, second = table.groupby("id").nth(0), table.groupby("id").nth(1)
    before = lnl.audit(x, annotations=first).label_quality

    def count_removed_errors(scores):
        extended = pd.concat([first, second.iloc[np.argsort(-scores[second.id])[:100]]])
        after = lnl.audit(x, annotations=extended).label_quality
        return np.sum(before.suggested != y) - np.sum(after.suggested != y)

    random = count_removed_errors(np.random.default_rng(0).random(2000))
    assert count_removed_errors(before.vote_priority) > max(2 * random, 10)


def test_a_single_vote_stands_without_an_image():
    labels = np.r_[[0] * 200, 1, 1, 2]
    table = {"id": np.arange(203), "annotator": labels, "label": labels}
    posterior = estimate_consensus(make_data(np.zeros((204, 1)), table))
    np.testing.assert_array_equal(posterior.argmax(axis=1), [*labels, 0])


def test_vote_counts_equal_repeated_anonymous_votes():
    x, y = make_embeddings(200)
    table = draw_votes(y, 8).drop(columns="annotator")
    data, cells = make_data(x, table), table.value_counts().reset_index()
    counted = build_votes(
        *cells[["id", "label"]].to_numpy().T, None, data.ids, cells["count"].values
    )
    expected = estimate_consensus(data)
    np.testing.assert_allclose(
        estimate_consensus(replace(data, votes=counted)), expected, atol=0.03
    )
    with pytest.raises(lnl.InputError, match="name no annotators"):
        lnl.audit(x, annotations=table).annotators()


def test_vote_priority_is_the_expected_fall_in_error():
    probabilities = np.array([[0.5, 0.5], [0.7, 0.3], [0.9, 0.1]], np.float32)
    posterior = Candidates(np.tile([0, 1], (3, 1)), probabilities, 2)
    priority = compute_vote_priority(posterior, np.array([[0.8, 0.2], [0.2, 0.8]]))
    # A vote that is right 80% of the time replaces any weaker opinion. The rest breaks ties.
    np.testing.assert_allclose(priority, np.add([0.3, 0.1, 0], [0.025, 0.015, 0.005]), atol=1e-6)


def test_candidates_keep_required_classes_and_are_unbiased():
    probabilities = np.tile(np.arange(1, 31) / 465, (4000, 1))
    required = csr_array(np.tile(np.arange(30) == 0, (4000, 1)).astype(int))
    candidates = Candidates.select(lambda rows: probabilities[rows], required)
    assert set(candidates.classes[0, :-1]) == {0, *range(22, 30)}
    means = np.bincount(candidates.classes.ravel(), candidates.probabilities.ravel()) / 4000
    np.testing.assert_allclose(means, probabilities[0], atol=0.006)


def test_a_review_overrides_the_votes_and_rows_without_votes_get_a_suggestion():
    x, y = make_embeddings(300, spread=2)
    table = draw_votes(y).query("id >= 20")
    confirmed, decisions = np.isin(np.arange(300), [0, 50]), (y + 1) % 4
    quality = lnl.audit(x, decisions, annotations=table, confirmed=confirmed).label_quality
    np.testing.assert_array_equal(quality.suggested[confirmed], decisions[confirmed])
    np.testing.assert_array_equal(quality.clean_probability[confirmed], 1)
    np.testing.assert_array_equal(quality.suggested[1:20], y[1:20])
    assert not quality.labelled[1:20].any() and np.isfinite(quality.vote_priority).all()


def test_trained_features_are_audited_with_votes_and_unlabelled_rows():
    x, y = make_embeddings(300, spread=2)
    data = make_data(x, draw_votes(y).query("id >= 100"))
    probability = np.isin(np.arange(300), [0, 200]).astype(np.float32)
    quality = audit_trained_features(data, x[:, ::-1], 0, out_of_class_probability=probability)
    assert np.mean(quality.suggested == y) > 0.98
    assert np.flatnonzero(quality.out_of_class & quality.flagged).tolist() == [0, 200]
    assert quality.annotator_quality.label_counts.sum() == 600


@pytest.mark.parametrize("seed", range(25))
def test_any_small_table_gives_probabilities(seed):
    rng = np.random.default_rng(seed)
    row_count, vote_count = rng.choice([2, 5, 70]), rng.choice([1, 10, 300])
    table = {
        "id": np.r_[0, 1, rng.integers(2, row_count + 1, size=vote_count)],
        "annotator": rng.choice([None, *range(rng.choice([1, 50]))], vote_count + 2),
        "label": np.r_[0, 1, rng.integers(rng.choice([2, 30]), size=vote_count)],
    }
    x = rng.integers(rng.choice([1, 100]), size=(row_count + 2, 3))
    result = lnl.audit(x, annotations=table)
    quality, (low, high) = result.label_quality, result.noise_rate_interval
    for values in quality.suggested_probability, quality.vote_priority:
        assert ((values >= 0) & (values <= 1 + 1e-6)).all()
    assert 0 <= low <= result.estimated_noise_rate <= high <= 1
    assert quality.counts.sum() == pytest.approx(quality.labelled.sum(), rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"annotations": None}, "Give `labels`, or"),
        ({"labels": [0, 1]}, "both `labels` and `confirmed`"),
        ({"multi_label": True}, "`multi_label` cannot be combined"),
        ({"annotations": {"id": [0, 1], "label": ["a", "a"]}}, "Every label is 'a'"),
    ],
)
def test_invalid_arguments_are_named(options, message):
    with pytest.raises(lnl.InputError, match=message):
        lnl.audit(np.eye(2), **{"annotations": {"id": [0, 1], "label": [0, 1]}} | options)
