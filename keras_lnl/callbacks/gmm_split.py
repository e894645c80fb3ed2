"""DivideMix's split: a low loss means a clean label."""

import warnings

import numpy as np

from keras_lnl.callbacks.split import SplitCallback
from keras_lnl.epoch import Epoch, Split
from keras_lnl.errors import check_range
from keras_lnl.estimators.mixture import fit_mixture, min_max_scale
from keras_lnl.estimators.sampling import rank_within_class
from keras_lnl.estimators.tag_posterior import TagLabels, infer_tags
from keras_lnl.utils.threads import limit_to_one_thread


class GMMSplit(SplitCallback):
    """Fits two Gaussians to each network's losses, and trusts the rows of the lower one.

    With tags, each tag's two components are its true states: `infer_tags` fits them to the
    network's logits, with a missing and a spurious rate. The arguments do not apply then.

    Args:
        threshold: The clean probability that a trusted row must exceed.
        loss_window: Average each row's scaled loss over this many epochs.
        added_variance: Added to both variances, which keeps either from collapsing.
        class_floor: A rare or hard class has high losses throughout, and would be lost. So each
            class keeps its lowest-loss rows, up to this fraction of the overall trusted rate.
    """

    supports_multi_label = True

    def __init__(
        self,
        *,
        threshold: float = 0.5,
        loss_window: int = 3,
        added_variance: float = 5e-4,
        class_floor: float = 0.5,
    ) -> None:
        super().__init__()
        self.threshold = check_range("threshold", threshold, 0, 1)
        self.loss_window = check_range("loss_window", loss_window, 1)
        self.added_variance = check_range("added_variance", added_variance, 1e-12)
        self.class_floor = check_range("class_floor", class_floor, 0, 1)

    def divide(self, epoch: Epoch) -> Split:
        if epoch.multi_label:
            return self._divide_tags(epoch)
        clean = np.stack(
            [
                self._compute_clean_probability(row, epoch)
                for row in self._average_recent_losses(epoch)
            ]
        )
        return Split(clean, clean > self.threshold)

    def _divide_tags(self, epoch: Epoch) -> Split:
        # Gaussians over the losses would separate present from absent tags, not right from wrong.
        labels = TagLabels(epoch.labels, epoch.confirmed)
        with limit_to_one_thread():
            present = [
                infer_tags(each[..., 1].copy(), labels).present_probability for each in epoch.logits
            ]
        return Split.from_tags(np.stack(present), epoch.labels)

    def _average_recent_losses(self, epoch: Epoch) -> np.ndarray:
        window = np.stack([min_max_scale(losses) for losses in epoch.losses])[None]
        if self.loss_window == 1:
            return window[0]
        # Under `sample_size` the rows change, and with them the meaning of a column.
        if np.array_equal(epoch.memory.get("loss_rows", []), epoch.rows):
            window = np.concatenate([epoch.memory["losses"], window])[-self.loss_window :]
        epoch.memory.update(losses=window, loss_rows=epoch.rows)
        return window.mean(axis=0)

    def _compute_clean_probability(self, losses: np.ndarray, epoch: Epoch) -> np.ndarray:
        mixture = fit_mixture(losses, added_variance=self.added_variance)
        one_group = np.ptp(mixture.means) < np.sqrt(mixture.variances.mean())
        if one_group and "warned_of_one_group" not in epoch.memory:
            epoch.memory["warned_of_one_group"] = np.array(True)
            warnings.warn(
                "The losses do not form two groups. The labels may be clean, or nearly all "
                "wrong, or the warm-up too long or too short.",
                stacklevel=1,
            )
        clean = mixture.low_posterior(losses)
        trusted = clean > self.threshold
        if not trusted.any():
            return clean
        floors = np.floor(self.class_floor * trusted.sum() * epoch.class_frequencies + 0.5)
        kept = rank_within_class(epoch.labels, losses) < floors[epoch.labels]
        return np.where(kept & ~trusted, clean[trusted].mean(), clean)
