"""Open-set noise: replaces training images with those of another source."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_lnl.data.dataset import OUT_OF_CLASS, Dataset, Images
from keras_lnl.data.images.decoding import resize_images
from keras_lnl.data.images.file_index import DiskFiles, ImageFileIndex
from keras_lnl.data.images.split_reader import LoadOptions
from keras_lnl.data.images.storage import store_images
from keras_lnl.data.source_options import OptionalPath, make_options
from keras_lnl.data.sources.image_directory import scan_directory
from keras_lnl.data.sources.loading import get_source_kind, open_source
from keras_lnl.data.sources.tfds import find_prepared_directory
from keras_lnl.errors import InputError
from keras_lnl.utils.chunks import iterate_row_chunks


def read_foreign_images(
    source: str | Path,
    count: int,
    shape: tuple[int, ...],
    rng: np.random.Generator,
    data_dir: OptionalPath,
) -> Images:
    """`count` random images of `shape` from a source's training set, or from any directory."""
    kind, path = get_source_kind(source), Path(source).expanduser()
    options = LoadOptions((shape[0], shape[1]), skip_unreadable=True)
    if kind == "directory" and not find_prepared_directory(path):
        # A margin replaces unreadable files.
        ids = rng.permutation(np.array(scan_directory(path).images, object))[: count * 11 // 10 + 9]
        index = ImageFileIndex(DiskFiles(path, ids), ids, np.zeros(len(ids), int), ())
        data = index.load(options) if len(ids) else None
    else:
        has_local_copy = kind in ("named", "tfds")
        with warnings.catch_warnings(action="ignore"):  # They are about labels, which are unused.
            source_options = make_options(data_dir=data_dir if has_local_copy else None)
            readers = open_source(source, source_options, verbose=False)
        data = (readers.get("train") or next(iter(readers.values()))).load(options)
    if data is None or len(data) < count:
        raise InputError(
            f"Open-set noise needs {count:,} images, but `open_source` {source} has "
            f"{len(data or ()):,}. Lower the rate, or choose a larger source."
        )
    return resize_images(data.take(rng.permutation(len(data))[:count]).images, shape)


def plant_images(
    data: Dataset, planted: np.ndarray, foreign: Images, rng: np.random.Generator
) -> Dataset:
    """Replaces the images where `planted` is True, and redraws their labels and votes."""
    foreign_rows = planted.cumsum() - 1

    def read_chunk(chunk: slice) -> np.ndarray:
        images = np.array(data.images[chunk])
        images[planted[chunk]] = foreign[foreign_rows[chunk][planted[chunk]]]
        return images

    images = store_images(map(read_chunk, iterate_row_chunks(len(data), 256)))
    votes, labels = data.votes, rng.integers(data.num_classes, size=len(data))
    if votes is not None:
        redrawn = rng.integers(data.num_classes, size=len(votes))
        votes = replace(votes, labels=np.where(planted[votes.rows], redrawn, votes.labels))
        labels = votes.compute_majority(len(data))
    true_labels = data.labels if data.true_labels is None else data.true_labels
    return replace(
        data,
        images=images,
        labels=np.where(planted & data.labelled, labels, data.labels),
        true_labels=np.where(planted, OUT_OF_CLASS, true_labels),
        votes=votes,
        root=None,  # The ids no longer name the files that the pixels are from.
    )
