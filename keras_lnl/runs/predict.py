"""Predicts image files with a run's model. Background threads decode them as in training."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from keras_lnl.data import list_images, prefetch, read_image, write_table
from keras_lnl.data.images.decoding import UnreadableImageError, choose_thread_count
from keras_lnl.data.images.file_index import UnreadableFilesError
from keras_lnl.data.images.storage import sample_evenly
from keras_lnl.errors import InputError
from keras_lnl.runs.run_directory import RunDirectory
from keras_lnl.utils.accuracy import TAG_THRESHOLD, rank_classes
from keras_lnl.utils.chunks import iterate_row_chunks
from keras_lnl.utils.console import escape_control_characters, log_message

if TYPE_CHECKING:
    import pandas as pd

_BATCH_PIXELS = 2**20
_MAX_BATCH_SIZE = 256
_SAMPLED_FILE_COUNT = 32

Paths = str | Path | Iterable[str | Path]
Columns = dict[str, np.ndarray]


class Predictor:
    """A run's model, loaded once.

    Attributes:
        network: The model without its resizing, which Pillow does faster while it decodes.
        image_shape: `(height, width, 3)` of the images that `network` takes.
    """

    def __init__(self, run: str | Path) -> None:
        run_directory = RunDirectory.open(run)
        summary = run_directory.read_summary()
        self.class_names: tuple[str, ...] = tuple(summary["class_names"])
        self.multi_label: bool = summary.get("multi_label", False)

        from keras_lnl.export.serving_model import strip_resizing

        self.network = strip_resizing(run_directory.load_model())
        self.image_shape: tuple[int, int, int] = self.network.input_shape[1:]
        height, width, _ = self.image_shape
        self.batch_size = min(max(_BATCH_PIXELS // (height * width), 1), _MAX_BATCH_SIZE)

    def iterate_batches(
        self,
        ids: Sequence[str],
        paths: Sequence[str],
        top_k: int | None,
        skip_unreadable: bool,
        min_confidence: float | None,
    ) -> Iterator[Columns]:
        """Yields the rows of `predict`, a batch at a time. Raises at the end for bad files."""
        lists_tags = self.multi_label and top_k is None
        if min_confidence is None:
            min_confidence = TAG_THRESHOLD if lists_tags else 0.0
        if top_k is None:
            top_k = len(self.class_names) if lists_tags else 1
        if top_k < 1:
            raise InputError(f"top_k must be at least 1, not {top_k}.")
        if not 0 <= min_confidence <= 1:
            raise InputError(f"min_confidence must be from 0 to 1, not {min_confidence}.")
        names = np.array(self.class_names, object)
        all_errors: list[str] = []
        chunks = (
            range(len(paths))[rows] for rows in iterate_row_chunks(len(paths), self.batch_size)
        )
        sample = (paths[row] for row in sample_evenly(len(paths), _SAMPLED_FILE_COUNT))
        threads = choose_thread_count(sample, self.image_shape[:2])
        batches = prefetch(lambda rows: self._read_images(paths, rows), chunks, workers=threads)
        for images, errors in batches:
            all_errors += errors
            if skip_unreadable and errors:
                log_message("\n".join(f"Skipping {error}" for error in errors))
            if images:
                probabilities = self.network.predict_on_batch(np.stack(list(images.values())))
                classes = rank_classes(probabilities, top_k)
                confidences = np.take_along_axis(probabilities, classes, axis=1)
                is_empty = confidences < min_confidence
                listed = ~(is_empty & lists_tags)
                listed[:, 0] = True  # An image without a predicted tag keeps one row.
                yield {
                    "id": np.array([ids[row] for row in images], object).repeat(listed.sum(axis=1)),
                    "label": np.where(is_empty, "", names[classes])[listed],
                    "confidence": confidences[listed],
                }
        if all_errors and not skip_unreadable:
            raise UnreadableFilesError(all_errors)
        if len(all_errors) == len(paths):
            raise InputError("There is no readable image to predict. Give images or directories.")

    def _read_images(
        self, paths: Sequence[str], rows: range
    ) -> tuple[dict[int, np.ndarray], list[str]]:
        """The images that decode, by row, and an error message for each other."""
        images, errors = {}, []
        for row in rows:
            try:
                images[row] = read_image(paths[row], self.image_shape[:2])
            except UnreadableImageError as error:
                errors.append(f"{paths[row]}: {error.reason}")
        return images, errors


def predict(
    run: str | Path,
    images: Paths,
    *,
    top_k: int | None = None,
    skip_unreadable: bool = False,
    min_confidence: float | None = None,
) -> "pd.DataFrame":
    """Columns id, label and confidence: `top_k` rows per image, most probable first.

    Args:
        images: Image files, and directories to search for them.
        top_k: By default 1. A multi-label run by default has a row for each tag whose confidence
            is at least `min_confidence` or 0.5, and one with an empty label if there is none.
        skip_unreadable: Leave bad files out, instead of raising an error that lists them.
        min_confidence: A row whose confidence is below this has an empty label.
    """
    import pandas as pd

    ids, paths = _list_image_files(images)
    batches = Predictor(run).iterate_batches(ids, paths, top_k, skip_unreadable, min_confidence)
    return pd.concat(map(pd.DataFrame, batches), ignore_index=True)


def write_predictions(
    out: IO[str],
    run: str | Path,
    images: Paths,
    *,
    top_k: int | None = None,
    skip_unreadable: bool = False,
    min_confidence: float | None = None,
) -> None:
    """Writes `predict`'s table as CSV, each batch as soon as it is predicted."""
    ids, paths = _list_image_files(images)
    batches = Predictor(run).iterate_batches(ids, paths, top_k, skip_unreadable, min_confidence)
    for index, columns in enumerate(batches):
        if out.isatty():
            for name in "id", "label":
                columns[name] = np.array(list(map(escape_control_characters, columns[name])))
        write_table(out, columns, header=index == 0)
        out.flush()


def _list_image_files(images: Paths) -> tuple[list[str], list[str]]:
    return list_images([images] if isinstance(images, str | Path) else images)
