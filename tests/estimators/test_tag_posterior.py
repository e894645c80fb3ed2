import numpy as np
import pytest
from scipy.special import expit, logit

from keras_lnl.estimators import tag_sample
from keras_lnl.estimators.tag_context import estimate_couplings
from keras_lnl.estimators.tag_posterior import TagLabels, infer_tags


def simulate_tags(row_count, missing_rates, spurious_rates, seed=0):
    """Scores that are a linear function of the true log-odds, the true tags and the given ones."""
    rng = np.random.default_rng(seed)
    true = rng.random((row_count, len(missing_rates))) < 0.25
    scores = 7 + 0.1 * (rng.normal(size=true.shape) + 3 * true)
    given = true ^ (rng.random(true.shape) < np.where(true, missing_rates, spurious_rates))
    return scores, true, given.astype(np.uint8)


def test_posterior_matches_worked_values():
    labels = TagLabels(
        given=np.array([[1], [0], [1], [0]]),
        confirmed=np.array([[False], [False], [False], [True]]),
        conflicts=np.array([[False], [False], [True], [False]]),
    )
    posterior = labels.compute_posterior(np.zeros((4, 1), "f"), logit([[0.4, 0.1]]))
    # 0.6 / (0.6 + 0.1), 0.4 / (0.4 + 0.9), and 0.6 * 0.4 / (0.6 * 0.4 + 0.1 * 0.9).
    np.testing.assert_allclose(posterior[:, 0], [6 / 7, 4 / 13, 24 / 33, 0], rtol=1e-5)


# The tolerance is three standard deviations over seeds.
@pytest.mark.parametrize(("sample_size", "tolerance"), [(20_000, 0.033), (2500, 0.1)])
def test_each_tag_gets_its_own_rates_and_a_calibrated_posterior(
    sample_size, tolerance, monkeypatch
):
    monkeypatch.setattr(tag_sample, "_MIN_SAMPLE_SIZE", sample_size)
    monkeypatch.setattr(tag_sample, "_SAMPLED_ENTRIES", 0)
    missing, spurious = [0.1, 0.3, 0.5], [0.15, 0.05, 0.01]
    scores, true, given = simulate_tags(20_000, missing, spurious)
    result = infer_tags(scores, TagLabels(given))
    np.testing.assert_allclose(result.noise.missing_rates, missing, atol=0.05)
    np.testing.assert_allclose(result.noise.spurious_rates, spurious, atol=0.02)
    uncertain = (result.present_probability > 0.5) & (result.present_probability < 0.9)
    assert true[uncertain].mean() == pytest.approx(
        result.present_probability[uncertain].mean(), abs=tolerance
    )
    predicted = expit(result.calibration.compute_logits(scores))
    np.testing.assert_allclose(predicted.mean(axis=0), 0.25, atol=0.025)


def test_a_rare_tag_takes_the_pooled_missing_rate():
    scores, true, given = simulate_tags(3000, [0.4] * 8, [0.0] * 8)
    # Twelve images have the last tag and none lacks it, which alone would give a rate of 0.
    given[:, -1] = np.arange(3000) < 12
    scores[:, -1] = np.where(true[:, -1], 7, scores[:, -1]) + 0.6 * given[:, -1]
    assert 0.15 < infer_tags(scores, TagLabels(given)).noise.missing_rates[-1] < 0.4


def test_a_given_tag_reveals_that_its_partner_is_missing():
    rng = np.random.default_rng(0)
    scores, true, given = simulate_tags(4000, [0.4] * 6, [0.0] * 6)
    # Tag 1 always accompanies tag 0, but its own scores are weak.
    given[:, 1] = true[:, 0] & (rng.random(4000) > 0.4)
    scores[:, :2] = rng.normal(size=(4000, 2)) + 1.2 * true[:, :1]
    posterior = infer_tags(scores, TagLabels(given)).present_probability[:, 1]
    assert np.mean(posterior[(given[:, 0] == 1) & (given[:, 1] == 0)] > 0.5) > 0.7
    assert np.mean(posterior[~true[:, 0]] > 0.5) < 0.05


def test_one_image_with_two_rare_tags_does_not_couple_them():
    residuals = np.random.default_rng(0).normal(0, 0.001, (500, 4))
    residuals[0, :2] = 1
    residuals[:, 3] = -residuals[:, 2]
    couplings = estimate_couplings(residuals)
    assert couplings[0, 1] == 0
    assert couplings[2, 3] < 0


def test_scores_without_skill_change_no_tag():
    _, _, given = simulate_tags(1000, [0.3] * 4, [0.1] * 4)
    scores = np.random.default_rng(1).normal(size=given.shape)
    scores[:, 0] = np.nan
    result = infer_tags(scores, TagLabels(given))
    assert not result.noise.checked.any()
    np.testing.assert_array_equal(result.present_probability, given)
