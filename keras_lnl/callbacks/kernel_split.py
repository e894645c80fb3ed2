"""A split that refits the classes, and the noise, on the network's own features."""

from typing import Any

import numpy as np

from keras_lnl.callbacks.split import SplitCallback
from keras_lnl.data.dataset import Dataset, drop_unlabelled
from keras_lnl.epoch import Epoch, Split
from keras_lnl.estimators.duplicates import renumber_groups
from keras_lnl.estimators.kernel_posterior import infer_classes, infer_tags_by_kernel
from keras_lnl.estimators.pixel_descriptors import find_pixel_groups

# At first the image has half weight against its label: on poor features the fit takes its own
# errors for noise. Any longer, and the network would start to memorise the labels.
_INITIAL_IMAGE_WEIGHT, _EPOCHS_TO_FULL_WEIGHT = 0.5, 12


class KernelSplit(SplitCallback):
    """Regresses the given labels on each network's features, with a Gaussian kernel.

    Each row is predicted with its own label left out, and those of its copies, then weighed
    against that label through the estimated noise matrix. The split carries the whole posterior
    over the true class. An unlabelled row's posterior is its prediction. An image of no class is
    not trusted, and its posterior is uniform.
    """

    uses_unlabelled_rows = True
    supports_multi_label = True
    _groups: np.ndarray | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        self._groups = find_label_groups(self.model.run.data)

    def divide(self, epoch: Epoch) -> Split:
        groups = np.arange(len(epoch))
        if self._groups is not None:
            groups = renumber_groups(self._groups[epoch.rows])
        if epoch.multi_label:
            present = [
                infer_tags_by_kernel(features, epoch.labels, epoch.confirmed, groups, epoch.rng)
                for features in epoch.features
            ]
            return Split.from_tags(np.stack(present), epoch.labels)
        weight = np.interp(epoch.number, (0, _EPOCHS_TO_FULL_WEIGHT), (_INITIAL_IMAGE_WEIGHT, 1))
        results = [
            infer_classes(
                features,
                epoch.labels,
                epoch.confirmed,
                groups,
                epoch.rng,
                class_count=epoch.num_classes,
                image_weight=float(weight),
            )
            for features in epoch.features
        ]
        posteriors, out_of_class = map(np.stack, zip(*results, strict=True))
        trusted = (posteriors.argmax(axis=-1) == epoch.labels) & (out_of_class <= 0.5)
        posteriors *= 1 - out_of_class[..., None]
        clean = posteriors[:, np.arange(len(epoch)), epoch.labels] * epoch.labelled
        return Split(
            clean, trusted, posterior=posteriors + out_of_class[..., None] / epoch.num_classes
        )


def find_label_groups(data: Dataset) -> np.ndarray:
    """Groups of copies that have one label. An unlabelled copy cannot reveal a held-out label."""
    labelled = drop_unlabelled(data)
    labels = labelled.labels
    if data.multi_label:
        labels = np.unique(np.packbits(labels, axis=1), axis=0, return_inverse=True)[1]
    keys = len(data) + np.arange(len(data))
    keys[data.labelled] = find_pixel_groups(labelled.images, labels)
    return renumber_groups(keys)
