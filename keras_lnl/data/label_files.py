"""Reads the file or directory of `--labels`, whose ids are not yet joined to a data set."""

import io
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from keras_lnl.data.id_index import IdIndex, find_id_column, find_row_number_column
from keras_lnl.data.source_options import SourceOptions
from keras_lnl.data.sources.annotations import Annotation, build_annotations
from keras_lnl.data.sources.discovery import discover_directory
from keras_lnl.data.sources.image_directory import scan_directory
from keras_lnl.data.sources.table_search import find_table_files
from keras_lnl.data.sources.table_source import get_table_split
from keras_lnl.data.split_names import get_path_split, parse_split
from keras_lnl.data.tables.class_lists import apply_class_list
from keras_lnl.data.tables.columns import Splits, parse_boolean, read_splits
from keras_lnl.data.tables.label_columns import drop_absent_vote_columns, read_labels
from keras_lnl.data.tables.labels import Labels
from keras_lnl.data.tables.reader import read_tables, read_text
from keras_lnl.data.tables.table import LABEL_HEADERS, NotAnnotationsError, Table
from keras_lnl.errors import InputError


@dataclass(frozen=True, eq=False)
class LabelFile:
    """Annotations whose `image` is an id as the file spells it, or "" if it has no ids."""

    annotations: list[Annotation]
    table_labels: Mapping[Table, Labels]
    description: str

    @property
    def is_run_output(self) -> bool:
        return any(map(_is_run_output, self.table_labels))

    def read_flags(self, header: str) -> np.ndarray:
        """For each annotation, 0 or 1 from the column `header`, or -1 if it has no such column."""
        flags = {
            table: _parse_flag_column(table, column)
            for table in self.table_labels
            if (column := table.find_column([header]))
        }
        values = [flags[a.table][a.row] if a.table in flags else -1 for a in self.annotations]
        return np.array(values, np.int8)


def _parse_flag_column(table: Table, column: str) -> list[bool | None]:
    cells = table.columns[column]
    values = {cell: parse_boolean(cell) for cell in set(cells)}
    flags = [values[cell] for cell in cells]
    if None in values.values():
        row = flags.index(None)
        raise table.make_error(row, f"{column} is {cells[row]!r}. Use 0 or 1.")
    return flags


def _is_run_output(table: Table) -> bool:
    """Whether it is a run's labels.csv or the report's download."""
    return bool(table.find_columns(["confirmed", "flagged"]))


def read_label_file(path: Path, options: SourceOptions, id_index: IdIndex) -> LabelFile:
    files = [path]
    if path.is_dir():
        tree = scan_directory(path)
        if tree.images:
            with warnings.catch_warnings(action="ignore"):
                images = discover_directory(path, options)
            return LabelFile(images.annotations, images.table_labels, str(path))
        files = list(find_table_files(tree))
    parts, errors = [], []
    for file in files:
        try:
            tables = read_tables(file, options.headers)
        except NotAnnotationsError as error:
            tables = []
            errors.append(error)
        for table in tables:
            split = get_table_split(table, path) if path.is_dir() else parse_split(table.sheet)
            try:
                parts.append(_read_table(table, options, id_index, split))
            except NotAnnotationsError as error:
                errors.append(error)
    if not parts:
        raise errors[0] if errors else InputError(f"{path} has no rows of data.")
    return LabelFile(
        [annotation for part in parts for annotation in part.annotations],
        {table: labels for part in parts for table, labels in part.table_labels.items()},
        parts[0].description if len(parts) == 1 else str(path),
    )


def _read_table(
    table: Table, options: SourceOptions, id_index: IdIndex, split: str | None
) -> LabelFile:
    # The options may be for the source's table, whose columns a run's own tables do not have.
    if _is_run_output(table):
        columns = options.label_columns
        is_present = len(columns) == 1 and table.find_columns(columns)
        options = replace(
            options, label_columns=columns if is_present else (), annotator_column=None
        )
    if id_index.has_votes:
        options = drop_absent_vote_columns(table, options)
    table = _restore_empty_rows(table, id_index.image_count)
    splits = read_splits(table, options.headers)
    id_column = find_id_column(table, options.path_column, options.label_columns, id_index)
    is_one_column = len(table.columns) == 1 and not table.embedded_columns
    if is_one_column and not (options.label_columns or table.find_column(LABEL_HEADERS)):
        # Its first row could be a header or a label.
        raise NotAnnotationsError(f"{table} has no header row with 'label'. Add that row.")
    labels = read_labels(table, options, id_column, [splits.column])
    _check_tag_pairs(table, labels, options)
    labels = apply_class_list(table, labels, table.path.parent)
    if id_column is None:
        used_columns = [*labels.columns, labels.annotator_column, splits.column]
        id_column = find_row_number_column(table, used_columns, id_index)
    ids = table.columns[id_column] if id_column is not None else [""] * len(table)
    if id_column is not None and "" in (stripped := list(map(str.strip, ids))):
        raise table.make_error(
            stripped.index(""), "the id is empty. Fill it in, or remove the row."
        )
    if splits.column is None:
        path_splits = {image: get_path_split(image.replace("\\", "/")) for image in set(ids)}
        if "train" in path_splits.values() and len(set(path_splits.values())) > 1:
            splits = Splits([path_splits[image] for image in ids])
    annotations = build_annotations(table, ids, labels, splits, split)
    join = "in row order" if id_column is None else f"joined on column {id_column!r}"
    return LabelFile(annotations, {table: labels}, f"{labels} of {table}, {join}")


def _restore_empty_rows(table: Table, image_count: int) -> Table:
    """In a CSV of one column with a line for each image, an empty line is an empty label."""
    if not table.separator or len(table.columns) != 1 or len(table) >= image_count:
        return table
    lines = io.StringIO(read_text(table.path), newline="").readlines()
    header = len(lines) - image_count
    filled = [
        n for n, line in enumerate(lines[: table.row_numbers[0] - 1], 1) if line.strip('" \r\n')
    ]
    if filled[-1:] != [header]:
        return table
    [(name, cells)] = table.columns.items()
    cell_by_line = dict(zip(table.row_numbers, cells, strict=True))
    numbers = range(header + 1, len(lines) + 1)
    return replace(
        table, columns={name: [cell_by_line.get(n, "") for n in numbers]}, row_numbers=numbers
    )


def _check_tag_pairs(table: Table, labels: Labels, options: SourceOptions) -> None:
    """In any other reading, the 0 and 1 beside a tag would be taken for class indices."""
    if not (column := table.find_column(["tag"])) or labels.columns == [column]:
        return
    if options.multi_label and labels.form == "column":
        _parse_flag_column(table, labels.columns[0])
    if not options.multi_label and (labels.form == "pairs" or _is_run_output(table)):
        raise InputError(
            f"{table} has a row for each image and tag, but the source has one label for each "
            "image. Pass --multi-label."
        )
