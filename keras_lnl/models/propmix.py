"""PropMix (Cordeiro et al., 2021)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lnl.backbones.model_utils import get_last_trainable_layer
from keras_lnl.callbacks import GMMSplit, SplitCallback
from keras_lnl.epoch import Epoch
from keras_lnl.errors import check_range
from keras_lnl.estimators.mixture import fit_mixture
from keras_lnl.layers import MixUp
from keras_lnl.layers.augmentation import apply_strong_augmentation
from keras_lnl.models.base import NoisyLabelModel
from keras_lnl.ops.losses import cross_entropy, prior_penalty
from keras_lnl.ops.targets import refine, sharpen
from keras_lnl.trainers.plan import Batch, Lesson, LossTerms, Plan
from keras_lnl.utils.types import Tensor

VIEW_COUNT = 2


@keras.saving.register_keras_serializable("keras_lnl")
class PropMix(NoisyLabelModel):
    """Drops the noisy rows of low confidence, and mixes all others in one stream.

    Each of two networks follows its peer's split. Trusted and pseudo-labelled rows appear in
    proportion to their numbers, and the loss is cross-entropy plus the prior penalty. It is meant
    to start from a network trained by `SimCLR` and `SCAN`.

    Args:
        pretrained: The network has been pretrained, so the warm-up trains only its last layer.
        mixer: `MixUp` by default, or `ConfidentMix`.
        strong_augment: Applied on top of every weak view, those that make the targets too.
        temperature: How far targets are sharpened. Lower is sharper.
        uniform_prior: Pull the mean prediction towards equal class fractions, as in the paper,
            rather than towards the fractions of the given labels.
        view_copies: How often each view is mixed and trained on in a step.
    """

    num_networks = 2
    default_split: type[SplitCallback] | None = GMMSplit
    uses_unlabelled_rows = True
    default_batch_size = 64
    warmup_batch_factor = 2
    loss_terms: tuple[str, ...] = ("labelled_loss", "prior_loss")
    passes_per_epoch = 11.0

    def __init__(
        self,
        network: keras.Model | Sequence[keras.Model],
        *,
        pretrained: bool = False,
        mixer: MixUp | None = None,
        strong_augment: keras.Layer | None = None,
        temperature: float = 0.5,
        uniform_prior: bool = False,
        view_copies: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, **kwargs)
        self.pretrained = pretrained
        self.mixer = mixer or MixUp()
        self.strong_augment = strong_augment
        self.temperature = check_range("temperature", temperature, 1e-3)
        self.uniform_prior = uniform_prior
        self.view_copies = check_range("view_copies", view_copies, 1, 16)

    def make_supervised_lesson(self, network: keras.Model, epoch: Epoch, **options: Any) -> Lesson:
        head = (get_last_trainable_layer(network),) if self.pretrained else None
        lesson = super().make_supervised_lesson(network, epoch, **options)
        return replace(lesson, updated_layers=head)

    def plan(self, epoch: Epoch) -> Plan:
        split = epoch.split
        assert split is not None
        kept = ~get_hard_row_mask(epoch.probabilities, split.trusted)
        prior = epoch.get_class_prior(self.uniform_prior)
        lessons = []
        for network, trusted, clean in zip(
            self.networks, split.trusted[::-1], split.clean_probability[::-1], strict=True
        ):
            rows = epoch.batches(kept)
            batches = {
                "images": rows,
                "labels": epoch.effective_labels[rows],
                "trusted": trusted[rows],
                "clean_probability": (clean * trusted)[rows],
            }
            constants = {"trusted_share": trusted.mean(), "prior": prior}
            lessons.append(Lesson(self.proportional_loss, (network,), batches, constants))
        return Plan("semi-supervised", lessons)

    def proportional_loss(self, batch: Batch, network: keras.Model) -> LossTerms:
        copies = ops.concatenate([batch["images"]] * VIEW_COUNT)
        views = apply_strong_augmentation(copies, self.augment, self.strong_augment)
        repeats = VIEW_COUNT * self.view_copies
        images, targets = self.mixer(
            ops.concatenate([views] * self.view_copies),
            ops.concatenate([self.compute_targets(batch, network, views)] * repeats),
            labelled=ops.concatenate([batch["trusted"]] * repeats),
            trusted_share=batch["trusted_share"],
            training=True,
        )
        logits = self.logits(network, images)
        labelled = ops.mean(cross_entropy(targets, logits))
        prior = prior_penalty(batch["prior"], logits)
        return {"loss": labelled + prior, "labelled_loss": labelled, "prior_loss": prior}

    def compute_targets(self, batch: Batch, network: keras.Model, views: Tensor) -> Tensor:
        """`sharpen(w y + (1 - w) p)`, with `p` averaged over both networks and both views."""
        # As in the official code, the network stays in training mode and sees one view at a time.
        logits = [self.logits(network, view) for view in ops.split(views, VIEW_COUNT)]
        for peer in self.networks:
            if peer is not network:
                logits += ops.split(self.logits(peer, views, training=False), VIEW_COUNT)
        prediction = ops.mean(ops.softmax(ops.stop_gradient(ops.stack(logits))), axis=0)
        target = refine(self.one_hot(batch["labels"]), prediction, batch["clean_probability"])
        return sharpen(target, temperature=self.temperature)


def get_hard_row_mask(probabilities: np.ndarray, trusted: np.ndarray) -> np.ndarray:
    """Of the rows that no network trusts, those in the lower of two Gaussians over confidence.

    Args:
        probabilities: Shape `(K, N, C)`.
        trusted: Shape `(K, N)`.
    """
    noisy = ~trusted.any(axis=0)
    confidence = probabilities.mean(axis=0).max(axis=1)[noisy]
    low = fit_mixture(confidence).low_posterior(confidence) >= 0.5
    hard = np.zeros_like(noisy)
    # A single group, as of one row, has no harder part.
    hard[noisy] = low & ~low.all()
    return hard
