"""Reads the annotations in one table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from keras_lnl.data.images.path_index import get_directory_names
from keras_lnl.data.label_encoding import format_first_values
from keras_lnl.data.source_options import SourceOptions
from keras_lnl.data.sources.annotations import Annotation, build_annotations
from keras_lnl.data.sources.image_locator import ImageLocator
from keras_lnl.data.split_names import HELD_OUT_SPLITS, parse_split
from keras_lnl.data.tables.class_lists import apply_class_list
from keras_lnl.data.tables.columns import (
    choose_image_column,
    find_path_columns,
    get_requested_column,
    read_splits,
)
from keras_lnl.data.tables.label_columns import drop_absent_vote_columns, read_labels
from keras_lnl.data.tables.labels import Labels
from keras_lnl.data.tables.table import (
    PATH_HEADERS,
    NoImagesError,
    NoLabelsError,
    Table,
)
from keras_lnl.errors import InputError


@dataclass(frozen=True, eq=False)
class TableAnnotations:
    """One table's annotations.

    Attributes:
        description: The columns that were used, for the user.
        labels: With no `columns` if the table only lists the images of a split.
        is_class_map: True if it could instead map class ids to names, as in `id,name`.
    """

    table: Table
    root: Path
    annotations: list[Annotation]
    description: str
    labels: Labels
    is_class_map: bool = False
    embedded_column: str | None = None


def get_table_split(table: Table, root: Path) -> str | None:
    """The split in the name of the table's worksheet, file or directories below `root`."""
    directories = (
        table.path.parent.relative_to(root).parts if table.path.is_relative_to(root) else ()
    )
    names = [table.sheet, table.path.stem, *reversed(directories)]
    return next(filter(None, map(parse_split, names)), None)


def read_table_annotations(
    table: Table,
    locators: Sequence[ImageLocator],
    options: SourceOptions,
    split: str | None,
    *,
    is_discovered: bool,
) -> TableAnnotations:
    """Reads `table` with the first of `locators` that has its images.

    Args:
        split: For rows to which no column gives one.
        is_discovered: True if the table was found in a directory, and not named as the source.
    """
    name_split = split or parse_split(table.path.stem)
    if name_split in HELD_OUT_SPLITS or options.class_names or options.labels_file:
        options = drop_absent_vote_columns(table, options)
    if table.embedded_columns:
        return _read_embedded(table, locators[-1].root, options, split)
    splits = read_splits(table, options.headers)
    locator, image_column = _find_image_column(
        table, locators, options, [s or name_split for s in splits.rows]
    )
    try:
        labels = read_labels(table, options, image_column, [splits.column])
    except NoLabelsError:
        if not (is_discovered and (split or splits.column)):
            raise
        labels = Labels([()] * len(table), [], is_inferred=True)
    # The integers in a CSV source are its class names, which stored runs rely on.
    if is_discovered or table.path.suffix.lower() not in (".csv", ".tsv", ".tab"):
        labels = apply_class_list(table, labels, locators[-1].root)
    labels = replace(labels, image_column=image_column, split_column=splits.column)
    references = table.columns[image_column]
    has_distinct_labels = len({row for row in labels.rows if len(row) < 2}) == len(table) > 1
    is_class_map = has_distinct_labels and not (split or image_column in find_path_columns(table))
    base, directories = locator.get_base(table), get_directory_names(references)
    images = []
    found: dict[tuple[str, str | None], str] = {}  # With votes or tags, rows repeat an image.
    for row, (reference, names) in enumerate(zip(references, labels.rows, strict=True)):
        if not reference.strip():
            raise table.make_error(row, "the path is empty. Fill it in, or remove the row.")
        hint = splits.rows[row] or name_split
        if (reference, hint) in found:
            images.append(found[reference, hint])
            continue
        paths = locator.find_paths(reference, base, hint, directories)
        if len(paths) == 1:
            found[reference, hint] = paths[0]
        if len(paths) > 1 and names:  # The same file name in several class directories.
            inside = locator.find_paths(f"{names[0]}/{reference.strip()}", base, hint, directories)
            paths = inside if len(inside) == 1 else paths
        if len(paths) > 1:
            raise table.make_error(
                row,
                f"{reference!r} could be any of {format_first_values(paths, 3)}. "
                "Choose their directory with --data-dir, or list full paths.",
            )
        # A missing file keeps its row, so that it is reported with the other unreadable files.
        images.append(paths[0] if paths else locator.get_literal_path(reference, base))
    annotations = build_annotations(table, images, labels, splits, split)
    description = _describe_columns(image_column, labels, splits.column)
    if not table.path.is_relative_to(locator.root):
        description += f"; images in {locator.root}"
    return TableAnnotations(table, locator.root, annotations, description, labels, is_class_map)


def _describe_columns(image_column: str, labels: Labels, split_column: str | None) -> str:
    text = f"images from column {image_column!r}, labels from {labels}"
    return f"{text}, splits from column {split_column!r}" if split_column else text


def _find_image_column(
    table: Table, locators: Sequence[ImageLocator], options: SourceOptions, splits: list[str | None]
) -> tuple[ImageLocator, str]:
    if options.path_column:
        named = [get_requested_column(table, options.path_column, "--path-column")]
    else:
        named = find_path_columns(table) or table.find_columns(PATH_HEADERS)

    def has_exact_paths(locator: ImageLocator) -> bool:
        base = locator.get_base(table)
        cells = (cell for name in named for cell in table.columns[name][:100])
        return any(locator.find_exact_path(cell, base) for cell in cells)

    def find_paths(locator: ImageLocator, cell: str, row: int) -> list[str]:
        return locator.find_paths(cell, locator.get_base(table), splits[row], set())

    requested = named[0] if options.path_column else None
    for locator in sorted(locators, key=lambda locator: not has_exact_paths(locator)):
        column = choose_image_column(
            table, partial(find_paths, locator), requested, options.label_columns
        )
        if column is not None:
            return locator, column
    if named:
        raise NoImagesError(
            f"{table} lists images such as {table.columns[named[0]][0]!r}, and none is in "
            f"{' or '.join(str(locator.root) for locator in locators)}. "
            "Pass the directory that has them as --data-dir."
        )
    raise NoImagesError(
        f"{table} has no column of image paths among {format_first_values(table.columns, 10)}. "
        "Name the columns with --path-column and --label-column."
    )


def _read_embedded(
    table: Table, root: Path, options: SourceOptions, split: str | None
) -> TableAnnotations:
    columns = {name.removesuffix(".bytes"): name for name in table.embedded_columns}
    requested = [options.path_column] if options.path_column in columns else []
    chosen = requested or [name for name in columns if name in PATH_HEADERS] or list(columns)
    if len(chosen) > 1:
        raise InputError(
            f"In {table}, the images could be in any of the columns {format_first_values(chosen)}. "
            "Choose one with --path-column."
        )
    splits = read_splits(table, options.headers)
    name_columns = [
        *table.find_columns([f"{chosen[0]}.path", *PATH_HEADERS]),
        *find_path_columns(table),
    ]
    labels = read_labels(table, options, None, [*name_columns, splits.column])
    names = next(
        (table.columns[n] for n in name_columns if all(table.columns[n])), [""] * len(table)
    )
    annotations = build_annotations(table, names, labels, splits, split)
    description = _describe_columns(chosen[0], labels, splits.column)
    return TableAnnotations(
        table, root, annotations, description, labels, embedded_column=columns[chosen[0]]
    )
