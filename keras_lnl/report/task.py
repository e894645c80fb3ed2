"""What the report needs of an audit, whether an image has one class or several tags."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from keras_lnl.auditing.label_quality import LabelQuality
from keras_lnl.auditing.tags.tag_quality import TagQuality
from keras_lnl.data.dataset import UNLABELLED
from keras_lnl.report.sections import Section, count_earlier, gather_rows, interleave_rows

# In place of a label. catalog.js has this constant and UNLABELLED too.
NO_CLASS = -2
MIN_SUSPECTS, MIN_INCONCLUSIVE_SUSPECTS = 24, 120
MAX_COPIES_PER_GROUP = 12


class Task(ABC):
    """An audit with one value for each image. All arrays have shape `(N,)`.

    A label is a scalar that Python and the page's scripts can compare for equality.

    Attributes:
        name: The prefix of the task's templates.
        likely: The label according to the audit, or `NO_CLASS`.
        alternatives: The most probable label other than `given`.
        confirmed: What an earlier review confirmed, in the form that the task's script reads.
            It is falsy if nothing.
        strata: The class or tag by which to balance a selection of rows.
    """

    name: ClassVar[str]
    given: np.ndarray
    likely: np.ndarray
    alternatives: np.ndarray
    flagged: np.ndarray
    clean_probability: np.ndarray
    confirmed: np.ndarray
    strata: np.ndarray

    def __init__(self, quality: LabelQuality | TagQuality) -> None:
        self.ids, self.class_names = quality.ids, quality.class_names
        self.ranking, self.excluded = quality.ranking, quality.excluded
        self.conclusive = quality.conclusive
        self.groups = self._fill(quality.duplicate_groups, -1)
        self.quality_issues = self._fill(quality.quality_issues, "")

    @abstractmethod
    def find_flags(self) -> dict[str, np.ndarray]:
        """A row mask for each reason to flag an image."""

    @abstractmethod
    def get_evidence(self, row: int) -> dict[str, Any]:
        """The fields of a card that only the task's script reads."""

    @abstractmethod
    def build_context(self) -> dict[str, Any]:
        """The variables of the task's templates."""

    def find_other_sections(self) -> dict[str, Section]:
        return {}

    @cached_property
    def unconfirmed(self) -> np.ndarray:
        return ~self.confirmed.astype(bool)

    @cached_property
    def sections(self) -> dict[str, Section]:
        """The sections that have rows. "uncertain" fills the gallery if few are flagged."""
        masks = self.find_flags() | {"conflicting_copies": self._conflicts}
        for name in sorted(set(self.quality_issues.tolist()) - {""}):
            masks[name] = (self.quality_issues == name) & self.unconfirmed
        minimum = MIN_SUSPECTS if self.conclusive else MIN_INCONCLUSIVE_SUSPECTS
        is_eligible = self.unconfirmed & (self.given != UNLABELLED)
        uncertain = np.zeros(len(self.ids), bool)
        uncertain[self.ranking[is_eligible[self.ranking]][:minimum]] = True
        masks["uncertain"] = uncertain & ~np.any(list(masks.values()), axis=0)
        sections = {
            name: Section.from_mask(mask, self.ranking, self.strata) for name, mask in masks.items()
        }
        copies = sections["conflicting_copies"].rows
        # Round-robin over labels, so that a truncated group still shows its conflict.
        shown = interleave_rows(copies, self.groups, self.given)
        shown = shown[count_earlier(self.groups[shown]) < MAX_COPIES_PER_GROUP]
        sections["conflicting_copies"] = Section(
            gather_rows(copies, self.groups), gather_rows(shown, self.groups)
        )
        sections |= self.find_other_sections()
        return {name: section for name, section in sections.items() if len(section.rows)}

    def compute_suggestions(self) -> np.ndarray:
        """What Accept decides for each row: a label, or `NO_CLASS` to exclude the image."""
        suggestions = self.likely.copy()
        if uncertain := self.sections.get("uncertain"):
            suggestions[uncertain.rows] = self.alternatives[uncertain.rows]
        # Copies that disagree follow the copy whose label is the most probable.
        copies = np.flatnonzero(self._conflicts)
        copies = copies[np.argsort(-self.clean_probability[copies], kind="stable")]
        leaders = pd.Series(copies).groupby(self.groups[copies]).transform("first")
        suggestions[copies] = self.likely[leaders.to_numpy()]
        suggestions[self.excluded] = NO_CLASS
        return suggestions

    def build_item(self, row: int, suggestions: np.ndarray) -> dict[str, Any]:
        """The fields of a row's card that come from the audit."""
        return {
            "given": self.given.item(row),
            "likely": self.likely.item(row),
            "suggested": suggestions.item(row),
            "flagged": self.flagged.item(row),
            "qualityIssue": self.quality_issues.item(row),
        } | self.get_evidence(row)

    @cached_property
    def _conflicts(self) -> np.ndarray:
        """All rows of the groups that have several labels, at least one of them unconfirmed."""
        grouped = (self.groups >= 0) & (self.given != UNLABELLED)
        label_counts = pd.Series(self.given[grouped]).groupby(self.groups[grouped]).nunique()
        unconfirmed_groups = self.groups[grouped & self.unconfirmed]
        conflicting = np.intersect1d(label_counts.index[label_counts > 1], unconfirmed_groups)
        return np.isin(self.groups, conflicting)

    def _fill(self, values: np.ndarray | None, default: object) -> np.ndarray:
        return np.full(len(self.ids), default) if values is None else values
