"""The labels of a table's rows, and the form in which the table stores them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from keras_lnl.data.label_encoding import format_first_values
from keras_lnl.data.tables.table import Table

type Form = Literal["column", "flags", "pairs", "annotators", "counts", "tags"]

_DESCRIPTIONS: dict[Form, str] = {
    "column": "column",
    "flags": "the 0/1 columns",
    "pairs": "the tag and its 0/1 value in columns",
    "annotators": "the annotators' columns",
    "counts": "the vote counts in columns",
    "tags": "the tags in columns",
}


@dataclass(frozen=True)
class Labels:
    """The labels of each row of a table: none, one, several tags or several votes.

    Attributes:
        columns: Where they are; `form` says how.
        is_inferred: True if neither a header nor the user named the column.
        counts: If the labels are votes, the number of votes for each, parallel to `rows`.
        annotators: If they are known, who gave each label, parallel to `rows`.
        image_column, split_column, annotator_column: The table's other columns, if it has them.
        names: The class that each index stands for or, in the form "flags", each column.
        class_list: The file that `names` is from.
        delimiter: What separates the labels in a cell, unless it holds a JSON or Python list.
    """

    rows: list[tuple[str, ...]]
    columns: list[str]
    form: Form = "column"
    is_inferred: bool = False
    counts: list[tuple[int, ...]] | None = None
    annotators: list[tuple[str, ...]] | None = None
    image_column: str | None = None
    split_column: str | None = None
    annotator_column: str | None = None
    names: Mapping[str, str] = field(default_factory=dict)
    class_list: Path | None = None
    delimiter: str | None = None

    def __str__(self) -> str:
        text = f"{_DESCRIPTIONS[self.form]} {format_first_values(self.columns)}"
        if self.class_list:
            text += f" (named by {self.class_list.name})"
        if self.annotator_column:
            text += f", annotators from column {self.annotator_column!r}"
        return text


def name_class_indices(table: Table, labels: Labels, names: dict[str, str]) -> Labels:
    """Replaces class indices by `names`. The index -1 means that a row has no label."""
    known = {name: name for name in names.values()} | names | {"-1": ""}
    named = {}
    for row in dict.fromkeys(labels.rows):
        if unknown := [label for label in row if label not in known]:
            raise table.make_error(
                labels.rows.index(row),
                f"{unknown[0]!r} is not the index of one of {len(names):,} classes.",
            )
        # Among votes, an empty label keeps the others aligned with their annotators and counts.
        named[row] = tuple(known[label] for label in row if known[label] or labels.counts)
    if labels.form == "flags":
        names = {column: known.get(index, index) for column, index in labels.names.items()}
    return replace(labels, rows=[named[row] for row in labels.rows], names=names)
