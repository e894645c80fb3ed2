"""The cards of validation and test images: labels that look wrong, and leaks."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from keras_lnl.auditing.label_quality import LabelQuality
from keras_lnl.auditing.tags.tag_quality import TagQuality
from keras_lnl.data.dataset import Dataset
from keras_lnl.data.tables.writer import as_text
from keras_lnl.report.class_task import ClassTask
from keras_lnl.report.original_files import OriginalFiles
from keras_lnl.report.sections import Section
from keras_lnl.report.tag_task import TagTask, encode_tags
from keras_lnl.report.task import Task
from keras_lnl.report.thumbnails import make_thumbnails

# The values of a `split` column that `--labels` keeps out of training.
SPLITS = "val", "test"
MAX_LABELS_PER_SPLIT, MAX_LEAKS_PER_SPLIT = 300, 600


@dataclass(frozen=True, eq=False)
class HeldOutAudit:
    """What a run found in a validation or test set.

    Attributes:
        label_quality: None if the labels were not audited.
        training_copies: For each image, the row of a copy in the training set, or -1.
    """

    data: Dataset
    label_quality: LabelQuality | TagQuality | None
    training_copies: np.ndarray


class HeldOutCards:
    """An item's `row` is a string such as "test/7", and so never that of a training image.

    Attributes:
        sections: The `row` of each item that is shown, by split.
        leaks: The `row` of a held-out item and of its training copy.
        issue_counts: The numbers of flagged labels by split, and of leaks, shown or not.
    """

    def __init__(
        self, audits: Mapping[str, HeldOutAudit], training_labels: np.ndarray, directory: Path
    ) -> None:
        self.items: list[dict[str, Any]] = []
        self.thumbnails: dict[str, str] = {}
        self.sections: dict[str, list[str]] = {}
        self.leaks: list[tuple[str, int]] = []
        self.issue_counts = dict.fromkeys([*SPLITS, "leak"], 0)
        for split in SPLITS:
            if split in audits:
                self._add_split(split, audits[split], training_labels, directory)

    def _add_split(
        self, split: str, audit: HeldOutAudit, training_labels: np.ndarray, directory: Path
    ) -> None:
        data, copies = audit.data, audit.training_copies
        labels = encode_tags(data.labels) if data.multi_label else data.labels
        leaked = np.flatnonzero(copies >= 0)
        self.issue_counts["leak"] += len(leaked)
        # A pair with two labels is the most likely to be false.
        has_same_label = labels[leaked] == training_labels[copies[leaked]]
        leaked = leaked[np.argsort(has_same_label, kind="stable")[:MAX_LEAKS_PER_SPLIT]]
        self.leaks += [(f"{split}/{row}", int(copies[row])) for row in leaked]

        rows, task = leaked, audit.label_quality and create_task(audit.label_quality)
        if task:
            section = Section.from_mask(task.flagged, task.ranking, task.strata)
            self.issue_counts[split] = len(section.rows)
            shown = section.rows[np.isin(section.rows, section.candidates[:MAX_LABELS_PER_SPLIT])]
            self.sections[split] = [f"{split}/{row}" for row in shown]
            rows = np.union1d(leaked, shown)
        files = OriginalFiles(data.get_path, data.ids, directory)
        for row, url in make_thumbnails(data.images, rows).items():
            self.thumbnails[f"{split}/{row}"] = url
            item = {
                "row": f"{split}/{row}",
                "split": split,
                "id": str(data.ids[row]),
                "idCell": as_text(data.ids[row]),
                "original": files.get_url(row),
            }
            unaudited = dict.fromkeys(["given", "likely", "suggested"], labels.item(row))
            self.items.append(item | (task.build_item(row, task.likely) if task else unaudited))


def create_task(quality: LabelQuality | TagQuality) -> Task:
    return TagTask(quality) if isinstance(quality, TagQuality) else ClassTask(quality)
