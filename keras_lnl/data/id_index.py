"""Joins the rows of a label table to the rows of a data set."""

import warnings
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from keras_lnl.data.dataset import Dataset
from keras_lnl.data.images.path_index import PathIndex, get_directory_names
from keras_lnl.data.label_encoding import format_first_values, get_comparison_key
from keras_lnl.data.sources.annotations import (
    Annotation,
)
from keras_lnl.data.split_names import HELD_OUT_SPLITS
from keras_lnl.data.tables.columns import (
    choose_image_column,
    find_path_columns,
    has_distinct_values,
)
from keras_lnl.data.tables.table import PATH_HEADERS, Table
from keras_lnl.errors import InputError


class IdIndex:
    """Finds the training row of an id as a table spells it."""

    def __init__(self, dataset: Dataset, held_out_ids: Iterable[object]) -> None:
        self.has_files = dataset.ids.dtype.kind not in "iu"
        self.has_votes = dataset.votes is not None
        self._ids = list(map(str, dataset.ids.tolist()))
        self._rows: dict[str, int | None] = dict.fromkeys(dataset.skipped)
        if self.has_files:  # The row numbers of arrays restart in each split.
            self._rows |= dict.fromkeys(map(str, held_out_ids))
        self._rows |= {image: row for row, image in enumerate(self._ids)}
        self._training_index, self._index = PathIndex(self._ids), PathIndex(list(self._rows))

    @property
    def image_count(self) -> int:
        return len(self._ids)

    def has_all(self, ids: Iterable[str]) -> bool:
        return all(image in self._rows for image in ids)

    def find_ids(
        self, reference: str, split: str | None = None, directories: Collection[str] = ()
    ) -> list[str]:
        if reference in self._rows:
            return [reference]
        index = self._training_index if split == "train" else self._index
        ids = index.find_paths(reference, directories)
        if len(ids) != 1:  # Among namesakes, the training image; else one that was left out.
            other = self._index if split == "train" else self._training_index
            ids = other.find_paths(reference, directories) or ids
        return ids

    def find_rows(
        self, annotations: list[Annotation], is_required: np.ndarray, path: Path
    ) -> list[int | None]:
        """The row of each annotation, or None. Only a required one is reported if it has none."""
        if not any(annotation.image for annotation in annotations):
            return self._number_rows(annotations, is_required, path)
        directories = get_directory_names(annotation.image for annotation in annotations)
        training_images = {row.image for row in annotations if row.split not in HELD_OUT_SPLITS}
        rows: list[int | None] = [None] * len(annotations)
        unknown = []
        for index, annotation in enumerate(annotations):
            image, split = annotation.image, annotation.split
            if split in HELD_OUT_SPLITS:  # The source may have been read without these splits.
                is_exact = self.has_files and image not in training_images
                rows[index] = self._rows.get(image) if is_exact else None
                continue
            ids = self.find_ids(image, split, directories)
            # In a source's own table, which lists every image, the label may name the directory.
            if (
                len(ids) > 1
                and annotation.table
                and annotation.labels
                and len(annotations) >= len(self._ids)
            ):
                ids = self.find_ids(f"{annotation.labels[0]}/{image}", split)
            elif not ids and path.is_dir():  # The image may be in another class directory there.
                ids = self.find_ids(image.rpartition("/")[2], split)
            if image not in self._rows:  # An image that has a row of its own is only a namesake.
                ids = [each for each in ids if each not in training_images]
            if len(ids) == 1:
                rows[index] = self._rows[ids[0]]
            elif is_required[index]:
                unknown.append((annotation, ids))
        # If other rows match, the table is for this data set, and these files have been deleted.
        if self.has_files and any(row is not None for row in rows):
            if deleted := [annotation.image for annotation, ids in unknown if not ids]:
                warnings.warn(
                    f"Ignoring {len(deleted):,} row(s) of {path} for images that are not in the "
                    f"source: {format_first_values(deleted, 3)}.",
                    stacklevel=1,
                )
            unknown = [(annotation, ids) for annotation, ids in unknown if ids]
        if unknown:
            annotation, ids = unknown[0]
            hint = (
                f"It could be {format_first_values(ids, 2)}"
                if ids
                else f"Ids look like {self._ids[0]!r}"
            )
            raise annotation.make_error(
                f"no training image has the id {annotation.image!r} "
                f"({len(unknown):,} such row(s)). {hint}."
            )
        return rows

    def _number_rows(
        self, annotations: list[Annotation], is_required: np.ndarray, path: Path
    ) -> list[int | None]:
        indices = [
            index for index, row in enumerate(annotations) if row.split not in HELD_OUT_SPLITS
        ]
        required = [index for index in indices if is_required[index]]
        for candidates in (range(len(annotations)), indices, required):
            if len(candidates) == len(self._ids):
                rows = {index: row for row, index in enumerate(candidates)}
                return [rows.get(index) for index in range(len(annotations))]
        raise InputError(
            f"{path} has {len(indices):,} labels for {len(self._ids):,} images. "
            "Give one per image, or add an `id` column."
        )


def find_id_column(
    table: Table, path_column: str | None, label_columns: Collection[str], id_index: IdIndex
) -> str | None:
    if requested := table.find_column([path_column] if path_column else []):
        return requested
    if (name := table.find_column(["id"])) and id_index.has_all(table.columns[name]):
        return name
    name = choose_image_column(table, lambda cell, _: id_index.find_ids(cell), None, label_columns)
    if name is None:  # Its ids are then reported as unknown.
        paths = find_path_columns(table) if id_index.has_files else []
        return table.find_column([*paths, *(() if table.embedded_columns else PATH_HEADERS)])
    return name


def find_row_number_column(
    table: Table, used_columns: list[str | None], id_index: IdIndex
) -> str | None:
    """For a table with no recognised ids: an index column of row numbers, or None for row order.

    Any other column that could be ids is an error, since the table may be sorted by it.
    """
    # Arrays have no files, so for them a file name is only a note.
    notes = [] if id_index.has_files else find_path_columns(table)
    for name, cells in table.columns.items():
        if name in (*used_columns, *notes) or not has_distinct_values(cells) or "" in cells:
            continue
        keys = list(map(get_comparison_key, cells))
        if any(isinstance(key, float) and not key.is_integer() for key in keys):
            continue
        if not id_index.has_files and all(id_index.find_ids(cell) for cell in cells):
            return name
        is_counter = keys in (list(range(len(keys))), list(range(1, len(keys) + 1)))
        if not is_counter or (
            id_index.has_files and name.strip() not in ("", "index", "Unnamed: 0")
        ):
            raise InputError(
                f"Column {name!r} of {table} could be ids, but {cells[0]!r} is not the id of a "
                "training image. Correct the ids, or remove the column to take labels in row order."
            )
    return None
