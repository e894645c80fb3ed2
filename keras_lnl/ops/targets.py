"""Training targets for a batch, in `keras.ops`."""

from keras import ops

from keras_lnl.utils.types import Tensor


def sharpen(probs: Tensor, *, temperature: float = 0.5) -> Tensor:
    """Moves each distribution towards its most likely class.

    `q_k = p_k^(1/T) / sum_j p_j^(1/T)`, as in MixMatch (Berthelot et al., 2019). With the
    default temperature, `[[0.75, 0.25]]` becomes `[[0.9, 0.1]]`.
    """
    # Log space: at low T every power can underflow, leaving 0 / 0.
    log_probs = ops.log(ops.maximum(ops.cast(probs, "float32"), 1e-30))
    return ops.softmax(log_probs / temperature, axis=-1)


def refine(labels: Tensor, probs: Tensor, clean_probability: Tensor) -> Tensor:
    """`w y + (1 - w) p`: weights each label by the probability that it is clean.

    Args:
        labels: One-hot, shape `(batch, classes)` or `(batch, tags, 2)`.
        probs: Predicted probabilities, the same shape.
        clean_probability: `w`, shape `(batch,)` or `(batch, tags)`.
    """
    return blend(labels, probs, clean_probability)


def get_confident_mask(targets: Tensor, threshold: float) -> Tensor:
    """True for each row whose largest probability exceeds `threshold`.

    For targets of shape `(batch, tags, 2)`, every tag must exceed its own threshold: `threshold`
    times the tag's mean confidence, relative to the most confident tag's. Otherwise the hardest
    tag would exclude nearly every row.
    """
    confidence = ops.max(targets, axis=-1)
    if len(confidence.shape) == 1:
        return confidence > threshold
    means = ops.mean(confidence, axis=0)
    return ops.all(confidence > threshold * means / ops.max(means), axis=1)


def blend(first: Tensor, second: Tensor, weights: Tensor) -> Tensor:
    """`weights * first + (1 - weights) * second`, with `weights` along the leading axes."""
    shape = -1, *weights.shape[1:]
    weights = ops.reshape(weights, shape + (1,) * (len(first.shape) - len(shape)))
    return second + weights * (first - second)
