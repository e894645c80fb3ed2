"""Our own method from scratch, behind `--preset fast`."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from sklearn.preprocessing import normalize

from keras_lnl.callbacks import KernelSplit, SplitCallback
from keras_lnl.epoch import Epoch
from keras_lnl.errors import check_range
from keras_lnl.layers import MixUp
from keras_lnl.layers.augmentation import apply_strong_augmentation
from keras_lnl.models.base import NoisyLabelModel
from keras_lnl.ops.losses import cross_entropy
from keras_lnl.ops.targets import refine, sharpen
from keras_lnl.trainers.plan import Batch, Lesson, LossTerms, Plan
from keras_lnl.utils.types import Tensor

# Below this trusted fraction, training on plain images memorises more errors than it corrects.
_MIN_TRUSTED_FRACTION_FOR_PLAIN = 0.4
# Labelled rows are repeated until there are about this many unlabelled ones for each.
_MAX_UNLABELLED_RATIO = 3


@keras.saving.register_keras_serializable("keras_lnl")
class KernelTeacher(NoisyLabelModel):
    """One network, taught each epoch by a kernel classifier fitted to its own features.

    The teacher (`KernelSplit`) pools the labels of similar images, and the network learns its
    posterior from strong, mixed views of every row. Better features make a better teacher.
    There is no warm-up, as even random features carry enough, and one pass for each image.

    Args:
        mixer: By default `MixUp(alpha=1)`, which keeps a long run from memorising its errors.
        strong_augment: Applied on top of the weak view. Without it the network merely repeats
            its teacher, and may memorise the labels.
        temperature: How far targets are sharpened. Lower is sharper.
        plain_finish: The fraction of the run, at its end, that learns from weak, unmixed views, as
            these are what the network will be shown. Skipped if under 40% of labels are trusted.
    """

    default_split: type[SplitCallback] | None = KernelSplit
    uses_unlabelled_rows = True
    supports_multi_label = True
    has_held_out_targets = True
    default_warmup_epochs = 0
    passes_per_epoch = 5.0

    def __init__(
        self,
        network: keras.Model | Sequence[keras.Model],
        *,
        mixer: MixUp | None = None,
        strong_augment: keras.Layer | None = None,
        temperature: float = 0.8,
        plain_finish: float = 0.25,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, **kwargs)
        self.mixer = mixer or MixUp(alpha=1)
        self.strong_augment = strong_augment
        self.temperature = check_range("temperature", temperature, 1e-3)
        self.plain_finish = check_range("plain_finish", plain_finish, 0, 1)

    def plan(self, epoch: Epoch) -> Plan:
        split = epoch.split
        assert split is not None
        labelled, labels = epoch.labelled, epoch.effective_labels
        repeats = max(np.sum(~labelled) // (_MAX_UNLABELLED_RATIO * labelled.sum()), 1)
        rows = epoch.batches(np.arange(len(epoch)).repeat(np.where(labelled, repeats, 1)))
        if split.posterior is None:
            pseudo_labels, label_weights = epoch.probabilities[0], split.clean_probability[0]
        else:
            pseudo_labels, label_weights = split.posterior[0], np.zeros(len(epoch))
            if epoch.soft_labels is not None:
                # The posterior's mass on the given class goes to the soft label.
                label_weights = pseudo_labels[np.arange(len(epoch)), labels] * labelled
                others = pseudo_labels * np.not_equal.outer(labels, np.arange(epoch.num_classes))
                pseudo_labels = normalize(others, "l1")
        batches = {
            "images": rows,
            "labels": labels[rows],
            "label_weight": label_weights[rows],
            "pseudo_labels": pseudo_labels[rows],
        }
        finishing = epoch.progress >= 1 - self.plain_finish
        if finishing and epoch.trusted_share >= _MIN_TRUSTED_FRACTION_FOR_PLAIN:
            return Plan("plain", [Lesson(self.plain_loss, (self.networks[0],), batches)])
        return Plan("taught", [Lesson(self.mixed_loss, (self.networks[0],), batches)])

    def mixed_loss(self, batch: Batch, network: keras.Model) -> LossTerms:
        images = apply_strong_augmentation(batch["images"], self.augment, self.strong_augment)
        images, targets = self.mixer(images, self._compute_targets(batch), training=True)
        return {"loss": ops.mean(cross_entropy(targets, self.logits(network, images)))}

    def plain_loss(self, batch: Batch, network: keras.Model) -> LossTerms:
        logits = self.logits(network, self.augment(batch["images"], training=True))
        return {"loss": ops.mean(cross_entropy(self._compute_targets(batch), logits))}

    def _compute_targets(self, batch: Batch) -> Tensor:
        targets = refine(
            self.one_hot(batch["labels"]), batch["pseudo_labels"], batch["label_weight"]
        )
        return sharpen(targets, temperature=self.temperature)
