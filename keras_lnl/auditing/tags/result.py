"""What `audit` returns for multi-label data."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit

from keras_lnl.auditing.base_result import BaseAudit, convert_new_embeddings
from keras_lnl.auditing.tags.tag_quality import TagQuality
from keras_lnl.estimators.tag_regression import TagClassifier
from keras_lnl.utils.chunks import iterate_chunks

if TYPE_CHECKING:
    import keras
    import pandas as pd


@dataclass(frozen=True, eq=False)
class TagAudit(BaseAudit[TagQuality]):
    """The quality of each image's tags, and a classifier that was fitted in spite of errors."""

    _classifier: TagClassifier

    def tag_rates(self) -> "pd.DataFrame":
        """Each tag's `label_count`, `missing_rate` and `spurious_rate`."""
        return self.label_quality.tag_rates()

    def predict(self, embeddings: Any) -> np.ndarray:
        """The probability that each tag applies, shape `(N, C)`."""
        width = len(self._classifier.features.directions.centre)
        embeddings = convert_new_embeddings(embeddings, width)
        probabilities = np.empty((len(embeddings), len(self.class_names)), np.float32)
        for rows in iterate_chunks(*probabilities.shape):
            probabilities[rows] = expit(self._classifier.compute_logits(embeddings[rows]))
        return probabilities

    def head(self) -> "keras.Model":
        """The classifier as a Keras model from embeddings to logits, which a sigmoid follows."""
        from keras_lnl.auditing.tags.head import build_tag_head

        return build_tag_head(self._classifier)
