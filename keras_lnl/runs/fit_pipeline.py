"""From settings to a finished run directory."""

import errno
import math
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from keras_lnl.auditing.memory import check_audit_memory
from keras_lnl.backend import BACKEND
from keras_lnl.checks.image_issues import ImageIssues, check_images
from keras_lnl.config import resolution
from keras_lnl.config.files import make_paths_absolute, read_settings
from keras_lnl.config.registry import (
    check_multi_label_support,
    register_method,
    register_mixer,
    register_split,
)
from keras_lnl.config.run_config import RunConfig, Settings
from keras_lnl.data import Source
from keras_lnl.data.digest import compute_digest
from keras_lnl.distribution import collectives
from keras_lnl.distribution.data_parallel import use_devices
from keras_lnl.errors import InputError
from keras_lnl.runs.data_loading import get_sets, load_data
from keras_lnl.runs.fingerprint import check_data_unchanged, compute_fingerprint
from keras_lnl.runs.frozen import FrozenPipeline
from keras_lnl.runs.migrations import migrate_settings
from keras_lnl.runs.pipeline import Pipeline
from keras_lnl.runs.results import write_results
from keras_lnl.runs.run_directory import RunDirectory, write_json
from keras_lnl.runs.training import TrainingPipeline
from keras_lnl.utils.atomic_write import atomic_write
from keras_lnl.utils.console import log_message, record_warnings

__all__ = ["build_pipeline", "fit", "register_method", "register_mixer", "register_split"]

_MUTABLE_ON_RESUME = ("time_limit", "devices")


def fit(
    source: str | Path | None = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    resume: bool = False,
    ship: bool = True,
    started: float | None = None,
    **settings: Any,
) -> RunDirectory:
    """Does what `keras-lnl fit` does, and returns the run directory.

    Of several processes, the chief's settings apply, and only it accesses the directory.

    Args:
        out: By default a new directory under `runs/`.
        config: A TOML file of settings, such as an earlier run's `config.toml`.
        resume: Continue the run in `out` from its checkpoint, if it has begun.
        ship: Write `model.keras`. If False, it is written only to replace an earlier one.
        started: The `time.monotonic()` from which `time_limit` counts; by default now.
        **settings: Any key of `config.toml`. They override `config`, which overrides the preset.
    """
    started = started or time.monotonic()
    overrides = read_settings(config) if config else {}
    overrides |= make_paths_absolute(settings | ({"source": source} if source else {}), Path.cwd())
    with ExitStack() as resources:
        warnings = resources.enter_context(record_warnings())
        path, resolved, resume = collectives.run_on_chief(
            lambda: _open_run(out, overrides, resume, resources)
        )
        directory, run_config = RunDirectory(path), RunConfig.from_settings(resolved)
        with use_devices(run_config.devices):
            data = load_data(run_config)
            collectives.check_same_digest(compute_digest(get_sets(data).values()))
            if resume:
                collectives.run_on_chief(lambda: check_data_unchanged(directory, data))
            # Before the embedding or training, when only the usual feature width is known.
            width = 768 if run_config.frozen else 256
            check_audit_memory(len(data.train), data.train.num_classes, width)
            run_config = resolution.apply_size_defaults(run_config, len(data.train))
            pipeline = build_pipeline(run_config, data)
            collectives.run_on_chief(lambda: _record_inputs(directory, run_config, data))
            # Before training, so that the time limit covers it. Only the results use the issues.
            issues: dict[str, ImageIssues] = {}
            if run_config.check_images:
                collectives.run_on_chief(lambda: issues.update(_check_source(data, pipeline)))
            with _translate_disk_full_error(directory):
                result = pipeline.run(directory, started + (run_config.time_limit or math.inf))
        save_model = ship or directory.model.exists()
        collectives.run_on_chief(
            lambda: _translate_disk_full_error(directory)(write_results)(
                directory, run_config, data, result, issues, warnings, save_model, started
            )
        )
    return directory


def build_pipeline(config: RunConfig, source: Source) -> Pipeline:
    if source.train.multi_label:
        check_multi_label_support(config.method, config.component_config)
    return (FrozenPipeline if config.frozen else TrainingPipeline)(config, source)


def _check_source(source: Source, pipeline: Pipeline) -> dict[str, ImageIssues]:
    embeddings = None
    if isinstance(pipeline, FrozenPipeline):
        embeddings = np.concatenate(
            [data.images[:] for data in get_sets(pipeline.embedded).values()]
        )
    return check_images(get_sets(source), embeddings)


def _open_run(
    out: str | Path | None, overrides: Settings, resume: bool, resources: ExitStack
) -> tuple[str, Settings, bool]:
    """Locks the directory. Returns its path, every setting, and whether a run is resumed."""
    if resume and not out:
        raise InputError("--resume needs the run to continue. Name it with --out.")
    directory = RunDirectory(out or _generate_directory_name(str(overrides.get("source", ""))))
    resources.enter_context(directory.lock())
    # A run that was killed before it wrote anything starts again.
    resume = resume and (directory.config.exists() or "source" not in overrides)
    directory.check_available(resume)
    if resume:
        config = _resolve_resumed_config(directory, overrides)
    else:
        config = resolution.resolve_config(overrides)
        resolution.warn_of_ambiguous_keys(config, overrides)
    is_single_jax_process = BACKEND == "jax" and collectives.get_process_count() == 1
    if config.frozen and config.devices > 1 and not is_single_jax_process:
        raise InputError(
            f"A frozen backbone cannot use --devices {config.devices}, except in one process on "
            "JAX. Use one device, or train the backbone too with --set frozen=false."
        )
    log_message(
        f"Method {config.method}, preset {config.preset}, backbone {config.backbone}"
        f"{' (frozen)' if config.frozen else ''}, seed {config.seed}."
    )
    if config.preset == "paper" and config.noise:
        log_message(
            "The paper's settings are tuned to a known noise rate; `--preset default` is not."
        )
    return str(directory.path), config.settings(), resume


def _generate_directory_name(source: str) -> Path:
    name = Path(source.replace(":", "-")).stem or "run"
    # A script may start several runs in one second.
    return Path("runs") / f"{name}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(4)}"


def _resolve_resumed_config(directory: RunDirectory, overrides: Settings) -> RunConfig:
    """The run's saved config. Of `overrides`, only `_MUTABLE_ON_RESUME` may differ from it."""
    saved = migrate_settings(read_settings(directory.config))
    config = resolution.resolve_config(saved | overrides)
    original = resolution.resolve_config(saved).settings()
    for key, value in config.settings().items():
        if value != original.get(key) and key not in _MUTABLE_ON_RESUME:
            raise InputError(
                f"The run in {directory.path} has `{key}` = {original.get(key)!r}, not {value!r}. "
                "Keep that value to resume, or use another --out."
            )
    return config


def _record_inputs(directory: RunDirectory, config: RunConfig, source: Source) -> None:
    with _translate_disk_full_error(directory):
        if not directory.config.exists():
            with atomic_write(directory.config) as partial:
                config.save(partial)
        write_json(directory.fingerprint, compute_fingerprint(source))


@contextmanager
def _translate_disk_full_error(directory: RunDirectory) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(
            f"Cannot write {error.filename or directory.path}: {error.strerror}. Free some disk "
            f"space, then repeat the command with --resume --out {directory.path}."
        ) from error
