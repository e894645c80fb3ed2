"""A source's images as encoded files, which can be copied without being decoded."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from keras_lnl.data.dataset import Images
from keras_lnl.data.images.file_index import ImageFileIndex
from keras_lnl.data.images.split_reader import LoadOptions, SplitReader
from keras_lnl.data.label_encoding import find_classes
from keras_lnl.data.source_options import SourceOptions
from keras_lnl.data.sources.annotations import AnnotatedImages
from keras_lnl.data.sources.loading import discover_images, open_source
from keras_lnl.data.sources.split_preparation import convert_to_tags
from keras_lnl.data.sources.split_readers import build_split_readers
from keras_lnl.errors import InputError


@dataclass(frozen=True, eq=False)
class SourceIndex:
    """The files of each split. `images` is None unless the source is a directory or a table."""

    splits: dict[str, ImageFileIndex]
    images: AnnotatedImages | None

    @property
    def train(self) -> ImageFileIndex:
        return self.splits["train"]


@dataclass(frozen=True, eq=False)
class _ArrayFiles:
    """Presents the rows of an array as PNG files."""

    images: Images

    def open_files(self, rows: Sequence[int]) -> Iterator[io.BytesIO]:
        for row in rows:
            pixels, file = self.images[row], io.BytesIO()
            Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(file, "PNG")
            file.seek(0)
            yield file

    def describe_file(self, row: int) -> str:
        return f"row {row}"


def index_source(source: str | Path, options: SourceOptions) -> SourceIndex:
    images = discover_images(source, options)
    readers = build_split_readers(images, options) if images else open_source(source, options)
    if "train" not in readers:
        raise InputError(f"{source} no longer has a training set.")
    multi_label = options.multi_label or readers["train"].multi_label
    splits = {split: _index_split(reader, multi_label) for split, reader in readers.items()}
    train = splits.pop("train")
    held_out = {split: _add_classes(index, train.class_names) for split, index in splits.items()}
    return SourceIndex({"train": train} | held_out, images)


def _index_split(reader: SplitReader, multi_label: bool) -> ImageFileIndex:
    if isinstance(reader, ImageFileIndex):
        return reader
    data = reader.load(LoadOptions(reader.get_default_size(), skip_unreadable=True))
    data = convert_to_tags(data) if multi_label else data
    return ImageFileIndex(_ArrayFiles(data.images), data.ids, data.labels, data.class_names)


def _add_classes(index: ImageFileIndex, class_names: Sequence[str]) -> ImageFileIndex:
    """A review may move a held-out image to a class that its split does not have yet."""
    found = find_classes(index.class_names, class_names)
    added = [name for label, name in enumerate(class_names) if label not in found]
    labels = np.pad(index.labels, [(0, 0), (0, len(added))]) if index.multi_label else index.labels
    return replace(index, labels=labels, class_names=(*index.class_names, *added))
