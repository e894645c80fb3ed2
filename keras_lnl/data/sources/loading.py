"""From a SOURCE, as typed on the command line, to its data sets."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from keras_lnl.data.dataset import Dataset, Source
from keras_lnl.data.images.decoding import Size, resize_images
from keras_lnl.data.images.file_index import UnreadableFilesError
from keras_lnl.data.images.split_reader import ArraySplitReader, LoadOptions, SplitReader
from keras_lnl.data.label_encoding import format_first_values
from keras_lnl.data.source_options import OptionalPath, SourceOptions, make_options
from keras_lnl.data.sources import local_benchmarks, web_benchmarks
from keras_lnl.data.sources.annotations import AnnotatedImages
from keras_lnl.data.sources.discovery import (
    AmbiguousLayoutError,
    discover_directory,
    read_table_file,
)
from keras_lnl.data.sources.npz import read_header_side, read_npz
from keras_lnl.data.sources.split_preparation import (
    check_compatible,
    check_two_classes,
    prepare_held_out_set,
    prepare_training_set,
)
from keras_lnl.data.sources.split_readers import build_split_readers
from keras_lnl.data.sources.tfds import find_prepared_directory, read_tfds
from keras_lnl.data.tables.reader import TABLE_SUFFIXES
from keras_lnl.errors import InputError, make_unknown_choice_error
from keras_lnl.utils.console import log_message

NAMED_SOURCES = ("digits", "cifar10", "cifar100", "fashion_mnist", "clothing1m", "webvision")
MAX_IMAGE_SIZE = 4096
_SPLIT_PREFERENCE = {"val": ("val", "test", "train"), "test": ("test", "val", "train")}


def get_source_kind(source: str | Path) -> Literal["named", "tfds", "directory", "table", "npz"]:
    """The type of a source. A name takes precedence over a directory, which is `./name`."""
    if source in NAMED_SOURCES:
        return "named"
    if str(source).startswith("tfds:"):
        return "tfds"
    path = Path(source).expanduser()
    if source and path.is_dir():
        return "directory"
    if path.is_file() and path.suffix.lower() in (*TABLE_SUFFIXES, ".npz"):
        return "npz" if path.suffix.lower() == ".npz" else "table"
    if path.is_file():
        raise InputError(
            f"{path} is not a source. Give a directory (unpack an archive first), an .npz or a "
            f"table: {', '.join(TABLE_SUFFIXES)}."
        )
    others = ["tfds:NAME", "a directory", "a table", "an .npz"]
    raise make_unknown_choice_error(
        "source or missing path", str(source), [*NAMED_SOURCES, *others]
    )


def load_source(
    source: str | Path,
    *,
    data_dir: OptionalPath = None,
    val: str | Path | None = None,
    test: str | Path | None = None,
    image_size: int | None = None,
    skip_unreadable: bool = False,
    path_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    layout: str | None = None,
    annotator_column: str | None = None,
    multi_label: bool | None = None,
    unlabelled: str = "auto",
    labels_file: OptionalPath = None,
    cache_dir: OptionalPath = None,
) -> Source:
    """Reads a training set, and the sets to score it on, with one image shape and class list.

    `make_options` describes the arguments that are not listed here.

    Args:
        source: A name, `tfds:NAME`, a directory, a table or an `.npz`.
        val, test: Sources that replace the source's own validation and test sets.
        image_size: The side of the squares that images become. By default arrays keep their
            size, and files get their median short side, at most 224.
        skip_unreadable: Leave unreadable files out instead of raising an error.
        cache_dir: Where decoded images are stored if they exceed the memory limit.
    """
    options = make_options(
        data_dir=data_dir,
        path_column=path_column,
        label_column=label_column,
        layout=layout,
        annotator_column=annotator_column,
        multi_label=multi_label,
        unlabelled=unlabelled,
        labels_file=labels_file,
    )
    readers = dict(open_source(source, options))
    if "train" not in readers:
        raise InputError(f"{source} has no training set, only {format_first_values(readers)}.")
    class_names = readers["train"].class_names
    has_tags = multi_label or readers["train"].multi_label
    held_out_options = _make_held_out_options(options, class_names, has_tags or multi_label)
    for split, other in {"val": val, "test": test}.items():
        if other is not None:
            readers[split] = _choose_split(open_source(other, held_out_options), split, other)
    check_two_classes(class_names, source)
    for split, reader in readers.items():
        check_compatible(reader, class_names, has_tags, f"The {split} set")

    size = (
        readers["train"].get_default_size() if image_size is None else _make_square_size(image_size)
    )
    datasets = _load_splits(readers, LoadOptions(size, skip_unreadable, cache_dir))
    train = datasets.pop("train")
    for split, data in datasets.items():
        data = prepare_held_out_set(data, class_names, has_tags, f"The {split} set")
        datasets[split] = replace(data, images=resize_images(data.images, train.images.shape[1:]))
    train = prepare_training_set(train, list(datasets.values()), options, source)
    return Source(train, datasets.pop("val", None), datasets.pop("test", None), datasets)


def load_evaluation_set(
    source: str | Path,
    *,
    class_names: Sequence[str],
    size: Size,
    multi_label: bool = False,
    skip_unreadable: bool = False,
    cache_dir: OptionalPath = None,
    **source_options: Any,
) -> Dataset:
    """A source's test set, else its validation set, else all of it, labelled by `class_names`.

    Args:
        size: The `(height, width)` that every image is scaled and cropped to.
        multi_label: Whether `class_names` are tags.
        source_options: For `make_options`.
    """
    options = make_options(**source_options)
    options = _make_held_out_options(options, class_names, multi_label or None)
    reader = _choose_split(open_source(source, options), "test", source)
    check_compatible(reader, class_names, multi_label, str(source))
    data = reader.load(LoadOptions(size, skip_unreadable, cache_dir))
    counts = zip(data.class_names, data.count_labels().tolist(), strict=True)
    listed = format_first_values([f"{name} ({count:,})" for name, count in counts], 20)
    log_message(f"{data.labelled.sum():,} images: {listed}.")
    return prepare_held_out_set(data, class_names, multi_label, str(source))


def _make_held_out_options(
    options: SourceOptions, class_names: Sequence[str], multi_label: bool | None
) -> SourceOptions:
    return replace(options, class_names=class_names, multi_label=multi_label, unlabelled="none")


def get_native_size(source: str | Path, **source_options: Any) -> int:
    """The short side that `load_source` gives by default. No file is decoded for it."""
    known_sides = {"digits": 8, "cifar10": 32, "cifar100": 32, "fashion_mnist": 28}
    if source in known_sides:
        return known_sides[str(source)]
    if get_source_kind(source) == "npz" and (side := read_header_side(Path(source).expanduser())):
        return side
    options = make_options(**source_options)
    with warnings.catch_warnings(action="ignore"):  # `load_source` repeats them.
        try:
            readers = open_source(source, options, verbose=False)
        except AmbiguousLayoutError:  # `load_source` may know which is meant, and else raises it.
            readers = open_source(source, replace(options, layout="directories"), verbose=False)
    return min((readers.get("train") or next(iter(readers.values()))).get_default_size())


def discover_images(source: str | Path, options: SourceOptions) -> AnnotatedImages | None:
    """The annotations of a directory or a table, or None for any other source."""
    kind, path = get_source_kind(source), Path(source).expanduser()
    if kind == "directory" and not find_prepared_directory(path):
        return discover_directory(path, options)
    return read_table_file(path, options) if kind == "table" else None


def open_source(
    source: str | Path, options: SourceOptions, *, verbose: bool = True
) -> Mapping[str, SplitReader]:
    """A reader for each split, by its name."""
    kind, path, directory = get_source_kind(source), Path(source).expanduser(), options.data_dir
    if directory and kind != "tfds" and not directory.is_dir():
        raise InputError(f"--data-dir {directory} is not a directory.")
    if images := discover_images(source, options):
        if verbose:
            log_message("\n".join(images.descriptions))
        return build_split_readers(images, options)
    match kind, source:
        case "directory", _ if prepared := find_prepared_directory(path):
            return read_tfds(prepared, None)
        case "npz", _:
            return _wrap_datasets(read_npz(path, options.multi_label))
        case "tfds", _:
            return read_tfds(str(source).removeprefix("tfds:"), directory)
        case _, "digits":
            return _wrap_datasets(local_benchmarks.read_digits())
        case _, "clothing1m":
            return web_benchmarks.read_clothing1m(directory)
        case _, "webvision":
            return web_benchmarks.read_webvision(directory)
    return _open_downloadable(str(source), directory)


def _open_downloadable(name: str, directory: Path | None) -> Mapping[str, SplitReader]:
    if directory is None:
        return read_tfds(name, None)
    is_cifar = name.startswith("cifar")
    local_copy = (
        local_benchmarks.read_cifar(name, directory)
        if is_cifar
        else local_benchmarks.read_fashion_mnist(directory)
    )
    if local_copy:
        return _wrap_datasets(local_copy)
    if any(directory.glob(f"{name}/*/dataset_info.json")):
        return read_tfds(name, directory)
    if is_cifar and local_benchmarks.find_file(directory, ["CIFAR-*_human*"]):
        return read_tfds(name, None)  # The directory is there for its labels.
    raise InputError(
        f"{directory} holds no copy of {name}. Put the official files there, with any .tar.gz "
        "unpacked, or leave --data-dir out to download them."
    )


def _wrap_datasets(datasets: Mapping[str, Dataset]) -> dict[str, SplitReader]:
    return {split: ArraySplitReader(data) for split, data in datasets.items()}


def _choose_split(
    readers: Mapping[str, SplitReader], purpose: str, source: str | Path
) -> SplitReader:
    for split in _SPLIT_PREFERENCE[purpose]:
        if split in readers:
            if len(readers) > 1:
                log_message(f"The {purpose} set is the {split} split of {source}.")
            return readers[split]
    raise InputError(f"{source} has no labelled train, val or test split.")


def _load_splits(readers: Mapping[str, SplitReader], options: LoadOptions) -> dict[str, Dataset]:
    """Loads every split before raising, so that all unreadable files are listed together."""
    datasets, problems = {}, list[str]()
    for split in sorted(readers, key=lambda split: split != "train"):
        try:
            datasets[split] = readers[split].load(options)
        except UnreadableFilesError as error:
            problems += error.problems
    if problems:
        raise UnreadableFilesError(problems)
    return datasets


def _make_square_size(image_size: int) -> Size:
    if not 1 <= image_size <= MAX_IMAGE_SIZE:
        raise InputError(f"The image size must be from 1 to {MAX_IMAGE_SIZE}, not {image_size}.")
    return image_size, image_size
