"""Exports a model for another runtime, and keeps the export only if its outputs match."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from keras_lnl import saving
from keras_lnl.errors import InputError, make_unknown_choice_error
from keras_lnl.utils.atomic_write import atomic_write

if TYPE_CHECKING:
    import keras

# For each format, the modules that it needs, under the names of their packages.
_PACKAGES = {
    "savedmodel": ["tensorflow"],
    "keras": [],
    "onnx": ["tensorflow", "onnx", "onnxruntime", "tf2onnx"],
    "tflite": ["tensorflow", "ai-edge-litert"],
}
_SAVEDMODEL_FILES = {"saved_model.pb", "fingerprint.pb", "variables", "assets", "assets.extra"}


def export_model(
    model: "keras.Model",
    format: str,
    out: str | Path,
    class_names: Sequence[str] | None = None,
    *,
    multi_label: bool = False,
    overwrite: bool = False,
) -> None:
    """Writes `model` for any batch size, or nothing if the export's outputs would differ.

    Args:
        model: A functional model with one input, of any shape and type, and one output.
        format: `savedmodel`, `keras`, `onnx` or `tflite`.
        out: A directory for `savedmodel`, otherwise a file.
        class_names: Stored inside the artefact, in the order of the outputs.
        multi_label: Also stored: each output is the probability of one tag.
        overwrite: Whether to replace an earlier export at `out`.
    """
    import keras

    check_export_request(format, Path(out), overwrite)
    metadata = saving.describe_outputs(class_names, multi_label)
    with atomic_write(Path(out).resolve()) as partial_path, redirect_stdout(sys.stderr):
        if format == "keras":
            saving.save_model(model, partial_path, metadata)
        elif keras.backend.backend() != "tensorflow" and saving.is_standard(model):
            _convert_in_tensorflow_process(model, format, partial_path, metadata)
        else:  # A user's own layers exist only in this process.
            from keras_lnl.export.converters import convert_model

            convert_model(model, format, partial_path, metadata)


def check_export_request(format: str, out: Path, overwrite: bool) -> None:
    if format not in _PACKAGES:
        raise make_unknown_choice_error("format", format, _PACKAGES)
    if missing := [name for name in _PACKAGES[format] if not find_spec(name.replace("-", "_"))]:
        project = "." if format == "savedmodel" else f'".[{format}]"'
        raise InputError(
            f"Exporting to {format} needs more packages. Run `pip install {' '.join(missing)}`, "
            f"or `pip install {project}` in a clone of keras-lnl."
        )
    if format == "keras" and out.suffix != ".keras":
        raise InputError(f"Keras loads only files named *.keras. Give --out {out}.keras.")

    if not out.exists():
        return
    if format == "savedmodel":
        files = {file.name for file in out.glob("*")}
        if out.is_file() or files - _SAVEDMODEL_FILES:
            raise InputError(f"{out} exists and is not a SavedModel. Give --out a new directory.")
        if not files:
            return
    elif out.is_dir():
        raise InputError(
            f"{out} is a directory. Give --out a file, such as {out / 'model'}.{format}."
        )
    if not overwrite:
        raise InputError(
            f"{out} already exists. Give a new path, or replace it with --overwrite "
            "(in Python, overwrite=True)."
        )


def _convert_in_tensorflow_process(
    model: "keras.Model", format: str, path: Path, metadata: saving.Metadata
) -> None:
    """A process has one backend, and only TensorFlow's own graphs convert and run anywhere."""
    with TemporaryDirectory() as temporary_directory:
        source = Path(temporary_directory, "model.keras")
        saving.save_model(model, source, None)
        child = subprocess.run(
            # With -P, a file in the working directory cannot shadow a library.
            [sys.executable, "-P", "-m", "keras_lnl.export.converters", source, format, path],
            input=json.dumps(metadata),
            env=os.environ | {"KERAS_BACKEND": "tensorflow"},
            capture_output=True,
            text=True,
        )
    if child.returncode:
        reason = child.stderr.strip().rpartition("\n")[2]
        raise InputError(reason or f"The conversion ended with status {child.returncode}.")
