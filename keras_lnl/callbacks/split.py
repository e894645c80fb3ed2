"""The base of the callbacks that decide, each epoch, which labels to trust."""

import warnings
from typing import Any

import keras
import numpy as np

from keras_lnl.epoch import Epoch, Split


class SplitCallback(keras.callbacks.Callback):
    """Divides the rows at the start of each epoch after warm-up. Subclasses write `divide`.

    The method plans once every callback has begun the epoch, so the order among them is free.
    """

    #: Whether `divide` gets the unlabelled rows too. If not, they are added as untrusted.
    uses_unlabelled_rows = False
    #: Whether `divide` handles an epoch of tags. It must then return a posterior.
    supports_multi_label = False

    def divide(self, epoch: Epoch) -> Split:
        """Selects the rows. State that persists between epochs belongs in `epoch.memory`."""
        raise NotImplementedError

    def on_epoch_begin(self, number: int, logs: Any = None) -> None:
        epoch = self.model.run.epoch
        if not self.model.needs_split(epoch):
            return
        split = self._divide_all_rows(epoch)
        labels = split.labels
        epoch.split = Split(
            np.where(epoch.confirmed, 1, split.clean_probability).astype("float32"),
            split.trusted | epoch.confirmed,
            None if labels is None else np.where(epoch.confirmed, epoch.labels, labels),
            split.posterior,
        )
        if not epoch.multi_label:
            self._warn_of_untrusted_classes(epoch, epoch.split)

    def _divide_all_rows(self, epoch: Epoch) -> Split:
        labelled = epoch.labelled
        if self.uses_unlabelled_rows or labelled.all():
            return self.divide(epoch)
        split = self.divide(epoch.take(labelled))

        def expand(values: np.ndarray) -> np.ndarray:
            expanded = np.zeros((len(values), len(epoch), *values.shape[2:]), values.dtype)
            expanded[:, labelled] = values
            return expanded

        labels, posterior = split.labels, split.posterior
        if labels is not None:
            labels = np.where(labelled, expand(labels[None])[0], epoch.labels)
        if posterior is not None:
            posterior = np.where(labelled[:, None], expand(posterior), epoch.probabilities)
        return Split(expand(split.clean_probability), expand(split.trusted), labels, posterior)

    def _warn_of_untrusted_classes(self, epoch: Epoch, split: Split) -> None:
        warned = epoch.memory.setdefault("lost_classes", np.zeros(epoch.num_classes, bool))
        lost = (epoch.class_frequencies > 0) & ~warned
        lost[epoch.labels[split.trusted.any(axis=0) & epoch.labelled]] = False
        warned |= lost
        if lost.any():
            names = [self.model.run.data.class_names[label] for label in np.flatnonzero(lost)]
            warnings.warn(
                f"No image labelled {', '.join(map(repr, names[:10]))} is trusted in epoch "
                f"{epoch.number}. A longer warm-up or a few confirmed labels would help.",
                stacklevel=1,
            )
