"""Sources from TensorFlow Datasets, which is imported only when one is used."""

import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_lnl.data.dataset import Dataset
from keras_lnl.data.images.decoding import Size, read_image, read_short_sides
from keras_lnl.data.images.split_reader import (
    SIZE_SAMPLE,
    ArraySplitReader,
    LoadOptions,
    choose_square_size,
)
from keras_lnl.data.images.storage import store_images
from keras_lnl.data.label_encoding import UNLABELLED, check_class_count
from keras_lnl.data.split_names import SPLIT_NAMES
from keras_lnl.errors import InputError
from keras_lnl.utils.chunks import iterate_row_chunks
from keras_lnl.utils.console import progress_bar
from keras_lnl.utils.prefetching import CPU_COUNT, prefetch


def find_prepared_directory(root: Path) -> Path | None:
    """The directory of a prepared data set, as in `root/NAME/VERSION/`, if there is one."""
    patterns = ["features.json", "*/features.json", "*/*/features.json"]
    directories = [path.parent for pattern in patterns for path in sorted(root.glob(pattern))]
    directories = [path for path in directories if (path / "dataset_info.json").is_file()]
    if len(directories) > 1:
        raise InputError(f"Both {directories[0]} and {directories[1]} hold a data set. Pass one.")
    return directories[0] if directories else None


def read_tfds(name: str | Path, data_dir: Path | None) -> dict[str, "TfdsSplitReader"]:
    """The labelled splits of a prepared directory, or of a named data set, downloaded if needed."""
    try:
        import tensorflow  # noqa: F401
        import tensorflow_datasets as tfds
    except ImportError as error:
        raise InputError(
            f"Reading {name} through TensorFlow Datasets failed ({error}). Run `pip install "
            "tensorflow tensorflow-datasets`, or pass --data-dir with the official files."
        ) from error
    try:
        with redirect_stdout(sys.stderr):
            if isinstance(name, Path):
                builder = tfds.builder_from_directory(name)
            elif not (builder := tfds.builder(name, data_dir=data_dir)).is_prepared():
                builder.download_and_prepare()
    except Exception as error:  # Each data set's own code downloads it, and fails in its own way.
        reason = str(error).strip().partition("\n")[0][:300]
        raise InputError(
            f"TensorFlow Datasets could not get {str(name)!r}: {reason}\n"
            "Check the name and the network, or pass --data-dir with a local copy."
        ) from error
    features = dict(builder.info.features.items())
    image_key = _find_feature(features, tfds.features.Image, "image", builder.name)
    label_key = _find_feature(features, tfds.features.ClassLabel, "label", builder.name)
    check_class_count(features[label_key].num_classes)
    readers = {
        SPLIT_NAMES[split]: TfdsSplitReader(builder, split, image_key, label_key)
        for split in builder.info.splits
        if split in SPLIT_NAMES
    }
    return {split: reader for split, reader in readers.items() if reader.has_labels()}


def _find_feature(features: dict[str, Any], kind: type, default_key: str, name: str) -> str:
    keys = [key for key, feature in features.items() if isinstance(feature, kind)]
    if default_key not in keys and len(keys) != 1:
        raise InputError(
            f"tfds:{name} does not have one {default_key} per example. "
            f"It has {', '.join(features)}."
        )
    return default_key if default_key in keys else keys[0]


def compute_stored_order(split: str, count: int) -> list[int]:
    """The row numbers in the order of their hashes, in which TFDS stores them. A private API."""
    from tensorflow_datasets.core.hashing import Hasher

    return sorted(range(count), key=Hasher(split).hash_key)


def _stack_values(values: list[Any]) -> np.ndarray:
    # NumPy's own bytes type would drop trailing zero bytes.
    return np.array(values, object if isinstance(values[0], bytes) else None)


@dataclass(frozen=True)
class TfdsSplitReader:
    """One split. Its ids are row numbers: the official ones for CIFAR and the MNISTs."""

    builder: Any
    split: str
    image_key: str
    label_key: str
    multi_label = False

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(self.builder.info.features[self.label_key].names)

    @property
    def _has_one_size(self) -> bool:
        image = self.builder.info.features[self.image_key]
        return None not in image.shape and image.shape[-1] in (1, 3) and image.np_dtype == np.uint8

    def has_labels(self) -> bool:
        """False for a competition's test split, whose labels are all -1."""
        if next(self._read_batches())[self.label_key].max() >= 0:
            return True
        warnings.warn(f"Ignoring the {self.split} split, which has no labels.", stacklevel=1)
        return False

    def get_default_size(self) -> Size:
        if self._has_one_size:
            return self.builder.info.features[self.image_key].shape[:2]
        encoded = next(self._read_batches(SIZE_SAMPLE))[self.image_key]
        return choose_square_size(read_short_sides(map(io.BytesIO, encoded)))

    def load(self, options: LoadOptions) -> Dataset:
        labels: list[np.ndarray] = []
        keys: list[bytes] = []

        def decode_batch(batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
            if self._has_one_size:
                return batch
            resized = [read_image(io.BytesIO(file), options.size) for file in batch[self.image_key]]
            return batch | {self.image_key: np.stack(resized)}

        def generate_pixels() -> Iterator[np.ndarray]:
            count = self.builder.info.splits[self.split].num_examples
            with progress_bar("Reading images", count) as advance:
                for batch in prefetch(decode_batch, self._read_batches(), workers=CPU_COUNT):
                    labels.append(batch[self.label_key])
                    keys.extend(batch.get("id", []))
                    advance(len(labels[-1]))
                    yield batch[self.image_key]

        images = store_images(generate_pixels(), options.cache_dir)
        data = Dataset(np.arange(len(images)), images, np.concatenate(labels), self.class_names)
        data = replace(data.take(self._get_official_order(keys, len(data))), ids=data.ids)
        data = replace(data, labels=np.maximum(data.labels, UNLABELLED))
        return ArraySplitReader(data).load(options)

    def _get_official_order(self, keys: list[bytes], count: int) -> np.ndarray:
        """Undoes the shuffle that TFDS stores, since label files follow the official order."""
        if self.builder.name in ("cifar10", "cifar100"):
            return np.argsort(keys)  # The ids have the form train_00042.
        if self.builder.name in ("fashion_mnist", "mnist", "kmnist"):
            return np.argsort(compute_stored_order(self.split, count))  # These have no id.
        return np.arange(count)

    def _read_batches(self, size: int = 64) -> Iterator[dict[str, np.ndarray]]:
        import tensorflow_datasets as tfds

        requested = {self.image_key, self.label_key, "id"}
        decoders = None if self._has_one_size else {self.image_key: tfds.decode.SkipDecoding()}
        if self.builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
            # tf.data cannot read this format.
            records = self.builder.as_data_source(self.split, decoders=decoders)
            batches = (
                records.__getitems__(range(len(records))[chunk])
                for chunk in iterate_row_chunks(len(records), size)
            )
            return (
                {
                    key: _stack_values([row[key] for row in rows])
                    for key in requested & rows[0].keys()
                }
                for rows in batches
            )
        examples = self.builder.as_dataset(
            self.split,
            decoders=decoders,
            # One shard after another, so that rows come in their stored order.
            read_config=tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False),
        )
        examples = examples.map(lambda row: {key: row[key] for key in row if key in requested})
        return examples.batch(size).as_numpy_iterator()
