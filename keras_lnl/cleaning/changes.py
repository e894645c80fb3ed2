"""The table that lists what `clean` changed."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from keras_lnl.cleaning.corrections import Corrections
from keras_lnl.cleaning.output import NewPaths
from keras_lnl.data.label_encoding import UNLABELLED, format_labels

_COLUMNS = ("id", "action", "reason", "old_label", "new_label", "new_path", "duplicate_of", "split")


def list_changes(splits: Mapping[str, Corrections], new_paths: NewPaths) -> pd.DataFrame:
    """A row for each removed or relabelled image, and for each tag that is added or dropped."""
    records = [
        (
            each.index.ids[row],
            *change,
            new_paths.get((split, row), ""),
            each.duplicate_of[row],
            split,
        )
        for split, each in splits.items()
        for row in np.flatnonzero(each.removed | each.changed).tolist()
        for change in _describe_changes(each, row)
    ]
    # As objects, since pandas's own strings reject a file name that is not valid UTF-8.
    return pd.DataFrame(records, columns=_COLUMNS, dtype=object)


def _describe_changes(corrections: Corrections, row: int) -> Iterator[tuple[str, str, str, str]]:
    """The action, the reason, the old label and the new one."""
    names, old, new = corrections.index.class_names, corrections.index.labels, corrections.labels
    old_label, new_label = format_labels(np.stack([old[row], new[row]]), names)
    reasons = np.where(corrections.is_suggested[row], "suggestion", "review")
    if corrections.removed[row]:
        yield "removed", corrections.reasons[row], old_label, ""
    elif corrections.index.multi_label:
        for tag in np.flatnonzero(old[row] != new[row]):
            labels = ("", names[tag]) if new[row, tag] else (names[tag], "")
            yield "relabelled", str(reasons[tag]), *labels
    else:
        action = "labelled" if old[row] == UNLABELLED else "relabelled"
        yield action, str(reasons), old_label, new_label
