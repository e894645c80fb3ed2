"""The loss and the compiled metrics of an ensemble's predictions."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lnl.data import Dataset, as_dataset
from keras_lnl.trainers.ensemble import Ensemble
from keras_lnl.trainers.image_loader import ImageLoader
from keras_lnl.trainers.keras_internals import build_binary_metrics
from keras_lnl.trainers.training_rows import require_labelled_rows


class Evaluator(Ensemble):
    """Computes metrics on the host, from the same compiled function that scores the rows."""

    def read_data(
        self, x: Any, y: Any = None, sample_weight: Any = None, *, multi_label: bool | None = None
    ) -> Dataset:
        """`as_dataset`. By default, a trained model reads a matrix as it did in training."""
        if multi_label is None and self.class_names:
            multi_label = self.multi_label
        return as_dataset(x, y, sample_weight, multi_label=multi_label)

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """Cross-entropy and the compiled metrics, against the labels as they are given."""
        data = self.remap_labels(self.read_data(x, y, sample_weight))
        data = require_labelled_rows(data, "The data to evaluate")
        if steps:
            data = data.take(np.arange(len(data))[: steps * (batch_size or 32)])
        if not isinstance(callbacks, keras.callbacks.CallbackList):
            callbacks = keras.callbacks.CallbackList(callbacks, model=self, epochs=1, steps=1)
        callbacks.on_test_begin()
        callbacks.on_test_batch_begin(0)
        logs = self._compute_logs(data, np.arange(len(data)), self.predict(data, batch_size, 0))
        callbacks.on_test_batch_end(0, logs)
        callbacks.on_test_end(logs)
        return format_logs(logs, return_dict)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        return self.evaluate(x, y, sample_weight=sample_weight, return_dict=return_dict)

    def compute_training_metrics(
        self, data: Dataset, loader: ImageLoader, rows: np.ndarray
    ) -> dict[str, float]:
        """The compiled metrics on `rows`, in inference mode."""
        logs = self._compute_logs(data, rows, self._predict_rows(loader, rows))
        return {name: value for name, value in logs.items() if name != "loss"}

    def _compute_logs(self, data: Dataset, rows: np.ndarray, outputs: np.ndarray) -> dict[str, Any]:
        task, labels = self.task, data.labels[rows]
        weights = None if data.sample_weights is None else data.sample_weights[rows]
        probabilities = task.expand_outputs(outputs)
        if data.soft_labels is None:
            targets = np.equal.outer(labels, np.arange(probabilities.shape[-1])).astype("float32")
        else:
            targets = data.soft_labels[rows]
        losses = -(targets * np.log(np.maximum(probabilities, 1e-30))).sum(axis=-1)
        losses = losses.reshape(len(rows), -1).mean(axis=1)
        # Keras builds the metrics for the first labels that it sees: indices, or vectors.
        if self._one_hot_metrics is None:
            is_binary = task.multi_label or task.output_count == 1
            has_vectors = data.soft_labels is not None and data.votes is None
            self._one_hot_metrics = is_binary or has_vectors
            if task.multi_label:
                build_binary_metrics(self)
        y_true = task.select_outputs(targets) if self._one_hot_metrics else labels
        self.reset_metrics()
        metrics = self.compute_metrics(None, y_true, outputs, weights)
        metrics.pop("loss", None)
        logs = {"loss": float(np.mean(losses if weights is None else losses * weights))}
        logs |= {key: ops.convert_to_numpy(value).tolist() for key, value in metrics.items()}
        return logs | task.compute_scores(labels, outputs)


def format_logs(logs: dict[str, Any], return_dict: bool) -> Any:
    """As Keras returns them: a dictionary, a list, or the loss alone if there are no metrics."""
    return logs if return_dict else list(logs.values()) if len(logs) > 1 else logs["loss"]
