"""Label quality by class: how noisy each is, and which is mistaken for which."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from keras_lnl.auditing.label_quality import LabelQuality

MATRIX_CLASSES = 10
TOP_MISTAKES = 8


@dataclass(frozen=True)
class ClassStatistics:
    """One class. `flagged` images would leave it and `arriving` ones would join it."""

    index: int
    images: int
    flagged: int
    arriving: int
    wrong_fraction: float


@dataclass(frozen=True)
class Mistake:
    """How many flagged images carry the label `given` and look like `suggested`."""

    given: int
    suggested: int
    images: int


def compute_class_statistics(label_quality: LabelQuality) -> list[ClassStatistics]:
    """Every class, the highest expected fraction of wrong labels first."""
    size, flagged = len(label_quality.class_names), label_quality.flagged
    given, labelled = label_quality.given, label_quality.labelled
    images = np.bincount(given[labelled], minlength=size)
    leaving = np.bincount(given[flagged & labelled], minlength=size)
    is_arriving = (flagged | ~labelled) & ~label_quality.out_of_class
    arriving = np.bincount(label_quality.suggested[is_arriving], minlength=size)
    wrong = np.bincount(given[labelled], 1 - label_quality.clean_probability[labelled], size)
    fraction = wrong / np.maximum(images, 1)
    return [
        ClassStatistics(
            int(c), int(images[c]), int(leaving[c]), int(arriving[c]), float(fraction[c])
        )
        for c in np.argsort(-fraction, kind="stable")
    ]


def find_common_mistakes(label_quality: LabelQuality) -> list[Mistake]:
    """The most frequent pairs of given and suggested label, the commonest first."""
    size, rows = len(label_quality.class_names), label_quality.flagged & ~label_quality.out_of_class
    rows &= label_quality.suggested != label_quality.given
    codes = label_quality.given[rows].astype("int64") * size + label_quality.suggested[rows]
    pairs, counts = np.unique(codes, return_counts=True)
    return [
        Mistake(*divmod(int(pairs[i]), size), int(counts[i]))
        for i in np.argsort(-counts, kind="stable")[:TOP_MISTAKES]
    ]


def select_matrix_classes(classes: list[ClassStatistics], mistakes: list[Mistake]) -> list[int]:
    """As many classes as a readable matrix holds: those of the mistakes, then the noisiest."""
    mistaken = [index for mistake in mistakes for index in (mistake.given, mistake.suggested)]
    ranked = dict.fromkeys(mistaken + [figures.index for figures in classes])
    return sorted(list(ranked)[:MATRIX_CLASSES])


def count_matrix_images(
    label_quality: LabelQuality, classes: list[int]
) -> Counter[tuple[int, int]]:
    """The number of images for each (suggested, given) pair of `classes`."""
    suggested, given = label_quality.suggested, label_quality.given
    rows = np.isin(suggested, classes) & np.isin(given, classes) & ~label_quality.out_of_class
    return Counter(zip(suggested[rows].tolist(), given[rows].tolist(), strict=True))
