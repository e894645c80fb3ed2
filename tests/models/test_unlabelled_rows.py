"""How methods and splits treat rows without a label."""

import contextlib

import keras
import numpy as np
import pytest
from epoch_factory import make_epoch

import keras_lnl as lnl
from keras_lnl.config import registry
from keras_lnl.data.dataset import Dataset
from keras_lnl.epoch import Split
from keras_lnl.errors import InputError
from keras_lnl.trainers.training_rows import sample_rows

ROW_COUNT, LABELLED_COUNT = 96, 36
TRUE_LABELS = np.arange(ROW_COUNT) % 3
X = (4 * np.eye(3)[TRUE_LABELS] + np.random.default_rng(0).normal(size=(ROW_COUNT, 3))).astype("f")
Y = np.where(np.arange(ROW_COUNT) < LABELLED_COUNT, TRUE_LABELS, -1)
SEMI_SUPERVISED = "DivideMix", "KernelTeacher", "LongReMix", "MOIT", "OTFilter", "PropMix", "SSR"


def make_network():
    return keras.Sequential(
        [keras.Input((3,)), keras.layers.Dense(3, kernel_initializer="identity")]
    )


def record_plans(model, labels, **options):
    """The epoch and the lessons of each plan. No step is compiled or taken."""
    records = []

    def skip_steps(plan):
        records.extend((model.run.epoch, lesson) for lesson in plan.lessons)
        return lambda calls: [{"loss": 0.0} for _ in calls]

    model.compiled_step = skip_steps
    model.compile(run_eagerly=True)
    model.fit(X, labels, epochs=3, batch_size=16, verbose=0, **options)
    return records


@pytest.mark.filterwarnings("ignore:The losses do not form two groups")
@pytest.mark.parametrize("method", dict.fromkeys(registry.METHODS.values()))
def test_only_semi_supervised_methods_train_on_unlabelled_rows(method):
    is_semi_supervised = method.__name__ in SEMI_SUPERVISED
    expected_warning = pytest.warns(UserWarning, match="leaves out the 60 without a label")
    with contextlib.nullcontext() if is_semi_supervised else expected_warning:
        records = record_plans(method(make_network(), warmup_epochs=1), Y)

    uses_unlabelled = False
    for epoch, lesson in records:
        rows = [epoch.rows[v] for key, v in lesson.batches.items() if key.endswith("images")]
        has_unlabelled = max(each.max() for each in rows) >= LABELLED_COUNT
        assert not (has_unlabelled and epoch.warming_up)
        uses_unlabelled |= has_unlabelled
        # A missing label reaches a loss only with a weight of 0.
        weights = lesson.batches.get("label_weight", lesson.batches.get("clean_probability"))
        missing = lesson.batches["labels"] < 0
        assert not (missing.any() if weights is None else weights[missing].any())
    assert uses_unlabelled == is_semi_supervised


@pytest.mark.parametrize(
    "labels",
    [
        np.where(Y < 0, np.nan, Y),
        [None if label < 0 else "abc"[label] for label in Y],
        np.where(Y[:, None] < 0, np.nan, 0.7 * np.eye(3)[Y] + 0.1),
    ],
    ids=["nan", "none", "soft"],
)
def test_kernel_teacher_targets_the_predicted_class_of_an_unlabelled_row(labels):
    _, lesson = record_plans(lnl.models.KernelTeacher(make_network()), labels)[-1]
    unlabelled = lesson.batches["images"] >= LABELLED_COUNT
    predicted = lesson.batches["pseudo_labels"].argmax(axis=-1)
    assert np.mean((predicted == TRUE_LABELS[lesson.batches["images"]])[unlabelled]) > 0.9
    assert not lesson.batches["label_weight"][unlabelled].any()


def test_a_split_of_labelled_rows_is_extended_to_the_unlabelled():
    class RelabellingSplit(lnl.callbacks.SplitCallback):
        def divide(self, epoch):
            np.testing.assert_array_equal(epoch.rows, [0, 2])
            np.testing.assert_allclose(epoch.losses, np.log([[4, 2]]))
            posterior = np.array([[[0, 1.0], [1, 0]]])
            return Split(np.full((1, 2), 0.9), np.ones((1, 2), bool), 1 - epoch.labels, posterior)

    epoch = make_epoch([0, -1, 1], logits=np.log([[[1, 3], [4, 1], [1, 1]]]))
    split = RelabellingSplit()._divide_all_rows(epoch)
    np.testing.assert_array_equal(split.clean_probability, [[0.9, 0, 0.9]])
    np.testing.assert_array_equal(split.trusted, [[True, False, True]])
    np.testing.assert_array_equal(split.labels, [1, -1, 0])
    np.testing.assert_allclose(split.posterior, [[[0, 1], [0.8, 0.2], [1, 0]]])
    np.testing.assert_array_equal(epoch.get_class_prior(uniform=False), [0.5, 0.5])


def test_a_sample_has_its_own_quota_of_unlabelled_rows():
    data = Dataset(np.arange(ROW_COUNT), X, Y, ("a", "b", "c"))
    rows = sample_rows(data, np.arange(ROW_COUNT), 12, np.random.default_rng(0))
    assert np.bincount(Y[rows] + 1).tolist() == [12, 4, 4, 4]


def test_metrics_count_only_labelled_rows():
    model = lnl.models.KernelTeacher(make_network())
    record_plans(model, Y, validation_data=(X, Y))
    accuracy = np.mean((X.argmax(axis=1) == Y)[:LABELLED_COUNT])
    assert model.history.history["accuracy"][-1] == pytest.approx(accuracy)
    assert model.history.history["val_accuracy"][-1] == pytest.approx(accuracy)
    assert model.history.history["trusted_share"][-1] > 0.9
    assert model.evaluate(X, Y) == model.evaluate(X[:LABELLED_COUNT], Y[:LABELLED_COUNT])
    with pytest.raises(InputError, match="0 for every training image"):
        model.fit(X, Y, sample_weight=Y < 0)
