"""Scores a run's model against a labelled data set."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

from keras_lnl.data import load_evaluation_set, prefetch
from keras_lnl.data.images.decoding import resize_images
from keras_lnl.runs.predict import Predictor
from keras_lnl.utils.accuracy import (
    TAG_THRESHOLD,
    compute_accuracies,
    compute_average_precisions,
    compute_mean_average_precision,
    rank_classes,
)
from keras_lnl.utils.chunks import iterate_row_chunks
from keras_lnl.utils.console import progress_bar


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A model's predictions for N labelled images.

    Attributes:
        labels: Indices into `class_names`, shape `(N,)`.
        ranked: The five most probable classes (or all, if fewer), best first, shape `(N, 5)`.
    """

    class_names: tuple[str, ...]
    labels: np.ndarray
    ranked: np.ndarray

    @property
    def predicted(self) -> np.ndarray:
        return self.ranked[:, 0]

    @cached_property
    def _accuracies(self) -> dict[str, float]:
        return compute_accuracies(self.ranked, self.labels, len(self.class_names))

    @property
    def accuracy(self) -> float:
        return self._accuracies["accuracy"]

    @property
    def top5_accuracy(self) -> float | None:
        """None with five classes or fewer, where it is always 1."""
        return self._accuracies.get("top5_accuracy")

    def per_class(self) -> pd.DataFrame:
        """Columns class, precision, recall, f1 and count. A zero denominator gives NaN."""
        return _score_classes(self.labels, self.predicted, self.class_names)

    def confusion_matrix(self) -> np.ndarray:
        """`[i, j]` counts the images labelled i and predicted as j."""
        classes = range(len(self.class_names))
        return metrics.confusion_matrix(self.labels, self.predicted, labels=classes)

    def list_frequent_errors(self, limit: int) -> list[tuple[str, str, int]]:
        """The most frequent misclassifications, as (label, prediction, count)."""
        wrong = self.labels != self.predicted
        pairs = Counter(zip(self.labels[wrong], self.predicted[wrong], strict=True))
        names = self.class_names
        return [(names[i], names[j], count) for (i, j), count in pairs.most_common(limit)]

    def to_dict(self) -> dict[str, Any]:
        """Every metric, as JSON-serializable values."""
        return {
            "num_images": len(self.labels),
            "accuracy": self.accuracy,
            "top5_accuracy": self.top5_accuracy,
            "class_names": list(self.class_names),
            "per_class": self.per_class().replace({np.nan: None}).to_dict("records"),
            "confusion_matrix": self.confusion_matrix().tolist(),
        }


@dataclass(frozen=True, eq=False)
class TagEvaluation:
    """A multi-label model's `probabilities` for 0/1 `labels`, both of shape `(N, C)`."""

    class_names: tuple[str, ...]
    labels: np.ndarray
    probabilities: np.ndarray

    @cached_property
    def mean_average_precision(self) -> float:
        """From 0 to 1, over the tags that occur in `labels`."""
        return compute_mean_average_precision(self.probabilities, self.labels)

    def per_class(self) -> pd.DataFrame:
        """Columns tag, average_precision, precision, recall, f1 and count. Undefined is NaN."""
        table = _score_classes(self.labels, self.probabilities >= TAG_THRESHOLD, self.class_names)
        precisions = compute_average_precisions(self.probabilities, self.labels)
        table.insert(1, "average_precision", precisions)
        return table.rename(columns={"class": "tag"})

    def to_dict(self) -> dict[str, Any]:
        """Every metric, as JSON-serializable values."""
        return {
            "num_images": len(self.labels),
            "mean_average_precision": self.mean_average_precision,
            "class_names": list(self.class_names),
            "per_class": self.per_class().replace({np.nan: None}).to_dict("records"),
        }


def _score_classes(
    labels: np.ndarray, predicted: np.ndarray, class_names: tuple[str, ...]
) -> pd.DataFrame:
    *scores, counts = metrics.precision_recall_fscore_support(
        labels, predicted, labels=range(len(class_names)), average=None, zero_division=np.nan
    )
    columns = dict(zip(("precision", "recall", "f1"), scores, strict=True))
    # As objects, since pandas's own strings reject a directory name that is not valid UTF-8.
    names = pd.Series(class_names, dtype=object)
    return pd.DataFrame({"class": names, **columns, "count": counts.astype(int)})


def evaluate(
    run: str | Path, source: str | Path, **data_options: Any
) -> Evaluation | TagEvaluation:
    """Scores a run's model on `source`: on its test set if it has one, else on all of it.

    Args:
        data_options: For `keras_lnl.data.load_evaluation_set`, such as `data_dir`.
    """
    predictor = Predictor(run)
    data = load_evaluation_set(
        source,
        class_names=predictor.class_names,
        multi_label=predictor.multi_label,
        size=predictor.image_shape[:2],
        **data_options,
    )
    images = resize_images(data.images, predictor.image_shape)
    outputs = []
    with progress_bar("Evaluating", len(data)) as advance:
        for batch in prefetch(
            images.__getitem__, iterate_row_chunks(len(data), predictor.batch_size)
        ):
            probabilities = predictor.network.predict_on_batch(batch)
            outputs.append(probabilities if predictor.multi_label else rank_classes(probabilities))
            advance(len(batch))
    result_type = TagEvaluation if predictor.multi_label else Evaluation
    return result_type(predictor.class_names, data.labels, np.concatenate(outputs))
