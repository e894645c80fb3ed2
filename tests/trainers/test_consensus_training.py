"""Training on the votes of several annotators."""

import keras
import numpy as np

import keras_lnl as lnl
from keras_lnl.data.dataset import Dataset
from keras_lnl.data.votes import Votes

ROW_COUNT, VOTED_COUNT = 620, 600


def test_a_method_trains_on_the_consensus_instead_of_the_majority():
    rng = np.random.default_rng(0)
    classes = rng.integers(4, size=ROW_COUNT)
    # Two careful annotators, and five who answer at random.
    rows, annotators = np.divmod(np.arange(VOTED_COUNT * 7), 7)
    is_random = rng.random(len(rows)) < np.where(annotators < 2, 0.05, 1)
    labels = np.where(is_random, rng.integers(4, size=len(rows)), classes[rows])
    votes = Votes(rows, labels, annotators, np.ones_like(rows), tuple("abcdefg"))
    majority = votes.compute_majority(ROW_COUNT)
    images = (4 * np.eye(4)[classes] + rng.normal(size=(ROW_COUNT, 4))).astype("float32")
    data = Dataset(np.arange(ROW_COUNT), images, majority, tuple("wxyz"), votes=votes)

    model = lnl.models.DivideMix(keras.Sequential([keras.layers.Dense(4)]), warmup_epochs=1)
    model.compile(metrics=["sparse_categorical_accuracy"])
    model.fit(data, epochs=1, verbose=0)

    batches = model.run.plan.lessons[0].batches
    assert batches["images"].max() < VOTED_COUNT
    np.testing.assert_allclose(batches["labels"].sum(axis=-1), 1, atol=1e-5)
    assert np.mean((majority == classes)[:VOTED_COUNT]) < 0.8
    assert np.mean(batches["labels"].argmax(axis=-1) == classes[batches["images"]]) > 0.93
    quality = model.estimate_label_quality()
    np.testing.assert_array_equal(quality.given, majority)
    assert np.mean((quality.suggested == classes)[VOTED_COUNT:]) > 0.8
