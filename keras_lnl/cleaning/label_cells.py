"""Encodes labels as cells, in the way that a table already encodes its own."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from keras_lnl.cleaning.table_editors import Cells, TableEditor
from keras_lnl.data.label_normalization import get_class_key
from keras_lnl.data.sources.annotations import AnnotatedImages
from keras_lnl.data.tables.columns import parse_boolean
from keras_lnl.data.tables.list_cells import is_list_cell, parse_label_cell
from keras_lnl.data.tables.table import Table
from keras_lnl.errors import InputError


class ClassCells:
    """Copies a class's cells from a row of that class: a name, an index or one-hot columns."""

    def __init__(self, images: AnnotatedImages, editors: Mapping[Table, TableEditor]) -> None:
        self._labels, self._editors = images.table_labels, editors
        rows = {
            (each.labels[0], each.table): each.row
            for each in reversed(images.annotations)
            if each.table and len(each.labels) == 1
        }
        self._examples: dict[object, dict[Table, int]] = {}
        for (name, table), row in rows.items():
            self._examples.setdefault(get_class_key(name), {})[table] = row

    def encode_class(self, name: str, table: Table) -> Cells:
        columns, found = self._labels[table].columns, self._examples.get(get_class_key(name), {})
        for other in sorted(found, key=lambda other: other is not table):
            if other.path.suffix == table.path.suffix and self._labels[other].columns == columns:
                return self._editors[other].read_cells(found[other], columns)
        raise _make_missing_class_error(name, table)


class TagCells:
    """Builds the cells of one table for any set of tags."""

    def __init__(self, images: AnnotatedImages, table: Table, editor: TableEditor) -> None:
        self._table, self._labels, self._editor = table, images.table_labels[table], editor
        # The index or the column that stands for a name.
        self._codes = {get_class_key(name): code for code, name in self._labels.names.items()}
        self._flags: dict[tuple[str, bool], Any] = {}

    def encode_flag(self, name: str, value: bool) -> Cells:
        """The cell of a 0/1 column, which may be spelled `1`, `True` or `x`."""
        if (column := self._codes.get(get_class_key(name))) is None:
            raise _make_missing_class_error(name, self._table)
        if (column, value) not in self._flags:
            examples = (
                self._editor.read_cells(row, [other])[other]
                for other in (column, *self._labels.columns)
                for row, cell in enumerate(self._table.columns[other])
                if parse_boolean(cell) == value
            )
            self._flags[column, value] = next(examples, int(value))
        return {column: self._flags[column, value]}

    @cached_property
    def _list_example(self) -> Any:
        """The longest list as the file stores it, or None if no cell is a list."""
        rows, column = self._labels.rows, self._labels.columns[0]
        row = max(range(len(rows)), key=lambda row: len(rows[row]))
        text = self._table.columns[column][row]
        is_list = self._labels.delimiter or is_list_cell(text, parse_label_cell(text))
        if self._labels.form != "column" or not is_list:
            return None
        return self._editor.read_cells(row, [column])[column]

    @property
    def has_lists(self) -> bool:
        return self._list_example is not None

    def encode_list(self, names: Sequence[str]) -> Cells:
        items = [self._codes.get(get_class_key(name), name) for name in names]
        cell = _format_list(items, self._list_example, self._labels.delimiter)
        text = self._editor.encode_text(cell) if isinstance(cell, str) else cell
        return {self._labels.columns[0]: text}


def _format_list(items: list[str], example: Any, delimiter: str | None) -> Any:
    """`items` in the form of `example`: a list, Label Studio's choices, or the text of either."""
    if isinstance(example, dict):
        return {"choices": items}
    if isinstance(example, list):
        return list(map(int, items)) if all(type(each) is int for each in example) else items
    if delimiter and not is_list_cell(example, parse_label_cell(example)):
        return (delimiter + " " * (f"{delimiter} " in example)).join(items)
    try:
        return json.dumps(_format_list(items, json.loads(example), None), ensure_ascii=False)
    except ValueError:  # pandas writes a list with Python's quotes.
        return repr(items)


def _make_missing_class_error(name: str, table: Table) -> InputError:
    return InputError(
        f"Cannot write the label {name!r} to {table}, which has no row of that class. "
        "Merge the tables of the training set into one."
    )
