"""The estimated quality of each tag of each image, and of the data set as a whole."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

# With more tags, the table omits absent entries whose `present_probability` is below the minimum.
MAX_FULLY_LISTED_TAGS = 32
_MIN_LISTED_PROBABILITY = 0.05


@dataclass(frozen=True, eq=False)
class TagQuality:
    """An estimate for each entry, which is a pair of one of N images and one of C tags.

    Attributes:
        class_names: The C tags.
        given: 1 where the image has the tag and else 0, shape `(N, C)`.
        present_probability: The probability that the tag applies, given the image and all of its
            given tags, shape `(N, C)`.
        missing_rates: For each tag, P(not given | applies).
        spurious_rates: For each tag, P(given | does not apply).
        noise_rate_interval: A 90% interval for the fraction of wrong entries.
        conclusive: Whether the data determines the rates.
        confirmed: True where a person has checked the entry, shape `(N, C)`.
        duplicate_groups: An index that copies of one image have in common; -1 without copies.
        quality_issues: "blank", "blurry", "dark", "overexposed" or "", shape `(N,)`.
    """

    ids: np.ndarray
    class_names: tuple[str, ...]
    given: np.ndarray
    present_probability: np.ndarray
    missing_rates: np.ndarray
    spurious_rates: np.ndarray
    noise_rate_interval: tuple[float, float]
    conclusive: bool = True
    warnings: tuple[str, ...] = ()
    confirmed: np.ndarray | None = None
    duplicate_groups: np.ndarray | None = None
    quality_issues: np.ndarray | None = None

    @cached_property
    def clean_probability(self) -> np.ndarray:
        """The probability that the given value is right, shape `(N, C)`."""
        return np.where(self.given, self.present_probability, 1 - self.present_probability)

    @property
    def flagged(self) -> np.ndarray:
        """True where the given value is more likely wrong than right, shape `(N, C)`."""
        return self.clean_probability < 0.5

    @property
    def suggested(self) -> np.ndarray:
        """`given` with the flagged entries inverted."""
        return (self.given != self.flagged).astype(np.uint8)

    @property
    def excluded(self) -> np.ndarray:
        """True where the image should be left out, because it is blank. Shape `(N,)`."""
        if self.quality_issues is None:
            return np.zeros(len(self.given), bool)
        unconfirmed = True if self.confirmed is None else ~self.confirmed.any(axis=1)
        return (self.quality_issues == "blank") & unconfirmed

    @property
    def ranking(self) -> np.ndarray:
        """The row indices, in order of each image's most suspect entry."""
        return np.argsort(self.clean_probability.min(axis=1), kind="stable")

    @property
    def estimated_noise_rate(self) -> float:
        """The expected fraction of wrong entries."""
        return float(1 - self.clean_probability.mean(dtype=np.float64))

    def tag_rates(self) -> "pd.DataFrame":
        """The columns of tag_rates.csv."""
        import pandas as pd

        return pd.DataFrame(
            {
                "tag": pd.Series(self.class_names, dtype=object),
                "label_count": self.given.sum(axis=0, dtype=np.int64),
                "missing_rate": self.missing_rates.round(6),
                "spurious_rate": self.spurious_rates.round(6),
            }
        )

    def list_entries(self) -> tuple[np.ndarray, np.ndarray]:
        """The row index and the tag index of each entry of the label table, in its order."""
        listed = np.full(self.given.shape, len(self.class_names) <= MAX_FULLY_LISTED_TAGS)
        listed |= (self.given == 1) | (self.present_probability >= _MIN_LISTED_PROBABILITY)
        if self.confirmed is not None:
            listed |= self.confirmed
        # Every image needs an entry, which holds its own columns.
        listed[np.arange(len(listed)), self.present_probability.argmax(axis=1)] = True
        rows, tags = np.nonzero(listed)
        order = np.argsort(self.clean_probability[listed], kind="stable")
        return rows[order], tags[order]

    def label_issues(self) -> "pd.DataFrame":
        """The label table: a row for each image and tag, most suspect first."""
        import pandas as pd

        def fill(values: np.ndarray | None, default: object) -> np.ndarray:
            return np.full(len(self.given), default) if values is None else values

        rows, tags = self.list_entries()
        given, clean = self.given[rows, tags].astype(int), self.clean_probability[rows, tags]
        flagged = clean < 0.5
        columns = {
            "id": self.ids[rows],
            "tag": np.array(self.class_names, object)[tags],
            "given": given,
            "suggested": given ^ flagged,
            "clean_probability": clean,
            "flagged": flagged,
            "issue": np.array(["", "missing_tag", "spurious_tag"], object)[flagged * (1 + given)],
            "duplicate_group": fill(self.duplicate_groups, -1)[rows],
            "quality_issue": fill(self.quality_issues, "").astype(object)[rows],
            "exclude": self.excluded[rows],
        }
        # With `dtype`, pandas keeps text as objects, which may hold names that are not Unicode.
        table = pd.DataFrame(
            {name: pd.Series(each, dtype=each.dtype) for name, each in columns.items()}
        )
        groups = table["duplicate_group"]
        return table.assign(duplicate_group=groups.astype("Int64").mask(groups < 0))
