"""The table model that every file type is read into."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from keras_lnl.data.tables.writer import from_text
from keras_lnl.errors import InputError

# In order of preference.
PATH_HEADERS = (
    *("path", "file path", "image path", "file name", "file", "image", "img", "image name"),
    *("image file", "img path", "photo", "picture", "image id", "id"),
)
LABEL_HEADERS = (
    *("label", "class", "category", "class name", "labels", "target", "suggested", "label name"),
    *("category name", "choice", "ground truth", "class id", "class index", "label id"),
)


class NotAnnotationsError(InputError):
    """A file that cannot be parsed, or in which no image column or label column is found."""


class NoImagesError(NotAnnotationsError):
    """A table with no column that refers to the images."""


class NoLabelsError(NotAnnotationsError):
    """A table with no column that could be labels."""


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of text. An empty string is a missing value, and a list is in JSON.

    Attributes:
        row_numbers: For messages, the number of each row in the file, counted in `row_unit`s.
        has_header: False if the columns are named by their number from 1.
        sheet: The worksheet's name, if the workbook has several.
        class_names: For a column of class indices, the names that the file stores.
        embedded_columns: The columns of encoded images, which are not in `columns`.
        separator: The delimiter, if the file is CSV or the like.
        column_indices: In a grid of cells, the index of each column.
    """

    path: Path
    columns: dict[str, list[str]]
    row_numbers: Sequence[int]
    row_unit: str = "line"
    has_header: bool = True
    sheet: str = ""
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    embedded_columns: tuple[str, ...] = ()
    separator: str = ""
    column_indices: dict[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __str__(self) -> str:
        return f"{self.path}, sheet {self.sheet!r}" if self.sheet else str(self.path)

    def describe_row(self, row: int) -> str:
        return f"{self.row_unit} {self.row_numbers[row]}"

    def make_error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self}, {self.describe_row(row)}: {problem}")

    def find_columns(self, headers: Iterable[str]) -> list[str]:
        """The columns that have one of `headers`, in that order, ignoring case and separators."""
        names = defaultdict(list)
        for name in self.columns:
            names[normalize_header(name)].append(name)
        return [name for header in headers for name in names[normalize_header(header)]]

    def find_column(self, headers: Iterable[str]) -> str | None:
        """The column with the first of `headers` that occurs, which must occur once."""
        for header in headers:
            if names := self.find_columns([header]):
                if len(names) > 1:
                    raise InputError(f"{self} has two columns called {names[0]!r}. Rename one.")
                return names[0]
        return None


def normalize_header(header: str) -> str:
    return re.sub(r"[\s_#-]", "", header).casefold()


def format_cell(value: Any) -> str:
    """The text of a typed value from a workbook, JSON or Parquet."""
    if isinstance(value, str):
        return from_text(value)
    if value is None or value != value:
        return ""
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def build_table(path: Path, records: Iterable[Mapping[str, Any]], **attributes: Any) -> Table:
    """A table with one row per record. A nested object gives columns named `parent.key`."""
    columns: dict[str, list[str]] = {}

    def append_values(record: Mapping[str, Any], prefix: str, row: int) -> None:
        for key, value in record.items():
            # Label Studio's JSON-MIN has one choice as text, and several as {"choices": [...]}.
            if isinstance(value, dict) and value.keys() != {"choices"}:
                append_values(value, f"{prefix}{key}.", row)
            else:
                column = columns.setdefault(prefix + key, [])
                column += [""] * (row - len(column))
                column[row:] = [format_cell(value)]

    row_count = 0
    for row_count, record in enumerate(records, 1):
        append_values(record, "", row_count - 1)
    for column in columns.values():
        column += [""] * (row_count - len(column))
    defaults: dict[str, Any] = {"row_numbers": range(1, row_count + 1), "row_unit": "record"}
    return Table(path, columns, **defaults | attributes)
