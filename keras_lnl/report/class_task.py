"""The report's view of an audit in which an image has one class."""

from typing import Any

import numpy as np

from keras_lnl.auditing.label_quality import LabelQuality
from keras_lnl.report.class_statistics import (
    compute_class_statistics,
    count_matrix_images,
    find_common_mistakes,
    select_matrix_classes,
)
from keras_lnl.report.sections import Section, count_earlier, interleave_rows
from keras_lnl.report.task import NO_CLASS, Task
from keras_lnl.report.training_charts import draw_loss_histogram

MAX_IMAGES_PER_CLUSTER = 24
MAX_VOTE_REQUESTS = 120


class ClassTask(Task):
    """A label is a class index, or `UNLABELLED`."""

    name = "class"

    def __init__(self, quality: LabelQuality) -> None:
        super().__init__(quality)
        self.quality = quality
        self.given, self.alternatives = quality.given, quality.alternatives
        self.likely = np.where(quality.out_of_class, NO_CLASS, quality.suggested.astype(int))
        self.flagged, self.clean_probability = quality.flagged, quality.clean_probability
        self.confirmed = self._fill(quality.confirmed, False).astype(np.uint8)
        self.strata = quality.given
        self.clusters = np.where(self.unconfirmed, self._fill(quality.sub_clusters, -1), -1)

    def find_flags(self) -> dict[str, np.ndarray]:
        flagged, out_of_class = self.flagged & self.unconfirmed, self.quality.out_of_class
        return {
            "wrong_label": flagged & ~out_of_class,
            "out_of_class": out_of_class & self.unconfirmed,
        }

    def find_other_sections(self) -> dict[str, Section]:
        return {
            "sub_cluster": self._find_cluster_members(),
            "unlabelled": self._find_unlabelled(),
            "needs_vote": self._find_vote_requests(),
        }

    def get_evidence(self, row: int) -> dict[str, Any]:
        probabilities = {
            "cleanProbability": self.clean_probability,
            "outOfClassProbability": self.quality.out_of_class_probability,
            "suggestedProbability": self.quality.suggested_probability,
        }
        return {
            name: round(float(values[row]), 4)
            for name, values in probabilities.items()
            if values is not None and np.isfinite(values[row])
        }

    def build_context(self) -> dict[str, Any]:
        quality = self.quality
        classes, mistakes = compute_class_statistics(quality), find_common_mistakes(quality)
        matrix_classes = select_matrix_classes(classes, mistakes)
        return {
            "label_count": int(quality.labelled.sum()),
            "flagged_label_count": int((self.flagged & quality.labelled).sum()),
            "noise_rate": quality.estimated_noise_rate,
            "interval": quality.noise_rate_interval,
            "classes": classes,
            "mistakes": mistakes,
            "matrix": quality.noise_matrix,
            "matrix_classes": matrix_classes,
            "matrix_image_counts": count_matrix_images(quality, matrix_classes),
            "histogram": draw_loss_histogram(quality),
        }

    def _find_cluster_members(self) -> Section:
        # A random sample, because the decision applies to the whole cluster.
        rows = np.random.default_rng(0).permutation(np.flatnonzero(self.clusters >= 0))
        sample = rows[count_earlier(self.clusters[rows]) < MAX_IMAGES_PER_CLUSTER]
        return Section(np.sort(rows), interleave_rows(sample, self.clusters), is_suspect=False)

    def _find_unlabelled(self) -> Section:
        """Displayed class by class, most probable first. The least probable have priority."""
        rows = np.flatnonzero(~self.quality.labelled & ~self.excluded)
        probability = self._fill(self.quality.suggested_probability, 0)
        rows = rows[np.lexsort((-probability[rows], self.likely[rows]))]
        return Section(rows, interleave_rows(rows[::-1], self.likely), is_suspect=False)

    def _find_vote_requests(self) -> Section:
        priority = self._fill(self.quality.vote_priority, 0)
        rows = np.flatnonzero((priority > 0) & self.unconfirmed & ~self.excluded)
        rows = rows[np.argsort(-priority[rows], kind="stable")[:MAX_VOTE_REQUESTS]]
        return Section(rows, rows, is_suspect=False)
