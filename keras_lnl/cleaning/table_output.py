"""Applies corrections to the tables of a source."""

import json
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np

from keras_lnl.cleaning.corrections import Corrections
from keras_lnl.cleaning.label_cells import ClassCells, TagCells
from keras_lnl.cleaning.table_editors import Cells, Edits, TableEditor
from keras_lnl.data.images.file_index import ImageFileIndex
from keras_lnl.data.label_encoding import UNLABELLED
from keras_lnl.data.label_normalization import get_class_key
from keras_lnl.data.sources.annotations import AnnotatedImages, Annotation
from keras_lnl.data.tables.table import LABEL_HEADERS, Table
from keras_lnl.utils.console import log_message

#: For each table, the annotations of each row of a split.
type Groups = dict[Table, dict[int, list[Annotation]]]


def write_tables(
    images: AnnotatedImages,
    splits: Mapping[str, Corrections],
    outputs: Mapping[Table, tuple[TableEditor, Path]],
) -> None:
    """Writes each table to its path."""
    editors = {table: editor for table, (editor, _) in outputs.items()}
    class_cells = ClassCells(images, editors)
    writers = {t: _TableWriter(images, t, editor, class_cells) for t, editor in editors.items()}
    for corrections in splits.values():
        groups = _group_annotations(images, corrections.index)
        for table, by_row in groups.items():
            for row, annotations in by_row.items() if table in writers else ():
                writers[table].edit_image(corrections, row, annotations)
        # An unlabelled image that no table lists goes into the first table of its split.
        listed = {row for by_row in groups.values() for row in by_row}
        if first := next((table for table in groups if table in writers), None):
            example = next(iter(groups[first].values()))[0]
            for row in np.flatnonzero(corrections.changed & ~corrections.removed).tolist():
                if row not in listed:
                    writers[first].add_image(corrections, row, example)
    for table, (editor, path) in outputs.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        editor.write_file(path, writers[table].edits)


def _group_annotations(images: AnnotatedImages, index: ImageFileIndex) -> Groups:
    from keras_lnl.data.tables.parquet import EmbeddedFiles

    keys, files = index.ids.tolist(), index.files
    if isinstance(files, EmbeddedFiles):
        paths = np.array(files.paths)[files.file_indices]
        keys = list(zip(paths, files.file_rows.tolist(), strict=True))
    rows = {key: row for row, key in enumerate(keys)}
    groups: Groups = defaultdict(lambda: defaultdict(list))
    for each in images.annotations:
        key = (each.table.path, each.row) if images.embedded_column and each.table else each.image
        if each.table and key in rows:
            groups[each.table][rows[key]].append(each)
    return groups


class _TableWriter:
    """Collects the edits of one table."""

    def __init__(
        self, images: AnnotatedImages, table: Table, editor: TableEditor, class_cells: ClassCells
    ) -> None:
        self._table, self._editor, self._class_cells = table, editor, class_cells
        self._labels, self._tag_cells = images.table_labels[table], TagCells(images, table, editor)
        self.edits = Edits()
        # No one of these columns could hold the result, so they stay beside a new one.
        if self._labels.form in ("annotators", "counts", "tags"):
            is_taken = table.find_columns(LABEL_HEADERS)
            name = "consensus" if is_taken else "labels" if self._labels.form == "tags" else "label"
            while name in table.columns:
                name += "_new"
            self.edits.new_column = name
            log_message(
                f"The corrected labels of {table.path.name} are in the new column {name!r}."
            )

    def edit_image(self, corrections: Corrections, row: int, annotations: list[Annotation]) -> None:
        table_rows, edits = [each.row for each in annotations], self.edits.rows
        if corrections.removed[row]:
            edits.update(dict.fromkeys(table_rows, ()))
        elif self.edits.new_column:
            edits.update(dict.fromkeys(table_rows, (self._encode_image(corrections, row),)))
        elif corrections.index.multi_label:
            if corrections.changed[row]:
                self._edit_tags(corrections, row, annotations)
        elif corrections.index.votes is not None:
            if corrections.resolved[row] and corrections.labels[row] != UNLABELLED:
                self._keep_consensus(corrections, row, annotations)
        elif corrections.changed[row]:
            edits.update(dict.fromkeys(table_rows, (self._encode_image(corrections, row),)))

    def add_image(self, corrections: Corrections, row: int, example: Annotation) -> None:
        """Adds a row in the split of `example`."""
        image_column, split_column = self._labels.image_column, self._labels.split_column
        cells = self._editor.read_cells(example.row, [split_column] if split_column else [])
        cells[str(image_column)] = self._editor.encode_text(corrections.index.ids[row])
        self.edits.new_rows.append(cells | self._encode_image(corrections, row))

    def _encode_image(self, corrections: Corrections, row: int) -> Cells:
        """The cells that give all of an image's labels in one row."""
        names, label = corrections.index.class_names, corrections.labels[row]
        if label.ndim:
            tags = list(compress(names, label))
        else:
            tags = [] if label == UNLABELLED else [names[label]]
        if column := self.edits.new_column:
            text = json.dumps(tags, ensure_ascii=False) if label.ndim else "".join(tags)
            return {column: self._editor.encode_text(text)}
        if label.ndim or (self._labels.counts and self._tag_cells.has_lists):
            return self._tag_cells.encode_list(tags)
        return self._class_cells.encode_class(tags[0], self._table)

    def _keep_consensus(
        self, corrections: Corrections, row: int, annotations: list[Annotation]
    ) -> None:
        """One row stays, with the consensus.

        It loses its annotator, who would otherwise seem never to err, unless the table has one
        vote for each image and this one is unchanged.
        """
        key = get_class_key(corrections.index.class_names[corrections.labels[row]])
        agreeing = [each for each in annotations if list(map(get_class_key, each.labels)) == [key]]
        cells = {} if agreeing else self._encode_image(corrections, row)
        if self._labels.annotator_column and (cells or self._has_several_votes):
            cells = cells | {self._labels.annotator_column: None}
        self.edits.rows.update((each.row, ()) for each in annotations)
        self.edits.rows[(agreeing or annotations)[0].row] = [cells]

    @cached_property
    def _has_several_votes(self) -> bool:
        column = self._labels.image_column
        has_repeats = column and len(set(self._table.columns[column])) < len(self._table)
        return bool(has_repeats or self._labels.counts)

    def _edit_tags(self, corrections: Corrections, row: int, annotations: list[Annotation]) -> None:
        names, tags = corrections.index.class_names, corrections.labels[row]
        changed = np.flatnonzero(tags != corrections.index.labels[row])
        edits, first = self.edits.rows, annotations[0].row
        if self._labels.form == "flags":
            flags = [self._tag_cells.encode_flag(names[i], bool(tags[i])) for i in changed]
            cells = {column: value for flag in flags for column, value in flag.items()}
            edits.update((each.row, [cells]) for each in annotations)
        elif self._tag_cells.has_lists:
            edits.update((each.row, [self._encode_image(corrections, row)]) for each in annotations)
        else:  # A row for each tag
            keys = set(map(get_class_key, compress(names, tags)))
            kept = {a.row for a in annotations if keys.intersection(map(get_class_key, a.labels))}
            edits.update((each.row, ()) for each in annotations if each.row not in kept)
            added = [
                self._class_cells.encode_class(names[i], self._table) for i in changed if tags[i]
            ]
            # An image with no tags keeps one empty row.
            empty = [] if tags.any() else [dict.fromkeys(self._labels.columns)]
            edits[first] = [{}] * (first in kept) + added + empty
