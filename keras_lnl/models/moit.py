"""MOIT, multi-objective interpolation training (Ortego et al., 2021)."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lnl.callbacks import MOITSplit, SplitCallback
from keras_lnl.epoch import Epoch
from keras_lnl.errors import check_range
from keras_lnl.layers import MixUp
from keras_lnl.layers.contrastive_view import ContrastiveView
from keras_lnl.models.base import NoisyLabelModel
from keras_lnl.models.projection_head import build_projection_head, get_feature_width
from keras_lnl.ops.contrastive import l2_normalize, supervised_contrastive_loss
from keras_lnl.ops.losses import cross_entropy
from keras_lnl.ops.targets import blend
from keras_lnl.trainers.plan import Batch, Lesson, LossTerms, Plan
from keras_lnl.utils.types import Tensor

EMBEDDING_WIDTH = 128
MEMORY_START = 3 / 250


@keras.saving.register_keras_serializable("keras_lnl")
class MOIT(NoisyLabelModel):
    """Contrastive learning and cross-entropy on mixed images, later with pseudo-labels.

    The contrastive loss always uses the given labels, within the batch and against a memory of
    earlier batches. Unlabelled rows join when the selection starts, with their predicted class.

    Args:
        mixer: By default `MixUp(alpha=1)`. Each of the two views is mixed on its own.
        selection_start: The fraction of the run after which untrusted rows take the network's
            prediction in place of their label.
        temperature: Of the contrastive loss.
        memory_per_class: The memory holds this many embeddings times the number of classes.
        crop_area, jitter: Of `ContrastiveView`, which is applied on top of the weak view.
    """

    default_split: type[SplitCallback] | None = MOITSplit
    uses_unlabelled_rows = True
    default_warmup_epochs = 0
    loss_terms: tuple[str, ...] = ("labelled_loss", "contrastive_loss", "memory_loss")
    passes_per_epoch = 7.0

    def __init__(
        self,
        network: keras.Model | Sequence[keras.Model],
        *,
        mixer: MixUp | None = None,
        selection_start: float = 0.4,
        temperature: float = 0.1,
        memory_per_class: int = 200,
        crop_area: float = 0.8,
        jitter: float = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, **kwargs)
        self.mixer = mixer or MixUp(alpha=1.0)
        self.selection_start = check_range("selection_start", selection_start, 0, 1)
        self.temperature = check_range("temperature", temperature, 1e-3)
        self.memory_per_class = check_range("memory_per_class", memory_per_class, 1)
        self.crop_area, self.jitter = crop_area, jitter
        self.view = ContrastiveView(crop_area=crop_area, jitter=jitter)

    def build(self, input_shape: Sequence[int]) -> None:
        super().build(input_shape)
        width = get_feature_width(self.get_feature_extractor(self.networks[0]))
        self.projector = build_projection_head(width, EMBEDDING_WIDTH, seed=self.seed)
        size = self.memory_per_class * self.num_classes
        self.memory_bank = self.add_weight((size, EMBEDDING_WIDTH), "zeros", trainable=False)
        empty = keras.initializers.Constant(-1)
        self.memory_bank_labels = self.add_weight((size,), empty, trainable=False)

    def logits_and_features(
        self, network: keras.Model, images: Tensor, *, training: bool = True
    ) -> tuple[Tensor, Tensor]:
        """The features are the contrastive embeddings, for the loss and for the split alike."""
        logits, features = super().logits_and_features(network, images, training=training)
        return logits, l2_normalize(self.projector(features))

    def get_rate_factor(self, progress: float) -> float:
        # The paper's second step comes at epoch 200 of 250, not at three quarters.
        delayed = self.schedule == "two-steps" and 0.5 <= progress < 0.8
        return super().get_rate_factor(0.5 if delayed else progress)

    def needs_split(self, epoch: Epoch) -> bool:
        return super().needs_split(epoch) and epoch.progress >= self.selection_start

    def plan(self, epoch: Epoch) -> Plan:
        split, labels = epoch.split, epoch.effective_labels
        targets = epoch.get_targets(np.arange(len(epoch)), labels)
        trusted = np.ones(len(epoch), bool)
        if split is not None and split.trusted.any():
            trusted = split.trusted[0]
            targets = np.where(trusted[:, None], targets, epoch.probabilities[0])
            labels = np.where(labels < 0, targets.argmax(axis=1), labels)
        rows = epoch.batches(labels >= 0)
        batches = {"labels": labels[rows], "targets": targets[rows], "trusted": trusted[rows]}
        lesson = Lesson(
            self.interpolated_loss,
            (self.networks[0], self.projector),
            {"images": rows, **batches},
            {"trusted_share": trusted.mean()},
        )
        return Plan("contrastive" if split is None else "semi-supervised", [lesson])

    def interpolated_loss(self, batch: Batch, network: keras.Model, _: keras.Model) -> LossTerms:
        views = self.make_mixed_view(batch), self.make_mixed_view(batch)
        images, targets, labels = (ops.concatenate(pair) for pair in zip(*views, strict=True))
        logits, embeddings = self.logits_and_features(network, images)
        labelled = ops.mean(cross_entropy(targets, logits))
        within, across = self.compute_contrastive_losses(embeddings, labels)
        across *= ops.cast(batch["progress"] >= MEMORY_START, "float32")
        return {
            "loss": labelled + within + across,
            "labelled_loss": labelled,
            "contrastive_loss": within,
            "memory_loss": across,
        }

    def make_mixed_view(self, batch: Batch) -> list[Tensor]:
        """The images, the targets and the one-hot labels, all under one mixing."""
        images = self.view(self.augment(batch["images"], training=True), training=True)
        targets = batch["targets"]
        partners, weights = self.mixer.draw(targets, batch["trusted"], batch["trusted_share"])
        return [
            blend(values, ops.take(values, partners, axis=0), weights)
            for values in (images, targets, self.one_hot(batch["labels"]))
        ]

    def compute_contrastive_losses(
        self, embeddings: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Within the batch, and against the memory, which the batch then joins."""

        def contrast(others: Tensor, other_labels: Tensor, allowed: Tensor) -> Tensor:
            others = others, self.one_hot(ops.cast(other_labels, "int32")), allowed
            losses = supervised_contrastive_loss(
                embeddings, labels, *others, temperature=self.temperature
            )
            return ops.mean(losses)

        size, dominant = embeddings.shape[0], ops.cast(ops.argmax(labels, axis=-1), "float32")
        queue = ops.concatenate([ops.stop_gradient(embeddings), self.memory_bank.value])
        queue_labels = ops.concatenate([dominant, self.memory_bank_labels.value])
        self.memory_bank.assign(queue[:-size])
        self.memory_bank_labels.assign(queue_labels[:-size])
        filled = ops.cast(queue_labels[None, size:] >= 0, "float32")
        return (
            contrast(embeddings, dominant, 1 - ops.eye(size)),
            contrast(queue[size:], queue_labels[size:], filled),
        )
