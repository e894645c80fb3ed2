"""From a source's annotations to one reader per split."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keras_lnl.data.images.file_index import DiskFiles, ImageFileIndex, ImageFiles
from keras_lnl.data.label_encoding import UNLABELLED, encode_labels
from keras_lnl.data.label_normalization import (
    is_unlabelled_name,
    merge_spellings,
    warn_of_unlabelled,
)
from keras_lnl.data.source_options import SourceOptions
from keras_lnl.data.sources.annotations import (
    AnnotatedImages,
    Annotation,
    check_same_labels,
    make_conflict_error,
    remove_unlabelled_markers,
)
from keras_lnl.data.sources.label_kinds import (
    LabelKind,
    choose_label_kind,
    collect_tags,
    collect_votes,
)
from keras_lnl.data.split_names import HELD_OUT_SPLITS, get_path_split
from keras_lnl.errors import InputError


def build_split_readers(
    source: AnnotatedImages, options: SourceOptions
) -> dict[str, ImageFileIndex]:
    """One reader per split that has labels, with a row per image in the order of `annotations`."""
    annotations = remove_unlabelled_markers(source.annotations)
    has_pairs = any(labels.form == "pairs" for labels in source.table_labels.values())
    kind = "tags" if has_pairs else choose_label_kind(annotations, options)
    _warn_of_null_votes(source, annotations)
    merged = annotations if source.embedded_column else _merge_annotations(annotations, kind)
    labelled_splits = {row.split or "train" for row in merged if row.labels}
    if not labelled_splits:
        raise InputError(f"None of the {len(merged):,} images in {source.root} has a label.")
    kept: dict[str, list[Annotation]] = defaultdict(list)
    left_out: dict[str, list[Annotation]] = defaultdict(list)
    for row in merged:
        split = row.split or "train"
        is_kept = row.labels or (split in labelled_splits and _keeps_empty_row(row, kind, options))
        (kept if is_kept else left_out)[split].append(row)
    # Of a source that is read for scoring, the training set is used only if there is no other.
    is_used = not options.class_names or list(kept) == ["train"]
    images = [row.image for s, rows in left_out.items() if is_used or s != "train" for row in rows]
    can_add = kind != "tags" and options.unlabelled == "auto"
    can_add = can_add and any(map(_is_training_image, left_out["train"]))
    hint = " To train on those that no table lists, pass --set unlabelled=all." * can_add
    warn_of_unlabelled(len(images), images, hint)
    return {
        split: replace(
            _build_reader(source, rows, annotations, kind),
            left_out_ids=tuple(row.image for row in left_out[split] if row.image),
        )
        for split, rows in kept.items()
    }


def _warn_of_null_votes(source: AnnotatedImages, annotations: Sequence[Annotation]) -> None:
    """R writes NA for a missing vote, so its columns of annotators have no empty cell."""
    tables = {
        table
        for table, labels in source.table_labels.items()
        if labels.form == "annotators" and min(map(len, labels.rows)) == len(labels.columns)
    }
    names = {label for row in annotations if row.table in tables for label in row.labels}
    if words := sorted(names & {"NA", "N/A", "n/a", "nan", "NaN", "<NA>", "NULL"}):
        warnings.warn(
            f"Reading {words[0]!r} as a class. If it means no vote, leave those cells empty.",
            stacklevel=1,
        )


def _keeps_empty_row(row: Annotation, kind: LabelKind, options: SourceOptions) -> bool:
    """Whether an image without labels stays: as one with no tags, or as an unlabelled one."""
    if kind == "tags":
        is_listed = bool(row.table) and not row.is_pending
        return is_listed and (row.split in HELD_OUT_SPLITS or _is_training_image(row))
    if options.unlabelled == "none" or not _is_training_image(row):
        return False
    # A table may list a subset of its directory on purpose.
    directories = row.image.split("/")[:-1]
    is_marked = not row.is_unlisted or any(map(is_unlabelled_name, directories))
    return is_marked or options.unlabelled == "all"


def _is_training_image(row: Annotation) -> bool:
    """A competition's unlabelled test images may be known as such by their directory alone."""
    return row.split in (None, "train") and get_path_split(row.image) not in HELD_OUT_SPLITS


def _merge_annotations(annotations: list[Annotation], kind: LabelKind) -> list[Annotation]:
    """The first labelled annotation of each image. Its others must have the same split."""
    merged: dict[str, Annotation] = {}
    repeat_count = 0
    for annotation in annotations:
        first = merged.setdefault(annotation.image, annotation)
        if first is annotation:
            continue
        if first.labels and annotation.labels:
            if kind == "classes":
                check_same_labels(first, annotation)
                repeat_count += first.table is annotation.table
            if first.split and annotation.split and first.split != annotation.split:
                raise make_conflict_error(first, annotation, first.split, annotation.split)
        kept, other = (
            (first, annotation) if first.labels or not annotation.labels else (annotation, first)
        )
        is_complete = kept.split or not other.split
        merged[annotation.image] = kept if is_complete else kept._replace(split=other.split)
    if repeat_count:
        warnings.warn(f"Ignoring {repeat_count:,} row(s) that repeat an earlier one.", stacklevel=1)
    return list(merged.values())


def _build_reader(
    source: AnnotatedImages,
    images: Sequence[Annotation],
    all_annotations: Sequence[Annotation],
    kind: LabelKind,
) -> ImageFileIndex:
    """`images` has one annotation for each row. Votes and tags are also in the others."""
    files, ids = _index_files(source, images)
    annotations, rows = images, list(range(len(images)))
    if kind != "classes" and not source.embedded_column:
        row_by_id = dict(zip(ids.tolist(), rows, strict=True))
        annotations = [row for row in all_annotations if row.labels and row.image in row_by_id]
        rows = [row_by_id[row.image] for row in annotations]
    spellings = merge_spellings(label for row in annotations for label in row.labels)
    indices, names = encode_labels(spellings.values())
    class_indices = dict(zip(spellings, indices.tolist(), strict=True))
    if kind == "tags":
        tags = collect_tags(annotations, rows, class_indices, (len(ids), len(names)))
        return ImageFileIndex(files, ids, tags, names)
    if kind == "classes":
        labels = [class_indices[row.labels[0]] if row.labels else UNLABELLED for row in images]
        return ImageFileIndex(files, ids, np.array(labels, np.int64), names)
    votes = collect_votes(annotations, rows, class_indices, ids)
    majority = votes.compute_majority(len(ids))
    return ImageFileIndex(files, ids, majority, names, votes if votes.has_several_voters else None)


def _index_files(
    source: AnnotatedImages, annotations: Sequence[Annotation]
) -> tuple[ImageFiles, np.ndarray]:
    """The files and their ids."""
    ids = np.array([row.image for row in annotations], object)
    # Only what messages and streaming need is kept, so that the tables' text can be freed.
    tables = {row.table: None for row in annotations}
    table_indices = {table: index for index, table in enumerate(tables)}
    origins = np.array([table_indices[row.table] for row in annotations])
    if source.embedded_column:
        from keras_lnl.data.tables.parquet import EmbeddedFiles

        paths = [table.path for table in tables if table]
        rows = np.array([row.row for row in annotations])
        files = EmbeddedFiles(paths, source.embedded_column, origins, rows)
        return files, np.arange(len(ids)) if len(set(ids) - {""}) < len(ids) else ids
    units = [f"{table.path.name}, {table.row_unit}" if table else "" for table in tables]
    numbers = np.array([row.table.row_numbers[row.row] if row.table else 0 for row in annotations])
    return DiskFiles(source.root, ids, np.array(units, object)[origins], numbers), ids
