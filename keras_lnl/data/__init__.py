"""Sources, image decoding, noise models and label tables. Importing this does not load Keras."""

from keras_lnl.data.arrays import as_dataset
from keras_lnl.data.dataset import OUT_OF_CLASS, UNLABELLED, Dataset, Images, Source
from keras_lnl.data.images.decoding import read_image
from keras_lnl.data.noise import Noise, add_noise, parse_noise
from keras_lnl.data.relabelling import apply_labels
from keras_lnl.data.sources.image_directory import list_images
from keras_lnl.data.sources.loading import (
    NAMED_SOURCES,
    get_native_size,
    get_source_kind,
    load_evaluation_set,
    load_source,
)
from keras_lnl.data.tables.writer import as_text, from_text, write_table
from keras_lnl.data.votes import Votes
from keras_lnl.utils.prefetching import prefetch

__all__ = [
    "NAMED_SOURCES",
    "OUT_OF_CLASS",
    "UNLABELLED",
    "Dataset",
    "Images",
    "Noise",
    "Source",
    "Votes",
    "add_noise",
    "apply_labels",
    "as_dataset",
    "as_text",
    "from_text",
    "get_native_size",
    "get_source_kind",
    "list_images",
    "load_evaluation_set",
    "load_source",
    "parse_noise",
    "prefetch",
    "read_image",
    "write_table",
]
