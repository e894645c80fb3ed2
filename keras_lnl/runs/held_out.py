"""The results on a run's validation and test sets. They are computed after training."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from keras_lnl.auditing.tags.tag_audit import audit_held_out_tags
from keras_lnl.auditing.tags.tag_quality import TagQuality
from keras_lnl.checks.held_out_labels import audit_held_out_labels
from keras_lnl.checks.image_issues import ImageIssues
from keras_lnl.data import Source
from keras_lnl.report import HeldOutAudit
from keras_lnl.runs.data_loading import get_held_out_sets
from keras_lnl.runs.history import Row, score_predictions
from keras_lnl.utils.accuracy import compute_mean_average_precision


def audit_held_out_sets(
    source: Source, predictions: Mapping[str, np.ndarray], issues: Mapping[str, ImageIssues]
) -> tuple[dict[str, HeldOutAudit], Row]:
    """The audit of each held-out set by its name, and the keys for the summary.

    Args:
        issues: Empty if the images were not checked.
    """
    audits: dict[str, HeldOutAudit] = {}
    summary: Row = {}
    for name, data in get_held_out_sets(source).items():
        summary |= score_predictions(name, data, predictions[name])
        audit_labels = audit_held_out_tags if data.multi_label else audit_held_out_labels
        quality, copies = audit_labels(data, predictions[name]), np.full(len(data), -1)
        summary[f"{name}_num_flagged"] = int(quality.flagged.sum())
        if name in issues:
            quality, copies = issues[name].annotate_labels(quality), issues[name].training_copies
            metric = "mean_average_precision" if data.multi_label else "accuracy"
            score = _score_rows(predictions[name][copies < 0], data.labels[copies < 0])
            summary[f"{name}_{metric}_without_duplicates"] = score
        audits[name] = HeldOutAudit(data, quality, copies)
    return audits, summary


def tabulate_held_out_labels(
    audits: Mapping[str, HeldOutAudit], training_ids: np.ndarray
) -> pd.DataFrame:
    """The table of held_out_labels.csv."""
    ids = np.array([*training_ids, None], object)  # The index -1 gives None.
    tables = []
    for name, audit in audits.items():
        quality = audit.label_quality
        assert quality is not None
        rows = quality.list_entries()[0] if isinstance(quality, TagQuality) else quality.ranking
        duplicate_of = pd.Series(ids[audit.training_copies[rows]], dtype=object)
        tables.append(quality.label_issues().assign(split=name, duplicate_of=duplicate_of))
    return pd.concat(tables)


def _score_rows(probabilities: np.ndarray, labels: np.ndarray) -> float | None:
    if not len(labels):
        return None
    if labels.ndim == 2:
        return compute_mean_average_precision(probabilities, labels)
    return float((probabilities.argmax(axis=1) == labels).mean())
