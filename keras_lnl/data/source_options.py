"""The user's choices of how a source is to be read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from keras_lnl.errors import InputError, make_unknown_choice_error

LAYOUTS = ("directories", "table")
UNLABELLED_CHOICES = ("auto", "all", "none")
#: The arguments of `make_options`, which are also settings of a run.
OPTION_KEYS = (
    *("data_dir", "path_column", "label_column", "layout"),
    *("annotator_column", "multi_label", "unlabelled"),
)

OptionalPath = str | Path | None


@dataclass(frozen=True)
class SourceOptions:
    """How to interpret a source. See `make_options`.

    Attributes:
        class_names: The training classes, if the source is a validation or test set.
        labels_file: The table that will replace the labels, which may contradict the source.
    """

    data_dir: Path | None = None
    path_column: str | None = None
    label_columns: tuple[str, ...] = ()
    layout: str | None = None
    annotator_column: str | None = None
    multi_label: bool | None = None
    unlabelled: str = "auto"
    class_names: Sequence[str] = ()
    labels_file: Path | None = None

    @property
    def headers(self) -> list[str]:
        headers = (self.path_column, *self.label_columns, self.annotator_column)
        return [header for header in headers if header]


def make_options(
    *,
    data_dir: OptionalPath = None,
    path_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    layout: str | None = None,
    annotator_column: str | None = None,
    multi_label: bool | None = None,
    unlabelled: str = "auto",
    labels_file: OptionalPath = None,
) -> SourceOptions:
    """Checks the options. An empty string is the same as None.

    Args:
        data_dir: A local copy of a named set, or the directory that a table's paths start from.
        path_column, annotator_column: A table's columns, if their headers are unusual.
        label_column: Likewise; or several columns, one for each annotator, class or tag.
        layout: "directories" or "table", where class directories and a table disagree.
        multi_label: Whether an image's labels are tags or else votes. None detects it.
        unlabelled: Which images without a label join the training set: "auto" for those that the
            source presents as such, "all" also for those that its tables do not list, or "none".
        labels_file: The table for `apply_labels`. Inside the source, it may contradict its labels.
    """
    if layout and layout not in LAYOUTS:
        raise make_unknown_choice_error("layout", layout, LAYOUTS)
    if unlabelled not in UNLABELLED_CHOICES:
        raise make_unknown_choice_error("value of `unlabelled`", unlabelled, UNLABELLED_CHOICES)
    columns = [label_column] if isinstance(label_column, str) else label_column or ()
    if annotator_column and annotator_column in (path_column, *columns):
        raise InputError(f"--annotator-column {annotator_column!r} is also named for another role.")
    return SourceOptions(
        Path(data_dir).expanduser() if data_dir else None,
        path_column or None,
        tuple(dict.fromkeys(filter(None, columns))),
        layout or None,
        annotator_column or None,
        multi_label,
        unlabelled,
        labels_file=Path(labels_file).expanduser() if labels_file else None,
    )
