"""What `audit` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import softmax

from keras_lnl.auditing.base_result import BaseAudit, convert_new_embeddings
from keras_lnl.auditing.hypothesis import Classifier
from keras_lnl.auditing.label_quality import LabelQuality
from keras_lnl.errors import InputError
from keras_lnl.utils.chunks import iterate_chunks

if TYPE_CHECKING:
    import keras
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Audit(BaseAudit[LabelQuality]):
    """The quality of each label, and a classifier that was fitted in spite of the wrong ones.

    Attributes:
        held_out_predictions: The class of each row by its embedding alone, with the row left out.
    """

    held_out_predictions: np.ndarray
    _classifier: Classifier
    _class_indices: np.ndarray

    @property
    def noise_matrix(self) -> np.ndarray:
        """`[i, j]` is the expected fraction of the images of class i that are labelled j."""
        return self.label_quality.noise_matrix

    def annotators(self) -> "pd.DataFrame":
        """Each annotator's `label_count` and `estimated_accuracy`, least accurate first."""
        if self.label_quality.annotator_quality is None:
            raise InputError(
                "These labels name no annotators. Pass `annotations=`, a table with the columns "
                "id, annotator and label."
            )
        return self.label_quality.annotator_quality.to_table()

    def predict(self, embeddings: Any) -> np.ndarray:
        """The probability of each true class, shape `(N, C)`."""
        embeddings = convert_new_embeddings(embeddings, len(self._classifier.directions.centre))
        probabilities = np.zeros((len(embeddings), len(self.class_names)), np.float32)
        for rows in iterate_chunks(*probabilities.shape):
            logits = self._classifier.compute_logits(embeddings[rows])
            probabilities[rows, self._class_indices] = softmax(logits, axis=1)
        return probabilities

    def head(self) -> "keras.Model":
        """The classifier as a Keras model from embeddings to logits."""
        from keras_lnl.auditing.kernel_head import build_head

        return build_head(self._classifier, self._class_indices, len(self.class_names))
