"""Saves a .keras file with its class names, and loads an untrusted one safely."""

import json
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_lnl.errors import InputError

if TYPE_CHECKING:
    import keras

type Metadata = dict[str, Any]

_CONFIG, _METADATA = "config.json", "metadata.json"
_MIXED_PRECISION = re.compile(rb'"mixed_b?float16"')

# Safe mode stops Python bytecode, but a config can still name most of Keras's functions and
# layers, some of which read files or load other programs. So only these objects may appear.
_VALUES = re.compile(r"__(keras_tensor|tensor|numpy|tuple|slice|ellipsis)__")
_FUNCTION_MODULES = re.compile(r"builtins|keras(\.src)?\.(activations|ops|losses|metrics)(\.\w+)?")
_CLASS_MODULES = re.compile(
    r"keras|keras(_hub)?(\.src)?\.(layers|models|ops|applications|initializers|regularizers"
    r"|constraints|dtype_policies|optimizers|losses|metrics)(\.\w+)*"
)
_CLASS_NAME = re.compile(r"[A-Z]\w*")  # Keras would also accept "utils.get_file" as a class.
_UNSAFE_CLASSES = re.compile(
    r"Lambda|TFSMLayer|TorchModuleWrapper|JaxLayer|FlaxLayer"  # These hold code.
    r"|Lookup|TextVectorization|Tokenizer|Preprocessor"  # These read vocabulary files.
)


def describe_outputs(class_names: Sequence[str] | None, multi_label: bool) -> Metadata:
    """The metadata that every format stores. It has `multi_label` only if that is true."""
    names = {} if class_names is None else {"class_names": list(map(str, class_names))}
    return {**names, **({"multi_label": True} if multi_label else {})}


def save_model(model: "keras.Model", path: Path, metadata: Metadata | None) -> None:
    """Saves as `model.save` does, in float32 and with `metadata` added to its metadata.json."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        original_path = Path(temporary_directory, "model.keras")
        model.save(original_path)
        with zipfile.ZipFile(original_path) as source, zipfile.ZipFile(path, "w") as target:
            merged = json.loads(source.read(_METADATA)) | (metadata or {})
            target.writestr(_METADATA, json.dumps(merged))
            # Mixed precision keeps float32 weights; its arithmetic is slow or absent off a GPU.
            target.writestr(_CONFIG, _MIXED_PRECISION.sub(b'"float32"', source.read(_CONFIG)))
            for name in source.namelist():
                if name not in (_METADATA, _CONFIG):
                    with source.open(name) as old, target.open(name, "w", force_zip64=True) as new:
                        shutil.copyfileobj(old, new)


def load_model(path: Path) -> "keras.Model":
    """Loads a model made of standard Keras and KerasHub layers, and refuses any other."""
    try:
        with zipfile.ZipFile(path) as archive:
            objects = list(_iterate_objects(json.loads(archive.read(_CONFIG))))
    except (zipfile.BadZipFile, KeyError, ValueError, RecursionError) as error:
        raise _make_unreadable_error(path, error) from error
    for entry in objects:
        if not _is_safe(entry):
            name = entry["config"] if entry["class_name"] == "function" else entry["class_name"]
            raise InputError(
                f"{path} holds {name!r}, which could run code or read files, so it was not loaded. "
                "Build the network from standard Keras layers, without Lambda."
            )

    import keras

    if any(str(entry.get("module")).startswith("keras_hub") for entry in objects):
        import_module("keras_hub")  # Registers its layers.
    try:
        # An absolute path, because Keras downloads one that looks like a URL.
        return keras.saving.load_model(path.absolute(), compile=False, safe_mode=True)
    except (zipfile.BadZipFile, KeyError, OSError, TypeError, ValueError) as error:
        raise _make_unreadable_error(path, error) from error


def is_standard(model: "keras.Model") -> bool:
    """Whether `load` would accept this model once saved."""
    import keras

    try:
        return all(map(_is_safe, _iterate_objects(keras.saving.serialize_keras_object(model))))
    except (NotImplementedError, TypeError):  # A layer that has no config.
        return False


def _iterate_objects(config: Any) -> Iterator[dict[str, Any]]:
    """Every object that Keras would build from this config."""
    if isinstance(config, dict):
        if "class_name" in config:
            yield {"config": None, **config}
        config = list(config.values())
    if isinstance(config, list | tuple):
        for value in config:
            yield from _iterate_objects(value)


def _is_safe(entry: dict[str, Any]) -> bool:
    name, module = str(entry["class_name"]), str(entry.get("module"))
    if name == "function":
        return bool(_FUNCTION_MODULES.fullmatch(module))
    if _UNSAFE_CLASSES.search(f"{name} {entry.get('registered_name')}"):
        return False
    is_class = _CLASS_MODULES.fullmatch(module) and _CLASS_NAME.fullmatch(name)
    return bool(is_class or _VALUES.fullmatch(name))


def _make_unreadable_error(path: Path, error: Exception) -> InputError:
    reason = str(error).partition("\n")[0][:200]  # Keras quotes the whole config.
    return InputError(f"{path} is not a readable Keras model ({reason}). Copy it again or retrain.")
