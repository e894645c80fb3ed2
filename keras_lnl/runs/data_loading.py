"""A run's data: the source, with its labels overridden or corrupted as configured."""

import json
from dataclasses import replace

import numpy as np

from keras_lnl.config.run_config import RunConfig
from keras_lnl.data import Dataset, Source, add_noise, apply_labels, load_source
from keras_lnl.data.votes import ANONYMOUS
from keras_lnl.errors import InputError
from keras_lnl.utils.console import escape_control_characters, log_message

_MAX_LISTED_CLASSES = 20


def load_data(config: RunConfig) -> Source:
    """Loads the data and logs its size and classes."""
    options = config.get_source_options()
    source = load_source(
        config.source,
        val=config.val or None,
        test=config.test or None,
        image_size=config.image_size or None,
        skip_unreadable=config.skip_unreadable,
        labels_file=config.labels or None,
        **options,
    )
    train = source.train
    if config.labels:
        held_out_ids = [each for data in get_held_out_sets(source).values() for each in data.ids]
        train = apply_labels(train, config.labels, held_out_ids=held_out_ids, **options)
    if config.noise:
        if train.confirmed is not None and train.confirmed.any():
            raise InputError(
                f"--noise would corrupt the confirmed labels of {config.labels}. Omit it."
            )
        train = add_noise(
            train,
            config.noise,
            source=config.source,
            seed=config.seed,
            data_dir=config.data_dir or None,
            open_source=config.open_source,
        )
    if 0 < config.max_rows < len(train):
        train = train.take(np.linspace(0, len(train) - 1, config.max_rows).astype(int))
    source = replace(source, train=train)
    _log_sizes(source)
    if config.noise:
        log_message(
            f"Noise {config.noise} changed {compute_true_noise_rate(train):.2%} of the labels."
        )
    return source


def get_held_out_sets(source: Source) -> dict[str, Dataset]:
    sets = {"val": source.val, "test": source.test, **source.extra_tests}
    return {name: data for name, data in sets.items() if data is not None}


def get_sets(source: Source) -> dict[str, Dataset]:
    return {"train": source.train} | get_held_out_sets(source)


def compute_true_noise_rate(data: Dataset) -> float:
    """The fraction of wrong labels or, for tags, of wrong pairs of an image and a tag."""
    return float(np.mean((data.labels != data.true_labels)[data.labelled]))


def serialize_labels(data: Dataset) -> bytes:
    """The ids, labels and class names. Run directories and comparisons store digests of this."""
    labels = np.flatnonzero(data.labels) if data.multi_label else data.labels
    return json.dumps([data.ids.tolist(), labels.tolist(), data.class_names]).encode()


def serialize_votes(data: Dataset) -> bytes:
    """Empty without votes."""
    if (votes := data.votes) is None:
        return b""
    entries = np.stack([votes.rows, votes.labels, votes.annotators, votes.counts]).astype("<i8")
    return entries.tobytes() + json.dumps(votes.annotator_names).encode()


def _log_sizes(source: Source) -> None:
    train = source.train
    height, width = train.images.shape[1:3]
    others = "".join(f", {len(data):,} {name}" for name, data in get_held_out_sets(source).items())
    log_message(f"Images of {width} x {height}: {len(train):,} train{others}.")
    counts = train.count_labels()
    listed = [f"{name} ({count:,})" for name, count in zip(train.class_names, counts, strict=True)]
    suffix = ", ..." if len(listed) > _MAX_LISTED_CLASSES else "."
    names = escape_control_characters(", ".join(listed[:_MAX_LISTED_CLASSES]))
    log_message(f"{len(listed)} {'tags' if train.multi_label else 'classes'}: {names}{suffix}")
    if count := np.sum(~train.labelled):
        log_message(f"{count:,} training image(s) are unlabelled, and will get a suggested label.")
    if train.multi_label and (count := np.sum(~train.labels.any(axis=1))):
        log_message(f"{count:,} training image(s) have no tags. Each tag counts as absent there.")
    if (votes := train.votes) is not None:
        count = len(votes.annotator_names)
        voters = f"by {count:,} annotator(s)" if count else "without annotator ids"
        sizes = np.bincount(votes.annotators[votes.annotators != ANONYMOUS])
        if count > 1 and (single_count := np.sum(sizes == 1)):
            voters += f", of whom {single_count:,} gave only one"
        log_message(f"{votes.counts.sum():,} votes {voters}. The classes above are the majority.")
