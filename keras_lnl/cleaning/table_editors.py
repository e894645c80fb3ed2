"""Rewrites a table with some rows removed and some cells replaced, and the rest as it was."""

import csv
import io
import json
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from keras_lnl.data.tables.reader import JSON_LINES_SUFFIXES, read_text
from keras_lnl.data.tables.table import Table
from keras_lnl.data.tables.writer import as_text, write_table
from keras_lnl.errors import InputError

type Cells = dict[str, Any]


@dataclass
class Edits:
    """The changes to a table. A value of None empties a cell.

    Attributes:
        rows: By row index, the cells to replace in each copy of the row; none to remove it.
        new_rows: Rows to append, which are empty apart from these cells.
        new_column: A column of text to append.
    """

    rows: dict[int, Sequence[Cells]] = field(default_factory=dict)
    new_rows: list[Cells] = field(default_factory=list)
    new_column: str | None = None

    def expand_rows(self, rows: range) -> list[tuple[int, Cells]]:
        """The index of each copy of `rows` to write, with its replaced cells."""
        return [(row, cells) for row in rows for cells in self.rows.get(row, ({},))]


class TableEditor(ABC):
    @abstractmethod
    def read_cells(self, row: int, columns: Sequence[str]) -> Cells:
        """The cells as the file stores them, for use in `Edits`."""

    @abstractmethod
    def write_file(self, path: Path, edits: Edits) -> None: ...

    def encode_text(self, text: str) -> str:
        """`text` as the file is to store it, for use in `Edits`."""
        return text


def open_editor(table: Table, label_columns: Collection[str]) -> TableEditor | None:
    """An editor that keeps the format of `table`, or None if there is none for it."""
    suffix = table.path.suffix.lower()
    if table.separator:
        return _DelimitedEditor(table)
    if suffix in JSON_LINES_SUFFIXES:
        editor = _JsonLinesEditor(table)
        records = (editor.parse_row(row)[0] for row in range(len(table)))
        return editor if _has_top_level_keys(table, list(records), label_columns) else None
    if suffix == ".json":
        content = json.loads(read_text(table.path))
        return _JsonEditor(content) if _has_top_level_keys(table, content, label_columns) else None
    if suffix == ".parquet":
        import pyarrow.parquet as pq

        is_top_level = set(label_columns) <= set(pq.read_schema(table.path).names)
        return _ParquetEditor(table.path) if is_top_level else None
    return None


def _has_top_level_keys(table: Table, records: Any, columns: Collection[str]) -> bool:
    return (
        isinstance(records, list)
        and len(records) == len(table)
        and all(
            isinstance(record, dict) and (name in record or not table.columns[name][row])
            for row, record in enumerate(records)
            for name in columns
        )
    )


@dataclass(frozen=True)
class CsvConverter(TableEditor):
    """Writes the parsed columns of a table of any format as CSV."""

    table: Table

    def read_cells(self, row: int, columns: Sequence[str]) -> Cells:
        return {name: self.table.columns[name][row] for name in columns}

    def write_file(self, path: Path, edits: Edits) -> None:
        rows = edits.expand_rows(range(len(self.table)))
        originals = self.table.columns
        if edits.new_column:
            originals = originals | {edits.new_column: [""] * len(self.table)}
        columns = {
            name: [cells.get(name, values[row]) for row, cells in rows]
            + [cells.get(name) for cells in edits.new_rows]
            for name, values in originals.items()
        }
        write_table(path, columns, header=self.table.has_header)


class _LineEditor(TableEditor):
    """Edits a text file. The lines of every other row stay the same, byte for byte."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.lines = io.StringIO(read_text(table.path), newline="").readlines()

    @abstractmethod
    def parse_row(self, row: int) -> tuple[Any, int]:
        """The row's content, and the number of lines that it spans."""

    @abstractmethod
    def format_row(self, content: Any, cells: Cells) -> str:
        """The text of `content`, or of an empty row if None, with `cells` replaced."""

    def write_file(self, path: Path, edits: Edits) -> None:
        lines = list(self.lines)
        newline = _get_line_ending(lines[0]) or "\n"
        for row, copies in edits.rows.items():
            content, line_count = self.parse_row(row)
            start = self.table.row_numbers[row] - 1
            ending = _get_line_ending(lines[start + line_count - 1])
            original = "".join(lines[start : start + line_count]).removesuffix(ending)
            texts = [self.format_row(content, cells) if cells else original for cells in copies]
            text = newline.join(texts) + ending if texts else ""
            lines[start : start + line_count] = [text] + [""] * (line_count - 1)
        if edits.new_rows and lines[-1] and not _get_line_ending(lines[-1]):
            lines.append(newline)
        lines += [self.format_row(None, cells) + newline for cells in edits.new_rows]
        with self.table.path.open("rb") as file:
            encoding = "utf-8-sig" if file.read(len(BOM_UTF8)) == BOM_UTF8 else "utf-8"
        path.write_text("".join(lines), encoding, errors="backslashreplace", newline="")


def _get_line_ending(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


class _DelimitedEditor(_LineEditor):
    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self.column_indices = dict(table.column_indices)

    def encode_text(self, text: str) -> str:
        return as_text(text)

    def write_file(self, path: Path, edits: Edits) -> None:
        if edits.new_column:
            self._add_column(edits.new_column)
        super().write_file(path, edits)

    def _add_column(self, name: str) -> None:
        index = self.column_indices[name] = max(self.column_indices.values()) + 1
        if not self.table.has_header:
            return
        above = self.lines[: self.table.row_numbers[0] - 1]
        header = next(
            line for line in reversed(above) if line.strip(self.table.separator + '" \r\n')
        )
        cells = next(csv.reader([header], delimiter=self.table.separator, skipinitialspace=True))
        if len(cells) < index:
            raise InputError(
                f"Cannot add a column to {self.table}: its header spans several lines."
            )
        extended = self.format_row(cells, {name: name}) + _get_line_ending(header)
        self.lines = [extended if line == header else line for line in self.lines]

    def parse_row(self, row: int) -> tuple[list[str], int]:
        lines = (self.lines[i] for i in range(self.table.row_numbers[row] - 1, len(self.lines)))
        reader = csv.reader(lines, delimiter=self.table.separator, skipinitialspace=True)
        return next(reader), reader.line_num

    def read_cells(self, row: int, columns: Sequence[str]) -> Cells:
        cells = dict(enumerate(self.parse_row(row)[0]))
        return {name: cells.get(self.table.column_indices[name], "") for name in columns}

    def format_row(self, content: list[str] | None, cells: Cells) -> str:
        content = list(content or [""] * (max(self.column_indices.values()) + 1))
        for name, value in cells.items():
            index = self.column_indices[name]
            content += [""] * (index + 1 - len(content))
            content[index] = value
        csv.writer(text := io.StringIO(), delimiter=self.table.separator).writerow(content)
        return text.getvalue().removesuffix("\r\n")


class _JsonLinesEditor(_LineEditor):
    def parse_row(self, row: int) -> tuple[Cells, int]:
        return dict(json.loads(self.lines[self.table.row_numbers[row] - 1])), 1

    def read_cells(self, row: int, columns: Sequence[str]) -> Cells:
        return {name: self.parse_row(row)[0].get(name) for name in columns}

    def format_row(self, content: Cells | None, cells: Cells) -> str:
        return json.dumps((content or {}) | cells, ensure_ascii=False)


@dataclass(frozen=True)
class _JsonEditor(TableEditor):
    records: list[Cells]

    def read_cells(self, row: int, columns: Sequence[str]) -> Cells:
        return {name: self.records[row].get(name) for name in columns}

    def write_file(self, path: Path, edits: Edits) -> None:
        rows = edits.expand_rows(range(len(self.records)))
        records = [self.records[row] | cells for row, cells in rows] + edits.new_rows
        text = json.dumps(records, ensure_ascii=False, indent=2) + "\n"
        path.write_text(text, "utf-8", errors="backslashreplace")


class _ParquetEditor(TableEditor):
    """Keeps the types, the metadata and embedded images, and holds one row group at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.columns: dict[str, list[Any]] = {}

    def read_cells(self, row: int, columns: Sequence[str]) -> Cells:
        import pyarrow.parquet as pq

        if unread := [name for name in columns if name not in self.columns]:
            self.columns |= pq.read_table(self.path, columns=unread).to_pydict()
        return {name: self.columns[name][row] for name in columns}

    def write_file(self, path: Path, edits: Edits) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        with self.path.open("rb") as source, path.open("wb") as destination:
            schema = (file := pq.ParquetFile(source)).schema_arrow
            if edits.new_column:
                schema = schema.append(pa.field(edits.new_column, pa.string()))
            try:
                with pq.ParquetWriter(destination, schema) as writer:
                    rows = range(0)
                    for index in range(file.num_row_groups):
                        group = file.read_row_group(index)
                        rows = range(rows.stop, rows.stop + len(group))
                        writer.write_table(_edit_row_group(group, rows, edits))
                    if edits.new_rows:
                        writer.write_table(pa.Table.from_pylist(edits.new_rows, schema))
            except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
                raise InputError(
                    f"The corrections do not fit the column types of {self.path} ({error}). "
                    "Give --out a .csv file."
                ) from error


def _edit_row_group(group: Any, rows: range, edits: Edits) -> Any:
    import pyarrow as pa

    copies = edits.expand_rows(rows)
    group = group.take(pa.array([row - rows.start for row, _ in copies], pa.int64()))
    if edits.new_column:
        group = group.append_column(edits.new_column, pa.nulls(len(group), pa.string()))
    for name in {name for _, cells in copies for name in cells}:
        pairs = zip(copies, group[name].to_pylist(), strict=True)
        column_field = group.schema.field(name)
        column = pa.array([cells.get(name, old) for (_, cells), old in pairs], column_field.type)
        group = group.set_column(group.schema.get_field_index(name), column_field, column)
    return group
