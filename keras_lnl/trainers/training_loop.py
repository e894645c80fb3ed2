"""The loop behind `fit`.

Keras fixes the length of an epoch when `fit` starts, while a split changes it every epoch. So
this loop replaces Keras's, and calls the callbacks in the same order.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lnl.data.dataset import Dataset
from keras_lnl.distribution import collectives
from keras_lnl.epoch import Epoch, Split
from keras_lnl.errors import DivergedError
from keras_lnl.trainers.chunk_size import choose_steps_per_call, has_batch_hooks
from keras_lnl.trainers.image_loader import ImageLoader, cast_to_32_bit, get_image_keys
from keras_lnl.trainers.keras_internals import pop_restored_epoch
from keras_lnl.trainers.method import Method
from keras_lnl.trainers.plan import Batch, Lesson, LossTerms, Plan
from keras_lnl.trainers.progress_schedule import ProgressSchedule
from keras_lnl.trainers.training_rows import sample_rows, select_training_rows

# Training metrics are measured on a fixed sample, to spare a pass over every row.
METRIC_ROW_COUNT = 1024
DIVERGED_LOSS = 1e8
# These replace the logged rate with the optimizer's, which `schedule` has not scaled.
_RATE_CALLBACKS = keras.callbacks.ReduceLROnPlateau, keras.callbacks.LearningRateScheduler


class TrainingLoop:
    """One call of `fit`. Callbacks find it as `self.model.run`.

    Attributes:
        next_epoch, progress, memory: With the variables, all that a checkpoint must hold.
        epoch, plan: Of the epoch in progress.
        epoch_interrupted: Whether the run was stopped part-way through an epoch.
    """

    epoch: Epoch
    plan: Plan

    def __init__(
        self,
        model: Method,
        data: Dataset,
        validation: Dataset | None,
        schedule: ProgressSchedule,
        *,
        batch_size: int,
        warmup_epochs: int,
        initial_epoch: int,
        memory: dict[str, np.ndarray],
        steps_per_epoch: int | None,
        validation_batch_size: int | None,
        validation_freq: int | Sequence[int],
    ) -> None:
        self.model, self.data, self.validation, self.schedule = model, data, validation, schedule
        self.batch_size, self.next_epoch, self.memory = batch_size, initial_epoch, memory
        self.warmup_epochs, self.steps_per_epoch = warmup_epochs, steps_per_epoch
        self.validation_batch_size, self.validation_freq = validation_batch_size, validation_freq
        self.feed = ImageLoader(data.images)
        self.progress = initial_epoch / schedule.last_epoch
        self.epoch_interrupted, self._has_stepped = False, False
        self._rows = select_training_rows(data, model)
        soft_labels = data.soft_labels
        is_soft = soft_labels is not None and soft_labels[data.labelled].max(axis=1).min() < 1
        self._soft_labels = soft_labels if is_soft else None

    @property
    def finished(self) -> bool:
        """Whether the schedule has reached its end."""
        return self.progress >= 1

    @property
    def epoch_seconds(self) -> float:
        """How long this epoch has taken so far, scoring included."""
        return self.schedule.clock() - self._epoch_start_time

    def resume(self, next_epoch: int, progress: float, memory: dict[str, np.ndarray]) -> None:
        """Continues from a checkpoint. Call it in `on_train_begin`."""
        self.next_epoch, self.progress, self.memory = next_epoch, progress, memory
        if self.schedule.fit_to_time:
            self.schedule.initial_progress = progress
            self.schedule.time_limit *= 1 - progress

    def train(self, user_callbacks: Sequence[keras.callbacks.Callback], verbose: Any) -> None:
        restore_rate = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda _, logs: logs.update(learning_rate=self._learning_rate)
        )
        callbacks = keras.callbacks.CallbackList(
            keras.tree.flatten(
                [[c, restore_rate] if isinstance(c, _RATE_CALLBACKS) else c for c in user_callbacks]
            ),
            add_history=True,
            model=self.model,
            verbose=verbose,
            epochs=self.schedule.last_epoch,
            steps=None,
        )
        is_automatic = self.model.adapts_steps_per_call
        self._steps_per_call = 1 if is_automatic else self.model.steps_per_execution
        self._adapts_steps_per_call = is_automatic and not has_batch_hooks(user_callbacks)
        self.model.stop_training = False
        callbacks.on_train_begin()
        if restored_epoch := pop_restored_epoch(self.model):
            self.resume(restored_epoch, self.schedule.get_progress(restored_epoch), self.memory)
        logs: dict[str, float] = {}
        while not (self.finished or self.model.stop_training):
            number, self._epoch_start_time = self.next_epoch, self.schedule.clock()
            self.schedule.synchronize_time()
            self.epoch = self._make_epoch(number)
            callbacks.on_epoch_begin(number)
            self.plan = self._make_plan(self.epoch)
            callbacks.set_params(callbacks.params | {"steps": self.plan.steps})
            logs = self._train_epoch(callbacks) | self._compute_epoch_logs(callbacks)
            logs = collectives.run_on_chief(logs.copy)  # Callbacks may stop the run on these.
            self.next_epoch = number + 1
            callbacks.on_epoch_end(number, logs)
        self.model.optimizer.finalize_variable_values(self.model.trainable_variables)
        callbacks.on_train_end(logs)

    def _make_epoch(self, number: int) -> Epoch:
        model, data, rows = self.model, self.data, self._rows
        # A spawn key keeps this distance from `default_rng(seed)`, which may have drawn the noise.
        rng = np.random.default_rng(np.random.SeedSequence(model.seed, spawn_key=[number]))
        # Under any time limit, rows cannot be scored before the first epoch of warm-up.
        effective_epoch = self.schedule.get_effective_epoch(number) if number else 0
        warming_up = effective_epoch < self.warmup_epochs
        if model.sample_size:
            size = model.sample_size * (model.warmup_batch_factor if warming_up else 1)
            rows = sample_rows(data, rows, size, rng)
        labels = data.labels[rows]
        return Epoch(
            number=number,
            progress=self.progress,
            warming_up=warming_up,
            rows=rows,
            labels=labels,
            confirmed=np.zeros_like(labels, bool)
            if data.confirmed is None
            else data.confirmed[rows],
            num_classes=data.num_classes,
            batch_size=self.batch_size,
            rng=rng,
            memory=self.memory,
            score=partial(model.predict_logits, self.feed, rows),
            sample_weights=None if data.sample_weights is None else data.sample_weights[rows],
            soft_labels=None if self._soft_labels is None else self._soft_labels[rows],
        )

    def _make_plan(self, epoch: Epoch) -> Plan:
        """Hosts may round differently, so all take the first process's split and its batches."""
        if epoch.split is not None:
            epoch.split = Split(**collectives.broadcast_arrays(vars(epoch.split)))
        plan = self.model.plan_epoch(epoch)
        inputs = collectives.broadcast_arrays(list(map(self._get_lesson_inputs, plan.lessons)))
        lessons = [
            replace(lesson, batches=batches, constants=constants)
            for lesson, (batches, constants) in zip(plan.lessons, inputs, strict=True)
        ]
        return replace(plan, lessons=lessons)

    def _get_lesson_inputs(self, lesson: Lesson) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Its batches and constants, with `fit`'s soft labels, weights and step count applied."""
        epoch, batches, constants = self.epoch, dict(lesson.batches), dict(lesson.constants or {})
        if epoch.soft_labels is not None and {"images", "labels"} <= set(batches):
            batches["labels"] = epoch.get_targets(batches["images"], batches["labels"])
        if epoch.sample_weights is not None and "sample_weight" not in batches:
            # Rows are drawn in proportion to their weights, which leaves only the scale to apply.
            constants["loss_weight"] = epoch.sample_weights.mean()
        if self.steps_per_epoch:
            steps = np.arange(self.steps_per_epoch) % lesson.steps
            batches = {key: values[steps] for key, values in batches.items()}
        return batches, constants

    def _train_epoch(self, callbacks: keras.callbacks.CallbackList) -> dict[str, float]:
        model, step_count, number = self.model, self.plan.steps, self.epoch.number
        totals = dict.fromkeys(model.get_loss_names(), 0.0)
        logs, step = totals.copy(), 0
        calls = self.feed(self.batches())
        run_steps = model.compiled_step(self.plan) if step_count else None
        while run_steps and step < step_count and not model.stop_training:
            callbacks.on_train_batch_begin(step)
            results = self._run_chunk(run_steps, calls)
            for terms in results:
                for name, value in terms.items():
                    totals[name] = totals.get(name, 0.0) + float(value)
            step += len(results)
            if not self._has_stepped:
                self.schedule.restart()
                self._has_stepped = True
            logs = {name: total / step for name, total in totals.items()}
            self._check_divergence(logs["loss"])
            self._update_progress(number + step / step_count)
            callbacks.on_train_batch_end(step - 1, logs)
        if not step_count:
            self._update_progress(number + 1)
        self.epoch_interrupted = step < step_count
        return logs

    def _run_chunk(self, run_steps: Any, calls: Iterator[Any]) -> list[LossTerms]:
        start_time = self.schedule.clock()
        results = run_steps(islice(calls, self._steps_per_call))
        if self._adapts_steps_per_call:
            seconds_per_step = (self.schedule.clock() - start_time) / len(results)
            self._steps_per_call = collectives.run_on_chief(
                partial(choose_steps_per_call, seconds_per_step, self.schedule.time_limit)
            )
        return results

    def _update_progress(self, epoch: float) -> None:
        self.schedule.synchronize_time()
        if self.schedule.time_used >= 1:
            self.model.stop_training = True
        self.progress = self.schedule.get_progress(epoch)

    def batches(self) -> Iterator[list[Batch]]:
        """For each step of the current plan, a batch for each lesson."""
        lessons = [
            (self._get_step_arrays(lesson), _cast_constants(lesson.constants or {}))
            for lesson in self.plan.lessons
        ]
        for step in range(self.plan.steps):
            epoch = self.epoch.number + step / self.plan.steps
            progress = self.schedule.get_progress(epoch)
            scalars = {"epoch": self.schedule.get_effective_epoch(epoch), "progress": progress}
            if self.model.schedule != "constant":
                scalars["rate_factor"] = self.model.get_rate_factor(progress)
            tensors = _cast_constants(scalars)
            yield [
                {key: values[step] for key, values in arrays.items()} | constants | tensors
                for arrays, constants in lessons
            ]

    def _get_step_arrays(self, lesson: Lesson) -> dict[str, np.ndarray]:
        rows = {key: self.epoch.rows[lesson.batches[key]] for key in get_image_keys(lesson.batches)}
        return {key: cast_to_32_bit(values) for key, values in (lesson.batches | rows).items()}

    def _check_divergence(self, loss: float) -> None:
        if not abs(loss) < DIVERGED_LOSS:
            raise DivergedError(
                f"Training diverged in epoch {self.epoch.number}: the loss is {loss:g}. "
                "Lower `learning_rate`, and check that the inputs are finite and scaled."
            )

    def _compute_epoch_logs(self, callbacks: keras.callbacks.CallbackList) -> dict[str, float]:
        model, rows = self.model, np.flatnonzero(self.data.labelled)
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), METRIC_ROW_COUNT)).astype(int)]
        logs = model.compute_training_metrics(self.data, self.feed, rows)
        if logs:  # Empty for a model that sees no labels.
            logs["trusted_share"] = self.epoch.trusted_share
        full_rate = float(ops.convert_to_numpy(model.optimizer.learning_rate))
        self._learning_rate = full_rate * model.get_rate_factor(self.epoch.progress)
        logs["learning_rate"] = self._learning_rate
        frequency, number = self.validation_freq, self.epoch.number + 1
        is_due = number in frequency if isinstance(frequency, Sequence) else number % frequency == 0
        if self.validation is not None and is_due:
            scores = model.evaluate(
                self.validation,
                batch_size=self.validation_batch_size,
                callbacks=callbacks,
                return_dict=True,
            )
            logs |= {f"val_{name}": value for name, value in scores.items()}
        return logs


def _cast_constants(constants: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {key: np.asarray(value, "float32") for key, value in constants.items()}
