"""SSR's split: relabel confident predictions, then trust labels that win a neighbour vote."""

import numpy as np

from keras_lnl.callbacks.split import SplitCallback
from keras_lnl.epoch import Epoch, Split
from keras_lnl.errors import check_range
from keras_lnl.estimators.votes import count_votes, find_voting_neighbours


class SSRSplit(SplitCallback):
    """Trusts a row if its label wins the vote of its neighbours, itself included.

    Each class's votes are divided by its size, so a rare class can win. The clean probability is
    the label's vote as a fraction of the winner's.

    Args:
        neighbours: How many vote; at most half an average class.
        relabel_above: A row whose top probability exceeds this takes the predicted label, for
            this epoch only. 1 relabels nothing. That is also how an unlabelled row gets a vote.
    """

    uses_unlabelled_rows = True

    def __init__(self, *, neighbours: int = 200, relabel_above: float = 0.9) -> None:
        super().__init__()
        self.neighbours = check_range("neighbours", neighbours, 2)
        self.relabel_above = check_range("relabel_above", relabel_above, 0, 1)

    def divide(self, epoch: Epoch) -> Split:
        features, probabilities = epoch.features, epoch.probabilities.mean(axis=0)
        relabelled = (probabilities.max(axis=1) > self.relabel_above) & ~epoch.confirmed
        labels = np.where(relabelled, probabilities.argmax(axis=1), epoch.labels)
        support, voters = np.zeros(features.shape[:2]), labels >= 0
        support[:, voters] = [
            self._compute_support(each[voters], labels[voters], epoch.num_classes)
            for each in features
        ]
        return Split(support, support == 1, labels)

    def _compute_support(
        self, features: np.ndarray, labels: np.ndarray, num_classes: int
    ) -> np.ndarray:
        neighbours = find_voting_neighbours(
            features, self.neighbours, num_classes, include_self=True
        )
        sizes = np.maximum(np.bincount(labels, minlength=num_classes), 1)
        votes = count_votes(neighbours, labels, num_classes) / sizes
        return votes[np.arange(len(labels)), labels] / votes.max(axis=1)
