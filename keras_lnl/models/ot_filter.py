"""OT-Filter (Feng et al., 2023)."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lnl.callbacks import OTSplit
from keras_lnl.epoch import Epoch
from keras_lnl.models.dividemix import VIEW_COUNT, DivideMix
from keras_lnl.ops.targets import sharpen
from keras_lnl.trainers.plan import Batch
from keras_lnl.utils.types import Tensor


@keras.saving.register_keras_serializable("keras_lnl")
class OTFilter(DivideMix):
    """One network, trained by MixMatch on the split that optimal transport makes.

    Trusted rows keep their labels as they are, and the loss is `Lx + lambda_u Lu`: DivideMix's
    without `R`, so `uniform_prior` has no effect.
    """

    num_networks = 1
    default_split = OTSplit
    supports_multi_label = False

    def __init__(
        self,
        network: keras.Model | Sequence[keras.Model],
        *,
        ramp_epochs: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, ramp_epochs=ramp_epochs, **kwargs)

    def get_constants(self, epoch: Epoch, trusted: np.ndarray) -> dict[str, Any]:
        # Against a prior of zeros, R is 0.
        return super().get_constants(epoch, trusted) | {"prior": np.zeros(epoch.num_classes)}

    def compute_targets(self, batch: Batch, network: keras.Model, views: list[Tensor]) -> Tensor:
        targets = [self.one_hot(batch["labels"])] * VIEW_COUNT
        pseudo_labels = [
            ops.softmax(ops.stop_gradient(self.logits(network, v))) for v in views[VIEW_COUNT:]
        ]
        if pseudo_labels:
            targets += [
                sharpen(sum(pseudo_labels) / VIEW_COUNT, temperature=self.temperature)
            ] * VIEW_COUNT
        return ops.concatenate(targets)
