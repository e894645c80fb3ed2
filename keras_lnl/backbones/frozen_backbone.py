"""A frozen pretrained network: each image is embedded once, and only a head is fitted."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import keras
import numpy as np

from keras_lnl.backbones.dinov2_weights import Dinov2Weights, is_dinov2_small
from keras_lnl.backbones.embedding_cache import compute_image_key, open_cache
from keras_lnl.backbones.keras_dinov2 import build_dinov2_embedder
from keras_lnl.backbones.model_utils import get_all_layers
from keras_lnl.backbones.pretrained import load_pretrained
from keras_lnl.backbones.pretrained_metadata import load_metadata
from keras_lnl.backend import has_accelerator
from keras_lnl.data.dataset import Images
from keras_lnl.errors import InputError
from keras_lnl.utils.console import progress_bar

# Increment this when the same files and pixels produce a different embedding.
_EMBEDDING_VERSION = 2
_BATCH_SIZE = 32
# Rows read, and written to the cache, at a time. An interruption loses no more than these.
_CHUNK_SIZE = 256
# An approximate prediction is recomputed if the runner-up has this fraction of the top probability.
_CLOSE_PROBABILITY_RATIO = 1 / 3

Shape = tuple[int, ...]
type Engine = Literal["keras", "onnx-int8", "onnx-float32"]


class FrozenBackbone:
    """Embeds images with a pretrained network, and joins it to a head.

    Args:
        name: As for `load_pretrained`.
        image_size: The network's input size in pixels.
        cache_dir: By default KERAS_LNL_CACHE, or else the user's cache directory.
        exact: Always embed with Keras. Otherwise, DINOv2-small on a CPU is approximated in int8.

    Attributes:
        engine: What `embed` computes with.
    """

    def __init__(
        self,
        name: str,
        *,
        image_size: int,
        cache_dir: str | Path | None = None,
        exact: bool = False,
    ) -> None:
        self._metadata = metadata = load_metadata(name)
        has_onnx = all(map(find_spec, ("onnx", "onnxruntime")))
        approximate = not exact and is_dinov2_small(metadata) and has_onnx and not has_accelerator()
        self.engine: Engine = "onnx-int8" if approximate else "keras"
        self.name = name
        self.image_size = metadata.round_input_size(image_size)
        self._cache_dir = cache_dir
        self._cache_key = (
            f"{_EMBEDDING_VERSION} {metadata.compute_fingerprint()} {self.image_size} "
            f"{keras.backend.backend()} {keras.config.dtype_policy().name}"
        )
        self._embedded_shape: Shape = (self.image_size, self.image_size, 3)
        self._embedders: dict[Shape, keras.Model] = {}
        self._onnx_embedders: dict[Engine, Callable[[np.ndarray], np.ndarray]] = {}

    def embed(self, images: Images) -> np.ndarray:
        """Float32 `(N, D)` for uint8 `(N, height, width, 1 or 3)`. Cached images are skipped."""
        shape = tuple(images.shape)
        if images.dtype != np.uint8 or len(shape) != 4 or shape[3] not in (1, 3) or 0 in shape:
            raise InputError(
                "Images must be uint8 of shape (N, height, width, 1 or 3), with N at least 1, "
                f"but these are {images.dtype} of shape {shape}."
            )
        self._embedded_shape = shape[1:]
        return self._embed_with_cache(images, self.engine)

    def refine_predictions(
        self, images: Images, probabilities: np.ndarray, predict: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Recomputes in float32 the rows whose top class could differ from that of `classifier`.

        Args:
            probabilities: `predict(self.embed(images))`, shape `(N, C)`.
            predict: Maps embeddings to probabilities.
        """
        if self.engine == "keras":
            return probabilities
        is_close = probabilities >= _CLOSE_PROBABILITY_RATIO * probabilities.max(1, keepdims=True)
        rows = np.flatnonzero(is_close.sum(axis=1) > 1)
        refined = probabilities.copy()
        if len(rows):
            refined[rows] = predict(self._embed_with_cache(images, "onnx-float32", rows))
        return refined

    def classifier(
        self, head: keras.Model, input_shape: Shape | None = None, *, multi_label: bool = False
    ) -> keras.Model:
        """One plain model from images to probabilities.

        Args:
            head: Maps embeddings to logits.
            input_shape: Of one image. By default that of the images last embedded.
            multi_label: End in a sigmoid instead of a softmax.
        """
        embedder = self._get_embedder(input_shape or self._embedded_shape)
        images = keras.Input(embedder.input_shape[1:], name="images")
        activation = (
            keras.layers.Activation("sigmoid", dtype="float32")
            if multi_label
            else keras.layers.Softmax(dtype="float32")
        )
        return keras.Model(images, activation(head(embedder(images))), name="classifier")

    def network(self, head: keras.Model, input_shape: Shape | None = None) -> keras.Model:
        """Like `classifier`, but to logits and with weights of its own, for fine-tuning."""
        shape = input_shape or self._embedded_shape
        head_copy = keras.models.clone_model(head)
        head_copy.set_weights(head.get_weights())
        images = keras.Input(shape, name="images")
        embedder = load_pretrained(self.name, self.image_size, input_shape=shape)
        for layer in get_all_layers(embedder):
            if isinstance(layer, keras.layers.BatchNormalization):
                # Batch statistics would shift the embeddings that the head was fitted to.
                layer.trainable = False
        return keras.Model(images, head_copy(embedder(images)), name="network")

    def _embed_with_cache(
        self, images: Images, engine: Engine, rows: np.ndarray | None = None
    ) -> np.ndarray:
        rows = np.arange(len(images)) if rows is None else rows
        cache_key = self._cache_key if engine == "keras" else f"{self._cache_key} {engine}"
        with (
            open_cache(cache_key, self._cache_dir) as cache,
            progress_bar("Embedding", len(rows)) as advance,
        ):
            chunks = []
            for start in range(0, len(rows), _CHUNK_SIZE):
                chunk = np.asarray(images[rows[start : start + _CHUNK_SIZE]])
                keys = [compute_image_key(image) for image in chunk]
                vectors = {key: cache.get(key) for key in keys}
                new = {key: row for row, key in enumerate(keys) if vectors[key] is None}
                if new:
                    computed = self._compute_embeddings(chunk[list(new.values())], engine)
                    cache.put(list(new), computed)
                    vectors.update(zip(new, computed, strict=True))
                chunks.append(np.array([vectors[key] for key in keys], np.float32))
                advance(len(chunk))
        return np.concatenate(chunks)

    def _get_embedder(self, shape: Shape) -> keras.Model:
        if shape not in self._embedders:
            self._embedders[shape] = (
                build_dinov2_embedder(Dinov2Weights(self._metadata, self.image_size), shape)
                if is_dinov2_small(self._metadata)
                else load_pretrained(self.name, self.image_size, input_shape=shape)
            )
        return self._embedders[shape]

    def _compute_embeddings(self, images: np.ndarray, engine: Engine) -> np.ndarray:
        if engine == "keras":
            return self._compute_with_keras(images)
        if engine not in self._onnx_embedders:
            from keras_lnl.backbones.onnx_dinov2 import OnnxDinov2

            weights = Dinov2Weights(self._metadata, self.image_size)
            network = OnnxDinov2(weights, approximate=engine == "onnx-int8")
            self._onnx_embedders[engine] = network.embed
        return self._onnx_embedders[engine](images)

    def _compute_with_keras(self, images: np.ndarray) -> np.ndarray:
        embedder = self._get_embedder(images.shape[1:])
        # On a CPU, XLA speeds a transformer up and slows convolutions down.
        if self._metadata.patch_size > 1 and keras.backend.backend() == "tensorflow":
            embedder.jit_compile = True
        # Whole batches only: each new batch size would be compiled again.
        padded = np.pad(images, [(0, -len(images) % _BATCH_SIZE), (0, 0), (0, 0), (0, 0)])
        batches = np.split(padded, len(padded) // _BATCH_SIZE)
        outputs = [embedder.predict_on_batch(batch.astype(np.float32)) for batch in batches]
        return np.concatenate(outputs)[: len(images)].astype(np.float32)
