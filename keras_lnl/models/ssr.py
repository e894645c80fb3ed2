"""SSR+ (Feng et al., 2022)."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lnl.callbacks import SplitCallback, SSRSplit
from keras_lnl.epoch import Epoch
from keras_lnl.errors import check_range
from keras_lnl.layers import MixUp
from keras_lnl.layers.augmentation import apply_strong_augmentation
from keras_lnl.models.base import NoisyLabelModel
from keras_lnl.models.projection_head import build_projection_head, get_feature_width
from keras_lnl.ops.contrastive import negative_cosine
from keras_lnl.ops.losses import cross_entropy
from keras_lnl.trainers.plan import Batch, Lesson, LossTerms, Plan
from keras_lnl.utils.types import Tensor


@keras.saving.register_keras_serializable("keras_lnl")
class SSR(NoisyLabelModel):
    """Learns labels from the trusted rows, and from all rows that two views should look alike.

    Two strong views of the trusted rows are mixed for cross-entropy. However few those rows are,
    an epoch has `N // batch_size` steps.

    Args:
        mixer: `MixUp` by default, or `ConfidentMix`.
        strong_augment: Applied on top of the weak view, to make the strong one.
        consistency: The weight of `-cos(predictor(projector(strong)), projector(weak))`.
            0 is plain SSR.
        uniform_prior: Draw every class equally often, as in the paper, rather than as often as
            its label is given.
        rate_floor: The schedule ends at this fraction of the learning rate.
    """

    default_split: type[SplitCallback] | None = SSRSplit
    uses_unlabelled_rows = True
    default_warmup_epochs = 0
    loss_terms: tuple[str, ...] = ("labelled_loss", "consistency_loss")
    passes_per_epoch = 11.0

    def __init__(
        self,
        network: keras.Model | Sequence[keras.Model],
        *,
        mixer: MixUp | None = None,
        strong_augment: keras.Layer | None = None,
        consistency: float = 1.0,
        uniform_prior: bool = False,
        rate_floor: float = 0.02,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, **kwargs)
        self.mixer = mixer or MixUp()
        self.strong_augment = strong_augment
        self.consistency = check_range("consistency", consistency, 0)
        self.uniform_prior = uniform_prior
        self.rate_floor = check_range("rate_floor", rate_floor, 0, 1)

    def build(self, input_shape: Sequence[int]) -> None:
        super().build(input_shape)
        if self.consistency:
            width = get_feature_width(self.get_feature_extractor(self.networks[0]))
            self.projector = build_projection_head(width, 256, 128, normalise=True, seed=self.seed)
            self.predictor = build_projection_head(
                128, 256, 128, normalise=True, seed=self.seed + 2
            )

    def get_rate_factor(self, progress: float) -> float:
        return self.rate_floor + (1 - self.rate_floor) * super().get_rate_factor(progress)

    def plan(self, epoch: Epoch) -> Plan:
        assert epoch.split is not None
        labels, trusted = epoch.effective_labels, epoch.split.trusted[0]
        steps = max(len(epoch) // epoch.batch_size, 1)
        # With nothing to tell the rows apart, all of them are better than none.
        pool = self.oversample_rows(epoch, labels, trusted if trusted.any() else epoch.labelled)
        rows = epoch.batches(pool, steps=steps)
        batches = {"images": rows, "labels": labels[rows]}
        trainable_layers: tuple[keras.Layer, ...] = (self.networks[0],)
        if self.consistency:
            batches["any_images"] = epoch.batches(steps=steps)
            trainable_layers += (self.projector, self.predictor)
        constants = {"trusted_share": trusted.mean()}
        return Plan("selected", [Lesson(self.selected_loss, trainable_layers, batches, constants)])

    def oversample_rows(self, epoch: Epoch, labels: np.ndarray, trusted: np.ndarray) -> np.ndarray:
        """About N trusted rows, repeated so that no class is under-represented."""
        classes = np.unique(labels[trusted])
        fractions = (
            np.ones(len(classes)) if self.uniform_prior else epoch.class_frequencies[classes]
        )
        fractions = np.maximum(fractions, 1 / len(epoch))
        counts = np.ceil(len(epoch) * fractions / fractions.sum()).astype(int)
        members = (np.flatnonzero(trusted & (labels == label)) for label in classes)
        pools = map(np.resize, map(epoch.rng.permutation, members), counts)
        return np.concatenate(list(pools))

    def selected_loss(self, batch: Batch, network: keras.Model, *heads: keras.Model) -> LossTerms:
        images, targets = self.mixer(
            apply_strong_augmentation(
                ops.concatenate([batch["images"]] * 2), self.augment, self.strong_augment
            ),
            ops.concatenate([self.one_hot(batch["labels"])] * 2),
            trusted_share=batch["trusted_share"],
            training=True,
        )
        labelled = ops.mean(cross_entropy(targets, self.logits(network, images)))
        consistency = (
            self.consistency_loss(batch["any_images"], network) if heads else ops.zeros(())
        )
        return {
            "loss": labelled + self.consistency * consistency,
            "labelled_loss": labelled,
            "consistency_loss": consistency,
        }

    def consistency_loss(self, images: Tensor, network: keras.Model) -> Tensor:
        def project(view: Tensor) -> Tensor:
            return self.projector(self.logits_and_features(network, view)[1], training=True)

        target = ops.stop_gradient(project(self.augment(images, training=True)))
        strong = apply_strong_augmentation(images, self.augment, self.strong_augment)
        prediction = self.predictor(project(strong), training=True)
        return ops.mean(negative_cosine(prediction, target))
