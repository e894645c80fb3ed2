"""Checks a source's splits against each other, and gives them one kind of label."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_lnl.data.dataset import Dataset, drop_unlabelled, with_classes
from keras_lnl.data.images.split_reader import SplitReader
from keras_lnl.data.label_encoding import find_classes, format_first_values, map_labels
from keras_lnl.data.label_normalization import warn_of_unlabelled
from keras_lnl.data.source_options import SourceOptions
from keras_lnl.errors import InputError
from keras_lnl.utils.console import log_message


def check_two_classes(class_names: Sequence[str], source: str | Path) -> None:
    if len(class_names) < 2:
        raise InputError(
            f"{source} has images of one class only, {format_first_values(class_names)}. "
            "Training needs two or more."
        )


def check_compatible(
    reader: SplitReader, class_names: Sequence[str], multi_label: bool, what: str
) -> None:
    """Raises `InputError` unless a model of these classes or tags can be scored on `reader`."""
    if reader.multi_label and not multi_label:
        raise InputError(
            f"{what} has several tags for an image, but training has one label for each. "
            "Keep one label for each image, or train with --multi-label."
        )
    # A rare tag may be missing from the training set by chance.
    if not multi_label or (find_classes(reader.class_names, class_names) < 0).all():
        map_labels(np.arange(len(reader.class_names)), reader.class_names, class_names, what=what)


def prepare_held_out_set(
    data: Dataset, class_names: Sequence[str], multi_label: bool, what: str
) -> Dataset:
    """The labelled rows, in the training set's classes or tags. Votes give their majority."""
    if data.votes is not None:
        log_message(f"{what} is scored against the majority of its votes.")
    data = replace(_leave_out_unlabelled(data), votes=None)
    if multi_label:
        data = convert_to_tags(data)
        is_known = find_classes(data.class_names, class_names) >= 0
        if unknown := _select_names(data, ~is_known & (data.count_labels() > 0)):
            warnings.warn(f"{what} has tags that training does not: {unknown}.", stacklevel=1)
        data = replace(data, labels=data.labels * is_known)
    return with_classes(data, class_names, what=what)


def prepare_training_set(
    data: Dataset, held_out: Sequence[Dataset], options: SourceOptions, source: str | Path
) -> Dataset:
    if options.unlabelled == "none":
        data = _leave_out_unlabelled(data)
    data = convert_to_tags(data) if options.multi_label else _remove_held_out_files(data, held_out)
    counts = data.count_labels()
    check_two_classes([data.class_names[label] for label in np.flatnonzero(counts)], source)
    if missing := _select_names(data, counts == 0):
        suffix = "" if data.votes is None else " by a majority of its votes"
        warnings.warn(f"No training image is labelled {missing}{suffix}.", stacklevel=1)
    if data.multi_label and (rare := _select_names(data, counts == 1)):
        warnings.warn(f"Only one training image has the tag {rare}.", stacklevel=1)
    return data


def _select_names(data: Dataset, mask: np.ndarray) -> str:
    return format_first_values(data.class_names[index] for index in np.flatnonzero(mask))


def _leave_out_unlabelled(data: Dataset) -> Dataset:
    warn_of_unlabelled(int((~data.labelled).sum()), [])
    skipped = (*data.skipped, *map(str, data.ids[~data.labelled]))
    return replace(drop_unlabelled(data), skipped=skipped)


def convert_to_tags(data: Dataset) -> Dataset:
    """A label becomes an image's one tag. Unlabelled rows are left out."""
    if data.multi_label:
        return data
    data = _leave_out_unlabelled(data)
    tags = (data.labels[:, None] == np.arange(data.num_classes)).view(np.uint8)
    return replace(data, labels=tags, votes=None)


def _remove_held_out_files(train: Dataset, held_out: Sequence[Dataset]) -> Dataset:
    """A source may have no label for an image that `val` or `test` labels."""
    rows = np.flatnonzero(~train.labelled).tolist()
    if not (rows and train.root):
        return train

    def get_real_path(data: Dataset, row: int) -> str:
        return os.path.realpath(str(data.get_path(row)))

    paths = {get_real_path(data, row) for data in held_out if data.root for row in range(len(data))}
    removed = [row for row in rows if paths and get_real_path(train, row) in paths]
    if not removed:
        return train
    ids = train.ids[removed].tolist()
    warn_of_unlabelled(len(ids), ids, " They are validation or test images.")
    kept = train.take(np.delete(np.arange(len(train)), removed))
    return replace(kept, skipped=(*train.skipped, *ids))
