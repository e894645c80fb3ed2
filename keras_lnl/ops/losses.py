"""Losses for a batch, in `keras.ops`.

All take float32 logits of shape `(batch, classes)`, or `(batch, tags, 2)` to average over tags.
"""

import math

from keras import ops

from keras_lnl.utils.types import Tensor


def cross_entropy(targets: Tensor, logits: Tensor) -> Tensor:
    """`-sum_c t_c log p_c` for each row. Targets are probabilities."""
    return _average_tags(-ops.sum(targets * ops.log_softmax(logits), axis=-1))


def squared_error(targets: Tensor, logits: Tensor) -> Tensor:
    """`(p - t)^2` for each row, averaged over the classes, as DivideMix's `lambda_u` assumes."""
    return _average_tags(ops.mean(ops.square(ops.softmax(logits) - targets), axis=-1))


def negative_entropy(logits: Tensor) -> Tensor:
    """`sum_c p_c log p_c` for each row: the penalty on confidence."""
    return -cross_entropy(ops.softmax(logits), logits)


def prior_penalty(prior: Tensor, logits: Tensor) -> Tensor:
    """`KL(prior || mean prediction)`, a scalar that keeps the network using every class."""
    log_mean = ops.logsumexp(ops.log_softmax(logits), axis=0) - math.log(logits.shape[0])
    return ops.mean(ops.sum(prior * (ops.log(ops.maximum(prior, 1e-30)) - log_mean), axis=-1))


def compute_linear_ramp(epoch: Tensor, *, start: Tensor, length: float) -> Tensor:
    """Rises in a straight line from 0 at epoch `start` to 1, `length` epochs later."""
    return ops.clip((epoch - start) / max(length, 1e-6), 0.0, 1.0)


def _average_tags(losses: Tensor) -> Tensor:
    return ops.mean(losses, axis=1) if len(losses.shape) == 2 else losses
