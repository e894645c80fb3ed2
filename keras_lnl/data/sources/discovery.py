"""Decides how a directory or a table file is to be read."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from keras_lnl.data.label_encoding import format_first_values
from keras_lnl.data.label_normalization import get_class_key
from keras_lnl.data.source_options import SourceOptions
from keras_lnl.data.sources.annotations import AnnotatedImages, Annotation
from keras_lnl.data.sources.class_directories import DirectoryLayout, read_directory_layout
from keras_lnl.data.sources.image_directory import Directory, scan_directory
from keras_lnl.data.sources.image_locator import ImageLocator
from keras_lnl.data.sources.table_search import (
    ANNOTATION_NAME,
    is_worth_reporting,
    read_all_tables,
    warn_of_ignored_tables,
)
from keras_lnl.data.sources.table_source import (
    TableAnnotations,
    read_table_annotations,
)
from keras_lnl.data.split_names import are_generic_names, parse_split
from keras_lnl.data.tables.reader import read_tables
from keras_lnl.data.tables.table import NotAnnotationsError
from keras_lnl.errors import InputError

_ANNOTATION_DIRECTORY = re.compile(r"(annotation|label|list|split|meta|metadata)s?", re.IGNORECASE)


class AmbiguousLayoutError(InputError):
    """Class directories and a table give different labels."""


def read_table_file(path: Path, options: SourceOptions) -> AnnotatedImages:
    """A table as a source. Its images are in `data_dir` or in its own directory."""
    roots = [options.data_dir, path.parent]
    if _ANNOTATION_DIRECTORY.fullmatch(path.absolute().parent.name):  # It is beside the images.
        roots.append(path.absolute().parent.parent)
    locators = [ImageLocator(root) for root in roots if root]
    readings, errors = [], []
    for table in read_tables(path, options.headers):
        try:
            split = parse_split(table.sheet)
            readings.append(
                read_table_annotations(table, locators, options, split, is_discovered=False)
            )
        except NotAnnotationsError as error:  # Other worksheets may hold notes.
            errors.append((table, error))
    if not readings:
        raise errors[0][1] if errors else InputError(f"{path} has no rows of data.")
    warn_of_ignored_tables([error for table, error in errors if is_worth_reporting(table, error)])
    return _combine_tables(readings, options)


def _combine_tables(readings: list[TableAnnotations], options: SourceOptions) -> AnnotatedImages:
    annotations = [row for reading in readings for row in reading.annotations]
    if options.unlabelled == "all" and not readings[0].embedded_column:
        paths = scan_directory(readings[0].root, thorough=False).images
        annotations += [Annotation(path, (), None, is_unlisted=True) for path in paths]
    return _combine(readings, annotations, [])


def discover_directory(root: Path, options: SourceOptions) -> AnnotatedImages:
    """Reads each split from its class directories or from the tables that list its images."""
    tree = scan_directory(root)
    prefers_directories = options.layout == "directories"
    layout = read_directory_layout(
        tree, options.class_names, is_literal=prefers_directories, allow_flat_splits=True
    )
    class_names = {directory.name for directory in layout.class_directories}
    has_classes = not layout.problem and len(class_names) > 1 and not are_generic_names(class_names)
    if options.data_dir and root.resolve() in options.data_dir.resolve().parents:
        has_classes = False  # The user has named one subdirectory as that of a table's images.
    locators = [ImageLocator(root, tree)]
    if options.data_dir and not has_classes:
        locators.insert(0, ImageLocator(options.data_dir))
    readings, errors = read_all_tables(tree, layout, locators, options, has_classes)
    split_lists = [reading for reading in readings if not reading.labels.columns]
    readings = [reading for reading in readings if reading.labels.columns]
    splits = {row.split for reading in readings for row in reading.annotations}
    has_rows = splits and (options.class_names or not splits <= {"val", "test"})
    if errors and not (has_rows or has_classes or (prefers_directories and class_names)):
        raise errors[0]
    warn_of_ignored_tables(errors)
    if not readings and not class_names and prefers_directories:
        layout = read_directory_layout(
            tree, options.class_names, is_literal=True, allow_flat_splits=False
        )
    if not readings and not layout.class_directories:
        raise InputError(layout.problem or _describe_missing_labels(tree))
    if any(reading.embedded_column or reading.root != root for reading in readings):
        if not has_classes or options.layout == "table":
            return _combine_tables(readings, options)
        if not prefers_directories:
            raise _make_layout_error(root, readings, class_names, "they hold different images")
        readings = []
    images = _merge_layouts(root, layout, readings, options)
    return images if prefers_directories else _apply_split_lists(images, split_lists)


def _apply_split_lists(images: AnnotatedImages, lists: list[TableAnnotations]) -> AnnotatedImages:
    """Gives images that have no split the one whose list, such as `test.txt`, names them."""
    listed = {row.image: row for reading in lists for row in reading.annotations}
    tables: dict[str, None] = {}
    annotations = list(images.annotations)
    for index, row in enumerate(annotations):
        if not row.split and row.image in listed:
            annotations[index] = row._replace(split=listed[row.image].split)
            tables[str(listed[row.image].table)] = None
    descriptions = [f"Splits from {', '.join(tables)}."] if tables else []
    return replace(images, annotations=annotations, descriptions=images.descriptions + descriptions)


def _merge_layouts(
    root: Path, layout: DirectoryLayout, readings: list[TableAnnotations], options: SourceOptions
) -> AnnotatedImages:
    """Takes the images of each split directory from its class directories or from the tables."""
    by_image = {row.image: row for row in layout.annotations}
    directory_rows: dict[str | None, list[Annotation]] = defaultdict(list)
    table_rows: dict[str | None, list[Annotation]] = defaultdict(list)
    for row in layout.annotations:
        directory_rows[row.split].append(row)
    default_split = "train" if "train" in directory_rows else None
    for reading in readings:
        for row in reading.annotations:
            if located := by_image.get(row.image):
                group = located.split
            else:
                group = row.split if row.split in directory_rows else default_split
            table_rows[group].append(row if row.split or not group else row._replace(split=group))

    annotations: list[Annotation] = []
    by_table = {reading.table: reading for reading in readings}
    for group in dict.fromkeys([*table_rows, *directory_rows]):
        rows = table_rows[group]
        tables = [by_table[table] for table in dict.fromkeys(row.table for row in rows) if table]
        if rows and _prefers_tables(root, rows, tables, directory_rows[group], by_image, options):
            annotations += _name_indices_by_directory(rows, by_image)
            # The images that no table lists keep a label only if the tables leave their split out.
            listed = {row.image for row in rows}
            keeps_labels = group is None and all(row.split in ("val", "test") for row in rows)
            unlisted = [row for row in directory_rows[group] if row.image not in listed]
            if not keeps_labels:
                unlisted = [row._replace(labels=(), is_unlisted=True) for row in unlisted]
            annotations += unlisted
        else:
            annotations += directory_rows[group]

    used_tables = {row.table for row in annotations}
    used = [reading for reading in readings if reading.table in used_tables]
    descriptions = []
    if directories := [row for row in annotations if row.labels and not row.table]:
        if layout.problem:
            raise InputError(layout.problem)
        descriptions.append(_describe_directories(root, layout, directories))
    if unused := [str(reading.table) for reading in readings if reading not in used]:
        descriptions.append(
            f"Not used, in favour of the class directories: {format_first_values(unused, 3)}."
        )
    images = {row.image for row in annotations}
    if ignored := [d.prefix for d in layout.ignored if images.isdisjoint(d.images)]:
        count = sum(len(d.images) for d in layout.ignored if d.prefix in ignored)
        warnings.warn(
            f"Leaving out {count:,} image(s) in {format_first_values(ignored)}: "
            "only the train, val and test directories are read.",
            stacklevel=1,
        )
    return _combine(used, annotations, descriptions, root)


def _prefers_tables(
    root: Path,
    rows: list[Annotation],
    tables: list[TableAnnotations],
    directory_rows: list[Annotation],
    by_image: dict[str, Annotation],
    options: SourceOptions,
) -> bool:
    """Whether the tables label a split, rather than its class directories."""
    sizes = Counter(row.labels[0] for row in directory_rows if row.labels)
    if len(sizes) < 2 or options.layout:
        return len(sizes) < 2 or options.layout == "table"
    located = [(by_image[row.image], row) for row in rows if row.image in by_image]
    pairs = [(a.labels[0], b.labels[0]) for a, b in located if a.labels and b.labels]
    if not pairs:
        return False
    keys = {(get_class_key(a), get_class_key(b)) for a, b in set(pairs)}
    directories, labels = (set(column) for column in zip(*keys, strict=True))
    if are_generic_names({name for name, _ in pairs}) and len(keys) > len(directories):
        return True
    shares_names = not labels.isdisjoint(map(get_class_key, sizes))
    is_renaming = len(keys) == len(directories) == len(labels) and not shares_names
    if is_renaming or all(a == b for a, b in keys):
        # They agree, so the tables matter only if they divide the images differently.
        return any((b.split or "train") != (a.split or "train") for a, b in located)
    if not shares_names:
        has_named_labels = any(
            not t.labels.is_inferred
            or ANNOTATION_NAME.search(t.table.path.stem)
            or t.annotations[0].split
            for t in tables
        )
        if not has_named_labels:
            return False
        if 2 * len(pairs) >= sum(sizes[name] for name in {name for name, _ in pairs}):
            return True
    labels_file = options.labels_file
    if labels_file and all(t.table.path.resolve() == labels_file.resolve() for t in tables):
        return False
    count = sum(get_class_key(a) != get_class_key(b) for a, b in pairs)
    raise _make_layout_error(root, tables, sizes, f"they differ for {count:,} image(s)")


def _name_indices_by_directory(
    rows: list[Annotation], by_image: dict[str, Annotation]
) -> list[Annotation]:
    """Names integer labels after the class directories, if they correspond one to one."""
    pairs = {(row.labels, by_image.get(row.image, row).labels) for row in rows if row.labels}
    names = dict(pairs)
    are_indices = all(len(labels) == 1 and labels[0].isdecimal() for labels in names)
    is_one_to_one = len(pairs) == len(names) == len(set(filter(None, names.values()))) > 1
    if not (are_indices and is_one_to_one) or are_generic_names(
        {name[0] for name in names.values()}
    ):
        return rows
    return [row._replace(labels=names.get(row.labels, ())) for row in rows]


def _make_layout_error(
    root: Path, readings: list[TableAnnotations], class_names: Collection[str], difference: str
) -> InputError:
    return AmbiguousLayoutError(
        f"The labels of {root} could be its class directories "
        f"({format_first_values(sorted(class_names), 3)}) "
        f"or the table {readings[0].table}, and {difference}. "
        "Choose with --layout directories or --layout table."
    )


def _combine(
    readings: list[TableAnnotations],
    annotations: list[Annotation],
    descriptions: list[str],
    root: Path | None = None,
) -> AnnotatedImages:
    tables: dict[str, list[str]] = defaultdict(list)
    for reading in readings:
        tables[reading.description].append(str(reading.table))
        if (reading.root, reading.embedded_column) != (
            readings[0].root,
            readings[0].embedded_column,
        ):
            raise InputError(
                f"The images of {readings[0].table} and of {reading.table} are stored separately. "
                "Pass one as the source, and the other as --val or --test."
            )
    for description, names in tables.items():
        more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
        descriptions.append(f"Table {', '.join(names[:3])}{more}: {description}.")
    if readings and readings[0].embedded_column:
        _check_one_configuration(readings)
    embedded_column = readings[0].embedded_column if readings else None
    labels = {reading.table: reading.labels for reading in readings}
    return AnnotatedImages(
        root or readings[0].root, annotations, descriptions, embedded_column, labels
    )


def _check_one_configuration(readings: list[TableAnnotations]) -> None:
    """A Hugging Face repository may hold several versions of a data set, one per directory."""
    directories: dict[str | None, Path] = {}
    for reading in readings:
        directory = reading.table.path.parent
        first = directories.setdefault(reading.annotations[0].split, directory)
        if first != directory:
            raise InputError(f"Both {first} and {directory} hold a data set. Pass one of them.")


def _describe_directories(root: Path, layout: DirectoryLayout, rows: list[Annotation]) -> str:
    images = {row.image for row in rows}
    used = [directory for directory in layout.class_directories if directory.images[0] in images]
    if hidden := [directory.prefix for directory in used if directory.name.startswith(".")]:
        warnings.warn(f"Reading the hidden {format_first_values(hidden)} as classes.", stacklevel=1)
    if empty := [d.prefix for d in layout.empty if not any(inner.tables for inner in d.walk())]:
        warnings.warn(
            f"Ignoring directories with no images in {root}: {format_first_values(empty)}.",
            stacklevel=1,
        )
    parents = dict.fromkeys(str(directory.path.parent) for directory in used)
    return f"Class directories in {', '.join(parents)}."


def _describe_missing_labels(tree: Directory) -> str:
    names = [directory.name for directory in tree.get_image_directories()]
    splits = [name for name in names if parse_split(name)]
    hint = f" If {format_first_values(splits)} are classes, pass --layout directories."
    return (
        f"{tree.path} has {len(tree.images):,} image(s), but no class directories and no table of "
        f"labels. Put each class in its own directory, as in {tree.path / 'cat' / '1.jpg'}, or add "
        f"a table with the columns path and label.{hint * (len(splits) > 1)}"
    )
