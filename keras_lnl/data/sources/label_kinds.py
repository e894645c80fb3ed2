"""Decides whether annotations are classes, votes or tags, and encodes them as arrays."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from keras_lnl.data.label_encoding import format_first_values
from keras_lnl.data.label_normalization import get_class_key
from keras_lnl.data.source_options import SourceOptions
from keras_lnl.data.sources.annotations import Annotation, make_conflict_error
from keras_lnl.data.tables.table import Table
from keras_lnl.data.votes import Votes, build_votes

type LabelKind = Literal["classes", "votes", "tags"]

# Below this fraction of the images, several labels on one may be a mistake.
_MIN_TAGGED_FRACTION = 0.01


def choose_label_kind(annotations: Sequence[Annotation], options: SourceOptions) -> LabelKind:
    """Raises `InputError` if the annotations could be votes or tags and `options` do not say."""
    if options.multi_label:
        return "tags"
    labelled = [row for row in annotations if row.labels]
    if options.multi_label is False or any(row.counts for row in labelled):
        return "votes"
    if tagged := [row for row in labelled if len(row.labels) > 1]:
        if len(tagged) >= _MIN_TAGGED_FRACTION * len(labelled):
            return "tags"
        raise tagged[0].make_error(
            f"the image has several tags, {format_first_values(tagged[0].labels)}, as only "
            f"{len(tagged):,} of {len(labelled):,} do. Keep one label for each image, or pass "
            "--multi-label."
        )
    return "votes" if options.annotator_column else _classify_repeated_rows(labelled)


def _classify_repeated_rows(annotations: Sequence[Annotation]) -> LabelKind:
    """Rows that disagree are votes if their annotators differ, or if others often agree."""
    keys = {label: get_class_key(label) for label in {row.labels[0] for row in annotations}}
    firsts: dict[tuple[str, Table | None], Annotation] = {}
    first_annotators: dict[str, tuple[str, ...]] = {}
    conflicts: dict[object, tuple[Annotation, Annotation]] = {}
    seen, agreeing = set(), set()
    for row in annotations:
        if not row.image:
            continue
        if row.annotators and first_annotators.setdefault(row.image, row.annotators) != (
            row.annotators
        ):
            return "votes"
        image, key = (row.image, row.table), keys[row.labels[0]]
        if (first := firsts.setdefault(image, row)) is row:
            continue
        if keys[first.labels[0]] != key:
            conflicts.setdefault(image, (first, row))
        if keys[first.labels[0]] == key or (image, key) in seen:
            agreeing.add(image)
        seen.add((image, key))
    if not conflicts:
        return "votes" if len({row.annotators for row in annotations} - {()}) > 1 else "classes"
    if 3 * len(agreeing) > len(conflicts):
        return "votes"
    first, second = next(iter(conflicts.values()))
    raise make_conflict_error(first, second, first.labels[0], second.labels[0])


def collect_votes(
    annotations: Sequence[Annotation],
    rows: Sequence[int],
    class_indices: Mapping[str, int],
    ids: np.ndarray,
) -> Votes:
    """Every label of `annotations` as a vote, where annotation i is of the image in `rows[i]`."""
    order = _sort_by_annotation_id(annotations)
    annotations, rows = [annotations[i] for i in order], [rows[i] for i in order]
    lengths = [len(row.labels) for row in annotations]
    labels = [class_indices[label] for row in annotations for label in row.labels]
    counts = [count for row in annotations for count in row.counts or (1,) * len(row.labels)]
    annotators = [name for row in annotations for name in row.annotators or ("",) * len(row.labels)]
    vote_rows = np.repeat(np.array(rows, np.int64), lengths)
    return build_votes(vote_rows, np.array(labels, int), annotators, ids, np.array(counts, int))


def _sort_by_annotation_id(annotations: Sequence[Annotation]) -> Sequence[int]:
    """Their indices, oldest first. Label Studio's CSV and JSON-MIN list the newest first."""
    tables = {row.table for row in annotations}
    cells = {t: t.columns[c] for t in tables if t and (c := t.find_column(["annotation id"]))}
    if not cells:
        return range(len(annotations))
    keys = [cells[row.table][row.row] if row.table in cells else "" for row in annotations]
    numbers = [int(key) if key.isdecimal() else 0 for key in keys]
    return sorted(range(len(numbers)), key=numbers.__getitem__)


def collect_tags(
    annotations: Sequence[Annotation],
    rows: Sequence[int],
    class_indices: Mapping[str, int],
    shape: tuple[int, int],
) -> np.ndarray:
    """The 0/1 matrix of the tags in any of an image's rows. Several tables must agree."""
    by_table: dict[Table | None, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    annotators: dict[int, set[str]] = defaultdict(set)
    for annotation, row in zip(annotations, rows, strict=True):
        if annotation.labels:
            by_table[annotation.table][row].update(
                map(class_indices.__getitem__, annotation.labels)
            )
        if annotation.annotators:
            annotators[row].update(annotation.annotators)
    tags: dict[int, set[int]] = {}
    for table, table_tags in by_table.items():
        for row, indices in table_tags.items():
            if tags.setdefault(row, indices) != indices:
                found = [a for a, r in zip(annotations, rows, strict=True) if r == row and a.labels]
                pair = found[0], next(each for each in found if each.table is table)
                raise make_conflict_error(*pair, *(", ".join(each.labels) for each in pair))
    if shared_count := sum(len(names) > 1 for names in annotators.values()):
        warnings.warn(
            f"{shared_count:,} image(s) have tags from several annotators. Each gets every tag "
            "that any of them gave, since missing tags are more frequent than spurious ones.",
            stacklevel=1,
        )
    matrix = np.zeros(shape, np.uint8)
    lengths = list(map(len, tags.values()))
    matrix[np.repeat(list(tags), lengths).astype(int), [i for s in tags.values() for i in s]] = 1
    return matrix
