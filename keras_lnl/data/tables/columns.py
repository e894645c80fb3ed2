"""Decides which columns of a table hold the images and the splits."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import chain

from keras_lnl.data.images.file_names import is_image_reference
from keras_lnl.data.images.storage import sample_evenly
from keras_lnl.data.label_encoding import format_first_values, get_comparison_key
from keras_lnl.data.split_names import parse_split
from keras_lnl.data.tables.list_cells import parse_label_cell
from keras_lnl.data.tables.table import (
    LABEL_HEADERS,
    PATH_HEADERS,
    NotAnnotationsError,
    Table,
    normalize_header,
)
from keras_lnl.errors import InputError

_SPLIT_HEADERS = ("split", "set", "subset", "partition", "data set", "usage", "phase")
# The splits for false and for true.
SPLIT_FLAGS = {
    **dict.fromkeys(["is valid", "is val", "is validation"], ("train", "val")),
    **dict.fromkeys(["is train", "is training", "is training image"], ("test", "train")),
    "is test": ("train", "test"),
}
_BOOLEANS: dict[object, bool] = {
    **dict.fromkeys([1, "true", "yes", "y", "x"], True),
    **dict.fromkeys([0, "false", "no", "n", ""], False),
}
_DEFAULT_SUBSET = {"default": "train"}
SAMPLE_SIZE = 50


@dataclass(frozen=True)
class Splits:
    """The split of each row of a table, or None, and the column that gives them, if any."""

    rows: list[str | None]
    column: str | None = None


def parse_boolean(cell: str) -> bool | None:
    return _BOOLEANS.get(get_comparison_key(cell))


def get_requested_column(table: Table, header: str, option: str) -> str:
    if column := header if header in table.columns else table.find_column([header]):
        return column
    raise NotAnnotationsError(
        f"{table} has no column {header!r} for {option}. "
        f"Its columns are {format_first_values(table.columns, 20)}."
    )


def has_distinct_values(cells: Sequence[str]) -> bool:
    """Whether a column could be ids. A few repeated rows are tolerated."""
    return len(set(cells)) >= 0.9 * len(cells)


def choose_image_column(
    table: Table,
    find_image: Callable[[str, int], object],
    requested: str | None,
    label_columns: Collection[str],
) -> str | None:
    """The column that refers to most images, preferring known headers. None if no column does.

    Args:
        find_image: Given a cell and its row, returns the image or images, or a false value.
    """
    rows = sample_evenly(len(table), SAMPLE_SIZE)
    if requested:
        cells = table.columns[requested]
        return requested if any(find_image(cells[row], row) for row in rows) else None
    labels = table.find_columns([*LABEL_HEADERS, *label_columns])
    named = [name for name in table.find_columns(PATH_HEADERS) if name not in labels]
    unnamed = [name for name in table.columns if name not in (*named, *labels)]
    with_suffix = find_path_columns(table)
    # An `id` is often the number of a task, and images may be numbered too.
    reliable = [name for name in named if not normalize_header(name).endswith("id")]
    candidates = [*reliable, *with_suffix, *named]
    distinct = (n for n in unnamed if n.strip() and has_distinct_values(table.columns[n]))
    images = {}
    for name in chain(dict.fromkeys(candidates), distinct):
        cells = table.columns[name]
        images[name] = [cells[row].strip() and find_image(cells[row], row) for row in rows]
        if name in named and name in (*reliable, *with_suffix) and all(images[name]):
            return table.find_column([name])
    counts = {name: sum(map(bool, found)) for name, found in images.items()}
    best = [name for name in counts if counts[name] == max(counts.values()) > 0]
    best = [name for name in best if name in (*reliable, *with_suffix)] or best
    if not best or (best[0] not in (*named, *with_suffix) and counts[best[0]] < len(rows) / 2):
        return None
    if best[0] not in reliable and any(images[name] != images[best[0]] for name in best):
        raise InputError(
            f"In {table}, the images could be in any of the columns {format_first_values(best)}. "
            "Choose one with --path-column."
        )
    return best[0]


def find_path_columns(table: Table) -> list[str]:
    """The columns in which most cells end in an image extension."""
    rows = sample_evenly(len(table), SAMPLE_SIZE)
    return [
        name
        for name, cells in table.columns.items()
        if 2 * sum(is_image_reference(cells[row]) for row in rows) > len(rows)
    ]


def read_splits(table: Table, excluded: Collection[str | None]) -> Splits:
    """The splits in a column of split names, whatever its header, or in a flag like `is_valid`."""
    named = table.find_columns(_SPLIT_HEADERS)
    known = {*named, *table.find_columns(LABEL_HEADERS)}
    others = [name for name in table.columns if name not in known]
    for name in [name for name in (*named, *others) if name not in excluded]:
        cells = table.columns[name]
        # The first test spares a pass over each of hundreds of tag columns.
        if name not in named and (set(cells[:SAMPLE_SIZE]) <= {"0", "1"} or len(set(cells)) > 10):
            continue
        values = {cell: " ".join(parse_label_cell(cell)) for cell in set(cells)}
        splits = {
            cell: parse_split(value, strict=name not in named) for cell, value in values.items()
        }
        found = set(splits.values())
        if name in named:
            is_split = any(found) or (normalize_header(name) == "split" and any(cells))
        else:
            is_split = "train" in found and len(found) > 1 and None not in found
        if is_split:
            # CVAT calls the subset of a task that has none "default".
            return Splits([splits[cell] or _DEFAULT_SUBSET.get(cell) for cell in cells], name)
    for header, choices in SPLIT_FLAGS.items():
        if (flag := table.find_column([header])) and (flags := parse_flags(table.columns[flag])):
            return Splits([choices[value] for value in flags], flag)
    return Splits([None] * len(table))


def parse_flags(cells: list[str]) -> list[bool] | None:
    values = {}
    for cell in set(cells):
        if (value := parse_boolean(cell)) is None:
            return None
        values[cell] = value
    return [values[cell] for cell in cells] if any(map(str.strip, values)) else None
