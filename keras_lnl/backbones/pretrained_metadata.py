"""Finds a pretrained network's files and reads its input specification, without Keras."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from keras_lnl.errors import InputError

# The files that keras-hub reads. A repository often holds the same weights in other formats too.
_FILE_PATTERNS = ["*.json", "model*.safetensors", "*.weights.h5"]


@dataclass(frozen=True, eq=False)
class PretrainedMetadata:
    """A network on disk, in the format of keras-hub, transformers or timm.

    Attributes:
        config: The content of config.json.
        scale, offset: The network takes `pixel * scale + offset`, per channel.
        patch_size: The input's side must be a multiple of this.
        fixed_size: The only side that the network takes, if it takes only one.
    """

    directory: Path
    config: dict[str, Any]
    scale: np.ndarray
    offset: np.ndarray
    patch_size: int
    fixed_size: int | None

    def round_input_size(self, size: int) -> int:
        """The side closest to `size` that the network takes."""
        return self.fixed_size or max(1, round(size / self.patch_size)) * self.patch_size

    def compute_fingerprint(self) -> str:
        """A digest of the settings and weights, independent of their path."""
        digest = hashlib.sha256()
        for path in sorted(chain.from_iterable(map(self.directory.glob, _FILE_PATTERNS))):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()


def is_pretrained(name: str) -> bool:
    """Whether `name` is `hf://OWNER/MODEL`, a preset directory or one of keras-hub's presets."""
    if name.startswith("hf://") or Path(name).expanduser().is_dir():
        return True
    import keras_hub

    return name in keras_hub.models.Backbone.presets


def load_metadata(name: str) -> PretrainedMetadata:
    """The metadata of the network `name`, which is downloaded if it is not cached."""
    directory = Path(name).expanduser()
    if directory.is_dir():
        return _read_metadata(name, directory)
    if name.startswith("hf://"):
        from huggingface_hub import try_to_load_from_cache

        # A complete earlier download needs no network request. A partial one is resumed.
        with suppress(ValueError):
            weights = try_to_load_from_cache(name.removeprefix("hf://"), "model.safetensors")
            if isinstance(weights, str):
                return _read_metadata(name, Path(weights).parent)
    return _read_metadata(name, _download_preset(name))


def _read_metadata(name: str, directory: Path) -> PretrainedMetadata:
    config = _read_json(directory / "config.json")
    if not config:
        raise InputError(f"{name!r} has no config.json, so it is not a pretrained network.")
    scale, offset = _read_pixel_scaling(name, directory, config)
    family = config.get("model_type", config.get("class_name", "")).lower()
    settings = config.get("config", config)
    if "patch_size" not in settings:  # A convolutional network.
        return PretrainedMetadata(directory, config, scale, offset, 1, None)
    # Of keras-hub's transformers, only the DINO family adapts to another size.
    trained_size = settings.get("image_shape") or settings.get("image_size", 224)
    fixed_size = None if family.startswith("dino") else int(np.ravel(trained_size)[0])
    patch_size = int(np.ravel(settings["patch_size"])[0])
    return PretrainedMetadata(directory, config, scale, offset, patch_size, fixed_size)


@cache
def _download_preset(name: str) -> Path:
    if not is_pretrained(name):
        raise InputError(
            f"Unknown backbone {name!r}. Give hf://OWNER/MODEL, the name of a keras-hub preset, "
            "or a directory that holds one."
        )
    try:
        if name.startswith("hf://"):
            from huggingface_hub import snapshot_download

            repository = name.removeprefix("hf://")
            return Path(snapshot_download(repository, allow_patterns=_FILE_PATTERNS))
        import kagglehub
        import keras_hub

        handle = keras_hub.models.Backbone.presets[name]["kaggle_handle"]
        return Path(kagglehub.model_download(handle.removeprefix("kaggle://")))
    except Exception as error:  # The hubs' clients share no narrower base class.
        raise InputError(
            f"Could not download {name!r}. {type(error).__name__}: {error}\n"
            "Without network access, download the model's directory on another machine and pass "
            "--backbone DIRECTORY, or train from scratch with --backbone small."
        ) from error


def _read_pixel_scaling(
    name: str, directory: Path, config: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    if converter := _read_json(directory / "image_converter.json").get("config"):
        return np.ones(3) * (converter["scale"] or 1), np.ones(3) * (converter["offset"] or 0)
    if timm := config.get("pretrained_cfg"):
        mean, std = timm["mean"], timm["std"]
    elif "image_mean" in (processor := _read_json(directory / "preprocessor_config.json")):
        mean, std = processor["image_mean"], processor["image_std"]
    else:
        raise InputError(
            f"{name!r} does not specify how to scale pixels. Choose an image network, with its "
            "preprocessor_config.json (transformers) or image_converter.json (keras-hub)."
        )
    return np.ones(3) / 255 / std, -np.ones(3) * mean / std


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). Download it again.") from error
