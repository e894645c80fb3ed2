"""Identifies the data of a run, so that it is never resumed on other data."""

import hashlib
import json
from typing import Any

import numpy as np

from keras_lnl.data import Dataset, Source
from keras_lnl.errors import InputError
from keras_lnl.runs.checkpoint import translate_corrupt_file_error
from keras_lnl.runs.data_loading import get_sets, serialize_labels, serialize_votes
from keras_lnl.runs.migrations import matches_unrecorded_data
from keras_lnl.runs.run_directory import RunDirectory

_SAMPLED_IMAGE_COUNT = 64
_DIGEST_KEYS = {"labels", "votes"}
# Decoders differ by a level or two between versions, so pixels cannot be compared by digest.
_MEAN_PIXEL_TOLERANCE = 2.0

type Fingerprint = dict[str, dict[str, Any]]


def compute_fingerprint(source: Source) -> Fingerprint:
    """For each set, digests of its labels and votes, and the mean pixel of some of its images."""
    return {
        name: {
            "labels": _digest_labels(data),
            "votes": hashlib.sha256(serialize_votes(data)).hexdigest(),
            "mean_pixels": _sample_mean_pixels(data),
        }
        for name, data in get_sets(source).items()
    }


def check_data_unchanged(directory: RunDirectory, source: Source) -> None:
    """Raises `InputError` unless the run in `directory` began on `source`."""
    if directory.fingerprint.is_file():
        with translate_corrupt_file_error(directory.fingerprint):
            saved = json.loads(directory.fingerprint.read_bytes())
            changed = _find_changed_sets(saved, compute_fingerprint(source))
    else:
        with translate_corrupt_file_error(directory.path):
            changed = [] if matches_unrecorded_data(directory, source.train) else ["train"]
    if changed:
        raise InputError(
            f"The images or labels have changed since the run in {directory.path} began (in the "
            f"{changed[0]} set), so it cannot be resumed. Restore them, or use another --out."
        )


def _find_changed_sets(saved: Fingerprint, current: Fingerprint) -> list[str]:
    return [
        name
        for name in saved | current
        if name not in saved.keys() & current.keys()
        # Older runs have no digest of their votes.
        or any(saved[name][key] != current[name][key] for key in saved[name].keys() & _DIGEST_KEYS)
        or not np.allclose(
            saved[name]["mean_pixels"], current[name]["mean_pixels"], atol=_MEAN_PIXEL_TOLERANCE
        )
    ]


def _digest_labels(data: Dataset) -> str:
    confirmed = [] if data.confirmed is None else np.flatnonzero(data.confirmed).tolist()
    return hashlib.sha256(serialize_labels(data) + str(confirmed).encode()).hexdigest()


def _sample_mean_pixels(data: Dataset) -> list[float]:
    rows = np.linspace(0, len(data) - 1, min(len(data), _SAMPLED_IMAGE_COUNT), dtype=int)
    return data.images[rows].mean(axis=(1, 2, 3)).round(1).tolist()
