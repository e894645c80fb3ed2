"""Adds the rows without a label to the audit of the others."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from keras_lnl.auditing.candidates import Candidates
from keras_lnl.auditing.memory import MAX_SAMPLE_ROWS
from keras_lnl.auditing.result import Audit
from keras_lnl.auditing.self_training import get_cluster_weight, self_train
from keras_lnl.auditing.vote_audit import compute_vote_priority
from keras_lnl.data.dataset import Dataset
from keras_lnl.utils.chunks import iterate_chunks


def add_unlabelled_rows(result: Audit, data: Dataset, seed: int) -> Audit:
    """`result` audits the labelled rows of `data`, and its estimates for those do not change.

    Self-training would carry a row's label to its own score, through its unlabelled neighbours.
    """
    result = _refit_classifier(result, data, np.random.default_rng(seed))
    quality, unlabelled = result.label_quality, np.flatnonzero(~data.labelled)
    predictions = np.empty(len(data), result.held_out_predictions.dtype)
    predictions[data.labelled] = result.held_out_predictions
    confidence = np.empty(len(unlabelled), np.float32)

    def predict(rows: slice) -> np.ndarray:
        return result.predict(data.images[unlabelled[rows]])

    for rows in iterate_chunks(len(unlabelled), data.num_classes):
        probabilities = predict(rows)
        predictions[unlabelled[rows]] = probabilities.argmax(axis=1)
        confidence[rows] = probabilities.max(axis=1)
    fields = {"alternatives": predictions[unlabelled], "suggested_probability": confidence}
    if quality.vote_priority is not None:
        posterior = Candidates.select(predict, csr_array((len(unlabelled), data.num_classes)))
        fields["vote_priority"] = compute_vote_priority(posterior, quality.noise_matrix)
    quality = quality.expand(data, data.labelled, **fields)
    return replace(result, label_quality=quality, held_out_predictions=predictions)


def _refit_classifier(result: Audit, data: Dataset, rng: np.random.Generator) -> Audit:
    quality, classes = result.label_quality, result._class_indices
    inside = np.flatnonzero(~quality.out_of_class)
    unlabelled = np.sort(rng.permutation(np.flatnonzero(~data.labelled))[:MAX_SAMPLE_ROWS])
    weight = get_cluster_weight(len(inside), len(unlabelled), len(classes))
    if not weight:
        return result
    # The two most probable classes stand for each labelled row's posterior.
    clean = quality.clean_probability[inside, None]
    labels = (quality.given[inside, None] == classes).astype(np.float32)
    posterior = clean * labels + (1 - clean) * (quality.alternatives[inside, None] == classes)
    embeddings = data.images[np.r_[np.flatnonzero(data.labelled)[inside], unlabelled]]
    classifier = self_train(result._classifier, embeddings, labels, posterior, weight, rng)
    return replace(result, _classifier=classifier)
