"""The one override of `train_step`, and the `compile` that configures it."""

import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
from keras import ops

from keras_lnl import backend
from keras_lnl.backbones.model_utils import get_all_layers
from keras_lnl.errors import InputError, check_range, make_unknown_choice_error
from keras_lnl.optimizers.schedules import SCHEDULES
from keras_lnl.trainers import defaults
from keras_lnl.trainers.chunk_size import MAX_STEPS_PER_CALL
from keras_lnl.trainers.keras_internals import get_learning_rate_schedule
from keras_lnl.trainers.plan import Batch, Lesson, LossTerms
from keras_lnl.trainers.tasks import Task
from keras_lnl.utils.types import Tensor


class FunctionCache:
    """Compiled functions and feature extractors, in an object that Keras does not track or save."""

    def __init__(self) -> None:
        self.items: dict[Hashable, Any] = {}

    def get(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self.items:
            self.items[key] = make()
        return self.items[key]


class TrainStepModel(keras.Model):
    """A model whose `train_step` is written once, statefully, for every backend."""

    _one_hot_metrics: bool | None = None

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.cache = FunctionCache()

    @property
    def task(self) -> Task:
        raise NotImplementedError

    def compile(
        self,
        optimizer: Any = None,
        loss: None = None,
        loss_weights: None = None,
        metrics: Any = ("accuracy",),
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int | None = None,
        jit_compile: bool | str = "auto",
        auto_scale_loss: bool = True,
        *,
        schedule: str | None = None,
        l2: float | None = None,
    ) -> None:
        """Keras's `compile`, without a loss.

        Args:
            optimizer: Any Keras optimizer. By default SGD, or Adam for a network without batch
                normalisation, on a cosine schedule and with L2.
            steps_per_execution: Steps in one compiled call, and between batch callbacks. By default
                1 if a callback has batch hooks, else up to 64 by speed. It never changes a result.
            jit_compile: XLA on TensorFlow. By default only on a GPU: it slows a CPU fourfold.
            schedule: Scales the optimizer's rate over the run: a name in
                `keras_lnl.optimizers.schedules.SCHEDULES`. "constant" if you pass an optimizer.
            l2: Coupled weight decay, on every weight. 0 if you pass an optimizer.
        """
        if loss is not None or loss_weights is not None:
            raise InputError(
                f"{type(self).__name__} defines its own loss, so `compile` takes neither `loss` "
                "nor `loss_weights`. For another loss, subclass NoisyLabelModel."
            )
        self.schedule = schedule or ("constant" if optimizer else defaults.SCHEDULE)
        if self.schedule not in SCHEDULES:
            raise make_unknown_choice_error("schedule", schedule, SCHEDULES)
        self.l2 = check_range("l2", (0.0 if optimizer else defaults.L2) if l2 is None else l2, 0)
        layers = get_all_layers(self)
        optimizer = keras.optimizers.get(optimizer or _make_default_optimizer(layers))
        # Keras looks only at this model's own dtype policy, which is always float32.
        uses_float16 = any(layer.compute_dtype == "float16" for layer in layers)
        if auto_scale_loss and uses_float16 and not _scales_loss(optimizer):
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        if jit_compile == "auto":
            jit_compile = (
                backend.has_accelerator() or backend.BACKEND == "jax"
            ) and not run_eagerly
        super().compile(
            optimizer,
            metrics=keras.tree.flatten(metrics or []),
            weighted_metrics=weighted_metrics,
            run_eagerly=run_eagerly,
            jit_compile=jit_compile,
            steps_per_execution=steps_per_execution or MAX_STEPS_PER_CALL,
        )
        self.adapts_steps_per_call = steps_per_execution is None
        self._rate_schedule = get_learning_rate_schedule(optimizer)
        self._one_hot_metrics = None
        self.cache.items.clear()

    def get_compile_config(self) -> dict[str, Any]:
        if not (config := super().get_compile_config()):
            return {}
        keys = "optimizer", "metrics", "weighted_metrics", "run_eagerly"
        return {key: config[key] for key in keys} | {"schedule": self.schedule, "l2": self.l2}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config), auto_scale_loss=False)
        if self.built:
            self.optimizer.build(self.trainable_variables)

    def train_step(self, data: list[tuple[Lesson, Batch]]) -> LossTerms:
        """Takes one step of every lesson together, and returns each loss term's mean."""
        variables = [variable for lesson, _ in data for variable in lesson.variables]
        # TensorFlow's replicas each have the whole loss, and the optimizer adds up their gradients.
        is_tensorflow = backend.BACKEND == "tensorflow"
        replica_count = self.distribute_strategy.num_replicas_in_sync if is_tensorflow else 1
        # Read here, because the optimizer's variables are out of scope inside the loss on JAX.
        loss_scale = self.optimizer.scale_loss(1 / replica_count)

        def compute_total_loss() -> tuple[Tensor, LossTerms]:
            terms, total = [], 0.0
            for lesson, batch in data:
                terms.append(lesson.loss(batch, *lesson.trainable_layers))
                if "loss_weight" in batch:
                    terms[-1]["loss"] = terms[-1]["loss"] * batch["loss_weight"]
                regularizers = [loss for layer in lesson.trainable_layers for loss in layer.losses]
                total += terms[-1]["loss"] * self.task.gradient_scale + sum(regularizers)
            means = {name: sum(each[name] for each in terms) / len(terms) for name in terms[0]}
            return total * loss_scale, means

        gradients, terms = backend.compute_gradients(compute_total_loss, variables, self.variables)
        if self.l2:
            # The papers' L2 is coupled; an optimizer's `weight_decay` is decoupled, and weaker.
            l2 = self.l2 * loss_scale
            gradients = [
                None if gradient is None else gradient + l2 * ops.stop_gradient(variable.value)
                for gradient, variable in zip(gradients, variables, strict=True)
            ]
        with self._scale_learning_rate(data[0][1].get("rate_factor")):
            if backend.BACKEND == "jax" and _scales_loss(self.optimizer):
                self._apply_gradients_statelessly(gradients, variables)
            else:
                self.optimizer.apply(gradients, variables)
        return terms

    @contextmanager
    def _scale_learning_rate(self, factor: Tensor) -> Iterator[None]:
        """The optimizer keeps its full rate between steps, for callbacks to read and to change."""
        if factor is None:
            yield
            return
        full_rate = ops.multiply(self.optimizer.learning_rate, 1.0)
        rate, schedule = full_rate * factor, self._rate_schedule
        self.optimizer.learning_rate = rate if schedule is None else lambda: rate
        try:
            yield
        finally:
            self.optimizer.learning_rate = full_rate if schedule is None else schedule

    def _apply_gradients_statelessly(self, gradients: list[Tensor], variables: list[Any]) -> None:
        """`LossScaleOptimizer.apply` assigns variables inside a `cond`, which JAX cannot trace."""
        gradient_by_id = dict(zip(map(id, variables), gradients, strict=True))
        state, weights = self.optimizer.variables, self.trainable_variables
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Gradients do not exist")
            new_weights, new_state = self.optimizer.stateless_apply(
                [variable.value for variable in state],
                [gradient_by_id.get(id(weight)) for weight in weights],
                [weight.value for weight in weights],
            )
        for variable, value in zip(weights + state, new_weights + new_state, strict=True):
            variable.assign(value)


def _make_default_optimizer(layers: list[keras.Layer]) -> keras.Optimizer:
    is_normalized = any(isinstance(layer, keras.layers.BatchNormalization) for layer in layers)
    name = defaults.choose_optimizer(is_normalized)
    optimizer_class = {"sgd": keras.optimizers.SGD, "adam": keras.optimizers.Adam}[name]
    return optimizer_class(defaults.LEARNING_RATES[name], defaults.MOMENTUM)


def _scales_loss(optimizer: keras.Optimizer) -> bool:
    return isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
