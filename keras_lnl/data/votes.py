"""Several labels for an image, from annotators who may be anonymous."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from keras_lnl.data.label_encoding import (
    UNLABELLED,
    encode_labels,
    flatten_labels,
    format_first_values,
    format_key,
    is_missing,
    map_labels,
)
from keras_lnl.errors import InputError

ANONYMOUS = -1
_COLUMNS = ("id", "annotator", "label", "count")


@dataclass(frozen=True, eq=False)
class Votes:
    """V votes, as parallel integer arrays that are sorted by `rows`.

    Attributes:
        rows: The row of each vote's image.
        labels: Indices into the data set's class names.
        annotators: Indices into `annotator_names`, or `ANONYMOUS`. A named annotator has at most
            one vote for a row.
        counts: How many votes each entry stands for; above 1 only if it is anonymous.
    """

    rows: np.ndarray
    labels: np.ndarray
    annotators: np.ndarray
    counts: np.ndarray
    annotator_names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def has_several_voters(self) -> bool:
        """False if they say no more than one label for each image does."""
        has_repeats = (np.diff(self.rows) == 0).any() or (self.counts > 1).any()
        return bool(has_repeats) or len(self.annotator_names) > 1

    def select(self, entries: np.ndarray) -> Self:
        """These entries alone, given as a mask or as indices."""
        arrays = {k: v[entries] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays)

    def take(self, rows: np.ndarray) -> Self:
        """The votes on the images at the indices `rows`, which are renumbered from 0."""
        starts = np.searchsorted(self.rows, rows)
        lengths = np.searchsorted(self.rows, rows, "right") - starts
        entries = np.repeat(starts - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum())
        return replace(self.select(entries), rows=np.repeat(np.arange(len(rows)), lengths))

    def compute_majority(self, row_count: int) -> np.ndarray:
        """Each row's most frequent label, or `UNLABELLED`. Ties are broken with a fixed seed."""
        class_count = self.labels.max(initial=0) + 1
        pairs, inverse = np.unique(self.rows * class_count + self.labels, return_inverse=True)
        rows, labels = np.divmod(pairs, class_count)
        scores = np.bincount(inverse, self.counts) + np.random.default_rng(0).random(len(pairs))
        best = np.zeros(row_count)
        np.maximum.at(best, rows, scores)
        majority = np.full(row_count, UNLABELLED)
        is_best = scores == best[rows]
        majority[rows[is_best]] = labels[is_best]
        return majority


def build_votes(
    rows: np.ndarray,
    labels: np.ndarray,
    annotators: Sequence[object] | None,
    ids: Sequence[object] | np.ndarray,
    counts: np.ndarray | None = None,
) -> Votes:
    """Sorts the votes, and keeps an annotator's last one for each image.

    Args:
        labels: Class indices. `UNLABELLED` is no vote.
        annotators: The name of each vote's annotator; a missing value if anonymous.
        ids: The images' ids, for a warning.
    """
    entries = np.flatnonzero(labels != UNLABELLED)
    entries = entries[np.argsort(rows[entries], kind="stable")]
    counts = np.ones(len(rows), np.int64) if counts is None else counts
    votes = Votes(rows, labels, np.full(len(rows), ANONYMOUS), counts).select(entries)
    if annotators is None:
        return votes
    indices, names = _encode_annotators([annotators[entry] for entry in entries.tolist()])
    votes = replace(votes, annotators=indices, annotator_names=names)
    keys = votes.rows * (len(names) + 1) + indices + 1
    is_kept = indices == ANONYMOUS
    is_kept[len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]] = True
    if not is_kept.all():
        first = is_kept.argmin()
        warnings.warn(
            f"{(~is_kept).sum():,} vote(s) are followed by another from the same annotator for "
            f"the same image, such as by {names[indices[first]]!r} for "
            f"{str(ids[votes.rows[first]])!r}. Only the last one counts.",
            stacklevel=1,
        )
    return votes.select(is_kept)


def convert_to_votes(labels: np.ndarray) -> Votes:
    """Each label as one anonymous vote."""
    return build_votes(np.arange(len(labels)), labels, None, [])


def replace_votes(votes: Votes, rows: np.ndarray, new_votes: Votes) -> Votes:
    """`votes` without those on `rows`, and with `new_votes`, which are all on those rows."""
    parts = votes.select(~np.isin(votes.rows, rows)), new_votes
    names = [np.array([*each.annotator_names, ""], object)[each.annotators] for each in parts]
    all_rows, labels, counts = (
        np.concatenate([getattr(each, name) for each in parts])
        for name in ("rows", "labels", "counts")
    )
    return build_votes(all_rows, labels, np.concatenate(names).tolist(), [], counts)


def _encode_annotators(values: list[object]) -> tuple[np.ndarray, tuple[str, ...]]:
    texts = {value: format_key(value) for value in set(values) if not is_missing(value)}
    names = sorted(set(texts.values()))
    if all(map(str.isdecimal, names)):
        names.sort(key=len)
    index_by_name = {name: index for index, name in enumerate(names)}
    indices = {value: index_by_name[text] for value, text in texts.items()}
    return np.array([indices.get(value, ANONYMOUS) for value in values], np.int64), tuple(names)


def make_votes(
    table: Any, ids: np.ndarray, class_names: Sequence[str] | None = None
) -> tuple[Votes, tuple[str, ...]]:
    """The votes in a data frame, a mapping of columns or a list of records, and their classes.

    Args:
        table: Has the columns `id`, `label` and, unless the votes are anonymous, `annotator`.
            Anonymous votes may have a `count`.
        ids: The id of each row of the data set.
        class_names: If given, integer labels are indices into them.
    """
    columns = _read_columns(table)
    labels, names = _encode_vote_labels(flatten_labels(columns["label"]), class_names)
    rows = _find_rows(columns["id"].tolist(), ids)
    if "annotator" in columns:
        votes = build_votes(rows, labels, columns["annotator"].tolist(), ids)
    else:
        counts = _convert_counts(columns.get("count", np.ones(len(rows))))
        votes = build_votes(rows, np.where(counts > 0, labels, UNLABELLED), None, ids, counts)
    if not len(votes):
        raise InputError("`annotations` has no labels.")
    return votes, names


def _read_columns(table: Any) -> dict[str, np.ndarray]:
    table = _convert_table(table)
    headers = {str(name).strip().lower(): name for name in getattr(table, "keys", tuple)()}
    if not {"id", "label"} <= set(headers):
        raise InputError(
            "`annotations` must be a table with the columns id, annotator and label, but has "
            f"{format_first_values(headers, 10) or 'no named columns'}. Give it a row for each "
            "vote, as pandas' `melt` does from a column for each annotator."
        )
    if "annotator" not in headers and (unused := sorted(set(headers) - set(_COLUMNS))):
        warnings.warn(
            "`annotations` has no column `annotator`, so its votes are anonymous. "
            f"Ignoring the column(s) {format_first_values(unused)}.",
            stacklevel=1,
        )
    columns = {key: _convert_column(table[headers[key]]) for key in _COLUMNS if key in headers}
    if len({column.shape[:1] for column in columns.values()}) > 1 or not columns["id"].ndim:
        raise InputError("The columns of `annotations` differ in length, or are not sequences.")
    return columns


def _convert_table(table: Any) -> Any:
    """A data frame or a mapping of columns, if `table` is in a form that pandas reads."""
    import pandas as pd

    if hasattr(table, "to_pandas"):  # Arrow, Polars and Hugging Face
        table = table.to_pandas()
    if isinstance(table, pd.Series | pd.DataFrame):
        frame = pd.DataFrame(table)
        return frame.reset_index([n for n in frame.index.names if n in _COLUMNS and n not in frame])
    if isinstance(table, Mapping):
        is_nested = all(isinstance(column, Mapping) for column in table.values())
        return pd.DataFrame(table, dtype=object) if is_nested else table
    if isinstance(table, np.ndarray) and table.dtype.names:
        return pd.DataFrame(table)
    is_records = isinstance(table, list | tuple) and all(isinstance(r, Mapping) for r in table)
    return pd.DataFrame(list(table), dtype=object) if is_records else table


def _convert_column(values: Any) -> np.ndarray:
    # NumPy would convert the NaN in a list of strings to "nan".
    return np.array(values, object) if isinstance(values, list | tuple) else np.asarray(values)


def _convert_counts(values: np.ndarray) -> np.ndarray:
    import pandas as pd

    counts = pd.to_numeric(values, errors="coerce")
    if not (is_valid := (counts >= 0) & (counts < 2**31) & (counts == np.round(counts))).all():
        raise InputError(
            "The `count` of `annotations` must be a whole number from 0, but is "
            f"{values.tolist()[is_valid.argmin()]!r} in row {is_valid.argmin()}."
        )
    return counts.astype(np.int64)


def _encode_vote_labels(
    labels: np.ndarray, class_names: Sequence[str] | None
) -> tuple[np.ndarray, tuple[str, ...]]:
    indices, found = encode_labels(labels.tolist())
    if class_names is None:
        return indices, found
    names = tuple(map(str, class_names))
    if labels.dtype != object and labels.max(initial=0) < len(names):
        return labels, names
    return map_labels(indices, found, names, what="`annotations`"), names


def _find_rows(keys: list[object], ids: np.ndarray) -> np.ndarray:
    row_by_id = {format_key(key): row for row, key in enumerate(np.asarray(ids).tolist())}
    if len(row_by_id) < len(ids):
        raise InputError("`ids` has repeated values, so `annotations` cannot refer to them.")
    rows = {key: row_by_id.get(format_key(key)) for key in dict.fromkeys(keys)}
    if unknown := [key for key, row in rows.items() if row is None]:
        raise InputError(
            f"`annotations` has the id(s) {format_first_values(unknown)}, which no image has. "
            f"An id is a row index, or one of `ids`: here {format_first_values(ids[:3])}."
        )
    return np.array([rows[key] for key in keys], np.int64)
