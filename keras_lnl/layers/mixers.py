"""Layers that blend each row of a batch with a partner. They are interchangeable."""

from typing import Any

import keras
from keras import ops

from keras_lnl.errors import check_range
from keras_lnl.layers.random_layer import RandomLayer
from keras_lnl.ops.random import draw_beta
from keras_lnl.ops.targets import blend, get_confident_mask
from keras_lnl.utils.types import Tensor


@keras.saving.register_keras_serializable("keras_lnl")
class MixUp(RandomLayer):
    """Mixes images and targets with those of a shuffled batch (Zhang et al., 2018).

    Args:
        alpha: One weight is drawn for the batch from Beta(alpha, alpha).
        fold: Use `max(weight, 1 - weight)`, so that each row stays mostly itself.
    """

    def __init__(self, *, alpha: float = 4.0, fold: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha = check_range("alpha", alpha, 0)
        self.fold = fold

    def call(
        self,
        images: Tensor,
        targets: Tensor,
        labelled: Tensor = None,
        trusted_share: Tensor = 1.0,
        training: bool = True,
    ) -> tuple[Tensor, Tensor]:
        """Returns the mixed images and targets.

        Args:
            images: Any shape, batch first.
            targets: Probabilities, shape `(batch, classes)` or `(batch, tags, 2)`.
            labelled: For each row, whether its target comes from a trusted label rather than
                from a prediction. By default all do.
            trusted_share: The fraction of the whole training set that is trusted.
        """
        if not training:
            return images, targets
        partners, weights = self.draw(targets, labelled, trusted_share)
        images = ops.cast(images, "float32")
        return (
            blend(images, ops.take(images, partners, axis=0), weights),
            blend(targets, ops.take(targets, partners, axis=0), weights),
        )

    def draw(
        self, targets: Tensor, labelled: Tensor = None, trusted_share: Tensor = 1.0
    ) -> tuple[Tensor, Tensor]:
        """Each row's partner, and the weight that the row itself keeps."""
        size = targets.shape[0]
        weight = self._draw_weights(ops.convert_to_tensor([self.alpha]))
        return ops.argsort(self.draw_uniform(size)), ops.broadcast_to(weight, (size,))

    def _draw_weights(self, alpha: Tensor) -> Tensor:
        weights = draw_beta(alpha, self.generator)
        return ops.maximum(weights, 1 - weights) if self.fold else weights


@keras.saving.register_keras_serializable("keras_lnl")
class ConfidentMix(MixUp):
    """MixUp that limits the mixing of low-confidence targets (Higashimoto et al., 2024).

    Args:
        tau: The confidence that a target needs to be a partner for the other group. With tags,
            each tag needs its own threshold, which is at most `tau`.
        srl: Sample reliable labels: labelled rows mix with one another and with confident
            unlabelled rows; those with one another and with confident labelled rows.
        lce: Label confidence estimation: unlabelled rows use `alpha * trusted_share ** 2`, so
            the noisier the data, the less they are mixed.
    """

    def __init__(
        self, *, tau: float = 0.95, srl: bool = True, lce: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.tau = check_range("tau", tau, 0, 1)
        self.srl = srl
        self.lce = lce

    def draw(
        self, targets: Tensor, labelled: Tensor = None, trusted_share: Tensor = 1.0
    ) -> tuple[Tensor, Tensor]:
        labelled = ops.cast(ops.ones(targets.shape[:1]) if labelled is None else labelled, "bool")
        confident = get_confident_mask(targets, self.tau if self.srl else 0.0)
        partners = ops.where(
            labelled,
            self._draw_partners(labelled, confident),
            self._draw_partners(ops.logical_not(labelled), confident),
        )
        fractions = ops.stack(
            [ops.ones(()), ops.cast(trusted_share if self.lce else 1.0, "float32")]
        )
        weights = self._draw_weights(self.alpha * ops.square(fractions))
        return partners, ops.where(labelled, weights[0], weights[1])

    def _draw_partners(self, group: Tensor, confident: Tensor) -> Tensor:
        """Distinct partners for the rows of `group`, from it and from the confident rows."""
        # Sorting the ineligible rows to the end, instead of dropping them, keeps shapes fixed.
        eligible = ops.cast(ops.logical_or(group, confident), "float32")
        pool = ops.argsort(self.draw_uniform(group.shape[0]) - 2 * eligible)
        index_in_group = ops.cumsum(ops.cast(group, "int32")) - 1
        return ops.take(pool, ops.maximum(index_in_group, 0), axis=0)
