"""The private Keras attributes that the training loop reads. Each has a test."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np


def pop_restored_epoch(model: keras.Model) -> int | None:
    """The epoch from which `keras.callbacks.BackupAndRestore` asks `fit` to resume."""
    epoch, model._initial_epoch = model._initial_epoch, None
    return epoch


def get_learning_rate_schedule(optimizer: keras.Optimizer) -> Callable[..., Any] | None:
    """The optimizer's `LearningRateSchedule` or function; None if its rate is a variable."""
    rate = getattr(optimizer, "inner_optimizer", optimizer)._learning_rate
    return rate if callable(rate) else None


def build_binary_metrics(model: keras.Model) -> None:
    """Resolves metric names such as "accuracy" to their binary forms.

    Keras chooses by the shape of the first outputs, and would take tags for one-hot classes.
    """
    if model._compile_metrics is not None:
        model._compile_metrics.build(np.zeros((1, 1)), np.zeros((1, 1)))
