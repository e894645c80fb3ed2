"""DivideMix (Li et al., 2020), which with the ConfidentMix layer is ConfidentMix."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lnl.callbacks import GMMSplit, SplitCallback
from keras_lnl.epoch import Epoch, Split
from keras_lnl.errors import check_range
from keras_lnl.layers import MixUp
from keras_lnl.layers.augmentation import apply_strong_augmentation
from keras_lnl.models.base import NoisyLabelModel
from keras_lnl.ops.losses import compute_linear_ramp, cross_entropy, prior_penalty, squared_error
from keras_lnl.ops.targets import refine, sharpen
from keras_lnl.trainers.plan import Batch, Lesson, LossTerms, Plan
from keras_lnl.utils.types import Tensor

VIEW_COUNT = 2
# With many tags, nearly every row has a doubtful one. The rows with the fewest are then trusted.
MIN_TRUSTED_FRACTION_FOR_TAGS = 0.25


@keras.saving.register_keras_serializable("keras_lnl")
class DivideMix(NoisyLabelModel):
    """Two networks, each learning semi-supervised from the rows that the other one trusts.

    Trusted rows keep their label, softened by the network's own prediction. The rest get a
    pseudo-label from both networks. All are mixed, and the loss is `Lx + lambda_u Lu + R`.

    With tags, the split judges each tag of each row. A row is trusted if all its tags are, and the
    other rows get each tag's more probable value, weighted by that probability.

    Args:
        mixer: `MixUp` by default, or `ConfidentMix`.
        strong_augment: Applied on top of the weak view to the images that are trained on, but
            not to those that make the targets.
        lambda_u: The weight of the squared error on pseudo-labelled rows.
        ramp_epochs: That weight rises from 0 over this many epochs after warm-up.
        temperature: How far targets are sharpened. Lower is sharper.
        uniform_prior: `R` pulls the mean prediction towards equal class fractions, as in the paper,
            rather than towards the fractions of the given labels.
        train_guesses: If False, pseudo-labelled rows only serve as mixing partners.
    """

    num_networks = 2
    default_split: type[SplitCallback] | None = GMMSplit
    uses_unlabelled_rows = True
    supports_multi_label = True
    default_batch_size = 64
    warmup_batch_factor = 2
    loss_terms: tuple[str, ...] = ("labelled_loss", "unlabelled_loss", "prior_loss")
    passes_per_epoch = 10.0

    def __init__(
        self,
        network: keras.Model | Sequence[keras.Model],
        *,
        mixer: MixUp | None = None,
        strong_augment: keras.Layer | None = None,
        lambda_u: float = 10.0,
        ramp_epochs: int = 8,
        temperature: float = 0.5,
        uniform_prior: bool = False,
        train_guesses: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, **kwargs)
        self.mixer = mixer or MixUp()
        self.strong_augment = strong_augment
        self.lambda_u = check_range("lambda_u", lambda_u, 0)
        self.ramp_epochs = check_range("ramp_epochs", ramp_epochs, 0)
        self.temperature = check_range("temperature", temperature, 1e-3)
        self.uniform_prior = uniform_prior
        self.train_guesses = train_guesses

    def plan(self, epoch: Epoch) -> Plan:
        assert epoch.split is not None
        steps = math.ceil(get_trusted_rows(epoch.split).sum(axis=1).max() / epoch.batch_size)
        return self.co_divide(epoch, steps)

    def co_divide(self, epoch: Epoch, steps: int) -> Plan:
        """Gives each network `steps` batches from its peer's split."""
        assert epoch.split is not None
        labels = epoch.effective_labels
        lessons = []
        for network, trusted, clean in zip(
            self.networks,
            get_trusted_rows(epoch.split)[::-1],
            epoch.split.clean_probability[::-1],
            strict=True,
        ):
            if not trusted.any():
                warnings.warn("No row is trusted, so a network skips an epoch.", stacklevel=1)
                continue
            rows = epoch.batches(trusted, steps=steps)
            batches = {"images": rows, "labels": labels[rows], "clean_probability": clean[rows]}
            if not trusted.all():
                batches["untrusted_images"] = rows = epoch.batches(~trusted, steps=steps)
                if epoch.multi_label:
                    batches["untrusted_labels"] = np.where(clean > 0.5, labels, 1 - labels)[rows]
                    batches["untrusted_weights"] = np.maximum(clean, 1 - clean)[rows]
            constants = self.get_constants(epoch, trusted)
            lessons.append(Lesson(self.semi_supervised_loss, (network,), batches, constants))
        return Plan("semi-supervised", lessons)

    def get_constants(self, epoch: Epoch, trusted: np.ndarray) -> dict[str, Any]:
        assert self.run is not None
        return {
            "trusted_share": trusted.mean(),
            "prior": epoch.get_class_prior(self.uniform_prior),
            "ramp_start": self.run.warmup_epochs,
        }

    def semi_supervised_loss(self, batch: Batch, network: keras.Model) -> LossTerms:
        groups = [batch[key] for key in ("images", "untrusted_images") if key in batch]
        originals = ops.concatenate([group for group in groups for _ in range(VIEW_COUNT)])
        images = self.augment(originals, training=True)
        targets = self.compute_targets(batch, network, ops.split(images, VIEW_COUNT * len(groups)))
        if self.strong_augment is not None:
            images = apply_strong_augmentation(originals, self.augment, self.strong_augment)

        count = VIEW_COUNT * groups[0].shape[0]
        labelled = ops.arange(images.shape[0]) < count
        images, targets = self.mixer(
            images, targets, labelled=labelled, trusted_share=batch["trusted_share"], training=True
        )
        logits = self.logits(network, images if self.train_guesses else images[:count])
        return self.compute_mixed_loss(batch, targets, logits, count)

    def compute_targets(self, batch: Batch, network: keras.Model, views: list[Tensor]) -> Tensor:
        """A target for each row of the views, the trusted rows' views first."""
        # As in the official code, the network stays in training mode and sees one view at a time.
        own = [ops.softmax(ops.stop_gradient(self.logits(network, view))) for view in views]
        prediction = sum(own[:VIEW_COUNT]) / VIEW_COUNT
        targets = [refine(self.one_hot(batch["labels"]), prediction, batch["clean_probability"])]
        if len(views) > VIEW_COUNT:
            pseudo_labels = own[VIEW_COUNT:]
            for peer in self.networks:
                if peer is not network:
                    logits = self.logits(peer, ops.concatenate(views[VIEW_COUNT:]), training=False)
                    pseudo_labels += ops.split(ops.softmax(ops.stop_gradient(logits)), VIEW_COUNT)
            targets.append(ops.mean(ops.stack(pseudo_labels), axis=0))
        if "untrusted_labels" in batch:
            labels = self.one_hot(batch["untrusted_labels"])
            targets[1] = refine(labels, targets[1], batch["untrusted_weights"])
        targets = [target for target in targets for _ in range(VIEW_COUNT)]
        return sharpen(ops.concatenate(targets), temperature=self.temperature)

    def compute_mixed_loss(
        self, batch: Batch, targets: Tensor, logits: Tensor, count: int
    ) -> LossTerms:
        """The loss terms, where the first `count` rows came from trusted images."""
        labelled = ops.mean(cross_entropy(targets[:count], logits[:count]))
        unlabelled = ops.zeros(())
        if logits.shape[0] > count:
            unlabelled = ops.mean(squared_error(targets[count:], logits[count:]))
        prior = prior_penalty(batch["prior"], logits)
        weight = compute_linear_ramp(
            batch["epoch"], start=batch["ramp_start"], length=self.ramp_epochs
        )
        return {
            "loss": labelled + self.lambda_u * weight * unlabelled + prior,
            "labelled_loss": labelled,
            "unlabelled_loss": unlabelled,
            "prior_loss": prior,
        }


def get_trusted_rows(split: Split) -> np.ndarray:
    """For each network, the rows whose label, or whose every tag, is trusted; shape `(K, N)`."""
    if split.trusted.ndim == 2:
        return split.trusted
    doubtful_counts = np.count_nonzero(~split.trusted, axis=2)
    limits = np.quantile(doubtful_counts, MIN_TRUSTED_FRACTION_FOR_TAGS, axis=1, keepdims=True)
    return doubtful_counts <= limits
