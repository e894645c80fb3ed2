"""Which tags occur together more or less often than the images explain."""

import numpy as np

_RIDGE = 0.05


def estimate_couplings(residuals: np.ndarray) -> np.ndarray:
    """`[d, c]` is about the change in tag c's log-odds for a unit of tag d's residual.

    A residual is the score of its own log-odds, so one Newton step gives the couplings as the
    negated off-diagonal of the residuals' precision matrix. Insignificant pairs are shrunk to 0.

    Args:
        residuals: The posterior of each entry minus its prior from the image, shape `(N, C)`.
    """
    row_count, tag_count = residuals.shape
    products = (residuals.T @ residuals).astype(float)
    squares = np.square(residuals)
    # Self-normalised, so that one image with two rare tags is no evidence.
    statistics = np.square(products) / (squares.T @ squares + 1e-12)
    threshold = 4 + 2 * np.log(tag_count)
    covariance = products / row_count
    precision = np.linalg.inv(covariance + np.diag(_RIDGE * np.diag(covariance) + 1e-6))
    # The Newton step approximates an odds ratio, not its logarithm, where it is large.
    couplings = np.arcsinh(-precision) * (1 - threshold / np.maximum(statistics, threshold))
    np.fill_diagonal(couplings, 0)
    return couplings.astype(np.float32)


def compute_sole_tag_probability(probabilities: np.ndarray) -> np.ndarray:
    """For each entry, the probability that no other tag applies. Often every image has one."""
    log_absent = np.log1p(-np.minimum(probabilities, 1 - 1e-4))
    return np.exp(sum_other_tags(log_absent), out=log_absent)


def sum_other_tags(values: np.ndarray) -> np.ndarray:
    """For each entry of `(N, C)` values, the sum of the rest of its row."""
    return values.sum(axis=1, keepdims=True) - values
