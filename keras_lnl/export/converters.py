"""Converts a Keras model for another runtime, and verifies the result there. Needs TensorFlow."""

import json
import os
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_lnl import saving
from keras_lnl.errors import InputError
from keras_lnl.export.serving_model import is_serving_model, strip_resizing
from keras_lnl.utils.types import Tensor

_ONNX_OPSET = 17
# Rounding differs by about 1e-6 between CPU runtimes, and by 1e-3 from a GPU's TensorFloat-32.
_TOLERANCE = 0.01


def convert_model(model: keras.Model, format: str, path: Path, metadata: saving.Metadata) -> None:
    """Writes `model` to `path` as `savedmodel`, `onnx` or `tflite`, and checks its outputs."""
    write, run = {
        "savedmodel": (_write_savedmodel, _run_savedmodel),
        "onnx": (_write_onnx, _run_onnx),
        "tflite": (_write_tflite, _run_tflite),
    }[format]
    if format != "savedmodel" and keras.backend.backend() != "tensorflow":
        raise InputError(
            f"Layers of your own convert to {format} only with KERAS_BACKEND=tensorflow. "
            "Export as keras, and load that file under TensorFlow."
        )
    images = _generate_inputs(_get_input_spec(model))
    expected = keras.ops.convert_to_numpy(model(images, training=False))
    try:
        write(model, path, metadata)
        actual = run(path, images)
    except OSError:
        raise
    except Exception as error:  # The converters and runtimes share no narrower base class.
        reason = " ".join(str(error).split())[:300]
        raise InputError(
            f"This network does not convert to {format} ({reason}). Export it as keras instead."
        ) from error
    if not np.allclose(actual, expected, atol=_TOLERANCE):
        raise InputError(
            f"As {format}, this network's outputs differ by {np.abs(actual - expected).max():.2g}, "
            "so the export was not kept. Export it as keras instead."
        )


def _generate_inputs(spec: tf.TensorSpec) -> np.ndarray:
    """A batch of inputs: pixels of 0 to 255 for images, else values that any network takes."""
    shape = [size or 67 for size in spec.shape[1:]]
    high = 255 if len(shape) == 3 else 1
    return np.random.default_rng(0).uniform(0, high, (3, *shape)).astype(spec.dtype.as_numpy_dtype)


def _write_savedmodel(model: keras.Model, path: Path, metadata: saving.Metadata) -> None:
    archive = keras.export.ExportArchive()
    # TensorFlow finds the weights by itself, and would store tracked ones a second time.
    if keras.backend.backend() != "tensorflow":
        archive.track(model)
    signature = [_get_input_spec(model)]
    archive.add_endpoint("serve", lambda images: model(images, training=False), signature)
    archive.add_endpoint("serving_default", _make_serving_function(model), signature)
    archive.write_out(str(path), verbose=False)
    if metadata:
        extras = path / "assets.extra"  # Where a SavedModel keeps files that its graph never reads.
        extras.mkdir()
        for key, value in metadata.items():
            (extras / f"{key}.json").write_text(json.dumps(value))


def _run_savedmodel(path: Path, images: np.ndarray) -> np.ndarray:
    loaded = tf.saved_model.load(str(path))  # It must outlive the call: it owns the variables.
    return loaded.signatures["serving_default"](images=images)["probabilities"].numpy()


def _write_onnx(model: keras.Model, path: Path, metadata: saving.Metadata) -> None:
    import onnx
    import tf2onnx

    # Otherwise tf2onnx copies all the weights before each of its many optimising passes.
    os.environ.setdefault("TF2ONNX_CATCH_ERRORS", "FALSE")
    graph, _ = tf2onnx.convert.from_function(
        tf.function(_make_serving_function(model), autograph=False),
        [_get_input_spec(model)],
        opset=_ONNX_OPSET,
        custom_op_handlers={"Erfc": (_convert_erfc, [])},
    )
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in metadata.items()})
    path.write_bytes(graph.SerializeToString())


def _convert_erfc(graph: Any, node: Any, *_: Any) -> None:
    """TensorFlow's GELU uses erfc, which ONNX lacks: write it as 1 - erf."""
    one = graph.make_const(f"{node.name}/one", np.ones((), "float32"))
    erf = graph.make_node("Erf", [node.input[0]])
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _run_onnx(path: Path, images: np.ndarray) -> np.ndarray:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(["probabilities"], {"images": images})[0]


def _write_tflite(model: keras.Model, path: Path, metadata: saving.Metadata) -> None:
    from ai_edge_litert import schema_py_generated

    with TemporaryDirectory() as saved_model:
        archive = keras.export.ExportArchive()
        archive.add_endpoint(
            "serving_default", _make_serving_function(model), [_get_input_spec(model)]
        )
        archive.write_out(saved_model, verbose=False)
        # Unlike Keras's exporter, this allows only built-in operators, which every runtime has.
        content = bytearray(tf.lite.TFLiteConverter.from_saved_model(saved_model).convert())
    if is_serving_model(model):
        # The converter writes 1 as the default of each dynamic dimension, and clients resize their
        # images to that default. `shape_signature` stays dynamic, so other sizes still work.
        graph = schema_py_generated.Model.GetRootAs(content).Subgraphs(0)
        graph.Tensors(graph.Inputs(0)).ShapeAsNumpy()[1:] = strip_resizing(model).input_shape[1:]
    path.write_bytes(content)
    if metadata:
        # TFLite models carry their associated files as a zip archive after the graph.
        with zipfile.ZipFile(path, "a") as files:
            for key, value in metadata.items():
                files.writestr(f"{key}.json", json.dumps(value))


def _run_tflite(path: Path, images: np.ndarray) -> np.ndarray:
    from ai_edge_litert.interpreter import Interpreter

    return Interpreter(str(path)).get_signature_runner()(images=images)["probabilities"]


def _get_input_spec(model: keras.Model) -> tf.TensorSpec:
    """The model's one input, at any batch size."""
    (images,) = model.inputs
    return tf.TensorSpec((None, *images.shape[1:]), images.dtype, name="images")


def _make_serving_function(model: keras.Model) -> Callable[[Tensor], dict[str, Tensor]]:
    return lambda images: {"probabilities": model(images, training=False)}


if __name__ == "__main__":  # How `export_model` converts from another backend.
    source, format, output_path = sys.argv[1:]
    try:
        convert_model(
            saving.load_model(Path(source)), format, Path(output_path), json.load(sys.stdin)
        )
    except (InputError, OSError) as error:
        sys.exit(str(error))
