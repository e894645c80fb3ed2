"""The rows that every layout is read into."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, repeat
from pathlib import Path
from typing import NamedTuple

from keras_lnl.data.label_normalization import (
    find_unlabelled_markers,
    get_class_key,
    is_unlabelled_name,
)
from keras_lnl.data.tables.columns import Splits
from keras_lnl.data.tables.labels import Labels
from keras_lnl.data.tables.table import Table
from keras_lnl.errors import InputError


class Annotation(NamedTuple):
    """What one table row or one class directory says about an image.

    An image may have several annotations, and an annotation any number of labels.

    Attributes:
        image: The path below the source's root. For an embedded image, its stored name or "".
        split: None where the source does not say.
        table, row: Where the annotation is, unless it comes from a directory name.
        annotators, counts: Parallel to `labels`, or empty. See `Labels`.
        is_unlisted: True for an image that is merely there: no table lists it, and it is not
            beside class directories.
        is_pending: True for a row with neither labels nor an annotator, where others have one:
            a task that nobody has done yet.
    """

    image: str
    labels: tuple[str, ...]
    split: str | None
    table: Table | None = None
    row: int = 0
    annotators: tuple[str, ...] = ()
    counts: tuple[int, ...] = ()
    is_unlisted: bool = False
    is_pending: bool = False

    def make_error(self, problem: str) -> InputError:
        return self.table.make_error(self.row, problem) if self.table else InputError(problem)


@dataclass(frozen=True)
class AnnotatedImages:
    """A source before its images are decoded.

    Attributes:
        descriptions: For the user, one line about each table or set of class directories.
        embedded_column: The column of the tables that holds the images, if they are not files.
        table_labels: For each table that gives labels, the columns that hold them.
    """

    root: Path
    annotations: list[Annotation]
    descriptions: list[str]
    embedded_column: str | None = None
    table_labels: Mapping[Table, Labels] = field(default_factory=dict)


def build_annotations(
    table: Table, images: Sequence[str], labels: Labels, splits: Splits, default_split: str | None
) -> list[Annotation]:
    annotations = []
    voters = zip(labels.annotators or repeat(()), labels.counts or repeat(()), strict=False)
    annotator_cells = table.columns[labels.annotator_column] if labels.annotator_column else []
    has_annotators = any(annotator_cells)
    for row, (image, names, split) in enumerate(zip(images, labels.rows, splits.rows, strict=True)):
        if splits.column and not split:
            cell = table.columns[splits.column][row]
            if not all(map(is_unlabelled_name, set(names) - {"-1"})):
                raise table.make_error(row, f"{splits.column} is {cell!r}. Use train, val or test.")
            # A split such as "holdout" or "private" must not join the training set.
            split = None if is_unlabelled_name(cell) else "test"
        annotation = Annotation(image, names, split or default_split, table, row, *next(voters))
        if has_annotators and not names and not annotator_cells[row]:
            annotation = annotation._replace(is_pending=True)
        annotations.append(annotation)
    return annotations


def remove_unlabelled_markers(annotations: list[Annotation]) -> list[Annotation]:
    markers = find_unlabelled_markers({label for row in annotations for label in row.labels})
    return remove_labels(annotations, markers)


def remove_labels(annotations: list[Annotation], labels: set[str]) -> list[Annotation]:
    def filter_row(row: Annotation) -> Annotation:
        mask = [label not in labels for label in row.labels]
        return row._replace(
            labels=tuple(compress(row.labels, mask)),
            annotators=tuple(compress(row.annotators, mask)),
            counts=tuple(compress(row.counts, mask)),
        )

    return [row if labels.isdisjoint(row.labels) else filter_row(row) for row in annotations]


def check_same_labels(first: Annotation, second: Annotation) -> None:
    labels = first.labels[0], second.labels[0]
    if labels[0] != labels[1] and get_class_key(labels[0]) != get_class_key(labels[1]):
        raise make_conflict_error(first, second, *labels)


def make_conflict_error(
    first: Annotation, second: Annotation, first_value: str, second_value: str
) -> InputError:
    table = first.table
    if table is None or table is not second.table:
        where = f"in {table}, {table.describe_row(first.row)}" if table else "by its directory"
        advice = "Pass the one table to use instead of the directory, or remove the other."
    else:
        where, advice = f"on {table.describe_row(first.row)}", "Keep one of them."
        if first_value in first.labels:
            advice += (
                " Or pass --multi-label if repeated rows are an image's tags, or --no-multi-label "
                "if they are annotators' votes."
            )
    return second.make_error(
        f"{second.image!r} is listed as {second_value!r}, but as {first_value!r} {where}. {advice}"
    )
