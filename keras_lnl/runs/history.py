"""A row of metrics for each epoch. No other training code reads the true labels."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
from sklearn.metrics import roc_auc_score

from keras_lnl.data import Dataset, write_table
from keras_lnl.distribution import collectives
from keras_lnl.epoch import Split
from keras_lnl.utils.accuracy import (
    compute_accuracies,
    compute_mean_average_precision,
    rank_classes,
)
from keras_lnl.utils.atomic_write import atomic_write

Row = dict[str, Any]


class HistoryLog(keras.callbacks.Callback):
    """Adds diagnostics to each epoch's logs, and keeps `history.csv` up to date.

    Args:
        true_labels: For the split's precision and AUC.
        test_sets: Sets to report on, by the prefix of their columns.
    """

    def __init__(
        self, path: Path, true_labels: np.ndarray | None, test_sets: dict[str, Dataset]
    ) -> None:
        super().__init__()
        self.path, self.true_labels, self.test_sets = path, true_labels, test_sets
        self.rows: list[Row] = []

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        run = self.model.run
        if self.true_labels is not None and run.epoch.split is not None:
            logs |= compute_split_metrics(
                run.epoch.split, run.epoch.labels, self.true_labels[run.epoch.rows]
            )
        for name, data in self.test_sets.items():
            logs |= score_predictions(name, data, self.model.predict(data))
        row = {"epoch": epoch, "seconds": round(run.epoch_seconds, 3), "phase": run.plan.phase}
        self.rows.append(row | logs)
        write_history(self.path, self.rows)


def compute_split_metrics(split: Split, labels: np.ndarray, true_labels: np.ndarray) -> Row:
    """The precision of the trusted labels, and the AUC of the clean probability."""
    labels = labels if split.labels is None else split.labels
    is_correct, labelled, metrics = labels == true_labels, labels >= 0, {}
    if split.trusted.any():
        metrics["split_precision"] = float((split.trusted & is_correct).sum() / split.trusted.sum())
    if 0 < is_correct[labelled].mean() < 1:
        clean_probability = split.clean_probability.mean(axis=0)[labelled]
        metrics["split_auc"] = float(roc_auc_score(is_correct[labelled], clean_probability))
    return metrics


def score_predictions(name: str, data: Dataset, probabilities: np.ndarray) -> Row:
    """The accuracies on a held-out set, with its `name` as their prefix."""
    if data.multi_label:
        score = compute_mean_average_precision(probabilities, data.labels)
        return {f"{name}_mean_average_precision": score}
    accuracies = compute_accuracies(rank_classes(probabilities), data.labels, data.num_classes)
    return {f"{name}_{metric}": value for metric, value in accuracies.items()}


def write_history(path: Path, rows: list[Row]) -> None:
    if not collectives.is_chief():
        return
    names = dict.fromkeys(name for row in reversed(rows) for name in row)
    with atomic_write(path) as partial:
        write_table(partial, {name: [row.get(name) for row in rows] for name in names})
