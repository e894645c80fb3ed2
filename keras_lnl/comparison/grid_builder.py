"""Resolves a request to a grid, and validates its settings, data and methods."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_lnl.comparison.experiments import Experiment, resolve_experiment
from keras_lnl.comparison.grid import Grid, Request, Trial
from keras_lnl.comparison.published import get_published_accuracies
from keras_lnl.config import registry, resolution
from keras_lnl.config.run_config import RUN_SETTING_TYPES, RunConfig, Settings
from keras_lnl.config.values import convert_value
from keras_lnl.data import Source
from keras_lnl.data.source_options import OPTION_KEYS
from keras_lnl.errors import InputError, check_range, make_unknown_choice_error
from keras_lnl.runs.data_loading import (
    get_held_out_sets,
    load_data,
    serialize_labels,
    serialize_votes,
)
from keras_lnl.runs.fit_pipeline import build_pipeline
from keras_lnl.utils.console import log_message

_DATA_SETTINGS = (
    *("source", "noise", "open_source", "labels", "val", "test", *OPTION_KEYS),
    *("skip_unreadable", "max_rows", "image_size"),
)
# Stored comparisons were named before these existed, so a name has them only if they are set.
_LATER_SETTINGS = ("layout", "open_source", "annotator_column", "multi_label", "unlabelled")
_DIGESTED_IMAGE_COUNT = 256


def build_grid(request: Request) -> Grid:
    """Raises InputError for anything invalid that can be detected without training."""
    experiment = resolve_experiment(request)
    seeds = [
        check_range("seed", convert_value("seed", s, int), 0, 2**31 - 1) for s in experiment.seeds
    ]
    cells = _resolve_cells(experiment)
    _check_all_used(experiment.settings, cells)
    trials = [
        _apply_seed(cell, seed) for cell in _check_on_data(cells) for seed in dict.fromkeys(seeds)
    ]
    return Grid(experiment.title, experiment.metrics, experiment.settings, trials)


def _resolve_cells(experiment: Experiment) -> list[Trial]:
    """An unnamed trial with seed 0 for each cell of the table."""
    cells = {}
    common = {key: value for key, value in experiment.settings.items() if key in RUN_SETTING_TYPES}
    for source, noises in experiment.sources.items():
        for noise in noises:
            column = common | {"source": source, "noise": noise}
            for row, row_settings in experiment.rows.items():
                with _prefix_errors_with_row(row):
                    overrides = _add_applicable_settings(column | row_settings, experiment.settings)
                    config = resolution.resolve_config(overrides)
                # By the resolved noise, so that sym:0.5 and sym:.50 are one column.
                cells[source, config.noise, row] = Trial("", row, overrides, config, {})
    return list(cells.values())


def _add_applicable_settings(overrides: Settings, shared: Settings) -> Settings:
    """Adds the entries of `shared` that the method and its selected components accept."""
    common = {key: value for key, value in overrides.items() if key in RUN_SETTING_TYPES}
    config = resolution.resolve_config(common)
    known = registry.resolve_component_settings(
        config.method, config.component_config | shared | overrides
    )
    return {key: value for key, value in shared.items() if key in known} | overrides


def _check_all_used(shared: Settings, cells: list[Trial]) -> None:
    for key in shared:
        using_rows = dict.fromkeys(cell.row for cell in cells if key in cell.overrides)
        if not using_rows:
            known = dict.fromkeys(name for cell in cells for name in cell.config.settings())
            raise make_unknown_choice_error("setting for any of these methods:", key, known)
        if any(cell.row not in using_rows for cell in cells):
            log_message(f"`{key}` applies to {', '.join(using_rows)} only.")


def _check_on_data(cells: list[Trial]) -> list[Trial]:
    """Loads each data set once for each noise, and builds each distinct model once."""
    by_data = defaultdict(list)
    for index, cell in enumerate(cells):
        by_data[repr([getattr(cell.config, key) for key in _DATA_SETTINGS])].append(index)
    checked, built = list(cells), set()
    for indices in by_data.values():
        data = load_data(cells[indices[0]].config)
        if data.test is None:
            raise InputError(
                f"{cells[indices[0]].config.source} has no test set to compare the methods on. "
                "Give one with --test."
            )
        digest, row_count = _compute_data_digest(data), len(data.train)
        for index in indices:
            cell = cells[index]
            config = resolution.apply_size_defaults(cell.config, row_count)
            if (model := repr(replace(config, noise=""))) not in built:
                built.add(model)
                with _prefix_errors_with_row(cell.row):
                    build_pipeline(config, data)
            settings = config.settings()
            del settings["check_images"]  # It does not affect training.
            for key in _LATER_SETTINGS:
                if settings[key] == getattr(RunConfig, key):
                    del settings[key]
            checked[index] = replace(
                cell,
                name=_compute_digest(json.dumps([digest, settings], sort_keys=True).encode()),
                config=config,
                published=get_published_accuracies(config, row_count),
                multi_label=data.train.multi_label,
            )
        del data  # Before the next is loaded.
    return checked


def _apply_seed(cell: Trial, seed: int) -> Trial:
    config = replace(cell.config, seed=seed)
    name = f"{Path(config.source).stem[:40]}-{config.method}-{config.noise}-seed{seed}-{cell.name}"
    name = re.sub(r"[^\w.]+", "-", name, flags=re.ASCII).strip("-.")
    return replace(cell, name=name, overrides=cell.overrides | {"seed": seed}, config=config)


def _compute_data_digest(source: Source) -> str:
    """Changes with any id or label, and with a sample of the pixels."""
    digests = []
    for data in source.train, *get_held_out_sets(source).values():
        rows = np.unique(np.linspace(0, len(data) - 1, _DIGESTED_IMAGE_COUNT, dtype=int))
        labels = serialize_labels(data) + serialize_votes(data)
        digests.append(_compute_digest(labels + data.images[rows].tobytes()))
    return "".join(digests)


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


@contextmanager
def _prefix_errors_with_row(row: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot run {row}. {error}") from error
