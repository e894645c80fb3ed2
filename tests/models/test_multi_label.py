"""Tags in `model.fit`: the task's maths, the methods' use of it, and the refusals."""

import keras
import numpy as np
import pytest
from epoch_factory import make_epoch
from keras import ops
from scipy.special import expit
from sklearn.metrics import average_precision_score

import keras_lnl as lnl
from keras_lnl.epoch import Split
from keras_lnl.errors import InputError
from keras_lnl.models.dividemix import get_trusted_rows
from keras_lnl.ops.losses import prior_penalty, squared_error
from keras_lnl.ops.targets import get_confident_mask, refine, sharpen

RNG = np.random.default_rng(0)
TRUE_TAGS = (RNG.random((1500, 3)) < 0.3).astype("uint8")
X = (6.0 * TRUE_TAGS - 3 + RNG.normal(size=TRUE_TAGS.shape)).astype("float32")
TAGS = TRUE_TAGS * (RNG.random(TRUE_TAGS.shape) > 0.4)


def make_network(activation=None):
    head = keras.layers.Dense(3, activation, kernel_initializer="identity")
    return keras.Sequential([keras.Input((3,)), head])


def expand(present):
    return np.stack([1 - np.array(present), present], axis=-1).astype("float32")


def test_targets_and_losses_act_on_each_tag():
    convert = ops.convert_to_numpy
    sharpened = sharpen(expand([[0.75, 0.5]]))
    np.testing.assert_allclose(convert(sharpened), expand([[0.9, 0.5]]), rtol=1e-5)
    inputs = expand([[1, 0]]), expand([[0.5, 0.8]]), [[0.5, 0.25]]
    refined = refine(*map(ops.convert_to_tensor, inputs))
    np.testing.assert_allclose(convert(refined), expand([[0.75, 0.6]]), rtol=1e-5)
    logits = ops.zeros((1, 2, 2))
    np.testing.assert_allclose(convert(squared_error(refined, logits)), [0.03625], rtol=1e-5)
    prior = ops.convert_to_tensor(expand([1, 0.5]))
    assert float(prior_penalty(prior, logits)) == pytest.approx(np.log(2) / 2)


def test_each_tag_has_its_own_confidence_threshold():
    # The tags' mean confidences are 0.9 and 0.72, so their thresholds are 0.9 and 0.72.
    targets = expand([[0, 0.8], [1, 0.4], [0.7, 0.24]])
    assert ops.convert_to_numpy(get_confident_mask(targets, 0.9)).tolist() == [True, False, False]


def test_a_row_is_trusted_with_all_its_tags_or_among_the_best_quarter():
    def select(doubtful_counts):
        trusted = np.arange(4) >= np.array([doubtful_counts])[..., None]
        return get_trusted_rows(Split(trusted * 1.0, trusted))[0].tolist()

    assert select([0, 1, 0, 0, 2]) == [True, False, True, True, False]
    assert select([3, 1, 2, 3, 4]) == [False, True, True, False, False]


@pytest.mark.parametrize("split", [lnl.callbacks.GMMSplit(), lnl.callbacks.KernelSplit()])
def test_split_restores_missing_tags(split):
    logits = np.stack([np.zeros_like(X), X], axis=-1)
    confirmed = np.zeros(TAGS.shape, bool)
    epoch = make_epoch(TAGS, logits=logits[None], features=[X], confirmed=confirmed, num_classes=3)
    epoch.split = split.divide(epoch)
    assert np.mean(epoch.split.trusted[0] == (TAGS == TRUE_TAGS)) > 0.98
    prior = epoch.get_class_prior(uniform=False)
    np.testing.assert_allclose(prior, expand(TRUE_TAGS.mean(axis=0)), atol=0.02)


@pytest.mark.parametrize("activation", [None, "sigmoid"])
def test_outputs_loss_and_metrics_are_binary(activation, tmp_path):
    model = lnl.models.CrossEntropy(make_network(activation))
    model.compile(keras.optimizers.SGD(0.0), metrics=["accuracy", keras.metrics.AUC(name="auc")])
    history = model.fit(X, TAGS, batch_size=500, epochs=1, validation_data=(X, TAGS), verbose=0)
    probabilities = expit(X)
    expected = {
        "loss": -np.log(np.where(TAGS, probabilities, 1 - probabilities)).mean(),
        "accuracy": np.mean((probabilities > 0.5) == TAGS),
        "mean_average_precision": average_precision_score(TAGS, probabilities),
    }
    assert history.history["loss"][0] == pytest.approx(expected["loss"], rel=1e-4)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    logs = loaded.evaluate(X, TAGS, return_dict=True)
    for name, value in expected.items():
        assert history.history[f"val_{name}"][0] == pytest.approx(value, rel=1e-4)
        assert logs[name] == pytest.approx(value, rel=1e-4)
    for outputs in loaded.predict(X), loaded(X), loaded.classifier()(X):
        np.testing.assert_allclose(ops.convert_to_numpy(outputs), probabilities, atol=1e-5)
    with pytest.warns(UserWarning, match="may have memorised wrong tags"):
        assert len(model.label_issues()) == TAGS.size


def test_multi_label_reads_one_hot_rows_as_tags():
    model = lnl.models.CrossEntropy(make_network(), sample_size=8)
    model.compile(keras.optimizers.SGD(0.0), run_eagerly=True)
    model.fit(X[:16], np.eye(3)[np.arange(16) % 3], epochs=1, verbose=0, multi_label=True)
    assert len(model.run.epoch) == 8
    np.testing.assert_allclose(model.predict(X[:16]), expit(X[:16]), atol=1e-5)
    with pytest.raises(InputError, match="trained on a 0/1 matrix of tags"):
        model.fit(X[:16], np.arange(16) % 3, multi_label=False)


@pytest.mark.parametrize(
    ("method", "activation", "options", "message"),
    [
        (lnl.models.SSR, None, {}, "SSR needs one class per image.* kernel-teacher"),
        (lnl.models.LongReMix, None, {}, "LongReMix needs one class"),
        (lnl.models.DivideMix, None, {"callbacks": [lnl.callbacks.FINESplit()]}, "FINESplit needs"),
        (lnl.models.CrossEntropy, "softmax", {}, "ends in a softmax"),
        (lnl.models.CrossEntropy, None, {"y": TAGS[:, :2]}, "2 tags, but the network has 3"),
    ],
)
def test_unsupported_use_of_tags_is_refused(method, activation, options, message):
    with pytest.raises(InputError, match=message):
        method(make_network(activation)).fit(X, **{"y": TAGS, "verbose": 0} | options)
