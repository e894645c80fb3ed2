"""From a run and a review to the corrected data set."""

import os
import warnings
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from keras_lnl.cleaning.changes import list_changes
from keras_lnl.cleaning.corrections import Corrections, decide_corrections
from keras_lnl.cleaning.output import NewPaths, write_directory, write_single_table
from keras_lnl.cleaning.source_index import SourceIndex, index_source
from keras_lnl.config.files import read_settings
from keras_lnl.data import Dataset, write_table
from keras_lnl.data.images.file_index import DiskFiles, ImageFileIndex
from keras_lnl.data.label_encoding import format_first_values
from keras_lnl.data.label_overrides import LabelOverrides, read_overrides
from keras_lnl.data.source_options import OPTION_KEYS, SourceOptions, make_options
from keras_lnl.data.split_names import HELD_OUT_SPLITS
from keras_lnl.data.tables.reader import TABLE_SUFFIXES
from keras_lnl.errors import InputError
from keras_lnl.runs.findings import read_findings
from keras_lnl.runs.migrations import IMPLIED_UNLABELLED
from keras_lnl.runs.run_directory import RunDirectory, check_writable
from keras_lnl.utils.atomic_write import atomic_write
from keras_lnl.utils.console import log_message

_SOURCE_KEYS = (*OPTION_KEYS, *HELD_OUT_SPLITS)


@dataclass(frozen=True, eq=False)
class CleanResult:
    """`changes` is the table in `changes_path`, and `kept_count` counts training images."""

    changes: pd.DataFrame
    changes_path: Path
    kept_count: int


def clean(
    run: str | Path, out: str | Path, *, labels: str | Path | None = None, suggestions: bool = True
) -> CleanResult:
    """Writes the run's source with its training set corrected, and a table of the changes.

    Args:
        out: A new directory, or a new table file if the source is one table.
        labels: A review, such as the report's download. It overrides the run's suggestions.
        suggestions: Whether to relabel and exclude the images that were not reviewed.
    """
    directory, out = RunDirectory.open(run), Path(out).expanduser().absolute()
    for path in directory.config, directory.labels:
        if not path.is_file():
            raise InputError(f"{directory.path} holds no {path.name}. Copy the whole run.")
    settings = read_settings(directory.config, ("source", "labels", "noise", *_SOURCE_KEYS))
    is_table = out.suffix.lower() in (*TABLE_SUFFIXES, ".npz")
    # Inside the output directory, it would be read as a table of labels.
    changes_path = out.parent / f"{out.stem if is_table else out.name}-changes.csv"
    _check_output_paths(out, changes_path, Path(settings["source"]))

    stored = {key: settings[key] for key in OPTION_KEYS if key in settings}
    stored.setdefault("unlabelled", IMPLIED_UNLABELLED)
    options = make_options(**stored, labels_file=labels or settings.get("labels"))
    with warnings.catch_warnings(action="ignore"):  # The run has shown them.
        source = index_source(settings["source"], options)
    train, review_path = source.train, Path(labels).expanduser() if labels else None
    has_own_labels = bool(settings.get("labels") or settings.get("noise"))
    findings = read_findings(directory, train, review_path, has_own_labels=has_own_labels)
    review = _read_review(review_path, source, "train", findings.given, options)
    corrections = decide_corrections(train, findings, review, suggestions=suggestions)
    splits = {"train": corrections}
    for split, index in source.splits.items():
        if split != "train":
            # After --val or --test, the review is of other images than the source's own split.
            decisions = None if settings.get(split) else review_path
            review = _read_review(decisions, source, split, index.labels, options)
            splits[split] = Corrections.from_review(index, review)

    new_paths: NewPaths = {}
    with atomic_write(out) as partial:
        if is_table:
            write_single_table(source.images, splits, partial)
        else:
            new_paths = write_directory(source.images, splits, partial)
        changes = list_changes(splits, new_paths)
        _check_output_paths(out, changes_path, Path(settings["source"]))  # Copying takes a while.
        with atomic_write(changes_path) as partial_changes:
            write_table(partial_changes, changes)

    if (
        is_table
        and isinstance(train.files, DiskFiles)
        and not out.parent.samefile(train.files.root)
    ):
        log_message(f"The table's paths are unchanged: use it with --data-dir {train.files.root}")
    applied_count = changes["reason"].isin(["suggestion", "out_of_class"]).sum()
    if applied_count and not directory.read_summary().get("audit_conclusive", True):
        warnings.warn(
            f"The audit was inconclusive, and {applied_count:,} of its suggestions were applied "
            "without a review. Pass --no-suggestions to leave those images as they are.",
            stacklevel=2,
        )
    before, after = _make_dataset(train, train.labels), _make_dataset(train, corrections.labels)
    is_emptied = (before.count_labels() > 0) & (
        after.take(~corrections.removed).count_labels() == 0
    )
    if emptied := list(compress(train.class_names, is_emptied)):
        warnings.warn(f"No training image is left in {format_first_values(emptied)}.", stacklevel=2)
    return CleanResult(changes, changes_path, int(np.sum(~corrections.removed)))


def _check_output_paths(out: Path, changes_path: Path, source: Path) -> None:
    if source.is_absolute() and source.is_dir() and out.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{out} is inside the source {source}. Give --out a path outside it.")
    is_empty_directory = out.is_dir() and not out.is_symlink() and not any(out.iterdir())
    is_replaceable = is_empty_directory and not out.suffix and not out.samefile(Path.cwd())
    for path in [changes_path] if is_replaceable else [out, changes_path]:
        if os.path.lexists(path):
            raise InputError(f"{path} already exists. Give --out a new path.")
    check_writable(out.parent)


def _read_review(
    path: Path | None, source: SourceIndex, split: str, given: np.ndarray, options: SourceOptions
) -> LabelOverrides:
    if path is None:
        return LabelOverrides.from_labels(given)
    data = _make_dataset(source.splits[split], given)
    options = replace(options, unlabelled="none")  # An empty label changes nothing.
    if split != "train":
        return read_overrides(data, path, options, held_out_split=split)
    held_out_ids = [i for name, index in source.splits.items() if name != split for i in index.ids]
    return read_overrides(data, path, options, held_out_ids)


def _make_dataset(index: ImageFileIndex, labels: np.ndarray) -> Dataset:
    """A data set without pixels."""
    images, names = np.empty((len(labels), 0)), index.class_names
    return Dataset(index.ids, images, labels, names, skipped=index.left_out_ids, votes=index.votes)
