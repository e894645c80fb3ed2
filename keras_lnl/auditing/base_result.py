"""What the results of `audit` have in common, for classes and for tags."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from keras_lnl.auditing.hypothesis import History
from keras_lnl.auditing.inputs import convert_embeddings
from keras_lnl.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


class _Quality(Protocol):
    """The members that `LabelQuality` and `TagQuality` share."""

    @property
    def class_names(self) -> tuple[str, ...]: ...
    @property
    def estimated_noise_rate(self) -> float: ...
    @property
    def noise_rate_interval(self) -> tuple[float, float]: ...
    @property
    def conclusive(self) -> bool: ...
    @property
    def warnings(self) -> tuple[str, ...]: ...
    def label_issues(self) -> "pd.DataFrame": ...


@dataclass(frozen=True, eq=False)
class BaseAudit[Quality: _Quality]:
    """With tags, each pair of an image and a tag counts as a label.

    Attributes:
        history: A row for each round of the fit: `epoch`, `seconds`, `phase`, `trusted_share`,
            and as `loss` the held-out negative log-likelihood of the given labels.
    """

    label_quality: Quality
    history: History

    @property
    def class_names(self) -> tuple[str, ...]:
        """The order of the classes or tags in every array and in `head`."""
        return self.label_quality.class_names

    @property
    def estimated_noise_rate(self) -> float:
        """The expected fraction of wrong labels."""
        return self.label_quality.estimated_noise_rate

    @property
    def noise_rate_interval(self) -> tuple[float, float]:
        """A 90% interval for the fraction of wrong labels."""
        return self.label_quality.noise_rate_interval

    @property
    def audit_conclusive(self) -> bool:
        """Whether the data determines the noise rates to within 10 points."""
        return self.label_quality.conclusive

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.label_quality.warnings

    def label_issues(self) -> "pd.DataFrame":
        """The label table, most suspect first."""
        return self.label_quality.label_issues()


def convert_new_embeddings(embeddings: Any, width: int) -> np.ndarray:
    """Checks the argument of `predict` against the `width` of the audited embeddings."""
    array = convert_embeddings(embeddings)
    if array.shape[1] != width:
        raise InputError(
            f"`embeddings` has width {array.shape[1]}, but the audit was fitted at width "
            f"{width}. Embed both with the same network."
        )
    return array
