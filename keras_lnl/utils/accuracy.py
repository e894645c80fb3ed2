"""Accuracy and average precision, for a run's history and for `evaluate`."""

import numpy as np

# The probability from which a tag is predicted.
TAG_THRESHOLD = 0.5


def rank_classes(probabilities: np.ndarray, top_k: int = 5) -> np.ndarray:
    """The indices of each row's `top_k` most probable classes, in descending order."""
    # The copy frees the rest of the sort, which is large with thousands of classes.
    return np.argsort(-probabilities, axis=1, kind="stable")[:, :top_k].copy()


def compute_accuracies(
    ranked: np.ndarray, labels: np.ndarray, class_count: int
) -> dict[str, float]:
    """`accuracy` and, with more than five classes, `top5_accuracy` of `rank_classes`' output."""
    matches = ranked == labels[:, None]
    top5 = {"top5_accuracy": float(matches.any(axis=1).mean())} if class_count > 5 else {}
    return {"accuracy": float(matches[:, 0].mean()), **top5}


def compute_average_precisions(probabilities: np.ndarray, tags: np.ndarray) -> np.ndarray:
    """The average precision of each column of `(N, C)` arrays; NaN for a tag that no image has."""
    from sklearn.metrics import average_precision_score

    return np.array(
        [
            # `nan_to_num` is for a model that diverged.
            average_precision_score(present, np.nan_to_num(scores)) if present.any() else np.nan
            for scores, present in zip(probabilities.T, tags.T, strict=True)
        ]
    )


def compute_mean_average_precision(probabilities: np.ndarray, tags: np.ndarray) -> float:
    """The mean over the tags that occur, from 0 to 1. It is 0 if none occurs."""
    precisions = compute_average_precisions(probabilities, tags)
    return float(np.nanmean(precisions)) if tags.any() else 0.0
