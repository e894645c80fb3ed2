"""The base of every method. A method is a plan for each epoch, plus a loss."""

import math
import random
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import keras
import numpy as np
from keras import ops

from keras_lnl.auditing.label_quality import LabelQuality
from keras_lnl.auditing.tags.tag_quality import TagQuality
from keras_lnl.callbacks import SplitCallback
from keras_lnl.callbacks.progress_logger import ProgressLogger
from keras_lnl.data import Dataset
from keras_lnl.data.arrays import apply_class_weight, split_validation_set
from keras_lnl.data.digest import compute_digest
from keras_lnl.distribution import collectives, data_parallel
from keras_lnl.epoch import Epoch
from keras_lnl.errors import InputError, check_range
from keras_lnl.layers import WeakAugment
from keras_lnl.ops.losses import cross_entropy, negative_entropy
from keras_lnl.optimizers.schedules import SCHEDULES
from keras_lnl.trainers.defaults import cap_warmup_epochs
from keras_lnl.trainers.evaluator import Evaluator, format_logs
from keras_lnl.trainers.image_loader import ImageLoader, cast_to_32_bit
from keras_lnl.trainers.label_estimation import estimate_label_quality
from keras_lnl.trainers.plan import Batch, Lesson, LossTerms, Plan
from keras_lnl.trainers.progress_schedule import ProgressSchedule
from keras_lnl.trainers.training_loop import TrainingLoop
from keras_lnl.trainers.training_rows import apply_consensus, require_labelled_rows
from keras_lnl.utils.constructor_config import get_constructor_config
from keras_lnl.utils.types import Tensor

if TYPE_CHECKING:
    import pandas as pd


class NoisyLabelModel(Evaluator):
    """Trains a network on labels that are partly wrong. Subclasses write `plan` and a loss.

    Args:
        network: Maps images to logits. A method that trains two makes a copy with a fresh last
            layer; pass a list of two to have them start independently.
        warmup_epochs: Epochs of plain cross-entropy before the method starts. By default 10, or
            a third of a shorter run; none for a method that needs none.
        augment: The weak view. By default a shift of up to a sixteenth of the side.
        confidence_penalty: Also penalise confident predictions in warm-up, against asymmetric
            noise.
        sample_size: Above 0, each epoch works on a fresh class-balanced sample of this many rows.
        seed: For the order of the rows. By default it follows `keras.utils.set_random_seed`.
    """

    #: The split that `fit` adds unless it is given one; None if the method uses no split.
    default_split: type[SplitCallback] | None = None
    #: Whether the method's loss is plain cross-entropy, so that `train_on_batch` applies it.
    is_supervised = False
    #: Whether epochs include the unlabelled rows, whose label is -1. If not, `fit` omits them.
    uses_unlabelled_rows = False
    #: Whether the plan and the loss handle tags. `trainers/tasks.py` gives their shapes.
    supports_multi_label = False
    #: Whether targets rest on predictions that left each row's label out, which limits memorising.
    has_held_out_targets = False
    default_batch_size = 128
    default_warmup_epochs = 10
    #: How much larger a warm-up batch is than a later one.
    warmup_batch_factor = 1
    #: Terms beside "loss" to log in every epoch, as 0 where a phase has no such term.
    loss_terms: tuple[str, ...] = ()
    #: Roughly what an epoch costs, in inference passes of all the networks over all the rows.
    passes_per_epoch = 4.0

    def __init__(
        self,
        network: keras.Model | Sequence[keras.Model],
        *,
        warmup_epochs: int | None = None,
        augment: keras.Layer | None = None,
        confidence_penalty: bool = False,
        sample_size: int = 0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, **kwargs)
        self.warmup_epochs = warmup_epochs and check_range("warmup_epochs", warmup_epochs, 0)
        self.augment = augment or WeakAugment()
        self.confidence_penalty = confidence_penalty
        self.sample_size = check_range("sample_size", sample_size, 0)
        self.seed = random.randrange(2**31) if seed is None else check_range("seed", seed, 0)
        self.run: TrainingLoop | None = None
        self._fit_data: Dataset | None = None

    def plan(self, epoch: Epoch) -> Plan:
        """What to train on in an epoch after warm-up."""
        raise NotImplementedError

    def plan_epoch(self, epoch: Epoch) -> Plan:
        if not epoch.warming_up:
            return self.plan(epoch)
        size = epoch.batch_size * self.warmup_batch_factor
        lessons = [self.make_supervised_lesson(each, epoch, size=size) for each in self.networks]
        return Plan("warm-up", lessons)

    def needs_split(self, epoch: Epoch) -> bool:
        return not epoch.warming_up

    @classmethod
    def get_default_warmup_epochs(cls, epochs: int) -> int:
        return cap_warmup_epochs(cls.default_warmup_epochs, epochs)

    def get_rate_factor(self, progress: float) -> float:
        return SCHEDULES[self.schedule](progress)

    def get_loss_names(self) -> tuple[str, ...]:
        return "loss", *self.loss_terms, *["confidence_penalty"] * self.confidence_penalty

    def get_time(self) -> float:
        """The clock for `time_limit`, in seconds."""
        return time.monotonic()

    def make_supervised_lesson(self, network: keras.Model, epoch: Epoch, **options: Any) -> Lesson:
        """One pass of cross-entropy against the labels. `options` go to `epoch.batches`."""
        options.setdefault("among", epoch.labelled)
        rows = epoch.batches(weighted=False, **options)
        batches = {"images": rows, "labels": epoch.effective_labels[rows]}
        if epoch.sample_weights is not None:
            batches["sample_weight"] = epoch.sample_weights[rows]
        constants = {"penalty": 1.0} if self.confidence_penalty and epoch.warming_up else {}
        return Lesson(self.supervised_loss, (network,), batches, constants)

    def supervised_loss(self, batch: Batch, network: keras.Model) -> LossTerms:
        logits = self.logits(network, self.augment(batch["images"], training=True))
        losses = {"loss": cross_entropy(self.one_hot(batch["labels"]), logits)}
        if "penalty" in batch:
            losses["confidence_penalty"] = batch["penalty"] * negative_entropy(logits)
            losses["loss"] = losses["loss"] + losses["confidence_penalty"]
        weights = batch.get("sample_weight", 1.0)
        return {name: ops.mean(values * weights) for name, values in losses.items()}

    def one_hot(self, labels: Tensor) -> Tensor:
        """Targets in the shape of `logits`. Soft labels have that shape already."""
        return self.task.encode_labels(labels, self.num_classes)

    def fit(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 30,
        verbose: Any = "auto",
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Mapping[Any, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Sequence[int] = 1,
        *,
        time_limit: float = math.inf,
        fit_to_time: bool = True,
        multi_label: bool | None = None,
    ) -> keras.callbacks.History:
        """Keras's `fit`. docs/python.md lists the differences.

        Args:
            x, y: Arrays; or `x` alone, as a `tf.data.Dataset`, a `keras.utils.PyDataset` or a
                `keras_lnl.data.Dataset`.
            callbacks: Stock callbacks, and perhaps a split to use instead of the method's own.
            validation_split: Hold out this fraction of the rows, the same ones every time. Keras
                takes the last, which in a directory would be whole classes.
            time_limit: In seconds.
            fit_to_time: Scale the schedule to end at `time_limit`, instead of stopping there.
            multi_label: Whether `y` is a 0/1 matrix of tags. By default it is if a row has several.
        """
        if not shuffle:
            raise InputError(
                "`shuffle=False` is not supported: a method selects and mixes its rows anew in "
                "every epoch. For a repeatable order, set `seed`."
            )
        data = self.prepare(self.read_data(x, y, sample_weight, multi_label=multi_label))
        batch_size = check_range("batch_size", batch_size or self.default_batch_size, 1)
        self._fit_data, validation = data, None
        data = apply_class_weight(apply_consensus(data), class_weight)
        if validation_data is not None:
            is_tuple = isinstance(validation_data, tuple | list)
            arguments = validation_data if is_tuple else [validation_data]
            validation = self.remap_labels(self.read_data(*arguments))
        elif check_range("validation_split", validation_split, 0, 0.9):
            data, validation = split_validation_set(data, validation_split)
            if class_weight is not None:  # As in Keras, it applies to training only.
                validation = replace(validation, sample_weights=None)
        validation = validation and require_labelled_rows(validation, "The validation data")
        if validation and validation_steps:
            row_count = validation_steps * (validation_batch_size or batch_size)
            validation = validation.take(np.arange(len(validation))[:row_count])
        collectives.check_same_digest(compute_digest([data, validation]))
        check_range("epochs", epochs, 1)
        fit_to_time = fit_to_time and time_limit < math.inf
        warmup_epochs = self.warmup_epochs
        if warmup_epochs is None:
            warmup_epochs = self.get_default_warmup_epochs(epochs)
        self.run = TrainingLoop(
            self,
            data,
            validation,
            ProgressSchedule(epochs, time_limit, fit_to_time, clock=self.get_time),
            batch_size=data_parallel.check_batch_size(self, batch_size),
            warmup_epochs=warmup_epochs,
            initial_epoch=initial_epoch,
            memory=self.run.memory if self.run and initial_epoch else {},
            steps_per_epoch=steps_per_epoch and check_range("steps_per_epoch", steps_per_epoch, 1),
            validation_batch_size=validation_batch_size,
            validation_freq=validation_freq,
        )
        with closing(ProgressLogger()) as logger:
            loggers = [logger] if verbose and collectives.is_chief() else []
            self.run.train(self._add_default_split(list(callbacks or []), data) + loggers, verbose)
        return self.history

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Mapping[Any, float] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """One step of the warm-up's cross-entropy, for every network, at the full rate."""
        if not self.is_supervised:
            warnings.warn(
                f"`train_on_batch` takes a plain cross-entropy step. {type(self).__name__} plans "
                "each epoch over the whole training set, so only `fit` applies the method.",
                stacklevel=2,
            )
        data = apply_consensus(self.prepare(self.remap_labels(self.read_data(x, y, sample_weight))))
        data = require_labelled_rows(apply_class_weight(data, class_weight), "The batch")
        loader, rows = ImageLoader(data.images, keep_on_device=False), np.arange(len(data))
        metrics = self.compute_training_metrics(data, loader, rows)
        labels = cast_to_32_bit(data.labels if data.soft_labels is None else data.soft_labels)
        batch = {"images": rows, "labels": labels}
        if data.sample_weights is not None:
            batch["sample_weight"] = data.sample_weights
        lessons = [Lesson(self.supervised_loss, (network,), {}) for network in self.networks]
        (terms,) = self.compiled_step(Plan("supervised", lessons))(loader([[batch] * len(lessons)]))
        return format_logs({"loss": float(terms["loss"])} | metrics, return_dict)

    def prepare(self, data: Dataset) -> Dataset:
        """Builds the model for `data`, and returns what training may see of it."""
        self._check_multi_label_support(data, self)
        self.select_task(data)
        with data_parallel.get_variable_scope(self):
            if not self.compiled:
                self.compile()
            if not self.built:
                self.build(data.images.shape)
            if not self.optimizer.built:
                self.optimizer.build(self.trainable_variables)
        data = self.pad_classes(data)
        self.class_names = data.class_names
        return data

    @staticmethod
    def _check_multi_label_support(
        data: Dataset, component: "SplitCallback | NoisyLabelModel"
    ) -> None:
        if data.multi_label and not component.supports_multi_label:
            raise InputError(
                f"{type(component).__name__} needs one class per image, but the data has tags. "
                "The methods for tags are ce (CrossEntropy), kernel-teacher (KernelTeacher), and "
                "dividemix and confidentmix (DivideMix), with the split gmm or kernel."
            )

    def _add_default_split(self, callbacks: list[Any], data: Dataset) -> list[Any]:
        splits = [each for each in callbacks if isinstance(each, SplitCallback)]
        allowed = 0 if self.default_split is None else 1
        if len(splits) > allowed:
            raise InputError(
                f"{type(self).__name__} takes {'one' if allowed else 'no'} split, but was given "
                f"{' and '.join(type(each).__name__ for each in splits)}."
            )
        added = [self.default_split()] if self.default_split and not splits else []
        for split in splits + added:
            self._check_multi_label_support(data, split)
        return callbacks + added

    def compiled_step(self, plan: Plan) -> Any:
        def compile_step() -> Any:
            lessons = [replace(lesson, batches={}) for lesson in plan.lessons]

            def step(batches: list[Batch]) -> LossTerms:
                return self.train_step(list(zip(lessons, batches, strict=True)))

            state = self.variables + self.optimizer.variables
            return self.compile_batch_function(step, state, self.steps_per_execution)

        signatures = [lesson.signature for lesson in plan.lessons]
        return self.cache.get((self.run_eagerly, *signatures), compile_step)

    def estimate_label_quality(self, x: Any = None, y: Any = None) -> LabelQuality | TagQuality:
        """Scores the labels of `x` and `y`; by default, all those that `fit` was last given."""
        data = self._fit_data if x is None else self.remap_labels(self.read_data(x, y))
        if data is None:
            raise InputError(
                "There are no labels to score: pass the data, as in `label_issues(x, y)`, or "
                "call `fit` first."
            )
        return estimate_label_quality(self, data, may_memorise=not self.has_held_out_targets)

    def label_issues(self, x: Any = None, y: Any = None) -> "pd.DataFrame":
        """A row for each image, most suspect first, as in a run's `labels.csv`."""
        return self.estimate_label_quality(x, y).label_issues()

    def get_config(self) -> dict[str, Any]:
        config = {"network": list(self.networks), "name": self.name, **get_constructor_config(self)}
        config["class_names"] = list(self.class_names)
        config["applies_preprocessor"] = self.applies_preprocessor
        config["multi_label"] = self.multi_label
        return {key: keras.saving.serialize_keras_object(value) for key, value in config.items()}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        load = keras.saving.deserialize_keras_object
        config = {key: load(value, custom_objects) for key, value in config.items()}
        class_names = tuple(config.pop("class_names"))
        applies_preprocessor = config.pop("applies_preprocessor", False)
        multi_label = config.pop("multi_label", False)
        model = cls(**config)
        model.multi_label = multi_label
        model.class_names, model.applies_preprocessor = class_names, applies_preprocessor
        return model
