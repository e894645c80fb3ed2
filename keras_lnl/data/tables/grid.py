"""Finds the header in rows of cells, as people lay them out in a spreadsheet or a text file."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import batched, chain, islice
from pathlib import Path
from typing import Any

from keras_lnl.data.images.file_names import is_image_reference
from keras_lnl.data.tables.table import (
    LABEL_HEADERS,
    PATH_HEADERS,
    NotAnnotationsError,
    Table,
    normalize_header,
)

HEADER_SEARCH_ROWS = 50
_HEADER_GROUPS = [set(map(normalize_header, headers)) for headers in (PATH_HEADERS, LABEL_HEADERS)]
_WHOLE_FLOAT = re.compile(r"(0|-?[1-9][0-9]*)\.0")

NumberedRow = tuple[int, list[str]]


def find_named_header(rows: Sequence[list[str]], headers: Collection[str]) -> tuple[int, int]:
    """The score and index of the row above the data with most known or requested `headers`."""
    groups = [*_HEADER_GROUPS, *({normalize_header(header)} for header in headers)]
    best = (0, 0)
    for index, cells in enumerate(rows):
        if best[0] and any(map(is_image_reference, cells)):
            break
        keys = set(map(normalize_header, cells))
        score = sum(not keys.isdisjoint(group) for group in groups)
        if score > best[0] and (score > 1 or not _is_title_or_data(rows, index)):
            best = (score, index)
    return best


def _is_title_or_data(rows: Sequence[list[str]], index: int) -> bool:
    """A single known word may also be a title, or the class `target` in a row of data."""
    cells = rows[index]
    if _count_cells(cells) == 1:
        return get_usual_width(rows) > 1 and bool(cells[0].strip())
    follows_paths = any(is_image_reference(cell) for row in rows[: index + 1] for cell in row)
    follows_row = any(_count_cells(row) >= _count_cells(cells) for row in rows[:index])
    is_row = _starts_with_id(cells) and (follows_row or _has_recurring_cell(cells, rows))
    return follows_paths or is_row


def _has_recurring_cell(cells: list[str], rows: Sequence[list[str]]) -> bool:
    pairs = (pair for row in rows if row != cells for pair in zip(cells, row, strict=False))
    return any(cell == other and cell.strip() for cell, other in pairs)


def _starts_with_id(cells: list[str]) -> bool:
    return ("/" in cells[0] or any(map(str.isdigit, cells[0]))) and not cells[0].startswith(
        "Unnamed"
    )


def get_usual_width(rows: Iterable[list[str]]) -> int:
    """The most frequent number of non-empty cells in a row, the largest if several are."""
    counts = Counter(map(_count_cells, rows))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def build_grid_table(
    path: Path, rows: Iterable[NumberedRow], headers: Collection[str], **attributes: Any
) -> Table:
    """The table below the header. Titles above it, and empty rows and columns, are ignored."""
    rows = (row for row in rows if any(map(str.strip, row[1])))
    first_rows = list(islice(rows, HEADER_SEARCH_ROWS))
    if not first_rows:
        return Table(path, {}, [])
    start, header = find_data_start([cells for _, cells in first_rows], headers)
    width = len(header or max((cells for _, cells in first_rows[start:]), key=len))
    row_numbers: list[int] = []
    columns: list[list[str]] = [[] for _ in range(width)]
    table = Table(path, {}, row_numbers, has_header=header is not None, **attributes)
    # Transposing a batch at a time is several times faster than appending each cell.
    for batch in batched(chain(first_rows[start:], rows), 128):
        padded = []
        for number, cells in batch:
            if cells == header and width > 1:  # Concatenated files repeat the header.
                continue
            row_numbers.append(number)
            if any(map(str.strip, cells[width:])):
                problem = "more cells than the header. Quote text with separators."
                raise NotAnnotationsError(table.make_error(-1, problem))
            padded.append(cells + [""] * (width - len(cells)))
        for column, values in zip(columns, zip(*padded, strict=False), strict=False):
            column += values
    for index, column in enumerate(columns):
        name = header[index].strip() if header else str(index + 1)
        if (header and name) or any(map(str.strip, column)):
            while name in table.columns:  # `Table.find_column` reports the duplicate if it is used.
                name += " "
            table.columns[name], table.column_indices[name] = _restore_integers(column), index
    return table


def _restore_integers(cells: list[str]) -> list[str]:
    """pandas writes `1` as `1.0` in a column of integers that has missing values."""
    if not _WHOLE_FLOAT.fullmatch(next(filter(None, cells), "")):
        return cells
    integers = {cell: cell.removesuffix(".0") for cell in set(cells)}
    has_missing_integers = "" in integers and all(
        map(_WHOLE_FLOAT.fullmatch, integers.keys() - {""})
    )
    return [integers[cell] for cell in cells] if has_missing_integers else cells


def find_data_start(
    rows: list[list[str]], headers: Collection[str]
) -> tuple[int, list[str] | None]:
    """The index of the first data row, and the header if there is one."""
    score, index = find_named_header(rows, headers)
    if score:
        return index + 1, rows[index]
    width = get_usual_width(rows)
    for index, cells in enumerate(rows):
        if any(map(is_image_reference, cells)):
            # Some headers may be empty, as those of a pandas index are.
            has_header = index and _count_cells(rows[index - 1]) > max(1, width / 2)
            return index, rows[index - 1] if has_header else None
    index = next(i for i, cells in enumerate(rows) if _count_cells(cells) >= width)
    # With ids that have no extension, only its likeness to the other rows shows a row to be data.
    is_data = _has_recurring_cell(rows[index], rows) or _starts_with_id(rows[index])
    return (index, None) if is_data else (index + 1, rows[index])


def _count_cells(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
