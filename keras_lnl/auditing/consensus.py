"""The true class of each row from all its votes, with or without its image."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from keras_lnl.auditing.candidates import Candidates
from keras_lnl.auditing.vote_model import VoteFit, VoteModel
from keras_lnl.data.dataset import Dataset


def estimate_consensus(data: Dataset) -> np.ndarray:
    """P(true class | votes) for a data set with `votes`, as float32 of shape `(N, C)`."""
    return fit_votes(data).posterior.to_dense()


def fit_votes(
    data: Dataset, get_probabilities: Callable[[slice], np.ndarray] | None = None
) -> VoteFit:
    """`get_probabilities` gives the held-out P(true class | image) of a slice of the rows."""
    votes, shape = data.votes, (len(data), data.num_classes)
    if votes is None:
        raise ValueError("`data.votes` is None, so there is no consensus to estimate.")
    confirmed = np.zeros(len(data), bool) if data.confirmed is None else data.confirmed
    has_several_votes = np.bincount(votes.rows, votes.counts, len(data)) > 1
    is_informative = has_several_votes | confirmed | (get_probabilities is not None)
    sizes = (data.count_labels() + 1).astype(np.float32)

    def get_frequencies(rows: slice) -> np.ndarray:
        # A single vote that nothing can check must not lose to a larger class.
        return np.where((is_informative | ~data.labelled)[rows, None], sizes, 1) / sizes.sum()

    # The majority, or the confirmed label, is a candidate even in a tie of many labels.
    labelled = np.flatnonzero(data.labelled)
    required = csr_array((votes.counts, (votes.rows, votes.labels)), shape) + csr_array(
        (np.full(len(labelled), votes.counts.sum()), (labelled, data.labels[labelled])), shape
    )
    prior = Candidates.select(get_probabilities or get_frequencies, required)
    known = (prior.classes == data.labels[:, None]).astype(np.float32)
    probabilities = np.where((confirmed & data.labelled)[:, None], known, prior.probabilities)
    return VoteModel(votes, replace(prior, probabilities=probabilities), is_informative).fit()
