"""Encodes labels as indices into a tuple of class names."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from keras_lnl.errors import InputError

# The label of an image that has none. Never use it as an index.
UNLABELLED = -1
# ImageNet-21k has 21,843. The noise matrix grows with the square of this.
MAX_CLASSES = 25_000
_TAG_LIST_HINT = (
    "Convert lists of tags to a 0/1 matrix, as scikit-learn's MultiLabelBinarizer does."
)
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?(e[+-]\d+)?")


def format_first_values(values: Iterable[object], limit: int = 5) -> str:
    """The first few values, for a message."""
    texts = [repr(str(value)) for value in values]
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more


def format_labels(labels: np.ndarray, class_names: Sequence[str]) -> list[str]:
    """The class name of each label, "" if it has none, or its tags as in "sea; sky"."""
    if labels.ndim == 2:
        return ["; ".join(compress(class_names, row)) for row in labels.tolist()]
    return ["" if label == UNLABELLED else class_names[label] for label in labels.tolist()]


def check_class_count(count: int) -> None:
    if count > MAX_CLASSES:
        raise InputError(
            f"The labels make {count:,} classes, and the limit is {MAX_CLASSES:,}. "
            "Check that they are classes, not ids or measurements."
        )


def is_missing(value: object) -> bool:
    """Whether `value` is None, NaN, an empty string or pandas' `NA`."""
    return value is None or type(value).__name__ == "NAType" or value != value or value == ""


def format_key(value: object) -> str:
    """The text of an id or a name. pandas converts integers to floats if a value is missing."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def convert_label_array(y: Any) -> np.ndarray:
    """`np.asarray`, with an `InputError` for rows of different lengths."""
    try:
        return np.asarray(y)
    except ValueError as error:
        raise InputError(f"The rows of the labels differ in length. {_TAG_LIST_HINT}") from error


def flatten_labels(y: Any) -> np.ndarray:
    """One integer or string per row, from a vector, a column or one-hot rows.

    A missing label (see `is_missing`; a row of zeros or NaN) is `UNLABELLED` among integers, and
    None among strings. Integers with negative classes, such as {-1, 1}, become strings.
    """
    labels = convert_label_array(y)
    if labels.dtype.kind == "U" and not isinstance(y, np.ndarray):
        labels = np.array(y, object)  # NumPy converts the NaN among strings to "nan".
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim == 2 and labels.dtype.kind in "biuf":
        is_empty = find_empty_rows(labels)
        is_valid = is_empty | ((labels == labels.max(axis=1, keepdims=True)).sum(axis=1) == 1)
        _check_rows(is_valid, labels, "One-hot labels must mark one class per row")
        return np.where(is_empty, UNLABELLED, labels.argmax(axis=1))
    if labels.ndim != 1:
        raise InputError(f"Labels must have shape (N,), (N, 1) or (N, C), not {labels.shape}.")
    if labels.dtype.kind in "OSUT":
        is_scalar = [
            not isinstance(v, list | tuple | set | dict | np.ndarray) for v in labels.tolist()
        ]
        _check_rows(np.array(is_scalar, bool), labels, "A label must be one number or name")
        values = [v.decode() if isinstance(v, bytes) else v for v in labels.tolist()]
        values = [None if is_missing(value) else value for value in values]
        if any(isinstance(value, str) for value in values):
            texts = [None if v in (None, UNLABELLED) else format_key(v) for v in values]
            return np.array(texts, object)
        labels = np.array([np.nan if value is None else value for value in values])
    is_present = labels == labels
    if labels.dtype.kind == "f":
        is_whole = np.isfinite(labels) & (labels == np.round(labels))
        _check_rows(is_whole | ~is_present, labels, "Labels must be whole numbers or names")
    numbers = np.full(len(labels), UNLABELLED)
    numbers[is_present] = labels[is_present]
    if has_negative_classes(np.unique(numbers[is_present]).tolist()):
        return np.where(is_present, numbers.astype(str).astype(object), np.array(None))
    return numbers


def find_empty_rows(matrix: np.ndarray) -> np.ndarray:
    """True for each row that is all zeros, all NaN or all `UNLABELLED`."""
    return ((matrix == 0) | (matrix != matrix)).all(axis=1) | (matrix == UNLABELLED).all(axis=1)


def has_negative_classes(labels: Iterable[object]) -> bool:
    """Whether -1 is a class: in the binary coding {-1, 1}, or beside other negative integers."""
    distinct = set(labels)
    return distinct == {-1, 1} or any(isinstance(key, int) and key < -1 for key in distinct)


def is_tag_matrix(y: np.ndarray) -> bool:
    """Whether `y` is a matrix of 0 and 1 in which some row has several ones."""
    is_matrix = y.ndim == 2 and y.dtype.kind in "biuf"
    return bool(is_matrix and ((y == 0) | (y == 1)).all() and (y.sum(axis=1) > 1).any())


def convert_tag_matrix(y: Any) -> np.ndarray:
    """Checks an `(N, C)` matrix of 0 and 1, which may be sparse, and returns it as uint8."""
    matrix = convert_label_array(y.toarray() if hasattr(y, "toarray") else y)
    if matrix.ndim != 2 or not matrix.shape[1] or matrix.dtype.kind not in "biufO":
        raise InputError(
            "Tags must be a matrix of 0 and 1 with a row per image and a column per tag, not "
            f"{matrix.dtype} of shape {matrix.shape}. {_TAG_LIST_HINT}"
        )
    if matrix.dtype == object:  # pandas' `NA` cannot be compared.
        matrix = np.where(np.vectorize(is_missing, [bool])(matrix), np.nan, matrix)
    is_present = matrix == 1
    _check_rows((is_present | (matrix == 0)).all(axis=1), matrix, "Tags must be 0 or 1")
    return is_present.view(np.uint8)


def _check_rows(valid: np.ndarray, labels: np.ndarray, rule: str) -> None:
    if not valid.all():
        row = int(valid.argmin())
        raise InputError(f"{rule}, but row {row} is {labels[row : row + 1].tolist()[0]!r}.")


def encode_labels(values: Iterable[object]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Indices and names of the classes that occur: sorted, by value if all are numbers.

    None and the integer `UNLABELLED` are no class, and get the index `UNLABELLED`.
    """
    keys = values.tolist() if isinstance(values, np.ndarray) else list(values)
    texts = {key: str(key) for key in set(keys) - {None, UNLABELLED}}
    names = sorted(set(texts.values()))
    check_class_count(len(names))
    if all(name.removeprefix("-").isdecimal() for name in names):
        names.sort(key=int)
    index_by_name = {name: index for index, name in enumerate(names)}
    indices = {key: index_by_name[text] for key, text in texts.items()}
    return np.array([indices.get(key, UNLABELLED) for key in keys], np.int64), tuple(names)


def find_classes(names: Sequence[str], class_names: Sequence[str]) -> np.ndarray:
    """The index of each name in `class_names`, or -1.

    A name may differ in case, whitespace or number format (`7` for `007`), if it still matches
    exactly one class. Where no class is named by a number, a number is an
    index.
    """
    by_key: dict[str | float, int] = {}
    for index, name in enumerate(class_names):
        key = get_comparison_key(name)
        by_key[key] = -1 if key in by_key else index
    if all(isinstance(key, str) for key in by_key):
        by_key |= {float(index): index for index in range(len(class_names))}
    exact = {name: index for index, name in enumerate(class_names)}
    found = {name: exact.get(name, by_key.get(get_comparison_key(name), -1)) for name in set(names)}
    return np.array([found[name] for name in names], np.int64)


def fold_spelling(name: str, *, keep_case: bool = False) -> str:
    """One form for names that differ only in case, spacing or Unicode normalisation."""
    name = " ".join(unicodedata.normalize("NFKC", name).split())
    return name if keep_case else name.casefold()


def get_comparison_key(name: str) -> str | float:
    """The number that a cell spells, else its folded text."""
    name = fold_spelling(name)
    return float(name) if _NUMBER.fullmatch(name) else name


def map_labels(
    labels: np.ndarray, names: Sequence[str], class_names: Sequence[str], *, what: str
) -> np.ndarray:
    """Turns indices in `names` into indices in the training set's `class_names`."""
    indices = find_classes(names, class_names)
    present = np.unique(labels[labels != UNLABELLED])
    if unknown := [names[label] for label in present if indices[label] < 0]:
        raise InputError(
            f"{what} has classes that training does not: {format_first_values(unknown)}. "
            f"Rename or remove them. "
            f"The training classes are {format_first_values(class_names, 10)}."
        )
    return np.append(indices, UNLABELLED)[labels]
