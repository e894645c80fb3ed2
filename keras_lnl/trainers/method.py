"""What the training loop needs of a model. `NoisyLabelModel` implements it."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

import keras
import numpy as np

from keras_lnl.data.dataset import Dataset
from keras_lnl.epoch import Epoch
from keras_lnl.trainers.image_loader import ImageLoader
from keras_lnl.trainers.plan import LossTerms, Plan


class Method(Protocol):
    seed: int
    sample_size: int
    uses_unlabelled_rows: bool
    warmup_batch_factor: int
    schedule: str
    steps_per_execution: int
    adapts_steps_per_call: bool
    stop_training: bool
    optimizer: keras.Optimizer
    trainable_variables: list[keras.Variable]

    def plan_epoch(self, epoch: Epoch) -> Plan: ...

    def compiled_step(self, plan: Plan) -> Callable[[Iterable[Any]], list[LossTerms]]: ...

    def get_loss_names(self) -> tuple[str, ...]: ...

    def get_rate_factor(self, progress: float) -> float: ...

    def predict_logits(
        self, loader: ImageLoader, rows: np.ndarray, features: bool = False
    ) -> list[np.ndarray]: ...

    def compute_training_metrics(
        self, data: Dataset, loader: ImageLoader, rows: np.ndarray
    ) -> dict[str, float]: ...

    def evaluate(
        self, x: Any, *, batch_size: int | None, callbacks: Any, return_dict: bool
    ) -> Any: ...
