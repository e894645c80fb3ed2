"""Joins the rows of a `--labels` file to a data set, and finds what they say of each image."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from keras_lnl.data.dataset import Dataset
from keras_lnl.data.id_index import IdIndex
from keras_lnl.data.label_encoding import (
    UNLABELLED,
    find_classes,
    format_first_values,
    get_comparison_key,
)
from keras_lnl.data.label_files import LabelFile, read_label_file
from keras_lnl.data.label_normalization import find_unlabelled_markers
from keras_lnl.data.source_options import SourceOptions
from keras_lnl.data.sources.annotations import Annotation, check_same_labels, remove_labels
from keras_lnl.data.sources.label_kinds import (
    LabelKind,
    choose_label_kind,
    collect_tags,
    collect_votes,
)
from keras_lnl.data.votes import Votes
from keras_lnl.errors import InputError
from keras_lnl.utils.console import log_message


@dataclass(frozen=True, eq=False)
class LabelOverrides:
    """What a file says about each of a data set's N images.

    Attributes:
        labels: The file's label, or the data set's where the file has none.
        confirmed: In the shape of `labels`, which is `(N, C)` for tags.
        decided: Likewise. True for a label that is confirmed or changed, that is listed in a
            table with no `confirmed` column, or whose image is excluded.
        excluded: Shape `(N,)`.
        votes: The file's votes, if it has several for an image or names their annotators.
    """

    labels: np.ndarray
    confirmed: np.ndarray
    decided: np.ndarray
    excluded: np.ndarray
    votes: Votes | None = None

    @classmethod
    def from_labels(cls, labels: np.ndarray) -> Self:
        """No overrides."""
        confirmed, decided = np.zeros((2, *labels.shape), bool)
        return cls(labels.copy(), confirmed, decided, np.zeros(len(labels), bool))


@dataclass(frozen=True, eq=False)
class _JoinedRows:
    """The annotations of a file that are of the data set's images, with parallel arrays."""

    annotations: list[Annotation]
    rows: np.ndarray
    confirms: np.ndarray
    class_indices: dict[str, int]


def read_overrides(
    dataset: Dataset,
    path: Path,
    options: SourceOptions,
    held_out_ids: Iterable[object] = (),
    *,
    held_out_split: str | None = None,
) -> LabelOverrides:
    """Joins the rows of a table or a directory to those of `dataset`. It reads no pixels.

    Args:
        held_out_split: The split that `dataset` is, unless it is the training set. Only a
            person's decisions on that split are then read.
    """
    id_index = IdIndex(dataset, held_out_ids)
    multi_label = dataset.multi_label or options.multi_label
    options = replace(options, class_names=dataset.class_names, multi_label=multi_label)
    options = replace(options, data_dir=None, layout=None, labels_file=None)
    file = read_label_file(path, options, id_index)
    if held_out_split:
        file = _select_decisions(file, held_out_split)
    overrides = LabelOverrides.from_labels(dataset.labels)
    if not file.annotations:
        return overrides
    joined = _join_rows(file, dataset, id_index, overrides.excluded, path)
    if dataset.multi_label:
        _override_tags(overrides, joined, file, dataset.class_names)
    else:
        is_review = file.is_run_output and not options.annotator_column
        kind = "classes" if is_review else choose_label_kind(joined.annotations, options)
        overrides = _override_labels(overrides, joined, kind, dataset)
        _remove_empty_labels(overrides, joined, dataset, options, path)
    changed = overrides.labels != dataset.labels
    overrides.decided[changed] = overrides.decided[overrides.excluded] = True
    excluded_count, confirmed_count = (
        overrides.excluded.sum(),
        overrides.confirmed[~overrides.excluded].sum(),
    )
    log_message(
        f"Took {len(np.unique(joined.rows)):,} of {len(dataset):,} labels from "
        f"{file.description}: {changed.sum():,} changed, {confirmed_count:,} confirmed"
        + (f", {excluded_count:,} excluded." if excluded_count else ".")
    )
    if ignored_count := len(file.annotations) - len(joined.rows):
        log_message(f"Ignored {ignored_count:,} row(s) with no label or not in the training set.")
    return overrides


def _select_decisions(file: LabelFile, split: str) -> LabelFile:
    """A model's suggestions for held-out labels would inflate its score."""
    confirms, excludes = file.read_flags("confirmed"), file.read_flags("exclude")
    is_decided = (confirms == 1) | ((confirms == 0) & (excludes == 1))
    rows = zip(file.annotations, is_decided, strict=True)
    annotations = [row._replace(split=None) for row, flag in rows if flag and row.split == split]
    return replace(file, annotations=annotations)


def _join_rows(
    file: LabelFile, dataset: Dataset, id_index: IdIndex, excluded: np.ndarray, path: Path
) -> _JoinedRows:
    """Also marks the excluded images in `excluded`."""
    names = list({label for row in file.annotations for label in row.labels})
    class_indices = dict(zip(names, find_classes(names, dataset.class_names).tolist(), strict=True))
    unknown = {name for name, index in class_indices.items() if index < 0}
    markers = {name for name in unknown if get_comparison_key(name) == -1}
    markers |= unknown & find_unlabelled_markers({*names, *dataset.class_names})
    annotations = remove_labels(file.annotations, markers)
    excludes = file.read_flags("exclude") == 1
    is_required = excludes | np.array([bool(row.labels) for row in annotations])
    found = id_index.find_rows(annotations, is_required, path)
    rows = np.array([-1 if row is None else row for row in found])
    excluded[rows[excludes & (rows >= 0)]] = True
    # Without a table, an image that has no label is merely not listed.
    is_listed = [bool(a.table) and not (a.is_pending and dataset.multi_label) for a in annotations]
    indices = np.flatnonzero((rows >= 0) & (is_required | is_listed)).tolist()
    for index in indices if unknown - markers else ():
        if (wrong := unknown.intersection(annotations[index].labels)) and not excluded[rows[index]]:
            raise _make_unknown_class_error(annotations[index], min(wrong), dataset.class_names)
    annotations = remove_labels([annotations[index] for index in indices], unknown)
    confirms = file.read_flags("confirmed")[indices]
    return _JoinedRows(annotations, rows[indices], confirms, class_indices)


def _make_unknown_class_error(row: Annotation, name: str, class_names: Sequence[str]) -> InputError:
    return row.make_error(
        f"{name[:80]!r} is not a class. Use {format_first_values(class_names, 10)}."
    )


def _override_labels(
    overrides: LabelOverrides, joined: _JoinedRows, kind: LabelKind, dataset: Dataset
) -> LabelOverrides:
    annotations, rows = joined.annotations, joined.rows
    if kind != "votes" and (tagged := next((a for a in annotations if len(a.labels) > 1), None)):
        raise tagged.make_error(
            f"the image has several tags, {format_first_values(tagged.labels)}, but the source "
            "has one label for each. Pass --multi-label."
        )
    if kind != "votes":
        _check_no_conflicts(joined)
    votes = collect_votes(annotations, rows.tolist(), joined.class_indices, dataset.ids)
    labels = votes.compute_majority(len(dataset))
    is_listed = labels != UNLABELLED
    overrides.labels[is_listed] = labels[is_listed]
    overrides.confirmed[rows[(joined.confirms == 1) & is_listed[rows]]] = True
    overrides.decided[rows[(joined.confirms != 0) & is_listed[rows]]] = True
    return replace(overrides, votes=votes if kind == "votes" and votes.has_several_voters else None)


def _remove_empty_labels(
    overrides: LabelOverrides,
    joined: _JoinedRows,
    dataset: Dataset,
    options: SourceOptions,
    path: Path,
) -> None:
    """An image whose rows have no label becomes unlabelled, if the run uses such images."""
    filled = np.unique(joined.rows[[bool(row.labels) for row in joined.annotations]])
    rows = np.setdiff1d(joined.rows, filled)
    rows = rows[dataset.labelled[rows] & ~overrides.excluded[rows]]
    if not len(rows):
        return
    if options.unlabelled == "none":
        log_message(f"{len(rows):,} image(s) with an empty label in {path} keep their own.")
        return
    overrides.labels[rows] = UNLABELLED
    warnings.warn(
        f"{path} has an empty label for {len(rows):,} image(s), which are now unlabelled. "
        "To keep an image's label, remove its row.",
        stacklevel=1,
    )


def _check_no_conflicts(joined: _JoinedRows) -> None:
    firsts: dict[int, Annotation] = {}
    for annotation, row in zip(joined.annotations, joined.rows.tolist(), strict=True):
        if annotation.labels and (first := firsts.setdefault(row, annotation)) is not annotation:
            indices = {joined.class_indices[each.labels[0]] for each in (first, annotation)}
            if len(indices) > 1:
                check_same_labels(first, annotation)


def _override_tags(
    overrides: LabelOverrides, joined: _JoinedRows, file: LabelFile, class_names: Sequence[str]
) -> None:
    """A row sets all of its image's tags, unless it is for one pair of an image and a tag."""
    tag_cells = {
        table: table.columns[labels.columns[0]]
        for table, labels in file.table_labels.items()
        if labels.form == "pairs"
    }
    annotations, rows, confirms = joined.annotations, joined.rows, joined.confirms
    tags = [
        tag_cells[a.table][a.row].strip() if a.table in tag_cells else None for a in annotations
    ]
    is_whole = np.array([tag is None for tag in tags], bool)
    pairs = np.flatnonzero([bool(tag) for tag in tags] & ~overrides.excluded[rows])
    columns = find_classes([str(tags[index]) for index in pairs], class_names)
    if (columns < 0).any():
        index = pairs[columns.argmin()]
        raise _make_unknown_class_error(annotations[index], str(tags[index]), class_names)
    present = collect_tags(annotations, rows.tolist(), joined.class_indices, overrides.labels.shape)
    emptied = np.setdiff1d(rows[is_whole & (confirms != 1)], np.flatnonzero(overrides.excluded))
    if count := np.sum(overrides.labels[emptied].any(axis=1) & ~present[emptied].any(axis=1)):
        warnings.warn(
            f"The label file has no tags for {count:,} image(s), which lose theirs. "
            "To keep an image's tags, remove its row.",
            stacklevel=1,
        )
    for entries, flags in (
        (rows[is_whole], confirms[is_whole, None]),
        ((rows[pairs], columns), confirms[pairs]),
    ):
        overrides.labels[entries] = present[entries]
        overrides.confirmed[entries] = flags == 1
        overrides.decided[entries] = flags != 0
