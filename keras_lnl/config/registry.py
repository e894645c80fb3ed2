"""The methods, splits and mixers by name, and how a run's settings put them together."""

import pkgutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import keras

from keras_lnl import callbacks, layers, models
from keras_lnl.config.components import Component
from keras_lnl.config.files import read_method_config
from keras_lnl.config.run_config import RUN_SETTING_TYPES, RunConfig, Settings
from keras_lnl.errors import InputError, make_unknown_choice_error
from keras_lnl.utils.constructor_config import get_constructor_parameters

METHODS: dict[str, type[models.NoisyLabelModel]] = {
    "confidentmix": models.DivideMix,
    "dividemix": models.DivideMix,
    "ce": models.CrossEntropy,
    "fine-dividemix": models.DivideMix,
    "mixup": models.MixUpTraining,
    "decoupling": models.Decoupling,
    "mentornet": models.MentorNet,
    "coteaching": models.CoTeaching,
    "coteaching-plus": models.CoTeachingPlus,
    "fine": models.FINE,
    "longremix": models.LongReMix,
    "ot-filter": models.OTFilter,
    "propmix": models.PropMix,
    "moit": models.MOIT,
    "ssr": models.SSR,
    "kernel-teacher": models.KernelTeacher,
}
SPLITS: dict[str, type[callbacks.SplitCallback]] = {
    "gmm": callbacks.GMMSplit,
    "fine": callbacks.FINESplit,
    "ot": callbacks.OTSplit,
    "ssr": callbacks.SSRSplit,
    "moit": callbacks.MOITSplit,
    "kernel": callbacks.KernelSplit,
}
MIXERS: dict[str, type[layers.MixUp]] = {
    "mixup": layers.MixUp,
    "confidentmix": layers.ConfidentMix,
}
STRONG_AUGMENTS: dict[str, type | None] = {"none": None, "randaugment": layers.RandAugment}


# The settings that name a component, with its choices and the base class of an imported one.
_SLOTS: dict[str, tuple[Mapping[str, Any], type]] = {
    "split": (SPLITS, callbacks.SplitCallback),
    "mixer": (MIXERS, layers.MixUp),
    "strong_augment": (STRONG_AUGMENTS, keras.Layer),
}
# `runs.fit` takes these beside the settings.
_FIT_ARGUMENTS = ("out", "config", "resume", "ship", "started")
# By default a run sees about this many images, within bounds on the number of epochs.
_IMAGES_PER_RUN, _MIN_EPOCHS, _MAX_EPOCHS = 150_000, 24, 60


@dataclass(frozen=True)
class NetworkMethod:
    """A method that trains networks, epoch by epoch."""

    model_class: type[models.NoisyLabelModel]
    requires_embeddings = False

    def select_components(self, settings: Settings) -> tuple[Settings, dict[str, Component]]:
        """The name that is chosen for each of the method's slots, and the components by slot."""
        parameters = get_constructor_parameters(self.model_class)
        defaults = {"mixer": "mixup", "strong_augment": "none"}
        names = {slot: defaults[slot] for slot in parameters if slot in defaults}
        unregistered = {}
        if split := self.model_class.default_split:
            unregistered["split"] = {split.__name__: split}
            names["split"] = next((n for n in SPLITS if SPLITS[n] is split), split.__name__)
        names = {slot: settings.get(slot, name) for slot, name in names.items()}
        classes: dict[str, Any] = {"augment": layers.WeakAugment, "method": self.model_class}
        for slot, name in names.items():
            choices, base_class = _SLOTS[slot]
            choices = {**choices, **unregistered.get(slot, {})}
            classes[slot] = _find_class(slot, name, choices, base_class)
        components, reserved_keys = {}, {*RUN_SETTING_TYPES, *_SLOTS, *_FIT_ARGUMENTS}
        for slot, constructor in classes.items():
            if constructor:
                components[slot] = Component(slot, constructor, reserved_keys)
                reserved_keys.update(components[slot].fields)
        return names, components

    def get_size_defaults(self, config: RunConfig, row_count: int) -> Settings:
        """The settings that were left automatic, for a training set of `row_count` rows."""
        epochs = config.epochs or min(max(_IMAGES_PER_RUN // row_count, _MIN_EPOCHS), _MAX_EPOCHS)
        batch_size = config.batch_size or self.model_class.default_batch_size
        defaults = {"epochs": epochs, "batch_size": batch_size}
        if config.component_config["warmup_epochs"] is None:
            defaults["warmup_epochs"] = self.model_class.get_default_warmup_epochs(epochs)
        return defaults


@dataclass(frozen=True)
class EmbeddingMethod:
    """A method that one call fits to the embeddings of a frozen backbone. It has no settings."""

    requires_embeddings = True

    def select_components(self, settings: Settings) -> tuple[Settings, dict[str, Component]]:
        return {}, {}

    def get_size_defaults(self, config: RunConfig, row_count: int) -> Settings:
        return {}


EMBEDDING_METHODS = {"kernel-em": EmbeddingMethod()}


def register_method(name: str, model: type[models.NoisyLabelModel]) -> None:
    """Lets `fit` and `compare` in this program take `method=name`."""
    METHODS[name] = _check_subclass(f"method {name!r}", model, models.NoisyLabelModel)


def register_split(name: str, split: type[callbacks.SplitCallback]) -> None:
    """Lets `fit` in this program take `split=name`."""
    SPLITS[name] = _check_subclass(f"split {name!r}", split, callbacks.SplitCallback)


def register_mixer(name: str, mixer: type[layers.MixUp]) -> None:
    """Lets `fit` in this program take `mixer=name`."""
    MIXERS[name] = _check_subclass(f"mixer {name!r}", mixer, layers.MixUp)


def get_method(name: str) -> NetworkMethod | EmbeddingMethod:
    return EMBEDDING_METHODS.get(name) or NetworkMethod(get_method_class(name))


def get_method_class(name: str) -> type[models.NoisyLabelModel]:
    """A built-in or registered method, an installed package's, or `package.module:Class`."""
    if name not in METHODS:
        for entry_point in entry_points(group="keras_lnl.methods", name=name):
            register_method(name, entry_point.load())
    return _find_class("method", name, METHODS | EMBEDDING_METHODS, models.NoisyLabelModel)


def check_multi_label_support(method: str, settings: Settings) -> None:
    """Raises `InputError` unless the method, with the split in `settings`, can train on tags."""
    if _supports_multi_label(method, settings):
        return
    choices = [
        name
        for name in (*METHODS, *EMBEDDING_METHODS)
        if _supports_multi_label(name, read_method_config(name))
    ]
    splits = [name for name, split in SPLITS.items() if split.supports_multi_label]
    raise InputError(
        f"The data has several tags for an image, which the method {method} does not support as "
        f"configured. Use --method {', '.join(choices)}; a split must be {' or '.join(splits)}."
    )


def _supports_multi_label(method: str, settings: Settings) -> bool:
    _, components = get_method(method).select_components(settings)
    classes: list[Any] = [components[s].constructor for s in ("method", "split") if s in components]
    return all(each.supports_multi_label for each in classes)


def resolve_component_settings(method: str, settings: Settings) -> Settings:
    """Every setting of the method's components: validated if in `settings`, else its default."""
    resolved, components = get_method(method).select_components(settings)
    for component in components.values():
        config = component.parse_config(settings)
        resolved |= {key: getattr(config, each.name) for key, each in component.fields.items()}
    return resolved


def build_method(
    method: str, networks: Sequence[keras.Model], settings: Settings, *, seed: int
) -> models.NoisyLabelModel:
    names, components = get_method(method).select_components(settings)
    # The layers draw their seeds in this order.
    slots = [slot for slot in (*names, "augment") if slot != "split"]
    arguments = {s: components[s].build(settings) if s in components else None for s in slots}
    return components["method"].build(settings, network=networks, seed=seed, **arguments)


def build_splits(method: str, settings: Settings) -> list[callbacks.SplitCallback]:
    """The method's split, in a list that is empty if it takes none."""
    _, components = get_method(method).select_components(settings)
    return [components["split"].build(settings)] if "split" in components else []


def _find_class(slot: str, name: object, choices: Mapping[str, Any], base_class: type) -> Any:
    if isinstance(name, str) and name in choices:
        return choices[name]
    if not isinstance(name, str) or ":" not in name:
        raise make_unknown_choice_error(slot, name, [*choices, "package.module:Class"])
    # An installed command does not search the working directory. Last, it shadows no package.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        imported = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import the {slot} {name!r}: {error}.") from error
    return _check_subclass(f"{slot} {name!r}", imported, base_class)


def _check_subclass(description: str, value: Any, base_class: type) -> Any:
    if not (isinstance(value, type) and issubclass(value, base_class)):
        raise InputError(
            f"The {description} must be a subclass of {base_class.__name__}, but is {value!r}."
        )
    return value
