"""Refuses an audit that cannot fit in memory, before any work is done."""

import psutil

from keras_lnl.auditing.candidates import MAX_CANDIDATES
from keras_lnl.auditing.kernel_em import MIN_LANDMARKS, is_kernel_fit_feasible
from keras_lnl.errors import InputError
from keras_lnl.estimators.kernel_features import get_landmark_count

MAX_SAMPLE_ROWS = 30_000
_VALUES_PER_CANDIDATE = 20


def estimate_audit_bytes(row_count: int, class_count: int, width: int, vote_count: int = 0) -> int:
    """The peak memory of an audit, beside the embeddings that it is given."""
    values = row_count * (max(4 * width, 2 * width + class_count) + 100)
    if is_kernel_fit_feasible(row_count, class_count):
        feature_count = width + get_landmark_count(class_count, MIN_LANDMARKS)
        kernel_values = row_count * (width + feature_count + class_count + 100)
        kernel_values += 12 * min(row_count, MAX_SAMPLE_ROWS) * class_count
        values = max(values, kernel_values + 5 * min(row_count, feature_count) * feature_count)
    if vote_count:  # Each of three models keeps its logits for the votes.
        vote_values = vote_count * _VALUES_PER_CANDIDATE * min(class_count, MAX_CANDIDATES)
        values = max(values, vote_values) + 3 * row_count * class_count
    # The noise matrix and its temporaries are float64.
    return 4 * values + 80 * class_count**2


def check_audit_memory(row_count: int, class_count: int, width: int, vote_count: int = 0) -> None:
    required = estimate_audit_bytes(row_count, class_count, width, vote_count)
    available = psutil.virtual_memory().available
    if required > available:
        raise InputError(
            f"Auditing {row_count:,} images in {class_count:,} classes needs about "
            f"{required / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB are available. "
            "Audit a part of the classes at a time, or use a machine with more memory."
        )
