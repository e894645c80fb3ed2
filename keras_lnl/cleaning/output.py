"""Writes the corrected data set: as a table, as a copy of its layout, or as class directories."""

import io
import json
import os
import re
import shutil
import warnings
from collections.abc import Mapping
from itertools import compress
from pathlib import Path, PurePosixPath
from urllib.parse import quote

import numpy as np
from PIL import Image, UnidentifiedImageError

from keras_lnl.cleaning.corrections import Corrections
from keras_lnl.cleaning.table_editors import CsvConverter, TableEditor, open_editor
from keras_lnl.cleaning.table_output import write_tables
from keras_lnl.data.images.decoding import ImageFile
from keras_lnl.data.images.file_names import has_image_suffix
from keras_lnl.data.label_encoding import UNLABELLED, format_labels
from keras_lnl.data.sources.annotations import AnnotatedImages, Annotation
from keras_lnl.data.split_names import get_path_split
from keras_lnl.data.tables.table import Table
from keras_lnl.data.tables.writer import write_table
from keras_lnl.errors import InputError
from keras_lnl.utils.console import progress_bar

_UNSAFE_IN_NAME = re.compile(r"^\.|[/\\\0]")

#: The path below the output directory of each image, by its split and row.
type NewPaths = dict[tuple[str, int], str]
type Splits = Mapping[str, Corrections]


def write_single_table(images: AnnotatedImages | None, splits: Splits, out: Path) -> None:
    """Writes the source's one table, in its own format or as CSV, by the suffix of `out`."""
    tables = list({row.table for row in images.annotations if row.labels}) if images else []
    if not images or len(tables) != 1 or (table := tables[0]) is None:
        raise InputError("The source is not a single table. Give --out a directory.")
    editor, suffix = open_editor(table, images.table_labels[table].columns), table.path.suffix
    formats = [suffix.lower()] * bool(editor) + [".csv"] * (not images.embedded_column)
    if out.suffix.lower() not in formats:
        choices = "".join(f", or a {each} file" for each in dict.fromkeys(formats))
        raise InputError(f"Cannot write {table} as {out.suffix}. Give --out a directory{choices}.")
    if not editor or out.suffix.lower() != suffix.lower():
        editor = CsvConverter(table)
    write_tables(images, splits, {table: (editor, out)})


def write_directory(images: AnnotatedImages | None, splits: Splits, out: Path) -> NewPaths:
    """Copies the source's layout if it can be written; else writes class directories, or tags."""
    out.mkdir()
    multi_label = splits["train"].index.multi_label
    if images:
        editors = {t: open_editor(t, labels.columns) for t, labels in images.table_labels.items()}
        depths = _find_class_depths(images.annotations)
        obstacle = _find_layout_obstacle(images, editors, depths)
        if multi_label and depths:
            obstacle = "class directories cannot hold several tags"
        if not obstacle:
            outputs = {
                table: (editor, out / _get_relative_path(table.path, images.root))
                for table, editor in editors.items()
                if editor
            }
            write_tables(images, splits, outputs)
            for class_list in {labels.class_list for labels in images.table_labels.values()}:
                if class_list:
                    _copy_file(class_list, out, _get_relative_path(class_list, images.root))
            if images.embedded_column:
                return {}
            return _copy_layout(images, splits, depths, out)
        form = "a new table" if multi_label else "class directories"
        warnings.warn(f"Writing {form}, because {obstacle}.", stacklevel=1)
    return _write_tag_table(splits, out) if multi_label else _write_class_directories(splits, out)


def _find_class_depths(annotations: list[Annotation]) -> dict[str, int | None]:
    """For each split that has class directories, the index of the class in an image's path."""
    candidates: dict[str, set[int]] = {}
    for row in annotations:
        if row.labels and not row.table:
            parts = row.image.split("/")[:-1]
            depths = {depth for depth, part in enumerate(parts) if part == row.labels[0]}
            candidates.setdefault(row.split or "train", depths).intersection_update(depths)
    return {split: min(depths, default=None) for split, depths in candidates.items()}


def _find_layout_obstacle(
    images: AnnotatedImages, editors: dict[Table, TableEditor | None], depths: dict[str, int | None]
) -> str | None:
    for table, editor in editors.items():
        if not editor:
            return f"the format of {table.path} cannot be written"
    if None in depths.values():
        return "the class directories are at several depths"
    for row in images.annotations:
        if row.table and _is_outside_root(row.image) and not images.embedded_column:
            return f"{row.image} is outside {images.root}"
        if row.labels and row.table and "train" in depths and row.split in (None, "train"):
            return "both a table and directories label the training set"
        is_held_out = row.labels and not row.table and row.split in ("val", "test")
        if is_held_out and not get_path_split(row.image):
            return "the splits are listed in separate files"
    return None


def _is_outside_root(image: str) -> bool:
    return Path(image).is_absolute() or ".." in image.split("/")


def _get_relative_path(path: Path, root: Path) -> str:
    relative = Path(os.path.relpath(path, root)).as_posix()
    return path.name if _is_outside_root(relative) else relative


def _copy_layout(
    images: AnnotatedImages, splits: Splits, depths: Mapping[str, int | None], out: Path
) -> NewPaths:
    rows = {
        image: (split, row)
        for split, each in splits.items()
        for row, image in enumerate(each.index.ids)
    }
    moves = {
        image: path
        for split, each in splits.items()
        for image, path in _plan_moves(each, depths.get(split)).items()
    }
    paths = dict.fromkeys(row.image for row in images.annotations)
    new_paths: NewPaths = {}
    with progress_bar("Copying images", len(paths)) as advance:
        # Moved images come last, so that no other image loses its name.
        for image in sorted(paths, key=moves.__contains__):
            advance(1)
            file, key = images.root / image, rows.get(image)
            if (key and splits[key[0]].removed[key[1]]) or not file.is_file():
                continue
            path = _copy_file(file, out, moves.get(image, image))
            new_paths |= {key: path} if key else {}
    return new_paths


def _plan_moves(corrections: Corrections, class_depth: int | None) -> dict[str, str]:
    """The new path of each image that changes its class directory."""
    index, moves = corrections.index, {}
    rows = np.flatnonzero(corrections.changed & ~corrections.removed)
    if class_depth is None:
        labels = format_labels(index.labels[rows], index.class_names)
        if any(
            old in index.ids[row].split("/")[:-1] for row, old in zip(rows, labels, strict=True)
        ):
            warnings.warn(
                "The table has the corrected labels, but relabelled images keep their paths, which "
                "name their old class. Read the output with --layout table.",
                stacklevel=1,
            )
        return {}
    # An unlabelled image may be at any depth, so it joins the shallowest image of its class.
    by_depth = sorted(zip(index.ids, index.labels, strict=True), key=lambda p: -p[0].count("/"))
    directories = {label: image.rpartition("/")[0] for image, label in by_depth}
    for row in rows:
        parts, label = index.ids[row].split("/"), corrections.labels[row]
        if index.labels[row] == UNLABELLED:
            parts = [directories[label], parts[-1]]
        else:
            parts[class_depth] = index.class_names[label]
        moves[index.ids[row]] = "/".join(parts)
    return moves


def _write_class_directories(splits: Splits, out: Path) -> NewPaths:
    new_paths: NewPaths = {}
    for split, each in splits.items():
        prefix = f"{split}/" * (len(splits) > 1)
        names = format_labels(each.labels, each.index.class_names)
        directories = [prefix + _escape_name(name or "unlabelled") for name in names]
        new_paths |= _copy_split(split, each, directories, out)
    return new_paths


def _write_tag_table(splits: Splits, out: Path) -> NewPaths:
    """Writes labels.csv, with a JSON list of tags for each image in the directory of its split."""
    new_paths: NewPaths = {}
    for split, each in splits.items():
        new_paths |= _copy_split(split, each, [split] * len(each.labels), out)
    tags = (compress(splits[s].index.class_names, splits[s].labels[row]) for s, row in new_paths)
    columns = {
        "path": new_paths.values(),
        "labels": [json.dumps(list(names), ensure_ascii=False) for names in tags],
        "split": [split for split, _ in new_paths],
    }
    write_table(out / "labels.csv", columns)
    return new_paths


def _copy_split(
    split: str, corrections: Corrections, directories: list[str], out: Path
) -> NewPaths:
    """Copies each image that is not removed into the directory of its row."""
    index, rows, new_paths = corrections.index, np.flatnonzero(~corrections.removed).tolist(), {}
    with progress_bar(f"Copying {split} images", len(rows)) as advance:
        for row, file in zip(rows, index.files.open_files(rows), strict=True):
            advance(1)
            if not isinstance(file, str | Path) or Path(file).is_file():
                name = _escape_name(_choose_file_name(str(index.ids[row]), file))
                new_paths[split, row] = _copy_file(file, out, f"{directories[row]}/{name}")
    return new_paths


def _escape_name(name: str) -> str:
    """Percent-encodes what would make `name` a hidden file or more than one path component."""
    return _UNSAFE_IN_NAME.sub(lambda match: quote(match[0], "").replace(".", "%2E"), name)


def _choose_file_name(image_id: str, file: ImageFile) -> str:
    name = image_id.rpartition("/")[2]
    if has_image_suffix(name) or not isinstance(file, io.BytesIO):
        return name
    try:
        return f"{name}.{str(Image.open(file).format).lower()}"
    except UnidentifiedImageError:
        return name


def _copy_file(file: ImageFile, out: Path, relative_path: str) -> str:
    """Copies `file` below `out`, numbering a name that is taken. Returns the path that it used."""
    requested = path = PurePosixPath(relative_path)
    number = 1
    while (out / path).exists():
        number += 1
        path = requested.with_stem(f"{requested.stem}-{number}")
    (out / path).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(file, str | Path):
        shutil.copyfile(file, out / path)
    else:
        file.seek(0)
        (out / path).write_bytes(file.read())
    return str(path)
