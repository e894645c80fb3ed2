"""The estimated quality of each label, and of the data set as a whole."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from keras_lnl.auditing.annotator_quality import AnnotatorQuality
from keras_lnl.data.dataset import UNLABELLED, Dataset
from keras_lnl.data.votes import Votes

if TYPE_CHECKING:
    import pandas as pd

# An audit is conclusive if its interval lies within this distance of its estimate.
MAX_CONCLUSIVE_ERROR = 0.1
# The per-row estimates, each with its value for a row that was not audited.
_ROW_DEFAULTS = {
    "alternatives": 0,
    "clean_probability": np.nan,
    "losses": np.nan,
    "out_of_class_probability": np.nan,
    "duplicate_groups": -1,
    "quality_issues": "",
    "suggested_probability": np.nan,
    "vote_priority": 0,
    "sub_clusters": -1,
}


@dataclass(frozen=True, eq=False)
class LabelQuality:
    """An estimate for each of N labels, in the data set's row order.

    Attributes:
        given: Indices into `class_names`, or `UNLABELLED`. With votes, their majority.
        alternatives: The most probable class other than the given one. With votes, a flagged row
            has the given class here if no other is more probable.
        clean_probability: The probability that the given label is right; NaN without a label.
        losses: The held-out cross-entropy against the given label; NaN without a label.
        counts: `[i, j]` is the expected number of images of class i that are labelled j. It sums
            the same posteriors as `clean_probability`, so the two agree.
        noise_rate_interval: A 90% interval for the fraction of wrong labels.
        confirmed: True where a person has checked the label.
        notes: Warnings other than that of an inconclusive audit.
        out_of_class_probability: The probability that the image belongs to no class.
        duplicate_groups: An index that copies of one image have in common; -1 without copies.
        quality_issues: "blank", "blurry", "dark", "overexposed" or "". Needs the pixels.
        suggested_probability: The probability that `suggested` is the true class.
        votes: The annotators' votes, if the labels are their majority.
        annotator_quality: Present if the votes name their annotators.
        vote_priority: With votes, the expected number of errors that one more vote would remove.
        sub_clusters: An index shared by the rows of a distinct cluster within a class, else -1.
    """

    ids: np.ndarray
    class_names: tuple[str, ...]
    given: np.ndarray
    alternatives: np.ndarray
    clean_probability: np.ndarray
    losses: np.ndarray
    counts: np.ndarray
    noise_rate_interval: tuple[float, float]
    confirmed: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    out_of_class_probability: np.ndarray | None = None
    duplicate_groups: np.ndarray | None = None
    quality_issues: np.ndarray | None = None
    suggested_probability: np.ndarray | None = None
    votes: Votes | None = None
    annotator_quality: AnnotatorQuality | None = None
    vote_priority: np.ndarray | None = None
    sub_clusters: np.ndarray | None = None

    def expand(self, data: Dataset, audited: np.ndarray, **others: np.ndarray) -> Self:
        """The quality of all of `data`, where this one covers the rows of the mask `audited`.

        Args:
            others: By field name, the values of the remaining rows. The default is NaN, -1 or 0.
        """
        fields: dict[str, Any] = {}
        for name, default in _ROW_DEFAULTS.items():
            if (values := getattr(self, name)) is not None:
                fields[name] = np.empty(len(data), values.dtype)
                fields[name][audited], fields[name][~audited] = values, others.get(name, default)
        if self.annotator_quality is not None and data.votes is not None:
            counts = np.bincount(
                data.votes.annotators + 1, minlength=len(data.votes.annotator_names) + 1
            )
            fields["annotator_quality"] = replace(self.annotator_quality, label_counts=counts[1:])
        return replace(
            self,
            ids=data.ids,
            given=data.labels,
            confirmed=data.confirmed,
            votes=data.votes,
            **fields,
        )

    @property
    def labelled(self) -> np.ndarray:
        return self.given != UNLABELLED

    @property
    def flagged(self) -> np.ndarray:
        """True where the given label is more likely wrong than right."""
        return (self.clean_probability < 0.5) | (self.out_of_class & ~self.labelled)

    @property
    def out_of_class(self) -> np.ndarray:
        """True where the image more likely belongs to no class than to any. These are flagged."""
        if self.out_of_class_probability is None:
            return np.zeros(len(self.given), bool)
        return self.out_of_class_probability > 0.5

    @property
    def excluded(self) -> np.ndarray:
        """True where the image should be left out: it is blank, or of no class."""
        blank = False if self.quality_issues is None else self.quality_issues == "blank"
        unconfirmed = True if self.confirmed is None else ~self.confirmed
        return (self.out_of_class | blank) & unconfirmed

    @property
    def suggested(self) -> np.ndarray:
        """The class to train on. It is never `UNLABELLED`."""
        is_replaced = (self.flagged & ~self.out_of_class) | ~self.labelled
        return np.where(is_replaced, self.alternatives, self.given)

    @property
    def ranking(self) -> np.ndarray:
        """The row indices, most suspect first. Unlabelled rows are last, unless out of class."""
        clean = np.where(self.labelled, self.clean_probability, np.where(self.flagged, 0, 2))
        # Probabilities can tie at 0 or 1, and the loss still orders such rows.
        return np.lexsort((-self.losses, clean))

    @property
    def estimated_noise_rate(self) -> float:
        """The expected fraction of wrong labels."""
        return float(1 - self.clean_probability[self.labelled].mean(dtype=np.float64))

    @property
    def noise_matrix(self) -> np.ndarray:
        """`[i, j]` is the expected fraction of the images of class i that are labelled j."""
        counts = self.counts + 1e-6 * np.eye(len(self.counts))
        return counts / counts.sum(axis=1, keepdims=True)

    @property
    def conclusive(self) -> bool:
        """Whether the data determines the noise rate to within 10 points."""
        estimate = self.estimated_noise_rate
        return all(abs(end - estimate) <= MAX_CONCLUSIVE_ERROR for end in self.noise_rate_interval)

    @property
    def warnings(self) -> tuple[str, ...]:
        if self.conclusive:
            return self.notes
        low, high = self.noise_rate_interval
        return (
            f"The audit is inconclusive: from {low:.0%} to {high:.0%} of the labels may be wrong. "
            "In this data a hard image and a wrong label look alike, so review from the top of the "
            "ranking. More images, or a better frozen pretrained network, would narrow the range.",
            *self.notes,
        )

    def label_issues(self) -> "pd.DataFrame":
        """The label table, most suspect first."""
        import pandas as pd

        def fill(values: np.ndarray | None, default: object) -> np.ndarray:
            return np.full(len(self.given), default) if values is None else values

        order, names = self.ranking, np.array([*self.class_names, ""], dtype=object)
        columns = {
            "id": self.ids,
            "given": names[self.given],  # UNLABELLED selects the empty name.
            "suggested": names[self.suggested],
            "clean_probability": self.clean_probability,
            "flagged": self.flagged,
            "issue": np.select(
                [self.out_of_class, self.flagged], ["out_of_class", "wrong_label"], ""
            ).astype(object),
            "out_of_class_probability": fill(self.out_of_class_probability, np.nan),
            "duplicate_group": fill(self.duplicate_groups, -1),
            "quality_issue": fill(self.quality_issues, "").astype(object),
            "exclude": self.excluded,
            "sub_cluster": fill(self.sub_clusters, -1),
            "suggested_probability": fill(self.suggested_probability, np.nan),
        }
        if self.vote_priority is not None:
            columns["vote_priority"] = self.vote_priority
        # With `dtype`, pandas keeps text as objects, which may hold names that are not Unicode.
        table = pd.DataFrame(
            {name: pd.Series(each[order], dtype=each.dtype) for name, each in columns.items()}
        )
        for name in "duplicate_group", "sub_cluster":
            table[name] = table[name].astype("Int64").mask(table[name] < 0)
        return table
