"""Noise models: ways to corrupt clean labels, for benchmarks."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from keras_lnl.data.dataset import Dataset, Images, drop_unlabelled
from keras_lnl.data.open_set_noise import plant_images, read_foreign_images
from keras_lnl.data.sources.cifar_n import HUMAN_NOISES, apply_human_labels
from keras_lnl.errors import InputError, make_unknown_choice_error
from keras_lnl.utils.chunks import iterate_row_chunks

KINDS = (
    *("sym", "sym-exclusive", "asym", "asym-blocks", "asym-uniform", "pair", "instance", "human"),
    *("open", "tags"),
)

_SIMILAR_DIGITS = {7: 1, 2: 7, 3: 8, 5: 6, 6: 5}
SIMILAR_CLASSES = {
    # Patrini et al. 2017: truck > automobile, bird > airplane, deer > horse, cat <> dog.
    "cifar10": {9: 1, 2: 0, 4: 7, 3: 5, 5: 3},
    "digits": _SIMILAR_DIGITS,
    "mnist": _SIMILAR_DIGITS,
    # Ankle boot > sneaker > sandal, pullover > shirt, coat <> dress.
    "fashion_mnist": {9: 7, 7: 5, 2: 6, 4: 3, 3: 4},
}
# fmt: off
CIFAR100_SUPERCLASSES = np.array([
    [4, 30, 55, 72, 95], [1, 32, 67, 73, 91], [54, 62, 70, 82, 92], [9, 10, 16, 28, 61],
    [0, 51, 53, 57, 83], [22, 39, 40, 86, 87], [5, 20, 25, 84, 94], [6, 7, 14, 18, 24],
    [3, 42, 43, 88, 97], [12, 17, 37, 68, 76], [23, 33, 49, 60, 71], [15, 19, 21, 31, 38],
    [34, 63, 64, 66, 75], [26, 45, 77, 79, 99], [2, 11, 35, 46, 98], [27, 29, 44, 78, 93],
    [36, 50, 65, 74, 80], [47, 52, 56, 59, 96], [8, 13, 48, 58, 90], [41, 69, 81, 85, 89],
])
# fmt: on


@dataclass(frozen=True)
class Noise:
    """One parsed noise model.

    Attributes:
        rate: For tags, the fraction of the present ones to drop. None for human noise.
        label_set: For human noise, the name of the labels.
        spurious_rate: For tags, the fraction of the absent ones to add.
    """

    kind: str
    rate: float | None
    label_set: str | None = None
    spurious_rate: float | None = None

    def __str__(self) -> str:
        rates = (format(r, ".12g") for r in (self.rate, self.spurious_rate) if r is not None)
        return f"{self.kind}:{self.label_set or ','.join(rates)}"


def parse_noise(spec: str) -> Noise:
    """Checks a spec such as `sym:0.9`, `human:worst` or `tags:0.3,0.05`."""
    kind, _, value = (part.strip() for part in spec.lower().partition(":"))
    if kind not in KINDS:
        raise make_unknown_choice_error("kind of noise", kind, KINDS)
    if kind == "human":
        if value not in HUMAN_NOISES:
            raise make_unknown_choice_error("set of human labels", value, HUMAN_NOISES)
        return Noise(kind, None, value)
    if kind == "tags":
        missing, _, spurious = value.partition(",")
        rates = [_parse_rate(text, spec, "tags:0.3,0.05") for text in (missing, spurious or "0")]
        return Noise(kind, rates[0], spurious_rate=rates[1])
    return Noise(kind, _parse_rate(value, spec, f"{kind}:0.4"))


def _parse_rate(text: str, spec: str, example: str) -> float:
    try:
        rate = float(text)
    except ValueError:
        rate = math.nan
    if not 0 <= rate <= 1:
        raise InputError(f"The noise {spec!r} needs a rate from 0 to 1, as in {example}.")
    return rate


def parse_noises(spec: str) -> list[Noise]:
    """The models of a spec such as `sym:0.2+open:0.1`, in the order in which they are applied."""
    noises = [parse_noise(part) for part in re.split(r"\+(?!\d)", spec)]
    if len({noise.kind for noise in noises}) < len(noises):
        raise InputError(f"The noise {spec!r} has one kind twice. Give each kind once.")
    # Human labels replace all others, and planted images have no class to corrupt.
    return sorted(noises, key=lambda noise: (noise.kind != "human", noise.kind == "open"))


def check_open_source(noises: Sequence[Noise], source: str, open_source: str | Path | None) -> None:
    if any(noise.kind == "open" for noise in noises) and str(open_source or source) == source:
        raise InputError(
            "Open-set noise needs images of other classes than the source's. "
            "Name a directory or another source with --set open_source=SOURCE."
        )


def add_noise(
    dataset: Dataset,
    spec: str | Noise,
    *,
    source: str,
    seed: int,
    data_dir: str | Path | None = None,
    open_source: str | Path | None = None,
) -> Dataset:
    """Corrupts the labels, and keeps the old ones as `true_labels`. Unlabelled rows stay so.

    Args:
        source: The name of the data, since which classes are similar depends on it.
        open_source: The source of the images that `open` noise plants.
    """
    noises = parse_noises(spec) if isinstance(spec, str) else [spec]
    check_open_source(noises, source, open_source)
    name, rng = source.removeprefix("tfds:").partition(":")[0], np.random.default_rng(seed)
    data = replace(dataset, true_labels=dataset.labels, confirmed=None, original_labels=None)
    for noise in noises:
        _check_label_kind(noise, data)
        if noise.rate is None:
            data = apply_human_labels(data, str(noise.label_set), name, data_dir)
        elif noise.kind == "tags":
            tags = add_tag_noise(data.labels, noise.rate, noise.spurious_rate or 0, rng)
            data = replace(data, labels=tags)
        elif noise.kind != "open":
            labels, labelled = data.labels.copy(), drop_unlabelled(data)
            labels[data.labelled] = _generate_noisy_labels(
                labelled, noise.kind, noise.rate, name, rng
            )
            data = replace(data, labels=labels, votes=None)
        elif count := int((planted := _sample_mask(len(data), noise.rate, rng)).sum()):
            shape = data.images.shape[1:]
            foreign = read_foreign_images(str(open_source), count, shape, rng, data_dir)
            data = plant_images(data, planted, foreign, rng)
    return data


def _check_label_kind(noise: Noise, data: Dataset) -> None:
    if data.multi_label and noise.kind != "tags":
        raise InputError(
            f"{noise.kind} noise needs one label for each image. For tags, use tags:0.3,0.05."
        )
    if noise.kind == "tags" and not data.multi_label:
        raise InputError(
            "tags noise needs multi-label data, but each image has one label. "
            "Use sym:0.4, or pass --multi-label."
        )


def add_tag_noise(
    tags: np.ndarray, missing_rate: float, spurious_rate: float, rng: np.random.Generator
) -> np.ndarray:
    """Drops each present tag, and adds each absent one, with these probabilities."""
    noisy = tags.copy()
    for chunk in iterate_row_chunks(len(tags), 4096):
        rates = np.where(tags[chunk], missing_rate, spurious_rate)
        noisy[chunk] ^= rng.random(rates.shape) < rates
    return noisy


def _generate_noisy_labels(
    data: Dataset, kind: str, rate: float, source: str, rng: np.random.Generator
) -> np.ndarray:
    labels, classes = data.labels, data.num_classes
    match kind, source:
        case "sym" | "sym-exclusive", _:
            return add_symmetric_noise(
                labels, classes, rate, rng, exclusive=kind == "sym-exclusive"
            )
        case "pair", _:
            return add_cyclic_noise(labels, np.arange(classes)[None], rate, rng)
        case "instance", _:
            return add_instance_noise(data.images, labels, classes, rate, rng)
        case "asym", _ if source in SIMILAR_CLASSES:
            return add_asymmetric_noise(labels, SIMILAR_CLASSES[source], rate, rng)
        case "asym", "cifar100":
            return add_cyclic_noise(labels, CIFAR100_SUPERCLASSES, rate, rng)
        case "asym-blocks", "cifar100":
            return add_cyclic_noise(labels, np.arange(100).reshape(20, 5), rate, rng)
        case "asym-uniform", "cifar100":
            return add_group_noise(labels, CIFAR100_SUPERCLASSES, rate, rng)
    sources = ", ".join([*(SIMILAR_CLASSES if kind == "asym" else []), "cifar100"])
    raise InputError(
        f"{kind} noise needs to know which classes are similar, so it is defined for {sources} "
        f"only. Use pair:{rate:g}, which moves labels to the next class."
    )


def add_symmetric_noise(
    labels: np.ndarray,
    num_classes: int,
    rate: float,
    rng: np.random.Generator,
    *,
    exclusive: bool = False,
) -> np.ndarray:
    """Redraws floor(rate N) labels from all classes or, if `exclusive`, from the other ones."""
    shifts = rng.integers(int(exclusive), num_classes, len(labels))
    return np.where(_sample_mask(len(labels), rate, rng), (labels + shifts) % num_classes, labels)


def add_asymmetric_noise(
    labels: np.ndarray, similar: dict[int, int], rate: float, rng: np.random.Generator
) -> np.ndarray:
    """Chooses floor(rate N) rows of all classes, and moves those that have a similar class."""
    moved = np.array([similar.get(label, label) for label in labels.tolist()])
    return np.where(_sample_mask(len(labels), rate, rng), moved, labels)


def add_cyclic_noise(
    labels: np.ndarray, groups: np.ndarray, rate: float, rng: np.random.Generator
) -> np.ndarray:
    """With probability `rate`, moves a label to the next class in its row of `groups`."""
    return _shift_in_group(labels, groups, rng.random(len(labels)) < rate)


def add_group_noise(
    labels: np.ndarray, groups: np.ndarray, rate: float, rng: np.random.Generator
) -> np.ndarray:
    """Redraws floor(rate N) labels from their row of `groups`, their own class included."""
    shifts = rng.integers(groups.shape[1], size=len(labels))
    return _shift_in_group(labels, groups, shifts * _sample_mask(len(labels), rate, rng))


def add_instance_noise(
    images: Images, labels: np.ndarray, num_classes: int, rate: float, rng: np.random.Generator
) -> np.ndarray:
    """Noise that depends on the pixels (Xia et al. 2020).

    Row i changes with probability q_i ~ N(rate, 0.1) cut to [0, 1]. Its new class is drawn from
    softmax(x_i W_c) over the other classes, with one standard normal W_c per true class c.
    """
    from scipy.stats import truncnorm

    flip_rates = truncnorm.rvs(
        -rate / 0.1, (1 - rate) / 0.1, loc=rate, scale=0.1, size=len(labels), random_state=rng
    )
    flipped = rng.random(len(labels)) < flip_rates
    noisy = labels.copy()
    for label in range(num_classes):
        weights = rng.standard_normal((math.prod(images.shape[1:]), num_classes), np.float32)
        class_rows = np.flatnonzero(flipped & (labels == label))
        for chunk in iterate_row_chunks(len(class_rows), 256):
            rows = class_rows[chunk]
            scores = images[rows].reshape(len(rows), -1) @ weights / 255
            scores[:, label] = -np.inf
            # The largest score after adding Gumbel noise is a draw from the softmax.
            noisy[rows] = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return noisy


def _sample_mask(count: int, rate: float, rng: np.random.Generator) -> np.ndarray:
    # Rounding first, because 0.29 * 100 is 28.999999999999996.
    return rng.permutation(count) < math.floor(round(rate * count, 6))


def _shift_in_group(labels: np.ndarray, groups: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    group, offset = np.divmod(np.argsort(groups, axis=None)[labels], groups.shape[1])
    return groups[group, (offset + shifts) % groups.shape[1]]
