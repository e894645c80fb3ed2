"""From the user's overrides to a complete `RunConfig`, by way of the presets in `configs/`."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras

from keras_lnl import backend, saving
from keras_lnl.backbones.model_utils import get_all_layers
from keras_lnl.backbones.pretrained import DEFAULT_BACKBONE, get_default_image_size
from keras_lnl.backbones.registry import get_input_size, is_pretrained
from keras_lnl.config import registry
from keras_lnl.config.files import read_builtin_config, read_method_config
from keras_lnl.config.run_config import RUN_SETTING_TYPES, RunConfig, Settings
from keras_lnl.config.values import convert_value
from keras_lnl.data import get_native_size, get_source_kind
from keras_lnl.data.noise import check_open_source, parse_noises
from keras_lnl.data.source_options import OPTION_KEYS
from keras_lnl.errors import InputError, make_unknown_choice_error
from keras_lnl.trainers.defaults import LEARNING_RATES, cap_warmup_epochs, choose_optimizer

PRESETS = ("default", "fast", "paper")
DEFAULT_METHOD = "confidentmix"
# On smaller images a network pretrained on photos gains little, and training from scratch is quick.
MIN_PRETRAINED_IMAGE_SIZE = 32
MAX_FROM_SCRATCH_IMAGE_SIZE = 64
LONG_RUN_SECONDS = 300


def resolve_config(overrides: Settings) -> RunConfig:
    """Fills in what `overrides` leaves open, and validates every key and value. Reads no pixels."""
    if not overrides.get("source"):
        raise InputError("Name a SOURCE to train on, such as `digits` or a directory of images.")
    overrides = _convert_run_settings(overrides)
    options = {key: overrides[key] for key in OPTION_KEYS if key in overrides}
    native_size = get_native_size(
        overrides["source"], labels_file=overrides.get("labels"), **options
    )
    choices = _choose_approach(overrides, native_size)
    settings = _read_preset_settings(choices)
    if choices["frozen"]:
        settings |= read_builtin_config("frozen")
    if "epochs" in overrides:
        settings["fit_to_time"] = False
    # Added noise makes the run a benchmark, whose time belongs to training.
    settings["check_images"] = not choices.get("noise")
    settings = _convert_run_settings(settings | choices)
    config = RunConfig.from_settings(_choose_optimizer_settings(settings) | settings)
    _check_frozen(config)
    return replace(
        config,
        component_config=_resolve_component_settings(config, overrides),
        **_choose_image_sizes(config, native_size),
    )


def apply_size_defaults(config: RunConfig, row_count: int) -> RunConfig:
    """Fills in the settings that depend on the size of the training set."""
    defaults = registry.get_method(config.method).get_size_defaults(config, row_count)
    return RunConfig.from_settings(config.settings() | defaults)


def warn_of_ambiguous_keys(config: RunConfig, overrides: Settings) -> None:
    """Warns if an override has the name of a component's argument, but sets something else."""
    _, components = registry.get_method(config.method).select_components(config.component_config)
    for component in components.values():
        for key, field in component.fields.items():
            if field.name in overrides and key not in overrides:
                warnings.warn(
                    f"The setting `{field.name}` does not apply to the argument of that name of "
                    f"{component.constructor.__name__}. Set that with `{key}`.",
                    stacklevel=1,
                )


def _convert_run_settings(settings: Settings) -> Settings:
    return settings | {
        key: convert_value(key, value, RUN_SETTING_TYPES[key])
        for key, value in settings.items()
        if key in RUN_SETTING_TYPES
    }


def _choose_approach(overrides: Settings, native_size: int) -> Settings:
    """Adds `preset`, `method`, `frozen` and, for the user's own photos, a pretrained backbone."""
    choices = dict(overrides)
    if overrides.get("noise"):
        noises = parse_noises(overrides["noise"])
        check_open_source(noises, overrides["source"], overrides.get("open_source"))
        choices["noise"] = "+".join(map(str, noises))
    is_own_photos = (
        get_source_kind(overrides["source"]) != "named" and native_size >= MIN_PRETRAINED_IMAGE_SIZE
    )
    if (
        overrides.get("frozen")
        or registry.get_method(overrides.get("method", DEFAULT_METHOD)).requires_embeddings
        or (is_own_photos and overrides.get("preset", "default") == "default")
    ):
        choices.setdefault("backbone", DEFAULT_BACKBONE)
    pretrained = "backbone" in choices and is_pretrained(choices["backbone"])
    if not pretrained and _is_published(choices):
        choices.setdefault("preset", "paper")
    elif not pretrained and "method" not in overrides:
        choices.setdefault("preset", "fast")
    preset = choices.setdefault("preset", "default")
    if preset not in PRESETS:
        raise make_unknown_choice_error("preset", preset, PRESETS)
    frozen = choices.setdefault("frozen", pretrained and preset != "paper")
    defaults = read_builtin_config("frozen" if frozen else f"presets/{preset}")
    return {"method": defaults.get("method", DEFAULT_METHOD)} | choices


def _is_published(settings: Settings) -> bool:
    noises = read_builtin_config("published").get(settings["source"], {}).get("noises", [])
    return not settings.get("labels") and settings.get("noise", "") in noises


def _read_preset_settings(choices: Settings) -> Settings:
    """The source's settings, then the preset's, then the method's; each general to specific."""
    source, preset = choices["source"], choices["preset"]
    noise_kind, _, noise_rate = choices.get("noise", "").partition("+")[0].partition(":")
    section = [source, noise_kind, noise_rate]
    # Under `fast`, a method keeps its default settings.
    variant = "paper" if preset == "paper" else "default"
    return (
        _select_nested_section(read_builtin_config("sources"), [source])
        | _select_nested_section(read_builtin_config(f"presets/{preset}"), section)
        | _select_nested_section(read_method_config(choices["method"]), [variant, *section])
        | _read_accelerator_settings(choices)
    )


def _read_accelerator_settings(choices: Settings) -> Settings:
    """The preset's `accelerator` table, then its subtables for the method and for a long run."""
    table = read_builtin_config(f"presets/{choices['preset']}").get("accelerator")
    if not (table and backend.has_accelerator()):
        return {}
    length = "long" if choices.get("time_limit", 0) >= LONG_RUN_SECONDS else "short"
    return _select_nested_section(table, [choices["method"], length])


def _select_nested_section(table: dict[str, Any], path: list[str]) -> Settings:
    """The values of `table` and of its subtables along `path`. A deeper one takes precedence."""
    values = {key: value for key, value in table.items() if not isinstance(value, dict)}
    inner = table.get(path[0]) if path else None
    return values | _select_nested_section(inner, path[1:]) if isinstance(inner, dict) else values


def _choose_optimizer_settings(settings: Settings) -> Settings:
    """The `optimizer` and `learning_rate` that `model.compile` would choose by default."""
    optimizer = settings.get("optimizer", RunConfig.optimizer)
    is_file = settings["backbone"].lower().endswith(".keras")
    # Every built-in backbone has batch normalization.
    if is_file and not settings.keys() & {"optimizer", "learning_rate"}:
        layers = get_all_layers(saving.load_model(Path(settings["backbone"])))
        optimizer = choose_optimizer(
            any(isinstance(layer, keras.layers.BatchNormalization) for layer in layers)
        )
    learning_rate = LEARNING_RATES.get(optimizer, RunConfig.learning_rate)
    return {"optimizer": optimizer, "learning_rate": learning_rate}


def _resolve_component_settings(config: RunConfig, overrides: Settings) -> Settings:
    """Drops a preset's settings for components that are not in use, but refuses the user's."""
    settings = registry.resolve_component_settings(
        config.method, {"pretrained": config.pretrain_epochs > 0} | config.component_config
    )
    for key in config.component_config:
        if key in overrides and key not in settings:
            known = [*settings, *RUN_SETTING_TYPES]
            raise make_unknown_choice_error(f"setting for the method {config.method}:", key, known)
    if "epochs" in overrides and "warmup_epochs" not in overrides and settings.get("warmup_epochs"):
        settings["warmup_epochs"] = cap_warmup_epochs(settings["warmup_epochs"], config.epochs)
    return settings


def _choose_image_sizes(config: RunConfig, native_size: int) -> Settings:
    """`image_size`, at which images are stored, and `embedding_size` for a frozen backbone."""
    if config.frozen:
        size = config.embedding_size or get_default_image_size(
            config.backbone, config.image_size or native_size
        )
    else:
        size = get_input_size(config.backbone, native_size) or MAX_FROM_SCRATCH_IMAGE_SIZE
    image_size = config.image_size or (size if native_size > size else 0)
    return {"image_size": image_size} | ({"embedding_size": size} if config.frozen else {})


def _check_frozen(config: RunConfig) -> None:
    if config.frozen and not is_pretrained(config.backbone):
        raise InputError(
            f"Only a pretrained backbone can be frozen, and {config.backbone!r} is not one. "
            f"Try --backbone {DEFAULT_BACKBONE}."
        )
    if config.frozen:
        return
    if registry.get_method(config.method).requires_embeddings:
        raise InputError(
            f"The method {config.method} needs a frozen backbone, such as {DEFAULT_BACKBONE}. "
            f"From scratch, try --method {DEFAULT_METHOD}."
        )
    if config.finetune_epochs:
        raise InputError(f"`finetune_epochs` needs a frozen backbone, such as {DEFAULT_BACKBONE}.")
