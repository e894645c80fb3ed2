"""Labelled image files, and the one pass that decodes them."""

import math
import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Protocol

import numpy as np

from keras_lnl.data.dataset import Dataset, Images
from keras_lnl.data.images.decoding import (
    ImageFile,
    Size,
    UnreadableImageError,
    choose_thread_count,
    read_image,
    read_short_sides,
)
from keras_lnl.data.images.split_reader import SIZE_SAMPLE, LoadOptions, choose_square_size
from keras_lnl.data.images.storage import (
    LazyImages,
    has_disk_space,
    sample_evenly,
    store_images,
)
from keras_lnl.data.votes import Votes
from keras_lnl.errors import InputError
from keras_lnl.utils.console import log_message, progress_bar
from keras_lnl.utils.prefetching import CPU_COUNT, prefetch

_CHUNK_SIZE = 32
_MAX_LISTED_FILES = 100


class UnreadableFilesError(InputError):
    """Every file that does not decode, each with its reason."""

    def __init__(self, problems: Sequence[str]) -> None:
        super().__init__(
            f"Cannot read {_format_problems(problems)}\n"
            "Repair or remove them, or pass --skip-unreadable."
        )
        self.problems = problems


def _format_problems(problems: Sequence[str]) -> str:
    lines = [f"{len(problems):,} image file(s):", *problems[:_MAX_LISTED_FILES]]
    if len(problems) > _MAX_LISTED_FILES:
        lines.append(f"and {len(problems) - _MAX_LISTED_FILES:,} more")
    return "\n  ".join(lines)


class ImageFiles(Protocol):
    """Encoded images, by row."""

    def open_files(self, rows: Sequence[int]) -> Iterator[ImageFile]:
        """The files of the increasing `rows`."""

    def describe_file(self, row: int) -> str: ...


@dataclass(frozen=True, eq=False)
class DiskFiles:
    """Files at `paths` below `root`.

    Attributes:
        origins, row_numbers: Where a table lists each file, as in "labels.csv, line" and 5.
    """

    root: Path
    paths: np.ndarray
    origins: np.ndarray | None = None
    row_numbers: np.ndarray | None = None

    def open_files(self, rows: Sequence[int]) -> Iterator[ImageFile]:
        # This takes a tenth of pathlib's time.
        return (os.path.join(self.root, self.paths[row]) for row in rows)  # noqa: PTH118

    def describe_file(self, row: int) -> str:
        path = self.root / self.paths[row]
        if self.origins is None or self.row_numbers is None or not self.origins[row]:
            return str(path)
        return f"{path} ({self.origins[row]} {self.row_numbers[row]})"


@dataclass(frozen=True, eq=False)
class ImageFileIndex:
    """Encoded images, with fields as in `Dataset`, and the ids of those that were left out."""

    files: ImageFiles
    ids: np.ndarray
    labels: np.ndarray
    class_names: tuple[str, ...]
    votes: Votes | None = None
    left_out_ids: tuple[str, ...] = ()

    @property
    def multi_label(self) -> bool:
        return self.labels.ndim == 2

    def get_default_size(self) -> Size:
        rows = sample_evenly(len(self.ids), SIZE_SAMPLE)
        return choose_square_size(read_short_sides(self.files.open_files(rows)))

    def load(self, options: LoadOptions) -> Dataset:
        """Decodes every file once, which also finds the unreadable ones."""
        size = options.size
        problems: dict[int, str] = {}
        byte_count = len(self.ids) * math.prod(size) * 3
        images: Images
        if has_disk_space(byte_count, options.cache_dir):
            batches = self._decode_files(size, problems)
            images = store_images(batches, options.cache_dir, expected_bytes=byte_count)
            rows = np.delete(np.arange(len(self.ids)), list(problems))
        else:
            log_message(
                f"No disk space for {byte_count / 1e9:,.1f} GB of pixels: "
                "each batch is read from its files."
            )
            for _ in self._decode_files((1, 1), problems):
                pass
            rows = np.delete(np.arange(len(self.ids)), list(problems))
            images = self._build_lazy_images(rows, size)
        unreadable_rows = sorted(problems)
        listed = [f"{self.files.describe_file(row)}: {problems[row]}" for row in unreadable_rows]
        if unreadable_rows and not options.skip_unreadable:
            raise UnreadableFilesError(listed)
        if not len(rows):
            raise InputError(f"No image can be read. Tried {_format_problems(listed)}")
        if unreadable_rows:
            warnings.warn(f"Skipping {_format_problems(listed)}", stacklevel=1)
        return Dataset(
            self.ids[rows],
            images,
            self.labels[rows],
            self.class_names,
            skipped=(*map(str, self.ids[unreadable_rows]), *self.left_out_ids),
            root=self.files.root if isinstance(self.files, DiskFiles) else None,
            votes=None if self.votes is None else self.votes.take(rows),
        )

    def _decode_files(self, size: Size, problems: dict[int, str]) -> Iterator[np.ndarray]:
        """Yields the readable images in order, and records the others in `problems`."""

        def decode_chunk(chunk: tuple[tuple[int, ImageFile], ...]) -> np.ndarray:
            images = []
            for row, file in chunk:
                try:
                    images.append(read_image(file, size))
                except UnreadableImageError as error:
                    problems[row] = error.reason
            return np.array(images, np.uint8).reshape(-1, *size, 3)

        rows = range(len(self.ids))
        threads = choose_thread_count(self.files.open_files(rows[:_CHUNK_SIZE]), size)
        # Even a few files must keep every thread busy.
        chunk_size = min(_CHUNK_SIZE, 1 + len(rows) // (4 * threads))
        chunks = batched(enumerate(self.files.open_files(rows)), chunk_size)
        with progress_bar("Reading images", len(rows)) as advance:
            for batch in prefetch(decode_chunk, chunks, workers=threads):
                advance(chunk_size)
                yield batch

    def _build_lazy_images(self, rows: np.ndarray, size: Size) -> LazyImages:
        def read_rows(batch: np.ndarray) -> np.ndarray:
            unique_rows, inverse = np.unique(batch, return_inverse=True)
            files = self.files.open_files(unique_rows.tolist())
            with ThreadPoolExecutor(CPU_COUNT) as pool:
                return np.stack(list(pool.map(lambda file: read_image(file, size), files)))[inverse]

        return LazyImages(read_rows, rows, (*size, 3), np.dtype(np.uint8))
